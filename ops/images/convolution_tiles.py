"""Convolutions whose vectors run along the channels. They are fastest on tensors that have the channels last."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...ir.loop_builder import Stored, allocate, grid, is_one, let, loop, rolled_loop, shared_loop, when
from ...ir.scalar import (
    Dim,
    Index,
    Scalar,
    all_of,
    clamp,
    minimum,
    product,
    select,
)
from ..products.product_loops import write_product
from ..products.tiles import (
    PLAIN,
    Arithmetic,
    Lines,
    Product,
    Strips,
    divided_up,
    extent,
    is_worth_tiling,
    ravelled,
    strip_width,
    unravelled,
)
from .convolution_loops import Access, Sizes
from .phases import Phases
from .windows import Slide

_MAX_COPIED_PADDING = 512
_COPIED_POSITIONS = 256  # in a task


def suits_tiles(sizes: Sizes, slides: Sequence[Slide], dtype: str) -> bool:
    factors = (sizes.images, sizes.groups, sizes.channels, sizes.filters, *sizes.window, *sizes.result)
    has_little_padding = product(1 + max(slide.before, slide.after) for slide in slides) <= _MAX_COPIED_PADDING
    return bool(has_little_padding) and is_worth_tiling(factors, dtype)


def has_result(sizes: Sizes) -> Scalar | bool:
    """An empty tensor may have huge sizes, which must cost neither time nor memory."""
    return let(all_of(size > 0 for size in (sizes.images, sizes.filters, *sizes.result)))


def packed_filters(sizes: Sizes, access: Access, phases: Phases | None = None) -> Stored:
    """By group and phase, strip, depth and lane. The depth goes through the channels of one tap after another."""
    count, taps = (phases.count, phases.most_taps) if phases else (1, product(sizes.window))
    width, taps = strip_width(access.dtype), let(select(sizes.channels > 0, taps, 0))
    strips = let(select(has_result(sizes), divided_up(sizes.filters, width), 0))
    packed = allocate((sizes.groups * count, strips, taps * sizes.channels, width), access.dtype)
    with shared_loop(sizes.groups * strips, 2 * packed.size) as task:
        group, strip = unravelled(task, (sizes.groups, strips))
        with loop(sizes.channels) as channel, grid(sizes.window) as tap:
            phase, number = map(let, phases.place(tap) if phases else (0, ravelled(tap, sizes.window)))
            with loop(width) as lane:
                weight = access.weight(group, minimum(strip * width + lane, sizes.filters - 1), channel, tap)
                packed[group * count + phase, strip, number * sizes.channels + channel, lane] = weight
    return packed


def inside_data(row: Sequence[Dim], start: Dim, length: Dim, sizes: Sizes) -> tuple[Dim, Dim]:
    """Of a stretch along the last spatial axis: how many positions come before the data, and how many lie in it."""
    exists = all_of((index >= 0) & (index < size) for index, size in zip(row, sizes.data, strict=False))
    skipped = let(clamp(-start, 0, length))
    return skipped, let(select(exists, clamp(sizes.data[-1] - start, skipped, length) - skipped, 0))


def _padded(sizes: Sizes, access: Access, slides: Sequence[Slide]) -> Stored:
    """The data with its channels last, between borders of zeros."""
    if access.channels_last is not None and not any(slide.before or slide.after for slide in slides):
        return access.channels_last
    spatial = [size + slide.before + slide.after for size, slide in zip(sizes.data, slides, strict=True)]
    channels = let(sizes.groups * sizes.channels)
    padded = allocate([select(has_result(sizes), sizes.images, 0), *spatial, channels], access.dtype)
    pieces, before = (*padded.shape[:-2], divided_up(spatial[-1], _COPIED_POSITIONS)), slides[-1].before
    with shared_loop(select(channels > 0, product(pieces), 0), 2 * padded.size) as task:
        image, *outer, piece = unravelled(task, pieces)
        first, source = let(piece * _COPIED_POSITIONS), [let(i - s.before) for i, s in zip(outer, slides, strict=False)]
        length = extent(first, _COPIED_POSITIONS, spatial[-1])
        skipped, count = inside_data(source, let(first - before), length, sizes)
        with loop(first + skipped + count, first + skipped) as inner, loop(channels) as channel:
            padded[image, *outer, inner, channel] = access.data((image, channel, *source, inner - before))
        with rolled_loop(length - count) as index, loop(channels) as channel:
            padded[image, *outer, first + select(index < skipped, index, index + count), channel] = access.border
    return padded


def write_tiled(
    sizes: Sizes, access: Access, slides: Sequence[Slide], filters: Stored, arithmetic: Arithmetic = PLAIN
) -> None:
    """A product with a row for each position of the result, which reads its window straight from the data."""
    data, positions = _padded(sizes, access, slides), (sizes.images, *sizes.result)
    taps, run = sizes.window, sizes.channels
    if sizes.groups == 1 and slides[-1].dilation == 1:  # the taps along the last axis adjoin
        taps, run = (*taps[:-1], 1), let(run * taps[-1])

    def window_start(batch: Index, row: Dim) -> Dim:
        if all(map(is_one, sizes.window)) and all(slide.stride == 1 for slide in slides):
            return row * data.shape[-1] + batch[0] * sizes.channels
        image, *position = unravelled(row, positions)
        corner = [index * slide.stride for index, slide in zip(position, slides, strict=True)]
        return ravelled((image, *corner, batch[0] * sizes.channels), data.shape)

    def tap_start(segment: Dim) -> Dim:
        tap = [index * slide.dilation for index, slide in zip(unravelled(segment, taps), slides, strict=True)]
        return ravelled((0, *tap, 0), data.shape)

    def row_writer(batch: Index, row: Dim) -> Callable[[Dim, Scalar], None]:
        image, *position = unravelled(row, positions)
        return lambda each, total: access.store((image, batch[0] * sizes.filters + each, *position), total)

    segments, left = let(select(run > 0, product(taps), 1)), Lines(data, window_start, arithmetic.depth)
    rows = let(product(positions))
    each = Product((sizes.groups,), rows, sizes.filters, run // arithmetic.depth, left, Strips(filters), row_writer)
    write_product(replace(each, segments=segments, segment_start=tap_start, arithmetic=arithmetic, shares_left=True))


def write_transposed(sizes: Sizes, access: Access, phases: Phases, filters: Stored) -> None:
    """A product for each group and phase, with a row for each of the phase's positions."""
    data = _padded(sizes, access, phases.borders)
    positions = (sizes.images, *map(divided_up, sizes.result, phases.shape))

    def row_start(batch: Index, row: Dim) -> Dim:
        return ravelled((*unravelled(row, positions), batch[0] * sizes.channels), data.shape)

    def own_taps(batch: Index) -> tuple[Dim, Callable[[Dim], Dim]]:
        return phases.tap_count(batch[1:]), lambda tap: ravelled((0, *phases.source(batch[1:], tap), 0), data.shape)

    def row_writer(batch: Index, row: Dim) -> Callable[[Dim, Scalar], None]:
        (group, *phase), (image, *steps) = batch, unravelled(row, positions)
        position = tuple(let(n * stride + rest) for n, stride, rest in zip(steps, phases.shape, phase, strict=True))
        is_inside = let(all_of(phases.is_inside(position, sizes.result)))

        def store(each: Dim, total: Scalar) -> None:
            with when(is_inside):
                access.store((image, group * sizes.filters + each, *position), total)

        return store

    rows, left = let(select(has_result(sizes), product(positions), 0)), Lines(data, row_start)
    batch = sizes.groups, *phases.shape
    each = Product(batch, rows, sizes.filters, sizes.channels, left, Strips(filters), row_writer)
    write_product(replace(each, segments=phases.most_taps, own_segments=own_taps, shares_left=True))
