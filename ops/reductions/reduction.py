"""Operators that fold some axes of a tensor away."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ...ir.dtypes import FLOATS, highest, is_float, lowest, working_dtype
from ...ir.expr import Expr
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, is_one, require
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, accumulate, cast, not_equal, product
from ..attributes import Ints
from ..derivatives import Term, call, is_flat, number
from ..registry import operator
from ..rules import Array, axes_of
from ..usage import Usage
from .keys import Extreme

REDUCING = "data, axis=None, keepdims=False, exclude=False"  # the parameters in Relay
_Entry = TypeVar("_Entry", bound=Dim)


class OverAxes(Operator):
    """Works over `axis`, or with `exclude` over all the others. None is every axis."""

    axis: Ints | int | None = None
    keepdims: bool = False
    exclude: bool = False

    def axes(self, rank: int) -> tuple[int, ...]:
        if self.axis is None:
            return tuple(range(rank))
        named = axes_of((self.axis,) if isinstance(self.axis, int) else self.axis, rank)
        return tuple(axis for axis in range(rank) if (axis in named) != self.exclude)

    def count(self, x: TensorSpec) -> Dim:
        """How many elements make one of the result."""
        return product(x.shape[axis] for axis in self.axes(x.rank))

    def infer(self, x: Operand) -> TensorSpec:
        return TensorSpec(self.kept(x.shape, 1), x.dtype)

    def kept(self, entries: tuple[_Entry, ...], folded: int) -> tuple[_Entry | int, ...]:
        """The operand's shape or index as the result's. With `keepdims`, a reduced axis holds `folded`."""
        axes = self.axes(len(entries))
        return tuple(folded if i in axes else e for i, e in enumerate(entries) if self.keepdims or i not in axes)

    def merged(self, outer: Index, inner: Index, rank: int) -> Index:
        """The operand's index from the result's and from one over the reduced axes."""
        axes = self.axes(rank)
        reduced = iter(inner)
        others = iter(index for i, index in enumerate(outer) if not self.keepdims or i not in axes)
        return tuple(next(reduced if axis in axes else others) for axis in range(rank))

    def unfolded(self, reduced: Term, x: Term) -> Term:
        """What has the result's shape, so that it broadcasts against the operand."""
        return reduced if self.keepdims or not reduced.rank else reduced.with_axes(self.axes(x.rank))

    def per_element(self, gradient: Term, x: Term, fewer: int = 0) -> Term:
        """Divided by the `count`, which float16 may not hold."""
        count = number(math.prod(x.dims[axis] for axis in self.axes(x.rank)) - fewer)
        wide = working_dtype(gradient.dtype)
        return self.unfolded((gradient.cast(wide) / count.cast(wide)).cast(gradient.dtype), x)


class Reduction(OverAxes):
    """Starts each total at `identity`, folds elements in with `combine`, and ends with `finish`."""

    reads_once = writes_once = True

    def total_dtype(self, dtype: str) -> str:
        return dtype

    def identity(self, dtype: str) -> int | float:
        return 0

    def combine(self, total: Scalar, value: Scalar) -> Scalar:
        raise NotImplementedError

    def taken_in(self, total: Scalar, element: Scalar) -> Scalar:
        return self.combine(total, cast(element, total.dtype))

    def finish(self, total: Scalar, x: Operand) -> Scalar:
        return total

    def compute(self, out: Stored, x: Operand) -> None:
        axes, dtype = self.axes(x.rank), self.total_dtype(x.dtype)
        innermost = max((axis for axis in range(x.rank) if not is_one(x.shape[axis])), default=None)
        if innermost is not None and innermost not in axes:
            return self._compute_in_memory_order(out, x, dtype)
        with grid(out.shape) as outer:
            total = Variable(self.identity(x.dtype), dtype)
            with grid([x.shape[axis] for axis in axes]) as inner:
                total.value = self.taken_in(total.value, x[self.merged(outer, inner, x.rank)])
            out[outer] = cast(self.finish(total.value, x), out.dtype)

    def _compute_in_memory_order(self, out: Stored, x: Operand, dtype: str) -> None:
        """Keep all totals at once, so that the inner loop runs along a row of each."""
        totals = allocate(out.shape, dtype)
        with grid(out.shape) as at:
            totals[at] = self.identity(x.dtype)
        with grid(x.shape) as at:
            target = self.kept(at, 0)
            totals[target] = self.taken_in(totals[target], x[at])
        with grid(out.shape) as at:
            out[at] = cast(self.finish(totals[at], x), out.dtype)

    def by_numpy(self, function: Any, x: Array, **options: Any) -> Array:
        return function(x, axis=self.axes(x.ndim), keepdims=self.keepdims, **options)

    def in_relax(self, use: Usage, x: Expr) -> Expr | None:
        """Relax has no `exclude`."""
        axes = list(self.axes(use.rank_of(x)))
        return use.call(self.relax_name, x, axes, self.keepdims) if axes and self.is_of_relax else None


@operator(relay=f"sum({REDUCING})", relax="sum(x, axis=None, keepdims=False)")
class Sum(Reduction):
    """Floats are summed in float64, so the order of the sum hardly shows. The sum of bool is `any`."""

    def total_dtype(self, dtype: str) -> str:
        return "float64" if dtype in FLOATS else dtype

    def reference(self, x: Array) -> Array:
        return self.by_numpy(np.sum, x, dtype="float64" if is_float(x) else x.dtype).astype(x.dtype)

    def combine(self, total: Scalar, value: Scalar) -> Scalar:
        return total | value if total.dtype == "bool" else accumulate(total, value)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (self.unfolded(gradient, x).stretched(x.sizes),)


@operator(relay=f"mean({REDUCING})", relax="mean(x, axis=None, keepdims=False)")
class Mean(Sum):
    """Integers are summed in 64 bits, and their mean rounds towards zero."""

    def total_dtype(self, dtype: str) -> str:
        return "float64" if dtype in FLOATS else "uint64" if dtype == "uint64" else "int64"

    def infer(self, x: Operand) -> TensorSpec:
        require(x.dtype in FLOATS or not_equal(self.count(x), 0), "the mean of no integers is a division by zero")
        return super().infer(x)

    def reference(self, x: Array) -> Array:
        total = self.by_numpy(np.sum, x, dtype=self.total_dtype(x.dtype.name))
        count = total.dtype.type(math.prod(x.shape[axis] for axis in self.axes(x.ndim)))
        return (total / count if is_float(x) else (total - np.fmod(total, count)) // count).astype(x.dtype)

    def finish(self, total: Scalar, x: Operand) -> Scalar:
        return total / cast(self.count(x), total.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (self.per_element(gradient, x).stretched(x.sizes),)


@operator(relay=f"prod({REDUCING})", relax="prod(x, axis=None, keepdims=False)")
class Prod(Sum):
    def identity(self, dtype: str) -> int | float:
        return 1

    def reference(self, x: Array) -> Array:
        return self.by_numpy(np.prod, x, dtype="float64" if is_float(x) else x.dtype).astype(x.dtype)

    def combine(self, total: Scalar, value: Scalar) -> Scalar:
        return total & value if total.dtype == "bool" else total * value

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        """By the products before and after each element, since a division would fail at a zero."""
        gradient = self.unfolded(gradient, x)
        for axis in self.axes(x.rank):
            before = call("cumprod", x, axis=axis, exclusive=True)
            after = call("cumprod", call("reverse", x, axis=axis), axis=axis, exclusive=True)
            gradient = gradient * before * call("reverse", after, axis=axis)
            x = call("prod", x, axis=axis, keepdims=True)
        return (gradient,)


@operator(relay=f"max({REDUCING})", relax="max(x, axis=None, keepdims=False)")
class Max(Reduction):
    """Of no elements, this is the lowest value of the dtype."""

    _extreme = staticmethod(partial(Extreme, "max"))

    def total_dtype(self, dtype: str) -> str:
        return self._extreme(dtype).dtype

    def identity(self, dtype: str) -> int | float:
        return self._extreme(dtype).start

    def reference(self, x: Array) -> Array:
        return self.by_numpy(np.max, x, initial=lowest(x.dtype.name))

    def taken_in(self, total: Scalar, element: Scalar) -> Scalar:
        return self._extreme(element.dtype).combined(total, element)

    def finish(self, total: Scalar, x: Operand) -> Scalar:
        return self._extreme(x.dtype).value(total)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        """Ties share the gradient equally."""
        is_extreme, wide = x.equals(self.unfolded(result, x)), working_dtype(x.dtype)
        ties = call("sum", is_extreme.cast(wide), **self.attributes)
        return (self.unfolded((gradient.cast(wide) / ties).cast(x.dtype), x).only_if(is_extreme),)


@operator(relay=f"min({REDUCING})", relax="min(x, axis=None, keepdims=False)")
class Min(Max):
    """Of no elements, this is the highest value of the dtype."""

    _extreme = staticmethod(partial(Extreme, "min"))

    def reference(self, x: Array) -> Array:
        return self.by_numpy(np.min, x, initial=highest(x.dtype.name))


@operator(relay=f"any({REDUCING})")
class AnyOf(Reduction):
    pullback = is_flat

    def total_dtype(self, dtype: str) -> str:
        return "bool"

    def reference(self, x: Array) -> Array:
        return self.by_numpy(np.any, x).astype(x.dtype)

    def combine(self, total: Scalar, value: Scalar) -> Scalar:
        return total | value


@operator(relay=f"all({REDUCING})")
class AllOf(AnyOf):
    def identity(self, dtype: str) -> int | float:
        return 1

    def reference(self, x: Array) -> Array:
        return self.by_numpy(np.all, x).astype(x.dtype)

    def combine(self, total: Scalar, value: Scalar) -> Scalar:
        return total & value
