"""Operators that stretch a tensor to a shape, and their adjoints, which sum it back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ...ir.expr import Expr
from ...ir.loop_builder import Operand, Stored, TensorSpec, allocate, grid, is_one, require
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, all_of, cast, equal
from ..attributes import DType, Ints
from ..derivatives import Term
from ..reductions.reduction import Sum
from ..registry import operator
from ..rules import Array, Shape, Sizes, common_dtype, common_shape
from ..sizes import listed, shape_in
from ..usage import Scalars, Usage
from .creation import call_with_shape, valid_sizes
from .reshaping import copy_in_order


def require_stretches(narrow: Shape, wide: Shape) -> None:
    pairs = zip(narrow[::-1], wide[::-1], strict=False)
    fits = len(narrow) <= len(wide) and all_of(equal(size, 1) | equal(size, target) for size, target in pairs)
    require(fits, "the shape {} does not broadcast to {}", narrow, wide)


def _kept_dtype(x: Operand, dtype: str | None) -> str:
    """These operators share their attributes with `full`, but convert nothing."""
    require(dtype in (None, x.dtype), "the `dtype` must be the operand's, {}, not {}", x.dtype, dtype)
    return x.dtype


class _Broadcast(Operator):
    """A subclass defines `target(x, *others)`, the `TensorSpec` of the result."""

    only_moves = True
    target: ClassVar[Callable[..., TensorSpec]]

    def infer(self, x: Operand, *others: Operand) -> TensorSpec:
        target = self.target(x, *others)
        require_stretches(x.shape, target.shape)
        return target

    def element(self, at: Index, x: Operand, *others: Operand) -> Scalar:
        return x.broadcast(at)

    def in_relax(self, use: Usage, x: Expr, *others: Expr) -> Expr | None:
        shape = list(use.result.shape)
        return use.call("broadcast_to", x, shape) if shape and all(shape) and use.are_static(x, *others) else None

    def pullback(self, gradient: Term, result: Term, x: Term, *others: Any) -> tuple[Term]:
        return (gradient.summed_to(x),)


@operator(relay="broadcast_to(data, shape)")
class BroadcastTo(_Broadcast):
    shape: Ints
    dtype: DType | None = None

    def target(self, x: Operand) -> TensorSpec:
        return TensorSpec(self.shape, _kept_dtype(x, self.dtype))

    def reference(self, x: Array) -> Array:
        return np.broadcast_to(x, self.shape).copy()


@operator(relay="dyn.broadcast_to")
class DynamicBroadcastTo(_Broadcast):
    dtype: DType | None = None
    ignored_attributes = ("shape",)

    def target(self, x: Operand, shape: Operand) -> TensorSpec:
        return TensorSpec(shape_in(shape), _kept_dtype(x, self.dtype))

    def reference(self, x: Array, shape: Array) -> Array:
        return np.broadcast_to(x, listed(shape)).copy()


@operator(relax="broadcast_to(x, shape)")
class BroadcastToShape(_Broadcast):
    def target(self, x: Operand, shape: tuple[Operand, ...]) -> TensorSpec:
        return TensorSpec(valid_sizes(shape), x.dtype)

    def reference(self, x: Array, shape: Sizes) -> Array:
        return np.broadcast_to(x, [int(size) for size in shape]).copy()

    def in_relay(self, use: Usage, x: Expr, shape: Scalars) -> Expr:
        return call_with_shape(use, "broadcast_to", shape, x)


@operator(relay="broadcast_to_like(data, broadcast_type)")
class BroadcastToLike(_Broadcast):
    def target(self, x: Operand, like: Operand) -> TensorSpec:
        return TensorSpec(like.shape, common_dtype(x, like))

    def reference(self, x: Array, like: Array) -> Array:
        return np.broadcast_to(x, like.shape).copy()


class _Collapse(Operator):
    """Sums as `sum` does. A subclass defines `target(x, other)`, the `TensorSpec` of the result."""

    reads_once = True
    target: ClassVar[Callable[..., TensorSpec]]

    def infer(self, x: Operand, other: Operand) -> TensorSpec:
        target = self.target(x, other)
        require_stretches(target.shape, x.shape)
        return target

    def by_numpy(self, x: Array, shape: tuple[int, ...]) -> Array:
        aligned = (1,) * (x.ndim - len(shape)) + shape
        axes = tuple(axis for axis, size in enumerate(aligned) if size != x.shape[axis])
        return np.reshape(Sum(axis=axes).reference(x) if axes else x, shape)

    def compute(self, out: Stored, x: Operand, other: Operand) -> None:
        aligned = (1,) * (x.rank - out.rank) + out.shape
        if all_of(equal(size, whole) for size, whole in zip(aligned, x.shape, strict=True)) is True:
            return copy_in_order(out, x)
        summation = Sum()
        totals = allocate(out.shape, summation.total_dtype(x.dtype))
        with grid(out.shape) as at:
            totals[at] = 0
        with grid(x.shape) as at:
            target = [_collapsed(index, size) for index, size in zip(at[x.rank - out.rank :], out.shape, strict=True)]
            totals[target] = summation.combine(totals[target], cast(x[at], totals.dtype))
        with grid(out.shape) as at:
            out[at] = cast(totals[at], out.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term, other: Any) -> tuple[Term]:
        return (gradient.stretched(x.sizes),)


def _collapsed(index: Dim, size: Dim) -> Dim:
    if isinstance(size, int):
        return 0 if is_one(size) else index
    return index * cast(size > 1, "int64")


@operator(relay="collapse_sum_like(data, collapse_type)", relax="collapse_sum_like(data, collapse_target)")
class CollapseSumLike(_Collapse):
    """Sums over the axes along which `like` would be stretched to the operand's shape."""

    def target(self, x: Operand, like: Operand) -> TensorSpec:
        return TensorSpec(like.shape, common_dtype(x, like))

    def reference(self, x: Array, like: Array) -> Array:
        return self.by_numpy(x, like.shape)


@operator(relay="collapse_sum_to")
class CollapseSumTo(_Collapse):
    """`collapse_sum_like` for a shape given as a vector. The attribute `shape` repeats it, to make the type static."""

    shape: Ints | None = None
    dtype: DType | None = None

    def target(self, x: Operand, shape: Operand) -> TensorSpec:
        sizes = shape_in(shape)
        return TensorSpec(sizes if self.shape is None else common_shape(self.shape, sizes), _kept_dtype(x, self.dtype))

    def reference(self, x: Array, shape: Array) -> Array:
        return self.by_numpy(x, tuple(listed(shape)))


@operator(relax="collapse_sum_to(data, shape)")
class CollapseSumToShape(_Collapse):
    """Sums over the axes along which `shape` would be stretched to the operand's."""

    def target(self, x: Operand, shape: tuple[Operand, ...]) -> TensorSpec:
        return TensorSpec(valid_sizes(shape), x.dtype)

    def reference(self, x: Array, shape: Sizes) -> Array:
        return self.by_numpy(x, tuple(int(size) for size in shape))


@operator(relay="vm.shaped_like")
class ShapedLike(Operator):
    """Made by the compiler: `x`, which has the shape of `like`. A kernel then knows that the two can share a loop."""

    is_elementwise = True

    def infer(self, x: Operand, like: Operand) -> TensorSpec:
        common_shape(x.shape, like.shape)
        return TensorSpec(like.shape, x.dtype)

    def reference(self, x: Array, like: Array) -> Array:
        return x

    def element(self, at: Index, x: Operand, like: Operand) -> Scalar:
        return x.broadcast(at)

    def pullback(self, gradient: Term, result: Term, x: Term, like: Term) -> tuple[Term, None]:
        return gradient, None
