"""Operators that give every partial total along an axis."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from ...ir.dtypes import working_dtype
from ...ir.loop_builder import Operand, Stored, TensorSpec, allocate, grid, let
from ...ir.operator import Operator
from ...ir.scalar import Scalar, cast
from ..attributes import BoxedInt, DType
from ..indices import flattened
from ..registry import operator
from ..rules import Array, axis_of, cast_array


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
