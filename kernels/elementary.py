"""Functions of floats as plain arithmetic, which LLVM can vectorise where it cannot vectorise a library call."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..ir.scalar import Scalar, cast, equal, primitive, select


class _Format(NamedTuple):
    integer: str  # of the same width
    fraction_bits: int
    bias: int
    ln2_high: float  # few enough bits that a multiple of it is exact
    ln2_low: float
    exp_terms: int
    log_terms: int
    exp_range: tuple[float, float]  # beyond which the result is 0 or infinite


_FORMATS = {
    "float32": _Format("int32", 23, 127, 0.693359375, math.log(2) - 0.693359375, 8, 4, (-104.0, 89.0)),
    "float64": _Format("int64", 52, 1023, 0.6931471803691238, 1.9082149292705877e-10, 14, 10, (-746.0, 710.0)),
}
_TANH_SERIES = (-1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075, -929569 / 638512875)
# Minimax fits: of erf(x) / x - 1 in x^2 on [0, 1], and of log(erfc(x)) in x - 1 on [1, 4], weighted by erfc(x).
_ERF_NEAR = (0.128379166, -0.376126258, 0.112835851, -0.0268538106, 0.00518832502, -0.000801016869, 7.85377351e-05)
_ERF_FAR = (-1.84960561, -2.63895854, -0.843226938, -0.0410259896, 0.00902607718, -0.00115044304)


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    total = primitive("fmuladd", x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = primitive("fmuladd", total, x, coefficient)
    return total


def _bits_of(number: float, dtype: str) -> int:
    return int(np.array(number, dtype).view(_FORMATS[dtype].integer))


def _power_of_two(exponent: Scalar, dtype: str) -> Scalar:
    return primitive("bitcast", (exponent + _FORMATS[dtype].bias) << _FORMATS[dtype].fraction_bits, dtype=dtype)


def _at_most(x: Scalar, limit: float) -> Scalar:
    """NaN stays. This form is one instruction, where `minimum` is three."""
    return select(x > limit, limit, x)


def _reduced(x: Scalar) -> tuple[Scalar, Scalar]:
    """r and n, where e^x = 2^n * e^r with |r| <= ln(2) / 2."""
    format = _FORMATS[x.dtype]
    rounder = 1.5 * 2**format.fraction_bits  # adding it rounds to a whole number, which then stands in the low bits
    shifted = primitive("fmuladd", x, 1 / math.log(2), rounder)
    whole = shifted - rounder
    rest = primitive("fmuladd", whole, -format.ln2_low, primitive("fmuladd", whole, -format.ln2_high, x))
    return rest, primitive("bitcast", shifted, dtype=format.integer) - _bits_of(rounder, x.dtype)


def _exp_series(x: Scalar, first: int = 0) -> Scalar:
    """Without its first terms, and divided by as many powers of x."""
    return _polynomial(x, [1 / math.factorial(n) for n in range(first, _FORMATS[x.dtype].exp_terms)])


def _modest_exp(x: Scalar) -> Scalar:
    """For |x| < 87."""
    rest, exponent = _reduced(x)
    return _exp_series(rest) * _power_of_two(exponent, x.dtype)


def _exp(x: Scalar) -> Scalar:
    """Two half scalings reach the subnormals and infinity. Zero is chosen, as an underflow takes the CPU ages."""
    lowest, highest = _FORMATS[x.dtype].exp_range
    rest, exponent = _reduced(select(vanishes := x < lowest, 0.0, _at_most(x, highest)))
    half = exponent >> 1
    scaled = _exp_series(rest) * _power_of_two(half, x.dtype) * _power_of_two(exponent - half, x.dtype)
    return select(vanishes, 0.0, scaled)


def _wide_tanh(x: Scalar) -> Scalar:
    """From e^2x - 1, formed so that nothing cancels."""
    rest, exponent = _reduced(2 * _at_most(primitive("fabs", x), 20.0))
    scale = _power_of_two(exponent, x.dtype)
    excess = primitive("fmuladd", scale, primitive("fmuladd", rest * rest, _exp_series(rest, 2), rest), scale - 1)
    return primitive("copysign", excess / (excess + 2), x)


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
    format = _FORMATS[x.dtype]
    is_subnormal, shift = x < 2.0 ** (1 - format.bias), format.fraction_bits
    bits = primitive("bitcast", select(is_subnormal, x * 2.0**shift, x), dtype=format.integer)
    exponent = (bits - _bits_of(math.sqrt(0.5), x.dtype)) >> shift
    fraction = primitive("bitcast", bits - (exponent << shift), dtype=x.dtype) - 1
    ratio = fraction / (fraction + 2)
    square, series = ratio * ratio, [2 / (2 * n + 3) for n in range(format.log_terms)]
    rest = fraction - ratio * (fraction - square * _polynomial(square, series))
    whole = cast(cast(select(is_subnormal, exponent - shift, exponent), "int32"), x.dtype)
    result = primitive("fmuladd", whole, format.ln2_high, primitive("fmuladd", whole, format.ln2_low, rest))
    return select((x > 0) & (x < math.inf), result, select(equal(x, 0), -math.inf, select(x < 0, math.nan, x)))


def _log1p(x: Scalar) -> Scalar:
    """The quotient makes up for the rounding of `1 + x`."""
    total = x + 1
    return select(equal(total, 1) | equal(x, math.inf), x, _log(total) * (x / (total - 1)))


_EXPANSIONS: dict[str, dict[str, Callable[[Scalar], Scalar]]] = {
    "float32": {"exp": _exp, "tanh": _tanh, "erf": _erf, "log": _log, "log1p": _log1p},
    "float64": {"exp": _exp, "tanh": _wide_tanh, "log": _log},
}


def expansion_of(name: str, dtype: str, is_in_loop: bool) -> Callable[[Scalar], Scalar] | None:
    """One float64 goes to the C library, whose last bit Python's `math` shares."""
    return _EXPANSIONS.get(dtype, {}).get(name) if is_in_loop or dtype != "float64" else None
