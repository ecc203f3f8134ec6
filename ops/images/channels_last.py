"""Operators for tensors whose channels the compiler has moved last. A fault shows the shapes as the user wrote them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.loop_builder import Operand, TensorSpec
from ...ir.scalar import Index, Scalar
from ..elementwise import Elementwise
from ..indexing.gathering import Take
from ..registry import operator
from ..rules import Array, axis_of, broadcast_shapes
from ..shapes.joining import Concatenate


def channels_second(rank: int) -> tuple[int, ...]:
    """The axes of the transpose that moves them back."""
    return (0, rank - 1, *range(1, rank - 1)) if rank > 2 else tuple(range(rank))


def _as_written(x: Operand) -> Operand:
    return Operand([x.shape[axis] for axis in channels_second(x.rank)], x.dtype)


def _axis_as_written(axis: int, x: Operand) -> int:
    return channels_second(x.rank).index(axis_of(axis, x.rank))


@operator(relay="vm.concatenate_channels_last")
class ConcatenateChannelsLast(Concatenate):
    """Made by the compiler: `concatenate`, whose faults show the last axis as the second."""

    def infer(self, parts: tuple[Operand, ...]) -> TensorSpec:
        if parts:
            Concatenate(axis=_axis_as_written(self.axis, parts[0])).infer(tuple(map(_as_written, parts)))
        return super().infer(parts)

    def misfit(self, first: Any, other: Any) -> tuple[Any, ...]:
        return Concatenate(axis=_axis_as_written(self.axis, first)).misfit(_as_written(first), _as_written(other))


@operator(relay="vm.take_channels_last")
class TakeChannelsLast(Take):
    """Made by the compiler: `take`, whose faults show the last axis as the second."""

    def infer(self, x: Operand, indices: Operand) -> TensorSpec:
        if self.axis is not None:
            Take(axis=_axis_as_written(self.axis, x)).infer(_as_written(x), indices)
        return super().infer(x, indices)


@operator(relay="vm.broadcast_channels_last")
class BroadcastChannelsLast(Elementwise):
    """Made by the compiler: `x` as it broadcasts with `other`. A fault shows the last axis as the second."""

    def result_dtype(self, *operands: Operand) -> str:
        return operands[0].dtype

    def infer(self, *operands: Operand) -> TensorSpec:
        broadcast_shapes(*[_as_written(x).shape for x in operands])
        return super().infer(*operands)

    def reference(self, x: Array, other: Array) -> Array:
        return np.broadcast_arrays(x, other)[0].copy()

    def element(self, at: Index, *operands: Operand) -> Scalar:
        return operands[0].broadcast(at)
