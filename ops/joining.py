"""Operators that join tensors or cut one into several."""

from __future__ import annotations

from functools import reduce
from itertools import pairwise

import numpy as np

from ..ir.loop_builder import Operand, Stored, TensorSpec, grid, let, require
from ..ir.operator import Operator
from ..ir.scalar import Dim, equal
from .attributes import BoxedInt, Ints
from .registry import operator
from .rules import Array, axis_of, common_dim, common_dtype, common_shape, replaced


@operator(relay="concatenate")
class Concatenate(Operator):
    axis: int = 0

    def infer(self, parts: tuple[Operand, ...]) -> TensorSpec:
        require(len(parts) > 0, "there is nothing to join")
        axis, shape = axis_of(self.axis, parts[0].rank), parts[0].shape
        for part in parts[1:]:
            misfit = "the shapes {} and {} may differ only on axis {}", parts[0].shape, part.shape, axis
            require(part.rank == len(shape), *misfit)
            pairs = enumerate(zip(shape, part.shape, strict=True))
            shape = tuple(let(a + b) if i == axis else common_dim(a, b, *misfit) for i, (a, b) in pairs)
        return TensorSpec(shape, common_dtype(*parts))

    def reference(self, parts: tuple[Array, ...]) -> Array:
        return np.concatenate(parts, self.axis)

    def compute(self, out: Stored, parts: tuple[Operand, ...]) -> None:
        axis, start = self.axis % out.rank, 0
        for part in parts:
            with grid(part.shape) as at:
                out[replaced(at, axis, at[axis] + start)] = part[at]
            start = let(start + part.shape[axis])


@operator(relay="stack")
class Stack(Operator):
    """Joins tensors of one shape along a new axis."""

    axis: BoxedInt = 0

    def infer(self, parts: tuple[Operand, ...]) -> TensorSpec:
        require(len(parts) > 0, "there is nothing to join")
        shape = reduce(common_shape, [part.shape for part in parts])
        axis = axis_of(self.axis, len(shape) + 1)
        return TensorSpec((*shape[:axis], len(parts), *shape[axis:]), common_dtype(*parts))

    def reference(self, parts: tuple[Array, ...]) -> Array:
        return np.stack(parts, self.axis)

    def compute(self, out: Stored, parts: tuple[Operand, ...]) -> None:
        axis = self.axis % out.rank
        for position, part in enumerate(parts):
            with grid(part.shape) as at:
                out[(*at[:axis], position, *at[axis:])] = part[at]


@operator(relay="split")
class Split(Operator):
    """Cuts into a number of equal sections, or at the given indices."""

    indices_or_sections: BoxedInt | Ints
    axis: int = 0

    def infer(self, x: Operand) -> tuple[TensorSpec, ...]:
        axis, cuts = axis_of(self.axis, x.rank), self.indices_or_sections
        length = x.shape[axis]
        if isinstance(cuts, int):
            require(0 < cuts <= _MAX_SECTIONS, "the number of sections must be 1 to {}, not {}", _MAX_SECTIONS, cuts)
            require(equal(length % cuts, 0), "a size of {} does not divide into {} sections", length, cuts)
            sizes: list[Dim] = [let(length // cuts)] * cuts
        else:
            require(all(a <= b for a, b in pairwise((0, *cuts))), "the indices {} must rise from 0", cuts)
            require(length >= max(cuts, default=0), "the indices {} pass the size {}", cuts, length)
            sizes = [end - start for start, end in pairwise((0, *cuts, length))]
        return tuple(TensorSpec(replaced(x.shape, axis, size), x.dtype) for size in sizes)

    def reference(self, x: Array) -> tuple[Array, ...]:
        return tuple(np.split(x, self.indices_or_sections, self.axis))

    def compute(self, out: tuple[Stored, ...], x: Operand) -> None:
        axis, start = self.axis % x.rank, 0
        for part in out:
            with grid(part.shape) as at:
                part[at] = x[replaced(at, axis, at[axis] + start)]
            start = let(start + part.shape[axis])


_MAX_SECTIONS = 10_000
