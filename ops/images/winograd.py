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
from ...ir.scalar import Dim, Index, Scalar, all_of, cast, choose, clamp, equal, not_equal, product, select
from ...ir.vectors import VectorUnit, multiply_add, read, splat, sum_of_lanes, write
from ..products.tiles import Lines, Product, Strips, Tiling, divided_up, extent, panel_strips, strip_width, unravelled
from ..rules import Array
from .convolution_loops import Access, Sizes
from .convolution_tiles import has_result
from .windows import Slide

WINDOW = (3, 3)
DTYPE = "float32"
MAX_CHANNELS = 512
# By the side of a square, and beside infinity. 5/8 and 3/2 round less than the usual 1 and 2.
POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
_STRIP = strip_width(DTYPE)
_BLOCK_BYTES = 448 << 10  # for the transforms of a task's squares
_LEAST_CHANNELS = 16  # of the data and of the result. With fewer, the transforms cost more than they save
_MAX_CHANNELS_FOR_4 = 160  # beyond which a task has too few squares to pay for fetching the weight
_MAX_CHANNELS_OF_ANY_IMAGE = 256  # wider layers tend to have small images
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
    if min(channels, filters) < _LEAST_CHANNELS or channels > MAX_CHANNELS:
        return None
    sides = (4, 2) if channels <= _MAX_CHANNELS_FOR_4 else (2,)
    images, height, width = positions
    if not isinstance(height, int) or not isinstance(width, int):
        return sides[0] if channels <= _MAX_CHANNELS_OF_ANY_IMAGE else None
    images = images if isinstance(images, int) else 1
    counts = {side: images * divided_up(height, side) * divided_up(width, side) for side in sides}
    return next((side for side, count in counts.items() if count >= _LEAST_SQUARES), None)


def transformed_shape(side: int, channels: Dim, filters: int) -> tuple[Dim, ...]:
    """By panel of filters, point, strip, channel and lane, which is the order in which a task reads it."""
    strips = panel_strips(divided_up(filters, _STRIP))
    return divided_up(filters, strips * _STRIP), (side + 2) ** 2, strips, channels, _STRIP


def transformed_columns(by_tap: Array, side: int) -> Array:
    """From filter, tap and channel to panel, point, filter and channel."""
    filters, _, channels = by_tap.shape
    panels, points, strips, _, _ = [known_as(int, size) for size in transformed_shape(side, channels, filters)]
    columns = np.zeros((panels * strips * _STRIP, points, channels), DTYPE)
    with np.errstate(all="ignore"):
        columns[:filters] = np.kron(_transforms(side).weight, _transforms(side).weight) @ by_tap
    return columns.reshape(panels, -1, points, channels).swapaxes(1, 2)


class Squares:
    """A task takes a block of squares and a panel of filters, so all that it transforms stays in its cache."""

    def __init__(self, sizes: Sizes, access: Access, slides: Sequence[Slide], side: int, unit: VectorUnit) -> None:
        self.sizes, self.access, self.slides, self.side, self.unit = sizes, access, slides, side, unit
        self.lanes, self.channels = unit.bytes // BYTES[DTYPE], known_as(int, sizes.channels)
        shape = transformed_shape(side, self.channels, known_as(int, sizes.filters))
        self.panels, self.points, strips = [known_as(int, size) for size in shape[:3]]
        self.data_width, self.panel_width = divided_up(self.channels, _STRIP) * _STRIP, strips * _STRIP
        self.most = _BLOCK_BYTES // ((self.points + 1) * (self.data_width + self.panel_width) * BYTES[DTYPE])
        self.shape = (sizes.images, *[divided_up(size, side) for size in sizes.result])

    def write(self, data: Stored, strips: Stored, transformed: Stored) -> None:
        squares = let(select(has_result(self.sizes), product(self.shape), 0))
        blocks = divided_up(squares, self.most)
        height = divided_up(squares, clamp(blocks, 1, squares + 1))
        work = squares * (self.points * self.channels * self.panels * self.panel_width // 8)
        with shared_loop(self.panels * blocks, work) as task:
            panel, block = unravelled(task, (self.panels, blocks))
            count = extent(first := let(block * height), height, squares)
            inputs, sums = self._buffer(self.data_width), self._buffer(self.panel_width)
            with rolled_loop(count) as square:
                self._transform_data(data, self._corner(first + square), inputs, square)
            self._multiply(inputs, count, transformed, panel, sums)
            with rolled_loop(count) as square:
                self._finish(sums, square, self._corner(first + square), let(panel * self.panel_width), strips)

    def _buffer(self, width: int) -> Stored:
        """By square. The further line keeps the squares from competing for the same sets of the cache."""
        return allocate((self.most, self.points * width + _STRIP), DTYPE)

    def _corner(self, square: Dim) -> Index:
        image, *place = unravelled(square, self.shape)
        return image, *[let(index * self.side) for index in place]

    def _transform_data(self, data: Stored, corner: Index, inputs: Stored, square: Dim) -> None:
        """The padding is the nearest element times 0. If that gives a NaN, the square is summed again."""
        (_, height, width, _), (image, top, left) = data.shape, corner
        rows, columns = self._nearest(0, top), self._nearest(1, left)
        starts = [let((image * height + row) * width * self.channels) for row, _ in rows]
        with rolled_loop(divided_up(self.channels, self.lanes)) as vector:
            first = let(vector * self.lanes)
            count = None if self.channels % self.lanes == 0 else let(self.channels - first)

            def column_of(column: Dim) -> list[Scalar]:
                return [read(data, start + (column * self.channels + first), self.lanes, count) for start in starts]

            matrix = _transforms(self.side).data
            halfway = [self._times(matrix, self._masked(column_of(column), rows)) for column, _ in columns]
            values = [
                each for row in zip(*halfway, strict=True) for each in self._times(matrix, self._masked(row, columns))
            ]
            for point, value in enumerate(values):
                write(inputs, square * inputs.shape[1] + first + point * self.data_width, value)

    def _nearest(self, axis: int, position: Dim) -> list[tuple[Dim, Scalar | None]]:
        """For each line under a square, the nearest of the data, and its factor unless that is always 1."""
        found: list[tuple[Dim, Scalar | None]] = []
        for offset in range(self.side + 2):
            wanted = self.slides[axis].start(position) + offset
            nearest = let(clamp(wanted, 0, self.sizes.data[axis] - 1))
            found.append((nearest, None if offset == 1 else let(cast(equal(wanted, nearest), DTYPE))))
        return found

    def _masked(self, vectors: Sequence[Scalar], lines: Sequence[tuple[Dim, Scalar | None]]) -> list[Scalar]:
        pairs = zip(vectors, lines, strict=True)
        return [let(each if factor is None else self._added(factor, each)) for each, (_, factor) in pairs]

    def _added(self, factor: Scalar | float, vector: Scalar, total: Scalar | None = None) -> Scalar:
        start = splat(-0.0, DTYPE, self.lanes) if total is None else total  # which adds nothing, even to -0.0
        return multiply_add(splat(factor, DTYPE, self.lanes), vector, start)

    def _times(self, matrix: Array, vectors: Sequence[Scalar]) -> list[Scalar]:
        """A sum starts with a term whose factor is 1, which saves an instruction."""
        results: list[Scalar] = []
        for row in matrix:
            total = None
            for index in sorted(np.flatnonzero(row), key=lambda index, row=row: row[index] != 1):
                total = self._added(float(row[index]), vectors[index], total)
            results.append(let(total))
        return results

    def _multiply(self, inputs: Stored, count: Dim, transformed: Stored, panel: Dim, sums: Stored) -> None:
        def row_writer(batch: Index, square: Dim) -> Callable[[Dim, Scalar], None]:
            return lambda column, total: sums.__setitem__((square, batch[1] * self.panel_width + column), total)

        left = Lines(inputs, lambda batch, square: square * inputs.shape[1] + batch[1] * self.data_width)
        batch = self.panels, self.points
        tiling = Tiling(
            Product(batch, count, self.panel_width, self.channels, left, Strips(transformed), row_writer), self.unit
        )
        with rolled_loop(self.points) as point:
            tiling.write_serially((panel, point))

    def _finish(self, sums: Stored, square: Dim, corner: Index, first: Dim, strips: Stored) -> None:
        """A transform spreads a NaN or an infinity over the square. The direct sum says which elements have it."""
        (image, top, left), (height, width) = corner, self.sizes.result
        results = allocate((self.side, self.side, self.panel_width), DTYPE)
        count, probe = extent(first, self.panel_width, self.sizes.filters), Variable(splat(0, DTYPE, self.lanes))
        with rolled_loop(divided_up(count, self.lanes)) as vector:
            values = self._transform_back(sums, let(square * sums.shape[1] + vector * self.lanes))
            for position, value in enumerate(values):
                write(results, position * self.panel_width + vector * self.lanes, value)
            probe.value = self._added(0, self._times(np.ones((1, len(values))), values)[0], probe.value)
        with when(not_equal(sum_of_lanes(probe.value), 0)):
            self._sum_directly(results, corner, first, count, strips)
        with (
            rolled_loop(extent(top, self.side, height)) as row,
            rolled_loop(extent(left, self.side, width)) as column,
            loop(count) as each,
        ):
            self.access.store((image, first + each, top + row, left + column), results[row, column, each])

    def _transform_back(self, sums: Stored, start: Dim) -> list[Scalar]:
        matrix, span = _transforms(self.side).result, self.side + 2

        def column_of(column: int) -> list[Scalar]:
            return [
                let(read(sums, start + (row * span + column) * self.panel_width, self.lanes)) for row in range(span)
            ]

        halfway = [self._times(matrix, column_of(column)) for column in range(span)]
        return [each for row in zip(*halfway, strict=True) for each in self._times(matrix, row)]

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
