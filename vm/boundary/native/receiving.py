"""Make Python's values of objects, as their plans say. Each function gives a new reference, or 0 after an exception."""

from __future__ import annotations

from ....kernels.abi import Holding, TensorWord
from ...runtime.containers import CONTENT, LENGTH, look_up, top
from ...runtime.dialect import call_at, half, inlined, native, public, scratch, word
from ...runtime.fields import MEDIUM_BYTES
from ...runtime.heap import KEPT_REFERENCES, KEPT_SHARED, is_tensor
from ...runtime.keeping import (
    BOUND,
    CONTEXT,
    binding_of,
    is_kept,
    is_shared,
    keep,
    layout_number,
    new_frame,
    remember,
    taken_from_heap,
)
from ...runtime.outside import memcpy
from ...runtime.tensors import copy_elements, data_bytes, dims_of, element_bytes
from .cpython import (
    Py_DecRef,
    PyBool_FromLong,
    PyFloat_FromDouble,
    PyLong_FromLongLong,
    PyObject_CallObject,
    PyTuple_GetItem,
    PyTuple_New,
    PyTuple_SetItem,
    PyType_GenericAlloc,
    PyUnicode_DecodeUTF32,
    ask,
    called_with,
    has_room,
    integer_at,
    known,
    new_reference,
    numbered_entry,
)
from .formats import (
    ADT_CONSTRUCTOR,
    ADT_FIELDS,
    ARRAY_DATA,
    CLASS,
    IS_COMPACT,
    IS_WRITABLE,
    REFERENCES,
    CaseWord,
    ComesAs,
    Gives,
    HandleWord,
    Keeps,
    Known,
    PlanWord,
    Takes,
)
from .handles import handle_of_part, new_handle
from .walks import FRAMES, HOST, READER, SEEN, WALK_WORDS, end_walk, hold, start_walk

_OPENED = 1  # in the place of a value, whose frame is now on top
_SOURCE, _CASE, _ITEMS, _DONE, _COUNT = range(5)
_IS_SOLE = 5  # whether nothing else can reach the kept source
_CELL = 6  # of a whole list, the one with the next item
_FRAME_BYTES = 56
_SCALARS_AT_ONCE = 256
_OBJECT_BYTES = 256  # about what Python takes for one part of a value


@public
def receive(module: int, args: int, count: int) -> int:
    """receive(host, context or 0, plan, the address of a word)"""
    plan = integer_at(args, 2)
    walk = start_walk(scratch(WALK_WORDS), word[args, 0], integer_at(args, 1), word[plan, PlanWord.LAYOUTS])
    value = _finish_frames(walk, _value(walk, word[integer_at(args, 3)], plan, False), False)
    end_walk(walk)
    return value


@native
def _walk_behind(walk: int, handle: int) -> int:
    start_walk(walk, word[handle, HandleWord.READER], 0, word[word[handle, HandleWord.CASE], PlanWord.LAYOUTS])
    word[walk, READER] = new_reference(word[walk, HOST])
    return walk


@native
def _fields_behind(handle: int, is_sole: int) -> int:
    walk, kept = _walk_behind(scratch(WALK_WORDS), handle), word[handle, HandleWord.KEPT]
    fields = _finish_frames(walk, _open(walk, kept, word[handle, HandleWord.CASE], is_sole), True)
    end_walk(walk)
    return fields


@public
def peek_fields(module: int, value: int) -> int:
    """Those of an `ADT`, which stays unread if it is. Another thread may read it whenever Python runs.

    A list of scalars gives several of them, and then its rest.
    """
    content = new_reference(word[value, ADT_FIELDS])
    if word[content, CLASS] != known(Known.HANDLE):
        return content
    case = word[content, HandleWord.CASE]
    holds_scalars = word[case, CaseWord.NIL] and word[word[case, CaseWord.FIELDS + 1], PlanWord.TAKES] == Takes.SCALAR
    fields = _scalars_behind(content) if holds_scalars else _fields_behind(content, False)
    Py_DecRef(content)
    return fields


@native
def _scalars_behind(handle: int) -> int:
    case, rest, count = word[handle, HandleWord.CASE], word[handle, HandleWord.KEPT], 0
    first_slot, rest_slot = word[case, CaseWord.FIELDS], word[case, CaseWord.FIELDS + 2]
    while count < _SCALARS_AT_ONCE and not rest & 1:
        rest, count = word[rest, rest_slot], count + 1
    if not (items := PyTuple_New(count + 1)):
        return 0
    walk, cell = _walk_behind(scratch(WALK_WORDS), handle), word[handle, HandleWord.KEPT]
    for at in range(count + 1):
        if at < count:
            item, cell = _scalar(word[cell, first_slot], word[case, CaseWord.FIELDS + 1]), word[cell, rest_slot]
        else:
            item = _finish_frames(walk, _value(walk, rest, word[case, CaseWord.FIELDS + 3], False), False)
        if not item:
            Py_DecRef(items)
            items = 0
            break
        PyTuple_SetItem(items, at, item)
    end_walk(walk)
    return items


@public
def read_fields(module: int, value: int) -> int:
    """The same, but an unread `ADT` becomes a plain one, since Python may now change the arrays in it."""
    handle = new_reference(word[value, ADT_FIELDS])
    if word[handle, CLASS] != known(Known.HANDLE):
        return handle
    is_sole = word[handle, REFERENCES] == 2  # no running call has it
    if (fields := _fields_behind(handle, is_sole)) and word[value, ADT_FIELDS] == handle:
        word[value, ADT_FIELDS], word[value, CLASS] = fields, new_reference(known(Known.ADT))
        Py_DecRef(known(Known.UNREAD_ADT))
        Py_DecRef(handle)
    else:
        Py_DecRef(fields)
    Py_DecRef(handle)
    return new_reference(word[value, ADT_FIELDS]) if fields else 0


@native
def _finish_frames(walk: int, value: int, ends_with_fields: int) -> int:
    frames = walk + 8 * FRAMES
    while value and word[frames, LENGTH]:
        frame = top(frames, _FRAME_BYTES)
        source, case, items, at = word[frame, _SOURCE], word[frame, _CASE], word[frame, _ITEMS], word[frame, _DONE]
        if value != _OPENED:
            PyTuple_SetItem(items, at, value)
            word[frame, _DONE] = at = at + 1
        if at < word[frame, _COUNT] and (cell := word[frame, _CELL]):
            word[frame, _CELL] = word[cell, word[case, CaseWord.FIELDS + 2]]
            value = _value(walk, word[cell, word[case, CaseWord.FIELDS]], word[case, CaseWord.FIELDS + 1], False)
        elif at < word[frame, _COUNT]:
            field = case + 8 * (CaseWord.FIELDS + 2 * at)
            part = source if source & 1 else word[source, word[field]]
            value = _value(walk, part, word[field, 1], word[frame, _IS_SOLE])
        else:
            word[frames, LENGTH] -= _FRAME_BYTES
            value = items if ends_with_fields and not word[frames, LENGTH] else _built(walk, source, case, items)
    for at in range(word[frames, LENGTH] // _FRAME_BYTES):
        Py_DecRef(word[word[frames, CONTENT] + at * _FRAME_BYTES, _ITEMS])
    return value


@native
def _value(walk: int, object: int, plan: int, is_sole: int) -> int:
    if word[plan, PlanWord.TAKES] == Takes.SCALAR:
        return _scalar(object, plan)
    if (case := numbered_entry(word[plan, PlanWord.OUTGOING], layout_number(object))) < 0:
        return 0
    gives, keeps = word[case, CaseWord.GIVES], word[case, CaseWord.KEEPS]
    if gives == Gives.CONSTANT:
        return new_reference(word[case, CaseWord.NAME])
    if gives == Gives.SCALAR:
        return _scalar(object, word[case, CaseWord.FIELDS + 1])
    if gives == Gives.TEXT:
        return _text(object)
    if gives == Gives.LEAF:
        return ask(Known.LEAF, word[case, PlanWord.OBJECT], word[walk, HOST], 0, object)
    if object & 1:
        return _open(walk, object, case, False)
    if is_shared(object) and (seen := look_up(walk + 8 * SEEN, object, case)):
        return new_reference(seen)
    binding = binding_of(walk, object) if keeps == Keeps.IF_UNBOUND else -1
    if not binding:
        return 0
    if keeps and binding != BOUND:
        return _kept_value(walk, object, case)
    if gives > Gives.ORIGINAL_ARRAY:
        return _open(walk, object, case, is_sole)
    array = _array(walk, object, gives, is_sole)
    return array if gives == Gives.ARRAY else _remembered(walk, object, case, array)


@native
def _open(walk: int, object: int, case: int, is_sole: int) -> int:
    is_list = word[case, CaseWord.GIVES] == Gives.LISTED
    count = _length_of(object, case) if is_list else word[case, CaseWord.COUNT]
    if not has_room(_OBJECT_BYTES * (1 + count * is_list)) or not (items := PyTuple_New(count)):
        return 0
    if not (frame := new_frame(walk + 8 * FRAMES, _FRAME_BYTES)):
        Py_DecRef(items)
        return 0
    word[frame, _SOURCE], word[frame, _CASE], word[frame, _ITEMS], word[frame, _DONE] = object, case, items, 0
    word[frame, _COUNT], word[frame, _CELL] = count, object if is_list else 0
    word[frame, _IS_SOLE] = is_sole and _has_one_reference(object)
    return _OPENED


@native
def _length_of(cell: int, cons: int) -> int:
    length = 0
    while not cell & 1:
        cell, length = word[cell, word[cons, CaseWord.FIELDS + 2]], length + 1
    return length


@inlined
def _has_one_reference(kept: int) -> int:
    return half[kept] & KEPT_REFERENCES == 1


@native
def _built(walk: int, object: int, case: int, items: int) -> int:
    """It takes over the reference to `items`."""
    gives = word[case, CaseWord.GIVES]
    if gives == Gives.TUPLE:
        return items if _holds_only_arrays(items, case) else _remembered(walk, object, case, items)
    if gives == Gives.DATA:
        return _remembered(walk, object, case, _data_value(Known.ADT, case, items))
    if gives == Gives.CALLED:
        value = PyObject_CallObject(word[case, CaseWord.NAME], items)
    elif gives == Gives.LISTED:
        value = called_with(word[case, CaseWord.NAME], items)
    else:
        value = ask(Known.BUILD, word[case, PlanWord.OBJECT], word[walk, HOST], items, 0)
    Py_DecRef(items)
    return _remembered(walk, object, case, value)


@native
def _holds_only_arrays(items: int, case: int) -> int:
    """The compiler lets equal computations share a tensor or such a tuple, and a write to one must not show in another.

    Other values stay shared, since copies of those could multiply without bound.
    """
    for at in range(word[case, CaseWord.COUNT]):
        if word[PyTuple_GetItem(items, at), CLASS] != known(Known.ARRAY):
            return False
    return True


@native
def _remembered(walk: int, object: int, case: int, value: int) -> int:
    is_met_once = not value or object & 1 or not is_shared(object)
    if is_met_once or (hold(walk, value) and remember(walk + 8 * SEEN, object, case, value)):
        return value
    Py_DecRef(value)
    return 0


@native
def _data_value(kind: int, case: int, content: int) -> int:
    """It takes over the reference to `content`."""
    if not (value := PyType_GenericAlloc(known(kind), 0)):
        Py_DecRef(content)
        return 0
    word[value, ADT_CONSTRUCTOR], word[value, ADT_FIELDS] = new_reference(word[case, CaseWord.NAME]), content
    return value


@native
def _kept_value(walk: int, object: int, case: int) -> int:
    if not (kept := keep(walk, object)) or not (handle := new_handle(walk, kept, case)):
        return 0
    if word[case, CaseWord.GIVES] != Gives.DATA:
        value = ask(Known.WRAP, word[case, PlanWord.OBJECT], word[walk, HOST], handle, 0)
        Py_DecRef(handle)
    elif (value := _data_value(Known.UNREAD_ADT, case, handle)) and half[kept] & KEPT_SHARED:
        fresh, value = value, ask(Known.INTERN, word[case, PlanWord.OBJECT], word[walk, READER], value, kept)
        Py_DecRef(fresh)
    return value if is_kept(object) else _remembered(walk, object, case, value)


@native
def _new_array(descriptor: int, rank: int, dims: int, data: int) -> int:
    flags = IS_COMPACT | IS_WRITABLE if data else 0
    return call_at(known(Known.NEW_ARRAY), known(Known.ARRAY), new_reference(descriptor), rank, dims, 0, data, flags, 0)


@native
def _scalar(object: int, plan: int) -> int:
    box, bits = word[plan, PlanWord.BOX], scratch(1)
    if box and not object & 1 and is_tensor(object):  # a float that has waited for a batch
        word[bits] = word[word[object, TensorWord.DATA]]
    else:
        word[bits] = object >> 32 if box & 1 else word[object, 1] if box else object
    if (comes_as := word[plan, PlanWord.COMES_AS]) == ComesAs.INT:
        return PyLong_FromLongLong(word[bits])
    if comes_as > ComesAs.INT:
        return PyFloat_FromDouble(word[bits]) if comes_as == ComesAs.FLOAT else PyBool_FromLong(word[bits] & 1)
    if array := _new_array(word[plan, PlanWord.DESCRIPTOR], 0, 0, 0):
        memcpy(word[array, ARRAY_DATA], bits, element_bytes(word[plan, PlanWord.TARGET]))
    return call_at(known(Known.AS_SCALAR), array) if array and comes_as else array


@native
def _text(tensor: int) -> int:
    byte_order = scratch(1)
    word[byte_order] = -1  # little-endian, which also keeps a byte-order mark as a character
    return PyUnicode_DecodeUTF32(
        word[tensor, TensorWord.DATA], data_bytes(tensor), known(Known.KEEPS_SURROGATES), byte_order
    )


@native
def _array(walk: int, tensor: int, gives: int, is_sole: int) -> int:
    holding, size = word[tensor, TensorWord.HOLDING], data_bytes(tensor)
    is_returned = Holding.RETURNED <= holding <= Holding.GIVEN_UP and gives == Gives.ARRAY and word[walk, CONTEXT]
    if is_returned or (gives == Gives.ORIGINAL_ARRAY and Holding.OWN < holding < Holding.VIEW and half[tensor] > 0):
        return new_reference(word[tensor, TensorWord.OWNER])
    if (descriptor := numbered_entry(known(Known.DESCRIPTORS), word[tensor, TensorWord.DTYPE])) < 0:
        return 0
    is_ours = is_sole and _has_one_reference(tensor) if is_kept(tensor) else word[walk, CONTEXT]
    if is_ours and holding == Holding.OWN and size > MEDIUM_BYTES:  # it has a block of its own
        return _array_over(walk, tensor, descriptor)
    if has_room(size) and (array := _new_array(descriptor, word[tensor, TensorWord.RANK], dims_of(tensor), 0)):
        copy_elements(word[array, ARRAY_DATA], dims_of(tensor), 0, tensor)
        return array
    return 0


@native
def _array_over(walk: int, tensor: int, descriptor: int) -> int:
    """NumPy gets its very memory. Whoever meets the tensor after that must copy it."""
    base = handle_of_part(walk, tensor) if is_kept(tensor) else new_handle(walk, taken_from_heap(walk, tensor), 0)
    if not base:
        return 0
    word[tensor, TensorWord.HOLDING] = Holding.READ_ONLY
    if array := _new_array(descriptor, word[tensor, TensorWord.RANK], dims_of(tensor), word[tensor, TensorWord.DATA]):
        call_at(known(Known.SET_BASE), array, base)
    else:
        Py_DecRef(base)
    return array
