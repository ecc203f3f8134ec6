"""`interpolate` in all its modes, one axis after another, and sampling at given coordinates."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from ....ir.dtypes import FLOATS, INDEX, NARROW_FLOATS, working_dtype
from ....ir.symbolic import Size
from ...writing.counts import at_least
from ...writing.resizing import blended, places_of
from ...writing.scope import ModelError
from ...writing.tensors import R, Tensor, constant, of_sizes
from ..converters import converts

_CUBIC = {False: -0.75, True: -0.5}  # Keys' parameter, without and with antialiasing


class _Axis(NamedTuple):
    number: int
    old: Size
    new: Size
    factor: float | None  # as the user gave it; it counts in place of the ratio of the sizes

    def step(self, dtype: str, aligns_corners: bool = False) -> Tensor:
        """From one new pixel to the next, in old ones."""
        old, new = (of_sizes(size).astype(dtype) for size in (self.old, self.new))
        if aligns_corners:
            return R("where", new > 1, (old - 1) / (new - 1), constant(0, dtype))
        return constant(1 / self.factor, dtype) if self.factor else old / new

    def places(self, mode: str, step: Tensor) -> Tensor:
        return places_of(mode, self.old, self.new, (step, constant(1, step.dtype)))

    @property
    def is_by_ratio(self) -> bool:
        return self.factor is None or (float(self.factor).is_integer() and self.old * int(self.factor) == self.new)


def _nearest(x: Tensor, axis: _Axis, is_exact: bool) -> Tensor:
    places = axis.places("tf_half_pixel_for_nn" if is_exact else "asymmetric", axis.step("float32"))
    return R("take", x, R("minimum", places.astype(INDEX), of_sizes(axis.old - 1)), axis.number)


def _blended(x: Tensor, axis: _Axis, kind: str, aligns_corners: bool) -> Tensor:
    step = axis.step(x.dtype, aligns_corners)
    if kind == "linear":  # an axis that keeps its size is copied, whatever the factor
        step = R("where", R("equal", of_sizes(axis.old), of_sizes(axis.new)), constant(1, x.dtype), step)
    places = axis.places("align_corners" if aligns_corners else "half_pixel", step)
    places = R("maximum", places, constant(0, x.dtype)) if kind == "linear" else places
    return blended(x, axis.number, places, kind, _CUBIC[False], False, None)


def _smoothed(x: Tensor, axis: _Axis, kind: str, aligns_corners: bool) -> Tensor:
    if axis.old == axis.new:
        return x
    step = axis.step(x.dtype, aligns_corners)
    return blended(x, axis.number, axis.places("half_pixel", step), kind, _CUBIC[True], True, 1 / step)


def _axes(x: Tensor, sizes: list[Size] | None, factors: list[float | None]) -> list[_Axis]:
    def scaled(size: Size, factor: Any) -> Size:
        if float(factor).is_integer():
            return size * int(factor)
        return at_least(1, (of_sizes(size).astype("float64") * factor).astype(INDEX).sizes("size")[0], "size")

    sizes = sizes or list(map(scaled, x.shape[2:], factors))
    return [_Axis(2 + at, x.shape[2 + at], size, factors[at]) for at, size in enumerate(sizes)]


def _by_our_kernel(x: Tensor, axes: list[_Axis], mode: str, aligns_corners: bool) -> Tensor | None:
    """Where it is sure to choose the same pixels. It finds them in float32."""
    if len(axes) != 2 or not all(axis.is_by_ratio for axis in axes) or working_dtype(x.dtype) != "float32":
        return None
    sizes = [axis.new for axis in axes]
    if mode == "nearest" and all(axis.new in (axis.old * 2, axis.old * 4, axis.old * 8) for axis in axes):
        return R("image.resize2d", x, sizes, None, "NCHW", "nearest_neighbor", "asymmetric", "floor")
    if mode == "linear" and (not aligns_corners or all(isinstance(size, int) and size > 1 for size in sizes)):
        return R(
            "image.resize2d", x, sizes, None, "NCHW", "linear", "align_corners" if aligns_corners else "half_pixel"
        )
    return None


def _upsample(
    mode: str,
    x: Tensor,
    sizes: list[Size] | None,
    /,
    align_corners: bool = False,
    scale_factors: list[float] | None = None,
    scales: float | None = None,
    scales_d: float | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Tensor:
    axes = _axes(
        x, sizes, [*scale_factors] if scale_factors else [scales_d, scales_h, scales_w or scales][2 - x.rank :]
    )
    if (result := _by_our_kernel(x, axes, mode, align_corners)) is not None:
        return result
    if x.dtype not in FLOATS and not mode.startswith("nearest"):
        raise ModelError("blending pixels of integers is not supported")
    result = x.astype("float32") if x.dtype in NARROW_FLOATS else x
    for axis in reversed(axes):
        if mode.startswith("nearest"):
            result = _nearest(result, axis, mode.endswith("exact"))
        else:
            kind, _, smooths = mode.partition(" ")
            result = (_smoothed if smooths else _blended)(result, axis, kind, align_corners)
    return result.astype(x.dtype)


for _mode, _names in {
    "nearest": "upsample_nearest1d upsample_nearest2d upsample_nearest3d",
    "nearest exact": "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
    "linear": "upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
    "cubic": "upsample_bicubic2d",
    "linear smoothed": "_upsample_bilinear2d_aa",
    "cubic smoothed": "_upsample_bicubic2d_aa",
}.items():
    converts(*_names.split())(partial(_upsample, _mode))


@converts("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Tensor, grid: Tensor, method: int, padding: int, align_corners: bool, /) -> Tensor:
    options = (
        ("bilinear", "nearest", "bicubic")[method],
        "NCHW" if x.rank == 4 else "NCDHW",
        ("zeros", "border", "reflection")[padding],
    )
    return R("image.grid_sample", x, grid.moved(-1, 1), *options, align_corners)
