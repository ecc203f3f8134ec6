"""Multiplication of integers by a fraction: a multiplier with 31 bits after the point, and a power of two."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.dtypes import highest, lowest, wrapped
from ...ir.loop_builder import Operand, TensorSpec, require
from ...ir.scalar import Scalar, all_of, cast, equal
from ..attributes import Ints
from ..derivatives import Term, call, number
from ..elementwise import Elementwise
from ..registry import operator
from ..rules import Array, axes_of, require_dtype
from .composed import Composed
from .parameters import clamped

_POINT = 31
_LARGEST_RATIO = 2.0**30 - 1  # with a larger one, any level but 0 and ±1 leaves int32
_FRACTION_BITS, _EXPONENT_BIAS = 52, 1022  # of a float64 whose significand is below 1


@operator(relay="vm.fixed_point")
class RoundedProduct(Elementwise):
    """Made by the compiler: `x * multiplier / 2 ** (count % 64 + 1)` in 64 bits, as the nearest int32.

    Halves go up, or with `to_nearest` away from zero.
    """

    to_nearest: bool = False

    def result_dtype(self, *operands: Operand) -> str:
        for operand in operands:
            require_dtype(operand, ("int32", "int64"))
        return "int32"

    def reference(self, x: Array, multiplier: Array, count: Array) -> Array:
        return _rounded_array(x.astype("int64") * multiplier, count.astype("int64") % 64 + 1, self.to_nearest)

    def scalar(self, x: Scalar, multiplier: Scalar, count: Scalar) -> Scalar:
        product = cast(x, "int64") * cast(multiplier, "int64")
        halves = (product + (product >> 63) if self.to_nearest else product) >> cast(count, "int64")
        return halves + 1 >> 1


# For the references


def _rounded_array(product: Any, dropped_bits: Any, to_nearest: bool = False) -> Array:
    product = product - (product < 0) if to_nearest else product
    return np.asarray((product >> dropped_bits) + (product >> (dropped_bits - 1) & 1)).astype("int32")


def scaled_array(x: Array, ratio: Any, to_nearest: bool = False) -> Array:
    """The int32s nearest to `x * ratio`, where the ratio is first rounded to 31 bits."""
    fraction, exponent = np.frexp(np.clip(np.nan_to_num(np.asarray(ratio, "float64")), -_LARGEST_RATIO, _LARGEST_RATIO))
    multiplier = np.copysign(np.floor(np.abs(fraction) * 2.0**_POINT + 0.5), fraction).astype("int64")
    return _rounded_array(x.astype("int64") * multiplier, _POINT - exponent.astype("int64"), to_nearest)


# For the compositions


def shifted(x: Term, count: Any) -> Term:
    return call("right_shift", x, number(count, x.dtype))


def _masked(x: Term, bits: int) -> Term:
    return call("bitwise_and", x, number((1 << bits) - 1, x.dtype))


def scaled(x: Term, ratio: Term, to_nearest: bool = False) -> Term:
    """All but the last step has only the size of the ratio, which is a float64."""
    if ratio.known is not None and np.all(ratio.known == 1):
        return x
    word = call(
        "reinterpret", clamped(ratio.only_if(ratio.equals(ratio)), -_LARGEST_RATIO, _LARGEST_RATIO), dtype="int64"
    )
    significand = _masked(word, _FRACTION_BITS) + (1 << _FRACTION_BITS)
    size = shifted(shifted(significand, _FRACTION_BITS - _POINT) + 1, 1)
    carry = shifted(size, _POINT)
    size, exponent = shifted(size, carry), _masked(shifted(word, _FRACTION_BITS), 11) - _EXPONENT_BIAS + carry
    multiplier, count = call("where", word < 0, -size, size), call("minimum", _POINT - 1 - exponent, number(63))
    return call("vm.fixed_point", x, multiplier.cast("int32"), count.cast("int32"), to_nearest=to_nearest)


class _FixedPoint(Composed):
    def result(self, x: Operand, *others: Operand) -> TensorSpec:
        return TensorSpec(x.shape, "int32")


@operator(relay="fixed_point_multiply(data, multiplier, shift)")
class FixedPointMultiply(_FixedPoint):
    """The int32 nearest to `x * multiplier * 2 ** (shift - 31)`. Halves go up."""

    multiplier: int
    shift: int

    def check(self, x: Operand) -> None:
        require_dtype(x, ("int32",))
        fit = all(lowest("int32") <= each <= highest("int32") for each in (self.multiplier, self.shift))
        require(fit, "the multiplier and the shift must fit an int32, but are {} and {}", self.multiplier, self.shift)

    def reference(self, x: Array) -> Array:
        product = x.astype("int64") * self.multiplier
        if self.shift < _POINT:
            return _rounded_array(product, _POINT - self.shift)
        return _rounded_array(product << self.shift, _POINT)

    def composition(self, x: Term) -> Term:
        if self.shift < _POINT:
            multiplier, count = number(self.multiplier, "int32"), min(_POINT - 1 - self.shift, 63)
        else:
            multiplier, count = number(wrapped(self.multiplier << min(self.shift, 64), "int64")), _POINT - 1
        return call("vm.fixed_point", x, multiplier, number(count, "int32"))


@operator(relay="fixed_point_multiply_per_axis")
class FixedPointMultiplyPerAxis(_FixedPoint):
    """The same with `left - right` as the shift. The three tensors have the sizes that `x` has on `axes`."""

    is_lshift_required: bool = False
    is_rshift_required: bool = False  # to no effect, as in TVM
    axes: Ints

    def check(self, x: Operand, *parameters: Operand) -> None:
        wanted = [x.shape[axis] for axis in axes_of(self.axes, x.rank)]
        for each in (x, *parameters):
            require_dtype(each, ("int32",))
        for each in parameters:
            fits = each.rank == len(wanted) and all_of(map(equal, each.shape, wanted))
            require(fits, "a shape of {} does not fit the axes {} of data of shape {}", each.shape, self.axes, x.shape)

    def reference(self, x: Array, multiplier: Array, left: Array, right: Array) -> Array:
        last = range(x.ndim - len(self.axes), x.ndim)
        product = np.moveaxis(x, self.axes, last).astype("int64") * multiplier
        product = product << left.astype("int64") if self.is_lshift_required else product
        return np.moveaxis(_rounded_array(product, np.maximum(right.astype("int64") + _POINT, 1)), last, self.axes)

    def composition(self, x: Term, multiplier: Term, left: Term, right: Term) -> Term:
        if self.is_lshift_required:
            multiplier = call("left_shift", multiplier.cast("int64"), left.cast("int64"))
        count = clamped(right, 1 - _POINT, 64 - _POINT) + (_POINT - 1)
        return call("vm.fixed_point", x, self._spread(multiplier, x.rank), self._spread(count, x.rank))

    def _spread(self, parameter: Term, rank: int) -> Term:
        axes = [axis % rank for axis in self.axes]
        if axes != sorted(axes):
            parameter = call("transpose", parameter, axes=np.argsort(axes).tolist())
        return parameter.with_axes(axis for axis in range(rank) if axis not in axes)
