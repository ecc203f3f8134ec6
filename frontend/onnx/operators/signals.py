"""Fourier transforms and the mel scale. The last axis of a signal has its real part and, if any, its imaginary one."""

from __future__ import annotations

from ....ir.dtypes import INDEX
from ....ir.symbolic import Size
from ...writing.counts import at_least, count_in
from ...writing.flow import checked, for_each_axis
from ...writing.scope import ModelError
from ...writing.sizes import larger, quotient, smaller
from ...writing.slices import sliced
from ...writing.tensors import R, Tensor, constant, of_sizes
from ..converters import Node, converts
from ..protos import dtype_of

_MEL_CORNER = 700  # hertz. The scale is linear in `log(1 + frequency / corner)`


def _spectrum(x: Tensor, axis: int, length: Size, is_onesided: bool, is_inverse: bool = False) -> Tensor:
    whole = R("onnx.dft", x, length, axis, is_inverse)
    return sliced(whole, axis, 0, quotient(length, 2) + 1) if is_onesided else whole


def _real_signal(half: Tensor, axis: int, length: Size) -> Tensor:
    """A frequency whose mirror image is left out counts twice, since that adds as much to the real part."""
    count = smaller(half.shape[axis], quotient(length, 2) + 1)
    frequencies = R("arange", 0, count, 1, INDEX).reshape([count, *[1] * (half.rank - 1 - axis)])
    has_image = (frequencies > 0) & (frequencies * 2 < of_sizes(length))
    weighted = sliced(half, axis, 0, count) * (has_image.astype(half.dtype) + 1)
    return sliced(_spectrum(weighted, axis, length, is_onesided=False, is_inverse=True), -1, 0, 1)


@converts("DFT")
def fourier(
    node: Node, x: Tensor, dft_length: Tensor | None, axis: Tensor | None, *, inverse: int, onesided: int
) -> Tensor:
    def along(axis: int) -> Tensor:
        natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
        length = at_least(1, natural, "dft_length") if dft_length is None else count_in(dft_length, "dft_length", 1)
        if inverse and onesided:
            return _real_signal(x, axis, length)
        return _spectrum(x, axis, length, bool(onesided), bool(inverse))

    if axis is None or axis.array is not None:
        return along(x.axis(-2 if axis is None else axis.integers("axis")[0]))
    given, real_parts = axis.scalar().astype(INDEX), R("take", x, 0, -1)
    fits = (given >= -x.rank) & (given < x.rank - 1) & R("not_equal", given, constant(-1, INDEX))
    given = checked(given, fits, f"axis {{}} is no axis of a signal of rank {x.rank}")
    return for_each_axis(real_parts, R("floor_mod", given, constant(x.rank, INDEX)), along)


@converts("STFT")
def short_time_fourier(
    node: Node, signal: Tensor, frame_step: Tensor, window: Tensor | None, frame_length: Tensor | None, *, onesided: int
) -> Tensor:
    """PyTorch exports a real signal without its last axis."""
    if signal.rank not in (2, 3):
        raise ModelError(f"the signal must have rank 3, not the shape {signal.shape}")
    signal, step = signal.reshape([*signal.shape, 1][:3]), count_in(frame_step, "frame_step", 1)
    natural = signal.shape[1] if window is None else window.shape[0]
    length = natural if frame_length is None else count_in(frame_length, "frame_length", 1)
    count = larger(quotient(signal.shape[1] - length, step) + 1, 0)
    starts = R("arange", 0, count, 1, INDEX).reshape([count, 1]) * of_sizes(step)
    frames = R("take", signal, starts + R("arange", 0, length, 1, INDEX), 1)
    return _spectrum(frames if window is None else frames * window.reshape([length, 1]), 2, length, bool(onesided))


@converts("MelWeightMatrix")
def mel_weights(
    node: Node,
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int,
) -> Tensor:
    """The corners of the triangles are whole bins, placed as in ONNX Runtime."""
    bands, length = count_in(num_mel_bins, "num_mel_bins"), count_in(dft_length, "dft_length")
    hertz = _even_in_mels(lower_edge_hertz, upper_edge_hertz, bands + 2)
    corners = R("floor", hertz * of_sizes(length + 1).astype("float64") / sample_rate.scalar().astype("float64"))
    left, peak, right = (sliced(corners, 0, first, first + bands) for first in range(3))
    bins = R("expand_dims", R("arange", 0, quotient(length, 2) + 1, 1, "float64"), [1])
    slopes = R("where", bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    zero, one = constant(0.0), constant(1.0)
    return R("where", R("equal", bins, peak), one, R("maximum", slopes, zero)).astype(dtype_of(output_datatype))


def _even_in_mels(low: Tensor, high: Tensor, count: Size) -> Tensor:
    """Frequencies from `low` up to one step below `high`."""
    first, last = (edge.scalar().astype("float64") + _MEL_CORNER for edge in (low, high))
    shares = R("arange", 0, count, 1, "float64") / of_sizes(count).astype("float64")
    return first * R("power", last / first, shares) - _MEL_CORNER
