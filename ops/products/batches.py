"""The operators with which products wait for each other, and then run as one. See `vm/runtime/batches.py`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...ir.dtypes import INDEX
from ...ir.loop_builder import Operand, Stored, TensorSpec, let, loop, require, start_with, when
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, all_of, const, equal
from ..derivatives import is_flat
from ..registry import operator
from ..rules import Array, Shape, common_dtype, require_dtype, require_rank
from .matrices import lines_of
from .product_loops import write_product, write_thin_product
from .tiles import TILED_DTYPES, Lines, Product, Strips, divided_up, strip_width, write_strips

_OUTSIDE = "a row lies outside the memory"


@operator(relay="vm.may_wait")
class MayWait(Operator):
    """Made by the compiler: whether the product of these should wait for a batch. Only `vm` ever says so."""

    least_bytes: int  # of the weight
    pullback = is_flat

    def infer(self, rows: Operand, weight: Operand) -> TensorSpec:
        return TensorSpec((), "bool")

    def reference(self, rows: Array, weight: Array) -> Array:
        return np.array(False)

    def element(self, at: Index, rows: Operand, weight: Operand) -> Scalar:
        return const(False, "bool")


class _OfWeight(Operator):
    by_columns: bool = False  # whether each row of the weight is a column of the product
    needs_vectors = True

    def columns_and_depth(self, weight: Operand) -> Shape:
        require_dtype(weight, TILED_DTYPES)
        require_rank(weight, 2, "the weight")
        return weight.shape if self.by_columns else weight.shape[::-1]


@operator(relay="vm.strips")
class InStrips(_OfWeight):
    """Made by the compiler: a weight by strip, depth and column, as tiles read it."""

    def infer(self, weight: Operand) -> TensorSpec:
        (columns, depth), width = self.columns_and_depth(weight), strip_width(weight.dtype)
        return TensorSpec((divided_up(columns, width), depth, width), weight.dtype)

    def reference(self, weight: Array) -> Array:
        matrix, width = weight if self.by_columns else weight.T, strip_width(weight.dtype.name)
        filling = "edge" if self.by_columns and matrix.size else "constant"
        filled = np.pad(matrix, [(0, -len(matrix) % width), (0, 0)], filling)
        return filled.reshape(len(filled) // width, width, matrix.shape[1]).swapaxes(1, 2)

    def compute(self, out: Stored, weight: Stored) -> None:
        write_strips(out, lines_of(weight, runs_down=not self.by_columns), *self.columns_and_depth(weight))


@operator(relay="vm.batch_product")
class BatchProduct(_OfWeight):
    """Made by the compiler: `memory` after products within it. Each row of `places` has a source and a target.

    No target overlaps another or a source. `strips` are the weight's, or empty. With `units`, the weight is strips too.
    """

    starts_with_first = True
    units: int | None = None

    def columns_and_depth(self, weight: Operand) -> Shape:
        return super().columns_and_depth(weight) if self.units is None else (self.units, weight.shape[1])

    def infer(
        self, memory: Operand, places: Operand, weight: Operand, strips: Operand, bias: Operand | None = None
    ) -> TensorSpec:
        ranks = (memory, 1), (places, 2), (strips, 3), (weight, 2 if self.units is None else 3), (bias or memory, 1)
        for operand, rank in ranks:
            require_rank(operand, rank, "an operand")
        require(all_of([places.dtype == INDEX, equal(places.shape[1], 2)]), "the places must be pairs of int64")
        (columns, depth), width = self.columns_and_depth(weight), strip_width(weight.dtype)
        are_its_own = all_of(map(equal, strips.shape, (divided_up(columns, width), depth, width)))
        require(are_its_own | (equal(strips.shape[0], 0) & (self.units is None)), "the strips are not the weight's")
        require(bias is None or equal(bias.shape[0], columns) | equal(bias.shape[0], 1), "the bias does not fit")
        return TensorSpec(memory.shape, common_dtype(memory, weight, strips, bias or memory))

    def reference(self, memory: Array, places: Array, weight: Array, strips: Array, bias: Array | None = None) -> Array:
        matrix = weight.T if self.by_columns else weight
        if len(strips):
            columns = matrix.shape[1] if self.units is None else self.units
            matrix = strips.swapaxes(0, 1).reshape(strips.shape[1], len(strips) * strips.shape[2])[:, :columns]
        result, (depth, columns) = memory.copy(), matrix.shape
        for source, target in places.tolist():
            require(0 <= source <= len(memory) - depth and 0 <= target <= len(memory) - columns, _OUTSIDE)
            row = memory[source : source + depth] @ matrix
            result[target : target + columns] = row if bias is None else row + bias
        return result

    def compute(
        self, out: Stored, memory: Operand, places: Operand, weight: Stored, strips: Stored, bias: Operand | None = None
    ) -> None:
        start_with(out, memory)
        (columns, depth), rows = self.columns_and_depth(weight), places.shape[0]
        with loop(rows) as row:
            ends = [(places[row, at], size) for at, size in enumerate((depth, columns))]
            require(all_of((start >= 0) & (start <= out.shape[0] - size) for start, size in ends), _OUTSIDE)

        def row_writer(batch: Index, row: Dim) -> Callable[[Dim, Scalar], None]:
            def store(column: Dim, total: Scalar) -> None:
                out[target + column] = total if bias is None else total + bias.broadcast((column,))

            target = let(places[row, 1])
            return store

        left = Lines(out, lambda batch, row: places[row, 0])
        with when(strips.shape[0] > 0):
            write_product(Product((), rows, columns, depth, left, Strips(strips), row_writer))
        if self.units is None:
            with when(equal(strips.shape[0], 0)):
                right = lines_of(weight, runs_down=not self.by_columns)
                write_thin_product(Product((), rows, columns, depth, left, right, row_writer))
