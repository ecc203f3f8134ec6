"""What an operator becomes when the axes of its first operand change their order."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import TypeVar

from ...ir.operator import Operator
from ...ops.images.blending import Blend
from ...ops.images.channels_last import TakeChannelsLast
from ...ops.images.pool_parts import Pool
from ...ops.images.resizing import Resampling
from ...ops.indexing.gathering import Take
from ...ops.indexing.slicing import StridedSlice, SymbolicSlice
from ...ops.quantised.tables import LookUp
from ...ops.reductions.reduction import Sum
from ...ops.shapes.padding import FlatPad, MirrorPad, Pad
from ..machinery.rewriting import with_attributes

_T = TypeVar("_T")


class Move:
    """A new order of axes. This one takes the channels from second to last, at any rank."""

    def applies_to(self, rank: int) -> bool:
        return rank >= 3

    def __call__(self, entries: Sequence[_T]) -> tuple[_T, ...]:
        return (entries[0], *entries[2:], entries[1])

    def axis(self, axis: int, rank: int) -> int:
        return self(range(rank)).index(axis % rank)

    def back(self, rank: int) -> tuple[int, ...]:
        return tuple(self.axis(axis, rank) for axis in range(rank))

    def suits(self, layout: str, rank: int) -> bool:
        return layout.startswith("NC") and len(layout) == rank


def reordered(operator: Operator, rank: int, moved: Move) -> Operator | None:
    """For one whose result has that rank too. Its other operands stay, and no fault of it shows the new order."""
    match operator:
        case Pool(layout=layout) if moved.suits(layout, rank) and operator.out_layout in ("", layout):
            return with_attributes(operator, layout="".join(moved(layout)), out_layout="")
        case Resampling(layout=layout) if moved.suits(layout, rank):
            return with_attributes(operator, layout="".join(moved(layout)))
        case LookUp():
            return operator
        case Blend(axis=axis):
            return Blend(axis=moved.axis(axis, rank))
        case Take(axis=int(axis), batch_dims=0, mode="clip" | "wrap"):
            return TakeChannelsLast(axis=moved.axis(axis, rank), mode=operator.mode)
        case StridedSlice(axes=tuple(axes)) | SymbolicSlice(axes=axes):
            return with_attributes(operator, axes=tuple(moved.axis(axis, rank) for axis in axes))
        case Sum(keepdims=True):
            axes = tuple(moved.axis(axis, rank) for axis in operator.axes(rank))
            return with_attributes(operator, axis=axes, exclude=False)
        case Pad(pad_width=widths) | MirrorPad(pad_width=widths) if _only_grows(widths):
            return with_attributes(operator, pad_width=moved(widths))
        case FlatPad() if _only_grows(operator.widths(None)):
            return with_attributes(operator, pad_width=tuple(chain(*moved(operator.widths(None)))))
    return None


def _only_grows(widths: Sequence[Sequence[int]]) -> bool:
    """And not the channels, whose fault would then come after those of the other axes."""
    return min(chain(*widths)) >= 0 and not any(widths[1])
