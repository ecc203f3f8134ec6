"""CPython's stable interface, and the calls from native functions back to Python. A result of 0 means an exception."""

from __future__ import annotations

from ...runtime.dialect import Double, Int32, Pointer, Storage, external, inlined, native, provided, public, word
from .formats import Known

_known, _unseen_bytes = Storage(len(Known)), Storage(1)
_BYTES_BETWEEN_LOOKS = 1 << 20


@external
def Py_IncRef(object: int) -> None: ...
@external
def Py_DecRef(object: int) -> None: ...
@external
def PyErr_NoMemory() -> int: ...
@external
def PyEval_SaveThread() -> int: ...
@external
def PyEval_RestoreThread(state: int) -> None: ...
@external
def PyType_GenericAlloc(type: int, items: int) -> int: ...
@external
def PyObject_Free(object: Pointer) -> None: ...
@external
def PyObject_CallObject(function: int, args: int) -> int: ...
@external
def PyObject_GetItem(object: int, key: int) -> int: ...
@external
def PyDict_GetItem(dict: int, key: int) -> int: ...
@external
def PyList_New(size: int) -> int: ...
@external
def PyList_Append(list: int, item: int) -> Int32: ...
@external
def PyList_AsTuple(list: int) -> int: ...
@external
def PyTuple_New(size: int) -> int: ...
@external
def PyTuple_Size(tuple: int) -> int: ...
@external
def PyTuple_GetItem(tuple: int, index: int) -> int: ...
@external
def PyTuple_SetItem(tuple: int, index: int, item: int) -> Int32: ...
@external
def PyLong_FromLongLong(number: int) -> int: ...
@external
def PyLong_AsUnsignedLongLongMask(number: int) -> int: ...
@external
def PyLong_AsLongLongAndOverflow(number: int, overflow: Pointer) -> int: ...
@external
def PyFloat_AsDouble(number: int) -> Double: ...
@external
def PyFloat_FromDouble(number: Double) -> int: ...
@external
def PyBool_FromLong(number: int) -> int: ...
@external
def PyUnicode_GetLength(text: int) -> int: ...
@external
def PyUnicode_AsUCS4(text: int, target: Pointer, length: int, adds_null: Int32) -> int: ...
@external
def PyUnicode_DecodeUTF32(data: Pointer, size: int, errors: Pointer, byte_order: Pointer) -> int: ...


@public
def known_table() -> int:
    return _known


@inlined
def known(which: int) -> int:
    return word[_known, which]


@inlined
def integer_at(args: int, position: int) -> int:
    return PyLong_AsUnsignedLongLongMask(word[args, position])


@inlined
def new_reference(object: int) -> int:
    Py_IncRef(object)
    return object


@native
def ask(which: int, plan: int, host: int, object: int, number: int) -> int:
    """Call one of the `Known` functions. An object that is 0 arrives as None."""
    if not (integer := PyLong_FromLongLong(number)) or not (args := PyTuple_New(4)):
        Py_DecRef(integer)
        return 0
    PyTuple_SetItem(args, 0, new_reference(plan if plan else known(Known.NONE)))
    PyTuple_SetItem(args, 1, new_reference(host if host else known(Known.NONE)))
    PyTuple_SetItem(args, 2, new_reference(object if object else known(Known.NONE)))
    PyTuple_SetItem(args, 3, integer)
    answer = PyObject_CallObject(known(which), args)
    Py_DecRef(args)
    return answer


@native
def called_with(function: int, argument: int) -> int:
    if not (args := PyTuple_New(1)):
        return 0
    PyTuple_SetItem(args, 0, new_reference(argument))
    answer = PyObject_CallObject(function, args)
    Py_DecRef(args)
    return answer


@native
def succeeded(answer: int) -> int:
    Py_DecRef(answer)
    return answer != 0


@provided
def lack_of_memory() -> int:
    return PyErr_NoMemory()


@provided
def has_room(size: int) -> int:
    """For memory that is about to be taken. Python looks now and then, and so also gets to handle Ctrl-C."""
    size += word[_unseen_bytes]
    word[_unseen_bytes] = size if size < _BYTES_BETWEEN_LOOKS else 0
    return size < _BYTES_BETWEEN_LOOKS or succeeded(ask(Known.REQUIRE_ROOM, 0, 0, 0, size))


@native
def entry_of(dict: int, key: int) -> int:
    """The integer under this key in a dict that fills itself, or -1 after an exception."""
    if found := PyDict_GetItem(dict, key):
        return PyLong_AsUnsignedLongLongMask(found)
    if not (found := PyObject_GetItem(dict, key)):
        return -1
    entry = PyLong_AsUnsignedLongLongMask(found)
    Py_DecRef(found)
    return entry


@native
def numbered_entry(dict: int, number: int) -> int:
    if not (key := PyLong_FromLongLong(number)):
        return -1
    entry = entry_of(dict, key)
    Py_DecRef(key)
    return entry
