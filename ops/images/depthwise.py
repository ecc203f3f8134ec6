"""Convolutions whose groups are narrower than a vector. Each lane has a filter, so the channels must be last.

A task copies a patch of the data, with its padding, to a buffer of a fixed shape. What is read from that needs neither
a test nor a size that only the run gives.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...base.errors import known_as
from ...ir.dtypes import BYTES
from ...ir.limits import MAX_SCRATCH_BYTES
from ...ir.loop_builder import Stored, Variable, allocate, grid, let, loop, rolled_loop, shared_loop
from ...ir.scalar import Dim, Index, Scalar, minimum, product, select
from ...ir.vectors import VectorUnit, multiply_add, read, shuffled, splat, write
from ..products.tiles import divided_up, extent, ravelled, unravelled
from .convolution_loops import Access, Sizes
from .convolution_tiles import has_result, inside_data
from .windows import Slide

_SHUFFLED_WIDTHS = (1, 2, 4, 8)  # of a group whose channels are found within one vector
_RUN = 8  # positions whose sums are in registers together
_MAX_WRITTEN_OUT_TAPS = 7  # along a row, where they share the loads of the data
_MAX_BLOCK_CHANNELS = 96
_PATCH_POSITIONS = {1: (64,), 2: (8, 16), 3: (1, 8, 16)}  # of the result


def has_narrow_groups(groups: int, channels: Dim, filters: Dim) -> bool:
    is_known = isinstance(channels, int) and isinstance(filters, int)
    return groups > 1 and is_known and filters in _SHUFFLED_WIDTHS and channels in (1, filters)


def suits_patches(sizes: Sizes, slides: Sequence[Slide], dtype: str) -> bool:
    if not has_narrow_groups(sizes.groups, sizes.channels, sizes.filters):
        return False
    if not all(isinstance(taps, int) for taps in sizes.window):
        return False
    reach = _reach(_PATCH_POSITIONS[len(slides)], sizes, slides)
    return bool((product(reach) + _RUN) * _MAX_BLOCK_CHANNELS * BYTES[dtype] <= MAX_SCRATCH_BYTES)


def _reach(positions: Sequence[Dim], sizes: Sizes, slides: Sequence[Slide]) -> Index:
    """The sizes of the data under so many positions of the result."""
    along = zip(positions, sizes.window, slides, strict=True)
    return tuple(let((count - 1) * slide.stride + slide.span(taps)) for count, taps, slide in along)


class Patches:
    """Channels are counted as in the result, so one of the data is repeated for each of its filters."""

    def __init__(self, sizes: Sizes, access: Access, slides: Sequence[Slide], unit: VectorUnit) -> None:
        self.sizes, self.access, self.slides = sizes, access, slides
        self.depth, self.channels = known_as(int, sizes.channels), sizes.groups * known_as(int, sizes.filters)
        self.lanes = max(unit.bytes // BYTES[access.dtype], known_as(int, sizes.filters))
        vectors = divided_up(self.channels, self.lanes)
        self.blocks = divided_up(vectors, _MAX_BLOCK_CHANNELS // self.lanes)
        self.width = divided_up(vectors, self.blocks) * self.lanes  # of a block of channels in the buffers
        self.used = min(self.width, self.channels)
        self.positions = _PATCH_POSITIONS[len(slides)]

    def write(self) -> None:
        sizes, weights = self.sizes, self._weights()
        shape = (sizes.images, *map(divided_up, sizes.result, self.positions), self.blocks)
        work = product((sizes.images, *sizes.result, *sizes.window)) * (self.channels * self.depth) // 4
        with shared_loop(select(has_result(sizes), product(shape), 0), work) as task:
            image, *place, block = unravelled(task, shape)
            corner = [let(index * count) for index, count in zip(place, self.positions, strict=True)]
            counts = list(map(extent, corner, self.positions, sizes.result))
            first = self._first_channel(block)
            patch = self._patch(image, corner, [*counts[:-1], divided_up(counts[-1], _RUN) * _RUN], first)
            totals = allocate((_RUN, self.width), self.access.dtype)
            with grid(counts[:-1]) as row, rolled_loop(divided_up(counts[-1], _RUN)) as run:
                at = (*row, let(run * _RUN))
                with rolled_loop(self.width // self.lanes) as vector:
                    for index, total in enumerate(self._sums(patch, weights, at, block, let(vector * self.lanes))):
                        write(totals, index * self.width + vector * self.lanes, total.value)
                *outer, start = [let(index + offset) for index, offset in zip(corner, at, strict=True)]
                with rolled_loop(extent(at[-1], _RUN, counts[-1])) as index, loop(self.used) as channel:
                    self.access.store((image, first + channel, *outer, start + index), totals[index, channel])

    def widened(self, vector: Scalar) -> Scalar:
        """What a patch holds for a vector of the data."""
        return vector

    def multiply_add(self, value: Scalar, factor: Scalar, total: Scalar) -> Scalar:
        return multiply_add(value, factor, total)

    def _first_channel(self, block: Dim) -> Dim:
        """The last block overlaps the one before it, and stores the same values there, so all have one size."""
        return let(minimum(block * self.width, self.channels - self.used))

    def _weights(self) -> Stored:
        sizes = self.sizes
        weights = allocate((self.blocks, *sizes.window, self.depth, self.width), self.access.dtype)
        with rolled_loop(product(weights.shape[:-1])) as line:
            block, *tap, channel = at = unravelled(line, weights.shape[:-1])
            with loop(self.used) as lane:
                group, each = unravelled(self._first_channel(block) + lane, (sizes.groups, sizes.filters))
                weights[*at, lane] = self.access.weight(group, each, channel, tuple(tap))
            with loop(self.width, self.used) as lane:
                weights[*at, lane] = 0
        return weights

    def _patch(self, image: Dim, corner: Sequence[Dim], counts: Sequence[Dim], first: Dim) -> Stored:
        patch = allocate((*_reach(self.positions, self.sizes, self.slides), self.width), self.access.dtype)
        *rows, length = _reach(counts, self.sizes, self.slides)
        *origin, start = [let(slide.start(index)) for index, slide in zip(corner, self.slides, strict=True)]
        with grid(rows) as row:
            source = [let(index + offset) for index, offset in zip(origin, row, strict=True)]
            skipped, count = inside_data(source, start, length, self.sizes)
            with rolled_loop(count) as index:
                vectors = self._vectors((image, *source, start + skipped + index), first)
                self._fill(patch, (*row, skipped + index), vectors)
            with rolled_loop(length - count) as index:
                zeros = [splat(0, self.access.dtype, self.lanes)] * (self.width // self.lanes)
                self._fill(patch, (*row, select(index < skipped, index, index + count)), zeros)
        return patch

    def _vectors(self, at: Index, first: Dim) -> list[Scalar]:
        """A block of channels at one position of the data."""
        data, repeats = known_as(Stored, self.access.channels_last), known_as(int, self.sizes.filters) // self.depth
        start, vectors = let(ravelled((*at, first // repeats), data.shape)), []
        for lane in range(0, self.width, self.lanes):
            count = min(self.used - lane, self.lanes) // repeats
            stored = read(data, start + lane // repeats, self.lanes, None if count == self.lanes else count)
            vector = let(self.widened(stored))
            vectors.append(shuffled(vector, vector, [each // repeats for each in range(self.lanes)]))
        return vectors

    def _fill(self, patch: Stored, at: Index, vectors: Sequence[Scalar]) -> None:
        start = let(ravelled((*at, 0), patch.shape))
        for number, vector in enumerate(vectors):
            write(patch, start + number * self.lanes, vector)

    def _sums(self, patch: Stored, weights: Stored, at: Index, block: Dim, lane: Dim) -> list[Variable]:
        *rows, taps = [known_as(int, size) for size in self.sizes.window]
        together = taps if taps * self.depth <= _MAX_WRITTEN_OUT_TAPS or taps <= 3 else 1
        steps, last = (*rows, taps // together), self.slides[-1]
        totals = [Variable(splat(0, self.access.dtype, self.lanes)) for _ in range(_RUN)]
        with rolled_loop(math.prod(steps)) as step:
            tap = unravelled(step, steps)
            source = [i * slide.stride + t * slide.dilation for i, t, slide in zip(at, tap, self.slides, strict=True)]
            data = let(ravelled((*source, lane), patch.shape))
            weight = let(ravelled((block, *tap, 0, lane), weights.shape))
            for channel in range(self.depth):
                factors = [weight + (each * self.depth + channel) * self.width for each in range(together)]
                factors = [let(read(weights, offset, self.lanes)) for offset in factors]
                for column, meetings in _meetings(together, last).items():
                    value = self._spread(read(patch, data + column * self.width, self.lanes), channel)
                    for position, each in meetings:
                        totals[position].value = self.multiply_add(value, factors[each], totals[position].value)
        return totals

    def _spread(self, vector: Scalar, channel: int) -> Scalar:
        """Each lane gets this channel of its group."""
        order = [lane - lane % self.depth + channel for lane in range(self.lanes)]
        return let(vector if self.depth == 1 else shuffled(vector, vector, order))


def _meetings(taps: int, slide: Slide) -> dict[int, list[tuple[int, int]]]:
    """For each column of the data under a run, the positions and the taps that read it."""
    found: dict[int, list[tuple[int, int]]] = {}
    for position in range(_RUN):
        for tap in range(taps):
            found.setdefault(position * slide.stride + tap * slide.dilation, []).append((position, tap))
    return dict(sorted(found.items()))
