"""Padding and cropping."""

from __future__ import annotations

from collections.abc import Sequence

from ....ir.symbolic import Size
from ..tensors import R, Tensor, constant, of_sizes

Widths = Sequence[tuple[Size, Size]]  # before and after each axis


def padded(x: Tensor, widths: Widths, fill: Tensor | float = 0) -> Tensor:
    """A negative width cuts elements off."""
    fill = fill if isinstance(fill, Tensor) else constant(fill, x.dtype)
    shape = [size + before + after for size, (before, after) in zip(x.shape, widths, strict=True)]
    return R("relay.dyn.nn.pad", x, of_sizes(widths), fill).with_shape(shape)
