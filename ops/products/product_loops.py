"""Choose the loops for a product. With few rows or columns it is bound by memory, and packing would not pay."""

from __future__ import annotations

from ...ir.dtypes import BYTES
from ...ir.loop_builder import Variable, allocate, grid, is_one, let, loop, rolled_loop, shared_loop, when
from ...ir.scalar import Condition, Dim, Index, accumulate, cast, clamp, minimum, negate, product
from ...ir.vectors import VectorUnit, multiply_add, read, splat, sum_of_lanes, vector_unit
from .tiles import PLAIN, SWEPT_ROWS, Lines, Product, Strips, Tiling, divided_up, divides, extent, ravelled, unravelled

_DOT_ROWS, _DOT_COLUMNS = 4, 4  # sums that are in registers together
_DOT_BLOCK = 32  # columns in a task
_FEW_DOT_LINES = 8
_LEAST_RUN_FOR_A_COLUMN = 16  # of a packed operand, for dot products to beat tiles that are mostly empty
_SCALED_AT_ONCE = 8  # rows of the right operand that share each load and store of the totals
_SCALED_BLOCKS = (128, 1024)  # the least and the most columns in a task


def write_product(each: Product) -> None:
    unit, right = vector_unit(), each.right
    assert unit is not None
    if isinstance(right, Strips) and _wastes_tiles(each):
        return _write_dots(each, _unpacked(each, right), unit)
    is_thin: Condition = False
    if isinstance(right, Lines) and is_one(each.left.step) and is_one(right.step):
        most_rows = _FEW_DOT_LINES if isinstance(each.rows, int) else _DOT_ROWS
        is_thin = _has_few_columns(each) or let(each.rows <= most_rows)
        if is_thin is not False:
            with when(is_thin):
                _write_dots(each, right, unit)
    elif isinstance(right, Lines) and right.are_adjacent:
        is_thin = let(each.rows <= SWEPT_ROWS)
        if is_thin is not False:
            with when(is_thin):
                _write_scaled_rows(each, right)
    if is_thin is not True:
        with when(negate(is_thin)):
            Tiling(each, unit).write()


def write_thin_product(each: Product) -> None:
    """Whatever its rows, nothing is packed."""
    unit, right = vector_unit(), each.right
    assert unit is not None
    assert isinstance(right, Lines)
    _write_scaled_rows(each, right) if right.are_adjacent else _write_dots(each, right, unit)


def _has_few_columns(each: Product) -> bool:
    return isinstance(each.columns, int) and each.columns <= _DOT_COLUMNS


def _wastes_tiles(each: Product) -> bool:
    is_plain = each.arithmetic is PLAIN and is_one(each.left.step)
    is_deep = isinstance(each.run, int) and each.run >= _LEAST_RUN_FOR_A_COLUMN
    return _has_few_columns(each) and (each.columns > 0) is True and is_deep and is_plain


def _unpacked(each: Product, right: Strips) -> Lines:
    """The columns of a single strip."""
    *matrices, _, depth, _ = right.memory.shape
    columns = allocate((*matrices, each.columns, depth), each.dtype)
    with grid(columns.shape) as (*matrix, column, k):
        columns[*matrix, column, k] = cast(right.memory[*matrix, 0, k, column], each.dtype)

    def start(batch: Index, column: Dim) -> Dim:
        return ((ravelled(batch, each.batch) if matrices else 0) * each.columns + column) * depth

    return Lines(columns, start)


def _at_once(size: Dim, most: int, if_unknown: int) -> int:
    return divided_up(size, divided_up(size, most)) if isinstance(size, int) else if_unknown


def _write_dots(each: Product, right: Lines, unit: VectorUnit) -> None:
    """Both operands run along the depth, and so do the vectors. Rows and columns beyond the last repeat it."""
    most = _DOT_ROWS if unit.registers > 16 or is_one(each.columns) else _DOT_ROWS // 2
    height = _at_once(each.rows, most, most if each.shares_left else 1)  # a convolution has many rows
    width = 2 * _DOT_COLUMNS if height == 1 else _DOT_COLUMNS
    width = min(each.columns, width) if isinstance(each.columns, int) else width
    shape = [*each.batch, divided_up(each.columns, _DOT_BLOCK)]
    shape.insert(place := 0 if each.shares_left else len(shape), divided_up(each.rows, height))
    is_sweep = min(height, width) <= SWEPT_ROWS
    unit = unit.for_sweeps if is_sweep else unit
    with shared_loop(product(shape), each.work, is_sweep) as task:
        index = list(unravelled(task, tuple(shape)))
        first_row, first_column, batch = let(index.pop(place) * height), let(index.pop() * _DOT_BLOCK), tuple(index)
        totals, count = allocate([height, _DOT_BLOCK], each.dtype), extent(first_column, _DOT_BLOCK, each.columns)
        own, rows = each.at(batch), _starts(each.left, batch, first_row, height, each.rows)
        with rolled_loop(divided_up(count, width)) as group:
            columns = _starts(right, batch, first_column + group * width, width, each.columns)
            for (row, column), total in _dots(own, right, rows, columns, unit.bytes // BYTES[each.dtype]).items():
                totals[row, group * width + column] = sum_of_lanes(total.value)
        with rolled_loop(extent(first_row, height, each.rows)) as row:
            store = each.row_writer(batch, let(first_row + row))
            with loop(count) as column:
                store(let(first_column + column), totals[row, column])


def _starts(lines: Lines, batch: Index, first: Dim, count: int, whole: Dim) -> list[Dim]:
    numbers = [first + each if divides(count, whole) else minimum(first + each, whole - 1) for each in range(count)]
    return [let(lines.start(batch, let(number))) for number in numbers]


def _dots(
    each: Product, right: Lines, rows: list[Dim], columns: list[Dim], lanes: int
) -> dict[tuple[int, int], Variable]:
    zeros = splat(0, each.dtype, lanes)
    totals = {(row, column): Variable(zeros) for row in range(len(rows)) for column in range(len(columns))}

    def add(shift: Dim, depth: Dim, k: Dim, count: Dim | None = None) -> None:
        of_rows = [let(read(each.left.memory, start + shift + k, lanes, count)) for start in rows]
        of_columns = [let(read(right.memory, start + depth + k, lanes, count)) for start in columns]
        for (row, column), total in totals.items():
            total.value = multiply_add(of_rows[row], of_columns[column], total.value)

    whole, rest = let(each.run // lanes), let(each.run % lanes)
    with rolled_loop(each.segments) as segment:
        starts = let(each.segment_start(segment)), let(segment * each.run)
        with loop(whole) as vector:
            add(*starts, vector * lanes)
        with when(rest > 0):
            add(*starts, whole * lanes, rest)
    return totals


def _write_scaled_rows(each: Product, right: Lines) -> None:
    """The right operand runs along the columns, so a task adds up long pieces of its rows."""
    least, most = _SCALED_BLOCKS
    block = let(clamp(divided_up(each.columns, 2 * least) * least, least, most))
    shape = (*each.batch, divided_up(each.columns, block), each.rows)
    with shared_loop(product(shape), each.work, is_sweep=True) as task:
        index = unravelled(task, shape)
        batch, first, row = index[:-2], let(index[-2] * block), index[-1]
        totals, count = allocate([most], each.dtype), extent(first, block, each.columns)
        left_start, right_start = let(each.left.start(batch, row)), let(right.start(batch, first))
        with grid([count]) as at:
            totals[at] = 0
        grouped = let(each.run // _SCALED_AT_ONCE)
        for height, start, stop in ((_SCALED_AT_ONCE, 0, grouped), (1, grouped * _SCALED_AT_ONCE, each.run)):
            with loop(stop, start) as group:
                depths = [group * height + offset for offset in range(height)]
                factors = [let(read(each.left.memory, left_start + k * each.left.step)) for k in depths]
                with loop(count) as column:
                    total = totals[column]
                    for k, factor in zip(depths, factors, strict=True):
                        total = accumulate(total, factor, read(right.memory, right_start + k * right.step + column))
                    totals[column] = total
        store = each.row_writer(batch, row)
        with loop(count) as column:
            store(let(first + column), cast(totals[column], each.dtype))
