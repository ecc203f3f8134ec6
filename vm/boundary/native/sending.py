"""Check Python's values against their plans, and build them in a call's heap. Each function says if it succeeded."""

from __future__ import annotations

from ....kernels.abi import Holding, TensorWord
from ...runtime.containers import LENGTH, look_up, top
from ...runtime.dialect import as_float32, byte, half, inlined, native, public, scratch, word
from ...runtime.fields import Field
from ...runtime.heap import try_to_allocate
from ...runtime.keeping import CONTEXT, new_frame, remember
from ...runtime.outside import memcpy, retain
from ...runtime.tensors import describe_tensor, dims_of, element_bytes, product, tensor_bytes
from .cpython import (
    Py_DecRef,
    PyFloat_AsDouble,
    PyList_AsTuple,
    PyLong_AsLongLongAndOverflow,
    PyLong_AsUnsignedLongLongMask,
    PyTuple_GetItem,
    PyTuple_Size,
    PyUnicode_AsUCS4,
    PyUnicode_GetLength,
    ask,
    called_with,
    entry_of,
    integer_at,
    known,
    new_reference,
    numbered_entry,
    succeeded,
)
from .formats import (
    ADT_CONSTRUCTOR,
    ADT_FIELDS,
    ARRAY_DATA,
    ARRAY_DESCRIPTOR,
    ARRAY_DIMS,
    ARRAY_FLAGS,
    ARRAY_RANK,
    CLASS,
    IS_COMPACT,
    IS_WRITABLE,
    NUMPY_SCALAR_VALUE,
    REFERENCES,
    CaseWord,
    Known,
    PlanWord,
    SendingFrame,
    Takes,
)
from .walks import COPIES_ARRAYS, FRAMES, HELD, HOST, SEEN, WALK_WORDS, end_walk, hold, start_walk

_UNUSUAL = -1  # beside success and failure: the value is for Python to adapt
_FRAME_BYTES = 8 * len(SendingFrame)
_MAGNITUDE = (1 << 63) - 1


@public
def send(module: int, args: int, count: int) -> int:
    """send(host, context, case, values, target, held, copies arrays)

    The values go to the case's slots from `target`. Slot 0 tells which one failed. `held` must outlive the call.
    """
    case, values, target = integer_at(args, 2), word[args, 3], integer_at(args, 4)
    walk = start_walk(scratch(WALK_WORDS), word[args, 0], integer_at(args, 1), word[case, PlanWord.LAYOUTS])
    word[walk, HELD], word[walk, COPIES_ARRAYS] = new_reference(word[args, 5]), integer_at(args, 6)
    word[word[walk, CONTEXT], Field.LAYOUTS] = word[case, PlanWord.LAYOUTS]
    is_sent = True
    for at in range(word[case, CaseWord.COUNT]):
        word[target] = at
        is_sent = _put_field(walk, PyTuple_GetItem(values, at), case, at, target) and _finish_frames(walk)
        if not is_sent:
            break
    end_walk(walk)
    return new_reference(known(Known.NONE)) if is_sent else 0


@inlined
def _put_field(walk: int, value: int, case: int, at: int, object: int) -> int:
    field = case + 8 * (CaseWord.FIELDS + 2 * at)
    return _put(walk, value, word[field, 1], object + 8 * word[field])


@native
def _finish_frames(walk: int) -> int:
    """An object's count is 0 until its last field is done."""
    frames = walk + 8 * FRAMES
    while word[frames, LENGTH]:
        frame = top(frames, _FRAME_BYTES)
        at, case, cell = word[frame, SendingFrame.DONE], word[frame, SendingFrame.CASE], word[frame, SendingFrame.CELL]
        if at == word[frame, SendingFrame.COUNT]:
            if not word[case, CaseWord.HEADER] & 1:
                half[word[frame, SendingFrame.OBJECT]] = 1
            word[frames, LENGTH] -= _FRAME_BYTES
            continue
        word[frame, SendingFrame.DONE] = at + 1
        item = PyTuple_GetItem(word[frame, SendingFrame.ITEMS], at)
        if cell:
            word[frame, SendingFrame.CELL] = word[cell, word[case, CaseWord.FIELDS + 2]]
        if not _put_field(walk, item, case, 0 if cell else at, cell if cell else word[frame, SendingFrame.OBJECT]):
            return False
    return True


@native
def _put(walk: int, value: int, plan: int, target: int) -> int:
    while True:
        takes = word[plan, PlanWord.TAKES]
        if takes == Takes.STRUCTURE:
            outcome = _put_structure(walk, value, plan, target)
        elif takes == Takes.SCALAR:
            outcome = _put_scalar(walk, value, plan, target)
        elif takes == Takes.TENSOR or takes == Takes.CHECKED_TENSOR:
            outcome = _put_tensor(walk, value, plan, target) if _is_fitting_array(value, plan) else _UNUSUAL
        elif takes == Takes.FIELDS:
            return _put_fields(walk, value, plan, target, value)
        elif takes == Takes.READ_FIELDS:
            outcome = _put_instance(walk, value, plan, target)
        elif takes == Takes.INSTANCE:
            if (own := entry_of(word[plan, PlanWord.INCOMING], word[value, CLASS])) > 0:
                plan = own
                continue
            outcome = False if own else _UNUSUAL
        elif takes == Takes.TEXT:
            return _put_text(walk, value, plan, target)
        elif takes == Takes.WORD:
            word[target] = PyLong_AsUnsignedLongLongMask(value)
            retain(word[target])
            return True
        else:
            plan = word[plan, PlanWord.TARGET]
            continue
        if outcome != _UNUSUAL:
            return outcome
        if not (pair := _adapted(walk, value, plan)):
            return False
        value, plan = PyTuple_GetItem(pair, 0), PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(pair, 1))


@native
def _adapted(walk: int, value: int, plan: int) -> int:
    """Another value and the address of its plan, as a pair that is held."""
    pair = ask(Known.ADAPT, word[plan, PlanWord.OBJECT], word[walk, HOST], value, walk + 8 * FRAMES)
    is_held = pair and hold(walk, pair)
    Py_DecRef(pair)
    return pair if is_held else 0


@native
def _allocate(walk: int, size: int) -> int:
    while not (object := try_to_allocate(word[walk, CONTEXT], size)):
        if not succeeded(ask(Known.MAKE_ROOM, 0, word[walk, HOST], 0, 0)):
            return 0
    return object


@native
def _put_structure(walk: int, value: int, plan: int, target: int) -> int:
    cases, kind, fields = word[plan, PlanWord.INCOMING], word[value, CLASS], value
    if kind == known(Known.ADT) and _is_of(word[value, ADT_CONSTRUCTOR], Known.STR):
        case, fields = entry_of(cases, word[value, ADT_CONSTRUCTOR]), word[value, ADT_FIELDS]
    elif kind == known(Known.TUPLE):
        case = numbered_entry(cases, PyTuple_Size(value))
    elif kind == known(Known.LIST):
        case = entry_of(cases, kind)
    else:
        return _UNUSUAL
    if case <= 0:
        return False if case else _UNUSUAL
    if kind == known(Known.LIST):
        return _put_list(walk, value, case, target)
    if not _is_of(fields, Known.TUPLE) or PyTuple_Size(fields) != word[case, CaseWord.COUNT]:
        return _UNUSUAL
    may_be_shared = word[value, REFERENCES] > 1 or word[fields, REFERENCES] > 1
    return _put_fields(walk, fields, case, target, fields if may_be_shared else 0)


@native
def _put_instance(walk: int, value: int, case: int, target: int) -> int:
    if word[case, CaseWord.NIL]:
        return _put_list(walk, value, case, target)
    if not (fields := _read(walk, value, case) if word[case, CaseWord.READER] else value):
        return False
    if not (fields == value or _is_of(fields, Known.TUPLE)):
        return _UNUSUAL
    if fields == value and PyTuple_Size(fields) != word[case, CaseWord.COUNT]:  # what a reader gives is long enough
        return _UNUSUAL
    return _put_fields(walk, fields, case, target, value if word[value, REFERENCES] > 1 else 0)


@native
def _read(walk: int, value: int, case: int) -> int:
    """The result is held."""
    reader = word[case, CaseWord.READER]
    parts = called_with(reader, value) if reader else PyList_AsTuple(value)
    is_held = parts and hold(walk, parts)
    Py_DecRef(parts)
    return parts if is_held else 0


@inlined
def _is_of(object: int, which: int) -> int:
    return object and word[object, CLASS] == known(which)


@native
def _put_fields(walk: int, fields: int, case: int, target: int, identity: int) -> int:
    """`identity` is 0 for a value that cannot be met again."""
    header, count = word[case, CaseWord.HEADER], word[case, CaseWord.COUNT]
    if header & 1:
        word[target] = header
        return not count or _open(walk, fields, count, case, target, 0)
    if identity and (object := look_up(walk + 8 * SEEN, identity, case)):
        return _put_again(walk, object, case, target)
    if not (object := _allocate(walk, 8 + 8 * count)):
        return False
    word[object], word[target] = header, object
    if identity and not remember(walk + 8 * SEEN, identity, case, object):
        return False
    return _open(walk, fields, count, case, object, 0)


@native
def _put_again(walk: int, object: int, case: int, target: int) -> int:
    if not half[object]:  # the value holds itself, which the case refuses
        return _adapted(walk, 0, case)
    word[target] = object
    retain(object)
    return True


@native
def _put_list(walk: int, list: int, cons: int, target: int) -> int:
    """Another thread may change the list meanwhile, so its items are held apart."""
    if first := look_up(walk + 8 * SEEN, list, cons):
        return _put_again(walk, first, cons, target)
    may_be_shared = word[list, REFERENCES] > 1
    if not (items := _read(walk, list, cons)):
        return False
    count, link = PyTuple_Size(items), target
    for at in range(count):
        if not (cell := _allocate(walk, 24)):
            return False
        word[cell], word[link] = word[cons, CaseWord.HEADER] | (at > 0), cell
        link = cell + 8 * word[cons, CaseWord.FIELDS + 2]
    word[link] = word[cons, CaseWord.NIL]
    if count and may_be_shared and not (hold(walk, list) and remember(walk + 8 * SEEN, list, cons, word[target])):
        return False
    return not count or _open(walk, items, count, cons, word[target], word[target])


@native
def _open(walk: int, items: int, count: int, case: int, object: int, cell: int) -> int:
    if not (frame := new_frame(walk + 8 * FRAMES, _FRAME_BYTES)):
        return False
    word[frame, SendingFrame.ITEMS], word[frame, SendingFrame.COUNT], word[frame, SendingFrame.DONE] = items, count, 0
    word[frame, SendingFrame.CASE], word[frame, SendingFrame.OBJECT], word[frame, SendingFrame.CELL] = (
        case,
        object,
        cell,
    )
    return True


@native
def _put_scalar(walk: int, value: int, plan: int, target: int) -> int:
    kind, size, bits = word[value, CLASS], element_bytes(word[plan, PlanWord.TARGET]), scratch(1)
    word[bits] = 0
    if kind == word[plan, PlanWord.PYTHON_CLASS]:
        if not _read_number(value, plan, size, bits):
            return _UNUSUAL
    elif kind == word[plan, PlanWord.NUMPY_CLASS]:
        memcpy(bits, value + 8 * NUMPY_SCALAR_VALUE, size)
    elif _is_array_of(value, plan) and not half[value, 2 * ARRAY_RANK]:
        memcpy(bits, word[value, ARRAY_DATA], size)
    else:
        return _UNUSUAL
    if word[plan, PlanWord.HIGHEST] == 1:  # NumPy takes any byte but 0 for true
        word[bits] = byte[bits] != 0
    box = word[plan, PlanWord.BOX]
    if not box or box & 1:
        word[target] = word[bits] << 32 | box if box else word[bits]
    elif object := _allocate(walk, 16):
        word[object], word[object, 1], word[target] = box | 1, word[bits], object
    else:
        return False
    return True


@native
def _read_number(value: int, plan: int, size: int, bits: int) -> int:
    if word[value, CLASS] == known(Known.FLOAT):
        number = PyFloat_AsDouble(value)
        word[bits] = number if size == 8 else as_float32(number)
        return number & _MAGNITUDE <= word[plan, PlanWord.HIGHEST]
    number = PyLong_AsLongLongAndOverflow(value, bits)
    has_overflowed, word[bits] = half[bits], number & -1 >> 64 - 8 * size
    return not has_overflowed and word[plan, PlanWord.LOWEST] <= number <= word[plan, PlanWord.HIGHEST]


@inlined
def _is_array_of(value: int, plan: int) -> int:
    return word[value, CLASS] == known(Known.ARRAY) and word[value, ARRAY_DESCRIPTOR] == word[plan, PlanWord.DESCRIPTOR]


@native
def _is_fitting_array(value: int, plan: int) -> int:
    if word[plan, PlanWord.TAKES] == Takes.CHECKED_TENSOR:
        return True
    if not _is_array_of(value, plan) or half[value, 2 * ARRAY_FLAGS] & IS_COMPACT != IS_COMPACT:
        return False
    if half[value, 2 * ARRAY_RANK] != word[plan, PlanWord.RANK]:
        return False
    for axis in range(word[plan, PlanWord.RANK]):
        if (size := word[plan, PlanWord.DIMS + axis]) >= 0 and size != word[word[value, ARRAY_DIMS], axis]:
            return False
    return True


@native
def _put_tensor(walk: int, array: int, plan: int, target: int) -> int:
    """A header for the array's own data, unless that is to be copied."""
    rank, dims, dtype = half[array, 2 * ARRAY_RANK], word[array, ARRAY_DIMS], word[plan, PlanWord.TARGET]
    size = product(dims, 0, rank) * element_bytes(dtype) if word[walk, COPIES_ARRAYS] else 0
    if not (tensor := _allocate(walk, tensor_bytes(rank, size))):
        return False
    describe_tensor(tensor, dtype, rank, size)
    memcpy(dims_of(tensor), dims, 8 * rank)
    word[target] = tensor
    if word[walk, COPIES_ARRAYS]:
        memcpy(word[tensor, TensorWord.DATA], word[array, ARRAY_DATA], size)
        return True
    is_writable = half[array, 2 * ARRAY_FLAGS] & IS_WRITABLE
    word[tensor, TensorWord.HOLDING] = word[plan, PlanWord.HOLDING] if is_writable else Holding.READ_ONLY
    word[tensor, TensorWord.OWNER], word[tensor, TensorWord.DATA] = array, word[array, ARRAY_DATA]
    return True


@native
def _put_text(walk: int, text: int, plan: int, target: int) -> int:
    length = PyUnicode_GetLength(text)
    if not (tensor := _allocate(walk, tensor_bytes(1, 4 * length))):
        return False
    describe_tensor(tensor, word[plan, PlanWord.TARGET], 1, 4 * length)
    word[dims_of(tensor)], word[target] = length, tensor
    return PyUnicode_AsUCS4(text, word[tensor, TensorWord.DATA], length, False) != 0
