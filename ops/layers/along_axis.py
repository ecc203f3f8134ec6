"""Layers that weigh each element against the others along one axis: softmax, and local response normalisation."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...ir.dtypes import FLOATS, working_dtype
from ...ir.loop_builder import Operand, Stored, TensorSpec, allocate, grid, loop, require
from ...ir.operator import Operator
from ...ir.scalar import Index, Scalar, accumulate, cast, maximum, minimum, primitive
from ..derivatives import Term, call, number
from ..reductions.keys import Extreme
from ..reductions.totals import Totals, by_rows, double, squared, sums
from ..registry import operator
from ..rules import Array, axis_of, cast_array, require_dtype, working
from ..usage import renamed
from ..views import View
from .axis_terms import sum_over, widened

_MAX_REACH = 2**30 - 1  # of a pool's window to either side


class AlongAxis(Operator):
    """Maps floats to floats of the same shape."""

    axis: int = -1

    def infer(self, x: Operand) -> TensorSpec:
        require_dtype(x, FLOATS)
        axis_of(self.axis, x.rank)
        return TensorSpec(x.shape, x.dtype)


@operator(relay="nn.softmax(data, axis=-1)", relax="nn.softmax(data, axis=-1)")
class Softmax(AlongAxis):
    def shifted_array(self, x: Array) -> Array:
        return x.astype("float64") - x.max(self.axis, keepdims=True, initial=-np.inf)

    def reference(self, x: Array) -> Array:
        powers = np.exp(self.shifted_array(x))
        return (powers / powers.sum(self.axis, keepdims=True)).astype(x.dtype)

    def shifted(self, x: Operand) -> Callable[[Index], Scalar]:
        """Each element less the largest along the axis, so that no exponential overflows."""
        largest = Extreme("max", x.dtype)
        found = Totals(x.shape, [self.axis % x.rank], largest.dtype)
        found.fold(largest.start, lambda peak, at: largest.combined(peak, x[at]))
        peaks = found.map(largest.value, working_dtype(x.dtype))
        return lambda at: working(x[at]) - peaks[at]

    def compute(self, out: Stored, x: Operand) -> None:
        with by_rows(x.shape, [self.axis % x.rank]) as (shape, place):
            self.compute_part(View(out, shape, place), View(x, shape, place))

    def compute_part(self, out: Stored, x: Operand) -> None:
        shifted, wide = self.shifted(x), working_dtype(x.dtype)
        powers = out if out.dtype == wide else allocate(x.shape, wide)
        with grid(x.shape) as at:
            powers[at] = primitive("exp", shifted(at))
        factors = sums(x.shape, [self.axis % x.rank], powers.element).map(lambda total: 1 / total, wide)
        with grid(x.shape) as at:
            out[at] = cast(powers[at] * factors[at], out.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (result * (gradient - sum_over(gradient * result, [self.axis % x.rank])),)


@operator(relay="nn.fast_softmax(data, axis=-1)")
class FastSoftmax(Softmax):
    """The same as `nn.softmax`, which TVM's version approximates."""

    in_relax = renamed("nn.softmax")


@operator(relay="nn.log_softmax(data, axis=-1)", relax="nn.log_softmax(data, axis=-1)")
class LogSoftmax(Softmax):
    def reference(self, x: Array) -> Array:
        shifted = self.shifted_array(x)
        return (shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True))).astype(x.dtype)

    def compute_part(self, out: Stored, x: Operand) -> None:
        shifted = self.shifted(x)
        totals = sums(x.shape, [self.axis % x.rank], lambda at: primitive("exp", shifted(at)))
        logs = totals.map(lambda total: primitive("log", total), working_dtype(x.dtype))
        with grid(x.shape) as at:
            out[at] = cast(shifted(at) - logs[at], out.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (gradient - call("exp", result) * sum_over(gradient, [self.axis % x.rank]),)


@operator(relay="nn.lrn(data, size=5, axis=1, bias=2, alpha=1e-05, beta=0.75)")
class LocalResponseNorm(AlongAxis):
    """`x / (bias + alpha * s / size) ** beta`, where `s` sums the squares of the `size` nearest along `axis`.

    A window of an even size reaches one further down than up, as in PyTorch. As in TVM, the divisor is rounded to
    the dtype.
    """

    size: int = 5
    axis: int = 1
    bias: float = 2.0
    alpha: float = 1e-4
    beta: float = 0.75

    def infer(self, x: Operand) -> TensorSpec:
        require(self.size > 0, "size must be positive, not {}", self.size)
        return super().infer(x)

    def reference(self, x: Array) -> Array:
        squares, reach = np.moveaxis(np.square(x.astype("float64")), self.axis, 0), self.size // 2
        windows = np.empty_like(squares)
        for channel in range(len(squares)):
            windows[channel] = squares[max(channel - reach, 0) : channel - reach + self.size].sum(0)
        divisor = np.power(self.bias + self.alpha * np.moveaxis(windows, 0, self.axis) / self.size, self.beta)
        return (x / cast_array(divisor, x.dtype.name).astype("float64")).astype(x.dtype)

    def compute(self, out: Stored, x: Operand) -> None:
        axis, reach = self.axis % x.rank, self.size // 2
        window = allocate(x.shape[axis + 1 :], "float64")
        with grid(x.shape[:axis]) as outer, loop(x.shape[axis]) as channel:
            with grid(window.shape) as inner:
                window[inner] = 0
            first, stop = maximum(channel - reach, 0), minimum(channel + (self.size - reach), x.shape[axis])
            with loop(stop, first) as near, grid(window.shape) as inner:
                window[inner] = accumulate(window[inner], squared(double(x[*outer, near, *inner])))
            with grid(window.shape) as inner:
                base = cast(self.bias + window[inner] * (self.alpha / self.size), working_dtype(x.dtype))
                at = (*outer, channel, *inner)
                divisor = cast(primitive("pow", base, self.beta), x.dtype)
                out[at] = cast(working(x[at]) / working(divisor), out.dtype)

    def _window_means(self, x: Term, is_transposed: bool = False) -> Term:
        layout = "".join("W" if axis == self.axis % x.rank else chr(ord("A") + axis) for axis in range(x.rank))
        reaches = [min(reach, _MAX_REACH) for reach in (self.size // 2, (self.size - 1) // 2)]
        window = {"pool_size": [sum(reaches) + 1], "padding": reaches[::-1] if is_transposed else reaches}
        return call("nn.avg_pool1d", x, **window, count_include_pad=True, layout=layout) * (
            (sum(reaches) + 1) / self.size
        )

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        data = widened(x)
        base = self.bias + self.alpha * self._window_means(data * data)
        direct = widened(gradient) / call("power", base, number(self.beta, base.dtype))
        spread = self._window_means(direct * data / base, is_transposed=True)
        return ((direct - 2 * self.alpha * self.beta * data * spread).cast(x.dtype),)
