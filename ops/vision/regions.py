"""Operators that make a small image of each region of a larger one, as TVM declares them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, INTEGERS, NUMBERS
from ...ir.loop_builder import Operand, Stored, TensorSpec, allocate, grid, let, loop, require, when
from ...ir.operator import Operator
from ...ir.scalar import Condition, Dim, Scalar, cast, clamp, equal, maximum, minimum, negate, primitive, select
from ..attributes import DType, Ints
from ..images.windows import Layout, checked_extents
from ..literals import repeated
from ..registry import operator
from ..rules import Array, cast_array, common_shape, require_dtype, require_rank
from .region_sampling import LargestSample, RoiAlign, require_image


def _float_for(dtype: str) -> str:
    return "float64" if dtype == "float64" else "float32"


class _OnRegions(Operator):
    """A subclass works in floats with the channels last, where one pixel is a vector."""

    layout: str = "NCHW"

    @property
    def _order(self) -> Layout:
        return Layout("layout", self.layout, "NHWC")

    def result_spec(self, x: Operand, count: Dim, name: str, size: Ints, dtype: str | None = None) -> TensorSpec:
        _, height, width, channels = self._order.standard_shape(x)
        checked_extents(name, size, [2], least=1)
        require(equal(count, 0) | ((height > 0) & (width > 0)), "the images have no pixels")
        return TensorSpec(self._order.stored((count, *size, channels)), dtype or x.dtype)

    def result_array(self, x: Array, *others: Array, dtype: str | None = None) -> Array:
        images = self._order.standard_array(x).astype(_float_for(x.dtype.name))
        return self._order.stored_array(cast_array(self.pooled_array(images, *others), dtype or x.dtype.name))

    def compute(self, out: Stored, x: Operand, *others: Operand) -> None:
        order, wide, images, result = self._order, _float_for(x.dtype), x, out
        if (self.layout, x.dtype) != ("NHWC", wide):
            images = allocate(order.standard(x.shape), wide)
            with grid(images.shape) as at:
                images[at] = cast(x[order.stored(at)], wide)
        if (self.layout, out.dtype) != ("NHWC", wide):
            result = allocate(order.standard(out.shape), wide)
        self.pool(result, images, *others)
        if result is not out:
            with grid(out.shape) as at:
                out[at] = cast(result[order.standard(at)], out.dtype)

    pooled_array: ClassVar[Callable[..., Array]]  # the reference
    pool: ClassVar[Callable[..., None]]  # the kernel


class _Pooling(_OnRegions):
    """A region is a row of (image, left, top, right, bottom), whose corners are multiplied by `spatial_scale`."""

    pooled_size: Ints
    spatial_scale: float

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"pooled_size": repeated(given["pooled_size"], 2)}

    def infer(self, x: Operand, regions: Operand) -> TensorSpec:
        require_rank(regions, 2, "the regions")
        count, _ = common_shape(regions.shape, (regions.shape[0], 5))
        require_dtype(regions, FLOATS)
        require_dtype(x, FLOATS)
        return self.result_spec(x, count, "pooled_size", self.pooled_size)

    def reference(self, data: Array, rois: Array) -> Array:
        return self.result_array(data, rois)

    def corner_arrays(self, regions: Array, dtype: Any) -> list[Array]:
        """The starts and the ends, each down and then across."""
        return np.split(regions[:, [2, 1, 4, 3]].astype(dtype) * dtype.type(self.spatial_scale), 2, 1)

    def ends(self, regions: Operand, number: Dim, axis: int, dtype: str) -> list[Scalar]:
        return [let(cast(regions[number, column - axis], dtype) * self.spatial_scale) for column in (2, 4)]


@operator(
    relay="vision.roi_align(data, rois, pooled_size, spatial_scale, sample_ratio=-1, layout='NCHW', mode='avg')",
    relax="vision.roi_align(data, rois, pooled_size, spatial_scale, sample_ratio=-1, aligned=False, layout='NCHW', "
    "mode='avg')",
)
class AlignRegions(_Pooling):
    """The mean or the largest of the bilinear samples in each bin of a region (image, left, top, right, bottom).

    Unless `sample_ratio` is positive, a bin has a sample for each pixel or part of one. A sample outside the image is
    0, as is a bin without samples. As in TVM, `aligned` only lets a region be smaller than a pixel, and shifts nothing.
    """

    layout: Literal["NCHW", "NHWC"] = "NCHW"
    sample_ratio: int = -1
    aligned: bool = False
    mode: Literal["avg", "max"] = "avg"

    @cached_property
    def _sampler(self) -> RoiAlign:
        sampler = RoiAlign if self.mode == "avg" else LargestSample
        return sampler(bins=self.pooled_size, samples=max(self.sample_ratio, 0), mode=self.mode)

    def infer(self, x: Operand, regions: Operand) -> TensorSpec:
        self._sampler.require_modest_samples()
        return super().infer(x, regions)

    def pooled_array(self, x: Array, regions: Array) -> Array:
        starts, ends = self.corner_arrays(regions, x.dtype)
        extents = ends - starts if self.aligned else np.maximum(ends - starts, 1)
        return self._sampler.reference(x, np.hstack([starts, extents]), cast_array(regions[:, 0], INDEX))

    def pool(self, out: Stored, x: Operand, regions: Operand) -> None:
        areas, images = allocate((out.shape[0], 4), x.dtype), allocate(out.shape[:1], INDEX)
        with loop(out.shape[0]) as number:
            images[number] = cast(regions[number, 0], INDEX)
            for axis in range(2):
                start, end = self.ends(regions, number, axis, x.dtype)
                areas[number, axis] = start
                areas[number, 2 + axis] = end - start if self.aligned else maximum(end - start, 1)
        self._sampler.compute(out, x, areas, images)


class _MaxPooling(_Pooling):
    rounds_halves_up: ClassVar[bool]  # or else away from zero
    slack: ClassVar[float]  # by which a bin may pass the edge of a pixel without taking it in

    def pooled_array(self, x: Array, regions: Array) -> Array:
        result, images = (
            np.zeros((len(regions), *self.pooled_size, x.shape[3]), x.dtype),
            cast_array(regions[:, 0], INDEX),
        )
        for number, image in enumerate(images.tolist()):
            require_image(number, image, len(x))
        starts, ends = map(self._rounded_array, self.corner_arrays(regions, x.dtype))
        steps = np.maximum(ends - starts + 1, 1).astype(x.dtype) / np.array(self.pooled_size, x.dtype)
        for number, *cell in np.ndindex(result.shape[:3]) if result.size else ():
            first, last = np.array([cell, np.add(cell, 1)], x.dtype) * steps[number]
            bounds = np.array([np.floor(first + self.slack), np.ceil(last - self.slack)]).astype(INDEX) + starts[number]
            window = x[images[number], *map(slice, *bounds.clip(0))]
            result[number, *cell] = window.max((0, 1)) if window.size else 0
        return result

    def _rounded_array(self, corners: Array) -> Array:
        fractions, wholes = np.modf(corners)
        rounded = np.floor(corners + 0.5) if self.rounds_halves_up else wholes + np.trunc(2 * fractions)
        return cast_array(rounded, "int32").astype(INDEX)

    def pool(self, out: Stored, x: Operand, regions: Operand) -> None:
        with loop(out.shape[0]) as number:
            require_image(number, let(cast(regions[number, 0], INDEX)), x.shape[0])
        with when(out.size > 0), grid(out.shape[:3], parallel=True) as (number, *cell):
            image = let(cast(regions[number, 0], INDEX))
            (top, bottom), (left, right) = (self._bin(x, regions, number, axis, cell[axis]) for axis in range(2))
            start = let(cast(select((top < bottom) & (left < right), -np.inf, 0.0), out.dtype))
            with loop(out.shape[3]) as channel:
                out[number, *cell, channel] = start
            with loop(bottom, top) as row, loop(right, left) as column, loop(out.shape[3]) as channel:
                out[number, *cell, channel] = maximum(out[number, *cell, channel], x[image, row, column, channel])

    def _bin(self, x: Operand, regions: Operand, number: Dim, axis: int, cell: Dim) -> list[Scalar]:
        """Its first pixel along an axis, and the one after its last."""
        corners = self.ends(regions, number, axis, x.dtype)
        rounded = [
            primitive("floor", each + 0.5) if self.rounds_halves_up else primitive("round", each) for each in corners
        ]
        start, end = (let(cast(cast(each, "int32"), INDEX)) for each in rounded)
        step = let(cast(maximum(end - start + 1, 1), x.dtype) / self.pooled_size[axis])
        first, last = cast(cell, x.dtype) * step + self.slack, cast(cell + 1, x.dtype) * step - self.slack
        edges = primitive("floor", first), primitive("ceil", last)
        return [let(clamp(cast(edge, INDEX) + start, 0, x.shape[1 + axis])) for edge in edges]


@operator(relay="vision.roi_pool(data, rois, pooled_size, spatial_scale, layout='NCHW')")
class PoolRegions(_MaxPooling):
    """The largest pixel in each bin of a region (image, left, top, right, bottom), or 0 outside the image.

    The corners are rounded to pixels, halves away from zero, and both belong to the region.
    """

    layout: Literal["NCHW", "NHWC"] = "NCHW"
    rounds_halves_up, slack = False, 1e-5


@operator(relax="vision.roi_pool(data, rois, pooled_size, spatial_scale, layout='NCHW')")
class RelaxPoolRegions(_MaxPooling):
    """As Relay's, but halves are rounded up, and a bin takes in a pixel that only an error of rounding reaches."""

    layout: Literal["NCHW"] = "NCHW"
    rounds_halves_up, slack = True, 0.0


@operator(
    relay="image.crop_and_resize(data, boxes, box_indices, crop_size, layout, method='bilinear', "
    "extrapolation_value=0, out_dtype=None)"
)
class CropAndResize(_OnRegions):
    """Resamples boxes of (top, left, bottom, right), from 0 at the first pixel to 1 at the last, to `crop_size`.

    `box_indices` has each box's image. A crop of size 1, which TVM leaves undefined, takes the middle of its box.
    """

    crop_size: Ints
    method: Literal["bilinear", "nearest_neighbor"] = "bilinear"
    extrapolation_value: float = 0.0
    out_dtype: DType | None = None

    def infer(self, x: Operand, boxes: Operand, images: Operand) -> TensorSpec:
        require_rank(images, 1, "box_indices")
        count, _ = common_shape(boxes.shape, (images.shape[0], 4))
        for operand, dtypes in ((x, NUMBERS), (boxes, FLOATS), (images, INTEGERS)):
            require_dtype(operand, dtypes)
        return self.result_spec(x, count, "crop_size", self.crop_size, self.out_dtype)

    def reference(self, data: Array, boxes: Array, box_indices: Array) -> Array:
        return self.result_array(data, boxes, box_indices, dtype=self.out_dtype)

    def pooled_array(self, x: Array, boxes: Array, images: Array) -> Array:
        result = np.zeros((len(boxes), *self.crop_size, x.shape[3]), x.dtype)
        for number, image in enumerate(images.astype(INDEX).tolist()):
            require_image(number, image, len(x))
            if result.size:
                result[number] = self._crop_array(x[image], boxes[number].astype(x.dtype))
        return result

    def _crop_array(self, crop: Array, box: Array) -> Array:
        is_inside = np.ones(self.crop_size, bool)
        for axis in (1, 0):
            (start, end), last, count = box[axis::2], box.dtype.type(crop.shape[axis] - 1), self.crop_size[axis]
            places = start * last + last * (end - start) / (count - 1) * np.arange(count).astype(box.dtype)
            places = places if count > 1 else np.array([(start + end) / 2 * last])
            is_inside &= np.expand_dims(fits := (places >= 0) & (places <= last), 1 - axis)
            fractions, lows = np.modf(np.where(fits, places, 0))
            before, after = (crop.take(lows.astype(INDEX) + step, axis, mode="clip") for step in range(2))
            share, is_blended = np.expand_dims(fractions, (1 - axis, 2)), self.method == "bilinear"
            crop = before * (1 - share) + after * share if is_blended else np.where(share < 0.5, before, after)
        return np.where(is_inside[..., None], crop, box.dtype.type(self.extrapolation_value))

    def pool(self, out: Stored, x: Operand, boxes: Operand, images: Operand) -> None:
        with loop(out.shape[0]) as number:
            require_image(number, let(cast(images[number], INDEX)), x.shape[0])
        with when(out.size > 0), grid(out.shape[:3], parallel=True) as (number, *cell):
            image = let(cast(images[number], INDEX))
            (fits_down, rows, down), (fits_across, columns, across) = (
                self._taps(x, boxes, number, axis, cell[axis]) for axis in range(2)
            )
            with when(is_inside := let(fits_down & fits_across)), loop(out.shape[3]) as channel:
                lines = [self._blend([x[image, row, each, channel] for each in columns], across) for row in rows]
                out[number, *cell, channel] = self._blend(lines, down)
            with when(negate(is_inside)), loop(out.shape[3]) as channel:
                out[number, *cell, channel] = self.extrapolation_value

    def _taps(
        self, x: Operand, boxes: Operand, number: Dim, axis: int, cell: Dim
    ) -> tuple[Condition, list[Dim], Scalar]:
        """Along an axis: whether a sample is in the image, the pixels that it reads, and the share of the second."""
        start, end = (let(cast(boxes[number, side], x.dtype)) for side in (axis, axis + 2))
        size, count = x.shape[1 + axis], self.crop_size[axis]
        last = let(cast(size - 1, x.dtype))
        if count > 1:
            place = let(start * last + last * (end - start) / (count - 1) * cast(cell, x.dtype))
        else:
            place = let((start + end) / 2 * last)
        whole = let(primitive("floor" if self.method == "bilinear" else "round", place))
        pixel = let(clamp(cast(whole, INDEX), 0, size - 1))
        pixels = [pixel, let(minimum(pixel + 1, size - 1))] if self.method == "bilinear" else [pixel]
        return (place >= 0) & (place <= last), pixels, let(place - whole)

    def _blend(self, values: list[Scalar], share: Scalar) -> Scalar:
        return values[0] * (1 - share) + values[1] * share if self.method == "bilinear" else values[0]
