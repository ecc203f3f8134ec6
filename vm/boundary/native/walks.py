"""The state of one conversion from or to Python. It extends that of `vm/runtime/keeping.py`."""

from __future__ import annotations

from ...runtime.containers import CONTAINER_WORDS
from ...runtime.dialect import native, word
from ...runtime.keeping import CONTEXT, KEEPING_WORDS, LAYOUTS, free_containers
from ...runtime.outside import memset
from .cpython import Py_DecRef, PyList_Append, PyList_New

FRAMES = KEEPING_WORDS
SEEN = FRAMES + CONTAINER_WORDS  # what shared parts have become
HOST = SEEN + CONTAINER_WORDS  # the Python object that is asked for help
HELD = HOST + 1  # a list of what must stay alive
READER = HELD + 1  # for the handles
COPIES_ARRAYS = READER + 1
WALK_WORDS = COPIES_ARRAYS + 1


@native
def start_walk(walk: int, host: int, context: int, layouts: int) -> int:
    memset(walk, 0, 8 * WALK_WORDS)
    word[walk, HOST], word[walk, CONTEXT], word[walk, LAYOUTS] = host, context, layouts
    return walk


@native
def end_walk(walk: int) -> None:
    Py_DecRef(word[walk, HELD])
    Py_DecRef(word[walk, READER])
    free_containers(walk, HOST)


@native
def hold(walk: int, object: int) -> int:
    if not word[walk, HELD]:
        word[walk, HELD] = PyList_New(0)
    return word[walk, HELD] and PyList_Append(word[walk, HELD], object) == 0
