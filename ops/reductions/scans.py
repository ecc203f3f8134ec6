"""Operators that give every partial total along an axis."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from ...ir.dtypes import FLOATS, working_dtype
from ...ir.loop_builder import Operand, Stored, TensorSpec, allocate, grid, let
from ...ir.operator import Operator
from ...ir.scalar import Scalar, cast, minimum
from ..attributes import BoxedInt, DType
from ..derivatives import Term, call
from ..indices import flattened
from ..registry import operator
from ..rules import Array, axis_of, cast_array, common_dtype, common_shape, replaced, require_dtype


class _Scan(Operator):
    """Elements are cast to `dtype` and then combined strictly in order."""

    axis: BoxedInt | None = None
    dtype: DType | None = None
    exclusive: bool | None = False

    reads_once = True
    identity: ClassVar[int]
    ufunc: ClassVar[np.ufunc]

    def combine(self, total: Scalar, value: Scalar) -> Scalar:
        raise NotImplementedError

    def infer(self, x: Operand) -> TensorSpec:
        if self.axis is not None:
            axis_of(self.axis, x.rank)
        return TensorSpec((let(x.size),) if self.axis is None else x.shape, self.dtype or x.dtype)

    def reference(self, x: Array) -> Array:
        axis = self.axis or 0
        terms = np.moveaxis(cast_array(x.ravel() if self.axis is None else x, self.dtype or x.dtype.name), axis, 0)
        start = np.full((1, *terms.shape[1:]), self.identity, terms.dtype)
        totals = self.ufunc.accumulate(np.concatenate([start, terms]), dtype=terms.dtype)
        return np.moveaxis(totals[:-1] if self.exclusive else totals[1:], 0, axis)

    def compute(self, out: Stored, x: Operand) -> None:
        first, end = (0, x.rank) if self.axis is None else (self.axis % x.rank, self.axis % x.rank + 1)
        totals = allocate(x.shape[end:], out.dtype)  # a row of them, so that the loops run in memory order
        with grid(x.shape[:first]) as outer:
            with grid(totals.shape) as inner:
                totals[inner] = self.identity
            with grid(x.shape[first:end]) as along, grid(totals.shape) as inner:
                before = let(totals[inner])
                pair = [cast(cast(v, out.dtype), working_dtype(out.dtype)) for v in (before, x[outer + along + inner])]
                totals[inner] = cast(self.combine(*pair), out.dtype)
                out[(*outer, flattened(along, x.shape[first:end]), *inner)] = (
                    before if self.exclusive else totals[inner]
                )

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        terms = (call("relax.flatten", x) if self.axis is None else x).cast(result.dtype)
        found = self.by_terms(gradient, terms, self.axis or 0).cast(x.dtype)
        return (found.reshaped(x.sizes) if self.axis is None else found,)

    def by_terms(self, gradient: Term, terms: Term, axis: int) -> Term:
        raise NotImplementedError


def _shifted(x: Term, axis: int, steps: int) -> Term:
    """Towards the end, with zeros coming in."""
    return call("nn.pad", x, pad_width=replaced([(0, 0)] * x.rank, axis % x.rank, (steps, -steps)))


@operator(
    relay="cumsum(data, axis=None, dtype=None, exclusive=None)",
    relax="cumsum(data, axis=None, dtype=None, exclusive=False)",
)
class Cumsum(_Scan):
    """Running sums along `axis`, or of the flattened data. An `exclusive` one leaves out its own element."""

    identity = 0
    ufunc = np.add

    def combine(self, total: Scalar, value: Scalar) -> Scalar:
        return total + value

    def by_terms(self, gradient: Term, terms: Term, axis: int) -> Term:
        sums = call("cumsum", call("reverse", gradient, axis=axis), axis=axis, exclusive=self.exclusive)
        return call("reverse", sums, axis=axis)


@operator(
    relay="cumprod(data, axis=None, dtype=None, exclusive=None)",
    relax="cumprod(data, axis=None, dtype=None, exclusive=False)",
)
class Cumprod(_Scan):
    """Running products along `axis`, or of the flattened data. An `exclusive` one leaves out its own element."""

    identity = 1
    ufunc = np.multiply

    def combine(self, total: Scalar, value: Scalar) -> Scalar:
        return total * value

    def by_terms(self, gradient: Term, terms: Term, axis: int) -> Term:
        """Without a division, which would fail at a zero."""
        inclusive = _shifted(gradient, axis, -1) if self.exclusive else gradient
        later = call("linear_scan", terms, inclusive, axis=axis, backwards=True)
        return call("cumprod", terms, axis=axis, exclusive=True) * later


@operator(relay="linear_scan")
class LinearScan(Operator):
    """`y[i] = x[i] + factors[i] * y[i - 1]` along `axis`, or `backwards` `y[i] = x[i] + factors[i + 1] * y[i + 1]`."""

    axis: int = 0
    backwards: bool = False

    def infer(self, factors: Operand, x: Operand) -> TensorSpec:
        require_dtype(x, FLOATS)
        axis_of(self.axis, x.rank)
        return TensorSpec(common_shape(factors.shape, x.shape), common_dtype(factors, x))

    def reference(self, factors: Array, x: Array) -> Array:
        result, wide = x.copy(), working_dtype(x.dtype.name)
        rows, links = np.moveaxis(result, self.axis, 0), np.moveaxis(factors, self.axis, 0)[1:].astype(wide)
        rows, links = (rows[::-1], links[::-1]) if self.backwards else (rows, links)
        for at, link in enumerate(links):
            rows[at + 1] = rows[at + 1] + link * rows[at]
        return result

    def compute(self, out: Stored, factors: Operand, x: Operand) -> None:
        axis, wide = self.axis % x.rank, working_dtype(x.dtype)
        with grid(out.shape) as at:
            out[at] = x[at]
        links = let(out.shape[axis] - minimum(out.shape[axis], 1))
        with grid(replaced(out.shape, axis, links)) as at:
            link = let(links - at[axis] if self.backwards else at[axis] + 1)
            late, early = replaced(at, axis, link), replaced(at, axis, link - 1)
            source, target = (late, early) if self.backwards else (early, late)
            total = cast(out[target], wide) + cast(factors[late], wide) * cast(out[source], wide)
            out[target] = cast(total, out.dtype)

    def pullback(self, gradient: Term, result: Term, factors: Term, x: Term) -> tuple[Term, Term]:
        by_x = call("linear_scan", factors, gradient, axis=self.axis, backwards=not self.backwards)
        late, early = (result, by_x) if self.backwards else (by_x, result)
        return late * _shifted(early, self.axis, 1), by_x
