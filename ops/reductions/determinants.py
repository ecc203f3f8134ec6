"""The determinant of a matrix."""

from __future__ import annotations

import numpy as np

from ...ir.dtypes import FLOATS
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, let, loop, require, when
from ...ir.operator import Operator
from ...ir.scalar import Dim, Scalar, cast, equal, not_equal, primitive, select
from ..registry import operator
from ..rules import Array, require_dtype


@operator(relax="onnx.det(x)")
class Determinant(Operator):
    """Of each matrix in the last two axes, by elimination in float64."""

    def infer(self, x: Operand) -> TensorSpec:
        require_dtype(x, FLOATS)
        require(x.rank >= 2 and equal(*x.shape[-2:]), "the matrices must be square, but the shape is {}", x.shape)
        return TensorSpec(x.shape[:-2], x.dtype)

    def reference(self, x: Array) -> Array:
        result = np.linalg.det(x.astype("float64"))
        return np.where(np.isnan(x).any((-2, -1)), np.nan, result).astype(x.dtype)  # LAPACK may overlook one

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


def _pivot_row(matrix: Stored, step: Dim) -> Scalar:
    best = Variable(step)
    with loop(matrix.shape[0], step + 1) as row:
        is_larger = primitive("abs", matrix[row, step]) > primitive("abs", matrix[best.value, step])
        best.value = select(is_larger, row, best.value)
    return let(best.value)


def _exchange(matrix: Stored, step: Dim, row: Dim) -> None:
    with loop(matrix.shape[0], step) as column:
        matrix[step, column], matrix[row, column] = let(matrix[row, column]), let(matrix[step, column])


def _eliminate(matrix: Stored, step: Dim) -> None:
    size, pivot = matrix.shape[0], let(matrix[step, step])
    with when(not_equal(pivot, 0.0)), loop(size, step + 1) as row:
        multiple = let(matrix[row, step] / pivot)
        with loop(size, step + 1) as column:
            matrix[row, column] -= multiple * matrix[step, column]
