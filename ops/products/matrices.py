"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, NUMBERS, working_dtype
from ...ir.expr import Expr
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, let, loop, require, room_of
from ...ir.operator import Batching, Operator
from ...ir.scalar import Dim, Index, Scalar, Value, accumulate, cast, equal, product
from ..attributes import BoxedInt, DType
from ..derivatives import RowProducts, Term, call
from ..registry import operator
from ..rules import Array, Shape, broadcast_shapes, cast_array, common_dtype, require_dtype, require_rank
from ..shapes.broadcasting import require_stretches
from ..usage import Usage
from ..views import with_unit_axis
from .product_loops import write_product
from .tiles import Lines, Product, Strips, in_memory, packed_lines, ravelled, unravelled, uses_tiles

_COLUMNS_AT_ONCE = 4  # dot products that share each load of the left row
_LEAST_COLUMNS_FOR_PACKED_ROWS = 128
_ROWS_AT_ONCE = 4  # rows of the right matrix that share each load and store of the totals


def dot_products(
    left: Callable[[Dim], Scalar], right: Callable[[Dim, Dim], Scalar], columns: Dim, depth: Dim, dtype: str
) -> Iterator[tuple[Dim, Scalar]]:
    """Write the sums of `left(k) * right(column, k)`. Yields each column and its sum where it is to be stored."""
    wide = working_dtype(dtype)
    grouped = let(columns // _COLUMNS_AT_ONCE)
    for width, start, stop in ((_COLUMNS_AT_ONCE, 0, grouped), (1, grouped * _COLUMNS_AT_ONCE, columns)):
        with loop(stop, start) as group:
            totals = [(group * width + offset, Variable(0, wide)) for offset in range(width)]
            with loop(depth) as k:
                shared = let(cast(cast(left(k), dtype), wide))
                for column, total in totals:
                    total.value = accumulate(total.value, shared, cast(cast(right(column, k), dtype), wide))
            for column, total in totals:
                yield column, cast(total.value, dtype)


def add_scaled_rows(
    totals: Stored, left: Callable[[Dim], Scalar], right: Callable[[Dim, Dim], Scalar], depth: Dim, dtype: str
) -> None:
    """The same sums as `dot_products`, for a right matrix in which the columns are adjacent."""
    with grid(totals.shape) as at:
        totals[at] = 0
    grouped = let(depth // _ROWS_AT_ONCE)
    for height, start, stop in ((_ROWS_AT_ONCE, 0, grouped), (1, grouped * _ROWS_AT_ONCE, depth)):
        with loop(stop, start) as group:
            rows = [group * height + offset for offset in range(height)]
            factors = [let(cast(cast(left(k), dtype), totals.dtype)) for k in rows]
            with loop(totals.shape[0]) as column:
                total = totals[column]
                for k, factor in zip(rows, factors, strict=True):
                    total = accumulate(total, factor, cast(cast(right(column, k), dtype), totals.dtype))
                totals[column] = total


def matmul_arrays(a: Array, b: Array, dtype: str) -> Array:
    """The reference product, with both operands first cast to the result's dtype."""
    wide = "float64" if dtype in FLOATS else working_dtype(dtype)
    return np.matmul(cast_array(a, dtype).astype(wide), cast_array(b, dtype).astype(wide)).astype(dtype)


def _swapped(entries: Index, is_transposed: bool) -> Index:
    return (*entries[:-2], entries[-1], entries[-2]) if is_transposed else entries


def _transposed(x: Term, is_transposed: bool = True) -> Term:
    return call("transpose", x, axes=_swapped(tuple(range(x.rank)), True)) if is_transposed else x


def _rows(x: Term) -> Term:
    if x.rank <= 2:
        return x.with_axes(range(2 - x.rank))
    return x.reshaped([math.prod(x.dims[:-1]), x.dims[-1]])


def _in_dtype_of(operand: Term, gradient: Term | RowProducts, dtype: str) -> Term | RowProducts:
    if operand.dtype == dtype:
        return gradient
    return (gradient.whole() if isinstance(gradient, RowProducts) else gradient).cast(operand.dtype)


def _by_vector(gradient: Term, a: Term, vector: Term) -> tuple[Term | RowProducts, Term]:
    """The gradients of `a @ vector`."""
    if a.rank == 1:
        return gradient * vector, gradient * a
    if a.rank == 2:
        return RowProducts(_rows(gradient), _rows(vector)), call("relax.matmul", gradient, a)
    return gradient.with_axes([-1]) * vector, call("relax.matmul", call("relax.flatten", gradient), _rows(a))


def _by_weight(gradient: Term, a: Term, weight: Term, is_transposed: bool) -> tuple[Term, RowProducts]:
    if is_transposed:
        return call("relax.matmul", gradient, weight), RowProducts(_rows(gradient), _rows(a))
    return call("nn.dense", gradient, weight), RowProducts(_rows(a), _rows(gradient))


def _batched(a: Term, b: Term, transpose_a: bool, transpose_b: bool) -> Term:
    if a.rank == b.rank == 3:
        return call("nn.batch_matmul", a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return call("relax.matmul", _transposed(a, transpose_a), _transposed(b, transpose_b))


def _by_batch(gradient: Term, a: Term, b: Term, is_transposed: bool) -> tuple[Term, Term]:
    rows, gradient = (a, gradient) if a.rank > 1 else (_rows(a), gradient.with_axes([-2]))
    by_b = _batched(gradient, rows, True, False) if is_transposed else _batched(rows, gradient, True, False)
    return _batched(gradient, b, False, not is_transposed).summed_to(a), by_b.summed_to(b)


class MatrixProduct(Operator):
    """Multiplies the matrices in the last two axes. The axes before them broadcast."""

    writes_once = has_weight = True
    out_dtype: DType | None = None

    @property
    def transposes(self) -> tuple[bool, bool]:
        raise NotImplementedError

    def batching(self, *ranks: int) -> Batching | None:
        if ranks[:2] == (2, 1) and self.transposes == (False, False):
            return Batching(1, by_columns=True)
        is_fit = ranks[1] == 2 and not self.transposes[0] and ranks[2:] in ((), (1,))
        return Batching(0, by_columns=self.transposes[1]) if is_fit else None

    def product_shape(self, a: Operand, b: Operand) -> Shape:
        left, right = _swapped(a.shape, self.transposes[0]), _swapped(b.shape, self.transposes[1])
        require(equal(left[-1], right[-2]), "data of shape {} does not fit a weight of shape {}", a.shape, b.shape)
        batch = broadcast_shapes(left[:-2], right[:-2]) if right[:-2] else left[:-2]
        return (*batch, *left[-2:-1], right[-1])

    def result_dtype(self, a: Operand, b: Operand) -> str:
        require_dtype(a, NUMBERS)
        dtype = self.out_dtype or common_dtype(a, b)
        require(dtype in NUMBERS, "out_dtype must be a number, not {}", dtype)
        return dtype

    def reference(self, x: Array, weight: Array) -> Array:
        a, b = (np.swapaxes(m, -1, -2) if swap else m for m, swap in zip((x, weight), self.transposes, strict=True))
        return matmul_arrays(a, b, self.out_dtype or x.dtype.name)

    def compute(self, out: Stored, a: Operand, b: Operand) -> None:
        transpose_a, transpose_b = self.transposes
        depth = _swapped(a.shape, transpose_a)[-1]
        if not uses_tiles((*out.shape, depth), out.dtype):
            return self._write_plain_loops(out, a, b)
        right = lines_of(in_memory(b, out.dtype), runs_down=not transpose_b)
        if b.rank <= 2 and not transpose_a:
            return write_rows_times(out, a, right)
        left = lines_of(in_memory(a, out.dtype), runs_down=transpose_a)
        columns = out.shape[-1]
        if transpose_a and a.rank == 2 and not (isinstance(columns, int) and columns < _LEAST_COLUMNS_FOR_PACKED_ROWS):
            left = packed_lines(left, out.shape[-2], depth)

        def row_writer(batch: Index, row: Dim) -> Callable[[Dim, Scalar], None]:
            return lambda column, total: out.__setitem__((*batch, row, column), cast(total, out.dtype))

        write_product(Product(out.shape[:-2], out.shape[-2], out.shape[-1], depth, left, right, row_writer))

    def _write_plain_loops(self, out: Stored, a: Operand, b: Operand) -> None:
        transpose_a, transpose_b = self.transposes
        columns, depth = out.shape[-1], _swapped(a.shape, transpose_a)[-1]
        totals = None if transpose_b else allocate((columns,), working_dtype(out.dtype))
        with grid(out.shape[:-1]) as row:

            def left(k: Dim) -> Scalar:
                return _in_batch(a, _swapped((*row, k), transpose_a))

            def right(column: Dim, k: Dim) -> Scalar:
                return _in_batch(b, _swapped((*row[:-1], k, column), transpose_b))

            if totals is None:
                for column, total in dot_products(left, right, columns, depth, out.dtype):
                    out[*row, column] = total
            else:
                add_scaled_rows(totals, left, right, depth, out.dtype)
                with loop(columns) as column:
                    out[*row, column] = cast(totals[column], out.dtype)

    def in_relax(self, use: Usage, a: Expr, b: Expr) -> Expr | None:
        if use.rank_of(a) < 2 or use.result.dtype != use.type_of(a).dtype:
            return None
        operands = [
            use.call("permute_dims", x, _swapped(tuple(range(use.rank_of(x))), True)) if is_transposed else x
            for x, is_transposed in zip((a, b), self.transposes, strict=True)
        ]
        return use.call("matmul", *operands)

    def pullback(self, gradient: Term, result: Term, a: Term, b: Term) -> tuple[Any, ...]:
        (transpose_a, transpose_b), dtype = self.transposes, gradient.dtype
        left, right = _transposed(a.cast(dtype), transpose_a), b.cast(dtype)
        if b.rank == 1:
            by_a, by_b = _by_vector(gradient, left, right)
        else:
            by_a, by_b = (_by_weight if b.rank == 2 else _by_batch)(gradient, left, right, transpose_b)
            by_a = _transposed(by_a, transpose_a)
        return _in_dtype_of(a, by_a, dtype), _in_dtype_of(b, by_b, dtype)


def lines_of(x: Stored, runs_down: bool) -> Lines:
    """The rows of the matrices in `x`, or else their columns."""
    room = room_of(x)
    *leading, height, width = room.shape

    def start(batch: Index, line: Dim) -> Dim:
        matrix = ravelled(Operand(x.shape[:-2], x.dtype).stretched(batch), tuple(leading))
        return matrix * height * width + line if runs_down else (matrix * height + line) * width

    return Lines(room, start, width if runs_down else 1, are_adjacent=runs_down)


def write_rows_times(out: Stored, x: Operand, right: Lines | Strips) -> None:
    """All the leading axes of `x` count as rows, since they meet the same matrix."""
    leading, depth = out.shape[:-1], x.shape[-1]

    def row_writer(batch: Index, row: Dim) -> Callable[[Dim, Scalar], None]:
        at = unravelled(row, leading)
        return lambda column, total: out.__setitem__((*at, column), cast(total, out.dtype))

    left = Lines(in_memory(x, out.dtype), lambda batch, row: row * depth)
    write_product(Product((), let(product(leading)), out.shape[-1], depth, left, right, row_writer))


def _in_batch(x: Operand, at: Index) -> Scalar:
    """Like `x.broadcast(at)`, but the matrix axes never stretch, so their strides stay known."""
    own = at[len(at) - x.rank :]
    batch = [index * cast(size > 1, INDEX) for index, size in zip(own[:-2], x.shape[:-2], strict=True)]
    return x[*batch, *own[-2:]]


class WeightProduct(MatrixProduct):
    """Data of any rank times one matrix, which has `units` columns if that is given."""

    units: BoxedInt | None = None
    implied_attributes = ("units",)

    def infer(self, x: Operand, weight: Operand) -> TensorSpec:
        least = 1 + self.transposes[0]
        require(x.rank >= least, "the data must have rank {} or more", least)
        require_rank(weight, 2, "the weight")
        dtype, (*rows, units) = self.result_dtype(x, weight), self.product_shape(x, weight)
        if self.units is not None:
            require(equal(units, self.units), "units is {}, but the weight has shape {}", self.units, weight.shape)
            units = self.units
        return TensorSpec((*rows, units), dtype)

    def deduce(self, x: Operand | None, weight: Operand | None) -> dict[int, TensorSpec]:
        transpose_a, transpose_b = self.transposes
        if x is None or x.rank <= transpose_a or self.units is None or self.units < 0:
            return {}
        return {1: TensorSpec(_swapped((_swapped(x.shape, transpose_a)[-1], self.units), transpose_b), x.dtype)}


@operator(relay="nn.dense(data, weight, units=None, out_dtype='')")
class Dense(WeightProduct):
    """`x` times the transpose of `weight`."""

    @property
    def transposes(self) -> tuple[bool, bool]:
        return False, True


class Transposable(MatrixProduct):
    transpose_a: bool = False
    transpose_b: bool = False

    @property
    def transposes(self) -> tuple[bool, bool]:
        return self.transpose_a, self.transpose_b


@operator(relay="nn.matmul(tensor_a, tensor_b, units=None, out_dtype='', transpose_a=False, transpose_b=False)")
class Matmul(Transposable, WeightProduct):
    """`x` times the matrix `weight`, either of which may be transposed first."""


@operator(relay="nn.batch_matmul(tensor_a, tensor_b, out_dtype='', transpose_a=False, transpose_b=True)")
class BatchMatmul(Transposable):
    """One matrix product for each position along the first axis, where a size of 1 broadcasts."""

    def infer(self, x: Operand, weight: Operand) -> TensorSpec:
        require_rank(x, 3, "the data")
        require_rank(weight, 3, "the weight")
        return TensorSpec(self.product_shape(x, weight), self.result_dtype(x, weight))


@operator(relax="matmul(x1, x2, out_dtype=None)")
class NumpyMatmul(MatrixProduct):
    """As in NumPy: the axes before the last two broadcast, and a vector is a row on the left, a column on the right."""

    @property
    def transposes(self) -> tuple[bool, bool]:
        return False, False

    def infer(self, a: Operand, b: Operand) -> TensorSpec:
        require(a.rank > 0 and b.rank > 0, "a scalar is no matrix: the shapes are {} and {}", a.shape, b.shape)
        depth = _swapped(b.shape, b.rank > 1 and not self.transposes[1])[-1]
        require(equal(a.shape[-1], depth), "the shapes {} and {} do not fit a matrix product", a.shape, b.shape)
        columns = _swapped(b.shape, self.transposes[1])[-1:] if b.rank > 1 else ()
        shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)
        return TensorSpec(shape, self.result_dtype(a, b))

    def compute(self, out: Stored, a: Operand, b: Operand) -> None:
        of_matrices = Transposable(transpose_b=self.transposes[1] or b.rank == 1)
        if b.rank == 1:
            b, out = with_unit_axis(b, 0), with_unit_axis(out, out.rank)
        if a.rank == 1:
            a, out = with_unit_axis(a, 0), with_unit_axis(out, out.rank - 1)
        of_matrices.compute(out, a, b)

    def in_relay(self, use: Usage, a: Expr, b: Expr) -> Expr | None:
        if use.rank_of(b) == 2:
            return use.call("nn.matmul", a, b, out_dtype=self.out_dtype)
        if use.rank_of(a) == use.rank_of(b) == 3:
            return use.call("nn.batch_matmul", a, b, out_dtype=self.out_dtype, transpose_b=False)
        return None


@operator(relax="linear(data, weight, bias=None, out_dtype=None)")
class Linear(NumpyMatmul):
    """`data` times the transpose of `weight`, plus `bias`. It is one operator, where TVM makes three."""

    @property
    def transposes(self) -> tuple[bool, bool]:
        return False, True

    def infer(self, a: Operand, b: Operand, bias: Operand | None = None) -> TensorSpec:
        require(b.rank <= 2, "the weight must be a matrix or a vector, but its shape is {}", b.shape)
        result = super().infer(a, b)
        if bias is not None:
            common_dtype(result, bias)
            require_stretches(bias.shape, result.shape)
        return result

    def reference(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        result = matmul_arrays(x, weight.T, self.out_dtype or x.dtype.name)
        return result if bias is None else result + bias

    def compute(self, out: Stored, a: Operand, b: Operand, bias: Operand | None = None) -> None:
        super().compute(out if bias is None else _WithBias(out, bias), a, b)

    def in_relay(self, use: Usage, a: Expr, b: Expr, bias: Expr | None = None) -> Expr | None:
        if use.rank_of(b) != 2:
            return None
        result = use.call("nn.dense", a, b, out_dtype=self.out_dtype)
        return result if bias is None else use.call("add", result, bias)

    def spelt_out(self, use: Usage, a: Expr, b: Expr, bias: Expr | None = None) -> Expr:
        result = use.call("matmul", a, use.call("permute_dims", b), self.out_dtype)
        return result if bias is None else use.call("add", result, bias)

    def pullback(self, gradient: Term, result: Term, a: Term, b: Term, bias: Term | None = None) -> tuple[Any, ...]:
        return *super().pullback(gradient, result, a, b), bias and gradient.summed_to(bias)


class _WithBias(Stored):
    """Adds the bias to what is stored."""

    def __init__(self, out: Stored, bias: Operand) -> None:
        super().__init__(out.shape, out.dtype)
        self._out, self._bias = out, bias

    def __setitem__(self, at: Sequence[Dim] | Dim, value: Value) -> None:
        at, wide = self._full_index(at), working_dtype(self.dtype)
        self._out[at] = cast(cast(value, wide) + cast(self._bias.broadcast(at), wide), self.dtype)


@operator(relax="outer(x1, x2)")
class Outer(Operator):
    """The product of each element of one vector with each of another."""

    def infer(self, a: Operand, b: Operand) -> TensorSpec:
        for vector in (a, b):
            require_rank(vector, 1, "each operand")
            require_dtype(vector, NUMBERS)
        return TensorSpec(a.shape + b.shape, common_dtype(a, b))

    def reference(self, a: Array, b: Array) -> Array:
        return np.outer(a, b)

    def element(self, at: Index, a: Operand, b: Operand) -> Scalar:
        wide = working_dtype(a.dtype)
        return cast(cast(a[at[0]], wide) * cast(b[at[1]], wide), a.dtype)

    def pullback(self, gradient: Term, result: Term, a: Term, b: Term) -> tuple[Term, Term]:
        return call("relax.matmul", gradient, b), call("relax.matmul", a, gradient)
