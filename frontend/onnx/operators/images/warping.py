"""Sampling at given coordinates."""

from __future__ import annotations

from ....writing.scope import ModelError
from ....writing.tensors import R, Tensor
from ...converters import Node, converts

_METHODS = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}


@converts("GridSample")
def grid_sample(node: Node, x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int) -> Tensor:
    if (method := _METHODS.get(mode.removeprefix("bi"))) is None:
        raise ModelError(f"`mode` cannot be {mode!r}")
    if (layout := {4: "NCHW", 5: "NCDHW"}.get(x.rank)) is None:
        raise ModelError(f"its data must have two or three spatial axes, but has the rank {x.rank}")
    places = grid.transpose([0, x.rank - 1, *range(1, x.rank - 1)])
    return R("image.grid_sample", x, places, method, layout, padding_mode, bool(align_corners))
