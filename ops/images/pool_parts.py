"""What pools are made of: two kinds of fold, and two ways of placing windows. `pooling.py` joins them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from ...ir.dtypes import FLOATS, NAMES, NUMBERS, finite_range, is_float, lowest, working_dtype
from ...ir.loop_builder import Operand, Stored, TensorSpec, allocate, grid, let, loop, require, when
from ...ir.scalar import Dim, Index, Scalar, accumulate, all_of, cast, clamp, const, maximum, minimum, select
from ..attributes import Ints
from ..derivatives import Term
from ..products.tiles import extent
from ..rules import Array, replaced, require_dtype
from .pool_gradients import AverageGradient, MaximumGradient
from .windows import (
    Layout,
    Slide,
    Windowed,
    checked_extents,
    layout_axes,
    require_modest_sizes,
    slides_of,
    spatial_letters,
)

_MAX_STRETCH = 256  # elements of a row that are computed together
_MAX_SPAN = 16  # of a window whose taps are written out, and of its stride


class Window(NamedTuple):
    """The elements of the data that one window covers along one axis, and what their sum is divided by."""

    first: Dim
    length: Dim
    step: int
    divisor: Dim


class Windows(NamedTuple):
    """All the windows along one axis, for the reference."""

    starts: Array
    stops: Array
    step: int
    divisors: Array


class Pool(Windowed):
    """The standard order has the spatial axes first. The others pass through, so they may be split, as in NCHW4c."""

    writes_once = True
    layout: str
    out_layout: str = ""

    @cached_property
    def _standard_axes(self) -> list[str]:
        spatial, axes = spatial_letters(self.rank), layout_axes(self.layout)
        others = [axis for axis in axes if axis[-1].upper() not in spatial]
        is_whole = sorted(axes) == sorted({*spatial, *others}) and "".join(axes) == self.layout
        require(is_whole, 'layout must name each axis once and hold {} unsplit, but is "{}"', spatial, self.layout)
        return [*spatial, *others]

    @cached_property
    def data_order(self) -> Layout:
        return Layout("layout", self.layout, self._standard_axes)

    @cached_property
    def result_order(self) -> Layout:
        return Layout("out_layout", self.out_layout or self.layout, self._standard_axes)

    def infer(self, x: Operand) -> TensorSpec:
        require_dtype(x, NUMBERS)
        shape = self.data_order.standard_shape(x)
        result = [self.result_size(axis, shape[axis]) for axis in range(self.rank)]
        return TensorSpec(self.result_order.stored((*result, *shape[self.rank :])), x.dtype)

    def reference(self, x: Array) -> Array:
        x = self.data_order.standard_array(x)
        shape = [self.reference_size(axis, x.shape[axis]) for axis in range(self.rank)] + list(x.shape[self.rank :])
        if 0 in shape:
            return self.result_order.stored_array(np.empty(shape, x.dtype))
        if not x.size:  # no window covers anything, however long the other axes are
            x = x[(slice(0),) * self.rank]
        windows = [self.reference_windows(axis, x.shape[axis], shape[axis]) for axis in range(self.rank)]
        return self.result_order.stored_array(self.reference_fold(x, windows).astype(x.dtype))

    def compute(self, out: Stored, x: Operand) -> None:
        with when(out.size > 0):
            last = self.result_order.stored(range(x.rank))[-1]
            if last == self.data_order.stored(range(x.rank))[-1]:
                self.compute_rows(out, x, last)
            else:
                self._compute_singly(out, x)

    def compute_rows(self, out: Stored, x: Operand, last: int) -> None:
        """Both layouts end with the axis that is `last` in the standard order, so vector loops can run along it."""
        if last < self.rank:
            return self._compute_singly(out, x)
        with self._stretches(out) as (at, length, most):
            totals = self._new_totals(most, length, x.dtype)
            windows = self._windows(out, x, at, range(self.rank))
            with self._taps(x, at, windows) as source, loop(length) as offset:
                self._add(totals, (offset,), x, replaced(source, last, at[last] + offset))
            with loop(length) as offset:
                result = self.finish(totals[offset], list(windows.values()), x.dtype)
                out[self.result_order.stored(replaced(at, last, at[last] + offset))] = cast(result, x.dtype)

    def _compute_singly(self, out: Stored, x: Operand) -> None:
        with grid(out.shape) as stored:
            at = self.result_order.standard(stored)
            windows = self._windows(out, x, at, range(self.rank))
            total = allocate((), self.initial(x.dtype).dtype)
            total[()] = self.initial(x.dtype)
            with self._taps(x, at, windows) as source:
                self._add(total, (), x, source)
            out[stored] = cast(self.finish(total[()], list(windows.values()), x.dtype), x.dtype)

    @contextmanager
    def _stretches(self, out: Stored) -> Iterator[tuple[Index, Dim, int]]:
        """Loop over pieces of the result's rows. Gives where one starts, its length, and a bound on that."""
        width = out.shape[-1]
        most = max(min(width, _MAX_STRETCH), 1) if isinstance(width, int) else _MAX_STRETCH
        with grid((*out.shape[:-1], (width + most - 1) // most), parallel=True) as (*row, piece):
            first = let(piece * most)
            yield self.result_order.standard((*row, first)), extent(first, most, width), most

    def _new_totals(self, most: int, length: Dim, dtype: str) -> Stored:
        totals = allocate((most,), self.initial(dtype).dtype)
        with loop(length) as offset:
            totals[offset] = self.initial(dtype)
        return totals

    def _windows(self, out: Stored, x: Operand, at: Index, axes: Iterable[int]) -> dict[int, Window]:
        sizes, counts = self.data_order.standard(x.shape), self.result_order.standard(out.shape)
        return {axis: self.window(axis, at[axis], sizes[axis], counts[axis]) for axis in axes}

    @contextmanager
    def _taps(self, x: Operand, at: Index, windows: dict[int, Window]) -> Iterator[Index]:
        """Loop over the windows. Gives `at` with the position in the data on each of their axes."""
        with when(x.size > 0), grid([window.length for window in windows.values()]) as taps:
            for (axis, window), tap in zip(windows.items(), taps, strict=True):
                at = replaced(at, axis, window.first + tap * window.step)
            yield at

    def _add(self, totals: Stored, at: Index, x: Operand, source: Index) -> None:
        totals[at] = self.combine(totals[at], cast(x[self.data_order.stored(source)], totals.dtype))

    # Placing windows: `axis` counts the spatial axes, and along it the data has `size` and the result `count`.

    def result_size(self, axis: int, size: Dim) -> Dim:
        raise NotImplementedError

    def window(self, axis: int, position: Dim, size: Dim, count: Dim) -> Window:
        raise NotImplementedError

    def reference_size(self, axis: int, size: int) -> int:
        raise NotImplementedError

    def reference_windows(self, axis: int, size: int, count: int) -> Windows:
        raise NotImplementedError

    # Folding a window.

    def initial(self, dtype: str) -> Scalar:
        raise NotImplementedError

    def combine(self, total: Scalar, value: Scalar) -> Scalar:
        raise NotImplementedError

    def finish(self, total: Scalar, windows: Sequence[Window], dtype: str) -> Scalar:
        raise NotImplementedError

    def reference_fold(self, x: Array, windows: Sequence[Windows]) -> Array:
        raise NotImplementedError


def _fold_windows(x: Array, windows: Sequence[Windows], fold: np.ufunc, initial: Any) -> Array:
    """A window is a product of ranges, so the axes can be folded one after another."""
    for axis, (starts, stops, step, _) in enumerate(windows):
        x = np.moveaxis(x, axis, -1)
        total = np.full((*x.shape[:-1], len(starts)), initial, x.dtype)
        offsets = np.arange(0, (stops - starts).max(), step)
        at_once = max(x.shape[-1] // len(starts), 1)  # what is gathered is then no larger than the data or the result
        for first in range(0, len(offsets), at_once):
            sources = offsets[first : first + at_once, np.newaxis] + starts
            gathered = np.where(sources < stops, x.take(sources, -1, mode="clip"), x.dtype.type(initial))
            total = fold(total, fold.reduce(gathered, axis=-2))
        x = np.moveaxis(total, -1, axis)
    return x


def _along(axis: int, values: Array, rank: int) -> Array:
    return values.reshape(-1, *[1] * (rank - axis - 1))


class Maximum(Pool):
    """A window that covers no data gives the lowest finite value."""

    def initial(self, dtype: str) -> Scalar:
        return const(lowest(dtype), working_dtype(dtype))

    def combine(self, total: Scalar, value: Scalar) -> Scalar:
        return maximum(total, value)

    def finish(self, total: Scalar, windows: Sequence[Window], dtype: str) -> Scalar:
        if dtype not in FLOATS:
            return total
        covers_data = all_of(window.length > 0 for window in windows)
        return select(covers_data, total, const(finite_range(dtype)[0], total.dtype))

    def reference_fold(self, x: Array, windows: Sequence[Windows]) -> Array:
        largest = _fold_windows(x, windows, np.maximum, lowest(x.dtype.name))
        least = finite_range(NAMES[x.dtype])[0]
        for axis, each in enumerate(windows):
            largest = np.where(_along(axis, each.starts < each.stops, x.ndim), largest, least)
        return largest

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (MaximumGradient.of(self, gradient, x),)


def _sum_dtype(dtype: str) -> str:
    return "float64" if dtype in FLOATS else "uint64" if dtype == "uint64" else "int64"


class Average(Pool):
    """Sums in 64 bits. The mean of integers rounds towards zero, and a window that covers no data gives 0."""

    def initial(self, dtype: str) -> Scalar:
        return const(0, _sum_dtype(dtype))

    def combine(self, total: Scalar, value: Scalar) -> Scalar:
        return accumulate(total, value)

    def finish(self, total: Scalar, windows: Sequence[Window], dtype: str) -> Scalar:
        for window in windows:  # one at a time, because the product of the divisors may overflow
            total = total / cast(maximum(window.divisor, 1), total.dtype)
        return total

    def reference_fold(self, x: Array, windows: Sequence[Windows]) -> Array:
        total = _fold_windows(x.astype(_sum_dtype(x.dtype.name)), windows, np.add, 0)
        for axis, each in enumerate(windows):
            divisors = _along(axis, np.maximum(each.divisors, 1).astype(total.dtype), x.ndim)
            total = total / divisors if is_float(x) else (total - np.fmod(total, divisors)) // divisors
        return total

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (AverageGradient.of(self, gradient, x),)


class Sliding(Pool):
    """Windows of one size at even steps. With `ceil_mode`, a last one may reach past the padding.

    Relax means `trimmed_ceil_mode` by that name. As in PyTorch, the last window is dropped if it starts after the data.
    """

    pool_size: Ints
    strides: Ints
    dilation: Ints
    padding: Ints
    ceil_mode: bool = False
    trimmed_ceil_mode: bool = False

    @property
    def counts_padding(self) -> bool:
        return False

    @cached_property
    def slides(self) -> list[Slide]:
        checked_extents("pool_size", self.pool_size, [self.rank], least=1)
        return slides_of(self.rank, self.strides, self.dilation, self.padding)

    def compute_rows(self, out: Stored, x: Operand, last: int) -> None:
        """The other axes are folded into a padded line first. Then the taps along that are written out."""
        if last >= self.rank or max(self.slides[last].span(self.pool_size[last]), self.slides[last].stride) > _MAX_SPAN:
            return super().compute_rows(out, x, last)
        slide, taps = self.slides[last], self.pool_size[last]
        with self._stretches(out) as (at, length, most):
            room, reach = [let((count - 1) * slide.stride + slide.span(taps)) for count in (most, length)]
            line, start = self._new_totals(room, reach, x.dtype), let(slide.start(at[last]))
            windows = self._windows(out, x, at, [axis for axis in range(self.rank) if axis != last])
            covered = minimum(x.shape[-1] - start, reach), maximum(-start, 0)
            with self._taps(x, at, windows) as source, loop(*covered) as offset:
                self._add(line, (offset,), x, replaced(source, last, start + offset))
            with loop(length) as offset:
                total = reduce(self.combine, [line[offset * slide.stride + i * slide.dilation] for i in range(taps)])
                place = replaced(at, last, at[last] + offset)
                windows |= self._windows(out, x, place, [last])
                result = self.finish(total, [windows[axis] for axis in range(self.rank)], x.dtype)
                out[self.result_order.stored(place)] = cast(result, x.dtype)

    def result_size(self, axis: int, size: Dim) -> Dim:
        slide, taps = self.slides[axis], self.pool_size[axis]
        count = slide.window_count(size, taps, self.ceil_mode or self.trimmed_ceil_mode)
        if not self.trimmed_ceil_mode or slide.after + slide.stride <= slide.span(taps):
            return count
        start_in_time = minimum(count, (size + slide.before + slide.stride - 1) // slide.stride)
        return let(maximum(start_in_time, count - 1) if slide.after > slide.span(taps) else start_in_time)

    def window(self, axis: int, position: Dim, size: Dim, count: Dim) -> Window:
        slide = self.slides[axis]
        start, step = let(slide.start(position)), slide.dilation

        def taps_before(index: Dim) -> Dim:
            return let(clamp((index - start + step - 1) // step, 0, self.pool_size[axis]))

        def taps_within(margin: int) -> Dim:
            """Of the data and so much padding after it. LLVM finds this to be constant only for fixed sizes."""
            may_overhang = self.ceil_mode or self.trimmed_ceil_mode or margin < slide.after
            return taps_before(size + margin) if may_overhang else self.pool_size[axis]

        skipped = taps_before(0) if slide.before else 0
        covered = let(taps_within(0) - skipped)
        divisor = taps_within(slide.after) if self.counts_padding else covered
        return Window(start + skipped * step, covered, step, divisor)

    def reference_size(self, axis: int, size: int) -> int:
        stride, step, before, after = self.slides[axis]
        overhang = stride - 1 if self.ceil_mode or self.trimmed_ceil_mode else 0
        starts = range(-before, size + after + overhang - (self.pool_size[axis] - 1) * step, stride)
        return len(starts) - bool(self.trimmed_ceil_mode and starts and starts[-1] >= size)

    def reference_windows(self, axis: int, size: int, count: int) -> Windows:
        stride, step, before, after = self.slides[axis]
        origins = np.arange(count) * stride - before
        ends = origins + self.pool_size[axis] * step
        starts, stops = np.where(origins < 0, origins % step, origins), np.minimum(ends, size)
        lengths = np.minimum(ends, size + after) - origins if self.counts_padding else stops - starts
        return Windows(starts, stops, step, -(-lengths // step))


class SlidingAverage(Sliding, Average):
    count_include_pad: bool = False

    @property
    def counts_padding(self) -> bool:
        return self.count_include_pad


class Dividing(Pool):
    """Windows that divide each axis evenly into `parts`, and overlap where a boundary cuts an element."""

    def parts(self, axis: int) -> int | None:
        """None leaves the axis as it is."""
        return 1

    def result_size(self, axis: int, size: Dim) -> Dim:
        parts = self.parts(axis)
        if parts != 1:
            require_modest_sizes([size])
        return size if parts is None else parts

    def window(self, axis: int, position: Dim, size: Dim, count: Dim) -> Window:
        first = let(position * size // maximum(count, 1))
        covered = let(((position + 1) * size + count - 1) // maximum(count, 1) - first)
        return Window(first, covered, 1, covered)

    def reference_size(self, axis: int, size: int) -> int:
        parts = self.parts(axis)
        return size if parts is None else parts

    def reference_windows(self, axis: int, size: int, count: int) -> Windows:
        boundaries, rests = np.divmod(np.arange(count + 1) * size, count)
        starts, stops = boundaries[:-1], boundaries[1:] + (rests[1:] > 0)
        return Windows(starts, stops, 1, stops - starts)


class Adaptive(Dividing):
    output_size: Ints = ()

    def parts(self, axis: int) -> int | None:
        sizes = checked_extents("output_size", self.output_size, [0, 1, self.rank], least=0)
        return sizes[axis % len(sizes)] if sizes else None
