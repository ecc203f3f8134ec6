"""From a `DLTensor` to a value, and back."""

from __future__ import annotations

from ...ir.dtypes import DTYPES
from ...ir.limits import MAX_ELEMENTS, MAX_RANK
from ...kernels.abi import Holding, TensorWord
from ...vm.runtime.dialect import Int32, byte, exchange, half, native, public, scratch, word
from ...vm.runtime.outside import memcpy
from ...vm.runtime.tensors import copy_elements, data_bytes, dims_of, element_bytes, product
from ..formats import NONE, DtypeWord, Table
from .outside import described, rows_in
from .process import api_check
from .statuses import out_of_memory, refuse
from .values import (
    BITS,
    COMPACT,
    OBJECT,
    boxed,
    drop,
    dtype_at,
    dtype_of,
    has_header,
    new_kept_tensor,
    new_value,
    rank_of,
    say_unexpected,
)

_DATA, _SHAPE, _STRIDES, _BYTE_OFFSET = 0, 3, 4, 5  # the words of a `DLTensor`
_DEVICE_TYPE, _DEVICE_ID, _RANK, _DTYPE = 2, 3, 4, 5  # and its halves
_CPU = 1
_BOOL = DTYPES.index("bool")


@public
def api_tensor(given: int, status: int) -> int:
    return _imported(given, False, status)


@public
def api_borrow(given: int, status: int) -> int:
    return _imported(given, True, status)


@native
def _imported(given: int, may_borrow: int, status: int) -> int:
    if not api_check(status) or not _is_valid(given, status):
        return 0
    dtype, rank, dims = _dtype_in(given), half[given, _RANK], word[given, _SHAPE]
    data, step = word[given, _DATA] + word[given, _BYTE_OFFSET], element_bytes(dtype)
    size = product(dims, 0, rank) * step
    if not rank and word[dtype_at(dtype), DtypeWord.BOX]:
        word[bits := scratch(1)] = 0
        memcpy(bits, data, step)
        return new_value(boxed(dtype, byte[bits] != 0 if dtype == _BOOL else word[bits]), status)
    outer = _axes_with_gaps(given)
    is_borrowed = may_borrow and size and not outer and not data % step
    if (tensor := new_kept_tensor(dtype, rank, dims, 0 if is_borrowed else size)) and is_borrowed:
        word[tensor, TensorWord.HOLDING], word[tensor, TensorWord.DATA] = Holding.READ_ONLY, data
    elif tensor and size:
        _gather(word[tensor, TensorWord.DATA], given, outer, step)
    return new_value(tensor, status)


@native
def _is_valid(given: int, status: int) -> int:
    if not given:
        return refuse(status, "the tensor is NULL", 0, 0)
    if half[given, _DEVICE_TYPE] != _CPU:
        return refuse(status, "the tensor is on a device of type %lld, not on kDLCPU", half[given, _DEVICE_TYPE], 0)
    if _dtype_in(given) == NONE:
        code, bits = half[given, _DTYPE] & 255, half[given, _DTYPE] >> 8 & 255
        return refuse(status, "there is no dtype of code %lld with %lld bits and so many lanes", code, bits)
    rank, dims = half[given, _RANK], word[given, _SHAPE]
    if not 0 <= rank <= MAX_RANK or (rank and not dims):
        return refuse(status, "a tensor needs a shape of 0 to %lld sizes, and its rank is %lld", MAX_RANK, rank)
    room = MAX_ELEMENTS
    for axis in range(rank):
        if not 0 <= word[dims, axis] <= room:
            return refuse(status, "axis %lld of the tensor cannot have the size %lld", axis, word[dims, axis])
        room //= max(word[dims, axis], 1)
    return word[given, _DATA] or not product(dims, 0, rank) or refuse(status, "the tensor's data is NULL", 0, 0)


@native
def _dtype_in(given: int) -> int:
    for dtype in range(rows_in(described(Table.DTYPES))):
        if word[dtype_at(dtype), DtypeWord.DLPACK] == half[given, _DTYPE]:
            return dtype
    return NONE


@native
def _axes_with_gaps(given: int) -> int:
    """How many axes come before those whose elements lie in one piece."""
    dims, strides, outer, run = word[given, _SHAPE], word[given, _STRIDES], half[given, _RANK], 1
    while outer and (not strides or word[dims, outer - 1] == 1 or word[strides, outer - 1] == run):
        outer, run = outer - 1, run * word[dims, outer - 1]
    return outer


@native
def _gather(target: int, given: int, outer: int, step: int) -> None:
    dims, data = word[given, _SHAPE], word[given, _DATA] + word[given, _BYTE_OFFSET]
    size = product(dims, outer, half[given, _RANK]) * step
    for run in range(product(dims, 0, outer)):
        offset, rest, axis = 0, run, outer
        while rest:
            axis -= 1
            offset += rest % word[dims, axis] * word[word[given, _STRIDES], axis]
            rest //= word[dims, axis]
        memcpy(target + run * size, data + offset * step, size)


@native
def data_of(value: int) -> int:
    """The elements of a tensor, in one piece. 0 if memory is lacking."""
    if not has_header(tensor := word[value, OBJECT]):
        return value + 8 * BITS
    if word[tensor, TensorWord.DATA]:
        return word[tensor, TensorWord.DATA]
    if exchange(value + 8 * COMPACT, 0, 0):
        if not (copy := new_kept_tensor(dtype_of(tensor), rank_of(tensor), dims_of(tensor), data_bytes(tensor))):
            return 0
        copy_elements(word[copy, TensorWord.DATA], dims_of(copy), 0, tensor)
        if not exchange(value + 8 * COMPACT, 0, copy):  # another thread was quicker
            drop(copy)
    return word[word[value, COMPACT], TensorWord.DATA]


@public
def api_view(value: int, view: int, status: int) -> Int32:
    if not api_check(status):
        return False
    if not value or not view:
        return refuse(status, "the value or the tensor to fill in is NULL", 0, 0)
    if (dtype := dtype_of(object := word[value, OBJECT])) == NONE:
        refuse(status, "", 0, 0)
        return say_unexpected(status, object, "a tensor")
    if not (data := data_of(value)):
        return out_of_memory(status)
    word[view, _DATA], word[view, _STRIDES], word[view, _BYTE_OFFSET] = data, 0, 0
    word[view, _SHAPE] = dims_of(object) if rank_of(object) else 0
    half[view, _DEVICE_TYPE], half[view, _DEVICE_ID] = _CPU, 0
    half[view, _RANK], half[view, _DTYPE] = rank_of(object), word[dtype_at(dtype), DtypeWord.DLPACK]
    return True
