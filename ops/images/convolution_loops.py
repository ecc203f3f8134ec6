"""The loops of convolutions. Indices here are in the standard order: image, channel, then the spatial axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...ir.loop_builder import Stored, allocate, grid, is_one, let, loop, when
from ...ir.scalar import Condition, Dim, Index, Scalar, accumulate, all_of, choose, const, minimum, product, select
from ..products.tiles import ravelled, unravelled
from ..rules import Shape
from .windows import Slide

# A tile of sums fills half of the AVX-512 registers in float32, and LLVM keeps it there.
_TILE_FILTERS = 8
_TILE_POSITIONS = 32
_MAX_UNROLLED_TAPS = 49
_MAX_COPIED_PADDING = 32


@dataclass(frozen=True)
class Sizes:
    images: Dim
    groups: int
    channels: Dim  # of the data, in each group
    filters: Dim  # channels of the result, in each group
    data: Shape  # this and the next two have the spatial axes only
    window: Shape
    result: Shape


@dataclass(frozen=True)
class Access:
    """How the loops reach the tensors, whatever their layouts. Values are of `dtype`."""

    dtype: str
    data: Callable[[Index], Scalar]
    weight: Callable[[Dim, Dim, Dim, Index], Scalar]  # of a group, a filter and a channel in it, and a tap
    store: Callable[[Index, Scalar], None]
    source: Callable[[int, Dim, Dim], tuple[Dim, Condition]]  # of an axis, a position and a tap: where, and if at all
    channels_last: Stored | None  # the data, if it lies in memory in that order and has `dtype`
    border: Scalar | int = 0  # what the tiles take for the padding


class TiledProduct:
    """Any convolution, as the product of the weight and a matrix of patches that is gathered a few columns at a time.

    The innermost loops run over a tile's positions. Their length is fixed, so they become plain vector code.
    """

    def __init__(self, sizes: Sizes, access: Access, skips_taps: bool = False) -> None:
        self.sizes, self.access = sizes, access
        self.outputs = (sizes.images, *sizes.result)
        # An empty tensor may have huge sizes, which must cost neither time nor memory.
        self.positions = let(select(sizes.filters > 0, product(self.outputs), 0))
        self.taps = let(select((self.positions > 0) & (sizes.channels > 0), product(sizes.window), 0))
        self.patches = allocate((sizes.channels, self.taps, _TILE_POSITIONS), access.dtype)
        self.totals = allocate((_TILE_FILTERS, _TILE_POSITIONS), access.dtype)
        self.targets = allocate((len(self.outputs), _TILE_POSITIONS), "int64")
        self.sources = allocate((len(sizes.data), _TILE_POSITIONS), "int64")
        self.has_source = allocate((_TILE_POSITIONS,), "bool")
        # A tap that falls between the data takes no part. As a product with zero, it would spread an infinite weight.
        self.takes_part = allocate((self.taps, _TILE_POSITIONS), "bool") if skips_taps else None

    def write(self) -> None:
        with loop((self.positions + _TILE_POSITIONS - 1) // _TILE_POSITIONS) as tile:
            first = let(tile * _TILE_POSITIONS)
            width = let(minimum(self.positions - first, _TILE_POSITIONS))
            self._locate_targets(first)
            with grid([self.sizes.groups]) as (group,):
                with loop(self.taps) as tap:
                    self._locate_sources(tap)
                    self._gather(group, tap)
                with loop((self.sizes.filters + _TILE_FILTERS - 1) // _TILE_FILTERS) as block:
                    self._multiply(group, block * _TILE_FILTERS)
                    self._store(group, block * _TILE_FILTERS, width)

    def _locate_targets(self, first: Dim) -> None:
        """The last tile is filled up with repeats of the last position."""
        with loop(_TILE_POSITIONS) as column:
            position = let(minimum(first + column, self.positions - 1))
            for axis, index in enumerate(unravelled(position, self.outputs)):
                self.targets[axis, column] = index

    def _target(self, column: Dim) -> Index:
        return tuple(0 if is_one(size) else self.targets[axis, column] for axis, size in enumerate(self.outputs))

    def _locate_sources(self, tap: Dim) -> None:
        offsets = unravelled(tap, self.sizes.window)
        with loop(_TILE_POSITIONS) as column:
            _, *position = self._target(column)
            found: list[Condition] = []
            inside: list[Condition] = []
            for axis, size in enumerate(self.sizes.data):
                index, exists = self.access.source(axis, position[axis], offsets[axis])
                self.sources[axis, column] = index
                found.append(exists)
                inside.append((index >= 0) & (index < size))
            self.has_source[column] = all_of(found + inside)
            if self.takes_part is not None:
                self.takes_part[tap, column] = all_of(found)

    def _gather(self, group: Dim, tap: Dim) -> None:
        with loop(self.sizes.channels) as channel, loop(_TILE_POSITIONS) as column:
            source = [self.sources[axis, column] for axis in range(len(self.sizes.data))]
            value = self.access.data((self._target(column)[0], group * self.sizes.channels + channel, *source))
            self.patches[channel, tap, column] = choose(self.has_source[column], value, 0)

    def _multiply(self, group: Dim, first_filter: Dim) -> None:
        sizes, totals = self.sizes, self.totals
        height = min(sizes.filters, _TILE_FILTERS) if isinstance(sizes.filters, int) else _TILE_FILTERS
        filters = [let(minimum(first_filter + row, sizes.filters - 1)) for row in range(height)]
        with grid(totals.shape) as at:
            totals[at] = 0
        with loop(sizes.channels) as channel, grid(sizes.window) as offsets:
            tap = ravelled(offsets, sizes.window)
            weights = [let(self.access.weight(group, each, channel, offsets)) for each in filters]
            with loop(_TILE_POSITIONS) as column:
                value = let(self.patches[channel, tap, column])
                for row, weight in enumerate(weights):
                    factor = weight if self.takes_part is None else select(self.takes_part[tap, column], weight, 0)
                    totals[row, column] = accumulate(totals[row, column], factor, value)

    def _store(self, group: Dim, first_filter: Dim, width: Dim) -> None:
        height = minimum(self.sizes.filters - first_filter, _TILE_FILTERS)
        with loop(width) as column:
            image, *position = map(let, self._target(column))
            with loop(height) as row:
                channel = group * self.sizes.filters + first_filter + row
                self.access.store((image, channel, *position), self.totals[row, column])


def suits_depthwise(sizes: Sizes, slides: Sequence[Slide]) -> bool:
    """Whether each filter reads one channel, through a window that is small enough to be written out."""
    window = [size for size in sizes.window if isinstance(size, int)]
    is_small = len(window) == len(sizes.window) and math.prod(window) <= _MAX_UNROLLED_TAPS
    has_little_padding = all(max(slide.before, slide.after) <= _MAX_COPIED_PADDING for slide in slides)
    return sizes.groups > 1 and is_one(sizes.channels) and is_small and has_little_padding


def write_depthwise(sizes: Sizes, access: Access, slides: Sequence[Slide]) -> None:
    """Each channel is copied between borders of zeros, so that the loop along a row of the result has no tests."""
    has_result = let(product((sizes.images, sizes.filters, *sizes.result)) > 0)
    padded = [size + slide.before + slide.after for size, slide in zip(sizes.data, slides, strict=True)]
    plane = allocate([select(has_result, size, 0) for size in padded], access.dtype)
    with when(has_result):
        with grid(plane.shape) as at:
            plane[at] = 0
        with grid((sizes.images, sizes.groups)) as (image, group):
            with grid(sizes.data) as at:
                inside = [index + slide.before for index, slide in zip(at, slides, strict=True)]
                plane[inside] = access.data((image, group, *at))
            _filter_plane(plane, image, group, sizes, access, slides)


def _filter_plane(plane: Stored, image: Dim, group: Dim, sizes: Sizes, access: Access, slides: Sequence[Slide]) -> None:
    taps = list(itertools.product(*[range(size) for size in sizes.window if isinstance(size, int)]))
    with grid([sizes.filters]) as (each,):
        weights = [let(access.weight(group, each, 0, tap)) for tap in taps]
        with grid(sizes.result) as at:
            total: Scalar = const(0, access.dtype)
            for tap, weight in zip(taps, weights, strict=True):
                source = [i * slide.stride + t * slide.dilation for i, t, slide in zip(at, tap, slides, strict=True)]
                total = let(accumulate(total, weight, plane[source]))
            access.store((image, group * sizes.filters + each, *at), total)
