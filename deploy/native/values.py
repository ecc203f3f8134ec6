"""The values that C holds. Each is a block with a reference to a kept object, and the set of the types that it is of.

A value is checked as it is made, so a call checks only one bit for a tree of any size.
"""

from __future__ import annotations

from ...kernels.abi import TensorWord
from ...vm.runtime.dialect import Text, half, inlined, native, public, scratch, word
from ...vm.runtime.heap import KEPT, is_tensor, release_kept
from ...vm.runtime.keeping import (
    BOUND,
    CONTEXT,
    KEEPING_WORDS,
    LAYOUTS,
    binding_of,
    free_containers,
    keep,
    layout_number,
    new_kept,
)
from ...vm.runtime.outside import calloc, free, memcpy, memset
from ...vm.runtime.tensors import describe_tensor, dims_of, element_bytes, tensor_bytes
from ..formats import DTYPE_WORDS, LAYOUT_WORDS, NONE, TYPE_WORDS, DtypeWord, LayoutWord, Table, Takes, TypeWord
from .outside import described, row_at, rows_in
from .process import lock, unlock
from .statuses import out_of_memory, refuse, say

OBJECT = 0
BITS = 1  # of a boxed scalar, so that C can be given their address
COMPACT = 2  # a copy of a tensor that has gaps, once one was needed
TYPES = 3
_UNSIGNED = 1  # DLPack's code, which follows that of the signed integers


@inlined
def type_at(number: int) -> int:
    return row_at(described(Table.TYPES), number, TYPE_WORDS)


@inlined
def dtype_at(number: int) -> int:
    return row_at(described(Table.DTYPES), number, DTYPE_WORDS)


@inlined
def layout_of(object: int) -> int:
    return row_at(described(Table.LAYOUTS), layout_number(object), LAYOUT_WORDS)


@inlined
def has_header(object: int) -> int:
    return not object & 1 and is_tensor(object)


@inlined
def dtype_of(object: int) -> int:
    return word[object, TensorWord.DTYPE] if has_header(object) else word[layout_of(object), LayoutWord.DTYPE]


@inlined
def rank_of(object: int) -> int:
    return word[object, TensorWord.RANK] if has_header(object) else 0


@inlined
def _bits_of(box: int) -> int:
    return box >> 32 if box & 1 else word[box, 1]


# Objects


@native
def new_object(size: int, header: int) -> int:
    """A kept one, or 0."""
    lock()
    object = new_kept(size)
    unlock()
    if object:
        word[object] = header
        half[object] = KEPT + 1
    return object


@native
def new_kept_tensor(dtype: int, rank: int, dims: int, size: int) -> int:
    if tensor := new_object(tensor_bytes(rank, size), 0):
        describe_tensor(tensor, dtype, rank, size)
        half[tensor] = KEPT + 1
        if rank:
            memcpy(dims_of(tensor), dims, 8 * rank)
    return tensor


@native
def boxed(dtype: int, bits: int) -> int:
    if (header := word[dtype_at(dtype), DtypeWord.BOX]) & 1:
        return bits << 32 | header
    if object := new_object(16, header) if header else new_kept_tensor(dtype, 0, 0, 8):
        word[object + 8 if header else word[object, TensorWord.DATA]] = bits
    return object


@native
def kept(object: int, context: int) -> int:
    """A new reference to the kept form of an object, or 0. Large tensors leave the heap of `context`."""
    walk = _start_walk(scratch(KEEPING_WORDS), context)
    lock()
    object = keep(walk, object)
    unlock()
    free_containers(walk, KEEPING_WORDS)
    return object


@native
def holds_reference(object: int) -> int:
    """Also true if memory is lacking to find out."""
    walk = _start_walk(scratch(KEEPING_WORDS), 0)
    binding = binding_of(walk, object)
    free_containers(walk, KEEPING_WORDS)
    return binding == BOUND or not binding


@inlined
def _start_walk(walk: int, context: int) -> int:
    memset(walk, 0, 8 * KEEPING_WORDS)
    word[walk, CONTEXT], word[walk, LAYOUTS] = context, described(Table.ROWS)
    return walk


@native
def drop(object: int) -> None:
    if object and not object & 1:
        lock()
        release_kept(described(Table.ROWS), object)
        unlock()


# Values


@native
def new_value(object: int, status: int) -> int:
    """It takes over a reference, or 0 for one that memory was lacking for."""
    if not object or not (value := calloc(TYPES + described(Table.SET_WORDS), 8)):
        drop(object)
        return out_of_memory(status)
    word[value, OBJECT] = object
    if word[layout_of(object), LayoutWord.DTYPE] != NONE:
        word[value, BITS] = _bits_of(object)
    return value


@native
def value_of_word(content: int, rep: int, context: int, status: int) -> int:
    """For what a register or a field holds."""
    return new_value(kept(content, context) if rep == NONE else boxed(rep, content), status)


@public
def api_release(value: int) -> None:
    if value:
        drop(word[value, OBJECT])
        drop(word[value, COMPACT])
        free(value)


@native
def word_of(value: int, rep: int) -> int:
    """For a register or a field. It borrows the object."""
    object = word[value, OBJECT]
    if rep == NONE:
        return object
    word[bits := scratch(1)] = word[value, BITS]
    if has_header(object):
        memcpy(bits, word[object, TensorWord.DATA], element_bytes(rep))
    return word[bits]


@native
def are_values(values: int, count: int, status: int) -> int:
    if count < 0 or (count and not values):
        return refuse(status, "there is no array of %lld values", count, 0)
    for at in range(count):
        if not word[values, at]:
            return refuse(status, "value %lld of the array is NULL", at, 0)
    return True


# Types


@native
def add_type(value: int, number: int) -> None:
    if wider := word[type_at(number), TypeWord.WIDER]:
        for at in range(described(Table.SET_WORDS)):
            word[value, TYPES + at] |= word[wider, at]


@inlined
def has_type(value: int, number: int) -> int:
    return word[value, TYPES + number // 64] >> number % 64 & 1


@native
def fits(value: int, number: int) -> int:
    type, object = type_at(number), word[value, OBJECT]
    if word[type, TypeWord.TAKES] != Takes.TENSOR:
        return word[type, TypeWord.TAKES] == Takes.ANYTHING or has_type(value, number)
    dtype, rank = dtype_of(object), rank_of(object)
    if dtype == NONE or not (_allows(word[type, TypeWord.DTYPE], dtype) and _allows(word[type, TypeWord.RANK], rank)):
        return False
    for axis in range(word[type, TypeWord.RANK]):
        if not _allows(word[word[type, TypeWord.DIMS], axis], word[dims_of(object), axis]):
            return False
    return word[type, TypeWord.NUMBER] == NONE or word[type, TypeWord.NUMBER] == word_of(value, dtype)


@inlined
def _allows(wanted: int, actual: int) -> int:
    return wanted < 0 or wanted == actual


@native
def say_misfit(status: int, value: int, wanted: int) -> int:
    say_unexpected(status, word[value, OBJECT], word[type_at(wanted), TypeWord.NAME])
    for number in range(rows_in(described(Table.TYPES))):
        if has_type(value, number):
            return say(status, " of type %s", word[type_at(number), TypeWord.NAME], 0)
    return 0


@native
def say_unexpected(status: int, object: int, wanted: Text) -> int:
    say(status, "expected %s, but got ", wanted, 0)
    return _say_kind(status, object)


@native
def say_briefly(status: int, object: int) -> int:
    """An integer as itself, and anything else as its kind."""
    dtype = word[layout_of(object), LayoutWord.DTYPE]
    if dtype == NONE or (code := word[dtype_at(dtype), DtypeWord.DLPACK] & 255) > _UNSIGNED:
        return _say_kind(status, object)
    bits, sign = _bits_of(object), 1 << 8 * element_bytes(dtype) - 1
    return say(status, "%llu", bits, 0) if code == _UNSIGNED else say(status, "%lld", (bits ^ sign) - sign, 0)


@native
def _say_kind(status: int, object: int) -> int:
    if (dtype := dtype_of(object)) == NONE:
        return say(status, "%s", word[layout_of(object), LayoutWord.DESCRIPTION], 0)
    for axis in range(rank_of(object)):
        say(status, ", %lld" if axis else "Tensor[(%lld", word[dims_of(object), axis], 0)
    return say(status, "), %s]" if rank_of(object) else "%s", word[dtype_at(dtype), DtypeWord.NAME], 0)
