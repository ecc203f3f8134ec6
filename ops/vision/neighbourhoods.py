"""Operators with a sliding window that is no plain convolution or pool."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Literal

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, NUMBERS, lowest, working_dtype
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, let, loop, require, when
from ...ir.operator import Operator
from ...ir.scalar import Condition, Dim, Scalar, accumulate, all_of, cast, choose, equal, maximum, primitive, select
from ..attributes import BoxedInt, DType, Ints
from ..images.windows import Layout, Slide, checked_extents, require_modest_sizes, slides_of
from ..registry import RELAY_OPERATORS, operator
from ..rules import Array, cast_array, common_dim, common_dtype, common_shape, require_dtype, working
from ..sizes import checked_product, ravel, unravel
from ..views import View
from .pieces import unless_empty, widened_array


class _Pixels:
    """A copy of images in which each pixel is a vector of its channels. One more, of zeros, stands for all outside."""

    def __init__(self, x: Operand, order: Layout) -> None:
        images, channels, *self.sizes = order.standard(x.shape)
        self._outside = unless_empty(x, images * self.sizes[0] * self.sizes[1])
        self.vectors = allocate((self._outside + 1, channels), working_dtype(x.dtype))
        with grid((images, *self.sizes, channels)) as (*pixel, channel):
            at = order.stored((pixel[0], channel, *pixel[1:]))
            self.vectors[ravel(pixel, (images, *self.sizes)), channel] = working(x[at])
        with loop(channels) as channel:
            self.vectors[self._outside, channel] = 0

    def find(self, image: Dim, row: Dim, column: Dim, exists: Condition = True) -> Dim:
        is_inside = all_of((at >= 0) & (at < size) for at, size in zip((row, column), self.sizes, strict=True))
        return let(select(is_inside & exists, (image * self.sizes[0] + row) * self.sizes[1] + column, self._outside))


def _framed(x: Array, rows: Array, columns: Array) -> Array:
    """Of the last two axes, with zeros outside."""
    for axis, places in ((-2, rows), (-1, columns)):
        size = x.shape[axis]
        x = np.insert(x, size, 0, axis).take(np.where((places >= 0) & (places < size), places, size), axis)
    return x


@operator(
    relay="image.dilation2d(data, weight, strides=..., padding=..., dilations=..., data_layout=..., kernel_layout=..., "
    "out_dtype='')"
)
class Dilation(Operator):
    """The largest sum of a pixel and its weight in each window, by channel. As in TVM, the padding counts as 0."""

    strides: Ints = (1, 1)
    padding: Ints = (0, 0)
    dilations: Ints = (1, 1)
    data_layout: str = "NCHW"
    kernel_layout: str = "IHW"
    out_dtype: DType | None = None

    @cached_property
    def _slides(self) -> list[Slide]:
        """TVM's type rule passes over entries after the second."""
        strides, dilations = (each[:2] if set(each[2:]) == {1} else each for each in (self.strides, self.dilations))
        return slides_of(2, strides, dilations, self.padding)

    @property
    def _orders(self) -> tuple[Layout, Layout]:
        return Layout("data_layout", self.data_layout, "NCHW"), Layout("kernel_layout", self.kernel_layout, "IHW")

    def infer(self, x: Operand, weight: Operand) -> TensorSpec:
        require_dtype(x, NUMBERS)
        require_dtype(weight, NUMBERS)
        require(self.out_dtype in (None, *NUMBERS), "out_dtype must be a number, not {}", self.out_dtype)
        (images, channels, *sizes), (depth, *window) = map(Layout.standard_shape, self._orders, (x, weight))
        channels = common_dim(
            channels, depth, "data of shape {} does not fit a weight of shape {}", x.shape, weight.shape
        )
        require_modest_sizes(window)
        require(all_of(size > 0 for size in window), "a weight of shape {} has an empty window", weight.shape)
        counts = map(Slide.window_count, self._slides, sizes, window)
        return TensorSpec(
            self._orders[0].stored((images, channels, *counts)), self.out_dtype or common_dtype(x, weight)
        )

    def reference(self, data: Array, weight: Array) -> Array:
        dtype = self.out_dtype or data.dtype.name
        x, weight = (cast_array(each, dtype) for each in map(Layout.standard_array, self._orders, (data, weight)))
        starts = [
            range(-slide.before, size + slide.after - (taps - 1) * slide.dilation, slide.stride)
            for slide, size, taps in zip(self._slides, x.shape[2:], weight.shape[1:], strict=True)
        ]
        best = np.full((*x.shape[:2], *map(len, starts)), lowest(dtype), dtype)
        for tap in np.ndindex(weight.shape[1:]) if best.size else ():
            places = [
                np.array(each) + at * slide.dilation for each, at, slide in zip(starts, tap, self._slides, strict=True)
            ]
            best = np.maximum(best, _framed(x, *places) + weight[:, *tap, None, None])
        return self._orders[0].stored_array(best)

    def compute(self, out: Stored, x: Operand, weight: Operand) -> None:
        data_order, weight_order = self._orders
        with grid(out.shape) as at:
            (image, channel, *window), best = data_order.standard(at), Variable(lowest(out.dtype), out.dtype)
            with grid(weight_order.standard(weight.shape)[1:]) as tap:
                pixel = [
                    let(each.start(i) + t * each.dilation) for each, i, t in zip(self._slides, window, tap, strict=True)
                ]
                sizes = data_order.standard(x.shape)[2:]
                is_inside = all_of((i >= 0) & (i < size) for i, size in zip(pixel, sizes, strict=True))
                value = choose(
                    is_inside, cast(x[data_order.stored((image, channel, *pixel))], out.dtype), cast(0, out.dtype)
                )
                best.value = maximum(best.value, value + cast(weight[weight_order.stored((channel, *tap))], out.dtype))
            out[at] = best.value


@operator(
    relay="nn.correlation(data1, data2, kernel_size, max_displacement, stride1, stride2, padding, is_multiply, layout)"
)
class Correlation(Operator):
    """FlowNet's: the mean product, or else absolute difference, of a patch of `data1` and displaced ones of `data2`.

    Patches lie `stride1` apart. There is a channel for each displacement, in steps of `stride2`, down and then across.
    """

    kernel_size: int = 1
    max_displacement: int = 1
    stride1: int = 1
    stride2: int = 1
    padding: Ints = (0, 0)
    is_multiply: bool = True
    layout: Literal["NCHW"] = "NCHW"

    @cached_property
    def _slides(self) -> list[Slide]:
        return slides_of(2, (self.stride1,) * 2, (1, 1), self.padding)

    @property
    def _shifts(self) -> range:
        """Along an axis, from the start of all that one result reads."""
        return range(self.max_displacement % self.stride2, 2 * self.max_displacement + 1, self.stride2)

    def infer(self, first: Operand, second: Operand) -> TensorSpec:
        for name, least in (("kernel_size", 1), ("max_displacement", 0), ("stride1", 1), ("stride2", 1)):
            checked_extents(name, (getattr(self, name),), [1], least)
        require(self.kernel_size % 2 == 1, "kernel_size must be odd, not {}", self.kernel_size)
        Layout("layout", self.layout, "NCHW").standard_shape(first)
        images, _, *sizes = common_shape(first.shape, second.shape)
        require_dtype(first, FLOATS)
        counts = map(Slide.window_count, self._slides, sizes, [2 * self.max_displacement + self.kernel_size] * 2)
        return TensorSpec((images, checked_product([len(self._shifts)] * 2), *counts), common_dtype(first, second))

    def reference(self, data1: Array, data2: Array) -> Array:
        reach, size, shifts = self.max_displacement, self.kernel_size, self._shifts
        starts = [
            range(-slide.before, length + slide.after - 2 * reach - size + 1, self.stride1)
            for slide, length in zip(self._slides, data1.shape[2:], strict=True)
        ]
        total = np.zeros((len(data1), len(shifts), len(shifts), *map(len, starts)))
        for i, j, down, across in np.ndindex(size, size, *total.shape[1:3]) if total.size and data1.shape[1] else ():
            rows, columns = np.array(starts[0]) + i, np.array(starts[1]) + j
            fixed = _framed(widened_array(data1), rows + reach, columns + reach)
            moved = _framed(widened_array(data2), rows + shifts[down], columns + shifts[across])
            total[:, down, across] += (fixed * moved if self.is_multiply else abs(fixed - moved)).sum(1, "float64")
        mean = total / (size * size * data1.shape[1])
        return mean.reshape(len(data1), len(shifts) ** 2, *total.shape[3:]).astype(data1.dtype)

    def compute(self, out: Stored, first: Operand, second: Operand) -> None:
        shifts, channels, reach = self._shifts, first.shape[1], self.max_displacement
        with when(out.size > 0):
            fixed, moved = (_Pixels(x, Layout("layout", self.layout, "NCHW")) for x in (first, second))
            terms = let(cast(channels, fixed.vectors.dtype) * self.kernel_size**2)
            with grid((out.shape[0], *out.shape[2:], len(shifts), len(shifts)), parallel=True) as (
                image,
                *at,
                down,
                across,
            ):
                total = Variable(0, terms.dtype)
                with when(channels > 0), grid((self.kernel_size,) * 2) as tap:
                    row, column = (slide.start(i) + t for slide, i, t in zip(self._slides, at, tap, strict=True))
                    here = fixed.find(image, row + reach, column + reach)
                    steps = (shifts.start + n * shifts.step for n in (down, across))
                    there = moved.find(image, row + next(steps), column + next(steps))
                    with loop(channels) as channel:
                        a, b = fixed.vectors[here, channel], moved.vectors[there, channel]
                        total.value = accumulate(
                            total.value, *((a, b) if self.is_multiply else [primitive("fabs", a - b)])
                        )
                out[image, down * len(shifts) + across, *at] = cast(total.value / terms, out.dtype)


@operator(
    relay="nn.deformable_conv2d(data, offset, weight, strides=..., padding=..., dilation=..., deformable_groups=1, "
    "groups=1, channels=None, kernel_size=None, data_layout=..., kernel_layout=..., out_layout='', out_dtype='')"
)
class DeformableConvolution(Operator):
    """A convolution whose taps are bilinear samples, moved by `offset`: for each group of channels and tap, y and x.

    As in TVM, a sample before the first row or column is 0, while one after the last fades out over a pixel.
    """

    strides: Ints = (1, 1)
    padding: Ints = (0, 0)
    dilation: Ints = (1, 1)
    deformable_groups: int = 1
    groups: int = 1
    channels: BoxedInt | None = None
    kernel_size: Ints | None = None
    data_layout: str = "NCHW"
    kernel_layout: str = "OIHW"
    out_layout: str = ""
    out_dtype: DType | None = None

    @cached_property
    def _rigid(self) -> Any:
        """The convolution that it is without offsets."""
        return RELAY_OPERATORS["nn.conv2d"](**self.attributes_named(*self.defaults.keys() - {"deformable_groups"}))

    @property
    def _orders(self) -> list[Layout]:
        """Of the data and the offsets, of the weight, and of the result."""
        layouts = {"data_layout": "NCHW", "kernel_layout": "OIHW", "out_layout": "NCHW"}
        return [Layout(name, getattr(self, name) or self.data_layout, standard) for name, standard in layouts.items()]

    def _product(self, dtype: str) -> Any:
        """It takes samples by image, pixel, tap and channel, and a weight whose window is one row of all the taps."""
        return RELAY_OPERATORS["nn.conv2d"](groups=self.groups, data_layout="NHWC", out_layout="NCHW", out_dtype=dtype)

    def _offset_spec(self, x: Operand, weight: Any) -> TensorSpec:
        data_order, weight_order, result_order = self._orders
        checked_extents("deformable_groups", (self.deformable_groups,), [1], least=1)
        images, _, *pixels = result_order.standard(self._rigid.infer(x, weight).shape)
        count = checked_product([2 * self.deformable_groups, *weight_order.standard(weight.shape)[2:]])
        return TensorSpec(data_order.stored((images, count, *pixels)), x.dtype)

    def deduce(self, x: Operand | None, offsets: Operand | None, weight: Operand | None) -> dict[int, TensorSpec]:
        known = weight or self._rigid.deduce(x, None).get(1)
        return {} if x is None or known is None else {1: self._offset_spec(x, known), 2: known}

    def infer(self, x: Operand, offsets: Operand, weight: Operand) -> TensorSpec:
        require_dtype(x, FLOATS)
        require_dtype(offsets, FLOATS)
        common_shape(offsets.shape, self._offset_spec(x, weight).shape)
        channels, inputs = self._orders[0].standard(x.shape)[1], self._orders[1].standard(weight.shape)[1]
        require(
            equal(channels, inputs * self.groups), "{} channels are not {} groups of {}", channels, self.groups, inputs
        )
        message = "{} channels do not divide into {} deformable groups"
        require(equal(channels % self.deformable_groups, 0), message, channels, self.deformable_groups)
        result = self._rigid.infer(x, weight)
        outputs, produced = self._orders[1].standard(weight.shape)[0], self._orders[2].standard(result.shape)[1]
        require(equal(outputs, produced), "channels is {}, but the weight has shape {}", produced, weight.shape)
        return result

    def reference(self, data: Array, offset: Array, weight: Array) -> Array:
        data_order, weight_order, result_order = self._orders
        x, weight = widened_array(data_order.standard_array(data)), weight_order.standard_array(weight)
        offset, (filters, depth, *window) = data_order.standard_array(offset).astype(x.dtype), weight.shape
        shape, dtype, taps = (len(x), filters, *offset.shape[2:]), self.out_dtype or data.dtype.name, np.prod(window)
        if not (np.prod(shape) and depth):
            return result_order.stored_array(np.zeros(shape, dtype))
        samples = self._sample_arrays(x, offset.reshape(len(x), -1, *window, 2, *shape[2:]))
        samples = samples.transpose(0, 4, 5, 2, 3, 1, 6).reshape(len(x), -1, taps, x.shape[1])
        total = self._product(dtype).reference(samples, weight.reshape(filters, depth, 1, taps))
        return result_order.stored_array(total.reshape(shape))

    def _sample_arrays(self, x: Array, offsets: Array) -> Array:
        """By image, group, the tap's row and column, the result's row and column, and channel in the group."""
        image, group, *indices = np.ix_(*map(range, offsets[:, :, :, :, 0].shape))
        places = [
            (indices[2 + axis] * stride - before + indices[axis] * dilation).astype(x.dtype) + offsets[:, :, :, :, axis]
            for axis, (stride, dilation, before, _) in enumerate(self._rigid.slides)
        ]
        is_inside = np.all([(each >= 0) & (each < size) for each, size in zip(places, x.shape[2:], strict=True)], 0)
        (down, rows), (across, columns) = (np.modf(np.where(is_inside, each, 0)) for each in places)
        grouped = x.reshape(len(x), self.deformable_groups, x.shape[1] // self.deformable_groups, *x.shape[2:])
        framed, total = np.pad(np.moveaxis(grouped, 2, -1), [(0, 0)] * 2 + [(0, 2)] * 2 + [(0, 0)]), 0
        for i, j in np.ndindex(2, 2):
            share = (down if i else 1 - down) * (across if j else 1 - across)
            total = total + framed[image, group, rows.astype(INDEX) + i, columns.astype(INDEX) + j] * share[..., None]
        return np.where(is_inside[..., None], total, 0)

    def compute(self, out: Stored, x: Operand, offsets: Operand, weight: Operand) -> None:
        data_order, weight_order, result_order = self._orders
        images, filters, *result = result_order.standard(out.shape)
        _, depth, *window = weight_order.standard(weight.shape)
        pixels, taps = let(result[0] * result[1]), let(window[0] * window[1])
        with when(out.size > 0):
            source = _Pixels(x, data_order)
            samples = allocate((images, pixels, taps, source.vectors.shape[1]), source.vectors.dtype)
            width = let(samples.shape[3] // self.deformable_groups)
            with grid((images, *result, *window, self.deformable_groups), parallel=True) as (image, *at, group):
                pixel, tap = let(ravel(at[:2], result)), let(ravel(at[2:], window))
                moves = [
                    offsets[data_order.stored((image, (group * taps + tap) * 2 + axis, *at[:2]))] for axis in range(2)
                ]
                corners = self._corners(source, image, at[:2], at[2:], moves)
                with loop((group + 1) * width, group * width) as channel:
                    first, *others = [source.vectors[place, channel] * share for place, share in corners]
                    samples[image, pixel, tap, channel] = sum(others, first)
            row = View(
                weight, (filters, depth, 1, taps), lambda at: weight_order.stored((*at[:2], *unravel(at[3], window)))
            )
            column = View(
                out, (images, filters, pixels, 1), lambda at: result_order.stored((*at[:2], *unravel(at[2], result)))
            )
            self._product(out.dtype).compute(column, samples, row)

    def _corners(
        self, source: _Pixels, image: Dim, pixel: Any, tap: Any, moves: list[Scalar]
    ) -> list[tuple[Dim, Scalar]]:
        """The four pixels around a sample, and their shares."""
        dtype, axes, tests = source.vectors.dtype, [], []
        for slide, at, offset, move, size in zip(self._rigid.slides, pixel, tap, moves, source.sizes, strict=True):
            place = let(cast(slide.start(at) + offset * slide.dilation, dtype) + cast(move, dtype))
            fits = let((place >= 0) & (place < cast(size, dtype)))
            whole = let(primitive("floor", place := let(select(fits, place, 0))))
            axes.append(
                [(let(cast(whole, INDEX)), let(1 - (place - whole))), (let(cast(whole, INDEX) + 1), let(place - whole))]
            )
            tests.append(fits)
        return [(source.find(image, i, j, all_of(tests)), let(a * b)) for i, a in axes[0] for j, b in axes[1]]
