"""Elementwise functions of floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.dtypes import FLOATS
from ...ir.loop_builder import let
from ...ir.scalar import Scalar, const, equal, maximum, primitive, select
from ..derivatives import Term, call, number
from ..elementwise import Elementwise
from ..registry import operator
from ..rules import Array
from ..usage import renamed

_ONLY_IN_RELAY = ("log2", "log10", "fast_exp", "fast_tanh", "fast_erf")
_SLOPES: dict[str, Callable[[Term, Term], Term]] = {  # from the operand and the result
    "exp": lambda x, y: y,
    "log": lambda x, y: 1 / x,
    "log2": lambda x, y: math.log2(math.e) / x,
    "log10": lambda x, y: math.log10(math.e) / x,
    "sqrt": lambda x, y: 0.5 / y,
    "rsqrt": lambda x, y: -0.5 * y / x,
    "sin": lambda x, y: call("cos", x),
    "cos": lambda x, y: -call("sin", x),
    "tan": lambda x, y: 1 + y * y,
    "sinh": lambda x, y: call("cosh", x),
    "cosh": lambda x, y: call("sinh", x),
    "tanh": lambda x, y: (1 - y) * (1 + y),
    "asin": lambda x, y: call("rsqrt", (1 - x) * (1 + x)),
    "acos": lambda x, y: -call("rsqrt", (1 - x) * (1 + x)),
    "atan": lambda x, y: 1 / (1 + x * x),
    "asinh": lambda x, y: call("rsqrt", x * x + 1),
    "acosh": lambda x, y: call("rsqrt", (x - 1) * (x + 1)),
    "atanh": lambda x, y: 1 / ((1 - x) * (1 + x)),
    "erf": lambda x, y: 2 / math.sqrt(math.pi) * call("exp", -(x * x)),
    "sigmoid": lambda x, y: y * (1 - y),
}


def _declare(name: str, on_doubles: Callable[[Array], Any], kernel: Callable[[Scalar], Scalar] | None = None) -> None:
    """Without a `kernel`, the operator is the primitive of the same name."""

    @operator(relay=f"{name}(data)", relax="" if name in _ONLY_IN_RELAY else f"{name}(x)")
    class FloatFunction(Elementwise):
        accepts = FLOATS
        in_relax = renamed(name.removeprefix("fast_")) if name.startswith("fast_") else Elementwise.in_relax

        def reference(self, x: Array) -> Array:
            return np.asarray(on_doubles(x.astype("float64"))).astype(x.dtype)

        def scalar(self, x: Scalar) -> Scalar:
            return kernel(x) if kernel else primitive(name, x)

        def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
            return (gradient * _SLOPES[name.removeprefix("fast_")](x, result),)


def _sigmoid(x: Scalar) -> Scalar:
    """The power never overflows, so the smallest results are right too."""
    power = primitive("exp", -primitive("fabs", x))
    return select(x < 0, power, 1) / (1 + power)


for _name in ("exp", "log", "log2", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _declare(_name, getattr(np, _name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _declare(f"a{_name}", getattr(np, f"arc{_name}"))
_declare("erf", np.vectorize(math.erf, otypes=["float64"]))
_declare("rsqrt", lambda x: 1 / np.sqrt(x), lambda x: 1 / primitive("sqrt", x))
_declare("sigmoid", lambda x: 1 / (1 + np.exp(-x)), _sigmoid)

# TVM approximates these three. Here they are exact.
_declare("fast_exp", np.exp, lambda x: primitive("exp", x))
_declare("fast_tanh", np.tanh, lambda x: primitive("tanh", x))
_declare("fast_erf", np.vectorize(math.erf, otypes=["float64"]), lambda x: primitive("erf", x))


@operator(relax="onnx.log1p(x)")
class Log1p(Elementwise):
    """`log(1 + x)`, exact near 0."""

    accepts = FLOATS

    def reference(self, x: Array) -> Array:
        return np.log1p(x, dtype="float64").astype(x.dtype)

    def scalar(self, x: Scalar) -> Scalar:
        return primitive("log1p", x)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (gradient / (1 + x),)


@operator(relax="onnx.expm1(x)")
class Expm1(Elementwise):
    """`exp(x) - 1`, exact near 0."""

    accepts = FLOATS

    def reference(self, x: Array) -> Array:
        return np.expm1(x, dtype="float64").astype(x.dtype)

    def scalar(self, x: Scalar) -> Scalar:
        """Near 0, the logarithm of the power has the same rounding error as the power, and they cancel."""
        power = let(primitive("exp", x))
        near = select(equal(power, 1), x, (power - 1) * x / primitive("log", power))
        return select(primitive("fabs", x) < 1, near, power - 1)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (gradient * call("exp", x),)


@operator(relax="atan2(x1, x2)")
class Atan2(Elementwise):
    accepts = FLOATS

    def reference(self, y: Array, x: Array) -> Array:
        return np.arctan2(y, x, dtype="float64").astype(x.dtype)

    def scalar(self, y: Scalar, x: Scalar) -> Scalar:
        return primitive("atan2", y, x)

    def pullback(self, gradient: Term, result: Term, y: Term, x: Term) -> tuple[Term, Term]:
        share = gradient / (x * x + y * y)
        return share * x, -(share * y)


@operator(relax="log_add_exp(x1, x2)")
class LogAddExp(Elementwise):
    """`log(exp(x1) + exp(x2))`, without overflow."""

    accepts = FLOATS

    def reference(self, a: Array, b: Array) -> Array:
        return np.logaddexp(a, b, dtype="float64").astype(a.dtype)

    def scalar(self, a: Scalar, b: Scalar) -> Scalar:
        zero = const(0, a.dtype)
        gap = select(equal(a, b), zero, primitive("fabs", a - b))  # equal infinities have no difference
        return maximum(a, b) + primitive("log1p", primitive("exp", -gap))

    def pullback(self, gradient: Term, result: Term, a: Term, b: Term) -> tuple[Term, Term]:
        are_same_infinity = call("logical_and", a.equals(b), call("isinf", a))
        gap = call("where", are_same_infinity, number(0, a.dtype), a - b)
        return gradient * call("sigmoid", gap), gradient * call("sigmoid", -gap)
