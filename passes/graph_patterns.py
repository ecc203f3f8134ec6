"""Patterns over the dataflow graph. `graph_matching.py` matches them. Operators go by their names in Relax.

A pattern looks through variables to the values that they are bound to. One that is used twice means one value, and a
symbol in its types one size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from functools import cache
from typing import Any

from ..base.immutable import immutable
from ..ir import expr
from ..ir.expr import Expr, Var
from ..ir.symbolic import Size
from ..ir.types import TENSOR_TYPES, Type
from ..ops.registry import RELAX_SIGNATURES


def _infix(name: str, is_swapped: bool = False) -> Callable[[GraphPattern, GraphPattern | float], GraphPattern]:
    def method(self: GraphPattern, other: GraphPattern | float) -> GraphPattern:
        operands = self, other if isinstance(other, GraphPattern) else is_number(other)
        return op(name)(*operands[:: -1 if is_swapped else 1])

    return method


@immutable
class GraphPattern:
    """By itself it matches everything. Arithmetic on patterns and numbers matches that arithmetic."""

    __add__ = __radd__ = _infix("add")
    __mul__ = __rmul__ = _infix("multiply")
    __sub__, __pow__ = _infix("subtract"), _infix("power")
    __truediv__, __rtruediv__ = _infix("divide"), _infix("divide", is_swapped=True)

    def __call__(self, *args: GraphPattern, allows_more: bool = False) -> GraphPattern:
        return CallOf(self, args, allows_more)

    def __or__(self, other: GraphPattern) -> GraphPattern:
        return Either(self, other)

    def __and__(self, other: GraphPattern) -> GraphPattern:
        return Both(self, other)

    def __invert__(self) -> GraphPattern:
        return Not(self)

    def has_type(self, wanted: Type) -> GraphPattern:
        return self & OfType(wanted)

    def has_dtype(self, dtype: str) -> GraphPattern:
        return self & Where(lambda _, type: isinstance(type, TENSOR_TYPES) and type.dtype == dtype)

    def has_shape(self, shape: Sequence[Size]) -> GraphPattern:
        sizes = tuple(shape)
        return self & Where(lambda _, type: isinstance(type, TENSOR_TYPES) and type.shape == sizes)

    def has_attr(self, attrs: Mapping[str, Any]) -> GraphPattern:
        """For the call of an operator, or a function."""
        wanted = {name: _comparable(value) for name, value in attrs.items()}
        return self & Is(lambda value: wanted.items() <= _attributes(value).items())


@immutable
class Where(GraphPattern):
    """A test of a value and its type."""

    holds: Callable[[Expr, Type], bool]


@immutable
class Number(Where):
    """Such a test that only a constant of one element can pass."""


@immutable
class Is(GraphPattern):
    """A test of a value alone."""

    holds: Callable[[Expr], bool]


@immutable
class Parted(GraphPattern):
    """`split` gives, for each way in which a value may match, what `parts` must then match."""

    split: Callable[[Expr], Iterable[Sequence[Expr]]]
    parts: tuple[GraphPattern, ...] = ()


@immutable
class Named(GraphPattern):
    """The callee of one of these operators."""

    names: frozenset[str]


@immutable
class OfType(GraphPattern):
    wanted: Type


@immutable
class CallOf(GraphPattern):
    callee: GraphPattern
    args: tuple[GraphPattern, ...]
    allows_more: bool = False  # arguments, after these


@immutable
class TupleOf(GraphPattern):
    fields: tuple[GraphPattern, ...]


@immutable
class FieldOf(GraphPattern):
    whole: GraphPattern
    index: int | None


@immutable
class Either(GraphPattern):
    left: GraphPattern
    right: GraphPattern


@immutable
class Both(GraphPattern):
    left: GraphPattern
    right: GraphPattern


@immutable
class Not(GraphPattern):
    rejected: GraphPattern


def wildcard() -> GraphPattern:
    return GraphPattern()


def is_op(name: str) -> GraphPattern:
    """`is_op("relax.nn.relu")(wildcard())` matches a call of that operator."""
    return Named(frozenset([name]))


def op(*names: str) -> GraphPattern:
    """`is_op` for any of these operators, which are named as after `R.`."""
    return Named(frozenset(f"relax.{name}" for name in names))


def is_number(wanted: float | None = None) -> GraphPattern:
    """A constant of one element. It may differ from `wanted` in its last digit, unless that is a round number."""

    def holds(value: Expr, _: Type) -> bool:
        if not isinstance(value, expr.Constant) or value.value.size != 1:
            return False
        error = 0 if wanted is None or (wanted * 2) % 1 == 0 else 1e-15 if value.type.dtype == "float64" else 1e-6
        return wanted is None or math.isclose(value.value.item(), wanted, rel_tol=error)

    return Number(holds)


def is_const() -> GraphPattern:
    return Is(lambda value: isinstance(value, expr.Constant))


def is_var(name: str = "") -> GraphPattern:
    """A variable whose value is not in sight, such as a parameter."""
    return Is(lambda value: isinstance(value, Var) and name in ("", value.name))


def is_global(name: str = "") -> GraphPattern:
    """A function or a kernel of the module."""
    return Is(lambda value: isinstance(value, expr.Global) and name in ("", value.name))


def is_tuple(fields: Sequence[GraphPattern]) -> GraphPattern:
    return TupleOf(tuple(fields))


def is_tuple_get_item(whole: GraphPattern, index: int | None = None) -> GraphPattern:
    return FieldOf(whole, index)


def alternatives(pattern: GraphPattern) -> list[tuple[GraphPattern, ...]]:
    """For each of `a`, `b` and `c` in `a | b | c`: the choices that hold it, outermost first, and then itself."""
    if not isinstance(pattern, Either):
        return [(pattern,)]
    return [(pattern, *path) for side in (pattern.left, pattern.right) for path in alternatives(side)]


def may_match(pattern: GraphPattern, names: Set[str], numbers: Collection[expr.Constant] | None = None) -> bool:
    """False if it needs an operator that is not among `names`, or a number that is not among `numbers`."""

    @cache
    def is_possible(part: GraphPattern) -> bool:
        match part:
            case Named(wanted):
                return not wanted.isdisjoint(names)
            case Number(holds) if numbers is not None:
                return any(holds(number, number.type) for number in numbers)
            case Either(left, right):
                return is_possible(left) or is_possible(right)
            case Both(left, right):
                return is_possible(left) and is_possible(right)
            case CallOf(callee, args):
                return all(map(is_possible, (callee, *args)))
            case FieldOf(whole):
                return is_possible(whole)
        return True

    return is_possible(pattern)


def _comparable(value: Any) -> Any:
    return tuple([_comparable(item) for item in value]) if isinstance(value, list | tuple) else value


def _attributes(value: Expr) -> dict[str, Any]:
    if not isinstance(value, expr.Apply):
        return dict(value.attrs) if isinstance(value, expr.Function) else {}
    operator, parameters = value.operator, RELAX_SIGNATURES[value.operator.relax_name].parameters
    names = {name: name for name in operator.defaults} | {each.name: each.attribute for each in parameters}
    return {name: _comparable(getattr(operator, attribute)) for name, attribute in names.items() if attribute}
