"""Arithmetic, comparisons and logic."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ....ir.dtypes import FLOATS, bits
from ...writing.tensors import R, Tensor, constant
from ..converters import Operand, converts
from ..library import RaisedError
from ..numbers import COMPARISONS, FLOAT_FUNCTIONS, Scalar, as_tensor, floor_quotient
from ..promotion import computed_in, floating, promoted

_Rule = Callable[..., str]
_FAR = 3


def like(value: float, x: Tensor) -> Tensor:
    return constant(value, x.dtype)


def equals(x: Tensor, value: float) -> Tensor:
    return R("equal", x, like(value, x))


def unary(names: str, function: Callable[[Tensor], Tensor] | str, rule: _Rule = floating) -> None:
    def convert(x: Operand, /) -> Tensor:
        return computed_in(rule(x), partial(R, function) if isinstance(function, str) else function, x)

    converts(*names.split())(convert)


def _binary(names: str, function: Callable[[Tensor, Tensor], Tensor] | str, rule: _Rule = promoted) -> None:
    def convert(a: Operand, b: Operand, /) -> Tensor:
        return computed_in(rule(a, b), partial(R, function) if isinstance(function, str) else function, a, b)

    converts(*names.split())(convert)


def _on_floats(name: str, otherwise: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: R(name, x) if x.dtype in FLOATS else otherwise(x)


def _always(truth: bool) -> Callable[[Tensor], Tensor]:
    return lambda x: R("broadcast_to", constant(truth), x.shape)


def _sign_bit(x: Tensor) -> Tensor:
    return (R("relay.reinterpret", x, dtype=f"int{bits(x.dtype)}") if x.dtype in FLOATS else x) < 0


def _far_tail(x: Tensor) -> Tensor:
    """`erfc(x) * exp(x * x)` beyond `_FAR`, by Laplace's continued fraction. There `1 - erf(x)` has few digits left."""
    fraction = x
    for depth in range(24, 0, -1):
        fraction = x + (depth / 2) / fraction
    return 1 / (fraction * math.sqrt(math.pi))


def _complementary_error(is_scaled: bool, x: Tensor) -> Tensor:
    wide = x.astype("float64")
    near, far, growth = 1 - R("erf", wide), _far_tail(wide), R("exp", wide * wide)
    return R("where", wide > _FAR, *((far, near * growth) if is_scaled else (far / growth, near))).astype(x.dtype)


for _name, _ours in FLOAT_FUNCTIONS.items():
    unary(_name, _ours)
for _name in ("acosh", "asinh", "atanh", "rsqrt", "sigmoid"):
    unary(_name, _name)
for _name in ("ceil", "floor", "round", "trunc"):
    unary(_name, _on_floats(_name, lambda x: x), promoted)
unary("exp2", lambda x: R("power", like(2, x), x))
unary("erfc", partial(_complementary_error, False))
unary("special_erfcx", partial(_complementary_error, True))
unary("reciprocal", lambda x: 1 / x)
unary("angle", lambda x: R("where", R("isnan", x), x, (x < 0).astype(x.dtype) * math.pi))
unary("abs", "abs", promoted)
unary("neg", "negative", promoted)
unary("sign sgn", lambda x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype), promoted)
unary("signbit", _sign_bit, promoted)
unary("isnan", _on_floats("isnan", _always(False)), promoted)
unary("isinf", _on_floats("isinf", _always(False)), promoted)
unary("isfinite", _on_floats("isfinite", _always(True)), promoted)
unary("logical_not", lambda x: equals(x, 0), promoted)


@converts("round.decimals")
def round_to(x: Tensor, /, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    if x.dtype not in FLOATS:
        return NotImplemented
    return computed_in(
        x.dtype, lambda x: R("round", x / scale) * scale if decimals < 0 else R("round", x * scale) / scale, x
    )


@converts("bitwise_not")
def inverted(x: Tensor, /) -> Tensor:
    return R("logical_not" if x.dtype == "bool" else "bitwise_not", x)


def _scaled(x: Tensor, alpha: Scalar) -> Tensor:
    return x if alpha == 1 else x * as_tensor(alpha, x.dtype)


@converts("add")
def add(a: Operand, b: Operand, /, alpha: Scalar = 1) -> Tensor:
    return computed_in(promoted(a, b), lambda a, b: a + _scaled(b, alpha), a, b)


@converts("sub")
def subtract(a: Operand, b: Operand, /, alpha: Scalar = 1) -> Tensor:
    return computed_in(promoted(a, b), lambda a, b: a - _scaled(b, alpha), a, b)


@converts("rsub")
def subtract_from(a: Operand, b: Operand, /, alpha: Scalar = 1) -> Tensor:
    return subtract(b, a, alpha)


@converts("div", "true_divide")
def divide(a: Operand, b: Operand, /, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return computed_in(floating(a, b), Tensor.__truediv__, a, b)
    if rounding_mode == "floor":
        return computed_in(promoted(a, b), floor_quotient, a, b)
    return computed_in(promoted(a, b), lambda a, b: _on_floats("trunc", lambda x: x)(a / b), a, b)


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype not in FLOATS:
        return R("floor_mod", a, b)
    rest = R("mod", a, b)
    return R("where", R("not_equal", rest, like(0, a)) & R("not_equal", rest < 0, b < 0), rest + b, rest)


_POWERS: dict[float, Callable[[Tensor], Tensor]] = {  # which PyTorch computes in these ways, with their special values
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: partial(R, "sqrt"),
    -0.5: partial(R, "rsqrt"),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@converts("pow")
def power(base: Operand, exponent: Operand, /) -> Tensor:
    dtype = promoted(base, exponent)
    if isinstance(exponent, int) and exponent < 0 and dtype not in FLOATS:
        raise RaisedError("integers to negative integer powers are not allowed")
    if isinstance(exponent, int | float) and exponent in _POWERS:
        return computed_in(dtype, _POWERS[exponent], base)
    return computed_in(dtype, partial(R, "power"), base, exponent)


def _shifted(name: str, x: Tensor, count: Tensor) -> Tensor:
    """A count that is negative or too large shifts every bit out."""
    is_usual = (count >= 0) & (count < bits(x.dtype))
    beyond = -(x < 0).astype(x.dtype) if name == "right_shift" else like(0, x)
    return R("where", is_usual, R(name, x, R("where", is_usual, count, like(0, x))), beyond)


def _hypotenuse(a: Tensor, b: Tensor) -> Tensor:
    high, low = (R(name, R("abs", a), R("abs", b)) for name in ("maximum", "minimum"))
    ratio = R("where", equals(high, 0), high, low / high)
    return R("where", R("isinf", a) | R("isinf", b), like(math.inf, a), high * R("sqrt", 1 + ratio * ratio))


def _ignoring_nan(name: str, a: Tensor, b: Tensor) -> Tensor:
    return R("where", R("not_equal", a, a), b, R("where", R("not_equal", b, b), a, R(name, a, b)))


_binary("mul", "multiply")
_binary("floor_divide", floor_quotient)
_binary("remainder", _remainder)
_binary("fmod", "mod")
_binary("atan2", "atan2", floating)
_binary("hypot", _hypotenuse, floating)
_binary("maximum max.other", "maximum")
_binary("minimum min.other", "minimum")
_binary("fmax", partial(_ignoring_nan, "maximum"))
_binary("fmin", partial(_ignoring_nan, "minimum"))
_binary("bitwise_left_shift __lshift__", partial(_shifted, "left_shift"))
_binary("bitwise_right_shift __rshift__", partial(_shifted, "right_shift"))


def _in_one_dtype(name: str, of_booleans: str, rule: _Rule, a: Operand, b: Operand, /) -> Tensor:
    dtype = rule(a, b)
    return R(of_booleans if dtype == "bool" else name, as_tensor(a, dtype), as_tensor(b, dtype))


for _name, _ours in COMPARISONS.items():
    converts(_name)(partial(_in_one_dtype, _ours, _ours, promoted))
for _name in ("and", "or", "xor"):
    converts(f"logical_{_name}")(partial(_in_one_dtype, "", f"logical_{_name}", lambda *_: "bool"))
    converts(f"bitwise_{_name}", f"__{_name}__")(
        partial(_in_one_dtype, f"bitwise_{_name}", f"logical_{_name}", promoted)
    )


@converts("where")
def where(condition: Tensor, a: Operand, b: Operand, /) -> Tensor:
    dtype = promoted(a, b)
    return R("where", condition.astype("bool"), as_tensor(a, dtype), as_tensor(b, dtype))


@converts("masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Operand, /) -> Tensor:
    return R("where", mask.astype("bool"), as_tensor(value, x.dtype), x)


@converts("clamp", "clip", "clamp_min", "clamp_max")
def clamp(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    limits = {name: limit for name, limit in (("maximum", min), ("minimum", max)) if limit is not None}

    def limited(x: Tensor, *values: Tensor) -> Tensor:
        for name, value in zip(limits, values, strict=True):
            x = R(name, x, value)
        return x

    return computed_in(promoted(x, *limits.values()), limited, x, *limits.values())
