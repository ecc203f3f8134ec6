"""Float32 functions as plain arithmetic, which LLVM can vectorise where it cannot vectorise a library call."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..ir.scalar import Scalar, clamp, primitive, select

_LN2_HIGH = 0.693359375  # few enough bits that a multiple of it is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it rounds to a whole number, which then stands in the low bits
_TANH_SERIES = (-1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075, -929569 / 638512875)


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    total = primitive("fmuladd", x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = primitive("fmuladd", total, x, coefficient)
    return total


def _power_of_two(exponent: Scalar) -> Scalar:
    return primitive("bitcast", (exponent + 127) << 23, dtype="float32")


def _exp(x: Scalar) -> Scalar:
    """e^x = 2^n * e^r with |r| <= ln(2) / 2. Two half scalings reach the subnormals and infinity."""
    x = clamp(x, -104.0, 89.0)
    shifted = primitive("fmuladd", x, 1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = primitive("fmuladd", whole, -_LN2_LOW, primitive("fmuladd", whole, -_LN2_HIGH, x))
    exponent = primitive("bitcast", shifted, dtype="int32") - 0x4B400000
    half = exponent >> 1
    series = _polynomial(rest, [1 / math.factorial(n) for n in range(8)])
    return series * _power_of_two(half) * _power_of_two(exponent - half)


def _tanh(x: Scalar) -> Scalar:
    """Near zero the form with `exp` cancels, so the Taylor series takes over."""
    size, square = primitive("fabs", x), x * x
    near = primitive("fmuladd", size * square, _polynomial(square, _TANH_SERIES), size)
    far = 1 - 2 / (_exp(size + size) + 1)
    return primitive("copysign", select(size < 0.5, near, far), x)


FLOAT32_EXPANSIONS: dict[str, Callable[[Scalar], Scalar]] = {"exp": _exp, "tanh": _tanh}
