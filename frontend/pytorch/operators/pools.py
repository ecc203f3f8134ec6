"""Pools. Each takes a batch, or one item without that axis."""

from __future__ import annotations

from functools import partial
from typing import Any

from ....ir.dtypes import FLOATS, INDEX
from ....ir.symbolic import Size
from ...writing.counts import at_least
from ...writing.padding import padded
from ...writing.sizes import product, quotient
from ...writing.tensors import R, Tensor, constant, of_sizes
from ...writing.windows import Windows, largest_taps, multiples, pooled, winners
from ..converters import converts
from .creation import filled
from .indexing import scatter
from .products import batched, per_axis


def _windows(rank: int, taps: list[int], stride: list[int], padding: list[int], dilation: list[int]) -> Windows:
    taps, stride, padding, dilation = (per_axis(each, rank) for each in (taps, stride or taps, padding, dilation))
    return Windows(taps, stride, dilation, padding * 2)


def _places(x: Tensor) -> Tensor:
    """Each element's number within its channel."""
    return R("broadcast_to", multiples(1, product(x.shape[2:])).reshape(x.shape[2:]), x.shape)


def _max_pool(
    rank: int,
    gives_places: bool,
    x: Tensor,
    taps: list[int],
    /,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Any:
    windows = _windows(rank, taps, stride, padding, dilation)

    def pool(x: Tensor) -> Any:
        y = pooled("max", x, windows, ceil_mode)
        return (y, winners(x, _places(x), windows, y.shape)) if gives_places else y

    return batched(x, rank, pool)


def _average_pool(
    rank: int,
    x: Tensor,
    taps: list[int],
    /,
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Tensor:
    windows = _windows(rank, taps, stride, padding, [1])

    def pool(x: Tensor) -> Tensor:
        mean = pooled("avg", x, windows, ceil_mode, count_include_pad)
        if divisor_override is None:
            return mean
        for axis, (count, by) in enumerate(zip(mean.shape[2:], windows.strides, strict=True)):
            starts = multiples(by, count) - windows.pads[axis]
            x = _over_ranges("sum", x, 2 + axis, starts, starts + windows.taps[axis], windows.taps[axis])
        return x / divisor_override

    return batched(x, rank, pool)


def _taps(x: Tensor, axis: int, starts: Tensor, ends: Tensor, longest: Size) -> tuple[Tensor, Tensor]:
    """For each range, positions within the axis, and whether each is its own. The others repeat the first."""
    firsts, lasts = (R("expand_dims", each, 1) for each in (starts, R("minimum", ends, of_sizes(x.shape[axis]))))
    positions = firsts + multiples(1, longest)
    is_own = (positions >= 0) & (positions < lasts)
    return R("where", is_own, positions, R("maximum", firsts, constant(0, INDEX))), is_own


def _over_ranges(name: str, x: Tensor, axis: int, starts: Tensor, ends: Tensor, longest: Size) -> Tensor:
    positions, is_own = _taps(x, axis, starts, ends, longest)
    is_own = is_own.reshape([*is_own.shape, *[1] * (x.rank - 1 - axis)])
    sums = R("sum", R("where", is_own, R("take", x, positions, axis), constant(0, x.dtype)), [axis + 1])
    return sums if name == "sum" else sums / R("sum", is_own.astype(x.dtype), [1])


def _even_ranges(size: Size, count: Size) -> tuple[Tensor, Tensor, Size]:
    numbers, whole, parts = multiples(1, count), of_sizes(size), of_sizes(count)
    return numbers * whole / parts, ((numbers + 1) * whole + parts - 1) / parts, quotient(size, count) + 2


def _adaptive_average(rank: int, x: Tensor, sizes: list[Size], /) -> Tensor:
    def pool(x: Tensor) -> Tensor:
        if all(isinstance(size, int) and size > 0 for size in sizes) and x.dtype in FLOATS:
            return R(f"nn.adaptive_avg_pool{rank}d", x, sizes)
        for axis, count in enumerate(sizes, 2):
            x = _over_ranges("mean", x, axis, *_even_ranges(x.shape[axis], count))
        return x

    return batched(x, rank, pool)


def _adaptive_max(rank: int, x: Tensor, sizes: list[Size], /) -> Any:
    def pool(x: Tensor) -> tuple[Tensor, Tensor]:
        return largest_taps(x, _places(x), lambda at: _taps(x, at, *_even_ranges(x.shape[at], sizes[at - 2]))[0])

    return batched(x, rank, pool)


def _unpool(x: Tensor, places: Tensor, sizes: list[Size], /, stride: Any = None, padding: Any = None) -> Tensor:
    outer = x.shape[: -len(sizes)]
    values, places = (each.reshape([*outer, product(x.shape[len(outer) :])]) for each in (x, places))
    return scatter(filled([*outer, product(sizes)], 0, x.dtype), -1, places, values).reshape([*outer, *sizes])


@converts("im2col")
def patches(x: Tensor, taps: list[int], dilation: list[int], padding: list[int], stride: list[int], /) -> Tensor:
    windows = _windows(2, taps, stride, padding, dilation)

    def gathered(x: Tensor) -> Tensor:
        x = padded(x, [(0, 0), (0, 0), *[(pad, pad) for pad in windows.pads[:2]]])
        for axis in (1, 0):
            count = at_least(1, quotient(x.shape[2 + axis] - windows.spans[axis], windows.strides[axis]) + 1, "windows")
            offsets = R("expand_dims", multiples(windows.dilations[axis], windows.taps[axis]), 1)
            x = R("take", x, offsets + multiples(windows.strides[axis], count), 2 + axis)
        x = x.transpose([0, 1, 2, 4, 3, 5])
        return x.reshape([x.shape[0], product(x.shape[1:4]), product(x.shape[4:])])

    return batched(x, 2, gathered)


for _rank in (1, 2, 3):
    converts(f"max_pool{_rank}d")(partial(_max_pool, _rank, False))
    converts(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank, True))
    converts(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    converts(f"adaptive_avg_pool{_rank}d", f"_adaptive_avg_pool{_rank}d")(partial(_adaptive_average, _rank))
    converts(f"adaptive_max_pool{_rank}d")(partial(_adaptive_max, _rank))
converts("max_unpool2d", "max_unpool3d")(_unpool)
