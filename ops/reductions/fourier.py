"""The discrete Fourier transform. One sample that is not finite makes its whole spectrum NaN, whatever the method."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir.dtypes import FLOATS, NUMBERS
from ...ir.limits import MAX_ELEMENTS
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, let, loop, require, when, while_
from ...ir.operator import Operator
from ...ir.scalar import Dim, Scalar, cast, choose, equal, negate, not_equal, primitive, select
from ..derivatives import Added, Term, added_to_slice, call, number
from ..indices import size_in
from ..registry import operator
from ..rules import Array, axis_of, common_dtype, common_shape, replaced, require_dtype, require_rank


def _spectrum(transform: Any, signals: Array, axis: int) -> Any:
    is_finite = np.isfinite(signals).all(axis, keepdims=True)
    return np.where(is_finite, transform(signals, axis=axis), complex(np.nan, np.nan))


@operator(relax="onnx.dft(x, length: number, axis=-2, inverse=False)")
class Fourier(Operator):
    """Along `axis`, cut or padded to `length`. The last axis has the real part and, if any, the imaginary one."""

    axis: int = -2
    inverse: bool = False
    types_from_constants = True

    def infer(self, x: Operand, length: Operand) -> TensorSpec:
        require_dtype(x, FLOATS)
        axis, count = axis_of(self.axis, x.rank), size_in(length, "the length")
        require(axis < x.rank - 1, "the last axis holds the parts of a number, so it cannot be transformed")
        parts = x.shape[-1]
        require(equal(parts, 1) | equal(parts, 2), "the last axis must have 1 or 2 elements, not {}", parts)
        require(count > 0, "the length must be positive")
        return TensorSpec((*replaced(x.shape, axis, count)[:-1], 2), x.dtype)

    def reference(self, x: Array, length: Array) -> Array:
        signal = x[..., 0].astype("complex128")
        signal.imag = x[..., 1] if x.shape[-1] == 2 else 0
        axis, transform = self.axis % x.ndim, np.fft.ifft if self.inverse else np.fft.fft
        padding = replaced([(0, 0)] * signal.ndim, axis, (0, max(int(length) - x.shape[axis], 0)))
        spectrum = _spectrum(transform, np.pad(signal, padding).take(range(int(length)), axis), axis)
        return np.stack([spectrum.real, spectrum.imag], -1).astype(x.dtype)

    def compute(self, out: Stored, x: Operand, _length: Operand) -> None:
        axis = self.axis % x.rank
        length = out.shape[axis]
        transform = _Transform(length, self.inverse)
        with grid(replaced(out.shape[:-1], axis, 1)) as row:
            with grid((length, 2)) as (time, part):
                is_given = (time < x.shape[axis]) & (part < x.shape[-1])
                value = cast(x[*replaced(row, axis, time), part], "float64")
                transform.sides[0, time, part] = choose(is_given, value, 0.0)
            side = transform.run()
            with grid((length, 2)) as (frequency, part):
                total = transform.sides[side, frequency, part]
                value = total / cast(length, "float64") if self.inverse else total
                out[*replaced(row, axis, frequency), part] = cast(value, out.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term, length: Term) -> tuple[Added]:
        """The adjoint is the opposite transform, but for its scale."""
        axis, count = self.axis % x.rank, length.cast("float64")
        opposite = call("relax.onnx.dft", gradient, length, axis=axis, inverse=not self.inverse)
        scaled = (opposite.cast("float64") * (1 / count if self.inverse else count)).cast(x.dtype)
        given = scaled.sliced(axis, 0, call("minimum", x.sizes[axis], scaled.sizes[axis])).sliced(-1, 0, x.dims[-1])
        return (added_to_slice(given, [axis], [0], ()),)


@operator(relay="dft(re_data, im_data, inverse=False)")
class FourierOfParts(Operator):
    """The real and the imaginary part of the discrete Fourier transform along the last axis."""

    inverse: bool | None = False  # TVM holds it as an object

    def infer(self, real: Operand, imaginary: Operand) -> tuple[TensorSpec, TensorSpec]:
        require_dtype(real, FLOATS)
        require(real.rank > 0, "a scalar has no axis to transform")
        part = TensorSpec(common_shape(real.shape, imaginary.shape), common_dtype(real, imaginary))
        return part, part

    def reference(self, real: Array, imaginary: Array) -> tuple[Array, ...]:
        if not real.size:
            return real, imaginary
        signal = np.stack([real, imaginary], -1)
        spectrum = Fourier(inverse=bool(self.inverse)).reference(signal, np.array(real.shape[-1]))
        return spectrum[..., 0], spectrum[..., 1]

    def compute(self, out: tuple[Stored, Stored], *parts: Operand) -> None:
        *rows, length = out[0].shape
        with when(out[0].size > 0):
            transform = _Transform(length, bool(self.inverse))
            with grid(rows) as row:
                with loop(length) as time:
                    for which, part in enumerate(parts):
                        transform.sides[0, time, which] = cast(part[*row, time], "float64")
                side = transform.run()
                with loop(length) as frequency:
                    for which, part in enumerate(out):
                        total = transform.sides[side, frequency, which] / cast(length if self.inverse else 1, "float64")
                        part[*row, frequency] = cast(total, part.dtype)

    def pullback(self, gradient: Any, result: Any, real: Term, imaginary: Term) -> tuple[Term, ...]:
        count, opposite = number(real.dims[-1]).cast("float64"), call(self.name, *gradient, inverse=not self.inverse)
        scale = 1 / count if self.inverse else count
        return tuple((part.cast("float64") * scale).cast(real.dtype) for part in opposite)


@operator(relay="stft")
class ShortTimeFourier(Operator):
    """The transform of each windowed frame of `n_fft` samples, by signal, frequency, frame and part. Nothing is padded.

    As in TVM, a shorter `win_length` transforms only the start of each frame, with that length.
    """

    n_fft: int
    hop_length: int
    win_length: int
    normalized: bool = False
    onesided: bool = True

    @property
    def _frequencies(self) -> int:
        return self.n_fft // 2 + 1 if self.onesided else self.n_fft

    def infer(self, x: Operand, window: Operand) -> TensorSpec:
        require_dtype(x, FLOATS)
        require_dtype(window, NUMBERS)
        require(x.rank in (1, 2), "the data must be one signal or a batch of them, but its shape is {}", x.shape)
        require_rank(window, 1, "the window")
        require(self.hop_length > 0, "hop_length must be positive, not {}", self.hop_length)
        require(0 < self.win_length <= self.n_fft <= MAX_ELEMENTS, "win_length must be from 1 to n_fft")
        require(window.size >= self.win_length, "win_length is {}, but the window has {}", self.win_length, window.size)
        require(x.shape[-1] >= self.n_fft, "a frame of {} does not fit a signal of {}", self.n_fft, x.shape[-1])
        frames = let((x.shape[-1] - self.n_fft) // self.hop_length + 1)
        return TensorSpec((*x.shape[:-1], self._frequencies, frames, 2), x.dtype)

    def reference(self, x: Array, window: Array) -> Array:
        frames = np.lib.stride_tricks.sliding_window_view(x.astype("float64"), self.n_fft, -1)[
            ..., :: self.hop_length, :
        ]
        spectrum = _spectrum(
            np.fft.fft, frames[..., : self.win_length] * window[: self.win_length].astype("float64"), -1
        )
        kept = spectrum.take(range(self._frequencies), -1, mode="wrap").swapaxes(-1, -2)
        return (np.stack([kept.real, kept.imag], -1) / math.sqrt(self.n_fft if self.normalized else 1)).astype(x.dtype)

    def compute(self, out: Stored, x: Operand, window: Operand) -> None:
        scale = 1 / math.sqrt(self.n_fft if self.normalized else 1)
        transform = _Transform(self.win_length, is_inverse=False)
        with grid(x.shape[:-1]) as signal, loop(out.shape[-2]) as frame:
            with loop(self.win_length) as time:
                sample = cast(x[*signal, frame * self.hop_length + time], "float64")
                transform.sides[0, time, 0], transform.sides[0, time, 1] = sample * cast(window[time], "float64"), 0.0
            side = transform.run()
            with grid((self._frequencies, 2)) as (frequency, part):
                total = transform.sides[side, frequency % self.win_length, part]
                out[*signal, frequency, frame, part] = cast(total * scale, out.dtype)


class _Transform:
    """Stockham's method in float64, with a pass for each prime factor `p` of the length, in `length * p` steps.

    Between passes a side holds `stride` transforms, interleaved: each is that of every `stride`-th sample.
    """

    def __init__(self, length: Dim, is_inverse: bool) -> None:
        self._length = length
        self.sides = allocate((2, length, 2), "float64")  # a pass reads one and writes the other
        self._roots = allocate((length, 2), "float64")
        with loop(length) as power:
            angle = let(cast(power, "float64") / cast(length, "float64") * (math.tau if is_inverse else -math.tau))
            self._roots[power, 0], self._roots[power, 1] = primitive("cos", angle), primitive("sin", angle)

    def run(self) -> Scalar:
        """Transform side 0. Gives the side that has the result."""
        with grid((self._length, 2)) as at, when(negate(primitive("fabs", self.sides[0, *at]) < math.inf)):
            self.sides[0, 0, 0] = self.sides[0, 0, 1] = math.nan  # which every result has as a term
        side, stride, factor = Variable(0), Variable(self._length), Variable(2)
        with while_(stride.value > 1):
            with while_(not_equal(stride.value % factor.value, 0)):
                factor.value += 1
            stride.value //= factor.value
            self._merge(let(side.value), let(factor.value), let(stride.value))
            side.value = 1 - side.value
        return let(side.value)

    def _merge(self, side: Scalar, factor: Scalar, stride: Scalar) -> None:
        """Make each of `stride` transforms from `factor` shorter ones."""
        shorter = let(self._length // (stride * factor))
        with grid((factor, shorter, stride)) as (turn, frequency, transform):
            step = let((turn * shorter + frequency) * stride)
            real, imaginary, power = Variable(0.0), Variable(0.0), Variable(0)
            with loop(factor) as term:
                place = let((frequency * factor + term) * stride + transform)
                a, b = (let(self.sides[side, place, part]) for part in (0, 1))
                cosine, sine = (let(self._roots[power.value, part]) for part in (0, 1))
                real.value += a * cosine - b * sine
                imaginary.value += a * sine + b * cosine
                following = let(power.value + step)
                power.value = select(following < self._length, following, following - self._length)
            self.sides[1 - side, step + transform, 0] = real.value
            self.sides[1 - side, step + transform, 1] = imaginary.value
