"""Operators on matrices in compressed rows. Each checks the pointers and the indices before it follows any."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, working_dtype
from ...ir.expr import Expr
from ...ir.loop_builder import Operand, Stored, TensorSpec, allocate, grid, let, loop, require, start_with, when
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, accumulate, all_of, cast, choose, const, equal
from ..attributes import Ints
from ..backward import clear
from ..calls.relay_calls import Caller, expression
from ..calls.relay_functions import Results, written_out
from ..images.windows import Layout
from ..indices import require_countable
from ..products.tiles import divided_up
from ..registry import operator
from ..rules import Array, common_dtype, require_rank
from ..sizes import checked_product, unravel
from .compressed import Compressed, listed_entries, parts_of

_LANES = 32  # columns of the dense factor whose totals stay in registers


def _write_product(
    matrix: Compressed, shape: Index, dense: Callable[[Dim, Dim], Scalar], store: Callable[[Dim, Dim, Scalar], None]
) -> None:
    """`matrix` times a dense one of this shape, which is first copied into strips of neighbouring columns."""
    (depth, count), dtype = shape, matrix.values.dtype
    wide, lanes = working_dtype(dtype), min(max(count, 1), _LANES) if isinstance(count, int) else _LANES
    matrix.check(depth)
    strips = allocate([divided_up(count, lanes), depth, lanes], wide)
    with grid(strips.shape) as (strip, row, lane):
        column = strip * lanes + lane
        strips[strip, row, lane] = 0
        with when(column < count):
            strips[strip, row, lane] = cast(dense(row, column), wide)
    with grid((strips.shape[0], matrix.rows, matrix.height), parallel=True) as (strip, row, down):
        clear(totals := allocate([lanes], wide))
        with matrix.entries(row) as (entry, column), grid([matrix.width]) as (across,):
            factor = let(cast(matrix.number(entry, down, across), wide))
            with grid([lanes]) as (lane,):
                totals[lane] = accumulate(totals[lane], factor, strips[strip, column * matrix.width + across, lane])
        with grid([lanes]) as (lane,), when(strip * lanes + lane < count):
            store(row * matrix.height + down, strip * lanes + lane, cast(totals[lane], dtype))


def _product_array(values: Array, columns: Array, pointers: Array, dense: Array) -> Array:
    rows, columns, blocks = listed_entries(values, columns, pointers, len(dense))
    height, width = (*values.shape, 1, 1)[1:3]
    wide = "float64" if dense.dtype.name in FLOATS else dense.dtype
    total = np.zeros((len(pointers) - 1, height, dense.shape[1]), wide)
    for row, column, block in zip(rows, columns * width, blocks.astype(wide), strict=True):
        total[row] += block.reshape(height, width) @ dense[column : column + width].astype(wide)
    return total.reshape(len(total) * height, dense.shape[1]).astype(dense.dtype)


@operator(relay="nn.sparse_dense")
class SparseDense(Operator):
    """`dense @ sparse.T`, or with `sparse_lhs` `sparse @ dense.T`. The entries are numbers (CSR) or blocks (BSR).

    Python's function takes the sparse matrix as `(data, indices, indptr)`. A stray pointer or index fails.
    """

    sparse_lhs: bool = False

    def _placed(self, of_sparse: Dim, of_dense: Dim) -> Index:
        return (of_sparse, of_dense) if self.sparse_lhs else (of_dense, of_sparse)

    def infer(self, dense: Operand, data: Operand, indices: Operand, indptr: Operand) -> TensorSpec:
        require_rank(dense, 2, "the dense matrix")
        matrix = Compressed(data, indices, indptr, (1, 3))
        rows = checked_product([matrix.rows, matrix.height])
        return TensorSpec(self._placed(rows, dense.shape[0]), common_dtype(dense, data))

    def reference(self, dense: Array, data: Array, indices: Array, indptr: Array) -> Array:
        product = _product_array(data, indices, indptr, dense.T)
        return product if self.sparse_lhs else product.T

    def compute(self, out: Stored, dense: Operand, data: Operand, indices: Operand, indptr: Operand) -> None:
        def store(row: Dim, column: Dim, value: Scalar) -> None:
            out[self._placed(row, column)] = value

        matrix = Compressed(data, indices, indptr, (1, 3))
        _write_product(matrix, dense.shape[::-1], lambda row, column: dense[column, row], store)


@operator(relay="nn.sparse_conv2d")
class SparseConv2D(Operator):
    """A convolution by a window of 1 by 1, or of 3 by 3 with a padding of 1. Each row of the BSR weight is a filter.

    Within a filter the channel varies fastest for NHWC, and slowest for NCHW. Blocks of rank 2 are one column wide.
    """

    layout: Literal["NHWC", "NCHW"] = "NHWC"
    kernel_size: Ints = (1, 1)

    @property
    def _order(self) -> Layout:
        return Layout("layout", self.layout, "CNHW")

    def infer(self, x: Operand, data: Operand, indices: Operand, indptr: Operand) -> TensorSpec:
        require(self.kernel_size in ((1, 1), (3, 3)), "kernel_size must be [1, 1] or [3, 3], not {}", self.kernel_size)
        _, *pixels = self._order.standard_shape(x)
        matrix = Compressed(data, indices, indptr, (2, 3))
        filters = checked_product([matrix.rows, matrix.height])
        return TensorSpec(self._order.stored((filters, *pixels)), common_dtype(x, data))

    def reference(self, x: Array, data: Array, indices: Array, indptr: Array) -> Array:
        x, side = self._order.standard_array(x), self.kernel_size[0]
        channels, images, height, width = x.shape
        taps = [x] * side**2  # an empty one may be too long to pad
        if x.size:
            padded = np.pad(x, [(0, 0)] * 2 + [(side // 2,) * 2] * 2)
            taps = [padded[..., top : top + height, left : left + width] for top, left in np.ndindex(side, side)]
        patches = np.stack(taps, int(self.layout == "NCHW")).reshape(len(taps) * channels, images * height * width)
        product = _product_array(data, indices, indptr, patches)
        return self._order.stored_array(product.reshape(len(product), *x.shape[1:]))

    def compute(self, out: Stored, x: Operand, data: Operand, indices: Operand, indptr: Operand) -> None:
        (channels, *pixels), side = self._order.standard(x.shape), self.kernel_size[0]

        def patch(row: Dim, pixel: Dim) -> Scalar:
            if self.layout == "NCHW":
                channel, *tap = unravel(row, (channels, side, side))
            else:
                *tap, channel = unravel(row, (side, side, channels))
            image, *centre = unravel(pixel, pixels)
            place = [at + offset - side // 2 for at, offset in zip(centre, tap, strict=True)] if side > 1 else centre
            is_inside = all_of((at >= 0) & (at < size) for at, size in zip(place, pixels[1:], strict=True))
            return choose(is_inside, x[self._order.stored((channel, image, *place))], const(0, x.dtype))

        def store(row: Dim, pixel: Dim, value: Scalar) -> None:
            out[self._order.stored((row, *unravel(pixel, pixels)))] = value

        shape = let(channels * side * side), checked_product(pixels)
        _write_product(Compressed(data, indices, indptr, (2, 3)), shape, patch, store)


@operator(relay="nn.sparse_add")
class SparseAdd(Operator):
    """A dense matrix plus one in CSR, which Python's function takes as `(data, indices, indptr)`."""

    starts_with_first = True

    def infer(self, dense: Operand, data: Operand, indices: Operand, indptr: Operand) -> TensorSpec:
        require_rank(dense, 2, "the dense matrix")
        rows = Compressed(data, indices, indptr).rows
        require(equal(rows, dense.shape[0]), "the sparse matrix has {} rows, and the dense {}", rows, dense.shape[0])
        return TensorSpec(dense.shape, common_dtype(dense, data))

    def reference(self, dense: Array, data: Array, indices: Array, indptr: Array) -> Array:
        rows, columns, values = listed_entries(data, indices, indptr, dense.shape[1])
        np.add.at(total := dense.copy(), (rows, columns), values)
        return total

    def compute(self, out: Stored, dense: Operand, data: Operand, indices: Operand, indptr: Operand) -> None:
        matrix, wide = Compressed(data, indices, indptr), working_dtype(out.dtype)
        matrix.check(dense.shape[1])
        start_with(out, dense)
        with loop(matrix.rows) as row, matrix.entries(row) as (entry, column):
            out[row, column] = cast(cast(out[row, column], wide) + cast(matrix.number(entry), wide), out.dtype)


@operator(relay="nn.sparse_transpose")
class SparseTranspose(Operator):
    """The data, indices and row pointers of the transpose of a square matrix in CSR. Unused entries become 0."""

    def infer(self, data: Operand, indices: Operand, indptr: Operand) -> tuple[TensorSpec, ...]:
        matrix = Compressed(data, indices, indptr)
        require_countable(matrix.rows - 1, indices.dtype)
        require_countable(matrix.count, indptr.dtype)
        return tuple(TensorSpec(each.shape, each.dtype) for each in (data, indices, indptr))

    def reference(self, data: Array, indices: Array, indptr: Array) -> tuple[Array, ...]:
        rows, columns, values = listed_entries(data, indices, indptr, len(indptr) - 1)
        order, unused = np.argsort(columns, kind="stable"), (0, len(data) - len(values))
        starts = np.searchsorted(columns[order], np.arange(len(indptr))).astype(indptr.dtype)
        return np.pad(values[order], unused), np.pad(rows[order], unused).astype(indices.dtype), starts

    def compute(self, out: tuple[Stored, ...], data: Operand, indices: Operand, indptr: Operand) -> None:
        """A counting sort of the entries by their columns."""
        matrix, free = Compressed(data, indices, indptr), allocate(indptr.shape, INDEX)
        matrix.check(matrix.rows)
        for vector in (*out, free):
            clear(vector)
        with loop(matrix.rows) as row, matrix.entries(row) as (_, column):
            free[column + 1] += 1
        with loop(matrix.rows) as column:
            free[column + 1] += free[column]
            out[2][column + 1] = cast(free[column + 1], indptr.dtype)
        with loop(matrix.rows) as row, matrix.entries(row) as (entry, column):
            place = let(free[column])
            out[0][place], out[1][place], free[column] = matrix.number(entry), cast(row, indices.dtype), place + 1


@written_out("nn.sparse_dense")
def _sparse_dense(call: Caller, dense_mat: Any, sparse_mat: Any, sparse_lhs: Any = False) -> Expr:
    operands = [expression(dense_mat, "dense_mat"), *parts_of(sparse_mat)]
    return call.apply("nn.sparse_dense", operands, sparse_lhs=sparse_lhs)


@written_out("nn.sparse_add")
def _sparse_add(call: Caller, dense_mat: Any, sparse_mat: Any) -> Expr:
    return call.apply("nn.sparse_add", [expression(dense_mat, "dense_mat"), *parts_of(sparse_mat)])


@written_out("nn.sparse_transpose")
def _sparse_transpose(call: Caller, x: Any) -> Results:
    return Results(call.apply("nn.sparse_transpose", parts_of(x)), 3)
