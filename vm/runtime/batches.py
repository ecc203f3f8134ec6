"""Native functions that let products with one weight wait for each other, and then run them as one.

A kernel that waits has made its checks and its results, and leaves a *record* of its loops. Each record has a *level*:
a product's is one above those of its operands, and that of any other is the highest among the tensors that it touches.
When a value is needed, the levels run in order: first the products, by weight, and then the others as they came.
"""

from __future__ import annotations

from enum import IntEnum

from ...ir.dtypes import DTYPES, INDEX
from ...ir.limits import MAX_ELEMENTS
from ...kernels.abi import Holding, TensorWord
from .dialect import Flag, Int32, Pointer, address_of, call_at, half, inlined, native, public, quarter, scratch, word
from .fields import LEVEL_WORDS, MAX_LEVELS, MAX_WEIGHTS, MEDIUM_BYTES, NOTHING, WEIGHT_WORDS, BatchRow, Field
from .heap import heap_bytes, is_tensor
from .outside import allocate, deallocate, memcpy, memset, prefetch, release, retain
from .tensors import (
    CHEAP_COPY_BYTES,
    USER_LEVEL,
    USERS,
    WRITER_LEVEL,
    data_bytes,
    dims_of,
    element_bytes,
    extended_tensor,
    level_of_writer,
    new_tensor,
    owner_of,
    product,
    unshare,
    updated_tensor,
)

_MAX_WAITING_BYTES = 32 << 20
# Small batches stay in the cache, and large ones fetch their weights less often.
_LEAST_ROOM, _ROOM_PER_WEIGHT_BYTE = 1 << 18, 2
_MAX_OWN_ROWS = 16  # a product with more is efficient as it is
_MAX_BATCH_ROWS = 512
_LEAST_PACKED_ROWS = 4
_ALL_ELEMENTS, _INDEX, _HEADER_WORDS = 2 * MAX_ELEMENTS, DTYPES.index(INDEX), TensorWord.DIMS + 3
_MAX_MISSES = 3
_LINE_BYTES, _FETCHED_LINES = 64, 6
_BATCH_ROW_BYTES = 8 * len(BatchRow)


class _Record(IntEnum):
    NEXT = 0
    BYTES = 1
    SITE = 2
    CODE = 3  # its loops, or a product's weight
    TENSORS = 4  # how many it holds. They follow its captures
    CAPTURES = 5


class _Product(IntEnum):
    """Its captures."""

    SOURCE = _Record.CAPTURES
    TARGET = SOURCE + 1
    ROWS = SOURCE + 2
    END = SOURCE + 3


class _Level(IntEnum):
    PRODUCTS = 0  # last first
    OTHERS = 1
    LAST_LINK = 2


class _Weight(IntEnum):
    TENSOR = 0
    BIAS = 1  # or 0
    KERNEL = 2
    DEPTH = 3
    COLUMNS = 4
    PRODUCTS = 5  # of the level that is running
    PACKER = 6  # a kernel, or 0 if it is packed already
    STRIPS = 7  # what that has made, or 0


@inlined
def _level_at(context: int, level: int) -> int:
    return context + 8 * (Field.LEVELS + LEVEL_WORDS * level)


@inlined
def _weight_at(context: int, number: int) -> int:
    return context + 8 * (Field.WEIGHTS + WEIGHT_WORDS * number)


@inlined
def _rows_of(tensor: int) -> int:
    return product(dims_of(tensor), 0, word[tensor, TensorWord.RANK] - 1)


@inlined
def _last_size(tensor: int) -> int:
    return word[dims_of(tensor), word[tensor, TensorWord.RANK] - 1]


@native
def _log(context: int, site: int, column: int, count: int) -> None:
    if word[context, Field.BATCH_LOG] and not site & 1 << 31:
        row = word[context, Field.BATCH_LOG] + _BATCH_ROW_BYTES * (site & 0xFFFFFFFF)
        word[row, column] = max(word[row, column], count) if column == BatchRow.MOST_ROWS else word[row, column] + count


# Waiting


@inlined
def _new_record(context: int, site: int, code: int, words: int, tensors: int) -> int:
    record = allocate(context, site, size := 8 * (_Record.CAPTURES + words + tensors))
    word[record, _Record.NEXT], word[record, _Record.BYTES], word[record, _Record.SITE] = 0, size, site
    word[record, _Record.CODE], word[record, _Record.TENSORS] = code, 0
    return record


@inlined
def _hold(context: int, record: int, tensor: int, level: int, is_written: int) -> None:
    """What is never freed never changes either, and other threads may be reading it."""
    if half[owner := owner_of(tensor)] > 0:
        word[record, _Record.TENSORS] += 1
        word[record + word[record, _Record.BYTES], -word[record, _Record.TENSORS]] = owner
        if not half[owner, USERS] and word[owner, TensorWord.BYTES] <= MEDIUM_BYTES:
            word[context, Field.WAITING_ROOM] -= word[owner, TensorWord.BYTES]
        half[owner] += 1
        half[owner, USERS] += 1
        quarter[owner, USER_LEVEL] = max(quarter[owner, USER_LEVEL], level)
        if is_written:
            quarter[owner, WRITER_LEVEL] = level


@inlined
def _keep_within_limits(context: int, site: int) -> None:
    is_deep = word[context, Field.LEVELS_IN_USE] == MAX_LEVELS or word[context, Field.WEIGHTS_IN_USE] == MAX_WEIGHTS
    has_grown = heap_bytes(context) - word[context, Field.HEAP_BEFORE_WAITING] > _MAX_WAITING_BYTES
    if is_deep or has_grown or word[context, Field.WAITING_ROOM] < 0:
        _log(context, site, BatchRow.LIMITS, 1)
        _run_all(context)
    if is_deep or has_grown:
        _forget_weights(context)


@public
def run_in_turn(
    context: Pointer,
    site: Int32,
    code: Pointer,
    captures: Pointer,
    words: int,
    tensors: Pointer,
    written: int,
    count: int,
) -> None:
    """The first of the tensors are those that are written."""
    level, can_wait = 0, True
    for at in range(count):
        owner = owner_of(word[tensors, at])
        level = max(level, quarter[owner, USER_LEVEL if at < written else WRITER_LEVEL])
        can_wait = can_wait and (at >= written or half[owner] > 0)
    if not (level and can_wait):
        if level:
            await_all(context, site)
        call_at(code, context, site, captures)
        return
    record = _new_record(context, site, code, words, count)
    for at in range(words):
        word[record, _Record.CAPTURES + at] = word[captures, at]
    for at in range(count):
        _hold(context, record, word[tensors, at], level, at < written)
    word[word[_level_at(context, level), _Level.LAST_LINK]] = record
    word[_level_at(context, level), _Level.LAST_LINK] = record
    _keep_within_limits(context, site)


@public
def may_wait(context: Pointer, rows: int, weight: int, least_bytes: int) -> Flag:
    if data_bytes(weight) < max(least_bytes, 1) or not 0 < _rows_of(rows) <= _MAX_OWN_ROWS:
        return False
    if word[context, Field.EAGER_PRODUCTS] > 0:
        word[context, Field.EAGER_PRODUCTS] -= 1
        return False
    return word[rows, TensorWord.DATA] and word[weight, TensorWord.DATA] and not level_of_writer(weight)


@inlined
def _are_one(tensor: int, other: int) -> int:
    """Two views of one weight are two objects."""
    if tensor == other or not (tensor and other):
        return tensor == other
    is_alike = word[dims_of(tensor)] == word[dims_of(other)] and _last_size(tensor) == _last_size(other)
    return is_alike and word[tensor, TensorWord.DATA] == word[other, TensorWord.DATA]


@inlined
def _make_room_for(context: int, weight: int) -> None:
    word[context, Field.WAITING_ROOM] += _ROOM_PER_WEIGHT_BYTE * data_bytes(weight)


@native
def _weight_for(context: int, kernel: int, tensor: int, bias: int) -> int:
    for number in range(word[context, Field.WEIGHTS_IN_USE]):
        weight = _weight_at(context, number)
        is_like = word[weight, _Weight.KERNEL] == kernel and _are_one(word[weight, _Weight.TENSOR], tensor)
        if is_like and _are_one(word[weight, _Weight.BIAS], bias):
            return weight
    weight = _weight_at(context, word[context, Field.WEIGHTS_IN_USE])
    word[context, Field.WEIGHTS_IN_USE] += 1
    word[weight, _Weight.TENSOR], word[weight, _Weight.BIAS], word[weight, _Weight.KERNEL] = tensor, bias, kernel
    word[weight, _Weight.PRODUCTS] = word[weight, _Weight.STRIPS] = 0
    _make_room_for(context, tensor)
    retain(tensor)
    retain(bias if bias else NOTHING)
    return weight


@native
def _open_level(context: int) -> None:
    if not word[context, Field.LEVELS_IN_USE]:
        word[context, Field.RUN_WAITING] = address_of(await_all)
        word[context, Field.HEAP_BEFORE_WAITING], word[context, Field.WAITING_ROOM] = heap_bytes(context), _LEAST_ROOM
        for number in range(word[context, Field.WEIGHTS_IN_USE]):
            _make_room_for(context, word[_weight_at(context, number), _Weight.TENSOR])
    word[context, Field.LEVELS_IN_USE] += 1
    level = _level_at(context, word[context, Field.LEVELS_IN_USE])
    word[level, _Level.PRODUCTS] = word[level, _Level.OTHERS] = 0
    word[level, _Level.LAST_LINK] = level + 8 * _Level.OTHERS


@public
def join_batch(
    context: Pointer, site: Int32, kernel: Pointer, packer: Pointer, result: int, rows: int, tensor: int, bias: int
) -> None:
    """The kernels are those of `vm.batch_product` and of `vm.strips`."""
    record = _new_record(context, site, 0, _Product.END - _Record.CAPTURES, 4)
    level = 1 + max(level_of_writer(rows), level_of_writer(bias) if bias else 0)
    if level > word[context, Field.LEVELS_IN_USE]:
        _open_level(context)
    weight = word[record, _Record.CODE] = _weight_for(context, kernel, tensor, bias)
    word[weight, _Weight.DEPTH], word[weight, _Weight.COLUMNS] = _last_size(rows), _last_size(result)
    word[weight, _Weight.PACKER] = packer
    word[record, _Product.SOURCE], word[record, _Product.ROWS] = word[rows, TensorWord.DATA], _rows_of(rows)
    word[record, _Product.TARGET] = word[result, TensorWord.DATA]
    _hold(context, record, result, level, True)
    _hold(context, record, rows, level, False)
    _hold(context, record, tensor, level, False)
    if bias:
        _hold(context, record, bias, level, False)
    word[record, _Record.NEXT] = word[_level_at(context, level), _Level.PRODUCTS]
    word[_level_at(context, level), _Level.PRODUCTS] = record
    _keep_within_limits(context, site)


# Running


@public
def await_object(context: Pointer, site: Int32, object: int) -> None:
    if not object & 1 and is_tensor(object) and level_of_writer(object):
        await_all(context, site)


@public
def await_all(context: Pointer, site: Int32) -> None:
    """At the end of a call, the site is -1."""
    if word[context, Field.LEVELS_IN_USE]:
        _log(context, site, BatchRow.NEEDS, 1)
        _run_all(context)
    _forget_weights(context)


@native
def _forget_weights(context: int) -> None:
    """Until then nothing can update them in place, so their strips stay right."""
    for number in range(word[context, Field.WEIGHTS_IN_USE]):
        weight = _weight_at(context, number)
        release(context, word[weight, _Weight.TENSOR])
        release(context, word[weight, _Weight.BIAS] if word[weight, _Weight.BIAS] else NOTHING)
        release(context, word[weight, _Weight.STRIPS] if word[weight, _Weight.STRIPS] else NOTHING)
    word[context, Field.WEIGHTS_IN_USE] = 0


@inlined
def _finish(context: int, record: int) -> int:
    """Gives the next."""
    for at in range(word[record, _Record.TENSORS]):
        tensor = word[record + word[record, _Record.BYTES], -1 - at]
        half[tensor, USERS] -= 1
        if not half[tensor, USERS]:
            word[tensor, TensorWord.WAITS] = 0
        release(context, tensor)
    following = word[record, _Record.NEXT]
    deallocate(context, record, word[record, _Record.BYTES])
    return following


@inlined
def _fetch_ahead(record: int) -> None:
    """The records of a level lie far apart, and so do their tensors."""
    if record:
        prefetch(word[record, _Record.NEXT])
        prefetch(word[record, _Record.NEXT] + _LINE_BYTES)
        for at in range(word[record, _Record.TENSORS]):
            for line in range(_FETCHED_LINES):
                prefetch(word[record + word[record, _Record.BYTES], -1 - at] + line * _LINE_BYTES)


@native
def _run_all(context: int) -> None:
    levels, products, batches = word[context, Field.LEVELS_IN_USE], 0, 0
    word[context, Field.LEVELS_IN_USE], word[context, Field.IS_RUNNING_WAITING] = 0, True
    for number in range(1, levels + 1):
        products += _sort_by_weight(word[_level_at(context, number), _Level.PRODUCTS])
        for at in range(word[context, Field.WEIGHTS_IN_USE]):
            while word[_weight_at(context, at), _Weight.PRODUCTS]:
                _run_batch(context, _weight_at(context, at))
                batches += 1
        record = word[_level_at(context, number), _Level.OTHERS]
        while record:
            _fetch_ahead(word[record, _Record.NEXT])
            call_at(word[record, _Record.CODE], context, word[record, _Record.SITE], record + 8 * _Record.CAPTURES)
            record = _finish(context, record)
    word[context, Field.IS_RUNNING_WAITING] = False
    _learn(context, products, batches)


@inlined
def _learn(context: int, products: int, batches: int) -> None:
    """If the batches were hardly larger than one product, ever more of the next products run at once."""
    misses = min(word[context, Field.MISSES] + 1, _MAX_MISSES) if 4 * batches > 3 * products else 0
    word[context, Field.MISSES], word[context, Field.EAGER_PRODUCTS] = misses, products << 2 * misses if misses else 0


@inlined
def _sort_by_weight(record: int) -> int:
    """Gives their number."""
    count = 0
    while record:
        weight, following = word[record, _Record.CODE], word[record, _Record.NEXT]
        word[record, _Record.NEXT], word[weight, _Weight.PRODUCTS] = word[weight, _Weight.PRODUCTS], record
        record, count = following, count + 1
    return count


@inlined
def _all_of_memory(header: int, is_there: int) -> int:
    """A tensor in which every row lies, so that a batch needs no copies. Or else one that is empty."""
    memset(header, 0, 8 * _HEADER_WORDS)
    word[header, TensorWord.DATA], word[dims_of(header)] = _LINE_BYTES, is_there * _ALL_ELEMENTS
    return header


@inlined
def _places(context: int, site: int, weight: int, record: int, last: int, rows: int) -> int:
    """Of each row and of its result, in that tensor."""
    places, size = new_tensor(context, site, 2 * rows, 2, _INDEX), _element_bytes_of(weight)
    word[dims_of(places)], word[dims_of(places), 1], pair = rows, 2, word[places, TensorWord.DATA]
    while record != last:
        for row in range(word[record, _Product.ROWS]):
            word[pair] = (word[record, _Product.SOURCE] - _LINE_BYTES) // size + row * word[weight, _Weight.DEPTH]
            word[pair, 1] = (word[record, _Product.TARGET] - _LINE_BYTES) // size + row * word[weight, _Weight.COLUMNS]
            pair += 16
        record = word[record, _Record.NEXT]
    return places


@inlined
def _element_bytes_of(weight: int) -> int:
    return element_bytes(word[word[weight, _Weight.TENSOR], TensorWord.DTYPE])


@native
def _run_batch(context: int, weight: int) -> None:
    """Of the first products that wait for this weight."""
    first = last = word[weight, _Weight.PRODUCTS]
    site, rows = word[first, _Record.SITE], 0
    while last and rows < _MAX_BATCH_ROWS:
        rows, last = rows + word[last, _Product.ROWS], word[last, _Record.NEXT]
    word[weight, _Weight.PRODUCTS], tensor = last, word[weight, _Weight.TENSOR]
    if word[weight, _Weight.PACKER] and not word[weight, _Weight.STRIPS] and rows >= _LEAST_PACKED_ROWS:
        word[weight, _Weight.STRIPS] = call_at(word[weight, _Weight.PACKER], context, site, tensor)
    strips = word[weight, _Weight.STRIPS] if word[weight, _Weight.PACKER] else tensor
    memory, places = _all_of_memory(scratch(_HEADER_WORDS), 1), _places(context, site, weight, first, last, rows)
    strips = strips if strips else _all_of_memory(scratch(_HEADER_WORDS), 0)
    call_at(word[weight, _Weight.KERNEL], context, site, memory, places, tensor, strips, word[weight, _Weight.BIAS])
    release(context, places)
    while first != last:
        _fetch_ahead(word[first, _Record.NEXT])
        first = _finish(context, first)
    _log(context, site, BatchRow.BATCHES, 1)
    _log(context, site, BatchRow.ROWS, rows)
    _log(context, site, BatchRow.MOST_ROWS, rows)


# What the head of a kernel that may wait calls, in the place of the functions of `tensors.py`


@public
def as_tensor(context: Pointer, site: Int32, scalar: int, dtype: int) -> int:
    """A float that is an object, itself if it is a tensor."""
    if not scalar & 1 and is_tensor(scalar):
        return scalar
    tensor = new_tensor(context, site, 1, 0, dtype)
    word[word[tensor, TensorWord.DATA]] = scalar >> 32 if scalar & 1 else word[scalar, 1]
    return tensor


@native
def _copy_runs(context: int, site: int, captures: int) -> int:
    target, source, size = word[captures], word[captures, 1], word[captures, 2]
    for run in range(word[captures, 3]):
        memcpy(target + run * word[captures, 4], source + run * size, size)
    return 0


@native
def _copy_later(context: int, site: int, source: int, axis: int, length: int) -> int:
    """A tensor that will start with `source`, which has no gaps, and has this length along `axis`."""
    dims, rank, dtype = dims_of(source), word[source, TensorWord.RANK], word[source, TensorWord.DTYPE]
    runs, step = product(dims, 0, axis), product(dims, axis + 1, rank)
    copy = new_tensor(context, site, runs * length * step, rank, dtype)
    memcpy(dims_of(copy), dims, 8 * rank)
    word[dims_of(copy), axis], step = length, step * element_bytes(dtype)
    words = scratch(7)
    word[words], word[words, 1] = word[copy, TensorWord.DATA], word[source, TensorWord.DATA]
    word[words, 2], word[words, 3], word[words, 4] = word[dims, axis] * step, runs, length * step
    word[words, 5], word[words, 6] = copy, source
    run_in_turn(context, site, address_of(_copy_runs), words, 5, words + 8 * 5, 1, 2)
    word[context, Field.COPIED_BYTES] += data_bytes(source)
    return copy


@inlined
def _is_alone_but_for_records(tensor: int) -> int:
    return half[tensor] - half[tensor, USERS] == 1 and word[tensor, TensorWord.HOLDING] == Holding.OWN


@public
def updated_tensor_later(context: Pointer, site: Int32, spent: int, source: int) -> int:
    if spent == source and _is_alone_but_for_records(source):
        half[source] += 1
        return source
    if level_of_writer(source) and word[source, TensorWord.DATA]:
        return _copy_later(context, site, source, 0, word[dims_of(source)])
    return updated_tensor(context, site, spent, source)


@public
def unshare_later(context: Pointer, site: Int32, reference: int) -> None:
    if _is_alone_but_for_records(tensor := word[reference, 1]):
        return
    if level_of_writer(tensor) and word[tensor, TensorWord.RANK] and word[tensor, TensorWord.DATA]:
        word[reference, 1] = _copy_later(context, site, tensor, 0, word[dims_of(tensor)])
        release(context, tensor)
    else:
        unshare(context, site, reference)


@public
def extended_tensor_later(context: Pointer, site: Int32, source: int, axis: int, length: int) -> int:
    """A large one is worth waiting for, since it then gets room to grow."""
    is_plain = word[source, TensorWord.HOLDING] != Holding.WINDOW
    if not (level_of_writer(source) and is_plain and data_bytes(source) <= 8 * CHEAP_COPY_BYTES):
        return extended_tensor(context, site, source, axis, length)
    copy = _copy_later(context, site, source, axis, length)
    word[copy, TensorWord.GROWTH] = word[source, TensorWord.GROWTH] + 1
    return copy
