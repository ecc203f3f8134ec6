"""What is known of a kernel's integers at one point in it.

An expression becomes the symbolic size that is its exact value. One that may wrap, or that is no size, becomes a new
unknown, with whatever bounds it has.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress

from ...ir.bounds import Bounds, hull, limits_of
from ...ir.dtypes import FLOATS, highest
from ...ir.loops import Divisor
from ...ir.scalar import Choice, Const, Local, Primitive, Scalar
from ...ir.symbolic import ARITHMETIC, COMPARISONS, MAX_PARTS, Size, SizeTooLargeError, Symbol, exactly

_MAX_PARTS = MAX_PARTS // 5  # of a value, so that sums of a few are still sizes


class Facts(Bounds):
    def __init__(self) -> None:
        super().__init__()
        self._values: ChainMap[Hashable, Size] = ChainMap()  # of variables, and of operations on sizes

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._values = self._values.new_child()
        with super().scope():
            yield
        self._values = self._values.parents

    def variable(self, local: Local) -> Symbol:
        symbol = self._values[local] = self.unknown(limits_of(local.dtype))
        return symbol

    def define(self, local: Local, value: Scalar) -> None:
        if local.dtype not in FLOATS:
            self._values[local] = self.value(value)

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
            case Primitive(name, (left, right)), _ if name in COMPARISONS and left.dtype not in FLOATS:
                self._assume_comparison(name, self.value(left), self.value(right), holds)

    def _assume_comparison(self, name: str, left: Size, right: Size, holds: bool) -> None:
        if name in ("lt", "le"):
            least = left + int(name == "lt")
            return self.assume_at_least(right, least) if holds else self.assume_at_least(least, right + 1)
        if holds == (name == "eq"):
            return self.assume_between(left, right, left)
        for larger, smaller in ((right, left), (left, right)):
            if self.is_at_least(larger, smaller):
                return self.assume_at_least(larger, smaller + 1)

    def value(self, scalar: Scalar) -> Size:
        """Of an integer or a bool."""
        match scalar:
            case Const(value):
                return int(value)
            case Local():
                return self._values[scalar] if scalar in self._values else self.variable(scalar)
            case Divisor(value):
                return self.value(value)
            case Choice(_, then, otherwise):
                return self._one_of([self.value(then), self.value(otherwise)], scalar.dtype)
            case Primitive(name, args, dtype) if args[-1].dtype not in FLOATS:
                operands = [self.value(arg) for arg in args]
                if (key := (name, dtype, *operands)) not in self._values:
                    self._values[key] = self._operation(name, operands[0], operands[-1], dtype)
                return self._values[key]
        return self.unknown(limits_of(scalar.dtype))

    def _one_of(self, cases: list[Size], dtype: str) -> Symbol:
        (low, high), (least, most) = hull(end for case in cases for end in self.of(case)), limits_of(dtype)
        self.assume_one_of(made := self.unknown(hull([max(low, least), min(high, most)])), cases)
        return made

    def _operation(self, name: str, left: Size, right: Size, dtype: str) -> Size:
        limits = limits_of(dtype)
        if name in ("min", "max"):
            made = self._one_of([left, right], dtype)
            for operand in (left, right):
                self.assume_at_least(*((operand, made) if name == "min" else (made, operand)))
            return made
        whole = _as_whole_numbers(name, left, right)
        if whole is not None and self.is_between(limits.low, whole, limits.high):
            return whole
        self._bound(made := self.unknown(limits), name, left, right, dtype)
        return made

    def _bound(self, result: Symbol, name: str, left: Size, right: Size, dtype: str) -> None:
        if name == "shr" and isinstance(right, int) and 0 <= right < int(highest(dtype)).bit_length():
            name, right = "floordiv", 1 << right
        if name in ("div", "rem") and self.is_at_least(left, 0):
            name = "floordiv" if name == "div" else "floormod"
        if name == "and":
            for mask in [each for each in (left, right) if self.is_at_least(each, 0)]:
                self.assume_between(0, result, mask)
        elif name == "floormod" and self.is_at_least(right, 1):
            self.assume_between(0, result, right - 1)
        elif name == "floordiv" and isinstance(right, int) and right not in (0, -1):
            self.assume_between(min(right + 1, 0), left - result * right, max(right - 1, 0))
        elif name == "floordiv" and self.is_at_least(right, 1) and self.is_at_least(left, 0):
            self.assume_between(0, result, left)


def _as_whole_numbers(name: str, left: Size, right: Size) -> Size | None:
    """The result if nothing wraps, where that is a short polynomial."""
    with suppress(SizeTooLargeError):
        if name in ARITHMETIC or (name == "floordiv" and right == -1):
            whole = exactly(name, left, right)
            return whole if getattr(whole, "parts", 1) <= _MAX_PARTS else None
    return left if name == "cast" else None
