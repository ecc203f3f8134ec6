"""Totals over some axes, for kernels that go on to use them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from ...ir.loop_builder import Variable, allocate, grid, is_one, when
from ...ir.scalar import Dim, Index, Scalar, accumulate, cast, product
from ..rules import Shape


class Totals:
    """One number for each set of positions in `shape` that differ only on `axes`. Any of them indexes it."""

    def __init__(self, shape: Shape, axes: Collection[int], dtype: str) -> None:
        self.shape, self.axes = shape, axes
        self._kept = [axis for axis, size in enumerate(shape) if axis not in axes and not is_one(size)]
        self._cells = allocate(self._cell(shape), dtype)  # a single one lives in a register

    def _cell(self, entries: Index) -> Index:
        return tuple(entries[axis] for axis in self._kept)

    def __getitem__(self, at: Index) -> Scalar:
        return self._cells[self._cell(at)]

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
            with grid([1 if axis in self.axes else size for axis, size in enumerate(self.shape)]) as outer:
                total = Variable(initial, cells.dtype)
                with grid([size if axis in self.axes else 1 for axis, size in enumerate(self.shape)]) as inner:
                    total.value = step(total.value, tuple(a + b for a, b in zip(outer, inner, strict=True)))
                cells[self._cell(outer)] = total.value
            return self
        with grid(cells.shape) as at:
            cells[at] = initial
        with grid(self.shape) as at:
            cells[self._cell(at)] = step(self[at], at)
        return self


@contextmanager
def by_rows(shape: Shape, axes: Collection[int]) -> Iterator[tuple[Shape, Callable[[Index], Index]]]:
    """Loop over the parts of `shape` that have a single total, if they are contiguous, and else give the whole.

    Several passes over one part find it in the cache. Gives a part's shape, and what makes its index the whole's.
    """
    first = min(axes, default=0)
    lead = first if all(axis in axes or is_one(shape[axis]) for axis in range(first, len(shape))) else 0
    with when(product(shape) > 0), grid(shape[:lead], parallel=True) as row:
        yield (1,) * lead + tuple(shape[lead:]), lambda at: (*row, *at[lead:])


def sums(shape: Shape, axes: Collection[int], term: Callable[[Index], Scalar], dtype: str = "float64") -> Totals:
    return Totals(shape, axes, dtype).fold(0, lambda total, at: accumulate(total, cast(term(at), dtype)))


def double(value: Scalar | Dim) -> Scalar:
    return cast(value, "float64")


def squared(value: Scalar) -> Scalar:
    return value * value
