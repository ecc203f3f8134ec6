"""Operators that join tensors or cut one into several."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ...ir.expr import Expr
from ...ir.limits import MAX_ELEMENTS, MAX_SECTIONS
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, grid, let, loop, require, start_with
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, equal, maximum, minimum, select
from ...ir.tables import Table, looked_up
from ..attributes import BoxedInt, Ints
from ..derivatives import Added, Term, call, number
from ..registry import operator
from ..rules import Array, axis_of, common_dim, common_dtype, common_shape, replaced
from ..usage import Usage


@operator(relay="concatenate(data, axis)", relax="concat(tensors, axis=0)")
class Concatenate(Operator):
    reads_once = True
    axis: int = 0

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"axis": 0} if given["axis"] is None else {}

    def infer(self, parts: tuple[Operand, ...]) -> TensorSpec:
        require(len(parts) > 0, "there is nothing to join")
        axis, shape = axis_of(self.axis, parts[0].rank), parts[0].shape
        for part in parts[1:]:
            misfit = self.misfit(parts[0], part)
            require(part.rank == len(shape), *misfit)
            pairs = enumerate(zip(shape, part.shape, strict=True))
            shape = tuple(let(a + b) if i == axis else common_dim(a, b, *misfit) for i, (a, b) in pairs)
        return TensorSpec(shape, common_dtype(*parts))

    def misfit(self, first: TensorSpec, other: TensorSpec) -> tuple[Any, ...]:
        return "the shapes {} and {} may differ only on axis {}", first.shape, other.shape, self.axis % first.rank

    def infer_table(self, parts: Table) -> TensorSpec:
        axis = self.axis % (first := parts.spec_at(0)).rank
        length = Variable(first.shape[axis])
        with loop(parts.count, 1) as position:
            part = parts.spec_at(position)
            for sizes in replaced(list(zip(first.shape, part.shape, strict=True)), axis):
                require(equal(*sizes), *self.misfit(first, part))
            length.value += part.shape[axis]
        return TensorSpec(replaced(first.shape, axis, let(length.value)), first.dtype)

    def reference(self, parts: tuple[Array, ...]) -> Array:
        return np.concatenate(parts, self.axis)

    def appended_axis(self, rank: int) -> int | None:
        return self.axis % rank

    def compute(self, out: Stored, parts: tuple[Operand, ...]) -> None:
        start_with(out, parts[0])
        start = parts[0].shape[self.axis]
        for part in parts[1:]:
            start = self._place(part, out, start)

    def compute_table(self, out: Stored, first: Operand, parts: Table) -> None:
        start_with(out, first)
        start = Variable(first.shape[self.axis])
        with loop(parts.count, 1) as position:
            start.value = self._place(parts[position], out, let(start.value), parallel=True)

    def _place(self, part: Operand, out: Stored, start: Dim, parallel: bool = False) -> Dim:
        """Gives the start of the next."""
        axis = self.axis % out.rank
        with grid(part.shape, parallel=parallel) as at:
            out[replaced(at, axis, at[axis] + start)] = part[at]
        return let(start + part.shape[axis])

    def pullback(self, gradient: Term, result: Term, parts: tuple[Term, ...]) -> tuple[list[Term]]:
        axis = self.axis % gradient.rank
        lengths = [part.dims[axis] for part in parts]
        return ([gradient.sliced(axis, *span) for span in zip(accumulate([0, *lengths[:-1]]), lengths, strict=True)],)


@operator(relay="stack(data, axis)", relax="stack(tensors, axis=0)")
class Stack(Operator):
    """Joins tensors of one shape along a new axis."""

    reads_once = True
    axis: BoxedInt = 0

    def infer(self, parts: tuple[Operand, ...]) -> TensorSpec:
        require(len(parts) > 0, "there is nothing to join")
        shape = reduce(common_shape, [part.shape for part in parts])
        return TensorSpec(self._inserted(shape, len(parts)), common_dtype(*parts))

    def infer_table(self, parts: Table) -> TensorSpec:
        first = parts.spec_at(0)
        with loop(parts.count, 1) as position:
            common_shape(first.shape, parts.spec_at(position).shape)
        return TensorSpec(self._inserted(first.shape, parts.count), first.dtype)

    def _inserted(self, sizes: Index, new: Dim) -> Index:
        axis = axis_of(self.axis, len(sizes) + 1)
        return *sizes[:axis], new, *sizes[axis:]

    def reference(self, parts: tuple[Array, ...]) -> Array:
        return np.stack(parts, self.axis)

    def compute(self, out: Stored, parts: tuple[Operand, ...]) -> None:
        for position, part in enumerate(parts):
            with grid(part.shape) as at:
                out[self._inserted(at, position)] = part[at]

    def compute_table(self, out: Stored, first: Operand, parts: Table) -> None:
        with loop(parts.count) as position, grid((part := parts[position]).shape, parallel=True) as at:
            out[self._inserted(at, position)] = part[at]

    def pullback(self, gradient: Term, result: Term, parts: tuple[Term, ...]) -> tuple[list[Term]]:
        return ([call("take", gradient, number(position), axis=self.axis) for position in range(len(parts))],)


@operator(relay="vm.together")
class Together(Operator):
    """Made by the compiler: gives its tensors, which have one shape. What computes them then shares one loop."""

    reads_once = True

    def infer(self, parts: tuple[Operand, ...]) -> tuple[TensorSpec, ...]:
        require(len(parts) > 0, "there is nothing to give")
        shape = tuple(map(let, reduce(common_shape, [part.shape for part in parts])))
        return tuple(TensorSpec(shape, part.dtype) for part in parts)

    def reference(self, parts: tuple[Array, ...]) -> tuple[Array, ...]:
        return parts

    def compute(self, out: tuple[Stored, ...], parts: tuple[Operand, ...]) -> None:
        with grid(out[0].shape) as at:
            for result, value in zip(out, [let(part[at]) for part in parts], strict=True):
                result[at] = value

    def pullback(self, gradient: tuple[Term, ...], result: Any, parts: tuple[Term, ...]) -> tuple[list[Term]]:
        return (list(gradient),)


@operator(relay="split(data, indices_or_sections, axis=0)")
class Split(Operator):
    """Cuts into a number of equal sections, or at the given indices."""

    reads_once = only_moves = True
    indices_or_sections: BoxedInt | Ints
    axis: int = 0

    def infer(self, x: Operand) -> tuple[TensorSpec, ...]:
        axis, cuts = axis_of(self.axis, x.rank), self.indices_or_sections
        length = x.shape[axis]
        if isinstance(cuts, int):
            require(0 < cuts <= MAX_SECTIONS, "the number of sections must be 1 to {}, not {}", MAX_SECTIONS, cuts)
            require(equal(length % cuts, 0), "a size of {} does not divide into {} sections", length, cuts)
            sizes: list[Dim] = [let(length // cuts)] * cuts
        else:
            require(all(a <= b for a, b in pairwise((0, *cuts))), "the indices {} must rise from 0", cuts)
            require(length >= max(cuts, default=0), "the indices {} pass the size {}", cuts, length)
            sizes = [end - start for start, end in pairwise((0, *cuts, length))]
        return tuple(TensorSpec(replaced(x.shape, axis, size), x.dtype) for size in sizes)

    def reference(self, x: Array) -> tuple[Array, ...]:
        return tuple(np.split(x, self.indices_or_sections, self.axis))

    def formulas(self, out: tuple[TensorSpec, ...], x: Operand) -> Any:
        axis = self.axis % x.rank
        starts = accumulate([part.shape[axis] for part in out[:-1]], lambda start, size: let(start + size), initial=0)
        return tuple(_shifted(x, axis, start) for start in starts)

    def part_at(self, position: Dim, x: Operand) -> Any:
        cuts, length = self.indices_or_sections, x.shape[self.axis]
        if isinstance(cuts, int):
            size = let(length // cuts)
            return _part(x, self.axis, let(size * position), size)
        return _part(x, self.axis, *_between(cuts, position, length))

    def in_relax(self, use: Usage, x: Expr) -> Expr | None:
        if (sizes := _static_parts(use, x, self.axis)) is None or len(sizes) < 2 or 0 in sizes:
            return None
        cuts = len(sizes) if len(set(sizes)) == 1 else list(accumulate(sizes[:-1]))
        return use.call("split", x, cuts, self.axis % use.rank_of(x))

    def pullback(self, gradient: tuple[Term, ...], result: Any, x: Term) -> tuple[Term]:
        return (call("concatenate", gradient, axis=self.axis),)


def _static_parts(use: Usage, x: Expr, axis: int) -> list[int] | None:
    """The sizes of the results along `axis`, if they are known and make up the whole."""
    sizes = [size for part in use.results if isinstance(size := part.shape[axis], int)]
    return sizes if len(sizes) == len(use.results) and sum(sizes) == use.shape_of(x)[axis] else None


def _shifted(x: Operand, axis: int, start: Dim) -> Callable[[Index], Scalar]:
    return lambda at: x[replaced(at, axis, at[axis] + start)]


def _part(x: Operand, axis: int, start: Dim, size: Dim) -> tuple[TensorSpec, Callable[[Index], Scalar]]:
    return TensorSpec(replaced(x.shape, axis % x.rank, size), x.dtype), _shifted(x, axis % x.rank, start)


def _between(cuts: Ints, position: Dim, length: Dim) -> tuple[Dim, Dim]:
    """The start and the size of the part at `position`, with the indices held within the axis."""
    edges = [0, *[min(max(cut, 0), MAX_ELEMENTS) for cut in cuts], MAX_ELEMENTS]
    start, end = [let(minimum(looked_up(edges, position + step), length)) for step in (0, 1)]
    return start, let(maximum(end - start, 0))


@operator(relax="split(x, indices_or_sections, axis=0)")
class UnevenSplit(Operator):
    """The last section may be shorter, and indices are held within the axis. A single part is no tuple."""

    reads_once = only_moves = True
    indices_or_sections: int | Ints
    axis: int = 0

    def spans(self, length: Dim) -> list[tuple[Dim, Dim]]:
        """The start and the size of each part."""
        cuts = self.indices_or_sections
        if not isinstance(cuts, int):
            edges = [0, *[let(minimum(cut, length)) if cut > 0 else 0 for cut in cuts], length]
            rises = all(a <= b for a, b in pairwise(cuts))
            return [(a, let(b - a if rises else maximum(b - a, 0))) for a, b in pairwise(edges)]
        require(0 < cuts <= MAX_SECTIONS, "the number of sections must be 1 to {}, not {}", MAX_SECTIONS, cuts)
        size = let((length + cuts - 1) // cuts)
        last = let(length - size * (cuts - 1))
        require(last >= 0, "a size of {} does not divide into {} sections", length, cuts)
        return [(size * number, size if number < cuts - 1 else last) for number in range(cuts)]

    def infer(self, x: Operand) -> Any:
        axis = axis_of(self.axis, x.rank)
        parts = tuple(TensorSpec(replaced(x.shape, axis, size), x.dtype) for _, size in self.spans(x.shape[axis]))
        return parts if len(parts) > 1 else TensorSpec(x.shape, x.dtype)

    def reference(self, x: Array) -> Any:
        cuts = self.indices_or_sections
        if isinstance(cuts, int):
            cuts = [-(-x.shape[self.axis] // cuts) * number for number in range(1, cuts)]
        return tuple(np.split(x, [max(cut, 0) for cut in cuts], self.axis)) if cuts else x

    def formulas(self, out: Any, x: Operand) -> Any:
        axis = self.axis % x.rank
        parts = tuple(_shifted(x, axis, start) for start, _ in self.spans(x.shape[axis]))
        return parts if isinstance(out, tuple) else parts[0]

    def part_at(self, position: Dim, x: Operand) -> Any:
        cuts, length = self.indices_or_sections, x.shape[self.axis]
        if not isinstance(cuts, int):
            return _part(x, self.axis, *_between(cuts, position, length))
        start = let((size := let((length + cuts - 1) // cuts)) * position)
        return _part(x, self.axis, start, let(select(position < cuts - 1, size, length - start)))

    def in_relay(self, use: Usage, x: Expr) -> Expr | None:
        if not (sizes := _static_parts(use, x, self.axis)):
            return None
        return use.call("split", x, indices_or_sections=list(accumulate(sizes[:-1])), axis=self.axis)

    def pullback(self, gradient: Any, result: Any, x: Term) -> tuple[Term | Added]:
        if isinstance(gradient, Term):
            return (gradient,)
        cuts = self.indices_or_sections
        if isinstance(cuts, int) or list(cuts) == sorted(cuts):
            return (call("concatenate", gradient, axis=self.axis),)

        def add_overlapping(total: Term) -> Term:
            for cut, part in zip((0, *cuts), gradient, strict=True):
                total = call("add_to_slice", total, part, [number(max(cut, 0))], [number(1)], axes=[self.axis])
            return total

        return (Added(add_overlapping),)
