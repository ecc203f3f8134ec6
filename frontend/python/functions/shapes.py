"""The shape of an array, and the views and copies that only move its elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from ....base.errors import CompileError
from ....ir.expr import Expr
from ..calls import call
from ..iteration import iterable, known_items
from ..numbers import (
    Stretch,
    as_index,
    at_most,
    both,
    equal,
    greatest,
    is_integer,
    least,
    less,
    minus,
    negation,
    plus,
    quotient,
    require,
    select,
    times,
)
from ..operations import get_item, is_array
from ..scopes import apply, failure, refusal
from ..table import converts, function_for
from ..values import Display, Parts, Value, each, either
from .arrays import (
    ArrayLike,
    as_array,
    as_operands,
    axes_of,
    axis_of,
    compact_strides,
    doubtful_copy,
    dtype_in,
    integers_of,
    known,
    layout_of,
    named_dtype,
    new_array,
    new_view,
    numpy_function,
    of_numpy,
    product,
    rank_of,
    result_of,
    shape_atom,
    sizes_of,
    tensor_of,
    widest_dtype,
)
from .indexing import WHOLE, along, sliced, transposed


@numpy_function(np.shape, "shape", is_attribute=True)
def _shape(a: ArrayLike) -> tuple[Any, ...]:
    return sizes_of(a)


@numpy_function(np.ndim, "ndim", is_attribute=True)
def _rank(a: ArrayLike) -> int:
    return rank_of(a)


@numpy_function(np.size, "size", is_attribute=True)
def _size(a: ArrayLike, axis: Any = None) -> Any:
    return product([sizes_of(a)[each] for each in axes_of(axis, rank_of(a))])


@numpy_function("dtype", is_attribute=True)
def _dtype(a: ArrayLike) -> np.dtype:
    return np.dtype(dtype_in(a))


@converts((np.ndarray, "__len__"))
def _length(array: Value) -> Any:
    if not rank_of(array):
        raise failure(TypeError, "len() of unsized object")
    return sizes_of(array)[0]


def _only_element(operand: Any, message: str) -> Value:
    require(equal(product(sizes_of(operand)), 1), ValueError, message)
    return result_of(apply("reshape", tensor_of(operand), newshape=()) if rank_of(operand) else tensor_of(operand))


@converts((np.ndarray, "__bool__"))
def _truth(array: Value) -> Value:
    return _only_element(array, "The truth value of an array with more than one element is ambiguous.")


@numpy_function("item")
def _item(operand: ArrayLike, *at: Any) -> Any:
    if at:
        operand = get_item(_ravel(operand) if is_integer(key := at if at[1:] else at[0]) else operand, key)
    element = _only_element(operand, "can only convert an array of size 1 to a Python scalar")
    return call({"b": bool, "f": float}.get(np.dtype(dtype_in(operand)).kind, int), element)


@numpy_function("copy")
def _copy(a: ArrayLike) -> Any:
    return new_array(apply("copy", tensor_of(a))) if is_array(a) else a


@numpy_function("astype")
def _as_type(a: ArrayLike, dtype: Any, *, copy: Any = True) -> Any:
    if (dtype := named_dtype(dtype, "float64")) == dtype_in(a):
        return _copy(a) if known(copy, "`copy`") else a
    return (new_array if is_array(a) else result_of)(tensor_of(a, dtype))


# Views


def _permuted(operand: Any, order: Sequence[int]) -> Any:
    if list(order) == sorted(order):
        return operand
    start, sizes, strides = layout_of(operand)
    layout = start, tuple([sizes[axis] for axis in order]), tuple([strides[axis] for axis in order])
    return new_view(operand, layout, lambda tensor: transposed(tensor, order))


@numpy_function(np.transpose, "T", is_attribute=True)
def _transpose(a: ArrayLike, axes: Any = None) -> Any:
    if len(order := axes_of(axes, rank_of(a))) != rank_of(a):
        raise failure(ValueError, "axes don't match array")
    return _permuted(of_numpy(a), order[::-1] if axes is None else order)


@numpy_function("transpose")
def _transpose_method(a: ArrayLike, *axes: Any) -> Any:
    return _transpose(a, axes[0] if len(axes) == 1 else axes or None)


@numpy_function(np.swapaxes, "swapaxes")
def _swap_axes(a: ArrayLike, axis1: Any, axis2: Any) -> Any:
    first, second = axis_of(axis1, rank_of(a)), axis_of(axis2, rank_of(a))
    return _permuted(a, [{first: second, second: first}.get(axis, axis) for axis in range(rank_of(a))])


@numpy_function(np.moveaxis)
def _move_axis(a: ArrayLike, source: Any, destination: Any) -> Any:
    sources = axes_of(source, rank_of(a))
    order = [axis for axis in range(rank_of(a)) if axis not in sources]
    for to, axis in sorted(zip(axes_of(destination, rank_of(a)), sources, strict=True)):
        order.insert(to, axis)
    return _permuted(a, order)


@numpy_function(np.expand_dims)
def _expand(a: ArrayLike, axis: Any) -> Value:
    new = axes_of(axis, rank := rank_of(a) + len(integers_of(axis, "the axes")))
    return sliced(as_array(a), [None if each in new else WHOLE for each in range(rank)])


@numpy_function(np.squeeze, "squeeze")
def _squeeze(a: ArrayLike, axis: Any = None) -> Any:
    sizes = sizes_of(a)
    axes = [at for at, size in enumerate(sizes) if size == 1] if axis is None else axes_of(axis, len(sizes))
    for at, size in enumerate(sizes):
        if at in axes:
            require(equal(size, 1), ValueError, "cannot select an axis to squeeze out which has size not equal to one")
        elif axis is None:
            message = "`squeeze` meets a size of 1 that was not known before the run: name the axis"
            require(negation(equal(size, 1)), CompileError, message)
    return sliced(a, [0 if at in axes else WHOLE for at in range(len(sizes))]) if axes else of_numpy(a)


@numpy_function(np.flip)
def _flip(m: ArrayLike, axis: Any = None) -> Any:
    axes, backwards = axes_of(axis, rank_of(m)), Parts(slice, (None, None, -1))
    return (
        sliced(m, [backwards if at in axes else WHOLE for at in range(rank_of(m))])
        if axes
        else get_item(as_array(m), ())
    )


@numpy_function(np.reshape)
def _reshape(a: ArrayLike, /, shape: Any) -> Value:
    array, wanted = as_array(a), sizes_of(a) if shape is None else integers_of(shape, "a shape")
    total, given = product(sizes_of(array)), product([select(less(size, 0), 1, size) for size in wanted])
    sizes = tuple([select(less(size, 0), quotient(total, greatest(given, 1)), size) for size in wanted])
    unknown = reduce(plus, [select(less(size, 0), 1, 0) for size in wanted], 0)
    message = f"cannot reshape array of size {{}} into shape ({','.join(['{}'] * len(sizes))})"
    require(both(equal(product(sizes), total), at_most(unknown, least(given, 1))), ValueError, message, total, *wanted)
    return _regrouped(array, sizes, must_be_compact=False)


def _regrouped(array: Value, sizes: tuple[Any, ...], must_be_compact: bool) -> Value:
    """A view where NumPy makes one, which only the run may tell, and else a copy. That shows only after a write."""

    def derive(tensor: Expr) -> Expr:
        return apply("relax.reshape", tensor, shape_atom(sizes))

    def view() -> Value:
        strides = tuple([_offset_of(array, count) for count in compact_strides(sizes)])
        return new_view(array, (layout_of(array)[0], sizes, strides), None, must_be_compact)

    def copy() -> Value:
        return new_view(_packed(array), (0, sizes, compact_strides(sizes)), derive, must_be_compact)

    if array.kind.is_compact or not array.kind.base_type.shape:
        return new_view(array, (layout_of(array)[0], sizes, compact_strides(sizes)), derive, is_compact=True)
    return either(_can_show(array, sizes, must_be_compact), view, copy) if array.kind.place.is_written else copy()


def _packed(view: Value) -> Value:
    """A copy of its elements that has the kind of its base, so that the two can meet."""
    rank = len(view.kind.base_type.shape)
    tensor = apply("relax.reshape", tensor_of(view), shape_atom([*[1] * (rank - 1), product(sizes_of(view))]))
    copy = new_array(tensor, _packed)
    view.kind.place.unite(copy.kind.place)
    return Value(replace(copy.kind, place=view.kind.place), copy.atoms)


def _offset_of(array: Value, count: Any) -> Any:
    """Of the element that has so many before it. The array is not empty."""
    _, sizes, strides = layout_of(array)
    offset = 0
    for size, stride in zip(sizes[::-1], strides[::-1], strict=True):
        count, before = quotient(count, greatest(size, 1)), count
        offset = plus(offset, times(minus(before, times(count, size)), stride))
    return offset


def _can_show(array: Value, wanted: Sequence[Any], must_be_compact: bool) -> Any:
    """Whether strides can show it in another shape: wherever its elements jump, an axis of that must end too."""
    _, sizes, strides = layout_of(array)
    ends = () if must_be_compact else (1, *compact_strides(wanted))
    holds, expected = less(0, product(sizes)), 1
    for size, stride, count in [*zip(sizes, strides, compact_strides(sizes), strict=True)][::-1]:
        excuses = [equal(size, 1), equal(stride, expected), *[equal(count, end) for end in ends]]
        holds = both(holds, negation(reduce(both, map(negation, excuses))))
        expected = select(equal(size, 1), expected, times(stride, size))
    return holds


@numpy_function("reshape")
def _reshape_method(a: ArrayLike, *shape: Any) -> Value:
    return _reshape(a, shape[0] if len(shape) == 1 else shape)


@numpy_function(np.ravel, "ravel")
def _ravel(a: ArrayLike) -> Value:
    is_flat = rank_of(a) == 1 and a.kind.is_compact
    return a if is_flat else _regrouped(as_array(a), (product(sizes_of(a)),), must_be_compact=True)


@converts(np.ascontiguousarray)
def _contiguous(a: Any, dtype: Any = None) -> Any:
    return each(lambda array: _regrouped(array, sizes_of(array) or (1,), True), call(np.asarray, a, dtype))


@numpy_function("flatten")
def _flatten(a: ArrayLike) -> Value:
    return new_array(apply("copy", flat_tensor(a)))


def flat_tensor(operand: Any, dtype: str | None = None) -> Expr:
    tensor = tensor_of(operand, dtype)
    return tensor if rank_of(operand) == 1 else apply("relax.flatten", tensor)


@numpy_function(np.broadcast_to)
def _broadcast_to(array: ArrayLike, shape: Any) -> Value:
    return doubtful_copy(
        array, apply("relax.broadcast_to", tensor_of(array), shape_atom(integers_of(shape, "a shape")))
    )


@numpy_function(np.lib.stride_tricks.sliding_window_view)
def _windows(x: ArrayLike, window_shape: Any, axis: Any = None) -> Value:
    (start, sizes, strides), widths = layout_of(x := as_array(x)), integers_of(window_shape, "a shape")
    if len(axes := axes_of(axis, rank_of(x))) != len(widths):
        raise failure(ValueError, "there must be one size of the window for each axis")
    counts = list(sizes)
    for at, width in zip(axes, widths, strict=True):
        require(both(at_most(0, width), at_most(width, sizes[at])), ValueError, "the window does not fit the array")
        counts[at] = plus(minus(sizes[at], width), 1)
    return new_view(x, (start, (*counts, *widths), (*strides, *[strides[at] for at in axes])), None)


@numpy_function(np.diagonal, "diagonal")
def _diagonal(a: ArrayLike, offset: Any = 0) -> Value:
    if rank_of(a) != 2:
        raise refusal("`diagonal` is only supported for a matrix", "index it with two ranges")
    (start, (rows, columns), (down, right)), offset = layout_of(a), as_index(offset)
    row, column = greatest(minus(0, offset), 0), greatest(offset, 0)
    length = greatest(least(minus(rows, row), minus(columns, column)), 0)
    first = plus(start, plus(times(row, down), times(column, right)))
    return new_view(a, (first, (length,), (plus(down, right),)), None)


# Joining and splitting


def _declare_split(function: Any, is_even: bool) -> None:
    @numpy_function(function)
    def split(ary: ArrayLike, indices_or_sections: Any, axis: Any = 0) -> Any:
        size = sizes_of(ary)[axis := axis_of(axis, rank_of(ary))]
        if not is_integer(indices_or_sections):
            if (cuts := known_items(iterable(indices_or_sections), with_ranges=True)) is None:
                return call(function_for(np.split, "at"), ary, indices_or_sections, axis)
            return Display([along(ary, axis, Parts(slice, (*ends, None))) for ends in pairwise((None, *cuts, None))])
        require(less(0, count := as_index(indices_or_sections)), ValueError, "number sections must be larger than 0.")
        rest = minus(size, times(length := quotient(size, count), count))
        require(not is_even or equal(rest, 0), ValueError, "array split does not result in an equal division")
        if isinstance(count, Value):
            return call(function_for(np.split, "evenly"), ary, count, axis)
        rest = 0 if is_even else rest
        starts = [plus(times(at, length), least(at, rest)) for at in range(count)]
        lengths = [plus(length, select(less(at, rest), 1, 0)) for at in range(count)]
        return Display([along(ary, axis, Stretch(*each, 1)) for each in zip(starts, lengths, strict=True)])


_declare_split(np.split, is_even=True)
_declare_split(np.array_split, is_even=False)


@converts()
def part_of(array: Any, axis: Any, part: Any) -> Any:
    """For the library: an index or a slice along one axis."""
    return along(array, axis_of(axis, rank_of(array)), part)


@converts()
def picked_along(array: Any, axis: Any, key: Any) -> Any:
    """For the library: any index along one axis."""
    return get_item(array, (*[WHOLE] * axis_of(axis, rank_of(array)), key))


@converts()
def stretched(a: Any, shape: Any) -> Any:
    """`np.broadcast_to` for the library, which makes a copy."""
    return call(np.full, shape, a)


@converts()
def with_size(shape: tuple[Any, ...], axis: Any, *sizes: Any) -> tuple[Any, ...]:
    """These sizes in the place of one."""
    at = axis_of(axis, len(shape))
    return (*shape[:at], *sizes, *shape[at + 1 :])


def _joined(name: str, arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Any:
    def join(*operands: Any) -> Value:
        if not operands:
            raise failure(ValueError, f"need at least one array to {name}")
        if name == "concatenate" and axis is not None and not rank_of(operands[0]):
            raise failure(ValueError, "zero-dimensional arrays cannot be concatenated")
        common = named_dtype(dtype, widest_dtype(*operands))
        if not np.can_cast(widest_dtype(*operands), common, "same_kind"):
            raise failure(TypeError, f"Cannot cast array data to {common} according to the rule 'same_kind'")
        tensors = [(flat_tensor if axis is None else tensor_of)(operand, common) for operand in operands]
        at = 0 if axis is None else axis_of(axis, rank_of(operands[0]) + (name == "stack"))
        return new_array(apply(name, tensors, axis=at))

    if (items := known_items(iterable(arrays))) is not None:
        return each(join, *as_operands(items))
    return call(function_for(getattr(np, name), "of a list"), arrays, axis, dtype)


for _name in ("concatenate", "stack"):
    converts(getattr(np, _name))(partial(_joined, _name))
