"""What the gradients of layers share. Axes count from the start."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...ir.dtypes import working_dtype
from ..derivatives import Term, call, counting


def widened(x: Term) -> Term:
    return x.cast(working_dtype(x.dtype))


def sum_over(x: Term, axes: Sequence[int]) -> Term:
    return call("sum", x, axis=axes, keepdims=True) if axes else x


def mean_over(x: Term, axes: Sequence[int]) -> Term:
    return call("mean", x, axis=axes, keepdims=True) if axes else x


def permuted(x: Term, order: Sequence[int]) -> Term:
    return x if list(order) == sorted(order) else call("transpose", x, axes=list(order))


def laid_along(parameter: Term, axes: Sequence[int], rank: int) -> Term:
    """Shaped to broadcast against data of this rank, with one axis of its own for each of `axes`."""
    return permuted(parameter, np.argsort(axes).tolist()).with_axes(axis for axis in range(rank) if axis not in axes)


def summed_onto(x: Term, axes: Sequence[int]) -> Term:
    """The transpose of `laid_along`."""
    others = [axis for axis in range(x.rank) if axis not in axes]
    return permuted(call("sum", x, axis=others) if others else x, [sorted(axes).index(axis) for axis in axes])


def positions(x: Term, axis: int) -> Term:
    """The indices along an axis, shaped to broadcast against `x`."""
    return counting(x.sizes[axis], x.rank - 1 - axis)


class Standardised:
    """`(x - mean) * factor`, where the factor is the inverse deviation over `axes`. Uncentred, the mean is left out."""

    def __init__(self, x: Term, axes: Sequence[int], epsilon: float, is_centred: bool = True) -> None:
        self._axes, self._is_centred = axes, is_centred
        self.centred = self._centre(widened(x))
        self._factor = 1 / call("sqrt", mean_over(self.centred * self.centred, axes) + epsilon)
        self.value = self.centred * self._factor

    def _centre(self, x: Term) -> Term:
        return x - mean_over(x, self._axes) if self._is_centred else x

    def pull_back(self, gradient: Term) -> Term:
        return (self._centre(gradient) - self.value * mean_over(gradient * self.value, self._axes)) * self._factor
