"""What is known of a kernel's integers at one point in it, as linear inequalities.

A `Linear` is the exact value of an expression, over the unbounded integers. An operation that may wrap, or that is not
linear, becomes a new unknown, with whatever bounds it has. A proof eliminates the unknowns, newest first.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from math import gcd

from ..ir.dtypes import FLOATS, highest, lowest
from ..ir.loops import Divisor
from ..ir.scalar import Choice, Const, Local, Primitive, Scalar

_STEPS_PER_PROOF = 120  # a proof that is given up costs only a check at run time


@dataclass(frozen=True, slots=True)
class Linear:
    constant: int
    terms: tuple[tuple[int, int], ...] = ()  # the number of an unknown and its factor, oldest first

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.constant + other, self.terms)
        factors = Counter(dict(self.terms))
        factors.update(dict(other.terms))
        return Linear(self.constant + other.constant, tuple(sorted(term for term in factors.items() if term[1])))

    def __mul__(self, scale: int) -> Linear:
        return Linear(self.constant * scale, tuple((unknown, by * scale) for unknown, by in self.terms if scale))

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    def factor_of(self, unknown: Linear) -> int:
        return dict(self.terms).get(unknown.terms[0][0], 0)

    def reduced(self) -> Linear:
        """The form with the smallest factors that is negative just when this one is."""
        common = gcd(*[by for _, by in self.terms]) or 1
        return Linear(self.constant // common, tuple((unknown, by // common) for unknown, by in self.terms))


ZERO, ONE = Linear(0), Linear(1)


class Facts:
    def __init__(self) -> None:
        self._numbers = count()
        self._values: ChainMap[Hashable, Linear] = ChainMap()  # of variables, and of operations on linear forms
        self._naturals: ChainMap[int, tuple[Linear, ...]] = ChainMap()  # forms >= 0, by their newest unknown
        self._cases: dict[int, list[Linear]] = {}  # an unknown that equals one of these
        self._steps_left = 0

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is learnt inside is forgotten afterwards."""
        saved = self._values, self._naturals
        self._values, self._naturals = self._values.new_child(), self._naturals.new_child()
        yield
        self._values, self._naturals = saved

    # Learning

    def define(self, local: Local, value: Scalar) -> None:
        if local.dtype not in FLOATS:
            self._values[local] = self.value(value)

    def assume_between(self, low: Linear, value: Linear, high: Linear) -> None:
        self.assume_natural(value - low)
        self.assume_natural(high - value)

    def assume_natural(self, form: Linear) -> None:
        if form.terms:
            newest, form = form.terms[-1][0], form.reduced()
            known = self._naturals.get(newest, ())
            if not any(each.terms == form.terms and each.constant <= form.constant for each in known):
                self._naturals[newest] = (form, *[each for each in known if each.terms != form.terms])

    def assume(self, condition: Scalar, holds: bool = True) -> None:
        match condition, holds:
            case Primitive("xor", (inner, Const(1))), _:
                self.assume(inner, not holds)
            case (Primitive("and", (left, right)) | Choice(left, right, Const(0)), True) | (
                Primitive("or", (left, right)) | Choice(left, Const(1), right),
                False,
            ):
                self.assume(left, holds)
                self.assume(right, holds)
            case Primitive("lt" | "le" | "eq" | "ne" as name, (left, right)), _ if left.dtype not in FLOATS:
                self._assume_comparison(name, self.value(right) - self.value(left), holds)

    def _assume_comparison(self, name: str, gap: Linear, holds: bool) -> None:
        if name in ("lt", "le"):
            slack = gap - (name == "lt")
            self.assume_natural(slack if holds else slack * -1 - 1)
        elif holds == (name == "eq"):
            self.assume_between(ZERO, gap, ZERO)
        else:
            for signed in (gap, gap * -1):
                if self.is_natural(signed):
                    return self.assume_natural(signed - 1)

    # Proving

    def is_between(self, low: Linear, value: Linear, high: Linear) -> bool:
        return self.is_natural(value - low) and self.is_natural(high - value)

    def is_natural(self, form: Linear) -> bool:
        """Whether `form >= 0` can be proved."""
        self._steps_left = _STEPS_PER_PROOF
        return self._proves(form)

    def _proves(self, goal: Linear) -> bool:
        if not goal.terms:
            return goal.constant >= 0
        self._steps_left -= 1
        if self._steps_left < 0:
            return False
        goal = goal.reduced()
        newest, wanted = goal.terms[-1]
        for fact in self._naturals.get(newest, ()):
            by = fact.terms[-1][1]
            # An integer goal that is above -1 is at least 0, which gives the last term.
            if by * wanted > 0 and self._proves(goal * abs(by) - fact * abs(wanted) + (abs(by) - 1)):
                return True
        rest = Linear(goal.constant, goal.terms[:-1])
        return newest in self._cases and all([self._proves(rest + case * wanted) for case in self._cases[newest]])

    # Expressions

    def value(self, scalar: Scalar) -> Linear:
        """The value of an integer or a bool."""
        match scalar:
            case Const(value):
                return Linear(int(value))
            case Local():
                if scalar not in self._values:
                    self._values[scalar] = self.unknown(scalar.dtype)
                return self._values[scalar]
            case Divisor(value):
                return self.value(value)
            case Choice(_, then, otherwise, dtype):
                return self._one_of([self.value(then), self.value(otherwise)], dtype)
            case Primitive(name, args, dtype) if args[-1].dtype not in FLOATS:
                operands = [self.value(arg) for arg in args]
                if (key := (name, dtype, *operands)) not in self._values:
                    self._values[key] = self._operation(name, operands, dtype)
                return self._values[key]
        return self.unknown(scalar.dtype)

    def unknown(self, dtype: str) -> Linear:
        made = Linear(0, ((next(self._numbers), 1),))
        low, high = _limits(dtype)
        self.assume_between(low, made, high)
        return made

    def _one_of(self, cases: list[Linear], dtype: str) -> Linear:
        made = self.unknown(dtype)
        self._cases[made.terms[0][0]] = cases
        return made

    def _operation(self, name: str, operands: list[Linear], dtype: str) -> Linear:
        low, high = _limits(dtype)
        if (exact := _without_wrapping(name, operands[0], operands[-1])) is not None:
            return exact if self.is_between(low, exact, high) else self.unknown(dtype)
        if name in ("min", "max"):
            made = self._one_of(operands, dtype)
            for operand in operands:
                self.assume_natural(operand - made if name == "min" else made - operand)
            return made
        made = self.unknown(dtype)
        self._bound(made, name, operands[0], operands[-1], dtype)
        return made

    def _bound(self, result: Linear, name: str, left: Linear, right: Linear, dtype: str) -> None:
        if name == "shr" and not right.terms and 0 <= right.constant < int(highest(dtype)).bit_length():
            name, right = "floordiv", Linear(1 << right.constant)
        if name in ("div", "rem") and self.is_natural(left):
            name = "floordiv" if name == "div" else "floormod"
        if name == "and":
            for mask in filter(self.is_natural, (left, right)):
                self.assume_between(ZERO, result, mask)
        elif name == "floormod" and self.is_natural(right - 1):
            self.assume_between(ZERO, result, right - 1)
        elif name == "floordiv" and not right.terms and right.constant > 0:
            self.assume_between(ZERO, left - result * right.constant, right - 1)
        elif name == "floordiv" and not right.terms and right.constant < -1:
            self.assume_between(right + 1, left - result * right.constant, ZERO)
        elif name == "floordiv" and self.is_natural(right - 1) and self.is_natural(left):
            self.assume_between(ZERO, result, left)


def _limits(dtype: str) -> tuple[Linear, Linear]:
    return Linear(int(lowest(dtype))), Linear(int(highest(dtype)))


def _without_wrapping(name: str, left: Linear, right: Linear) -> Linear | None:
    match name:
        case "cast":
            return left
        case "add":
            return left + right
        case "sub":
            return left - right
        case "floordiv" if right == Linear(-1):
            return left * -1
        case "mul" if not (left.terms and right.terms):
            return left * right.constant if left.terms else right * left.constant
    return None
