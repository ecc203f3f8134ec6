"""The norms that the pass `find_idioms` makes. They round and overflow where the formula that they replace does."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from ...ir.dtypes import FLOATS, working_dtype
from ...ir.loop_builder import Operand, Stored, TensorSpec, grid, let, require
from ...ir.operator import Operator
from ...ir.scalar import Index, Scalar, cast, primitive, product
from ..derivatives import Term
from ..reductions.totals import by_rows, double, squared, sums
from ..reductions.variance import mean_array
from ..registry import operator
from ..rules import Array, require_dtype
from ..views import View
from .axis_terms import Standardised, widened


@operator(relax="vm.rms_norm")
class OverRootMeanSquare(Operator):
    """`x / sqrt(mean(x * x) + epsilon)`, with the mean over so many last axes."""

    writes_once = True
    is_centred: ClassVar[bool] = False
    last_axes: int
    epsilon: float

    def infer(self, x: Operand) -> TensorSpec:
        require_dtype(x, FLOATS)
        require(0 < self.last_axes <= x.rank, "a tensor of rank {} has no {} last axes", x.rank, self.last_axes)
        return TensorSpec(x.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        def mean(terms: Array) -> Array:
            return mean_array(terms, tuple(range(-self.last_axes, 0))).astype(x.dtype)

        centred = x - mean(x) if self.is_centred else x
        return centred / np.sqrt(mean(centred * centred) + np.array(self.epsilon, x.dtype))

    def compute(self, out: Stored, x: Operand) -> None:
        axes, wide = range(x.rank - self.last_axes, x.rank), working_dtype(x.dtype)
        count = let(double(product(x.shape[axes.start :])))
        with by_rows(x.shape, axes) as (part, in_whole):
            data = View(x, part, in_whole)
            means = self.is_centred and sums(part, axes, data.element).map(lambda total: total / count, x.dtype)

            def centred(at: Index) -> Scalar:
                return data[at] - means[at] if means else data[at]

            def factor(total: Scalar) -> Scalar:
                return 1 / primitive("sqrt", cast(cast(total / count, x.dtype) + self.epsilon, wide))

            factors = sums(part, axes, lambda at: squared(centred(at))).map(factor, wide)
            with grid(part) as at:
                out[in_whole(at)] = cast(cast(centred(at), wide) * factors[at], x.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        standard = Standardised(x, list(range(x.rank - self.last_axes, x.rank)), self.epsilon, self.is_centred)
        return (standard.pull_back(widened(gradient)).cast(x.dtype),)


@operator(relax="vm.layer_norm")
class Standardise(OverRootMeanSquare):
    """The same of `x - mean(x)`."""

    is_centred = True
