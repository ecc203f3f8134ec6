"""The gradients of a convolution. Each is a convolution in turn, in which the tensors have other roles.

So they run on the same loops. Only a depthwise one needs loops of its own, as it would leave the tiles almost empty.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...ir.loop_builder import Operand, Stored, Variable, allocate, grid, is_one, let, loop, when
from ...ir.scalar import Dim, Index, Scalar, accumulate, all_of, cast, negate, not_equal, select
from ..backward import Backward, clear
from ..derivatives import Term
from ..registry import RELAY_OPERATORS
from ..rules import Array, Shape, cast_array
from .convolution_loops import Access, Sizes, TiledProduct, suits_depthwise
from .windows import Slide, channels_last, in_phase

_Reader = Callable[[Index], Scalar]


def _convolution(slides: Sequence[Slide], is_transposed: bool = False) -> Any:
    """For its loops. A transposed one must reach the last positions, which the strides may have left out."""
    strides, dilation, before, after = zip(*slides, strict=True)
    declared = RELAY_OPERATORS[f"nn.conv{len(slides)}d{'_transpose' * is_transposed}"]
    extended = {"output_padding": tuple(stride - 1 for stride in strides)} if is_transposed else {}
    return declared(strides=strides, dilation=dilation, padding=before + after, **extended)


def _reversed(sizes: Sizes) -> Sizes:
    return replace(sizes, channels=sizes.filters, filters=sizes.channels, data=sizes.result, result=sizes.data)


class _ConvolutionGradient(Backward):
    def grouped_gradient(self, gradient: Array) -> Array:
        """By image, group, filter and position."""
        standard, groups = self.forward.result_order.standard_array(gradient.astype("float64")), self.forward.groups
        return standard.reshape(len(standard), groups, standard.shape[1] // groups, *standard.shape[2:])

    def framed(self, x: Array, dtype: str) -> Array:
        """By image, group, channel and position. Each spatial axis ends with a zero, for what lies outside."""
        standard, groups = self.forward.data_order.standard_array(cast_array(x, dtype)), self.forward.groups
        framed = np.pad(standard.astype("float64"), [(0, 0)] * 2 + [(0, 1)] * self.forward.rank)
        return framed.reshape(len(framed), groups, framed.shape[1] // groups, *framed.shape[2:])

    def taps(self, gradient: Array, framed: Array, window: Sequence[int]) -> Iterator[tuple[Any, Any]]:
        """Each tap, and the index of what it meets in `framed`."""
        for tap in np.ndindex(*window) if gradient.size and framed.size else ():
            axes = zip(self.forward.slides, tap, gradient.shape[3:], framed.shape[3:], strict=True)
            sources = [self.forward.reference_sources(slide, at, count, size - 1) for slide, at, count, size in axes]
            yield tap, (..., *np.ix_(*sources))

    def reader(self, gradient: Operand, dtype: str) -> _Reader:
        return lambda at: cast(gradient[self.forward.result_order.stored(at)], dtype)


class DataGradient(_ConvolutionGradient):
    """The gradient of a convolution's data, of which only the shape is used."""

    def reference(self, gradient: Array, x: Array, weight: Array) -> Array:
        forward, dtype, grouped = self.forward, gradient.dtype.name, self.grouped_gradient(gradient)
        filters = forward.grouped_filters(forward.weight_order.standard_array(cast_array(weight, dtype)))
        total = np.zeros_like(self.framed(x, dtype))
        for tap, met in self.taps(grouped, total, filters.shape[3:]):
            total[met] += np.einsum("ngf...,gfc->ngc...", grouped, filters[..., *tap].astype("float64"), optimize=True)
            meets_zeros = np.full(spatial := total.shape[3:], True)  # and so is NaN if the weight is not finite
            meets_zeros &= forward.is_transposed or in_phase(forward.slides, tap, spatial)
            meets_zeros[met] = False
            total[..., meets_zeros] += (filters[..., *tap] * 0).sum(1)[..., None]
        inside = total[..., *[slice(-1)] * forward.rank].reshape(forward.data_order.standard(x.shape))
        return forward.data_order.stored_array(inside).astype(x.dtype)

    def compute(self, out: Stored, gradient: Operand, x: Operand, weight: Operand) -> None:
        forward = self.forward
        sizes, access = forward.described(gradient, x, weight)
        flipped = None if forward.is_transposed else _flipped_slides(forward.slides, sizes.window)
        loops = _convolution(flipped or forward.slides, not (flipped or forward.is_transposed))

        def read_weight(group: Dim, each: Dim, channel: Dim, tap: Index) -> Scalar:
            tap = tuple(size - 1 - at for at, size in zip(tap, sizes.window, strict=True)) if flipped else tap
            return access.weight(group, channel, each, tap)

        def store(at: Index, value: Scalar) -> None:
            out[forward.data_order.stored(at)] = cast(value, out.dtype)

        is_last = (forward.out_layout or forward.data_layout) == channels_last(forward.rank)
        memory = gradient if is_last and type(gradient) is Stored and gradient.dtype == access.dtype else None
        back = Access(access.dtype, self.reader(gradient, access.dtype), read_weight, store, loops.source, memory)
        if loops.is_transposed and suits_depthwise(sizes, forward.slides):
            return _spread_depthwise(sizes, back, forward.slides)
        loops.write_loops(_reversed(sizes), back)

    def pullback(self, outer: Term, result: Term, gradient: Term, x: Term, weight: Term) -> Any:
        return self.again(outer, weight), None, WeightGradient.of(self.forward, gradient, outer, weight)


def _flipped_slides(slides: Sequence[Slide], window: Shape) -> list[Slide] | None:
    """Without strides, the transpose is a convolution by the mirrored window, padded by what the padding left."""
    flipped = []
    for slide, taps in zip(slides, window, strict=True):
        reach = slide.span(taps) - 1
        if slide.stride > 1 or not isinstance(reach, int) or not max(slide.before, slide.after) <= reach < 2**31:
            return None
        flipped.append(Slide(1, slide.dilation, reach - slide.before, reach - slide.after))
    return flipped


class WeightGradient(_ConvolutionGradient):
    """The gradient of a convolution's weight, of which only the shape is used."""

    position = 1

    def reference(self, gradient: Array, x: Array, weight: Array) -> Array:
        forward, grouped, framed = self.forward, self.grouped_gradient(gradient), self.framed(x, gradient.dtype.name)
        places = forward.grouped_filters(
            forward.weight_order.standard_array(np.arange(weight.size).reshape(weight.shape))
        )
        total, summed = np.zeros(weight.size), "dhw"[: forward.rank]
        for tap, met in self.taps(grouped, framed, places.shape[3:]):
            pair = self._under_the_data(grouped, framed, tap) if forward.is_transposed else (grouped, framed[met])
            total[places[..., *tap]] = np.einsum(f"ngf{summed},ngc{summed}->gfc", *pair, optimize=True)
        return total.reshape(weight.shape).astype(weight.dtype)

    def _under_the_data(self, gradient: Array, framed: Array, tap: Sequence[int]) -> tuple[Array, Array]:
        """A transposed convolution has a term for each element of the data, and none for what lies between them."""
        rank, plain = self.forward.rank, _convolution(self.forward.slides)
        axes = zip(plain.slides, tap, framed.shape[3:], gradient.shape[3:], strict=True)
        sources = [plain.reference_sources(slide, at, count - 1, size) for slide, at, count, size in axes]
        padded = np.pad(gradient, [(0, 0)] * 3 + [(0, 1)] * rank)
        return padded[..., *np.ix_(*sources)], framed[..., *[slice(-1)] * rank]

    def compute(self, out: Stored, gradient: Operand, x: Operand, weight: Operand) -> None:
        forward = self.forward
        sizes, access = forward.described(gradient, x, weight)
        outputs, read = forward.weight_order.standard(weight.shape)[0], self.reader(gradient, access.dtype)

        def store(group: Dim, each: Dim, channel: Dim, tap: Index, value: Scalar) -> None:
            each, channel = (channel, each) if forward.is_transposed else (each, channel)
            at = (*forward.weight_index(sizes, outputs, group, each, channel), *tap)
            out[forward.weight_order.stored(at)] = cast(value, out.dtype)

        roles = (_reversed(sizes), read, access.data) if forward.is_transposed else (sizes, access.data, read)
        write = _correlate_depthwise if suits_depthwise(roles[0], forward.slides) else _correlate
        # The loops leave out a sum without terms, and cannot tell that an unknown size makes one.
        has_terms = let(all_of(size > 0 for size in roles[0].result if not isinstance(size, int)))
        if has_terms is True:
            return write(*roles, store, forward.slides, access.dtype)
        with when(has_terms):
            write(*roles, store, forward.slides, access.dtype)
        with when(negate(has_terms)):
            clear(out)

    def pullback(self, outer: Term, result: Term, gradient: Term, x: Term, weight: Term) -> Any:
        return self.again(x, outer), DataGradient.of(self.forward, gradient, x, outer), None


def _correlate(
    sizes: Sizes, data: _Reader, gradient: _Reader, store: Callable[..., None], slides: Sequence[Slide], dtype: str
) -> None:
    """The gradient is the window that slides over the data. Images and channels swap, as do strides and dilations."""
    loops = _convolution([Slide(slide.dilation, slide.stride, slide.before, slide.after) for slide in slides])
    swapped = replace(sizes, images=sizes.channels, channels=sizes.images, window=sizes.result, result=sizes.window)

    def split(channel: Dim, count: Dim) -> tuple[Dim, Dim]:
        return (0, channel) if sizes.groups == 1 else (channel // count, channel % count)

    def read_data(at: Index) -> Scalar:
        group, image = split(at[1], sizes.images)
        return data((image, group * sizes.channels + at[0], *at[2:]))

    def read_window(group: Dim, each: Dim, image: Dim, position: Index) -> Scalar:
        return gradient((image, group * sizes.filters + each, *position))

    def store_tap(at: Index, value: Scalar) -> None:
        store(*split(at[1], sizes.filters), at[0], at[2:], value)

    access = Access(dtype, read_data, read_window, store_tap, loops.source, None)
    # The tiles take a window of one element to cover all the data, but here a stride may have left some over.
    if all(map(is_one, swapped.window)) or any(isinstance(size, int) and size == 0 for size in swapped.window):
        return TiledProduct(swapped, access).write()
    loops.write_loops(swapped, access)


def _plane(sizes: Sizes, slides: Sequence[Slide], dtype: str) -> Stored:
    """For one channel of the data with its padding."""
    padded = [size + slide.before + slide.after for size, slide in zip(sizes.data, slides, strict=True)]
    return allocate([select(sizes.images > 0, size, 0) for size in padded], dtype)


def _inside(at: Index, slides: Sequence[Slide]) -> list[Dim]:
    return [index + slide.before for index, slide in zip(at, slides, strict=True)]


def _under(at: Index, tap: Sequence[Dim], slides: Sequence[Slide]) -> list[Dim]:
    return [i * slide.stride + t * slide.dilation for i, t, slide in zip(at, tap, slides, strict=True)]


def _spread_depthwise(sizes: Sizes, back: Access, slides: Sequence[Slide]) -> None:
    plane = _plane(sizes, slides, back.dtype)
    with grid((sizes.images, sizes.groups)) as (image, group):
        clear(plane)
        with loop(sizes.filters) as each, grid(sizes.window) as tap:
            weight = let(back.weight(group, 0, each, tap))
            with grid(sizes.result) as at:
                place = _under(at, tap, slides)
                plane[place] += weight * back.data((image, group * sizes.filters + each, *at))
            with when(not_equal(weight * 0, 0)), grid(sizes.data) as at:  # other kernels multiply by zeros at the ends
                sources, lands = zip(*map(back.source, range(len(at)), at, tap), strict=True)
                is_met = all_of([(each >= 0) & (each < size) for each, size in zip(sources, sizes.result, strict=True)])
                with when(all_of(lands)):
                    plane[_inside(at, slides)] += select(is_met, 0, weight * 0)
        with grid(sizes.data) as at:
            back.store((image, group, *at), plane[_inside(at, slides)])


def _correlate_depthwise(
    sizes: Sizes, data: _Reader, gradient: _Reader, store: Callable[..., None], slides: Sequence[Slide], dtype: str
) -> None:
    taps = list(itertools.product(*[range(size) for size in sizes.window if isinstance(size, int)]))
    clear(plane := _plane(sizes, slides, dtype))
    with grid((sizes.groups, sizes.filters)) as (group, each):
        totals = [Variable(0, dtype) for _ in taps]
        with when(plane.size > 0), loop(sizes.images) as image:
            with grid(sizes.data) as at:
                plane[_inside(at, slides)] = data((image, group, *at))
            with grid(sizes.result) as at:
                factor = let(gradient((image, group * sizes.filters + each, *at)))
                for tap, total in zip(taps, totals, strict=True):
                    total.value = accumulate(total.value, factor, plane[_under(at, tap, slides)])
        for tap, total in zip(taps, totals, strict=True):
            store(group, each, 0, tap, total.value)
