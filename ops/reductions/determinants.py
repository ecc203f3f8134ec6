"""The determinant and the inverse of a matrix.

The references eliminate as the kernels do. LAPACK would differ on which matrices are singular, and on infinities.
"""

from __future__ import annotations

import math

import numpy as np

from ...ir.dtypes import FLOATS
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, let, loop, require, when
from ...ir.operator import Operator
from ...ir.scalar import Dim, Scalar, cast, equal, not_equal, primitive, select
from ..derivatives import Term, call
from ..registry import operator
from ..rules import Array, require_dtype

_SINGULAR = "a singular matrix has no inverse"


@operator(relax="onnx.det(x)")
class Determinant(Operator):
    """Of each matrix in the last two axes, by elimination in float64."""

    def infer(self, x: Operand) -> TensorSpec:
        require_dtype(x, FLOATS)
        require(x.rank >= 2 and equal(*x.shape[-2:]), "the matrices must be square, but the shape is {}", x.shape)
        return TensorSpec(x.shape[:-2], x.dtype)

    def reference(self, x: Array) -> Array:
        signs = _make_triangular(matrices := _as_batch(x))
        result = (signs * matrices.diagonal(0, 1, 2).prod(1) + 0.0).reshape(x.shape[:-2])
        return np.where(np.isnan(x).any((-2, -1)), np.nan, result).astype(x.dtype)

    def compute(self, out: Stored, x: Operand) -> None:
        matrix = allocate([x.shape[-1]] * 2, "float64")
        with grid(out.shape) as item:
            result = Variable(1.0)
            with grid(matrix.shape) as at:
                matrix[at] = value = let(cast(x[*item, *at], "float64"))
                result.value = select(equal(value, value), result.value, value)
            with loop(matrix.shape[0]) as step:
                with when(not_equal(row := _pivot_row(matrix, step), step)):
                    _exchange(matrix, step, row)
                    result.value = -result.value
                result.value *= matrix[step, step]
                _eliminate(matrix, step)
            out[item] = cast(result.value + 0.0, out.dtype)  # which turns -0.0 into 0.0

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        """It fails for a singular matrix."""
        return ((gradient * result).with_axes([-2, -1]) * _transposed(call("matrix_inverse", x)),)


@operator(relay="matrix_inverse")
class Inverse(Operator):
    """Of each matrix in the last two axes, by elimination in float64. It fails for a singular one."""

    def infer(self, x: Operand) -> TensorSpec:
        Determinant().infer(x)
        return TensorSpec(x.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        size, given = x.shape[-1], _as_batch(x)
        _make_triangular(both := np.concatenate([given, np.broadcast_to(np.eye(size), given.shape)], 2))
        left, right = both[..., :size], both[..., size:]
        require(bool(np.all(left.diagonal(0, 1, 2) != 0)), _SINGULAR)
        for row in reversed(range(size)):
            right[:, row] -= (left[:, row, row + 1 :, None] * right[:, row + 1 :]).sum(1)
            right[:, row] /= left[:, row, row, None]
        return right.reshape(x.shape).astype(x.dtype)

    def compute(self, out: Stored, x: Operand) -> None:
        size = x.shape[-1]
        matrix = allocate([size, let(2 * size)], "float64")  # with the identity beside it
        with grid(out.shape[:-2]) as item:
            with grid((size, size)) as (row, column):
                matrix[row, column] = cast(x[*item, row, column], "float64")
                matrix[row, size + column] = cast(equal(row, column), "float64")
            with loop(size) as step:
                _exchange(matrix, step, _pivot_row(matrix, step))
                require(not_equal(matrix[step, step], 0.0), _SINGULAR)
                _eliminate(matrix, step)
            _substitute_back(matrix)
            with grid((size, size)) as (row, column):
                out[*item, row, column] = cast(matrix[row, size + column], out.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        transposed = _transposed(result)
        return (-call("relax.matmul", call("relax.matmul", transposed, gradient), transposed),)


def _transposed(x: Term) -> Term:
    return call("transpose", x, axes=[*range(x.rank - 2), -1, -2])


def _as_batch(x: Array) -> Array:
    return x.astype("float64").reshape(math.prod(x.shape[:-2]), *x.shape[-2:])


def _make_triangular(matrices: Array) -> Array:
    """In place, but for what lies below the diagonal. Gives the sign by which each determinant has changed."""
    items, signs = np.arange(len(matrices)), np.ones(len(matrices))
    for step in range(matrices.shape[1]):
        rest = matrices[:, step:, step:]
        sizes = abs(rest[:, :, 0])
        rows = np.where(sizes > sizes[:, :1], sizes, 0).argmax(1)  # so a NaN neither wins nor loses
        rest[items, rows], rest[:, 0] = rest[:, 0].copy(), rest[items, rows]
        signs[rows != 0] *= -1
        pivots = rest[:, :1, :1]
        rest[:, 1:, 1:] -= np.where(pivots != 0, rest[:, 1:, :1] / pivots * rest[:, :1, 1:], 0)
    return signs


def _substitute_back(matrix: Stored) -> None:
    """Solve for the right half, given a left half that is triangular."""
    size, width = matrix.shape
    with loop(size) as from_end:
        row = let(size - 1 - from_end)
        with loop(size, row + 1) as later, loop(width, size) as column:
            matrix[row, column] -= matrix[row, later] * matrix[later, column]
        with loop(width, size) as column:
            matrix[row, column] /= matrix[row, row]


def _pivot_row(matrix: Stored, step: Dim) -> Scalar:
    best = Variable(step)
    with loop(matrix.shape[0], step + 1) as row:
        is_larger = primitive("fabs", matrix[row, step]) > primitive("fabs", matrix[best.value, step])
        best.value = select(is_larger, row, best.value)
    return let(best.value)


def _exchange(matrix: Stored, step: Dim, row: Dim) -> None:
    with loop(matrix.shape[1], step) as column:
        matrix[step, column], matrix[row, column] = let(matrix[row, column]), let(matrix[step, column])


def _eliminate(matrix: Stored, step: Dim) -> None:
    size, pivot = matrix.shape[0], let(matrix[step, step])
    with when(not_equal(pivot, 0.0)), loop(size, step + 1) as row:
        multiple = let(matrix[row, step] / pivot)
        with loop(matrix.shape[1], step + 1) as column:
            matrix[row, column] -= multiple * matrix[step, column]
