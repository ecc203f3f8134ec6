"""The loops of a transpose that changes the last axis. Done by elements, its loads or its stores would jump."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.loop_builder import Operand, Stored, allocate, let, loop, rolled_loop, shared_loop
from ...ir.scalar import Dim, minimum, product
from ...ir.vectors import read, transposed, vector_unit, write
from ..indices import unflattened
from ..rules import replaced

_DTYPES = ("float32", "int32")
_SQUARE = 8  # the side of what is transposed in registers
_BLOCK = 64  # and of what is transposed in the first-level cache
_LEAST_ELEMENTS = 4096


def suits_blocks(x: Operand, order: Sequence[int]) -> bool:
    if vector_unit() is None or x.dtype not in _DTYPES or x.rank < 2 or order[-1] == x.rank - 1:
        return False
    bounds = (x.shape[-1], _SQUARE // 2), (x.shape[order[-1]], _SQUARE), (x.size, _LEAST_ELEMENTS)
    return not any(isinstance(size, int) and size < least for size, least in bounds)


def write_in_blocks(out: Stored, x: Operand, order: Sequence[int]) -> None:
    """Plain loops fill a block and empty it, so the operand may be computed on demand."""
    across = order.index(x.rank - 1)  # the axis of the result along which the operand's elements adjoin
    cut = across, x.rank - 1
    counts = tuple(_divided_up(size, _BLOCK) if axis in cut else size for axis, size in enumerate(out.shape))
    with shared_loop(product(counts), 2 * out.size) as block:
        at = tuple(map(let, unflattened(block, counts)))
        top, left = let(at[across] * _BLOCK), let(at[-1] * _BLOCK)
        height, width = _extent(top, out.shape[across]), _extent(left, out.shape[-1])
        columns, rows = [allocate((_BLOCK, _BLOCK), x.dtype) for _ in range(2)]
        with rolled_loop(width) as column, loop(height) as row:
            target = (*replaced(at, across, top + row)[:-1], left + column)
            columns[column, row] = x[[target[order.index(axis)] for axis in range(x.rank)]]
        _transpose_squares(rows, columns, height, width)
        with rolled_loop(height) as row, loop(width) as column:
            out[*replaced(at, across, top + row)[:-1], left + column] = rows[row, column]


def _divided_up(size: Dim, part: int) -> Dim:
    return let((size + (part - 1)) // part)


def _extent(first: Dim, size: Dim) -> Dim:
    if isinstance(size, int) and (size <= _BLOCK or size % _BLOCK == 0):
        return min(size, _BLOCK)
    return let(minimum(size - first, _BLOCK))


def _transpose_squares(rows: Stored, columns: Stored, height: Dim, width: Dim) -> None:
    """What a last square holds beyond the sizes is moved too, and never stored."""
    with rolled_loop(_divided_up(height, _SQUARE)) as i, rolled_loop(_divided_up(width, _SQUARE)) as j:
        source, target = let((j * _BLOCK + i) * _SQUARE), let((i * _BLOCK + j) * _SQUARE)
        for k, line in enumerate(transposed([read(columns, source + k * _BLOCK, _SQUARE) for k in range(_SQUARE)])):
            write(rows, target + k * _BLOCK, line)
