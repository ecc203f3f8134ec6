"""Operators that read an image at coordinates which a tensor gives, from -1 to 1 across the image."""

from __future__ import annotations

import itertools
import math
from typing import Any, Literal

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, working_dtype
from ...ir.expr import Expr
from ...ir.loop_builder import Operand, ScalarOperand, Stored, TensorSpec, Variable, grid, let, loop, require, when
from ...ir.operator import Operator
from ...ir.scalar import (
    Condition,
    Dim,
    Index,
    Scalar,
    all_of,
    cast,
    choose,
    clamp,
    const,
    equal,
    maximum,
    minimum,
    primitive,
    select,
)
from ..attributes import Ints
from ..backward import Backward, clear
from ..derivatives import Term, call, number
from ..literals import repeated
from ..registry import operator
from ..rules import Array, Sizes, require_dtype, require_rank
from ..shapes.creation import valid_sizes
from ..usage import Usage, renamed
from .sampling import Sampling, tap_weights
from .windows import checked_extents

_CUBIC = Sampling("cubic", "half_pixel", cubic_alpha=-0.75)
_OFFSETS = {"nearest": (0,), "bilinear": (0, 1), "bicubic": (-1, 0, 1, 2)}
_FAR = 2.0**40  # coordinates are held within this, and NaN is taken to its negative
_Corner = tuple[Index, Any, Condition]  # a pixel, its weight, and whether the image has it


@operator(
    relax="image.grid_sample(data, grid, method='bilinear', layout='NCHW', padding_mode='zeros', align_corners=False)"
)
class GridSample(Operator):
    """The grid has shape (N, 2, H, W) and holds x and then y, or likewise three coordinates for a volume."""

    method: Literal["nearest", "bilinear", "bicubic"] = "bilinear"
    layout: Literal["NCHW", "NCDHW"] = "NCHW"
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False
    in_relax = in_relay = renamed("image.grid_sample")

    @property
    def pads_the_centre(self) -> bool:
        """Whether the coordinate itself is moved into the image, and not only the taps."""
        return self.method != "bicubic"

    def _place_dtype(self, dtype: str) -> str:
        """Rounding can decide which pixel is the nearest, so that is rounded as in TVM and PyTorch."""
        return working_dtype(dtype) if self.method == "nearest" else "float64"

    def infer(self, x: Operand, places: Operand) -> TensorSpec:
        rank = len(self.layout)
        for operand, role in ((x, "the data"), (places, "the grid")):
            require_dtype(operand, FLOATS)
            require_rank(operand, rank, role)
        fits = equal(places.shape[0], x.shape[0]) & equal(places.shape[1], rank - 2)
        require(fits, "a grid of shape {} does not fit data of shape {}", places.shape, x.shape)
        require(all_of(size > 0 for size in x.shape[2:]), "an image of shape {} has no pixels", x.shape)
        return TensorSpec((*x.shape[:2], *places.shape[2:]), x.dtype)

    def reference(self, x: Array, places: Array) -> Array:
        return self.sampled_array(x, self.all_tap_arrays(x, places)).astype(x.dtype)

    def all_tap_arrays(self, x: Array, places: Array, sloped_axis: int | None = None) -> list[Any]:
        sizes = enumerate(x.shape[2:])
        return [self._tap_arrays(places[:, -1 - axis], size, axis == sloped_axis) for axis, size in sizes]

    def sampled_array(self, x: Array, taps: list[Any]) -> Array:
        framed = np.pad(np.moveaxis(x, 1, 0), [(0, 0)] * 2 + [(1, 1)] * len(taps))
        images, total = np.arange(len(x)).reshape(-1, *[1] * len(taps)), np.zeros(())
        for corner in itertools.product(*taps):
            indices, weights = zip(*corner, strict=True)
            total = total + framed[:, images, *indices] * math.prod(weights)
        return np.moveaxis(total, 0, 1)

    def _tap_arrays(self, coordinates: Array, size: int, is_sloped: bool) -> list[tuple[Array, Array]]:
        """Indices into the image with a frame of zeros, and their weights, or the slopes of those."""
        start, extent = (0, size - 1) if self.align_corners else (-0.5, size)

        def inside(places: Array) -> Array:
            if self.padding_mode == "reflection" and extent:
                places = start + extent - np.abs(np.mod(places - start, 2 * extent) - extent)
            return places if self.padding_mode == "zeros" else np.clip(places, 0, size - 1)

        places = (coordinates.astype(self._place_dtype(coordinates.dtype.name)) + 1) * (extent / 2) + start
        places = np.fmin(np.fmax(places.astype("float64"), -_FAR), _FAR)
        speed = extent / 2
        if self.pads_the_centre and self.padding_mode != "zeros":
            is_mirrored = self.padding_mode == "reflection" and np.mod(places - start, 2 * extent or 1) > extent
            places = inside(places)
            speed = np.where(is_mirrored, -speed, speed) * ((places > 0) & (places < size - 1))
        taps = []
        for offset in _OFFSETS[self.method]:
            index = (np.rint(places) if self.method == "nearest" else np.floor(places)) + offset
            d = np.abs(places - index)
            cubic = np.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d**3 - 5 * d**2 + 8 * d - 4))
            weight = {"nearest": np.ones_like(d), "bilinear": 1 - d, "bicubic": cubic}[self.method]
            if is_sloped:
                cubic = np.where(offset in (0, 1), 3.75 * d**2 - 4.5 * d, -0.75 * (3 * d**2 - 10 * d + 8))
                slope = {"nearest": 0, "bilinear": -1, "bicubic": cubic}[self.method]
                weight = slope * (1 if offset <= 0 else -1) * speed
            taps.append((np.clip(inside(index), -1, size).astype(INDEX) + 1, weight))
        return taps

    def compute(self, out: Stored, x: Operand, places: Operand) -> None:
        with grid((out.shape[0], *out.shape[2:])) as (image, *pixel):
            corners = self.corners(x, places, (image, *pixel))
            with loop(out.shape[1]) as channel:
                out[image, channel, *pixel] = cast(_sampled(x, image, channel, corners), out.dtype)

    def corners(self, x: Operand, places: Operand, at: Index, sloped_axis: int | None = None) -> list[_Corner]:
        """What is read for an image and a pixel of the result."""
        sizes, corners = x.shape[2:], list[_Corner]()
        coordinates = [places[at[0], len(sizes) - 1 - axis, *at[1:]] for axis in range(len(sizes))]
        taps = [self._taps(coordinates[axis], size, axis == sloped_axis) for axis, size in enumerate(sizes)]
        for corner in itertools.product(*taps):
            indices, weights = zip(*corner, strict=True)
            is_inside = all_of((i >= 0) & (i < size) for i, size in zip(indices, sizes, strict=True))
            corners.append((indices, math.prod(weights), is_inside))
        return corners

    def pullback(self, gradient: Term, result: Term, x: Term, places: Term) -> tuple[Term, Term]:
        plain = GridSample(**self.attributes_named(*self.defaults))
        return _ImageGradient.of(plain, gradient, x, places), _GridGradient.of(plain, gradient, x, places)

    def _taps(self, coordinate: Scalar, size: Dim, is_sloped: bool) -> list[tuple[Scalar, Any]]:
        last = cast(size - 1, "float64")
        start, extent = (0.0, last) if self.align_corners else (-0.5, last + 1)

        def inside(place: Scalar) -> Scalar:
            if self.padding_mode == "reflection":
                phase = primitive("rem", primitive("fabs", place - start), maximum(2 * extent, 1))
                place = start + minimum(phase, 2 * extent - phase)
            return let(place if self.padding_mode == "zeros" else clamp(place, 0, last))

        dtype = self._place_dtype(coordinate.dtype)
        place = let(cast((cast(coordinate, dtype) + 1) * cast(extent / 2, dtype) + start, "float64"))
        unpadded = let(select(place > -_FAR, minimum(place, _FAR), -_FAR))
        place = inside(unpadded) if self.pads_the_centre else unpadded
        whole = let(primitive("roundeven" if self.method == "nearest" else "floor", place))
        fraction = let(place - whole)
        weights = [1.0] if self.method == "nearest" else [1 - fraction, fraction]
        if self.method == "bicubic":
            weights = [let(weight) for weight in tap_weights(_CUBIC, fraction, ())]
        if is_sloped:
            speed = extent / 2
            if self.pads_the_centre and self.padding_mode != "zeros":
                speed = select((place > 0) & (place < last), speed, 0.0)
            if self.pads_the_centre and self.padding_mode == "reflection":
                turns = primitive("floor", (unpadded - start) / maximum(extent, 1))
                speed = select(equal(primitive("rem", turns, 2.0), 0), speed, -speed)
            weights = [let(slope * speed) for slope in _slopes(self.method, fraction)]
        indices = [let(cast(inside(whole + offset), INDEX)) for offset in _OFFSETS[self.method]]
        return list(zip(indices, weights, strict=True))


def _sampled(x: Operand, image: Dim, channel: Dim, corners: list[_Corner]) -> Scalar:
    total = Variable(0.0)
    for indices, weight, is_inside in corners:
        total.value += choose(is_inside, cast(x[image, channel, *indices], "float64"), 0.0) * weight
    return total.value


def _slopes(method: str, fraction: Scalar) -> list[Any]:
    """Of the taps' weights, as the fraction grows."""
    if method != "bicubic":
        return [0.0] if method == "nearest" else [-1.0, 1.0]
    alpha = _CUBIC.cubic_alpha
    near = [(3 * (alpha + 2) * each - 2 * (alpha + 3)) * each for each in (fraction, 1 - fraction)]
    far = [alpha * (1 - each) * (1 - 3 * each) for each in (fraction, 1 - fraction)]
    return [far[0], near[0], -near[1], -far[1]]


class _ImageGradient(Backward):
    """The gradient of the data of `image.grid_sample`, of which only the shape is used."""

    def reference(self, gradient: Array, x: Array, places: Array) -> Array:
        taps = self.forward.all_tap_arrays(x, places)
        framed = np.zeros((len(x), *[size + 2 for size in x.shape[2:]], x.shape[1]))
        images = np.arange(len(x)).reshape(-1, *[1] * len(taps))
        for corner in itertools.product(*taps):
            indices, weights = zip(*corner, strict=True)
            np.add.at(framed, (images, *indices), np.moveaxis(gradient, 1, -1) * np.prod(weights, 0)[..., None])
        return np.moveaxis(framed[:, *[slice(1, -1)] * len(taps)], -1, 1).astype(x.dtype)

    def compute(self, out: Stored, gradient: Operand, x: Operand, places: Operand) -> None:
        clear(out)
        with loop(x.shape[0], parallel=True) as image, grid(gradient.shape[2:]) as pixel:
            corners = self.forward.corners(x, places, (image, *pixel))
            with loop(x.shape[1]) as channel:
                share = let(cast(gradient[image, channel, *pixel], "float64"))
                for indices, weight, is_inside in corners:
                    with when(is_inside):
                        at = (image, channel, *indices)
                        out[at] = cast(cast(out[at], "float64") + share * weight, out.dtype)

    def pullback(self, outer: Term, result: Term, gradient: Term, x: Term, places: Term) -> tuple[Term | None, ...]:
        return self.again(outer, places), None, _GridGradient.of(self.forward, gradient, outer, places)


class _GridGradient(Backward):
    """The gradient of the grid of `image.grid_sample`."""

    position = 1

    def reference(self, gradient: Array, x: Array, places: Array) -> Array:
        axes = reversed(range(x.ndim - 2))
        slopes = [self.forward.sampled_array(x, self.forward.all_tap_arrays(x, places, axis)) for axis in axes]
        return np.stack([(slope * gradient).sum(1) for slope in slopes], 1).astype(places.dtype)

    def compute(self, out: Stored, gradient: Operand, x: Operand, places: Operand) -> None:
        with grid((out.shape[0], *out.shape[2:])) as (image, *pixel):
            for axis in range(x.rank - 2):
                corners, total = self.forward.corners(x, places, (image, *pixel), axis), Variable(0.0)
                with loop(x.shape[1]) as channel:
                    slope = _sampled(x, image, channel, corners)
                    total.value += slope * cast(gradient[image, channel, *pixel], "float64")
                out[image, x.rank - 3 - axis, *pixel] = cast(total.value, out.dtype)


_ImageGradient.declare(GridSample, relax="vm.grid_sample_data_gradient")
_GridGradient.declare(GridSample, relax="vm.grid_sample_grid_gradient")


@operator(relax="onnx.grid_sample(data, grid, method, layout, padding_mode, align_corners)")
class OnnxGridSample(GridSample):
    """Another name for `image.grid_sample`, which printed and saved modules may hold."""


@operator(relay="image.grid_sample(data, grid, method=..., layout=..., padding_mode=..., align_corners=True)")
class RelayGridSample(GridSample):
    """The grid has shape (N, 2, H, W) and holds x and then y, from -1 to 1. A volume needs the layout "NCDHW"."""

    align_corners: bool = True


@operator(relax="image.affine_grid(data, size, align_corners=True)")
class AffineGrid(Operator):
    """The grid for `image.grid_sample` that each matrix of shape (2, 3) or (3, 4) maps the regular one to."""

    align_corners: bool = True

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"size": repeated(given["size"], 2)}

    def infer(self, matrices: Operand, size: tuple[Operand, ...]) -> TensorSpec:
        require_dtype(matrices, FLOATS)
        require_rank(matrices, 3, "the matrices")
        fits = equal(matrices.shape[1], len(size)) & equal(matrices.shape[2], len(size) + 1)
        require(fits, "matrices of shape {} do not map {} coordinates", matrices.shape, len(size))
        return TensorSpec((matrices.shape[0], len(size), *valid_sizes(size)), matrices.dtype)

    def reference(self, matrices: Array, size: Sizes) -> Array:
        edges = [1 if self.align_corners else 1 - 1 / max(int(count), 1) for count in size]
        axes = [np.linspace(-edge, edge, int(count)) for edge, count in zip(edges, size, strict=True)]
        points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones([len(axis) for axis in axes])])
        return np.tensordot(matrices, points, 1).astype(matrices.dtype)

    def compute(self, out: Stored, matrices: Operand, size: tuple[Operand, ...]) -> None:
        with grid(out.shape) as (image, row, *pixel):
            total = cast(matrices[image, row, len(size)], "float64")
            for column, (index, count) in enumerate(zip(pixel[::-1], out.shape[::-1], strict=False)):
                halves, parts = (2 * index, maximum(count - 1, 1)) if self.align_corners else (2 * index + 1, count)
                coordinate = cast(halves, "float64") / cast(parts, "float64") - 1
                total += cast(matrices[image, row, column], "float64") * coordinate
            out[image, row, *pixel] = cast(total, out.dtype)

    def pullback(self, gradient: Term, result: Term, matrices: Term, size: Any) -> tuple[Term, None]:
        count, pixels = gradient.rank - 2, list(range(2, gradient.rank))
        identity = number(np.eye(count, count + 1)[None], gradient.dtype)
        points = call(self.relay_name, identity, size, **self.attributes)
        terms = call("expand_dims", gradient, axis=-1) * call("transpose", points, axes=[0, *pixels, 1])
        shifts = call("expand_dims", call("sum", gradient, axis=pixels), axis=-1)
        return call("concatenate", [call("sum", terms, axis=pixels), shifts], axis=2), None


@operator(relay="image.affine_grid(data, target_shape)")
class RelayAffineGrid(Operator):
    """The grid for `image.grid_sample` that each matrix of shape (2, 3) maps the regular one to, corners aligned."""

    target_shape: Ints

    @property
    def _size(self) -> tuple[Operand, ...]:
        return tuple(ScalarOperand(const(size, INDEX)) for size in self.target_shape)

    def infer(self, matrices: Operand) -> TensorSpec:
        checked_extents("target_shape", self.target_shape, [2], least=0)
        return AffineGrid().infer(matrices, self._size)

    def reference(self, data: Array) -> Array:
        return AffineGrid().reference(data, tuple(map(np.array, self.target_shape)))

    def compute(self, out: Stored, matrices: Operand) -> None:
        AffineGrid().compute(out, matrices, self._size)

    def in_relax(self, use: Usage, matrices: Expr) -> Expr:
        return use.call("image.affine_grid", matrices, self.target_shape)

    def pullback(self, gradient: Term, result: Term, matrices: Term) -> tuple[Term]:
        return AffineGrid().pullback(gradient, result, matrices, list(map(number, self.target_shape)))[:1]
