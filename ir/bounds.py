"""What is known of symbolic sizes, taken as whole numbers: an interval for each, and inequalities between them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from math import gcd
from typing import Any, Generic, NamedTuple, TypeVar

from .dtypes import highest, lowest
from .scalar import Condition, Dim, Scalar, all_of, maximum, minimum, primitive
from .symbolic import (
    Operation,
    Product,
    Size,
    SizeTooLargeError,
    Symbol,
    Symbolic,
    factors_of,
    is_condition,
    sum_of,
    terms_of,
)

_End = TypeVar("_End", bound=Dim)
_STEPS_PER_PROOF = 120  # a proof that is given up costs only a check at run time


class Interval(NamedTuple, Generic[_End]):
    """Both ends belong to it. They are integers, or code that computes whole numbers in float64."""

    low: _End
    high: _End

    def holds(self, other: Interval[_End]) -> Condition:
        return (self.low <= other.low) & (other.high <= self.high)


def limits_of(dtype: str) -> Interval[int]:
    return Interval(int(lowest(dtype)), int(highest(dtype)))


def hull(ends: Iterable[_End]) -> Interval[_End]:
    ends = list(ends)
    return Interval(reduce(minimum, ends), reduce(maximum, ends))


def interval_of(name: str, left: Interval[Any], right: Interval[Any]) -> tuple[Interval[Any], Condition] | None:
    """Of an operation whose last two operands lie in these, and the condition without which it means nothing."""
    corners = [(x, y) for x in left for y in right]
    match name:
        case "add":
            return Interval(left.low + right.low, left.high + right.high), True
        case "sub":
            return Interval(left.low - right.high, left.high - right.low), True
        case "mul":
            return hull(x * y for x, y in corners), True
        case "floordiv" | "div":
            return hull(_quotient(name, x, maximum(y, 1)) for x, y in corners), right.low >= 1
        case "floormod" | "rem":
            return Interval(right.high * 0, right.high - 1), all_of([right.low >= 1, name != "rem" or left.low >= 0])
        case "min" | "max":
            choose = minimum if name == "min" else maximum
            return Interval(choose(left.low, right.low), choose(left.high, right.high)), True
        case "select":
            return Interval(minimum(left.low, right.low), maximum(left.high, right.high)), True
    return None


def _quotient(name: str, dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(dividend, Scalar):
        return primitive("floor" if name == "floordiv" else "trunc", dividend / divisor)
    return dividend // divisor if name == "floordiv" or dividend >= 0 else -(-dividend // divisor)


class Bounds:
    """Each product of factors counts as an unknown. A proof eliminates the unknowns, newest first.

    A symbol of which nothing is assumed lies in `usual`. A division by 0 is taken to fail, and so to give no value.
    """

    anything = Interval(-(1 << 64), 1 << 64)

    def __init__(self, usual: Interval[int] | None = None) -> None:
        self._usual = usual or self.anything
        self._intervals: ChainMap[Product, Interval[int]] = ChainMap()
        self._naturals: ChainMap[Product, tuple[Size, ...]] = ChainMap()  # sizes >= 0, by their newest unknown
        self._cases: dict[Product, tuple[Size, ...]] = {}  # an unknown that equals one of these
        self._ages: dict[Product, int] = {}
        self._steps_left = 0

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is assumed inside is forgotten afterwards."""
        saved = self._intervals, self._naturals
        self._intervals, self._naturals = self._intervals.new_child(), self._naturals.new_child()
        yield
        self._intervals, self._naturals = saved

    # Intervals

    def of(self, size: Size) -> Interval[int]:
        low = high = 0
        for product, count in terms_of(size):
            ends = [end * count for end in self.of_product(product)]
            low, high = low + min(ends), high + max(ends)
        return Interval(low, high)

    def of_product(self, product: Product) -> Interval[int]:
        if known := self._intervals.get(product):
            return known
        factors = factors_of(product)
        if len(factors) == 1:
            return self.of_operation(factors[0]) if isinstance(factors[0], Operation) else self._usual
        return reduce(lambda ends, x: hull(a * b for a in ends for b in self.of(x)), factors, Interval(1, 1))

    def of_operation(self, operation: Operation) -> Interval[int]:
        if is_condition(operation):
            return Interval(0, 1)
        left, right = map(self.of_operand, operation.args[-2:])
        if operation.name in ("floordiv", "floormod") and right.low == 0:
            right = Interval(1, max(right.high, 1))
        found = interval_of(operation.name, left, right)
        return found[0] if found and found[1] else self.anything

    def of_operand(self, size: Size) -> Interval[int]:
        return self.of(size)

    # Assuming

    def unknown(self, interval: Interval[int]) -> Symbol:
        self.confine(symbol := Symbol("unknown"), interval)
        return symbol

    def confine(self, factor: Symbolic, interval: Interval[int]) -> None:
        self._intervals[self._newest(factor)[0]] = interval

    def assume_one_of(self, factor: Symbolic, cases: Iterable[Size]) -> None:
        self._cases[self._newest(factor)[0]] = tuple(cases)

    def assume_between(self, low: Size, size: Size, high: Size) -> None:
        self.assume_at_least(size, low)
        self.assume_at_least(high, size)

    def assume_at_least(self, size: Size, least: Size) -> None:
        if not isinstance(natural := _excess(size, least), Symbolic):
            return
        newest, by = self._newest(natural)
        (low, high), slack = self.of_product(newest), self.of(natural - sum_of([(newest, by)])).high // abs(by)
        self._intervals[newest] = Interval(max(low, -slack), high) if by > 0 else Interval(low, min(high, slack))
        known = self._naturals.get(newest, ())
        if sum(bool(product) for product, _ in terms_of(natural)) > 1 and natural not in known:
            self._naturals[newest] = (natural, *known)

    def _newest(self, size: Symbolic) -> tuple[Product, int]:
        unknowns = [term for term in terms_of(size) if term[0]]
        fresh = [product for product, _ in unknowns if product not in self._ages]
        for product in sorted(fresh, key=self._rank) if len(fresh) > 1 else fresh:
            self._ages[product] = len(self._ages)
        return max(unknowns, key=lambda term: self._ages[term[0]])

    def _rank(self, product: Product) -> list[int]:
        """The same in every process, which the order of a set is not."""
        return sorted(self._ages.get(frozenset([(factor, 1)]), -1) for factor in factors_of(product))

    # Proving

    def is_between(self, low: Size, size: Size, high: Size) -> bool:
        return self.is_at_least(size, low) and self.is_at_least(high, size)

    def is_at_least(self, size: Size, least: Size) -> bool:
        """Whether that can be proved."""
        self._steps_left = _STEPS_PER_PROOF
        try:
            return self._is_natural(size - least)
        except SizeTooLargeError:
            return False

    def _is_natural(self, goal: Size) -> bool:
        if self.of(goal).low >= 0:
            return True
        self._steps_left -= 1
        if not isinstance(reduced := _excess(goal, 0), Symbolic) or self._steps_left < 0:
            return False
        newest, wanted = self._newest(reduced)
        for fact in self._naturals.get(newest, ()):
            by = dict(terms_of(fact))[newest]
            # An integer goal that is above -1 is at least 0, which gives the last term.
            if by * wanted > 0 and self._is_natural(reduced * abs(by) - fact * abs(wanted) + (abs(by) - 1)):
                return True
        rest = reduced - sum_of([(newest, wanted)])
        if self._is_natural(rest + min(end * wanted for end in self.of_product(newest))):
            return True
        return newest in self._cases and all([self._is_natural(rest + case * wanted) for case in self._cases[newest]])


def _excess(size: Size, least: Size) -> Size | None:
    """The size with the smallest coefficients that is negative just if `size < least`."""
    try:
        terms = terms_of(size - least)
    except SizeTooLargeError:
        return None
    common = gcd(*[count for product, count in terms if product]) or 1
    return sum_of((product, count // common) for product, count in terms)
