"""Elementwise arithmetic. Integers wrap. Arithmetic on bool is that of 0 and 1, with `!= 0` taken of the result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.dtypes import (
    FLOATS,
    INTEGERS,
    NAMES,
    NUMBERS,
    SIGNED,
    UNSIGNED,
    finite_range,
    highest,
    is_float,
    lowest,
    working_dtype,
)
from ...ir.expr import Expr
from ...ir.loop_builder import Operand, TensorSpec, Variable, let, require, while_
from ...ir.operator import Operator
from ...ir.scalar import Index, Scalar, cast, clamp, const, equal, maximum, minimum, not_equal, primitive, select
from ..derivatives import Term, call, is_flat, number
from ..elementwise import Elementwise
from ..registry import operator
from ..rules import Array, cast_array, require_dtype, require_rank
from ..usage import Usage, renamed


def _numerically(function: Callable[..., Any], *arrays: Array) -> Array:
    """NumPy refuses or promotes much arithmetic on bool."""
    if arrays[0].dtype != bool:
        return function(*arrays)
    return function(*[array.astype("uint8") for array in arrays]) != 0


@operator(relay="add(lhs, rhs)", relax="add(x1, x2)")
class Add(Elementwise):
    def reference(self, a: Array, b: Array) -> Array:
        return a + b

    def scalar(self, a: Scalar, b: Scalar) -> Scalar:
        return a + b

    def pullback(self, gradient: Term, result: Term, a: Term, b: Term) -> tuple[Term, Term]:
        return gradient, gradient


@operator(relay="subtract(lhs, rhs)", relax="subtract(x1, x2)")
class Subtract(Elementwise):
    def reference(self, a: Array, b: Array) -> Array:
        return _numerically(np.subtract, a, b)

    def scalar(self, a: Scalar, b: Scalar) -> Scalar:
        return a - b

    def pullback(self, gradient: Term, result: Term, a: Term, b: Term) -> tuple[Term, Term]:
        return gradient, -gradient


@operator(relay="multiply(lhs, rhs)", relax="multiply(x1, x2)")
class Multiply(Elementwise):
    def reference(self, a: Array, b: Array) -> Array:
        return a * b

    def scalar(self, a: Scalar, b: Scalar) -> Scalar:
        return a * b

    def pullback(self, gradient: Term, result: Term, a: Term, b: Term) -> tuple[Term, Term]:
        return gradient * b, gradient * a


_BY_ZERO = "integer division by zero"


class _Division(Elementwise):
    def reference(self, a: Array, b: Array) -> Array:
        require(is_float(a) or np.broadcast(a, b).size == 0 or bool(b.all()), _BY_ZERO)
        return _numerically(self.on_arrays, a, b)

    def scalar(self, a: Scalar, b: Scalar) -> Scalar:
        if a.dtype not in FLOATS:
            require(not_equal(b, 0), _BY_ZERO)
        return self.on_scalars(a, b)

    def on_arrays(self, a: Array, b: Array) -> Array:
        raise NotImplementedError

    def on_scalars(self, a: Scalar, b: Scalar) -> Scalar:
        raise NotImplementedError


@operator(relay="divide(lhs, rhs)", relax="divide(x1, x2)")
class Divide(_Division):
    """Integers round towards zero."""

    def on_arrays(self, a: Array, b: Array) -> Array:
        return a / b if is_float(a) else (a - np.fmod(a, b)) // b

    def on_scalars(self, a: Scalar, b: Scalar) -> Scalar:
        return a / b

    def pullback(self, gradient: Term, result: Term, a: Term, b: Term) -> tuple[Term, Term]:
        share = gradient / b
        return share, -(share * result)


@operator(relay="mod(lhs, rhs)", relax="mod(x1, x2)")
class Mod(_Division):
    """The remainder has the sign of the dividend."""

    def on_arrays(self, a: Array, b: Array) -> Array:
        return np.fmod(a, b)

    def on_scalars(self, a: Scalar, b: Scalar) -> Scalar:
        return primitive("rem", a, b)

    def pullback(self, gradient: Term, result: Term, a: Term, b: Term) -> tuple[Term, Term]:
        return gradient, gradient * call("round", (result - a) / b)


@operator(relay="floor_divide(lhs, rhs)", relax="floor_divide(x1, x2)")
class FloorDivide(_Division):
    """On floats this is `floor(a / b)`, as in TVM; Python's `//` differs when the quotient rounds to a whole."""

    pullback = is_flat

    def on_arrays(self, a: Array, b: Array) -> Array:
        if not is_float(a):
            return a // b
        return np.floor(np.divide(a, b, dtype=np.promote_types(a.dtype, "float32"))).astype(a.dtype)

    def on_scalars(self, a: Scalar, b: Scalar) -> Scalar:
        return primitive("floor", a / b) if a.dtype in FLOATS else a // b


@operator(relay="floor_mod(lhs, rhs)", relax="floor_mod(x1, x2)")
class FloorMod(_Division):
    """The remainder has the sign of the divisor."""

    def on_arrays(self, a: Array, b: Array) -> Array:
        return np.mod(a, b)

    def on_scalars(self, a: Scalar, b: Scalar) -> Scalar:
        if a.dtype not in FLOATS:
            return a % b
        rest = primitive("rem", a, b)
        return select(equal(rest, 0), primitive("copysign", 0, b), select((rest < 0) ^ (b < 0), rest + b, rest))

    def pullback(self, gradient: Term, result: Term, a: Term, b: Term) -> tuple[Term, Term]:
        return gradient, gradient * call("round", (result - a) / b)


@operator(relay="trunc_divide(lhs, rhs)")
class TruncDivide(Divide):
    pullback = is_flat  # type: ignore[assignment]

    def on_arrays(self, a: Array, b: Array) -> Array:
        if not is_float(a):
            return super().on_arrays(a, b)
        return np.trunc(np.divide(a, b, dtype=np.promote_types(a.dtype, "float32"))).astype(a.dtype)

    def on_scalars(self, a: Scalar, b: Scalar) -> Scalar:
        return primitive("trunc", a / b) if a.dtype in FLOATS else a / b

    def in_relax(self, use: Usage, a: Expr, b: Expr) -> Expr:
        quotient = use.call("divide", a, b)
        return use.call("trunc", quotient) if use.result.dtype in FLOATS else quotient


@operator(relay="trunc_mod(lhs, rhs)")
class TruncMod(Mod):
    in_relax = renamed("mod")


@operator(relay="power(lhs, rhs)", relax="power(x1, x2)")
class Power(Elementwise):
    """An integer to a negative power is 0, unless the base is 1 or -1."""

    def reference(self, base: Array, exponent: Array) -> Array:
        if is_float(base):  # `np.power` would take a square root for 0.5, which differs at -0 and -inf
            return np.float_power(base, exponent).astype(base.dtype)
        if NAMES[base.dtype] not in SIGNED:
            return _numerically(np.power, base, exponent)
        inverse = np.where((base == 1) | (base == -1), np.power(base, exponent & 1), 0)
        return np.where(exponent < 0, inverse, np.power(base, np.maximum(exponent, 0)))

    def scalar(self, base: Scalar, exponent: Scalar) -> Scalar:
        if base.dtype in FLOATS:
            return primitive("pow", base, exponent)
        result, square, rest = Variable(1, base.dtype), Variable(base), Variable(cast(exponent, "uint64"))
        with while_(rest.value > 0):
            result.value = select(equal(rest.value & 1, 1), result.value * square.value, result.value)
            square.value = square.value * square.value
            rest.value = rest.value >> 1
        vanishes = (exponent < 0) & not_equal(base, 1) & not_equal(base, -1)
        return let(select(vanishes, 0, result.value))

    def pullback(self, gradient: Term, result: Term, base: Term, exponent: Term) -> tuple[Term, Term]:
        """At a base of 0, neither `0 * 0 ** -1` nor `0 * log(0)` is formed."""
        is_zero = base.equals(0)
        by_exponent = gradient * result * call("log", call("where", is_zero, number(1, base.dtype), base))
        if exponent.known is not None and np.all(exponent.known == 2):
            return gradient * (base + base), by_exponent
        lower = exponent - 1 + call("logical_and", is_zero, exponent.equals(0)).cast(base.dtype)
        return gradient * exponent * call("power", base, lower), by_exponent


def _if_larger(gradient: Term, a: Term, b: Term) -> Term:
    """The share of `a` in the gradient of `maximum(a, b)`. A tie gives each a half."""
    return call("where", a.equals(b), gradient * 0.5, gradient.only_if(a > b))


def _clip_gradients(gradient: Term, x: Term, low: Term, high: Term) -> tuple[Term, Term, Term]:
    below = call("minimum", x, high)
    inner = _if_larger(gradient, below, low)
    return _if_larger(inner, high, x), _if_larger(gradient, low, below), _if_larger(inner, x, high)


@operator(relay="maximum(lhs, rhs)", relax="maximum(x1, x2)")
class Maximum(Elementwise):
    def reference(self, a: Array, b: Array) -> Array:
        return np.where((a > b) | (a != a), a, b)

    def scalar(self, a: Scalar, b: Scalar) -> Scalar:
        return maximum(a, b)

    def pullback(self, gradient: Term, result: Term, a: Term, b: Term) -> tuple[Term, Term]:
        return _if_larger(gradient, a, b), _if_larger(gradient, b, a)


@operator(relay="minimum(lhs, rhs)", relax="minimum(x1, x2)")
class Minimum(Elementwise):
    def reference(self, a: Array, b: Array) -> Array:
        return np.where((a < b) | (a != a), a, b)

    def scalar(self, a: Scalar, b: Scalar) -> Scalar:
        return minimum(a, b)

    def pullback(self, gradient: Term, result: Term, a: Term, b: Term) -> tuple[Term, Term]:
        return _if_larger(gradient, b, a), _if_larger(gradient, a, b)


@operator(relay="negative(data)", relax="negative(x)")
class Negative(Elementwise):
    def reference(self, x: Array) -> Array:
        return _numerically(np.negative, x)

    def scalar(self, x: Scalar) -> Scalar:
        return -x

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (-gradient,)


@operator(relay="abs(data)", relax="abs(x)")
class Abs(Elementwise):
    def reference(self, x: Array) -> Array:
        return np.abs(x)

    def scalar(self, x: Scalar) -> Scalar:
        return primitive("fabs", x) if x.dtype in FLOATS else select(x < 0, -x, x) if x.dtype in SIGNED else x

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (gradient * call("sign", x),)


@operator(relay="sign(data)", relax="sign(x)")
class Sign(Elementwise):
    pullback = is_flat

    def reference(self, x: Array) -> Array:
        return _numerically(lambda number: np.sign(number) + 0, x)  # that of -0.0 is 0.0

    def scalar(self, x: Scalar) -> Scalar:
        if x.dtype in UNSIGNED:
            return minimum(x, 1)
        return select(x > 0, 1, select(x < 0, -1, select(equal(x, 0), 0, x)))


@operator(relay="clip(a, a_min, a_max)")
class Clip(Elementwise):
    a_min: float
    a_max: float

    def reference(self, x: Array) -> Array:
        if is_float(x):
            low, high = np.array([self.a_min, self.a_max], x.dtype)
            below = np.where((x < high) | (x != x), x, high)
            return np.where((below > low) | (below != below), below, low)
        low, high = (x.dtype.type(self._within(bound, x.dtype.name)) for bound in (self.a_min, self.a_max))
        return np.maximum(np.minimum(x, high), low)

    def scalar(self, x: Scalar) -> Scalar:
        low, high = (const(self._within(bound, x.dtype), x.dtype) for bound in (self.a_min, self.a_max))
        return maximum(minimum(x, high), low)

    @staticmethod
    def _within(bound: float, dtype: str) -> int | float:
        return bound if dtype in FLOATS else int(min(highest(dtype), max(lowest(dtype), bound)))

    def in_relax(self, use: Usage, x: Expr) -> Expr | None:
        low, high = finite_range(use.result.dtype)
        is_plain = use.result.dtype in FLOATS and low <= self.a_min <= self.a_max <= high
        return use.call("clip", x, self.a_min, self.a_max) if is_plain else None

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        with np.errstate(over="ignore"):
            low, high = number(self.a_min, x.dtype), number(self.a_max, x.dtype)
        return _clip_gradients(gradient, x, low, high)[:1]


class _Rounding(Elementwise):
    """Leaves integers as they are. The operator's name is that of the primitive."""

    pullback = is_flat

    def reference(self, x: Array) -> Array:
        return self.on_floats(x) if is_float(x) else x

    def scalar(self, x: Scalar) -> Scalar:
        return primitive(self.name, x) if x.dtype in FLOATS else x

    def on_floats(self, x: Array) -> Array:
        return getattr(np, self.name)(x)


@operator(relay="floor(data)", relax="floor(x)")
class Floor(_Rounding):
    pass


@operator(relay="ceil(data)", relax="ceil(x)")
class Ceil(_Rounding):
    pass


@operator(relay="trunc(data)", relax="trunc(x)")
class Trunc(_Rounding):
    pass


@operator(relay="round(data)")
class Round(_Rounding):
    """Halves go away from zero."""

    def on_floats(self, x: Array) -> Array:
        whole = np.trunc(x)
        return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


@operator(relax="round(x)")
class RoundToEven(Elementwise):
    """Halves go to the even neighbour."""

    pullback = is_flat

    def reference(self, x: Array) -> Array:
        return np.rint(x) if is_float(x) else x

    def scalar(self, x: Scalar) -> Scalar:
        return primitive("roundeven", x) if x.dtype in FLOATS else x


@operator(relax="square(x)")
class Square(Elementwise):
    def reference(self, x: Array) -> Array:
        return x * x

    def scalar(self, x: Scalar) -> Scalar:
        return x * x

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (gradient * (x + x),)


@operator(relax="ewise_fma(x1, x2, x3)")
class MultiplyAdd(Elementwise):
    """`x1 * x2 + x3`."""

    def reference(self, a: Array, b: Array, c: Array) -> Array:
        return (a.astype(working_dtype(a.dtype.name)) * b + c).astype(a.dtype)

    def scalar(self, a: Scalar, b: Scalar, c: Scalar) -> Scalar:
        return a * b + c

    def pullback(self, gradient: Term, result: Term, a: Term, b: Term, c: Term) -> tuple[Term, ...]:
        return gradient * b, gradient * a, gradient


@operator(relax="clip(x, min: number, max: number)")
class ClipBetween(Operator):
    """Each bound becomes the nearest value of the dtype, a fraction being cut off."""

    is_elementwise = True

    def infer(self, x: Operand, *bounds: Operand) -> TensorSpec:
        require_dtype(x, NUMBERS)
        for bound in bounds:
            require_rank(bound, 0, "a bound")
        return TensorSpec(x.shape, x.dtype)

    def reference(self, x: Array, low: Array, high: Array) -> Array:
        low, high = (self._bound_array(bound, x.dtype.name) for bound in (low, high))
        below = np.where((x < high) | (x != x), x, high)
        return np.where((below > low) | (below != below), below, low)

    @staticmethod
    def _bound_array(bound: Array, dtype: str) -> Array:
        if dtype in FLOATS or is_float(bound):
            return cast_array(bound, dtype)
        return np.array(min(max(bound.item(), lowest(dtype)), highest(dtype)), dtype)

    def element(self, at: Index, x: Operand, *bounds: Operand) -> Scalar:
        wide = working_dtype(x.dtype)
        low, high = (cast(self._bound(bound.broadcast(at), x.dtype), wide) for bound in bounds)
        return cast(maximum(minimum(cast(x.broadcast(at), wide), high), low), x.dtype)

    @staticmethod
    def _bound(bound: Scalar, dtype: str) -> Scalar:
        if dtype in INTEGERS and bound.dtype in INTEGERS:
            bound = clamp(bound, max(lowest(dtype), lowest(bound.dtype)), min(highest(dtype), highest(bound.dtype)))
        return cast(bound, dtype)

    def in_relay(self, use: Usage, x: Expr, *bounds: Expr) -> Expr | None:
        low, high = use.numbers(bounds) or (np.nan, np.nan)
        return use.call("clip", x, a_min=low, a_max=high) if use.result.dtype in FLOATS and low <= high else None

    def pullback(self, gradient: Term, result: Term, x: Term, low: Term, high: Term) -> tuple[Term, ...]:
        by_x, by_low, by_high = _clip_gradients(gradient, x, low.cast(x.dtype), high.cast(x.dtype))
        return by_x, by_low.cast(low.dtype), by_high.cast(high.dtype)
