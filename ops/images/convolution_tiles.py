"""Convolutions whose vectors run along the channels. They are fastest on tensors that have the channels last."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from ...ir.loop_builder import Stored, allocate, grid, is_one, let, loop, rolled_loop, shared_loop, when
from ...ir.scalar import (
    Dim,
    Index,
    Scalar,
    accumulate,
    all_of,
    choose,
    clamp,
    const,
    equal,
    minimum,
    negate,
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
from .windows import Slide

_MAX_COPIED_PADDING = 512
_SUMMED_FILTERS = 256  # at a time


def suits_tiles(sizes: Sizes, slides: Sequence[Slide], dtype: str) -> bool:
    factors = (sizes.images, sizes.groups, sizes.channels, sizes.filters, *sizes.window, *sizes.result)
    has_little_padding = product(1 + max(slide.before, slide.after) for slide in slides) <= _MAX_COPIED_PADDING
    return bool(has_little_padding) and is_worth_tiling(factors, dtype)


def _has_result(sizes: Sizes) -> Scalar | bool:
    """An empty tensor may have huge sizes, which must cost neither time nor memory."""
    return let(all_of(size > 0 for size in (sizes.images, sizes.filters, *sizes.result)))


def packed_filters(sizes: Sizes, access: Access) -> Stored:
    """By group, strip, depth and lane. The depth goes through the channels of one tap after another."""
    width, taps = strip_width(access.dtype), let(select(sizes.channels > 0, product(sizes.window), 0))
    strips = let(select(_has_result(sizes), divided_up(sizes.filters, width), 0))
    packed = allocate((sizes.groups, strips, taps * sizes.channels, width), access.dtype)
    with shared_loop(sizes.groups * strips, 2 * packed.size) as task:
        group, strip = unravelled(task, (sizes.groups, strips))
        with loop(sizes.channels) as channel, grid(sizes.window) as tap, loop(width) as lane:
            each, k = minimum(strip * width + lane, sizes.filters - 1), ravelled(tap, sizes.window) * sizes.channels
            packed[group, strip, k + channel, lane] = access.weight(group, each, channel, tap)
    return packed


def _padded(sizes: Sizes, access: Access, slides: Sequence[Slide]) -> Stored:
    """The data with its channels last, between borders of zeros."""
    if access.channels_last is not None and not any(slide.before or slide.after for slide in slides):
        return access.channels_last
    spatial = [size + slide.before + slide.after for size, slide in zip(sizes.data, slides, strict=True)]
    channels = let(sizes.groups * sizes.channels)
    padded = allocate([select(_has_result(sizes), sizes.images, 0), *spatial, channels], access.dtype)
    rows = padded.shape[:-2]
    with shared_loop(select(channels > 0, product(rows), 0), 2 * padded.size) as row:
        image, *outer = unravelled(row, rows)
        with rolled_loop(spatial[-1]) as inner:
            source = [let(index - slide.before) for index, slide in zip((*outer, inner), slides, strict=True)]
            is_inside = let(
                all_of((index >= 0) & (index < size) for index, size in zip(source, sizes.data, strict=True))
            )
            with when(is_inside), loop(channels) as channel:
                padded[image, *outer, inner, channel] = access.data((image, channel, *source))
            with when(negate(is_inside)), loop(channels) as channel:
                padded[image, *outer, inner, channel] = access.border
    return padded


def write_tiled(sizes: Sizes, access: Access, slides: Sequence[Slide], filters: Stored, arithmetic: Arithmetic = PLAIN) -> None:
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
    write_product(
        Product((sizes.groups,), rows, sizes.filters, run // arithmetic.depth, left, Strips(filters), row_writer, segments, tap_start, arithmetic)
    )


def write_transposed(sizes: Sizes, access: Access) -> None:
    """Multiplies each element of the data with the whole weight, and then adds up what lands on each position.

    The data gets a border of zeros at the end of its first axis, which stands in where a tap meets nothing.
    """
    taps, images = let(product(sizes.window)), select(_has_result(sizes), sizes.images, 0)
    slides = [Slide(1, 1, 0, int(axis == 0)) for axis in range(len(sizes.data))]
    bordered, columns = (sizes.data[0] + 1, *sizes.data[1:]), let(taps * sizes.filters)
    pointwise = replace(sizes, images=images, filters=columns, window=(1,) * len(slides), result=bordered)
    terms = allocate((images, *bordered, sizes.groups * columns), access.dtype)

    def weight(group: Dim, column: Dim, channel: Dim, _: Index) -> Scalar:
        *tap, each = unravelled(column, (*sizes.window, sizes.filters))
        return access.weight(group, each, channel, tuple(tap))

    def store(at: Index, value: Scalar) -> None:
        terms[at[0], *at[2:], at[1]] = value

    spread = replace(access, weight=weight, store=store)
    write_tiled(pointwise, spread, slides, packed_filters(pointwise, spread))
    shape = (images, sizes.groups, divided_up(sizes.filters, _SUMMED_FILTERS), *sizes.result)
    with shared_loop(product(shape), images * sizes.groups * columns * product(sizes.result)) as task:
        image, group, block, *position = unravelled(task, shape)
        first = let(block * _SUMMED_FILTERS)
        totals, count = allocate([_SUMMED_FILTERS], access.dtype), extent(first, _SUMMED_FILTERS, sizes.filters)
        with loop(count) as each:
            totals[each] = 0
        with grid(sizes.window) as tap:
            source = _source_or_border(position, tap, sizes, access)
            column = let(group * columns + ravelled(tap, sizes.window) * sizes.filters + first)
            with loop(count) as each:
                totals[each] += terms[image, *source, column + each]
        with loop(count) as each:
            access.store((image, group * sizes.filters + first + each, *position), totals[each])


def _source_or_border(position: Sequence[Dim], tap: Index, sizes: Sizes, access: Access) -> list[Dim]:
    found = [access.source(axis, *pair) for axis, pair in enumerate(zip(position, tap, strict=True))]
    pairs = zip(found, sizes.data, strict=True)
    exists = let(all_of(lands & (index >= 0) & (index < size) for (index, lands), size in pairs))
    return [let(select(exists, index, 0 if axis else sizes.data[0])) for axis, (index, _) in enumerate(found)]


def write_depthwise_across_channels(sizes: Sizes, access: Access, slides: Sequence[Slide]) -> None:
    """For one filter to a channel. A tap in the padding reads the nearest element, and takes 0 in its place."""
    taps = list(itertools.product(*[range(size) for size in sizes.window if isinstance(size, int)]))
    rows, has_data = (sizes.images, *sizes.result[:-1]), let(all_of(size > 0 for size in sizes.data))
    weights = allocate((len(taps), sizes.groups), access.dtype)
    with rolled_loop(len(taps)) as number, loop(sizes.groups) as channel:
        weights[number, channel] = access.weight(channel, 0, 0, unravelled(number, sizes.window))
    work = product(rows) * sizes.result[-1] * sizes.groups * len(taps) // 2
    with shared_loop(select(_has_result(sizes), product(rows), 0), work) as row:
        image, *outer = unravelled(row, rows)
        with rolled_loop(sizes.result[-1]) as inner:
            sources = [_nearest((*outer, inner), tap, sizes, slides) for tap in taps]
            with loop(sizes.groups) as channel:
                total: Scalar = const(0, access.dtype)
                for number, (source, is_inside) in enumerate(sources):
                    value = select(is_inside, choose(has_data, access.data((image, channel, *source)), 0), 0)
                    total = let(accumulate(total, weights[number, channel], value))
                access.store((image, channel, *outer, inner), total)


def _nearest(position: Index, tap: Index, sizes: Sizes, slides: Sequence[Slide]) -> tuple[Index, Scalar | bool]:
    """The element of the data that is nearest to a tap, and whether the tap meets it."""
    wanted = [
        slide.start(at) + offset * slide.dilation for at, offset, slide in zip(position, tap, slides, strict=True)
    ]
    nearest = tuple(let(clamp(index, 0, size - 1)) for index, size in zip(wanted, sizes.data, strict=True))
    return nearest, let(all_of(map(equal, wanted, nearest)))
