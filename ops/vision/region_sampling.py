"""Bilinear samples in the bins of regions, which every framework's RoiAlign comes down to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from ...ir.dtypes import INDEX
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, grid, let, loop, require, when
from ...ir.operator import Operator
from ...ir.scalar import Condition, Dim, Scalar, cast, clamp, equal, maximum, minimum, primitive, select
from ..attributes import Ints
from ..backward import Backward, clear
from ..derivatives import Refused, Term
from ..images.windows import checked_extents
from ..registry import operator
from ..rules import Array, common_dtype, common_shape, require_dtype, require_rank
from ..views import View

_WIDE_FLOATS = ("float32", "float64")
_MAX_SAMPLES = 1 << 16  # of a bin along one axis
_TOO_LARGE = "region {} is too large to sample"


def require_image(region: Dim, image: Dim, images: Dim) -> None:
    require((image >= 0) & (image < images), "region {} is in image {}, but there are {}", region, image, images)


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


@contextmanager
def _near_samples(image: Dim, down: _Bin, across: _Bin) -> Iterator[list[tuple[Any, Scalar]]]:
    """Loop over those of a bin that are not outside the image. Gives the four pixels around one, and their weights."""
    with loop(down.samples) as row:
        is_row_near, rows = down.taps(row)
        with when(is_row_near), loop(across.samples) as column:
            is_near, columns = across.taps(column)
            with when(is_near):
                yield [((image, i, j), let(a * b)) for i, a in rows for j, b in columns]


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
        self.require_modest_samples()
        count, _ = common_shape(regions.shape, (images.shape[0], 4))
        require(equal(count, 0) | ((x.shape[1] > 0) & (x.shape[2] > 0)), "the images have no pixels")
        return TensorSpec((count, *self.bins, x.shape[3]), common_dtype(x, regions))

    def require_modest_samples(self) -> None:
        require(0 <= self.samples <= _MAX_SAMPLES, "a bin cannot have {} samples along an axis", self.samples)

    def reference(self, x: Array, regions: Array, images: Array) -> Array:
        result = np.zeros((len(regions), *self.bins, x.shape[3]), x.dtype)
        for cell, pixels, weights, count in self.bin_arrays(x, regions, images):
            terms = x[pixels] * weights
            if self.mode == "avg":
                result[cell] = terms.sum((0, 1)) / count
            else:
                result[cell] = self.rival_arrays(terms).max((0, 1), initial=0 if weights.size < 4 * count else -np.inf)
        return result

    def rival_arrays(self, terms: Array) -> Array:
        """What "max" takes the largest of, given the weighted pixels of a bin."""
        return terms

    def rivals(self, terms: list[Scalar]) -> list[Scalar]:
        """Likewise, given those of a sample."""
        return terms

    def bin_arrays(self, x: Array, regions: Array, images: Array) -> Iterator[tuple[Any, Any, Array, int]]:
        """For each bin that reads any pixels: its index, theirs, their weights, and its number of samples."""
        extents = regions[:, 2:] / np.array(self.bins, x.dtype)
        counts = np.full(extents.shape, self.samples) if self.samples else np.fmax(np.ceil(extents), 0)
        for at, image in enumerate(images.tolist()):
            require_image(at, image, len(x))
            require(bool(counts[at].max() <= _MAX_SAMPLES), _TOO_LARGE, at)
        for at, *cell in np.ndindex(len(regions), *self.bins) if x.shape[3] else ():
            starts = regions[at, :2] + np.array(cell, x.dtype) * extents[at]
            (rows, down), (columns, across) = map(_tap_arrays, starts, extents[at], counts[at], x.shape[1:3])
            if len(rows) and len(columns):
                count = int(counts[at, 0]) * int(counts[at, 1])
                yield (at, *cell), (images[at], *np.ix_(rows, columns)), np.outer(down, across)[..., None], count

    def compute(self, out: Stored, x: Operand, regions: Operand, images: Operand) -> None:
        self.check_regions(x, regions, images)
        with when(out.size > 0), grid(out.shape[:3], parallel=True) as cell:
            self._pool(out, cell, x, let(images[cell[0]]), *self.bins_at(x, regions, cell))

    def pullback(self, gradient: Term, result: Term, x: Term, regions: Term, images: Term) -> tuple[Term, Refused]:
        return _RoiAlignGradient.of(self, gradient, x, regions, images), Refused("there is no rule for its regions")

    def bins_at(self, x: Operand, regions: Operand, cell: tuple[Dim, ...]) -> list[_Bin]:
        return [self._bin(x, regions, cell[0], axis, cell[1 + axis]) for axis in range(2)]

    def check_regions(self, x: Operand, regions: Operand, images: Operand) -> None:
        with loop(regions.shape[0]) as at:
            require_image(at, images[at], x.shape[0])
            down, across = (self._bin(x, regions, at, axis, 0) for axis in range(2))
            require(maximum(down.samples, across.samples) <= _MAX_SAMPLES, _TOO_LARGE, at)

    def _bin(self, x: Operand, regions: Operand, at: Dim, axis: int, number: Dim) -> _Bin:
        extent = let(regions[at, 2 + axis] / self.bins[axis])
        samples = self.samples or let(maximum(cast(primitive("ceil", extent), INDEX), 0))
        return _Bin(let(regions[at, axis] + cast(number, x.dtype) * extent), extent, samples, x.shape[1 + axis])

    def _pool(self, out: Stored, cell: tuple[Dim, ...], x: Operand, image: Dim, down: _Bin, across: _Bin) -> None:
        is_mean, count, near = self.mode == "avg", let(down.samples * across.samples), Variable(0)
        with loop(out.shape[3]) as channel:
            out[*cell, channel] = 0 if is_mean else -np.inf
        with _near_samples(image, down, across) as taps:
            near.value += 1
            self._add_sample(out, cell, x, taps)
        least = let(cast(select(equal(near.value, maximum(count, 1)), -np.inf, 0.0), x.dtype))
        with loop(out.shape[3]) as channel:
            total = out[*cell, channel]
            out[*cell, channel] = total / cast(maximum(count, 1), x.dtype) if is_mean else maximum(total, least)

    def _add_sample(self, out: Stored, cell: tuple[Dim, ...], x: Operand, taps: list[tuple[Any, Scalar]]) -> None:
        with loop(out.shape[3]) as channel:
            total, terms = out[*cell, channel], [x[*pixel, channel] * weight for pixel, weight in taps]
            out[*cell, channel] = (
                sum(terms, total) if self.mode == "avg" else reduce(maximum, self.rivals(terms), total)
            )


class LargestSample(RoiAlign):
    """TVM's "max", which interpolates first."""

    def rival_arrays(self, terms: Array) -> Array:
        return terms.reshape(2, len(terms) // 2, 2, terms.shape[1] // 2, -1).sum((0, 2))

    def rivals(self, terms: list[Scalar]) -> list[Scalar]:
        return [sum(terms[1:], terms[0])]


class _RoiAlignGradient(Backward):
    """The gradient of the data of `onnx.roi_align`."""

    def reference(self, gradient: Array, x: Array, regions: Array, images: Array) -> Array:
        total = np.zeros_like(x)
        for cell, pixels, weights, count in self.forward.bin_arrays(x, regions, images):
            if self.forward.mode == "avg":
                np.add.at(total, pixels, weights * gradient[cell] / count)
                continue
            terms = (x[pixels] * weights).reshape(weights.size, -1)
            is_largest = terms == terms.max(0)
            counts = is_largest & ((terms >= 0) | (weights.size == 4 * count))  # or a sample outside is larger
            shares = weights * (gradient[cell] / is_largest.sum(0).clip(1).astype(x.dtype))
            np.add.at(total, pixels, np.where(counts.reshape(*weights.shape[:2], -1), shares, 0))
        return total

    def compute(self, out: Stored, gradient: Operand, x: Operand, regions: Operand, images: Operand) -> None:
        self.forward.check_regions(x, regions, images)
        clear(out)
        with grid(gradient.shape[:3]) as cell:
            image, (down, across) = let(images[cell[0]]), self.forward.bins_at(x, regions, cell)
            shares = View(gradient, gradient.shape[3:], lambda at: (*cell, *at))
            if self.forward.mode == "max":
                _hand_to_largest(out, shares, x, image, down, across)
            else:
                _hand_to_all(out, shares, image, down, across)

    def pullback(self, outer: Term, result: Term, gradient: Term, x: Term, *places: Term) -> tuple[Any, ...]:
        refusal = Refused('there is no rule for its regions, or for the mode "max"')
        return self.again(outer, *places) if self.forward.mode == "avg" else refusal, None, refusal


def _hand_to_all(out: Stored, shares: Operand, image: Dim, down: _Bin, across: _Bin) -> None:
    with _near_samples(image, down, across) as taps, loop(shares.size) as channel:
        share = let(shares[channel] / cast(down.samples * across.samples, out.dtype))
        for pixel, weight in taps:
            out[*pixel, channel] += weight * share


def _hand_to_largest(out: Stored, shares: Operand, x: Operand, image: Dim, down: _Bin, across: _Bin) -> None:
    """Equal terms share alike, and none is the largest beside a NaN."""
    with loop(shares.size) as channel:
        best, ties, near = Variable(-np.inf, x.dtype), Variable(0), Variable(0)
        with _near_samples(image, down, across) as taps:
            near.value += 1
            for pixel, weight in taps:
                term = let(x[*pixel, channel] * weight)
                ties.value = select(term > best.value, 1, select(equal(term, best.value), ties.value + 1, ties.value))
                best.value = maximum(best.value, term)
        share = let(shares[channel] / cast(maximum(ties.value, 1), x.dtype))
        is_inside = (best.value >= 0) | equal(near.value, maximum(down.samples * across.samples, 1))
        with when(is_inside), _near_samples(image, down, across) as taps:
            for pixel, weight in taps:
                with when(equal(x[*pixel, channel] * weight, best.value)):
                    out[*pixel, channel] += weight * share


_RoiAlignGradient.declare(RoiAlign, relax="vm.roi_align_gradient")


def _tap_arrays(start: Any, extent: Any, count: Any, size: int) -> tuple[Array, Array]:
    """The pixels and the weights of a bin's samples along an axis, without those outside the image."""
    places = start + (np.arange(count).astype(start.dtype) + 0.5) * extent / start.dtype.type(count)
    fractions, lows = np.modf(places[(places >= -1) & (places <= size)].clip(0, size - 1))
    return np.append(lows, lows + 1).astype(INDEX).clip(0, size - 1), np.append(1 - fractions, fractions)
