"""Small parts that the kernels of this folder share."""

from __future__ import annotations

from ...ir.dtypes import NUMBERS, working_dtype
from ...ir.loop_builder import Operand, Stored, allocate, grid, let
from ...ir.scalar import Dim, Scalar, Value, cast, primitive, select
from ..rules import Array, require_dtype
from ..sizes import only_element


def fill(out: Stored, value: Value) -> None:
    with grid(out.shape) as at:
        out[at] = value


def widened_array(x: Array) -> Array:
    return x.astype(working_dtype(x.dtype.name), copy=False)


def require_numbers(**operands: Operand) -> None:
    """Each operand is one number, of any rank and dtype."""
    for name, operand in operands.items():
        require_dtype(operand, NUMBERS)
        only_element(operand, name)


def number_in(operand: Operand, dtype: str) -> Scalar:
    """Of one that `require_numbers` has accepted."""
    return let(cast(operand[(0,) * operand.rank], dtype))


def unless_empty(x: Operand, size: Dim) -> Dim:
    """An empty tensor may have huge sizes, which must cost neither time nor memory."""
    return let(select(x.size > 0, size, 0))


def precise_exp(value: Scalar) -> Scalar:
    """It is rounded once, so that every executor gives the same box to the comparisons that follow."""
    return cast(primitive("exp", cast(value, "float64")), value.dtype)


def table_of(rows: list[list[float]], dtype: str) -> Stored:
    table = allocate((len(rows), len(rows[0])), dtype)
    for row, numbers in enumerate(rows):
        for column, number in enumerate(numbers):
            table[row, column] = number
    return table
