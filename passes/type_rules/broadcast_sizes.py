"""Which symbolic size a broadcast gives, where the type rule cannot tell because either operand may stretch.

A reader names such a size with a cast of `stretched(a, b)`, and casts the result to it. Lowering proves the second
cast and so drops it: a check would read the tensor, and keep its operator from fusing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

from ...ir.operator import Operator
from ...ir.relations import rank_of
from ...ir.symbolic import Operation, Size, Symbol, Symbolic, combine, substituted
from ...ir.types import TENSOR_TYPES, TensorType, Type


def replaced_if(size: Size, value: int, other: Size) -> Size:
    """`other` where `size` has this value, and otherwise `size`."""
    return combine("select", combine("eq", size, value), other, size)


def stretched(left: Size, right: Size) -> Size:
    return replaced_if(left, 1, right)


def replacement_in(formula: Size | None, value: int) -> tuple[Size, Size] | None:
    """The inverse of `replaced_if`."""
    match formula:
        case Operation(name="select", args=(condition, other, size)) if condition == combine("eq", size, value):
            return size, other
    return None


def meeting_sizes(operator: Operator, types: Sequence[Type]) -> list[tuple[Size | None, ...]]:
    """For each of the result's first axes, the operands' sizes that broadcast to it."""
    if not all(isinstance(type, TENSOR_TYPES) and rank_of(type) is not None for type in types):
        return []
    if operator.relax_name == "matmul":
        shapes = [type.sizes[:-2] for type in types]
    else:
        shapes = [type.sizes for type in types if operator.is_elementwise]
    return list(zip_longest(*[shape[::-1] for shape in shapes], fillvalue=1))[::-1]


class Formulas:
    """Of the symbols that were defined as one."""

    def __init__(self) -> None:
        self.of: dict[Size, Size] = {}
        self._ones: dict[Size, frozenset[Size]] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Another branch may give the same symbols other values."""
        outer = len(self.of)
        yield
        while len(self.of) > outer:
            del self._ones[self.of.popitem()[0]]

    def define(self, symbol: Symbol, formula: Size) -> None:
        self.of[symbol] = formula
        sides = replacement_in(formula, 1) or ()
        if (copy := replacement_in(formula, 0)) and isinstance(copy[1], int) and copy[1] != 1:
            sides = copy[:1]
        self._ones[symbol] = frozenset([symbol]).union(*map(self._ones_with, sides))

    def _ones_with(self, size: Size) -> frozenset[Size]:
        """What is 1 if this is."""
        return self._ones.get(size) or frozenset([size])

    def covers(self, whole: Size, part: Size) -> bool:
        """Whether the two broadcast to `whole`, if they broadcast at all: it is 1 only if `part` is."""
        if part in (1, whole) or isinstance(whole, int):
            return whole != 1 or part == 1
        ones = self._ones_with(whole)
        if part in ones or substituted(part, {size: 1 for size in ones if isinstance(size, Symbol)}) == 1:
            return True
        sides = replacement_in(self.of.get(part), 1)
        return sides is not None and all(self.covers(whole, side) for side in sides)

    def proved(self, operator: Any, operands: Sequence[Type], result: Type, wanted: Type) -> Type:
        """The result's type, with those of the wanted symbolic sizes that it is sure to have."""
        if not isinstance(result, TensorType) or len(result.sizes) != len(wanted.sizes):
            return result
        sizes, meetings = list(result.sizes), meeting_sizes(operator, operands)
        for axis, size in enumerate(wanted.sizes):
            if not isinstance(size, Symbolic) or isinstance(sizes[axis], int):
                continue
            if operator.relax_name == "concat" and axis != operator.axis % len(sizes):
                is_sure = any(part.sizes[axis : axis + 1] == (size,) for part in operands[0].parts)
            else:
                is_sure = axis < len(meetings) and self._is_broadcast_of(size, meetings[axis])
            sizes[axis] = size if is_sure else sizes[axis]
        return result.with_sizes(sizes)

    def _is_broadcast_of(self, size: Size, meeting: Sequence[Size | None]) -> bool:
        return self._is_among(size, meeting) and all(each is not None and self.covers(size, each) for each in meeting)

    def _is_among(self, size: Size, meeting: Sequence[Size | None]) -> bool:
        if size in meeting:
            return True
        sides = replacement_in(self.of.get(size), 1)
        return sides is not None and all(self._is_among(side, meeting) for side in sides)
