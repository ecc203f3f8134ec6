"""Remove the axes that have a size of 1 in this run."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...ir.dtypes import INDEX
from ...ir.symbolic import Size
from .questions import decided
from .scope import current_scope
from .sizes import is_equal
from .tensors import R, Tensor, constant, of_sizes


def without_unit_axes(x: Tensor, axes: Collection[int] | None = None) -> Tensor:
    """Of those named, or of all. Where a size is open, there is a case for each rank that the result may have."""
    named = range(x.rank) if axes is None else [x.axis(axis) for axis in axes]
    if units := [axis for axis in named if x.shape[axis] == 1]:
        left = [axis for axis in range(x.rank) if axis not in units]
        return without_unit_axes(R("squeeze", x, units), [at for at, axis in enumerate(left) if axis in named])
    if not (open_ := sorted(axis for axis in named if is_equal(x.shape[axis], 1) is None)):
        return x
    between = range(open_[0], open_[-1] + 1)
    kept = _kept([x.shape[axis] for axis in between], [axis in open_ for axis in between])
    return x.reshape([*x.shape[: between.start], *kept, *x.shape[between.stop :]])


def _kept(sizes: Sequence[Size], may_go: Sequence[bool]) -> list[Size]:
    stays = R("not_equal", of_sizes(sizes), constant([1 if each else -1 for each in may_go], INDEX))
    fewest = [size for size, each in zip(sizes, may_go, strict=True) if not each]
    count = decided(R("sum", stays.astype(INDEX)), range(len(sizes), len(fewest) - 1, -1))
    if count in (len(sizes), len(fewest)):
        return fewest if count == len(fewest) else list(sizes)
    kept = R("take", of_sizes(sizes), R("nonzero", stays).reshape([count]), 0).sizes("size")
    current_scope().bounds.note_dimensions(kept)
    return kept
