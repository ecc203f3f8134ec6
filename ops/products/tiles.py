"""Sums of products in tiles of vector registers: the core of matrix products, convolutions and attention.

The right operand is laid out in strips, each a cache line wide and as long as the sums are deep. A task takes a panel
of a few strips and a block of rows, and goes through the depth in chunks that stay in the second-level cache. A tile
multiplies a few elements of the left operand, read where they lie, with the vectors of one line of each strip.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...base.arrays import LINE_BYTES
from ...base.errors import known_as
from ...ir.dtypes import BYTES, NARROW_FLOATS, working_dtype
from ...ir.loop_builder import (
    Operand,
    Stored,
    Variable,
    allocate,
    grid,
    is_one,
    let,
    loop,
    rolled_loop,
    shared_loop,
    when,
)
from ...ir.scalar import Condition, Dim, Index, Scalar, cast, choose, clamp, equal, maximum, minimum, negate, product
from ...ir.vectors import VectorUnit, converted, multiply_add, prefetch, read, splat, transposed, vector_unit, write
from ..rules import Shape

TILED_DTYPES = ("float32", "float64", "int32")
_LEAST_TILED_WORK = 2048  # products; below this, plain loops are as fast and compile sooner
SWEPT_ROWS = 2  # with no more, the time goes to fetching the right operand
_PANEL_STRIPS = 4
_MAX_TILE_ROWS = 8  # each takes a register for its address
_LOW_HEIGHTS = (4, 2, 1)  # for the last rows of an unknown number, which is often a power of two
_CHUNK_DEPTH = 1024  # 256 KiB of a panel
_STREAMED_CHUNK_DEPTH = 512  # leaves room for the next chunk, which is fetched meanwhile
_MAX_BLOCK_TILES = 96  # whose totals wait between two chunks
_WANTED_TASKS = 16
_LEAST_BLOCK_TILES = 8
_LEAST_PACKING_BLOCK_TILES = 40  # over which the packing of a panel pays off
_CACHED_BYTES = 1 << 19  # of a right operand that can stay in the cache whole
_PREFETCHED_ROWS = 16  # of a right operand that is being packed


@dataclass(frozen=True)
class Lines:
    """The rows of a left operand, or the columns of a right one."""

    memory: Stored
    start: Callable[[Index, Dim], Dim]  # the offset of a line, by its position in the batch and its number
    step: Dim = 1  # between the elements of a line
    are_adjacent: bool = False  # each starts one element after the last


@dataclass(frozen=True)
class Strips:
    """A right operand that is packed already. Its axes are those of the batch or none, strip, depth and lane."""

    memory: Stored


class Arithmetic:
    """How a line of strips meets the left operand. Narrower strips are widened as they are read."""

    depth = 1  # elements of a row that one line meets
    parts = 1  # of a line, which are multiplied in turn
    spare_registers = 0  # that a multiply-add needs, beside its operands

    def sums_for(self, left: str) -> str:
        return left

    def factor(self, strips: Stored, offset: Dim, lanes: int, part: int, dtype: str) -> Scalar:
        return converted(read(strips, offset, lanes), dtype)

    def element(self, left: Stored, offset: Dim, part: int) -> Scalar:
        return read(left, offset)

    def multiply_add(self, element: Scalar, factor: Scalar, total: Scalar) -> Scalar:
        return multiply_add(element, factor, total)


PLAIN = Arithmetic()


@dataclass(frozen=True)
class Product:
    """A row is made of `segments` runs of elements, as a convolution's window is. Tiles need `Strips` for several."""

    batch: Shape
    rows: Dim
    columns: Dim
    run: Dim
    left: Lines
    right: Lines | Strips
    row_writer: Callable[[Index, Dim], Callable[[Dim, Scalar], None]]  # what stores a column's sum in this row
    segments: Dim = 1
    segment_start: Callable[[Dim], Dim] = lambda segment: 0
    arithmetic: Arithmetic = PLAIN
    # For a position in the batch that may have fewer segments: how many, and where they start.
    own_segments: Callable[[Index], tuple[Dim, Callable[[Dim], Dim]]] | None = None
    shares_left: bool = False  # whether the whole batch reads the same memory for a row, as a convolution's groups do

    @property
    def dtype(self) -> str:
        return self.arithmetic.sums_for(self.left.memory.dtype)

    def at(self, batch: Index) -> Product:
        """With the segments of this position in the batch."""
        if self.own_segments is None:
            return self
        segments, segment_start = self.own_segments(batch)
        return replace(self, segments=segments, segment_start=segment_start)

    @property
    def work(self) -> Dim:
        """As `shared_loop` counts it. Fetching the right operand takes as long as some rows do."""
        return product(self.batch) * self.columns * self.run * self.segments * (self.rows + 16) // 8


def strip_width(dtype: str) -> int:
    return LINE_BYTES // BYTES[working_dtype(dtype)]


def strip_dtypes(data: str) -> tuple[str, ...]:
    """Of the packed weights that can meet such data."""
    return (data, *NARROW_FLOATS) if data == "float32" else (data,) if working_dtype(data) in TILED_DTYPES else ()


def divided_up(count: Dim, size: Dim) -> Any:
    return let((count + (size - 1)) // size)


def is_worth_tiling(sizes: Sequence[object], dtype: str) -> bool:
    """`sizes` multiply to the number of products."""
    known = [size for size in sizes if isinstance(size, int)]
    return working_dtype(dtype) in TILED_DTYPES and product(known) >= (
        _LEAST_TILED_WORK if len(known) == len(sizes) else 1
    )


def uses_tiles(sizes: Sequence[Dim], dtype: str) -> bool:
    return vector_unit() is not None and is_worth_tiling(sizes, dtype)


def in_memory(x: Operand, dtype: str) -> Stored:
    """`x` in a buffer of its own, cast to `dtype` and from there to the working dtype."""
    if type(x) is Stored and x.dtype == dtype == working_dtype(dtype):
        return x
    copy = allocate(x.shape, working_dtype(dtype))
    with grid(x.shape) as at:
        copy[at] = cast(cast(x[at], dtype), copy.dtype)
    return copy


def unravelled(flat: Dim, shape: Shape) -> Index:
    """Divides without signs, which takes fewer instructions, and not at all within the first of an open number."""
    index: list[Dim] = []
    for axis in reversed(range(len(shape))):
        if is_one(shape[axis]):
            index.append(0)
        elif all(map(is_one, shape[:axis])):
            index.append(flat)
        else:
            dtype = "uint64" if vector_unit() else "int64"  # TVM's simplifier fails on some unsigned differences
            whole, size = cast(flat, dtype), cast(shape[axis], dtype)
            may_skip = axis == 1 and isinstance(shape[0], Scalar) and isinstance(shape[1], Scalar)
            quotient = let(choose(may_skip and whole < size, 0, whole // size))
            index.append(let(cast(whole - quotient * size, "int64")))
            flat = let(cast(quotient, "int64"))
    return tuple(reversed(index))


def ravelled(index: Index, shape: Shape) -> Dim:
    flat: Dim = 0
    for position, size in zip(index, shape, strict=True):
        flat = flat * size + position
    return flat


def divides(part: Dim, whole: Dim) -> bool:
    """Whether that is known to be so."""
    return isinstance(part, int) and isinstance(whole, int) and whole % part == 0


def extent(first: Dim, size: Dim, whole: Dim) -> Dim:
    """Of the part of `whole` that starts at `first`, a multiple of `size`."""
    return size if divides(size, whole) else let(minimum(whole - first, size))


def panel_strips(strips: Dim) -> int:
    """The last panel is filled up with repeats. A narrow tile loads more for each product."""
    if not isinstance(strips, int):
        return _PANEL_STRIPS
    return min(range(_PANEL_STRIPS, 0, -1), key=lambda count: divided_up(strips, count) * (count + 0.5))


@dataclass(frozen=True)
class _Chunk:
    """A range of the segments, and the same range of each one's run."""

    first_segment: Dim
    segments: Dim
    first: Dim
    length: Dim
    is_first: Condition
    is_last: Condition


class Tiling:
    def __init__(self, product: Product, unit: VectorUnit) -> None:
        self.product, self.is_packed = product, isinstance(product.right, Strips)
        self.is_sweep = isinstance(product.rows, int) and product.rows <= SWEPT_ROWS
        unit = unit.for_sweeps if self.is_sweep else unit
        self.width, self.lanes = strip_width(product.dtype), unit.bytes // BYTES[product.dtype]
        self.strips, self.depth = divided_up(product.columns, self.width), let(product.segments * product.run)
        self.panel_strips = panel_strips(self.strips)
        self.panel_width, self.panels = self.panel_strips * self.width, divided_up(self.strips, self.panel_strips)
        self.registers, self.is_neon = unit.registers - product.arithmetic.spare_registers, unit.is_neon
        vectors = self.panel_strips if unit.bytes == LINE_BYTES else self.width // self.lanes  # of the tallest tile
        self._plan_rows(min((self.registers - vectors - 1) // vectors, _MAX_TILE_ROWS))
        self._plan_chunks()
        self._plan_blocks()

    def tile_strips(self, height: int) -> int:
        """As many as the registers hold: with few sums, each multiply-add would wait for the one before it."""

        def fits(strips: int) -> bool:
            vectors = strips * self.width // self.lanes
            operands = vectors if self.is_neon else min(height, vectors)  # x86 can multiply by what is in memory
            return height * vectors + operands < self.registers

        return max(filter(fits, [n for n in range(1, self.panel_strips + 1) if self.panel_strips % n == 0]), default=1)

    def _plan_rows(self, most: int) -> None:
        """Where a partly used tile would matter, the first `tall_tiles` have one row more than the others."""
        rows = self.product.rows
        self.tiles, self.tall_tiles = divided_up(rows, most), None
        if not isinstance(rows, int):
            self.heights = [most, *[height for height in _LOW_HEIGHTS if self.is_packed and height < most]]
            return
        height = divided_up(rows, self.tiles)
        self.heights = [height]
        if self.tiles * height > 1.02 * rows:
            self.heights, self.tall_tiles = [height, height - 1], rows - self.tiles * (height - 1)

    def _plan_chunks(self) -> None:
        run, most = self.product.run, _STREAMED_CHUNK_DEPTH if self.is_packed else _CHUNK_DEPTH
        if isinstance(self.depth, int) and (self.depth <= _CHUNK_DEPTH or (self.is_packed and is_one(self.tiles))):
            most = self.depth
        self.pieces = let(maximum(divided_up(run, most), 1))
        even = divided_up(run, self.pieces * self.width) * self.width
        self.piece_length = run if is_one(self.pieces) else let(even)
        self.bundle_segments = let(clamp(most // maximum(run, 1), 1, self.product.segments))
        self.bundles = divided_up(self.product.segments, self.bundle_segments)
        self.is_chunked = not (is_one(self.pieces) and is_one(self.bundles))

    def _plan_blocks(self) -> None:
        wanted = divided_up(_WANTED_TASKS, maximum(product(self.product.batch) * self.panels, 1))
        least = _LEAST_BLOCK_TILES if self.is_packed else _LEAST_PACKING_BLOCK_TILES
        blocks = clamp(self.tiles // least, 1, wanted)
        if self.is_chunked or self.is_packed:
            blocks = maximum(blocks, divided_up(self.tiles, _MAX_BLOCK_TILES))
        self.block_tiles = let(maximum(divided_up(self.tiles, blocks), 1))
        self.blocks = divided_up(self.tiles, self.block_tiles)
        size = self.strips * self.depth * LINE_BYTES
        if isinstance(right := self.product.right, Strips) and right.memory.rank > 3:
            size *= product(self.product.batch)
        self.is_cached = self.is_packed and isinstance(size, int) and size <= _CACHED_BYTES

    def write(self) -> None:
        """Neighbouring tasks share the rows if the whole right operand stays in the cache, and else the panel."""
        batch, axes = self.product.batch, len(self.product.batch)
        place = 0 if self.is_cached and self.product.shares_left else axes + (not self.is_cached)  # of the blocks
        shape = [*batch, self.panels]
        shape.insert(place, self.blocks)
        with shared_loop(product(shape), self.product.work, self.is_sweep) as task:
            index = list(unravelled(task, tuple(shape)))
            block = index.pop(place)
            _Task(self, tuple(index[:-1]), block, index[-1]).write()

    def write_serially(self, batch: Index) -> None:
        """One position of the batch, within a task of the caller's."""
        with rolled_loop(self.panels) as panel, rolled_loop(self.blocks) as block:
            _Task(self, batch, block, panel).write()

    def rows_of(self, tile: Dim) -> tuple[Dim, Dim]:
        """The first, and how many."""
        height = self.heights[0]
        if self.tall_tiles is None:
            return (first := let(tile * height)), extent(first, height, self.product.rows)
        first = tile * (height - 1) + minimum(tile, self.tall_tiles)
        return let(first), let(cast(tile < self.tall_tiles, "int64") + (height - 1))


class _Task:
    def __init__(self, tiling: Tiling, batch: Index, block: Dim, panel: Dim) -> None:
        self.tiling, self.product, self.batch = tiling, tiling.product.at(batch), batch
        self.first_strip, self.first_tile = let(panel * tiling.panel_strips), let(block * tiling.block_tiles)
        kept_tiles = _at_most(tiling.block_tiles, _MAX_BLOCK_TILES) if tiling.is_chunked else 1
        self.totals = allocate([kept_tiles * tiling.heights[0] * tiling.panel_width], self.product.dtype)
        if isinstance(right := self.product.right, Strips):
            self.packed, self.strip_size = right.memory, let(tiling.depth * tiling.width)
        else:  # the odd line keeps the strips from competing for the same sets of the cache
            self.strip_size = (_at_most(tiling.piece_length, _CHUNK_DEPTH) | 1) * tiling.width
            self.packed = allocate([tiling.panel_strips * self.strip_size], self.product.dtype)

    def write(self) -> None:
        tiling = self.tiling
        with rolled_loop(tiling.bundles) as bundle, rolled_loop(tiling.pieces) as piece:
            chunk = self._chunk(bundle, piece)
            if isinstance(self.product.right, Lines):
                columns = self.product.columns, let(self.first_strip * tiling.width), tiling.panel_strips
                target = self.packed, lambda strip: strip * self.strip_size
                Packing(self.product.right, self.batch, *columns, chunk.first, chunk.length, *target).write(
                    tiling.lanes
                )
            with rolled_loop(extent(self.first_tile, tiling.block_tiles, tiling.tiles)) as tile:
                self._write_tile(tile, chunk)

    def _chunk(self, bundle: Dim, piece: Dim) -> _Chunk:
        tiling = self.tiling
        first_segment, first = let(bundle * tiling.bundle_segments), let(piece * tiling.piece_length)
        segments = extent(first_segment, tiling.bundle_segments, self.product.segments)
        is_last = equal(bundle, tiling.bundles - 1) & equal(piece, tiling.pieces - 1)
        length = extent(first, tiling.piece_length, self.product.run)
        return _Chunk(first_segment, segments, first, length, equal(bundle + piece, 0), is_last)

    def _write_tile(self, tile: Dim, chunk: _Chunk) -> None:
        tiling = self.tiling
        first_row, count = tiling.rows_of(self.first_tile + tile)
        place = let(tile * (tiling.heights[0] * tiling.panel_width)) if tiling.is_chunked else 0
        for height, lower in zip(tiling.heights, [*tiling.heights[1:], 0], strict=True):
            with when(len(tiling.heights) == 1 or (count > lower) & (count <= height)):
                is_full = isinstance(count, int) or tiling.tall_tiles is not None
                rows = [first_row + (row if is_full else minimum(row, count - 1)) for row in range(height)]
                starts = [let(self.product.left.start(self.batch, let(row))) for row in rows]
                with rolled_loop(tiling.panel_strips // tiling.tile_strips(height)) as part:
                    strip = part * tiling.tile_strips(height)
                    self._multiply(starts, strip, place + strip * tiling.width, chunk, tile)
        with when(chunk.is_last):
            first_column = let(self.first_strip * tiling.width)
            columns = extent(first_column, tiling.panel_width, self.product.columns)
            with rolled_loop(count) as row:
                store = self.product.row_writer(self.batch, let(first_row + row))
                with loop(columns) as column:
                    store(let(first_column + column), self.totals[place + row * tiling.panel_width + column])

    def _strip_start(self, strip: Dim, chunk: _Chunk) -> Dim:
        """The offset in `packed` at which the chunk starts, for a strip of this panel."""
        tiling = self.tiling
        if not tiling.is_packed:
            return strip * self.strip_size
        strip += self.first_strip
        if not divides(tiling.panel_strips, tiling.strips):
            strip = minimum(strip, tiling.strips - 1)
        if self.packed.rank > 3:
            strip += ravelled(self.batch, self.product.batch) * tiling.strips
        return let(strip * self.strip_size + (chunk.first_segment * self.product.run + chunk.first) * tiling.width)

    def _multiply(self, starts: list[Dim], first_strip: Dim, place: Dim, chunk: _Chunk, tile: Dim) -> None:
        tiling, left, lanes, dtype = self.tiling, self.product.left, self.tiling.lanes, self.product.dtype
        strips = [self._strip_start(first_strip + strip, chunk) for strip in range(tiling.tile_strips(len(starts)))]
        vectors = [strip + lane for strip in strips for lane in range(0, tiling.width, lanes)]
        totals = [[Variable(splat(0, dtype, lanes)) for _ in vectors] for _ in starts]
        places = {
            total: place + (row * tiling.panel_width + vector * lanes)
            for row, of_row in enumerate(totals)
            for vector, total in enumerate(of_row)
        }
        if tiling.is_chunked:
            with when(negate(chunk.is_first)):
                for total, offset in places.items():
                    total.value = read(self.totals, offset, lanes)
        upcoming = self._upcoming(chunk, tile, strips if len(starts) <= SWEPT_ROWS else [])
        with rolled_loop(chunk.segments) as segment:
            shift = let(self.product.segment_start(chunk.first_segment + segment) + chunk.first * left.step)
            with rolled_loop(chunk.length) as k:
                line = let((segment * self.product.run + k) * tiling.width)
                for start in upcoming:
                    prefetch(self.packed, start + line)
                self._add_line(
                    [vector + line for vector in vectors], [x + shift + k * left.step for x in starts], totals
                )
        for total, offset in places.items():
            write(self.totals, offset, total.value)

    def _add_line(self, vectors: list[Dim], elements: list[Dim], totals: list[list[Variable]]) -> None:
        arithmetic, lanes, dtype = self.product.arithmetic, self.tiling.lanes, self.product.dtype
        for part in range(arithmetic.parts):
            factors = [let(arithmetic.factor(self.packed, vector, lanes, part, dtype)) for vector in vectors]
            for offset, of_row in zip(elements, totals, strict=True):
                element = let(splat(arithmetic.element(self.product.left.memory, offset, part), dtype, lanes))
                for factor, total in zip(factors, of_row, strict=True):
                    total.value = arithmetic.multiply_add(element, factor, total.value)

    def _upcoming(self, chunk: _Chunk, tile: Dim, swept: list[Dim]) -> list[Dim]:
        """Weights come from far away, so each tile fetches one strip of the chunk or the panel that follows.

        A tile of few rows is often the only one, and so fetches a strip for each of those that it sweeps.
        """
        tiling = self.tiling
        if not tiling.is_packed or (not swept and (tiling.is_cached or is_one(tiling.tiles))):
            return []
        to_next_panel = cast(chunk.is_last, "int64") * self.strip_size * (tiling.panel_strips - 1)
        ahead = chunk.segments * chunk.length * tiling.width + to_next_panel
        return [let(start + ahead) for start in swept or [self._strip_start(tile % tiling.panel_strips, chunk)]]


@dataclass(frozen=True)
class Packing:
    """Of some columns of `right`, from `first` along the depth, into strips. Columns beyond the last repeat it."""

    right: Lines
    batch: Index
    columns: Dim
    first_column: Dim
    strips: int
    first: Dim
    length: Dim
    packed: Stored
    place: Callable[[Dim], Dim]  # the offset of one of these strips

    def write(self, lanes: int) -> None:
        if self.right.are_adjacent:
            return self._write_adjacent(lanes)
        right, width = self.right, strip_width(self.packed.dtype)
        squares = let(self.length // lanes) if is_one(right.step) else 0
        with rolled_loop(self.strips * width // lanes) as vector:
            column = let(vector * lanes)
            target = let(self.place(column // width) + column % width)
            if is_one(right.step):
                starts = [self._column_start(column + lane) for lane in range(lanes)]
                with loop(squares) as square:
                    lines = transposed([read(right.memory, start + square * lanes, lanes) for start in starts])
                    for k, line in enumerate(lines):
                        write(self.packed, target + (square * lanes + k) * width, line)
            with rolled_loop(lanes) as lane:
                start = self._column_start(column + lane)
                with loop(self.length, squares * lanes) as k:
                    write(self.packed, target + k * width + lane, read(right.memory, start + k * right.step))

    def _write_adjacent(self, lanes: int) -> None:
        right, width, start = self.right, strip_width(self.packed.dtype), self._column_start(0)
        count = extent(self.first_column, self.strips * width, self.columns)
        with loop(self.length) as k:
            for column in range(0, self.strips * width, lanes):
                source = let(start + k * right.step + column)
                target = k * width + (self.place(column // width) + column % width)
                if column % width == 0:
                    prefetch(right.memory, source + _PREFETCHED_ROWS * right.step)
                with when(count >= column + lanes):
                    write(self.packed, target, read(right.memory, source, lanes))
                with when(count < column + lanes):
                    write(self.packed, target, read(right.memory, source, lanes, count - column))

    def _column_start(self, column: Dim) -> Dim:
        column = let(minimum(self.first_column + column, self.columns - 1))
        return let(self.right.start(self.batch, column) + self.first * self.right.step)


def write_strips(out: Stored, lines: Lines, count: Dim, depth: Dim) -> None:
    """All the lines of one matrix, by strip, depth and lane."""
    (strips, _, width), unit = out.shape, known_as(VectorUnit, vector_unit())
    with shared_loop(strips, out.size) as strip:
        first = let(strip * width)
        Packing(lines, (), count, first, 1, 0, depth, out, lambda _: first * depth).write(
            unit.bytes // BYTES[out.dtype]
        )


def packed_lines(lines: Lines, count: Dim, depth: Dim) -> Lines:
    """A copy of lines whose elements lie far apart, in which a tile finds them close together."""
    width = strip_width(lines.memory.dtype)
    write_strips(strips := allocate([divided_up(count, width), depth, width], lines.memory.dtype), lines, count, depth)
    return Lines(strips, lambda batch, line: line // width * (depth * width) + line % width, width)


def _at_most(size: Dim, bound: int) -> int:
    """A static size for scratch memory."""
    return size if isinstance(size, int) else bound
