"""The objects through which Python holds kept ones."""

from __future__ import annotations

from ...runtime.dialect import native, public, word
from ...runtime.heap import release_kept
from ...runtime.keeping import LAYOUTS, retained
from .cpython import Py_DecRef, PyObject_Free, PyType_GenericAlloc, ask, known, new_reference
from .formats import CLASS, HandleWord, Known, PlanWord
from .walks import HOST, READER


@native
def new_handle(walk: int, kept: int, case: int) -> int:
    """It takes over a reference. Without a case it can only release that, which a tensor needs no layouts for."""
    if case and not word[walk, READER]:
        word[walk, READER] = ask(Known.READER, 0, word[walk, HOST], 0, 0)
    if (case and not word[walk, READER]) or not (handle := PyType_GenericAlloc(known(Known.HANDLE), 0)):
        release_kept(word[walk, LAYOUTS], kept)
        return 0
    word[handle, HandleWord.KEPT], word[handle, HandleWord.CASE] = kept, case
    if case:
        new_reference(word[case, PlanWord.OBJECT])
        word[handle, HandleWord.READER] = new_reference(word[walk, READER])
    return handle


@native
def handle_of_part(walk: int, tensor: int) -> int:
    return new_handle(walk, retained(tensor), 0)


@public
def drop_handle(handle: int) -> None:
    kind, case = word[handle, CLASS], word[handle, HandleWord.CASE]
    release_kept(word[case, PlanWord.LAYOUTS] if case else 0, word[handle, HandleWord.KEPT])
    if case:
        Py_DecRef(word[handle, HandleWord.READER])
        Py_DecRef(word[case, PlanWord.OBJECT])
    PyObject_Free(handle)
    Py_DecRef(kind)
