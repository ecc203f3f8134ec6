"""Resize and Upsample, one axis at a time.

Sizes and coordinates are computed in float32, as in ONNX Runtime, since their rounding picks the nearest element.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, get_args

from .....ir.dtypes import FLOATS, INDEX
from .....ir.symbolic import Size
from .....ops.images.sampling import Mode
from ....writing.counts import at_least, count_in
from ....writing.flow import checked
from ....writing.resizing import RADII, blended, places_of
from ....writing.scope import ModelError
from ....writing.sizes import is_less, quotient
from ....writing.tensors import R, Tensor, constant, of_sizes
from ...converters import Node, converts
from ..padding import distinct_axes

_CROP = "tf_crop_and_resize"
_MAX_EXACT_TERM = 256  # of a scale as a fraction, for its product with a size to be exact in float32
_ROUNDINGS = {
    "round_prefer_floor": lambda places, scale: R("ceil", places - 0.5),
    "round_prefer_ceil": lambda places, scale: R("floor", places + 0.5),
    "floor": lambda places, scale: R("floor", places),
    "ceil": lambda places, scale: R("ceil", places),
    "": lambda places, scale: R("where", scale < 1, R("ceil", places), R("floor", places)),  # before opset 11
}


class _Stretch(NamedTuple):
    axis: int
    size: Size
    target: Size
    scale: Tensor
    crop: tuple[Tensor, Tensor] | None = None  # its start and its end, from 0 to 1

    @property
    def changes_nothing(self) -> bool:
        is_whole = self.crop is None or [_number(each) for each in self.crop] == [0, 1]
        return is_whole and _number(self.scale) == 1 and self.target == self.size


def _number(scalar: Tensor) -> float | None:
    return None if scalar.array is None else scalar.array.item()


def _single(size: Size) -> Tensor:
    return of_sizes(size).astype("float32")


def _singles(vector: Tensor, count: int, role: str) -> list[Tensor]:
    if vector.rank != 1 or (isinstance(vector.shape[0], int) and vector.shape[0] != count):
        raise ModelError(f"`{role}` must be {count} numbers, but has the shape {list(vector.shape)}")
    vector = vector.with_shape([count]).astype("float32")
    return [R("take", vector, constant(at, INDEX), 0) for at in range(count)]


def _scaled(size: Size, scale: Tensor) -> Size:
    message = "a scale must be positive and finite"
    if (number := _number(scale)) is None:
        target = checked((_single(size) * scale).astype(INDEX), (scale > 0) & (scale < math.inf), message)
        return count_in(target, "size")
    if not 0 < number < math.inf:
        raise ModelError(f"{message}, not {number}")
    numerator, denominator = number.as_integer_ratio()
    if max(numerator, denominator) <= _MAX_EXACT_TERM:
        return quotient(size * numerator, denominator)
    return count_in(_single(size) * scale, "size")


def _by_scales(x: Tensor, axes: list[int], scales: Tensor) -> list[_Stretch]:
    pairs = zip(axes, _singles(scales, len(axes), "scales"), strict=True)
    return [_Stretch(axis, x.shape[axis], _scaled(x.shape[axis], scale), scale) for axis, scale in pairs]


def _by_sizes(x: Tensor, axes: list[int], sizes: Tensor, policy: str) -> list[_Stretch]:
    targets = (sizes if sizes.known is not None else sizes.reshape([len(axes)])).sizes("sizes")
    if len(targets) != len(axes):
        raise ModelError(f"`sizes` must be {len(axes)} numbers, not {len(targets)}")
    stretches = []
    for axis, target in zip(axes, targets, strict=True):
        scale = _single(1) if target == (size := x.shape[axis]) else _single(target) / _single(size)
        stretches.append(_Stretch(axis, size, size if target == size else at_least(0, target, "sizes"), scale))
    return stretches if policy == "stretch" else _in_proportion(stretches, policy)


def _in_proportion(stretches: list[_Stretch], policy: str) -> list[_Stretch]:
    if (choice := {"not_larger": "minimum", "not_smaller": "maximum"}.get(policy)) is None:
        raise ModelError(f"`keep_aspect_ratio_policy` cannot be {policy!r}")
    scale = reduce(lambda left, right: R(choice, left, right), [each.scale for each in stretches] or [_single(1)])
    return [each._replace(scale=scale, target=count_in(_single(each.size) * scale + 0.5, "size")) for each in stretches]


def _cropped(stretches: list[_Stretch], roi: Tensor | None) -> list[_Stretch]:
    if roi is None:
        raise ModelError(f'"{_CROP}" needs the input `roi`')
    ends = _singles(roi, 2 * len(stretches), "roi")
    return [each._replace(crop=(ends[at], ends[len(stretches) + at])) for at, each in enumerate(stretches)]


def _places(transformation: str, stretch: _Stretch) -> Tensor:
    _, size, target, scale, crop = stretch
    if transformation not in (*get_args(Mode), "half_pixel_symmetric"):
        raise ModelError(f"`coordinate_transformation_mode` cannot be {transformation!r}")
    spans_ends = transformation in ("align_corners", _CROP)
    spacing = (_single(size) - 1, R("maximum", _single(target) - 1, _single(1))) if spans_ends else (_single(1), scale)
    places = places_of(transformation, size, target, spacing, crop)
    if transformation == "tf_half_pixel_for_nn":  # which leaves alone an axis whose scale turns out to be 1
        return R("where", R("equal", scale, _single(1)), R("floor", places), places)
    return places


@dataclass(frozen=True)
class _Sampler:
    mode: str
    transformation: str = "asymmetric"
    rounding: str = ""
    cubic_coefficient: float = -0.75
    excludes_outside: bool = False
    antialias: bool = False

    def resized(self, x: Tensor, stretches: list[_Stretch], extrapolation: float = 0.0) -> Tensor:
        if self.mode not in ("nearest", *RADII):
            raise ModelError(f"`mode` cannot be {self.mode!r}")
        if self.rounding not in _ROUNDINGS:
            raise ModelError(f"`nearest_mode` cannot be {self.rounding!r}")
        if not (needed := sorted((each for each in stretches if not each.changes_nothing), key=_turn)):
            return x
        y = x if self.mode == "nearest" or x.dtype in FLOATS else x.astype("float64")
        places = [_places(self.transformation, stretch) for stretch in needed]
        for stretch, own in zip(needed, places, strict=True):
            y = self._along_axis(y, stretch, own)
        y = y if y.dtype == x.dtype else R("round", y).astype(x.dtype)
        for stretch, own in zip(needed, places, strict=True) if self.transformation == _CROP else ():
            is_outside = (own < 0) | (own > _single(stretch.size - 1))
            column = is_outside.reshape([stretch.target, *[1] * (x.rank - 1 - stretch.axis)])
            y = R("where", column, constant(extrapolation, "float64").astype(x.dtype), y)
        return y

    def _along_axis(self, x: Tensor, stretch: _Stretch, places: Tensor) -> Tensor:
        if self.mode == "nearest":
            return R("take", x, _ROUNDINGS[self.rounding](places, stretch.scale).astype(INDEX), stretch.axis, "clip")
        scale = stretch.scale if self.antialias else None
        return blended(x, stretch.axis, places, self.mode, self.cubic_coefficient, self.excludes_outside, scale)


def _turn(stretch: _Stretch) -> tuple[bool, int]:
    """Only a pass along the last axis reads no whole rows, so it comes when the tensor is smallest."""
    return (False, stretch.axis) if is_less(stretch.target, stretch.size) else (True, -stretch.axis)


def _given(x: Tensor | None) -> Tensor | None:
    """Opset 11 has no way to leave an input out but to make it empty."""
    return None if x is None or x.shape == (0,) else x


@converts("Upsample")
def upsample(node: Node, x: Tensor, scales: Tensor, *, mode: str) -> Tensor:
    return _Sampler(mode.removeprefix("bi")).resized(x, _by_scales(x, list(range(x.rank)), scales))


@converts("Resize")
def resize(
    node: Node,
    x: Tensor,
    roi: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None,
    *,
    mode: str,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    scales, sizes, named = _given(roi if node.opset < 11 else scales), _given(sizes), distinct_axes(x, axes)
    if sizes is not None and (scales is None or not isinstance(scales.shape[0], int)):
        stretches = _by_sizes(x, named, sizes, keep_aspect_ratio_policy)
    elif scales is not None and sizes is None:
        stretches = _by_scales(x, named, scales)
    else:
        raise ModelError("it needs either `scales` or `sizes`")
    if coordinate_transformation_mode == _CROP:
        stretches = _cropped(stretches, _given(roi))
    weighting = cubic_coeff_a, bool(exclude_outside), bool(antialias)
    sampler = _Sampler(mode, coordinate_transformation_mode, nearest_mode, *weighting)
    return sampler.resized(x, stretches, extrapolation_value)
