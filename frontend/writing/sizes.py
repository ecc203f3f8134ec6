"""Arithmetic on symbolic sizes that uses what is known of their ranges: a tensor's dimension is not negative."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from ...ir.dtypes import INDEX, highest, lowest
from ...ir.expr import MatchCast, ShapeExpr
from ...ir.limits import MAX_ELEMENTS
from ...ir.symbolic import Operation, Product, Size, SizeTooLargeError, Sum, Symbol, combine, is_condition, terms_of
from ...ir.types import ShapeType
from ...passes.lowering.broadcast_sizes import replaced_if, replacement_in, stretched
from .scope import current_scope

_Range = tuple[float, float]
_ANY: _Range = (lowest(INDEX), highest(INDEX))


def range_of(size: Size) -> _Range:
    low, high = _unwrapped_range(size)
    low, high = (low, high) if _ANY[0] <= low and high <= _ANY[1] else _ANY
    return (max(low, 0), min(high, MAX_ELEMENTS)) if size in current_scope().extents else (low, high)


def may_wrap(size: Size, dtype: str = INDEX) -> bool:
    """If not, the laws of whole numbers hold for it."""
    low, high = _unwrapped_range(size)
    return low < lowest(dtype) or high > highest(dtype)


def _unwrapped_range(size: Size) -> _Range:
    if isinstance(size, int):
        return size, size
    terms = [_times(_product_range(factors), (count, count)) for factors, count in terms_of(size)]
    return sum(low for low, _ in terms), sum(high for _, high in terms)


def _times(first: _Range, second: _Range) -> _Range:
    corners = [x * y for x in first for y in second]
    return min(corners), max(corners)


def _product_range(factors: Product) -> _Range:
    ranges = [_factor_range(factor) for factor, power in factors for _ in range(power)]
    low, high = reduce(_times, ranges, (1, 1))
    return (low, MAX_ELEMENTS) if low >= 0 and high > MAX_ELEMENTS and _counts_elements(factors) else (low, high)


def _counts_elements(factors: Product) -> bool:
    """Whether the factors are among those of the number of some tensor's elements."""
    totals = current_scope().totals
    return factors in totals or any(all(dict(each).get(x, 0) >= power for x, power in factors) for each in totals)


def note_shape(shape: Sequence[Any]) -> None:
    """That a tensor has this shape bounds each size, and their product."""
    scope, open_sizes = current_scope(), tuple(size for size in shape if not isinstance(size, int))
    if open_sizes in scope.shapes:
        return
    scope.shapes.add(open_sizes)
    scope.extents.update(open_sizes)
    with suppress(SizeTooLargeError):
        terms = list(terms_of(product(open_sizes)))
        if all(count > 0 for _, count in terms) and (len(terms) == 1 or all(map(is_natural, _factors_in(terms)))):
            scope.totals.update(factors for factors, _ in terms)


def _factors_in(terms: Iterable[tuple[Product, int]]) -> list[Size]:
    return [factor for factors, _ in terms for factor, _ in factors]


def _factor_range(factor: Size) -> _Range:
    if not isinstance(factor, Operation):
        scope = current_scope()
        return (0, MAX_ELEMENTS) if factor in scope.dimensions else scope.ranges.get(factor, _ANY)
    if is_condition(factor):
        return 0, 1
    (a, b), (c, d) = map(range_of, factor.args[-2:])
    match factor.name:
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "select":
            return min(a, 1 if c == 0 and replacement_in(factor, 0) else c), max(b, d)
        case "floordiv" if c >= 0:
            return min(a // max(c, 1), 0), max(b // max(c, 1), 0)
        case "floormod" if c >= 0:
            return 0, max(d - 1, 0)
    return _ANY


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
    scope.ranges[symbol] = range_of(formula)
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
    return _factors_in(terms_of(size)) if is_product else []
