"""Float32 functions as plain arithmetic, which LLVM can vectorise where it cannot vectorise a library call."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..ir.scalar import Scalar, cast, equal, primitive, select

_LN2_HIGH = 0.693359375  # few enough bits that a multiple of it is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # adding it rounds to a whole number, which then stands in the low bits
_TANH_SERIES = (-1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075, -929569 / 638512875)
_SQRT_HALF_BITS = 0x3F3504F3
# Minimax fits: of erf(x) / x - 1 in x^2 on [0, 1], and of log(erfc(x)) in x - 1 on [1, 4], weighted by erfc(x).
_ERF_NEAR = (0.128379166, -0.376126258, 0.112835851, -0.0268538106, 0.00518832502, -0.000801016869, 7.85377351e-05)
_ERF_FAR = (-1.84960561, -2.63895854, -0.843226938, -0.0410259896, 0.00902607718, -0.00115044304)


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    total = primitive("fmuladd", x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = primitive("fmuladd", total, x, coefficient)
    return total


def _power_of_two(exponent: Scalar) -> Scalar:
    return primitive("bitcast", (exponent + 127) << 23, dtype="float32")


def _at_most(x: Scalar, limit: float) -> Scalar:
    """NaN stays. This form is one instruction, where `minimum` is three."""
    return select(x > limit, limit, x)


def _reduced_exp(x: Scalar) -> tuple[Scalar, Scalar]:
    """e^r and n, where e^x = 2^n * e^r with |r| <= ln(2) / 2."""
    shifted = primitive("fmuladd", x, 1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    rest = primitive("fmuladd", whole, -_LN2_LOW, primitive("fmuladd", whole, -_LN2_HIGH, x))
    series = _polynomial(rest, [1 / math.factorial(n) for n in range(8)])
    return series, primitive("bitcast", shifted, dtype="int32") - 0x4B400000


def _modest_exp(x: Scalar) -> Scalar:
    """For |x| < 87."""
    series, exponent = _reduced_exp(x)
    return series * _power_of_two(exponent)


def _exp(x: Scalar) -> Scalar:
    """Two half scalings reach the subnormals and infinity. Zero is chosen, as an underflow takes the CPU ages."""
    vanishes = x < -104.0
    series, exponent = _reduced_exp(select(vanishes, 0.0, _at_most(x, 89.0)))
    half = exponent >> 1
    return select(vanishes, 0.0, series * _power_of_two(half) * _power_of_two(exponent - half))


def _tanh(x: Scalar) -> Scalar:
    """Near zero the form with `exp` cancels, so the Taylor series takes over."""
    size = _at_most(primitive("fabs", x), 10.0)
    square = size * size
    near = primitive("fmuladd", size * square, _polynomial(square, _TANH_SERIES), size)
    far = 1 - 2 / (_modest_exp(size + size) + 1)
    return primitive("copysign", select(size < 0.5, near, far), x)


def _erf(x: Scalar) -> Scalar:
    size = _at_most(primitive("fabs", x), 4.0)
    near = primitive("fmuladd", size, _polynomial(size * size, _ERF_NEAR), size)
    far = 1 - _modest_exp(_polynomial(size - 1, _ERF_FAR))
    return primitive("copysign", select(size < 1, near, far), x)


def _log(x: Scalar) -> Scalar:
    """x = 2^n * (1 + f) with 1 + f within a factor sqrt(2) of 1, and log(1 + f) = 2 * atanh(f / (2 + f))."""
    is_subnormal = x < 2.0**-126
    bits = primitive("bitcast", select(is_subnormal, x * 2.0**23, x), dtype="int32")
    exponent = (bits - _SQRT_HALF_BITS) >> 23
    fraction = primitive("bitcast", bits - (exponent << 23), dtype="float32") - 1
    ratio = fraction / (fraction + 2)
    square = ratio * ratio
    rest = fraction - ratio * (fraction - square * _polynomial(square, (2 / 3, 2 / 5, 2 / 7, 2 / 9)))
    whole = cast(select(is_subnormal, exponent - 23, exponent), "float32")
    result = primitive("fmuladd", whole, _LN2_HIGH, primitive("fmuladd", whole, _LN2_LOW, rest))
    return select((x > 0) & (x < math.inf), result, select(equal(x, 0), -math.inf, select(x < 0, math.nan, x)))


def _log1p(x: Scalar) -> Scalar:
    """The quotient makes up for the rounding of `1 + x`."""
    total = x + 1
    return select(equal(total, 1) | equal(x, math.inf), x, _log(total) * (x / (total - 1)))


FLOAT32_EXPANSIONS: dict[str, Callable[[Scalar], Scalar]] = {
    "exp": _exp,
    "tanh": _tanh,
    "erf": _erf,
    "log": _log,
    "log1p": _log1p,
}
