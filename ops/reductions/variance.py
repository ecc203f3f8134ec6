"""Variances, and the moments that norms take too. They are summed in float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from ...ir.dtypes import FLOATS
from ...ir.loop_builder import Operand, Stored, TensorSpec, grid, let, require
from ...ir.scalar import Index, Scalar, all_of, cast, equal, maximum, primitive, product
from ..derivatives import Term, call
from ..registry import operator
from ..rules import Array, Shape, common_dtype, require_dtype
from .reduction import OverAxes
from .totals import Totals, double, squared, sums


@operator(relay="variance")
class Variance(OverAxes):
    """The mean of `(x - mean) ** 2`. With `unbiased`, the sum is divided by one less than the count."""

    unbiased: bool = False

    def infer(self, x: Operand, *others: Operand) -> TensorSpec:
        (mean,) = others
        require_dtype(x, FLOATS)
        common_dtype(x, mean)
        fits = mean.rank == x.rank and all_of(
            equal(m, n) | equal(m, 1) for m, n in zip(mean.shape, x.shape, strict=True)
        )
        require(fits, "a mean of shape {} does not fit data of shape {}", mean.shape, x.shape)
        return super().infer(x)

    def reference(self, x: Array, mean: Array) -> Array:
        axes = self.axes(x.ndim)
        total = np.square(x.astype("float64") - mean).sum(axes, keepdims=self.keepdims)
        return (total / max(math.prod(x.shape[axis] for axis in axes) - self.unbiased, 0)).astype(x.dtype)

    def compute(self, out: Stored, x: Operand, mean: Operand) -> None:
        axes = self.axes(x.rank)
        squares = sums(x.shape, axes, lambda at: squared(double(x[at]) - double(mean.broadcast(at))))
        count = let(double(maximum(self.count(x) - int(self.unbiased), 0)))
        with grid(out.shape) as at:
            out[at] = cast(squares[self.merged(at, (0,) * len(axes), x.rank)] / count, out.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term, mean: Term) -> tuple[Term, Term]:
        by_x = self.per_element(gradient * 2, x, int(self.unbiased)) * (x - mean)
        return by_x, -by_x.summed_to(mean)


@operator(relax="variance(x, axis=None, keepdims=False)")
class OwnVariance(OverAxes):
    """The mean squared distance from the mean."""

    is_root: ClassVar[bool] = False

    def infer(self, x: Operand) -> TensorSpec:
        require_dtype(x, FLOATS)
        return super().infer(x)

    def reference(self, x: Array) -> Array:
        axes = self.axes(x.ndim)
        variance = mean_array(np.square(x - mean_array(x, axes)), axes)
        result = np.sqrt(variance) if self.is_root else variance
        return (result if self.keepdims else result.squeeze(axes)).astype(x.dtype)

    def compute(self, out: Stored, x: Operand) -> None:
        axes = self.axes(x.rank)
        _, variances = moments(x, axes)
        with grid(out.shape) as at:
            variance = variances[self.merged(at, (0,) * len(axes), x.rank)]
            out[at] = cast(primitive("sqrt", variance) if self.is_root else variance, out.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        mean = call("mean", x, **self.attributes | {"keepdims": True})
        return (self.per_element(gradient / result if self.is_root else gradient * 2, x) * (x - mean),)


@operator(relax="std(x, axis=None, keepdims=False)")
class StandardDeviation(OwnVariance):
    """The square root of `variance`."""

    is_root = True


def mean_array(x: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(x.sum(axes, "float64", keepdims=True) / math.prod(x.shape[axis] for axis in axes))


def means_of(shape: Shape, axes: tuple[int, ...], term: Callable[[Index], Scalar]) -> Totals:
    count = let(double(product(shape[axis] for axis in axes)))
    return sums(shape, axes, term).map(lambda total: total / count, "float64")


def moments(x: Operand, axes: tuple[int, ...]) -> tuple[Totals, Totals]:
    """The mean and the variance."""
    means = means_of(x.shape, axes, x.element)
    return means, means_of(x.shape, axes, lambda at: squared(double(x[at]) - means[at]))
