"""Read and write one element of a tensor, or the elements that a NumPy view shows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir.dtypes import INDEX
from ...ir.limits import MAX_ELEMENTS
from ...ir.loop_builder import Operand, Stored, TensorSpec, grid, let, require, seen_as, start_with
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, all_of, any_of, cast, equal, maximum, minimum, select
from ..derivatives import Added, Term, added_to_slice, call, number
from ..indexing.slicing import Range, Slicing, add_to, by_unit_stride
from ..indices import unflattened
from ..registry import operator
from ..rules import Array, axis_of, common_dtype, replaced, require_rank
from ..shapes.broadcasting import require_stretches
from ..shapes.creation import valid_sizes
from ..shapes.shape_values import sizes_of
from .numbers import require_integers

OUT_OF_BOUNDS = "IndexError: index {} is out of bounds for axis {} with size {}"
_Scalars = tuple[Operand, ...]


def _from_start(x: Operand, index: _Scalars) -> Index:
    return tuple(let(select(at < 0, at + size, at)) for at, size in zip(sizes_of(index), x.shape, strict=True))


def _require_inside(x: Operand, index: _Scalars) -> None:
    require_integers(*index)
    require(len(index) == x.rank, "a tensor of rank {} is given {} indices", x.rank, len(index))
    for axis, (given, at) in enumerate(zip(sizes_of(index), _from_start(x, index), strict=True)):
        require(cast(at, "uint64") < cast(x.shape[axis], "uint64"), OUT_OF_BOUNDS, given, axis, x.shape[axis])


def _write(out: Stored, at: Index, value: Scalar, accumulates: bool) -> None:
    if accumulates:
        return add_to(out, at, value)
    out[at] = value


@operator(relay="py.item")
class Item(Operator):
    """`x[i, j, ...]`, for an int64 scalar on each axis."""

    def infer(self, x: Operand, index: _Scalars) -> TensorSpec:
        _require_inside(x, index)
        return TensorSpec((), x.dtype)

    def reference(self, x: Array, index: tuple[Array, ...]) -> Array:
        return x[tuple(map(int, index))]

    def element(self, at: Index, x: Operand, index: _Scalars) -> Scalar:
        return x[_from_start(x, index)]

    def pullback(self, gradient: Term, result: Term, x: Term, index: Any) -> tuple[Added]:
        return (Added(lambda total: call("py.with_item", total, index, gradient, accumulate=True)),)


@operator(relay="py.with_item")
class WithItem(Operator):
    """A copy of the tensor after `x[i, j, ...] = value`, or with `accumulate` after `+=`."""

    starts_with_first = True
    accumulate: bool = False

    def infer(self, x: Operand, index: _Scalars, value: Operand) -> TensorSpec:
        _require_inside(x, index)
        require_rank(value, 0, "the value")
        return TensorSpec(x.shape, common_dtype(x, value))

    def reference(self, x: Array, index: tuple[Array, ...], value: Array) -> Array:
        result, at = x.copy(), tuple(map(int, index))
        result[at] = x[at] + value if self.accumulate else value
        return result

    def compute(self, out: Stored, x: Operand, index: _Scalars, value: Operand) -> None:
        start_with(out, x)
        _write(out, _from_start(x, index), value[()], self.accumulate)

    def pullback(self, gradient: Term, result: Term, x: Term, index: Any, value: Term) -> tuple[Term | None, ...]:
        by_value = call("py.item", gradient, index)
        by_x = gradient if self.accumulate else call("py.with_item", gradient, index, number(0, x.dtype))
        return by_x, None, by_value


def _view_shape(x: TensorSpec, start: Operand, sizes: _Scalars, strides: _Scalars) -> tuple[Dim, ...]:
    require_integers(start, *sizes, *strides)
    require(len(sizes) == len(strides), "there are {} sizes, but {} strides", len(sizes), len(strides))
    shape, (lowest,) = valid_sizes(sizes), sizes_of((start,))
    highest, is_small = lowest, (lowest >= 0) & (lowest <= MAX_ELEMENTS)
    for size, stride in zip(shape, sizes_of(strides), strict=True):
        estimate = let(cast(size - 1, "float64") * cast(stride, "float64"))  # so that `reach` cannot have wrapped
        is_small = is_small & (estimate <= MAX_ELEMENTS) & (estimate >= -MAX_ELEMENTS)
        reach = let((size - 1) * stride)
        lowest, highest = lowest + minimum(reach, 0), highest + maximum(reach, 0)
    is_inside = all_of([is_small, lowest >= 0, highest < x.size])
    require(any_of(equal(size, 0) for size in shape) | is_inside, "a view leaves a tensor of shape {}", x.shape)
    return shape


def _position(at: Index, start: Operand, strides: _Scalars) -> Dim:
    return sum([index * stride for index, stride in zip(at, sizes_of(strides), strict=True)], cast(start[()], INDEX))


def _positions(start: Array, sizes: tuple[Array, ...], strides: tuple[Array, ...]) -> Array:
    axes = np.indices([int(size) for size in sizes], sparse=True)
    return np.asarray(sum([index * stride for index, stride in zip(axes, strides, strict=True)], start))


@operator(relay="py.view")
class Viewed(Operator):
    """The elements at `start + i * strides[0] + ...` of the flattened tensor, for each index within `sizes`."""

    only_moves = reads_once = reads_memory = True

    def infer(self, x: Operand, start: Operand, sizes: _Scalars, strides: _Scalars) -> TensorSpec:
        return TensorSpec(_view_shape(x, start, sizes, strides), x.dtype)

    def reference(self, x: Array, start: Array, sizes: tuple[Array, ...], strides: tuple[Array, ...]) -> Array:
        return x.ravel()[_positions(start, sizes, strides)]

    def formulas(self, out: TensorSpec, x: Operand, start: Operand, sizes: _Scalars, strides: _Scalars) -> Any:
        flat = seen_as(x, [x.size]) if isinstance(x, Stored) and x.rank else None
        return lambda at: flat[_position(at, start, strides)] if flat else x[unflattened(0, x.shape)]

    def pullback(self, gradient: Term, result: Term, x: Term, *view: Any) -> tuple[Term | Added]:
        if not x.rank:
            return (call("sum", gradient),)
        return (Added(lambda total: call("py.with_view", total, *view, gradient, accumulate=True)),)


@operator(relay="py.slice")
class Stretch(Slicing):
    """So many elements along an axis, from `start` in steps of `step`."""

    axis: int

    def ranges(self, x: Operand, start: Operand, length: Operand, step: Operand) -> list[Range]:
        axis = axis_of(self.axis, x.rank)
        (count,) = _view_shape(TensorSpec([x.shape[axis]], x.dtype), start, (length,), (step,))
        first, stride = sizes_of((start, step))
        taken = Range(first, count, stride)
        return [taken if each == axis else Range(0, size) for each, size in enumerate(x.shape)]

    def reference(self, x: Array, start: Array, length: Array, step: Array) -> Array:
        return x.take(_positions(start, (length,), (step,)), self.axis)

    def pullback(self, gradient: Term, result: Term, x: Term, start: Term, length: Term, step: Term) -> tuple[Added]:
        if step.known is not None and step.known != 0:
            return (added_to_slice(gradient, [self.axis], [start], [step]),)
        # A step of 0 repeats one element, which only a view can do.
        axis, strides = self.axis % x.rank, [number(math.prod(x.dims[at + 1 :])) for at in range(x.rank)]
        view = start * strides[axis], gradient.sizes, replaced(strides, axis, step * strides[axis])
        return (Added(lambda total: call("py.with_view", total, *view, gradient, accumulate=True)),)


@operator(relay="py.with_view")
class WithViewed(Operator):
    """A copy of the tensor in which the elements of such a view are `values`, which broadcast.

    With `accumulate` they are added. Without it, the derivative presumes that the view shows no element twice.
    """

    starts_with_first = True
    accumulate: bool = False

    def infer(self, x: Operand, start: Operand, sizes: _Scalars, strides: _Scalars, values: Operand) -> TensorSpec:
        require(x.rank > 0, "a scalar has no view to write to")
        require_stretches(values.shape, _view_shape(x, start, sizes, strides))
        return TensorSpec(x.shape, common_dtype(x, values))

    def reference(
        self, x: Array, start: Array, sizes: tuple[Array, ...], strides: tuple[Array, ...], values: Array
    ) -> Array:
        result, positions = x.flatten(), _positions(start, sizes, strides)
        write = np.add.at if self.accumulate else np.put
        write(result, positions.ravel(), np.broadcast_to(values, positions.shape).ravel())
        return result.reshape(x.shape)

    def compute(
        self, out: Stored, x: Operand, start: Operand, sizes: _Scalars, strides: _Scalars, values: Operand
    ) -> None:
        start_with(out, x)
        flat = seen_as(out, [out.size])
        for last in by_unit_stride(sizes_of(strides)[-1] if strides else 1):
            with grid(sizes_of(sizes)) as at:
                position = _position(at[:-1], start, strides[:-1]) + (at[-1] * last if at else 0)
                _write(flat, (position,), values.broadcast(at), self.accumulate)

    def pullback(self, gradient: Term, result: Term, x: Term, *others: Any) -> tuple[Term | None, ...]:
        *view, values = others
        by_values = call("py.view", gradient, *view).summed_to(values)
        by_x = gradient if self.accumulate else call("py.with_view", gradient, *view, number(0, x.dtype))
        return by_x, None, None, None, by_values
