"""The depthwise convolution of state-space models. ONNX's own body needs the number of channels to be declared."""

from __future__ import annotations

from .....ir.symbolic import Size
from ....writing.scope import ModelError
from ....writing.slices import sliced
from ....writing.tensors import R, Tensor, full
from ....writing.windows import multiples
from ...converters import Node, converts


@converts("CausalConvWithState")
def causal_convolution(
    node: Node, x: Tensor, w: Tensor, bias: Tensor | None, past: Tensor | None, *, activation: str, dilation: int = 1
) -> list[Tensor]:
    if activation not in ("none", "silu", "swish") or dilation < 1:
        raise ModelError('`activation` must be "none", "silu" or "swish", and `dilation` positive')
    if x.rank != 3 or w.rank != 3:
        raise ModelError(f"the input and the weight must have three axes, not the shapes {x.shape} and {w.shape}")
    channels = w.shape[0] if isinstance(w.shape[0], int) else x.shape[1]
    x, w = x.with_shape([None, channels, None]), w.with_shape([channels, 1, None])
    length, held = x.shape[2], [*x.shape[:2], (w.shape[2] - 1) * dilation]
    past = full(held, 0, x.dtype) if past is None else past.with_shape(held)
    whole = R("concat", [past, x], 2)
    sums = _depthwise(whole, w, dilation, length).with_shape(x.shape)
    sums = sums if bias is None else sums + bias.reshape([channels, 1])
    return [sums if activation == "none" else sums * R("sigmoid", sums), sliced(whole, 2, length, whole.shape[2])]


def _depthwise(whole: Tensor, w: Tensor, dilation: int, length: Size) -> Tensor:
    channels, _, taps = w.shape
    if isinstance(channels, int) and isinstance(taps, int):  # a zero at the end leaves a window even for no input
        return sliced(R("nn.conv1d", whole, w, [1], [0, 1], [dilation], channels), 2, 0, length)
    positions = multiples(1, length).reshape([length, 1]) + multiples(dilation, taps)
    return R("sum", R("take", whole, positions, 2) * w, [3])
