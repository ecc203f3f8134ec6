"""Native functions that make tensors: new ones, views, and those that take over or extend another's memory.

A tensor that grows is a *window* onto a *store*, a longer tensor that no program sees. Several windows may share a
store, and the longest may claim more of it. That changes nothing that any other window shows.
"""

from __future__ import annotations

from ...ir.dtypes import BYTES, DTYPES
from ...kernels.abi import Holding, TensorWord
from .dialect import Int32, Pointer, call_at, exchange, half, inlined, native, public, quarter, word
from .fields import SMALL_BYTES, Field
from .heap import is_tensor
from .outside import allocate, memcpy, release, retain

_LOG_BYTES = sum((BYTES[dtype].bit_length() - 1) << 2 * number for number, dtype in enumerate(DTYPES))  # two bits each
CHEAP_COPY_BYTES = 8192
# The word WAITS has two quarters and a half: the levels of the last writer and of the last user, and how many use it.
WRITER_LEVEL, USER_LEVEL, USERS = 4 * TensorWord.WAITS, 4 * TensorWord.WAITS + 1, 2 * TensorWord.WAITS + 1
_APPENDS_BEFORE_ROOM = 2  # so that what is joined only once or twice stays compact


@inlined
def dims_of(tensor: int) -> int:
    return tensor + 8 * TensorWord.DIMS


@inlined
def header_bytes(rank: int) -> int:
    return 8 * (TensorWord.DIMS + rank)


@native
def product(dims: int, start: int, stop: int) -> int:
    total = 1
    for axis in range(start, stop):
        total *= word[dims, axis]
    return total


@inlined
def element_bytes(dtype: int) -> int:
    return 1 << (_LOG_BYTES >> 2 * dtype & 3)


@inlined
def data_bytes(tensor: int) -> int:
    return product(dims_of(tensor), 0, word[tensor, TensorWord.RANK]) * element_bytes(word[tensor, TensorWord.DTYPE])


@inlined
def _padding(size: int) -> int:
    """Large data starts on a cache line."""
    return 63 if size > SMALL_BYTES else 7


@inlined
def tensor_bytes(rank: int, size: int) -> int:
    """Of a tensor with `size` bytes of its own data."""
    return header_bytes(rank) + size + _padding(size) & -8


@inlined
def describe_tensor(tensor: int, dtype: int, rank: int, size: int) -> None:
    """Fill in all but the sizes of one with `size` bytes of its own data."""
    word[tensor], word[tensor, TensorWord.BYTES] = 1, tensor_bytes(rank, size)
    word[tensor, TensorWord.DATA] = tensor + header_bytes(rank) + _padding(size) & ~_padding(size)
    word[tensor, TensorWord.DTYPE], word[tensor, TensorWord.RANK] = dtype, rank
    word[tensor, TensorWord.HOLDING], word[tensor, TensorWord.GROWTH] = Holding.OWN, 0
    word[tensor, TensorWord.WAITS] = 0


@public
def new_tensor(context: Pointer, site: Int32, elements: int, rank: int, dtype: int) -> int:
    size = elements * element_bytes(dtype)
    tensor = allocate(context, site, tensor_bytes(rank, size))
    describe_tensor(tensor, dtype, rank, size)
    return tensor


@inlined
def owner_of(tensor: int) -> int:
    return word[tensor, TensorWord.OWNER] if word[tensor, TensorWord.HOLDING] >= Holding.VIEW else tensor


@inlined
def level_of_writer(tensor: int) -> int:
    """Of the last waiting kernel that writes to its data, or 0."""
    return quarter[owner_of(tensor), WRITER_LEVEL]


@native
def _settle(context: int, site: int, tensor: int, is_updated: int) -> None:
    """Run the kernels that wait, if its data is not there yet, or if to copy it for an update would cost more."""
    is_held = is_updated and word[owner_of(tensor), TensorWord.WAITS] and data_bytes(tensor) > CHEAP_COPY_BYTES
    if is_held or level_of_writer(tensor):
        call_at(word[context, Field.RUN_WAITING], context, site)


@public
def new_view(context: Pointer, site: Int32, source: int, rank: int) -> int:
    """It refers to the owner of the data, which is never a view itself."""
    view, owner = allocate(context, site, header_bytes(rank)), owner_of(source)
    describe_tensor(view, word[source, TensorWord.DTYPE], rank, 0)
    word[view, TensorWord.HOLDING], word[view, TensorWord.OWNER] = Holding.VIEW, owner
    word[view, TensorWord.DATA] = word[owner, TensorWord.DATA]
    retain(owner)
    return view


@public
def copy_elements(target: int, target_dims: int, axis: int, source: int) -> None:
    """To the start of data of these sizes, which are those of `source` but perhaps for a longer `axis`."""
    dims, rank, owner = dims_of(source), word[source, TensorWord.RANK], owner_of(source)
    if not (size := data_bytes(source)):
        return
    source_dims = dims if word[source, TensorWord.DATA] else dims_of(owner)
    if source_dims != dims:
        axis = max(axis, word[source, TensorWord.GROWTH])
    runs = product(dims, 0, axis)  # each lies in one piece on both sides
    size //= runs
    for run in range(runs):
        start, source_start = _start_of(run, axis, dims, target_dims), _start_of(run, axis, dims, source_dims)
        step = size // word[dims, axis] if rank else 0
        memcpy(target + start * step, word[owner, TensorWord.DATA] + source_start * step, size)


@native
def _start_of(run: int, axis: int, dims: int, room: int) -> int:
    """Where a run begins, in steps along `axis`, if the memory has the sizes `room`."""
    start, stride = 0, 1
    while run:
        stride, axis = stride * word[room, axis], axis - 1
        start, run = start + run % word[dims, axis] * stride, run // word[dims, axis]
    return start


@native
def _copy(context: int, site: int, source: int, axis: int, length: int) -> int:
    """A tensor with its own data that starts with `source`, and has this length along `axis` if that is longer."""
    _settle(context, site, source, False)
    dims, rank = dims_of(source), word[source, TensorWord.RANK]
    elements = product(dims, 0, axis) * length * product(dims, axis + 1, rank) if length else product(dims, 0, rank)
    copy = new_tensor(context, site, elements, rank, word[source, TensorWord.DTYPE])
    memcpy(dims_of(copy), dims, 8 * rank)
    if length:
        word[dims_of(copy), axis] = length
    copy_elements(word[copy, TensorWord.DATA], dims_of(copy), axis, source)
    word[context, Field.COPIED_BYTES] += data_bytes(source)
    return copy


@public
def without_gaps(context: Pointer, site: Int32, window: int, allowed_axes: int) -> int:
    return window if allowed_axes >> word[window, TensorWord.GROWTH] & 1 else _copy(context, site, window, 0, 0)


@inlined
def _is_alone(tensor: int) -> int:
    """Whether the reference in hand is the only way to its data, and that is ours."""
    owner = owner_of(tensor)
    return half[tensor] == 1 and half[owner] == 1 and word[owner, TensorWord.HOLDING] == Holding.OWN


@public
def reused_tensor(context: Pointer, site: Int32, spent: int, dims: Pointer, rank: int, dtype: int) -> int:
    """`spent` again, if it is alone and of this shape, and else a new tensor."""
    fits = spent and half[spent] == 1 and word[spent, TensorWord.HOLDING] == Holding.OWN
    for axis in range(rank):
        fits = fits and word[dims_of(spent), axis] == word[dims, axis]
    if not fits:
        return new_tensor(context, site, product(dims, 0, rank), rank, dtype)
    half[spent] = 2
    return spent


@public
def updated_tensor(context: Pointer, site: Int32, spent: int, source: int) -> int:
    """A tensor that equals `source` and may be written to. It is `source` itself if that is spent and alone."""
    if spent == source and word[context, Field.LEVELS_IN_USE]:
        _settle(context, site, source, True)
    if spent != source or not _is_alone(source) or not word[source, TensorWord.DATA]:
        return _copy(context, site, source, 0, 0)
    half[source] = 2
    return source


@native
def _claims_room(source: int, axis: int, length: int) -> int:
    if word[source, TensorWord.HOLDING] != Holding.WINDOW or word[source, TensorWord.GROWTH] != axis:
        return False
    store = word[source, TensorWord.OWNER]
    if _is_alone(source):  # whatever claimed more has gone
        word[store, TensorWord.GROWTH] = word[dims_of(source), axis]
    claimed = store + 8 * TensorWord.GROWTH
    return length <= word[dims_of(store), axis] and exchange(claimed, word[dims_of(source), axis], length)


@public
def extended_tensor(context: Pointer, site: Int32, source: int, axis: int, length: int) -> int:
    """A tensor that starts with `source`, and is this long along `axis`. The rest is for the caller to fill."""
    rank = word[source, TensorWord.RANK]
    if _claims_room(source, axis, length):
        window = new_view(context, site, source, rank)
    elif (appends := _appends_so_far(source, axis)) < _APPENDS_BEFORE_ROOM or not data_bytes(source):
        copy = _copy(context, site, source, axis, length)
        word[copy, TensorWord.GROWTH] = appends + 1
        return copy
    else:
        store = _copy(context, site, source, axis, max(length, 2 * word[dims_of(source), axis]))
        window = new_view(context, site, store, rank)
        half[store], word[store, TensorWord.GROWTH] = 1, length
    word[window, TensorWord.HOLDING], word[window, TensorWord.GROWTH] = Holding.WINDOW, axis
    memcpy(dims_of(window), dims_of(source), 8 * rank)
    word[dims_of(window), axis] = length
    if product(dims_of(window), 0, axis) > 1:
        word[window, TensorWord.DATA] = 0
    return window


@inlined
def _appends_so_far(source: int, axis: int) -> int:
    """Room is in vain for a tensor that is joined along other axes, or to several others in turn."""
    if word[source, TensorWord.HOLDING] != Holding.WINDOW:
        return word[source, TensorWord.GROWTH]
    is_longest = word[word[source, TensorWord.OWNER], TensorWord.GROWTH] == word[dims_of(source), axis]
    return _APPENDS_BEFORE_ROOM if word[source, TensorWord.GROWTH] == axis and is_longest else 0


@public
def writable(context: Pointer, site: Int32, object: int) -> int:
    """A new reference to an object, or a copy if it is a tensor that a kernel may not overwrite."""
    if not object & 1 and is_tensor(object):
        owner = owner_of(object)
        if (
            half[owner] <= 0
            or word[owner, TensorWord.HOLDING] == Holding.READ_ONLY
            or not word[object, TensorWord.DATA]
        ):
            return _copy(context, site, object, 0, 0)
    retain(object)
    return object


@public
def unshare(context: Pointer, site: Int32, reference: int) -> None:
    """For a tensor that is not plainly alone."""
    _settle(context, site, tensor := word[reference, 1], True)
    if not _is_alone(tensor) or not word[tensor, TensorWord.DATA]:
        word[reference, 1] = _copy(context, site, tensor, 0, 0)
        release(context, tensor)
