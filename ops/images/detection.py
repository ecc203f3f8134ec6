"""The operators that detectors apply to boxes."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from ...ir.dtypes import INDEX
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, let, loop, require, when, while_
from ...ir.operator import Operator
from ...ir.scalar import Condition, Dim, Scalar, cast, clamp, equal, maximum, minimum, negate, primitive, select
from ..attributes import Ints
from ..indexing.sorter import Sorter
from ..registry import operator
from ..rules import Array, Sizes, common_dtype, common_shape, require_dtype, require_rank
from ..shapes.shape_values import sizes_of
from ..sizes import only_element
from .windows import checked_extents

_WIDE_FLOATS = ("float32", "float64")
_MAX_SAMPLES = 1 << 16  # of a bin along one axis
_TOO_LARGE = "region {} is too large to sample"
_NO_IMAGE = "region {} is in image {}, but there are {}"


@operator(relax="onnx.suppress_boxes(boxes, scores, most, max_overlap, score_threshold=None)")
class SuppressBoxes(Operator):
    """For each image and class, the numbers of the `most` best boxes that overlap no better one too much, then -1s.

    A box is its two low coordinates and then its two high ones. Overlap is intersection over union.
    """

    def infer(
        self, boxes: Operand, scores: Operand, most: tuple[Operand, ...], max_overlap: Operand, *threshold: Operand
    ) -> TensorSpec:
        require_dtype(boxes, _WIDE_FLOATS)
        common_dtype(boxes, scores, max_overlap, *threshold)
        require_rank(scores, 3, "the scores")
        common_shape(boxes.shape, (scores.shape[0], scores.shape[2], 4))
        for bound in (max_overlap, *threshold):
            only_element(bound, "a threshold")
        require(len(most) == 1, "`most` must be one size, not {}", len(most))
        require((count := sizes_of(most)[0]) >= 0, "it cannot keep {} boxes", count)
        return TensorSpec((*scores.shape[:2], count), INDEX)

    def reference(
        self, boxes: Array, scores: Array, most: Sizes, max_overlap: Array, score_threshold: Array | None = None
    ) -> Array:
        kept = np.full((*scores.shape[:2], int(most[0])), -1, INDEX)
        for image, kind in np.ndindex(scores.shape[:2]) if kept.size else ():
            row, lows, highs = scores[image, kind], boxes[image, :, :2], boxes[image, :, 2:]
            areas, left = (highs - lows).prod(1), len(row) - 1 - np.argsort(row[::-1], kind="stable")[::-1]
            left = left if score_threshold is None else left[row[left] > score_threshold.item()]
            for place in range(int(most[0])):
                if not left.size:
                    break
                kept[image, kind, place] = best = left[0]
                left = left[1:]
                shared = (np.minimum(highs[left], highs[best]) - np.maximum(lows[left], lows[best])).clip(0).prod(1)
                left = left[~((shared > 0) & (shared / (areas[left] + areas[best] - shared) > max_overlap.item()))]
        return kept

    def compute(
        self, out: Stored, boxes: Operand, scores: Operand, most: Any, max_overlap: Operand, *threshold: Operand
    ) -> None:
        sorter, chosen = Sorter(scores.shape[2], scores.dtype), allocate((4, out.shape[2]), boxes.dtype)
        limit = let(only_element(max_overlap, "a threshold"))
        least = [let(only_element(bound, "a threshold")) for bound in threshold]
        with grid(out.shape) as at:
            out[at] = -1
        with when(out.size > 0), grid(out.shape[:2]) as row:
            candidates, place, found = _sort_candidates(sorter, scores, row, *least), Variable(0), Variable(0)
            with while_((place.value < candidates) & (found.value < out.shape[2])):
                number = sorter.position(place.value)
                box = [let(boxes[row[0], number, side]) for side in range(4)]
                with when(negate(_overlaps_any(box, chosen, let(found.value), limit))):
                    for side, coordinate in enumerate(box):
                        chosen[side, found.value] = coordinate
                    out[*row, found.value] = number
                    found.value += 1
                place.value += 1


def _sort_candidates(sorter: Sorter, scores: Operand, row: tuple[Dim, ...], threshold: Scalar | None = None) -> Dim:
    """Gives how many boxes pass the threshold. Only those are sorted, and they are often few."""

    def passes(box: Dim) -> Condition:
        return True if threshold is None else scores[*row, box] > threshold

    count = Variable(0)
    with loop(scores.shape[2]) as box:
        count.value += cast(passes(box), INDEX)
    with when((candidates := let(count.value)) > 0):
        sorter.sort(lambda box: select(passes(box), scores[*row, box], -np.inf), candidates, ascending=False)
    return candidates


def _overlaps_any(box: list[Scalar], chosen: Stored, count: Dim, limit: Scalar) -> Scalar:
    def area(sides: list[Scalar]) -> Scalar:
        return (sides[2] - sides[0]) * (sides[3] - sides[1])

    overlaps, earlier = Variable(False), Variable(0)
    with while_((earlier.value < count) & negate(overlaps.value)):
        other = [let(chosen[side, earlier.value]) for side in range(4)]
        height, width = (minimum(box[at + 2], other[at + 2]) - maximum(box[at], other[at]) for at in range(2))
        shared = let(maximum(height, 0) * maximum(width, 0))
        overlaps.value = (shared > 0) & (shared / (area(box) + area(other) - shared) > limit)
        earlier.value += 1
    return overlaps.value


class _Bin(NamedTuple):
    """One bin of a region along one axis of an image."""

    start: Scalar
    extent: Scalar
    samples: Dim
    size: Dim

    def taps(self, sample: Dim) -> tuple[Condition, list[tuple[Dim, Scalar]]]:
        """Whether a sample is within a pixel of the image, and the two pixels around it with their weights."""
        dtype = self.start.dtype
        place = let(self.start + (cast(sample, dtype) + 0.5) * self.extent / cast(self.samples, dtype))
        inside = let(clamp(place, 0, cast(self.size - 1, dtype)))
        low = let(clamp(cast(inside, INDEX), 0, self.size - 1))
        fraction = let(inside - cast(low, dtype))
        is_near = (place >= -1) & (place <= cast(self.size, dtype))
        return is_near, [(low, let(1 - fraction)), (let(minimum(low + 1, self.size - 1)), fraction)]


@operator(relax="onnx.roi_align(x, regions, images, bins, samples=0, mode='avg')")
class RoiAlign(Operator):
    """Pools bilinear samples in the `bins` of each region, which is (top, left, height, width) in pixels.

    The channels are last. With 0 `samples` along a bin, there is one for each pixel or part of one. A sample outside
    the image is 0. As in ONNX, "max" is the largest weighted pixel, not the largest sample.
    """

    bins: Ints
    samples: int = 0
    mode: Literal["avg", "max"] = "avg"

    def infer(self, x: Operand, regions: Operand, images: Operand) -> TensorSpec:
        require_dtype(x, _WIDE_FLOATS)
        require_dtype(images, (INDEX,))
        require_rank(x, 4, "the data")
        require_rank(images, 1, "the images' numbers")
        checked_extents("bins", self.bins, [2], least=1)
        require(0 <= self.samples <= _MAX_SAMPLES, "a bin cannot have {} samples along an axis", self.samples)
        count, _ = common_shape(regions.shape, (images.shape[0], 4))
        require(equal(count, 0) | ((x.shape[1] > 0) & (x.shape[2] > 0)), "the images have no pixels")
        return TensorSpec((count, *self.bins, x.shape[3]), common_dtype(x, regions))

    def reference(self, x: Array, regions: Array, images: Array) -> Array:
        result = np.zeros((len(regions), *self.bins, x.shape[3]), x.dtype)
        extents = regions[:, 2:] / np.array(self.bins, x.dtype)
        counts = np.full(extents.shape, self.samples) if self.samples else np.fmax(np.ceil(extents), 0)
        for at, image in enumerate(images.tolist()):
            require(0 <= image < len(x), _NO_IMAGE, at, image, len(x))
            require(bool(counts[at].max() <= _MAX_SAMPLES), _TOO_LARGE, at)
        for at, *cell in np.ndindex(result.shape[:3]) if result.size else ():
            starts = regions[at, :2] + np.array(cell, x.dtype) * extents[at]
            (rows, down), (columns, across) = map(_tap_arrays, starts, extents[at], counts[at], x.shape[1:3])
            terms = x[images[at]][np.ix_(rows, columns)] * np.outer(down, across)[..., None]
            if terms.size and self.mode == "avg":
                result[at, *cell] = terms.sum((0, 1)) / counts[at].prod()
            elif terms.size:
                has_outside = len(rows) * len(columns) < 4 * int(counts[at, 0]) * int(counts[at, 1])
                result[at, *cell] = terms.max((0, 1), initial=0 if has_outside else -np.inf)
        return result

    def compute(self, out: Stored, x: Operand, regions: Operand, images: Operand) -> None:
        with loop(out.shape[0]) as at:
            require((images[at] >= 0) & (images[at] < x.shape[0]), _NO_IMAGE, at, images[at], x.shape[0])
            down, across = (self._bin(x, regions, at, axis, 0) for axis in range(2))
            require(maximum(down.samples, across.samples) <= _MAX_SAMPLES, _TOO_LARGE, at)
        with grid(out.shape[:3], parallel=True) as cell:
            down, across = (self._bin(x, regions, cell[0], axis, cell[1 + axis]) for axis in range(2))
            self._pool(out, cell, x, let(images[cell[0]]), down, across)

    def _bin(self, x: Operand, regions: Operand, at: Dim, axis: int, number: Dim) -> _Bin:
        extent = let(regions[at, 2 + axis] / self.bins[axis])
        samples = self.samples or let(maximum(cast(primitive("ceil", extent), INDEX), 0))
        return _Bin(let(regions[at, axis] + cast(number, x.dtype) * extent), extent, samples, x.shape[1 + axis])

    def _pool(self, out: Stored, cell: tuple[Dim, ...], x: Operand, image: Dim, down: _Bin, across: _Bin) -> None:
        is_mean, count, near = self.mode == "avg", let(down.samples * across.samples), Variable(0)
        with loop(out.shape[3]) as channel:
            out[*cell, channel] = 0 if is_mean else -np.inf
        with loop(down.samples) as row:
            is_row_near, rows = down.taps(row)
            with when(is_row_near), loop(across.samples) as column:
                is_near, columns = across.taps(column)
                with when(is_near):
                    near.value += 1
                    self._add_sample(out, cell, x, [((image, i, j), let(a * b)) for i, a in rows for j, b in columns])
        least = let(cast(select(equal(near.value, maximum(count, 1)), -np.inf, 0.0), x.dtype))
        with loop(out.shape[3]) as channel:
            total = out[*cell, channel]
            out[*cell, channel] = total / cast(maximum(count, 1), x.dtype) if is_mean else maximum(total, least)

    def _add_sample(self, out: Stored, cell: tuple[Dim, ...], x: Operand, taps: list[tuple[Any, Scalar]]) -> None:
        with loop(out.shape[3]) as channel:
            total = out[*cell, channel]
            for pixel, weight in taps:
                term = x[*pixel, channel] * weight
                total = total + term if self.mode == "avg" else maximum(total, term)
            out[*cell, channel] = total


def _tap_arrays(start: Any, extent: Any, count: Any, size: int) -> tuple[Array, Array]:
    """The pixels and the weights of a bin's samples along an axis, without those outside the image."""
    places = start + (np.arange(count).astype(start.dtype) + 0.5) * extent / start.dtype.type(count)
    fractions, lows = np.modf(places[(places >= -1) & (places <= size)].clip(0, size - 1))
    return np.append(lows, lows + 1).astype(INDEX).clip(0, size - 1), np.append(1 - fractions, fractions)
