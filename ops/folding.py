"""Totals over some axes, for kernels that go on to use them."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ..ir.loop_builder import Variable, allocate, grid, is_one
from ..ir.scalar import Index, Scalar, accumulate, cast
from .rules import Shape


class Totals:
    """One number for each set of positions in `shape` that differ only on `axes`. Any of them indexes it."""

    def __init__(self, shape: Shape, axes: Collection[int], dtype: str) -> None:
        self.shape, self.axes = shape, axes
        self._cells = allocate(self._collapsed(shape, 1), dtype)

    def _collapsed(self, entries: Index, folded: int) -> Index:
        return tuple(folded if axis in self.axes else entry for axis, entry in enumerate(entries))

    def __getitem__(self, at: Index) -> Scalar:
        return self._cells[self._collapsed(at, 0)]

    def map(self, function: Callable[[Scalar], Scalar], dtype: str) -> Totals:
        mapped = Totals(self.shape, self.axes, dtype)
        with grid(self._cells.shape) as at:
            mapped._cells[at] = cast(function(self._cells[at]), dtype)
        return mapped

    def fold(self, initial: float, step: Callable[[Scalar, Index], Scalar]) -> Totals:
        """Take each total from `initial` through `step(total, at)`, with the inner loop along the last axis."""
        cells = self._cells
        innermost = max((axis for axis, size in enumerate(self.shape) if not is_one(size)), default=None)
        if innermost in self.axes:
            with grid(cells.shape) as outer:
                total = Variable(initial, cells.dtype)
                with grid([size if axis in self.axes else 1 for axis, size in enumerate(self.shape)]) as inner:
                    total.value = step(total.value, tuple(a + b for a, b in zip(outer, inner, strict=True)))
                cells[outer] = total.value
            return self
        with grid(cells.shape) as at:
            cells[at] = initial
        with grid(self.shape) as at:
            cells[self._collapsed(at, 0)] = step(self[at], at)
        return self


def sums(shape: Shape, axes: Collection[int], term: Callable[[Index], Scalar], dtype: str = "float64") -> Totals:
    return Totals(shape, axes, dtype).fold(0, lambda total, at: accumulate(total, cast(term(at), dtype)))


def squared(value: Scalar) -> Scalar:
    return value * value
