"""Sample a tensor on a new grid, by kernel and by NumPy.

Coordinates are float32, as in TVM, since their rounding picks the nearest element. Both versions also add their
terms in one order, because an integer result is truncated and would show the last bit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from operator import add
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ...ir.dtypes import INDEX
from ...ir.loop_builder import Operand, Stored, allocate, grid, let, loop, when
from ...ir.scalar import Dim, Index, Scalar, any_of, cast, clamp, const, equal, maximum, negate, primitive, select
from ..backward import clear
from ..rules import Array, cast_array, replaced

Mode: TypeAlias = Literal[
    "half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn", "tf_crop_and_resize"
]
Rounding: TypeAlias = Literal["", "round", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Number: TypeAlias = Any  # a kernel's `Scalar`, or a whole tensor for which a reader writes the same formula
Pair: TypeAlias = tuple[Number, Number]

_SLACK = 1e-5  # keeps a coordinate that should be whole from rounding to its neighbour
_MAX_EXAMINED = 1 << 11  # of a size. The product of two is still exact in float32
_TAPS = {"nearest_neighbor": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}


class Stretch(NamedTuple):
    """An axis to resample, its new size, and the region to crop as fractions of the old size."""

    axis: int
    target: Any
    start: Any
    end: Any


@dataclass(frozen=True)
class Sampling:
    method: str  # a key of _TAPS
    mode: Mode
    rounding_method: Rounding | Literal["round_to_even"] = ""
    cubic_alpha: float = -0.5
    cubic_exclude: bool = False
    extrapolation_value: float = 0.0

    @property
    def rounding(self) -> str:
        return self.rounding_method or ("round" if self.mode == "align_corners" else "floor")

    @property
    def is_nearest(self) -> bool:
        return self.method == "nearest_neighbor"

    @property
    def crops(self) -> bool:
        return self.mode == "tf_crop_and_resize"


def _interpolation_dtype(*dtypes: str) -> str:
    return "float64" if "float64" in dtypes else "float32"


def resample_array(how: Sampling, x: Array, stretches: Sequence[Stretch], dtype: str) -> Array:
    targets = {stretch.axis: stretch.target for stretch in stretches}
    shape = [targets.get(axis, size) for axis, size in enumerate(x.shape)]
    if 0 in shape:
        return np.empty(shape, dtype)
    result = x if how.is_nearest else x.astype(_interpolation_dtype(x.dtype.name, dtype))
    outside = np.zeros((), bool)
    for stretch in reversed(stretches):
        column = (stretch.target,) + (1,) * (x.ndim - 1 - stretch.axis)
        taps, weights, is_outside = _table_arrays(how, x.shape[stretch.axis], stretch, result.dtype)
        outside = outside | is_outside.reshape(column)
        rows = [np.take(result, tap, stretch.axis) for tap in taps]
        result = reduce(np.add, [row * weight.reshape(column) for row, weight in zip(rows, weights, strict=True)])
    return np.where(
        outside & how.crops, cast_array(np.array(how.extrapolation_value), dtype), cast_array(result, dtype)
    )


def spread_array(how: Sampling, x: Array, stretches: Sequence[Stretch], shape: Sequence[int]) -> Array:
    """The transpose of `resample_array` from `shape`."""
    if not x.size:
        return np.zeros(shape, x.dtype)
    result = x.astype("float64")
    for stretch in stretches:
        taps, weights, is_outside = _table_arrays(how, shape[stretch.axis], stretch, _interpolation_dtype(x.dtype.name))
        kept, rows = ~(is_outside & how.crops), np.moveaxis(result, stretch.axis, -1)
        total = np.zeros((*rows.shape[:-1], shape[stretch.axis]))
        for tap, weight in zip(taps, weights, strict=True):
            np.add.at(total.T, tap[kept], (rows * weight).T[kept])
        result = np.moveaxis(total, -1, stretch.axis)
    return result.astype(x.dtype)


def _table_arrays(how: Sampling, size: int, stretch: Stretch, dtype: Any) -> tuple[Array, Array, Array]:
    """The old positions and their weights, by tap and new position, and which new positions lie outside."""
    places = _coordinate_array(how.mode, size, stretch)
    if how.is_nearest:
        taps = _nearest_array(how.rounding, places)[None]
        weights = np.ones(taps.shape, dtype)
    else:
        taps = cast_array(np.floor(places), INDEX) + np.array(_TAPS[how.method])[:, None]
        weights = _weight_array(how, (places - np.floor(places)).astype(dtype), (taps >= 0) & (taps < size))
    return taps.clip(0, size - 1), weights, (places < 0) | (places > np.float32(size - 1))


def _places(how: Sampling, size: int, target: Any) -> Array:
    return _coordinate_array(how.mode, size, Stretch(0, target, 0, 0))


def pick_alike(how: Sampling, other: Sampling, size: int, target: Any) -> bool:
    """Whether two ways of rounding choose the same nearest elements."""
    picks = (_nearest_array(each.rounding, _places(each, size, target)).clip(0, size - 1) for each in (how, other))
    return size > 0 and 0 < target <= _MAX_EXAMINED and np.array_equal(next(picks), next(picks))


def picks_surely(how: Sampling, size: int, target: int) -> bool:
    """Whether the nearest elements stay the same however the coordinates are computed in float32."""
    if not 0 < max(size, target) <= _MAX_EXAMINED:
        return False
    old, new = (size - 1, max(target - 1, 1)) if how.mode == "align_corners" else (size, target)
    is_exact = (Fraction(old, new).denominator.bit_count() == 1) or (
        how.mode == "asymmetric" and target % size == 0 and how.rounding == "floor"
    )
    places = _places(how, size, target)
    picks = [
        _nearest_array(how.rounding, places + side * 4 * np.spacing(places + 1)).clip(0, size - 1) for side in (-1, 1)
    ]
    return is_exact or np.array_equal(picks[0], picks[1])


def _coordinate_array(mode: Mode, size: int, stretch: Stretch) -> Array:
    _, target, start, end = stretch
    steps, start, end = np.arange(target).astype("float32"), np.float32(start), np.float32(end)
    ratio, last, gaps = np.float32(size) / np.float32(target), np.float32(size - 1), np.float32(max(target - 1, 1))
    if mode == "align_corners":
        return last / gaps * steps
    if mode == "asymmetric":
        return steps / np.float32(target // size) if size and target % size == 0 else steps * ratio
    if mode == "tf_crop_and_resize":
        middle = np.full_like(steps, (start + end) * np.float32(0.5) * last)
        return start * last + steps * (end - start) * last / gaps if target > 1 else middle
    if mode == "pytorch_half_pixel" and target == 1:
        return steps
    return (steps + 0.5) * ratio - (0 if mode == "tf_half_pixel_for_nn" else 0.5)


def _nearest_array(rounding: str, places: Array) -> Array:
    rounded = {
        "round": np.floor(places.astype("float64") + 0.5),  # what is negative ends at index 0 anyway
        "round_to_even": np.rint(places),
        "round_prefer_floor": np.ceil(places - 0.5),
        "round_prefer_ceil": np.floor(places + 0.5),
        "floor": np.floor(places + _SLACK),
        "ceil": np.ceil(places - _SLACK),
    }
    return cast_array(rounded[rounding], INDEX)


def _weight_array(how: Sampling, fractions: Array, inside: Array) -> Array:
    if how.method == "linear":
        return np.stack([1 - fractions, fractions])
    alpha, both = how.cubic_alpha, np.stack([fractions, 1 - fractions])
    near = np.polyval(np.array([alpha + 2, -(alpha + 3), 0, 1], both.dtype), both)
    far = alpha * both * both[::-1] * both[::-1]
    weights = np.stack([far[0], near[0], near[1], far[1]])
    if not how.cubic_exclude:
        return weights
    kept = np.where(inside, weights, 0)
    return kept / reduce(np.add, kept)


def resample(how: Sampling, out: Stored, x: Operand, stretches: Sequence[Stretch]) -> None:
    wide = _interpolation_dtype(x.dtype, out.dtype)
    tables = _tables(how, x, out, stretches, wide)
    with grid(out.shape) as at:
        value = cast(_sample(lambda place: x[place] if how.is_nearest else cast(x[place], wide), at, tables), out.dtype)
        if how.crops:
            outside = any_of(table.outside[at[table.axis]] for table in tables)
            value = select(outside, cast(how.extrapolation_value, out.dtype), value)
        out[at] = value


def spread(how: Sampling, out: Stored, x: Operand, stretches: Sequence[Stretch]) -> None:
    """The transpose of `resample`."""
    wide, apart = _interpolation_dtype(x.dtype), min(stretch.axis for stretch in stretches)
    tables = _tables(how, out, x, stretches, wide)
    clear(out)
    with grid(x.shape[:apart], parallel=True) as outer, grid(x.shape[apart:]) as rest:
        at = outer + rest
        with when(negate(how.crops and any_of(table.outside[at[table.axis]] for table in tables))):
            _spread(out, let(cast(x[at], wide)), at, tables)


def _spread(out: Stored, share: Scalar, at: Index, tables: Sequence[_Table]) -> None:
    if not tables:
        out[at] = cast(cast(out[at], share.dtype) + share, out.dtype)
        return
    table, *later = tables
    for tap, sources in enumerate(table.sources):
        part = let(share * table.weights[tap][at[table.axis]]) if table.weights else share
        _spread(out, part, replaced(at, table.axis, let(sources[at[table.axis]])), later)


def _tables(how: Sampling, old: Operand, new: Operand, stretches: Sequence[Stretch], dtype: str) -> list[_Table]:
    is_empty = any_of(equal(size, 0) for size in new.shape)  # then a size may be huge, and needs no table
    needed = [stretch._replace(target=let(select(is_empty, 0, stretch.target))) for stretch in stretches]
    return [_Table(how, old.shape[stretch.axis], stretch, dtype) for stretch in needed]


class _Table:
    """For each new position along an axis: the old positions that it reads, and their weights."""

    def __init__(self, how: Sampling, size: Dim, stretch: Stretch, dtype: str) -> None:
        self.axis, offsets = stretch.axis, _TAPS[how.method]
        self.sources = [allocate((stretch.target,), INDEX) for _ in offsets]
        self.weights = [] if how.is_nearest else [allocate((stretch.target,), dtype) for _ in offsets]
        self.outside = allocate((stretch.target,), "bool")
        sizes, crop = (_single(size), _single(stretch.target)), (_single(stretch.start), _single(stretch.end))
        spacing = _spacing(how.mode, size, stretch.target)
        with loop(stretch.target) as step:
            place = let(coordinate(how.mode, _single(step), sizes, spacing, crop, select))
            self.outside[step] = (place < 0) | (place > _single(size - 1))
            whole = let(_nearest(how.rounding, place) if how.is_nearest else primitive("floor", place))
            taps = [let(cast(whole, INDEX) + offset) for offset in offsets]
            for sources, tap in zip(self.sources, taps, strict=True):
                sources[step] = clamp(tap, 0, size - 1)
            if not how.is_nearest:
                weights = tap_weights(how, let(cast(place - whole, dtype)), [(tap >= 0) & (tap < size) for tap in taps])
                for stored, weight in zip(self.weights, weights, strict=True):
                    stored[step] = weight


def _sample(read: Callable[[Index], Scalar], at: Index, tables: Sequence[_Table]) -> Scalar:
    if not tables:
        return read(at)
    table, *later = tables
    step = at[table.axis]
    values = [_sample(read, replaced(at, table.axis, let(sources[step])), later) for sources in table.sources]
    if not table.weights:
        return values[0]
    return let(reduce(add, [value * weights[step] for value, weights in zip(values, table.weights, strict=True)]))


def _single(value: Scalar | float) -> Scalar:
    return cast(value, "float32") if isinstance(value, Scalar) else const(value, "float32")


def _spacing(mode: Mode, size: Dim, target: Dim) -> tuple[Scalar, Scalar]:
    """TVM's. It divides by a whole factor, which is exact where multiplying by its inverse is not."""
    last, gaps, one = _single(size - 1), _single(maximum(target - 1, 1)), _single(1)
    if mode in ("align_corners", "tf_crop_and_resize"):
        return (last / gaps, one) if mode == "align_corners" else (last, gaps)
    divisor = maximum(size, 1)
    is_whole = mode == "asymmetric" and equal(target % divisor, 0)
    return select(is_whole, one, _single(size) / _single(target)), select(is_whole, _single(target // divisor), one)


def coordinate(mode: str, position: Number, sizes: Pair, spacing: Pair, crop: Pair, where: Callable[..., Any]) -> Any:
    """Where a new position lies among the old ones, on an axis that goes from one of the `sizes` to the other.

    TVM, ONNX and PyTorch round the scale each in its own way, and that picks the nearest element. So the `spacing` is
    a fraction: `old` positions for every `new` ones. A `crop` has its start and its end from 0 to 1.
    """
    (size, target), (old, new), (start, end) = sizes, spacing, crop
    if mode in ("asymmetric", "align_corners"):
        return position * old / new
    if mode == "tf_crop_and_resize":
        return where(target > 1, start * old + position * (end - start) * old / new, (start + end) * 0.5 * old)
    centre = (position + 0.5) * old / new
    if mode == "half_pixel_symmetric":
        return size / 2 * (1 - target * old / (new * size)) + centre - 0.5
    if mode == "pytorch_half_pixel":
        return where(target > 1, centre - 0.5, position)
    return centre if mode == "tf_half_pixel_for_nn" else centre - 0.5


def _nearest(rounding: str, place: Scalar) -> Scalar:
    function, shift = {
        "round": ("round", 0.0),
        "round_to_even": ("roundeven", 0.0),
        "round_prefer_floor": ("ceil", -0.5),
        "round_prefer_ceil": ("floor", 0.5),
        "floor": ("floor", _SLACK),
        "ceil": ("ceil", -_SLACK),
    }[rounding]
    return primitive(function, place + shift)


def cubic_weights(alpha: float, fraction: Number, rest: Number) -> Pair:
    """Keys' kernel at the distances `fraction` and `1 + fraction`. `rest` is `1 - fraction`."""
    return ((alpha + 2) * fraction - (alpha + 3)) * fraction * fraction + 1, alpha * fraction * rest * rest


def tap_weights(how: Sampling, fraction: Scalar, inside: Sequence[Scalar]) -> list[Scalar]:
    """Of the taps, when the coordinate lies `fraction` past a whole number."""
    rest, alpha = let(1 - fraction), how.cubic_alpha
    if how.method == "linear":
        return [rest, fraction]
    weights = [*cubic_weights(alpha, fraction, rest)[::-1], *cubic_weights(alpha, rest, fraction)]
    if not how.cubic_exclude:
        return weights
    kept = [let(select(is_inside, weight, 0)) for is_inside, weight in zip(inside, weights, strict=True)]
    total = let(reduce(add, kept))
    return [weight / total for weight in kept]
