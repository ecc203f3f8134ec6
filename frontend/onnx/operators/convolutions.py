"""Convolutions."""

from __future__ import annotations

from typing import Any

from ..converters import Node, converts
from ..scope import ModelError
from ..tensors import R, Tensor
from .windows import windows_of


def _kernel_shape(w: Tensor, stated: list[int] | None) -> list[Any]:
    own = list(w.shape[2:])
    if stated and (len(stated) != len(own) or any(isinstance(a, int) and a != b for a, b in zip(own, stated))):  # noqa: B905
        raise ModelError(f"`kernel_shape` is {stated}, but the weight has the shape {list(w.shape)}")
    return stated or own


def _biased(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias.reshape([y.shape[1], *[1] * (y.rank - 2)])


def convolve(
    x: Tensor,
    w: Tensor,
    out_dtype: str | None = None,
    *,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    **placement: Any,
) -> Tensor:
    """`placement` is Conv's other attributes. The padding is zeros."""
    x, windows = windows_of(x, _kernel_shape(w, kernel_shape), **placement).with_fixed_pads(x)
    name = f"nn.conv{windows.rank}d"
    return R(name, x, w, windows.strides, windows.pads, windows.dilations, group, out_dtype=out_dtype)


@converts("Conv")
def convolution(
    node: Node,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: list[int] | None = None,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
) -> Tensor:
    placement = {"strides": strides, "dilations": dilations, "pads": pads, "auto_pad": auto_pad}
    return _biased(convolve(x, w, None, group=group, kernel_shape=kernel_shape, **placement), bias)
