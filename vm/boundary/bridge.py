"""Load the native functions of `native/`, and introduce them and Python to each other."""

from __future__ import annotations

import ctypes
import importlib
import mmap
import time
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np

from ...adt.value import ADT
from ...base.memory import require_room
from ...ir.dtypes import DTYPES, is_available
from ...kernels.cache import folder
from ..runtime.library import Library, beside, once, runtime
from ..runtime.words import word_at, write_words
from .native.formats import Known

_T = TypeVar("_T")
_TAKES_ONE, _TAKES_SEVERAL = 0x08, 0x80  # METH_O and METH_FASTCALL
_DEALLOCATOR_SLOT, _NOT_INSTANTIABLE = 52, 1 << 7
_HANDLE_BYTES = 40
_DRAFT_SECONDS, _LEAST_CALL_SECONDS = 0.2, 1e-5  # the second is for the marshaller, which is not timed
_LLVM_BYTES = 256 << 20
# The positions of `PyArray_NewFromDescr`, `PyArray_SetBaseObject` and `PyArray_Return` in NumPy's table of C functions.
_NUMPY_FUNCTIONS = {Known.NEW_ARRAY: 94, Known.SET_BASE: 282, Known.AS_SCALAR: 76}


class UnreadADT(ADT):
    """A result whose fields are still kept on the machine's side. Reading them makes it a plain `ADT`."""

    __slots__ = ()
    __module__, __qualname__ = ADT.__module__, ADT.__qualname__
    content: ClassVar[Any] = vars(ADT)["fields"]  # the handle

    def __new__(cls, *args: Any, **named: Any) -> Any:
        """`type(value)(...)`, as in `dataclasses.replace`, makes a plain one."""
        return ADT(*args, **named)


class _Descriptors(dict[int, int]):
    def __missing__(self, number: int) -> int:
        is_available(DTYPES[number])
        return self.setdefault(number, id(_forever(np.dtype(DTYPES[number]))))


def _forever(value: Any) -> Any:
    """Native functions may run while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def _api(name: str, result: Any, *args: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *map(type, args))((name, ctypes.pythonapi))(*args)


def _structure(*words: int | bytes) -> ctypes.c_void_p:
    """Each of its members takes a word. Two `int`s in a row share one."""
    addresses = [
        ctypes.cast(_forever(each), ctypes.c_void_p).value if isinstance(each, bytes) else each for each in words
    ]
    return ctypes.cast(_forever((ctypes.c_uint64 * len(words))(*addresses)), ctypes.c_void_p)


def _numpy_function(position: int) -> int:
    capsule = ctypes.py_object(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API)
    return word_at(_api("PyCapsule_GetPointer", ctypes.c_void_p, capsule, ctypes.c_char_p()) + 8 * position)


_CALLBACKS: dict[Known, Callable[[Any, Any, Any, int], Any]] = {
    Known.ADAPT: lambda plan, crossing, value, frames: crossing.adapt(plan, value, frames),
    Known.MAKE_ROOM: lambda _, crossing, __, ___: crossing.context.make_room(),
    Known.REQUIRE_ROOM: lambda _, __, ___, size: require_room(size),
    Known.READER: lambda _, host, __, ___: host.reader,
    Known.INTERN: lambda case, reader, value, kept: reader.shared.setdefault((kept, case), value),
    Known.WRAP: lambda case, host, handle, _: case.wrap(host, handle),
    Known.LEAF: lambda case, host, _, word: host.leaf(case, word),
    Known.BUILD: lambda case, host, fields, _: case.build(host, fields),
}


class Bridge(Library):
    def __init__(self) -> None:
        modules = [f"..boundary.native.{name}" for name in ("cpython", "sending", "handles", "receiving", "running")]
        super().__init__(modules, base=runtime())
        self.send, self.receive, self.proceed = map(self._builtin, ("send", "receive", "proceed"))
        self.set_up, self.abandon, self.clear = map(self._builtin, ("set_up", "abandon", "clear"))
        slots = _structure(_DEALLOCATOR_SLOT, self.symbols["drop_handle"], 0, 0)
        specification = _structure(b"batonvm.Handle", _HANDLE_BYTES, _NOT_INSTANTIABLE, slots.value or 0)
        self.handle_class: type = _api("PyType_FromSpec", ctypes.py_object, specification)
        for name, function in (("fields", "read_fields"), ("_passing_fields", "peek_fields")):
            setattr(UnreadADT, name, property(self._builtin(function, _TAKES_ONE)))
        self._introduce()
        if runtime().is_draft:
            self.proceed = _OnDraft(self)

    def _builtin(self, name: str, kind: int = _TAKES_SEVERAL) -> Any:
        definition, nothing = _structure(name.encode(), self.symbols[name], kind, 0), ctypes.c_void_p()
        return _api("PyCFunction_NewEx", ctypes.py_object, definition, nothing, nothing)

    def _introduce(self) -> None:
        objects = {Known.TUPLE: tuple, Known.LIST: list, Known.STR: str, Known.FLOAT: float, Known.NONE: None}
        objects |= {Known.ARRAY: np.ndarray, Known.DESCRIPTORS: _Descriptors()}
        objects |= {Known.ADT: ADT, Known.UNREAD_ADT: UnreadADT, Known.HANDLE: self.handle_class} | _CALLBACKS
        words = {which: id(_forever(value)) for which, value in objects.items()}
        words |= {which: _numpy_function(position) for which, position in _NUMPY_FUNCTIONS.items()}
        words[Known.KEEPS_SURROGATES] = word_at(_structure(b"surrogatepass").value or 0)
        write_words(self.function("known_table", 0)(), [words[which] for which in Known])


class _OnDraft:
    """Stands for `proceed` until native code has run for long enough to repay optimising the run-time library."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge, self._proceed, self._seconds = bridge, bridge.proceed, 0.0

    def __call__(self, *args: int) -> int:
        if self._seconds > _DRAFT_SECONDS and _has_room_for_llvm():
            runtime().optimise()
            self._bridge.proceed = self._proceed
        start = time.perf_counter()
        status = self._proceed(*args)
        self._seconds += max(time.perf_counter() - start, _LEAST_CALL_SECONDS)
        return status


def _has_room_for_llvm() -> bool:
    """It aborts if memory is refused, and the call in hand may have taken nearly all."""
    try:
        mmap.mmap(-1, _LLVM_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS).close()
    except OSError:
        return False
    return True


bridge = once(Bridge)
_first_work = iter([True])


def beside_libraries(work: Callable[[], _T]) -> _T:
    """The first work of a process without a cache has the libraries compiled meanwhile."""
    return beside(bridge, work) if next(_first_work, False) and folder() is None else work()


def object_at(address: int) -> Any:
    """The Python object that this word refers to."""
    return ctypes.py_object.from_address(address).value
