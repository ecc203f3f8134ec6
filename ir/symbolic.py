"""Symbolic sizes: integer expressions over symbols, in a form where most equal ones are `==`.

A size is an `int`, or a sum of products of symbols and of operations that do not distribute. A condition is a size
that is 0 or 1. This is the compiler's one integer algebra: `bounds.py` proves things of sizes, and `scalar_sizes.py`
reads the loop IR as them. Python's operators are exact on sizes, and `combine` wraps at 64 bits, as a run does.
"""

from __future__ import annotations

import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from .dtypes import INDEX, wrapped

MAX_PARTS = 500  # of one size, when written out


class SizeTooLargeError(Exception):
    def __init__(self) -> None:
        super().__init__(f"the symbolic size has more than {MAX_PARTS} parts")


class Symbolic:
    symbols: frozenset[Symbol]
    parts = 1

    def __add__(self, other: Size) -> Size:
        return sum_of([*terms_of(self), *terms_of(other)])

    def __mul__(self, other: Size) -> Size:
        return sum_of((_times(a, b), i * j) for a, i in terms_of(self) for b, j in terms_of(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __repr__(self) -> str:
        return size_text(self)


Size: TypeAlias = Symbolic | int
Product: TypeAlias = frozenset[tuple[Symbolic, int]]  # factors with their powers
_ONE: Product = frozenset()
_numbers = itertools.count()


class Symbol(Symbolic):
    """Compared by identity; the name is a hint."""

    def __init__(self, name: str) -> None:
        self.name, self.number = name, next(_numbers)
        self.symbols = frozenset([self])


class _Compound(Symbolic):
    def __init__(self, key: Any, inner: list[Size]) -> None:
        self._key, self._hash = key, hash(key)
        self.symbols = frozenset().union(*map(symbols_in, inner))
        self.parts = 1 + sum(getattr(size, "parts", 1) for size in inner)
        if self.parts > MAX_PARTS:
            raise SizeTooLargeError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Compound) and self._hash == other._hash and self._key == other._key

    def __hash__(self) -> int:
        return self._hash


class Operation(_Compound):
    """Make one with `combine`."""

    def __init__(self, name: str, *args: Size) -> None:
        super().__init__((name, args), list(args))
        self.name, self.args = name, args


class Sum(_Compound):
    def __init__(self, terms: frozenset[tuple[Product, int]]) -> None:
        super().__init__(terms, [factor for product, _ in terms for factor in factors_of(product)])
        self.terms = terms


def symbols_in(size: Size | None) -> frozenset[Symbol]:
    return size.symbols if isinstance(size, Symbolic) else frozenset()


def coefficient_of(symbol: Symbol, size: Size) -> int | None:
    """None unless the size is linear in it."""
    terms = {product: count for product, count in terms_of(size) if any(symbol in x.symbols for x, _ in product)}
    count = terms.pop(frozenset([(symbol, 1)]), 0)
    return None if terms else count


def is_condition(size: object) -> bool:
    return isinstance(size, Operation) and size.name in COMPARISONS + CONNECTIVES


def terms_of(size: Size) -> Iterable[tuple[Product, int]]:
    if isinstance(size, Sum):
        return size.terms
    return [(_ONE, size)] if isinstance(size, int) else [(frozenset([(size, 1)]), 1)]


def factors_of(product: Product) -> list[Symbolic]:
    return [factor for factor, power in product for _ in range(power)]


def _times(left: Product, right: Product) -> Product:
    return frozenset(Counter(factors_of(left) + factors_of(right)).items())


def sum_of(terms: Iterable[tuple[Product, int]]) -> Size:
    totals: Counter[Product] = Counter()
    for product, count in terms:
        totals[product] += count
    kept = {product: count for product, count in totals.items() if count}
    if set(kept) <= {_ONE}:
        return kept.get(_ONE, 0)
    if list(kept.values()) == [1] and len(factors := factors_of(*kept)) == 1:
        return factors[0]
    return Sum(frozenset(kept.items()))


# For each operation: its value on integers, and how Python writes it.
OPERATIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "floordiv": (operator.floordiv, "{} // {}"),
    "floormod": (operator.mod, "{} % {}"),
    "min": (min, "T.min({}, {})"),
    "max": (max, "T.max({}, {})"),
    "lt": (operator.lt, "{} < {}"),
    "le": (operator.le, "{} <= {}"),
    "eq": (operator.eq, "{} == {}"),
    "ne": (operator.ne, "{} != {}"),
    "both": (operator.and_, "T.And({}, {})"),
    "either": (operator.or_, "T.Or({}, {})"),
    "select": (lambda condition, then, otherwise: then if condition else otherwise, "T.Select({}, {}, {})"),
}
COMPARISONS = ("lt", "le", "eq", "ne")
CONNECTIVES = ("both", "either")  # of conditions
ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
FUNCTIONS = ARITHMETIC | {name: function for name, (function, _) in OPERATIONS.items()}
COMBINATIONS = tuple(FUNCTIONS)


def combine(name: str, *args: Size) -> Size:
    """Apply one of `COMBINATIONS`. A division by 0 stays as it is, to fail when it runs."""
    terms = terms_of(size := exactly(name, *args))
    if all(type(count) is int and count == wrapped(count, INDEX) for _, count in terms):
        return size
    return sum_of((product, wrapped(count, INDEX)) for product, count in terms)


def exactly(name: str, *args: Size) -> Size:
    """The same on whole numbers."""
    if name in ARITHMETIC:
        return ARITHMETIC[name](*args)
    first, second = args[:2]
    if name in ("floordiv", "floormod"):
        return _divided(name, first, second)
    if name == "select":
        return OPERATIONS[name][0](*args) if isinstance(first, int) or second == args[2] else Operation(name, *args)
    if name in CONNECTIVES:
        known, other = (first, second) if isinstance(first, int) else (second, first)
        return (other if known == (name == "both") else known) if isinstance(known, int) else Operation(name, *args)
    if not isinstance(difference := first - second, int):
        return Operation(name, *args)
    outcome = OPERATIONS[name][0](difference, 0)
    return int(outcome) if name in COMPARISONS else second + outcome


def _divided(name: str, dividend: Size, divisor: Size) -> Size:
    """Take out the terms that the divisor goes into."""
    if divisor == 0 or len(divisor_terms := list(terms_of(divisor))) > 1:
        return Operation(name, dividend, divisor)
    ((by, count),) = divisor_terms
    whole = []
    for product, times in terms_of(dividend):
        if Counter(dict(by)) <= Counter(dict(product)) and (times % count == 0 or product == _ONE):
            whole.append((frozenset((Counter(dict(product)) - Counter(dict(by))).items()), times // count))
    rest = dividend - sum_of(whole) * divisor
    if rest == 0 or (isinstance(rest, int) and isinstance(divisor, int)):
        return sum_of(whole) if name == "floordiv" else rest
    return Operation(name, rest, divisor) + (sum_of(whole) if name == "floordiv" else 0)


def fold(size: Size, leaf: Callable[[Any], Any], apply: Callable[..., Any]) -> Any:
    """Evaluate in a fixed order: `leaf` takes an int or a symbol, and `apply` one of `COMBINATIONS` and its values."""
    if isinstance(size, Operation):
        return apply(size.name, *[fold(arg, leaf, apply) for arg in size.args])
    if not isinstance(size, Sum):
        return leaf(size)
    total = None
    for factors, count in _ordered_terms(size):
        subtracts = total is not None and count < 0
        scale = wrapped(-count, INDEX) if subtracts else count
        term, *others = [fold(each, leaf, apply) for each in (factors if factors and scale == 1 else [*factors, scale])]
        for other in others:
            term = apply("mul", term, other)
        total = term if total is None else apply("sub" if subtracts else "add", total, term)
    return total


def _ordered_terms(size: Sum) -> list[tuple[list[Any], int]]:
    terms = [(sorted(factors_of(product), key=_outline), wrapped(count, INDEX)) for product, count in size.terms]
    return sorted(terms, key=lambda term: (term[1] < 0, not term[0], [_outline(factor) for factor in term[0]]))


def _outline(factor: Symbolic) -> tuple[str, str]:
    """Symbols of one name go by age, so that the order is the same in every process."""
    if "_outline" not in vars(factor):
        vars(factor)["_outline"] = size_text(factor), size_text(factor, lambda symbol: f"{symbol.number:020}")
    return vars(factor)["_outline"]


def substituted(size: Size | None, values: Mapping[Symbol, Size | None]) -> Size | None:
    """Replace symbols. The result is unknown if the value of one of them is."""
    replaced = [symbol for symbol in symbols_in(size) if symbol in values]
    if size is None or not replaced:
        return size
    if any(values[symbol] is None for symbol in replaced):
        return None
    try:
        return fold(size, lambda leaf: values.get(leaf, leaf), combine)
    except SizeTooLargeError:
        return None


_FORMS = {"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}"} | {name: form for name, (_, form) in OPERATIONS.items()}
_TIGHTNESS = {"add": 1, "sub": 1, "mul": 2, "floordiv": 2, "floormod": 2} | dict.fromkeys(COMPARISONS, 0)
_ATOMIC = 3


def size_text(size: Size, name_of: Callable[[Symbol], str] = lambda symbol: symbol.name) -> str:
    """The size in Python's syntax."""

    def apply(name: str, *args: tuple[str, int]) -> tuple[str, int]:
        if name == "select":  # TVM would take a bare number for an int32, which the other side is not
            args = tuple([(f"T.int64({text})" if text.lstrip("-").isdigit() else text, tight) for text, tight in args])
        if name not in _TIGHTNESS:
            return _FORMS[name].format(*[text for text, _ in args]), _ATOMIC
        least = max(_TIGHTNESS[name], 1), _TIGHTNESS[name] + 1
        texts = [
            text if tightness >= wanted else f"({text})" for (text, tightness), wanted in zip(args, least, strict=True)
        ]
        return _FORMS[name].format(*texts), _TIGHTNESS[name]

    return fold(size, lambda leaf: (str(leaf) if isinstance(leaf, int) else name_of(leaf), _ATOMIC), apply)[0]
