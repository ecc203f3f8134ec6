"""Convolutions."""

from __future__ import annotations

from typing import Any, Unpack

from ....writing.padding import padded
from ....writing.sizes import larger
from ....writing.tensors import R, Tensor
from ....writing.windows import Windows, biased
from ...converters import Node, converts
from .windows import SAME, Placement, halves, listed, windows_of


@converts("Conv")
def convolution(
    node: Node, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int, **placement: Unpack[Placement]
) -> Tensor:
    """The padding is zeros."""
    x, windows = windows_of(x, placement, w).with_fixed_pads(x)
    return biased(R(f"nn.conv{windows.rank}d", x, w, windows.strides, windows.pads, windows.dilations, group), bias)


def _fitted(
    x: Tensor, windows: Windows, extensions: list[Any], sizes: list[Any], auto_pad: str
) -> tuple[Windows, list[Any]]:
    """The padding and the extensions that give a transposed convolution these sizes. What it lacks goes at the end."""
    axes = zip(x.shape[2:], windows.strides, windows.spans, extensions, sizes, strict=True)
    excess = [(size - 1) * stride + span + more - wanted for size, stride, span, more, wanted in axes]
    pads = halves([larger(each, 0) for each in excess], auto_pad)
    return windows._replace(pads=pads), [more + larger(-each, 0) for more, each in zip(extensions, excess, strict=True)]


def _spread(x: Tensor, w: Tensor, windows: Windows, extensions: list[Any], group: int) -> Tensor:
    name, rank = f"nn.conv{windows.rank}d_transpose", windows.rank
    limits = map(max, windows.strides, windows.dilations)
    fits = all(isinstance(more, int) and more < limit for more, limit in zip(extensions, limits, strict=True))
    if windows.has_fixed_pads and fits:
        return R(name, x, w, windows.strides, windows.pads, extensions, windows.dilations, group)
    whole = R(name, x, w, windows.strides, 0, 0, windows.dilations, group)
    widths = [(-windows.pads[axis], more - windows.pads[rank + axis]) for axis, more in enumerate(extensions)]
    return padded(whole, [(0, 0), (0, 0), *widths])


@converts("ConvTranspose")
def transposed_convolution(
    node: Node,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    group: int,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    **placement: Unpack[Placement],
) -> Tensor:
    windows, auto_pad = windows_of(x, placement, w), placement.get("auto_pad", "NOTSET")
    extensions = listed("output_padding", output_padding, windows.rank, 0)
    if not output_shape and auto_pad not in SAME:
        return biased(_spread(x, w, windows, extensions, group), bias)
    sizes = [size * stride for size, stride in zip(x.shape[2:], windows.strides, strict=True)]
    if output_shape:  # some exporters put the batch and the channels first
        sizes = listed("output_shape", output_shape[2 * (len(output_shape) == x.rank) :], windows.rank, 0)
    y = _spread(x, w, *_fitted(x, windows, extensions, sizes, auto_pad), group)
    return biased(y.with_shape([None, None, *sizes]), bias)
