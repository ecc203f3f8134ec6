"""A matrix in compressed rows: its stored entries, the column of each, and where each row's entries start.

An entry is a number (CSR) or a block of them (BSR). Rows and columns are counted in entries.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...ir.dtypes import NUMBERS
from ...ir.loop_builder import Operand, let, loop, require
from ...ir.scalar import Dim, Scalar, equal
from ..calls.relay_calls import expression
from ..indices import as_index, in_bounds, require_in_bounds, require_indices
from ..rules import Array, require_dtype, require_rank
from ..starts import require_rising, rising


class Compressed:
    """Making one states the type rule of its parts."""

    def __init__(self, values: Operand, columns: Operand, pointers: Operand, ranks: tuple[int, ...] = (1,)) -> None:
        self.values, self.columns, self.pointers = values, columns, pointers
        require_dtype(values, NUMBERS)
        allowed = " or ".join(map(str, ranks))
        require(values.rank in ranks, "the entries must have rank {}, but their shape is {}", allowed, values.shape)
        for operand, role in ((columns, "the column indices"), (pointers, "the row pointers")):
            require_indices(operand, role)
            require_rank(operand, 1, role)
        self.count, self.height, self.width = (*values.shape, 1, 1)[:3]
        require(equal(columns.size, self.count), "there are {} entries, but {} indices", self.count, columns.size)
        require((self.height > 0) & (self.width > 0), "entries of shape {} are empty blocks", values.shape)
        require(pointers.size > 0, "there must be one row pointer more than there are rows")
        self.rows = let(pointers.size - 1)

    def check(self, columns: Dim) -> None:
        """After this, no index leaves a matrix with so many columns of numbers."""
        require_rising(self.pointers, self.count, "the row pointers")
        require_in_bounds(self.columns, let(columns // self.width), may_be_negative=False)

    @contextmanager
    def entries(self, row: Dim) -> Iterator[tuple[Dim, Dim]]:
        """Each entry of a row, and its column."""
        with loop(as_index(self.pointers[row + 1]), as_index(self.pointers[row])) as entry:
            yield entry, as_index(self.columns[entry])

    def number(self, entry: Dim, down: Dim = 0, across: Dim = 0) -> Scalar:
        return self.values[(entry, down, across)[: self.values.rank]]


def listed_entries(values: Array, columns: Array, pointers: Array, size: int) -> tuple[Array, Array, Array]:
    """The rows, the columns and the values of the entries in use, checked as `Compressed.check(size)` does."""
    starts, width = rising(pointers, len(values), "the row pointers"), (*values.shape, 1, 1)[2]
    used = slice(starts[0], starts[-1])
    rows = np.arange(len(starts) - 1).repeat(np.diff(starts))
    return rows, in_bounds(columns, size // width, may_be_negative=False)[used], values[used]


def parts_of(matrix: Any) -> list[Any]:
    """The operands that an argument of a Python function stands for."""
    is_triple = isinstance(matrix, list | tuple) and len(matrix) == 3
    require(is_triple, "a sparse matrix is given as `(data, indices, indptr)`")
    return list(map(expression, matrix, ("data", "indices", "indptr")))
