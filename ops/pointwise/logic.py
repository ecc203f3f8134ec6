"""Comparisons, logic, and operations on bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.dtypes import FLOATS, INTEGERS, SIGNED, bits
from ...ir.expr import Expr
from ...ir.loop_builder import Operand
from ...ir.relations import rank_of
from ...ir.scalar import Index, Scalar, cast, equal, not_equal, primitive, select
from ..derivatives import Term, call, number
from ..elementwise import Elementwise, Predicate
from ..registry import operator
from ..rules import Array, common_dtype
from ..usage import Usage


def _declare_binary(name: str, base: type[Elementwise], kernel: Callable[[Scalar, Scalar], Any]) -> None:
    """The reference is NumPy's function of the same name."""

    @operator(relay=f"{name}(lhs, rhs)", relax=f"{name}(x1, x2)")
    class Binary(base):
        def reference(self, a: Array, b: Array) -> Array:
            return getattr(np, name)(a, b)

        def scalar(self, a: Scalar, b: Scalar) -> Any:
            return kernel(a, b)


def _declare_test(name: str, kernel: Callable[[Scalar], Any]) -> None:
    @operator(relay=f"{name}(data)", relax=f"{name}(x)")
    class Test(Predicate):
        def reference(self, x: Array) -> Array:
            return getattr(np, name)(x)

        def scalar(self, x: Scalar) -> Any:
            return kernel(x)


class _Bitwise(Elementwise):
    accepts = (*INTEGERS, "bool")


def _is_infinite(x: Scalar) -> Any:
    return x.dtype in FLOATS and equal(primitive("fabs", x), np.inf)


_declare_binary("equal", Predicate, equal)
_declare_binary("not_equal", Predicate, not_equal)
_declare_binary("less", Predicate, lambda a, b: a < b)
_declare_binary("less_equal", Predicate, lambda a, b: a <= b)
_declare_binary("greater", Predicate, lambda a, b: a > b)
_declare_binary("greater_equal", Predicate, lambda a, b: a >= b)
_declare_binary("logical_and", Predicate, lambda a, b: cast(a, "bool") & cast(b, "bool"))
_declare_binary("logical_or", Predicate, lambda a, b: cast(a, "bool") | cast(b, "bool"))
_declare_binary("logical_xor", Predicate, lambda a, b: cast(a, "bool") ^ cast(b, "bool"))
_declare_binary("bitwise_and", _Bitwise, lambda a, b: a & b)
_declare_binary("bitwise_or", _Bitwise, lambda a, b: a | b)
_declare_binary("bitwise_xor", _Bitwise, lambda a, b: a ^ b)
_declare_test("logical_not", lambda x: equal(x, 0))
_declare_test("isnan", lambda x: not_equal(x, x))
_declare_test("isinf", _is_infinite)
_declare_test("isfinite", lambda x: x.dtype not in FLOATS or primitive("fabs", x) < np.inf)


@operator(relay="bitwise_not(data)", relax="bitwise_not(x)")
class BitwiseNot(_Bitwise):
    def reference(self, x: Array) -> Array:
        return np.invert(x)

    def element(self, at: Index, *operands: Operand) -> Scalar:
        return operands[0].broadcast(at) ^ -1


def _is_short(count: Scalar) -> Any:
    """A longer shift, or a negative one, moves every bit out."""
    return (count >= 0) & (count < bits(count.dtype))


@operator(relay="left_shift(lhs, rhs)", relax="left_shift(x1, x2)")
class LeftShift(Elementwise):
    accepts = INTEGERS

    def reference(self, x: Array, count: Array) -> Array:
        return np.left_shift(x, count)

    def scalar(self, x: Scalar, count: Scalar) -> Scalar:
        return select(_is_short(count), x << count, 0)


@operator(relay="right_shift(lhs, rhs)", relax="right_shift(x1, x2)")
class RightShift(Elementwise):
    accepts = INTEGERS

    def reference(self, x: Array, count: Array) -> Array:
        return np.right_shift(x, count)

    def scalar(self, x: Scalar, count: Scalar) -> Scalar:
        return select(_is_short(count), x >> count, x >> bits(x.dtype) - 1 if x.dtype in SIGNED else 0)


@operator(relay="where(condition, x, y)", relax="where(condition, x1, x2)")
class Where(Elementwise):
    def result_dtype(self, *operands: Operand) -> str:
        return common_dtype(*operands[1:])

    def reference(self, condition: Array, then: Array, otherwise: Array) -> Array:
        return np.where(condition, then, otherwise)

    def scalar(self, condition: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
        return select(cast(condition, "bool"), then, otherwise)

    def pullback(self, gradient: Term, result: Term, condition: Term, *choices: Term) -> tuple[Term | None, ...]:
        return None, gradient.only_if(condition), call("where", condition, number(0, gradient.dtype), gradient)


@operator(relax="masked_fill(x, mask, value)")
class MaskedFill(Elementwise):
    """`value` where `mask` holds, and `x` elsewhere."""

    def result_dtype(self, *operands: Operand) -> str:
        return common_dtype(operands[0], operands[2])

    def reference(self, x: Array, mask: Array, value: Array) -> Array:
        return np.where(mask, value, x)

    def scalar(self, x: Scalar, mask: Scalar, value: Scalar) -> Scalar:
        return select(cast(mask, "bool"), value, x)

    def spelt_out(self, use: Usage, x: Expr, mask: Expr, filler: Expr) -> Expr | None:
        is_scalar = rank_of(use.type_of(filler)) == 0
        return use.call("where", mask, use.call("full_like", x, filler), x) if is_scalar else None

    def pullback(self, gradient: Term, result: Term, x: Term, mask: Term, value: Term) -> tuple[Term | None, ...]:
        return call("where", mask, number(0, gradient.dtype), gradient), None, gradient.only_if(mask)
