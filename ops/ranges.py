"""Operators that make coordinates."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from ..ir.dtypes import FLOATS, INDEX, NUMBERS
from ..ir.limits import MAX_ELEMENTS
from ..ir.loop_builder import Operand, Stored, TensorSpec, grid, let, require
from ..ir.operator import Operator
from ..ir.scalar import Const, Dim, Index, Scalar, cast, maximum, not_equal, primitive, select
from .attributes import DType
from .registry import operator
from .rules import Array, common_dtype, require_dtype, require_rank

_ENDLESS = "the range is too long, or its length is not a number"


@operator(relay="arange")
class Arange(Operator):
    """From `start` up to `stop`, or down to it. The length is static if all three operands are constants."""

    dtype: DType
    ignored_attributes = ("start", "stop", "step")
    types_from_constants = True

    def infer(self, start: Operand, stop: Operand, step: Operand) -> TensorSpec:
        for operand, role in ((start, "the start"), (stop, "the stop"), (step, "the step")):
            require_rank(operand, 0, role)
            require(operand.dtype == self.dtype, "{} must be {}, not {}", role, self.dtype, operand.dtype)
        require_dtype(start, NUMBERS)
        bounds = start[()], stop[()], step[()]
        require(not_equal(step[()], 0), "the step must not be 0")
        known = [bound.value for bound in bounds if isinstance(bound, Const)]
        if len(known) == len(bounds):
            return TensorSpec([_known_length(*known)], self.dtype)
        return TensorSpec([_float_length(*bounds) if self.dtype in FLOATS else _integer_length(*bounds)], self.dtype)

    def reference(self, start: Array, stop: Array, step: Array) -> Array:
        if self.dtype not in FLOATS:
            count = len(range(start.item(), stop.item(), step.item()))
            return start + np.arange(count).astype(self.dtype) * step
        first, last, stride = (float(bound) for bound in (start, stop, step))
        return (first + np.arange(max((last - first) / stride, 0)) * stride).astype(self.dtype)

    def element(self, at: Index, start: Operand, stop: Operand, step: Operand) -> Scalar:
        wide = "float64" if self.dtype in FLOATS else self.dtype
        return cast(cast(start[()], wide) + cast(at[0], wide) * cast(step[()], wide), self.dtype)


def _known_length(start: float, stop: float, step: float) -> int:
    steps = (stop - start) / step if isinstance(step, float) else -((start - stop) // step)
    require(steps <= MAX_ELEMENTS, _ENDLESS)
    return math.ceil(max(steps, 0))


def _float_length(*bounds: Scalar) -> Dim:
    start, stop, step = (cast(bound, "float64") for bound in bounds)
    steps = let((stop - start) / step)
    require(steps <= MAX_ELEMENTS, _ENDLESS)
    return let(cast(primitive("ceil", maximum(steps, 0)), INDEX))


def _integer_length(start: Scalar, stop: Scalar, step: Scalar) -> Dim:
    """Distances are taken in uint64, which holds the one between any two integers of a dtype."""
    rises = step > 0
    low, high = let(select(rises, start, stop)), let(select(rises, stop, start))
    stride = select(rises, cast(step, "uint64"), -cast(step, "uint64"))
    further = let((cast(high, "uint64") - cast(low, "uint64") - 1) // stride)
    require((low >= high) | (further < MAX_ELEMENTS), _ENDLESS)
    return let(select(low < high, cast(further, INDEX) + 1, 0))


@operator(relay="meshgrid")
class Meshgrid(Operator):
    """Stretches each vector or scalar along the axes of the others. "xy" exchanges the first two axes."""

    indexing: Literal["ij", "xy"] = "ij"

    def axes(self, count: int) -> list[int]:
        """The axis along which each vector runs, and likewise the vector that runs along each axis."""
        return [1, 0, *range(2, count)] if self.indexing == "xy" and count > 1 else list(range(count))

    def infer(self, vectors: tuple[Operand, ...]) -> tuple[TensorSpec, ...]:
        require(len(vectors) > 0, "a grid needs at least one vector")
        for vector in vectors:
            require(vector.rank <= 1, "a grid is made of vectors and scalars, not of the shape {}", vector.shape)
        shape = [vectors[position].size for position in self.axes(len(vectors))]
        return (TensorSpec(shape, common_dtype(*vectors)),) * len(vectors)

    def reference(self, vectors: tuple[Array, ...]) -> tuple[Array, ...]:
        return tuple(np.meshgrid(*vectors, indexing=self.indexing))

    def compute(self, out: tuple[Stored, ...], vectors: tuple[Operand, ...]) -> None:
        for result, vector, axis in zip(out, vectors, self.axes(len(vectors)), strict=True):
            with grid(result.shape) as at:
                result[at] = vector[at[axis : axis + vector.rank]]
