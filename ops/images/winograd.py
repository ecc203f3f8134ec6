"""Convolutions with a window of 3 by 3 by Winograd's minimal filtering (Lavin and Gray, 2015).

The result is cut into squares. The data under each and the weight are transformed to values at some points, where a
convolution is one product for each. A square of 4 takes 36 products instead of 144, and one of 2 takes 16 for 36.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ...base.errors import known_as
from ...ir.dtypes import BYTES
from ...ir.loop_builder import Stored, Variable, allocate, let, loop, rolled_loop, shared_loop, when
from ...ir.scalar import (
    Condition,
    Dim,
    Index,
    Scalar,
    all_of,
    cast,
    choose,
    clamp,
    equal,
    maximum,
    not_equal,
    product,
    select,
)
from ...ir.vectors import VectorUnit, multiply_add, read, splat, sum_of_lanes, write
from ..products.tiles import (
    Lines,
    Product,
    Strips,
    Tiling,
    divided_up,
    extent,
    panel_strips,
    ravelled,
    strip_width,
    unravelled,
)
from ..rules import Array
from .convolution_loops import Access, Sizes
from .convolution_tiles import has_result
from .windows import Slide

WINDOW = (3, 3)
DTYPE = "float32"
# By the side of a square, and beside infinity. 5/8 and 3/2 round less than the usual 1 and 2.
POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
_STRIP = strip_width(DTYPE)
_BLOCK_BYTES = 480 << 10  # for the transforms of a task's squares
_LEAST_CHANNELS = 16  # of the data and of the result. With fewer, the transforms cost more than they save
_CHUNK_CHANNELS = 64  # that are transformed at a time, or half as many again if that is all
# By the side. A transformed weight is 4 or 16/9 times as large, and wide layers tend to have small images.
_MAX_WEIGHTS = {4: 256 * 256, 2: 512 * 512}  # for each tap
_MAX_WEIGHTS_FOR_ANY_IMAGE = {4: 160 * 160, 2: 256 * 256}
_LEAST_SQUARES = 32


class _Transforms(NamedTuple):
    data: Array
    weight: Array
    result: Array


@cache
def _transforms(side: int) -> _Transforms:
    """Along one axis. They are those of multiplying two polynomials by interpolation, transposed."""
    points = np.array(POINTS[side], "float64")
    others = [np.delete(points, index) for index in range(len(points))]
    data = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    scales = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)]

    def values(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    return _Transforms(np.array(data), values(WINDOW[0]) / np.array([*scales, 1])[:, np.newaxis], values(side).T)


def fits_squares(window: Sequence[int], slides: Sequence[Slide], groups: int, dtype: str) -> bool:
    """More padding could give a result without any data."""
    is_plain = all(slide.stride == slide.dilation == 1 and max(slide.before, slide.after) <= 1 for slide in slides)
    return tuple(window) == WINDOW and is_plain and groups == 1 and dtype == DTYPE


def best_side(channels: int, filters: int, positions: Sequence[object]) -> int | None:
    """None if the direct method is faster. `positions` has the images, the height and the width of the result."""
    images, height, width = positions

    def pays(side: int) -> bool:
        if not isinstance(height, int) or not isinstance(width, int):
            return channels * filters <= _MAX_WEIGHTS_FOR_ANY_IMAGE[side]
        squares = (images if isinstance(images, int) else 1) * divided_up(height, side) * divided_up(width, side)
        return squares >= _LEAST_SQUARES and channels * filters <= _MAX_WEIGHTS[side]

    return max(filter(pays, POINTS), default=None) if min(channels, filters) >= _LEAST_CHANNELS else None


class Cuts(NamedTuple):
    """How the filters are cut into panels, and the channels into chunks. The last of each is filled up with zeros."""

    panels: int
    chunks: int
    points: int
    panel_width: int
    chunk_width: int

    @classmethod
    def of(cls, side: int, channels: int, filters: int) -> Cuts:
        width = panel_strips(divided_up(filters, _STRIP)) * _STRIP
        chunks = 1 if channels <= _CHUNK_CHANNELS * 3 // 2 else divided_up(channels, _CHUNK_CHANNELS)
        return cls(divided_up(filters, width), chunks, (side + 2) ** 2, width, divided_up(channels, chunks))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the transformed weight in strips, which a task reads from one end of its panel to the other."""
        return self.panels, self.chunks, self.points, self.panel_width // _STRIP, self.chunk_width, _STRIP


def transformed_columns(by_tap: Array, side: int) -> Array:
    """From filter, tap and channel to panel, chunk, point, filter and channel."""
    filters, _, channels = by_tap.shape
    panels, chunks, points, panel_width, chunk_width = Cuts.of(side, channels, filters)
    columns = np.zeros((panels * panel_width, points, chunks * chunk_width), DTYPE)
    matrix = np.kron(_transforms(side).weight, _transforms(side).weight)
    with np.errstate(all="ignore"):
        for taps, column in zip(by_tap, columns, strict=False):  # one at a time, as they are in float64 meanwhile
            column[:, :channels] = matrix @ taps
    return columns.reshape(panels, panel_width, points, chunks, chunk_width).transpose(0, 3, 2, 1, 4)


class Squares:
    """A task takes a block of squares and a panel of filters, so all that it transforms stays in its cache."""

    def __init__(self, sizes: Sizes, access: Access, slides: Sequence[Slide], side: int, unit: VectorUnit) -> None:
        self.sizes, self.access, self.slides, self.side, self.unit = sizes, access, slides, side, unit
        self.lanes, self.channels = unit.bytes // BYTES[DTYPE], known_as(int, sizes.channels)
        self.cuts, self.span = Cuts.of(side, self.channels, known_as(int, sizes.filters)), side + 2
        self.data_width, self.panel_width = divided_up(self.cuts.chunk_width, _STRIP) * _STRIP, self.cuts.panel_width
        self.most = _BLOCK_BYTES // ((self.cuts.points + 1) * (self.data_width + self.panel_width) * BYTES[DTYPE])
        self.shape = (sizes.images, *[divided_up(size, side) for size in sizes.result])

    def write(self, data: Stored, strips: Stored, transformed: Stored) -> None:
        squares = let(select(has_result(self.sizes), product(self.shape), 0))
        blocks = divided_up(squares, self.most)
        height = divided_up(squares, maximum(blocks, 1))
        with shared_loop(self.cuts.panels * blocks, squares * (product(self.cuts) // 8)) as task:
            panel, block = unravelled(task, (self.cuts.panels, blocks))
            count = extent(first := let(block * height), height, squares)
            inputs, sums = self._buffer(self.data_width), self._buffer(self.panel_width)
            with rolled_loop(self.cuts.chunks) as chunk:
                with rolled_loop(count) as square:
                    start = let(square * inputs.shape[1])
                    self._transform_data(data, self._corner(first + square), chunk, inputs, start)
                self._multiply(inputs, count, Strips(transformed), (panel, chunk), sums)
            with rolled_loop(count) as square:
                start = let(square * sums.shape[1])
                self._finish(sums, start, self._corner(first + square), let(panel * self.panel_width), strips)

    def _buffer(self, width: int) -> Stored:
        """By square. The further line keeps the squares from competing for the same sets of the cache."""
        return allocate((self.most, self.cuts.points * width + _STRIP), DTYPE)

    def _corner(self, square: Dim) -> Index:
        image, *place = unravelled(square, self.shape)
        return image, *[let(index * self.side) for index in place]

    def _transform_data(self, data: Stored, corner: Index, chunk: Dim, inputs: Stored, start: Dim) -> None:
        """The padding is the nearest element times 0. If that gives a NaN, the square is summed again."""
        (image, top, left), matrix, width = corner, _transforms(self.side).data, self.data_width
        rows = [self._nearest(0, top + row) for row in range(self.span)]
        is_whole = self.cuts.chunks * width == self.channels
        with rolled_loop(self.span) as column:
            nearest, is_inside = self._nearest(1, left + column)
            sources = [let(ravelled((image, row, nearest, 0), data.shape)) for row, _ in rows]
            factors = [let(cast(is_inside & row_is_inside, DTYPE)) for _, row_is_inside in rows]
            with rolled_loop(width // self.lanes) as vector:
                first = let(chunk * self.cuts.chunk_width + vector * self.lanes)
                count = None if is_whole else let(self.channels - first)
                values = [read(data, source + first, self.lanes, count) for source in sources]
                values = self._times(matrix, [let(self._added(*each)) for each in zip(factors, values, strict=True)])
                self._write_line(inputs, start + column * width + vector * self.lanes, self.span * width, values)
        with rolled_loop(self.span) as row, rolled_loop(width // self.lanes) as vector:
            line = let(start + row * (self.span * width) + vector * self.lanes)
            self._write_line(inputs, line, width, self._times(matrix, self._read_line(inputs, line, width)))

    def _nearest(self, axis: int, position: Dim) -> tuple[Dim, Condition]:
        """Of a position in the padded data: the nearest in the data, and whether it is that."""
        wanted = self.slides[axis].start(position)
        nearest = let(clamp(wanted, 0, self.sizes.data[axis] - 1))
        return nearest, let(equal(wanted, nearest))

    def _read_line(self, buffer: Stored, start: Dim, step: int) -> list[Scalar]:
        return [let(read(buffer, start + index * step, self.lanes)) for index in range(self.span)]

    def _write_line(self, buffer: Stored, start: Dim, step: int, values: Sequence[Scalar]) -> None:
        for index, value in enumerate(values):
            write(buffer, start + index * step, value)

    def _added(self, factor: Scalar | float, vector: Scalar, total: Scalar | None = None) -> Scalar:
        start = splat(-0.0, DTYPE, self.lanes) if total is None else total  # which adds nothing, even to -0.0
        return multiply_add(splat(factor, DTYPE, self.lanes), vector, start)

    def _times(self, matrix: Array, vectors: Sequence[Scalar]) -> list[Scalar]:
        """A sum starts with a term whose factor is 1, which saves an instruction."""
        results: list[Scalar] = []
        for row in matrix:
            total = None
            for index in sorted(np.flatnonzero(row).tolist(), key=lambda index, row=row: row[index] != 1):
                total = self._added(float(row[index]), vectors[index], total)
            results.append(let(total))
        return results

    def _multiply(self, inputs: Stored, count: Dim, weight: Strips, place: Index, sums: Stored) -> None:
        """Adds to the sums what the panel and the chunk at `place` give."""

        def row_writer(batch: Index, square: Dim) -> Callable[[Dim, Scalar], None]:
            def add(column: Dim, total: Scalar) -> None:
                at = square, batch[2] * self.panel_width + column
                sums[at] = select(equal(batch[1], 0), total, sums[at] + total)

            return add

        left = Lines(inputs, lambda batch, square: square * inputs.shape[1] + batch[2] * self.data_width)
        each = Product(self.cuts[:3], count, self.panel_width, self.cuts.chunk_width, left, weight, row_writer)
        tiling = Tiling(each, self.unit)
        with rolled_loop(self.cuts.points) as point:
            tiling.write_serially((*place, point))

    def _finish(self, sums: Stored, start: Dim, corner: Index, first: Dim, strips: Stored) -> None:
        """A transform spreads a NaN or an infinity over the square. The direct sum says which elements have it."""
        (image, top, left), (height, width) = corner, self.sizes.result
        results = allocate((self.side, self.side, self.panel_width), DTYPE)
        count = extent(first, self.panel_width, self.sizes.filters)
        probe = self._transform_back(sums, start, divided_up(count, self.lanes), results)
        with when(not_equal(probe, 0)):
            self._sum_directly(results, corner, first, count, strips)
        with (
            rolled_loop(extent(top, self.side, height)) as row,
            rolled_loop(extent(left, self.side, width)) as column,
            loop(count) as each,
        ):
            self.access.store((image, first + each, top + row, left + column), results[row, column, each])

    def _transform_back(self, sums: Stored, start: Dim, vectors: Dim, results: Stored) -> Scalar:
        """Gives 0 if all the results are finite."""
        matrix, width = _transforms(self.side).result, self.panel_width
        with rolled_loop(self.span) as column, rolled_loop(vectors) as vector:
            line, step = let(start + column * width + vector * self.lanes), self.span * width
            self._write_line(sums, line, step, self._times(matrix, self._read_line(sums, line, step)))
        probe = Variable(splat(0, DTYPE, self.lanes))
        with rolled_loop(self.side) as row, rolled_loop(vectors) as vector:
            line = let(start + row * (self.span * width) + vector * self.lanes)
            values = self._times(matrix, self._read_line(sums, line, width))
            self._write_line(results, row * (self.side * width) + vector * self.lanes, width, values)
            probe.value = self._added(0, self._times(np.ones((1, self.side)), values)[0], probe.value)
        return sum_of_lanes(probe.value)

    def _sum_directly(self, results: Stored, corner: Index, first: Dim, count: Dim, strips: Stored) -> None:
        shape, taps = (self.side, self.side, divided_up(count, self.lanes)), product(WINDOW)
        with rolled_loop(product(shape)) as number:
            row, column, vector = unravelled(number, shape)
            each, total = let(first + vector * self.lanes), Variable(splat(0, DTYPE, self.lanes))
            with rolled_loop(taps) as tap:
                along = zip(self.slides, (corner[1] + row, corner[2] + column), unravelled(tap, WINDOW), strict=True)
                source = [let(slide.start(position) + offset) for slide, position, offset in along]
                exists = let(all_of((at >= 0) & (at < size) for at, size in zip(source, self.sizes.data, strict=True)))
                start = let((each // _STRIP * taps + tap) * (self.channels * _STRIP) + each % _STRIP)
                with rolled_loop(self.channels) as channel:
                    value = choose(exists, self.access.data((corner[0], channel, *source)), 0)
                    total.value = self._added(value, read(strips, start + channel * _STRIP, self.lanes), total.value)
            write(results, (row * self.side + column) * self.panel_width + vector * self.lanes, total.value)
