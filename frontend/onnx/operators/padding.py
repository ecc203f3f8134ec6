"""Padding and cropping."""

from __future__ import annotations

from collections.abc import Sequence

from ....ir.dtypes import INDEX
from ...writing.padding import Widths, padded
from ...writing.scope import ModelError
from ...writing.sizes import larger, smaller
from ...writing.tensors import R, Tensor, constant
from ..converters import Node, converts


def distinct_axes(x: Tensor, axes: Sequence[int] | None) -> list[int]:
    found = list(range(x.rank)) if axes is None else [x.axis(axis) for axis in axes]
    if len(set(found)) != len(found):
        raise ModelError(f"the axes {axes} name one axis twice")
    return found


def _widths(x: Tensor, pads: Tensor, axes: Tensor | None) -> Widths:
    if axes is not None and axes.array is None:
        places = R("broadcast_to", axes.astype(INDEX).reshape([1, -1]), [2, axes.shape[0]])
        zeros = constant([[0] * x.rank] * 2, INDEX)
        pads, axes = R("scatter_elements", zeros, places, pads.reshape(places.shape), 1), None
    named = distinct_axes(x, None if axes is None else axes.integers("axes"))
    if pads.known is None:
        pads = pads.reshape([2 * len(named)])
    if len(given := pads.sizes("pads")) != 2 * len(named):
        raise ModelError(f"`pads` must be {2 * len(named)} numbers, not {len(given)}")
    pairs = {axis: (given[at], given[len(named) + at]) for at, axis in enumerate(named)}
    return [pairs.get(axis, (0, 0)) for axis in range(x.rank)]


@converts("Pad")
def pad(node: Node, x: Tensor, pads: Tensor, value: Tensor | None, axes: Tensor | None, *, mode: str) -> Tensor:
    """What is cut off is gone before the rest is mirrored or wrapped."""
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise ModelError(f"`mode` cannot be {mode!r}")
    widths = _widths(x, pads, axes)
    if mode == "constant":
        return padded(x, widths, 0 if value is None or value.shape == (0,) else value.scalar().astype(x.dtype))
    kept = padded(x, [(smaller(before, 0), smaller(after, 0)) for before, after in widths])
    return padded(kept, [(larger(before, 0), larger(after, 0)) for before, after in widths], mode=mode)
