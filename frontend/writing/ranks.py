"""The shapes that a tensor may have whose rank only the run gives."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ...ir.relations import join, within
from ...ir.symbolic import Size, Symbol
from ...ir.types import ShapeType
from .questions import MAX_OPEN_RANK

if TYPE_CHECKING:
    from .tensors import Tensor

Shapes: TypeAlias = Mapping[int, tuple[Size | None, ...]]  # by rank


class Ranks(NamedTuple):
    shapes: Shapes
    number: Tensor  # the rank in this run


def joined_shapes(left: Shapes | None, right: Shapes | None) -> Shapes | None:
    """None is any shape. That ends the widening of a loop which adds an axis in each round."""
    if left is None or right is None:
        return None
    both = {rank: join(ShapeType(left[rank]), ShapeType(right[rank])).sizes for rank in left.keys() & right.keys()}
    shapes = {**left, **right, **both}
    return shapes if len(shapes) <= MAX_OPEN_RANK + 1 else None


def shapes_within(shapes: Shapes, symbols: Collection[Symbol]) -> Shapes:
    return {rank: within(ShapeType(sizes), symbols).sizes for rank, sizes in shapes.items()}
