"""Arithmetic on symbolic sizes that uses what is known of their ranges: a tensor's dimension is not negative."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

from ...ir.bounds import Interval, limits_of
from ...ir.dtypes import INDEX
from ...ir.expr import MatchCast, ShapeExpr
from ...ir.symbolic import Operation, Size, Sum, Symbol, combine, terms_of
from ...ir.types import ShapeType
from ...passes.type_rules.broadcast_sizes import replaced_if, replacement_in, stretched
from .scope import current_scope


def range_of(size: Size) -> Interval[int]:
    return current_scope().bounds.of_operand(size)


def may_wrap(size: Size, dtype: str = INDEX) -> bool:
    """If not, the laws of whole numbers hold for it."""
    return not limits_of(dtype).holds(current_scope().bounds.of(size))


def is_natural(size: Size) -> bool:
    return range_of(size)[0] >= 0


def is_less(left: Size, right: Size) -> bool | None:
    """None if that depends on the run."""
    if isinstance(left, int) and isinstance(right, int):
        return left < right
    (a, b), (c, d) = range_of(left), range_of(right)
    if b < c or a >= d:  # first, as the difference from a huge bound would wrap
        return b < c
    if may_wrap(left) or may_wrap(right):
        return None
    low, high = range_of(left - right)
    return True if high < 0 else False if low >= 0 else None


def is_equal(left: Size, right: Size) -> bool | None:
    return True if left == right else False if is_less(left, right) or is_less(right, left) else None


def smaller(left: Size, right: Size) -> Size:
    if is_less(left, right) is False:
        return right
    return left if is_less(right, left) is False else combine("min", left, right)


def larger(left: Size, right: Size) -> Size:
    if is_less(left, right) is False:
        return left
    return right if is_less(right, left) is False else combine("max", left, right)


def quotient(dividend: Size, divisor: Size) -> Size:
    """Rounded down."""
    return combine("floordiv", dividend, divisor)


def product(sizes: Iterable[Size]) -> Size:
    return reduce(lambda total, size: combine("mul", total, size), sizes, 1)


def named(formula: Size) -> Size:
    """A symbol for it, which keeps types short."""
    scope = current_scope()
    if isinstance(formula, int | Symbol):
        return formula
    for symbol, earlier in scope.formulas.of.items():
        if earlier == formula and symbol in scope.symbols:
            return symbol
    scope.add(MatchCast(ShapeExpr(ShapeType((formula,))), ShapeType((symbol := Symbol("size"),))))
    scope.formulas.define(symbol, formula)
    scope.bounds.confine(symbol, range_of(formula))
    return symbol


def broadcast_size(left: Size, right: Size) -> Size | None:
    """The size of the result, provided that the two do broadcast. None if the run decides which stretches."""
    covers = current_scope().formulas.covers
    return left if covers(left, right) else right if covers(right, left) else None


def stretched_size(left: Size, right: Size) -> Size:
    """As `broadcast_size`, with a symbol for what the run decides."""
    return named(stretched(left, right)) if (size := broadcast_size(left, right)) is None else size


def unless_zero(size: Size, other: Size) -> Size:
    """`size`, or `other` where that is 0."""
    if is_less(0, size) or other == 0 or _causes_of_zero(size) <= _causes_of_zero(other):
        return size
    return named(replaced_if(size, 0, other))


def _causes_of_zero(size: Size) -> set[Size]:
    """It is 0 just if one of these is."""
    causes, waiting, seen = set(), [size], set()
    while waiting:
        if (each := waiting.pop()) in seen or range_of(each)[0] > 0:
            continue
        seen.add(each)
        waiting += (parts := _vanishing_parts(each))
        causes.update([] if parts else [each])
    return causes


def _vanishing_parts(size: Size) -> Sequence[Size]:
    formula = current_scope().formulas.of.get(size, size)
    if sides := replacement_in(formula, 1):
        return sides
    if (copy := replacement_in(formula, 0)) and _causes_of_zero(copy[1]) <= _causes_of_zero(copy[0]):
        return copy[1:]
    if isinstance(size, Operation) and size.name == "min" and all(map(is_natural, size.args)):
        return size.args
    is_product = isinstance(size, Sum) and len(size.terms) == 1
    return [factor for product, _ in terms_of(size) for factor, _ in product] if is_product else []
