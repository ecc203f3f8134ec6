"""Patterns over the dataflow graph, and matching them. Operators go by their names in Relax, in either language.

A pattern looks through variables to the values that they are bound to. One that is used twice means one value, and a
symbol in its types one size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence, Set
from functools import cache
from typing import Any

from ..base.immutable import immutable
from ..ir import expr
from ..ir.expr import Expr, Var
from ..ir.module import Module
from ..ir.relations import Fit, fit, symbol_values, with_values, within
from ..ir.symbolic import Size
from ..ir.types import ANY, TENSOR_TYPES, ShapeType, Type
from ..ops.literals import prim_value
from ..ops.registry import RELAX_SIGNATURES

_COMMUTATIVE = ("relax.add", "relax.multiply")


@immutable
class OperatorName(Expr):
    """What a pattern sees as the callee of an operator or of a kernel call. It is never part of a program."""

    name: str


_operator_named = cache(OperatorName)


def as_call(value: Expr, module: Module) -> tuple[Expr, Sequence[Expr]] | None:
    """The callee and the arguments as Relax writes them, if `value` is a call."""
    match value:
        case expr.Apply(operator, args):
            return _operator_named(f"relax.{operator.relax_name}"), _operands_in_tvm(operator, args)
        case expr.Call(callee, args):
            return callee, args
        case expr.CallKernel(kernel, args) if kernel not in module.kernels:
            return _operator_named("relax.call_dps_packed"), [expr.Text(kernel), args]
        case expr.CallKernel(kernel, args, shapes, sizes) if shapes:
            name = "relax.call_tir_inplace" if value.is_inplace else "relax.call_tir"
            return _operator_named(name), [expr.Global(kernel), args, *sizes]
        case expr.CallHost(str(name), args, _, True):
            return _operator_named("relax.call_pure_packed"), [expr.Text(name), *args]
        case expr.CallHost(str(name), args) if name not in (expr.PRINT, expr.ASSERT):
            return expr.Text(name), args
    return None


def _operands_in_tvm(operator: Any, args: Sequence[Expr]) -> Sequence[Expr]:
    """Some of our attributes are operands there."""
    if operator.relax_name == "strided_slice":
        return [args[0], expr.ShapeExpr(ShapeType(operator.axes)), *args[1:]]
    if operator.relax_name == "unique":
        numbers = [prim_value(getattr(operator, name)) for name in operator.defaults]
        return [*args, *filter(None, numbers)]
    return args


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
        return self & Where(lambda value, _: wanted.items() <= _attributes(value).items())


@immutable
class Where(GraphPattern):
    """A test of a value and its type."""

    holds: Callable[[Expr, Type], bool]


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

    return Where(holds)


def is_const() -> GraphPattern:
    return Where(lambda value, _: isinstance(value, expr.Constant))


def is_var(name: str = "") -> GraphPattern:
    """A variable whose value is not in sight, such as a parameter."""
    return Where(lambda value, _: isinstance(value, Var) and name in ("", value.name))


def is_global(name: str = "") -> GraphPattern:
    """A function or a kernel of the module."""
    return Where(lambda value, _: isinstance(value, expr.Global) and name in ("", value.name))


def is_tuple(fields: Sequence[GraphPattern]) -> GraphPattern:
    return TupleOf(tuple(fields))


def is_tuple_get_item(whole: GraphPattern, index: int | None = None) -> GraphPattern:
    return FieldOf(whole, index)


def alternatives(pattern: GraphPattern) -> list[tuple[GraphPattern, ...]]:
    """For each of `a`, `b` and `c` in `a | b | c`: the choices that hold it, outermost first, and then itself."""
    if not isinstance(pattern, Either):
        return [(pattern,)]
    return [(pattern, *path) for side in (pattern.left, pattern.right) for path in alternatives(side)]


def may_match(pattern: GraphPattern, names: Set[str]) -> bool:
    """False if it needs an operator that is not among these."""

    @cache
    def is_possible(part: GraphPattern) -> bool:
        match part:
            case Named(wanted):
                return not wanted.isdisjoint(names)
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
    parameters = RELAX_SIGNATURES[value.operator.relax_name].parameters
    return {each.name: _comparable(getattr(value.operator, each.attribute)) for each in parameters if each.attribute}


Found = dict[GraphPattern, Expr]
_Goals = list[tuple[GraphPattern, Expr]]


class Matcher:
    """`values` has what variables are bound to."""

    def __init__(self, module: Module, values: Mapping[Var, Expr]) -> None:
        self._module, self._values = module, values
        self._sources: dict[Expr, Expr] = {}

    def match(self, pattern: GraphPattern, subject: Expr) -> Found | None:
        """For each part of `pattern` that matched: the variable that first names its value, or else that value."""
        return self._search([(pattern, subject)], {})

    def value_of(self, source: Expr) -> Expr:
        return self._values.get(source, source) if isinstance(source, Var) else source

    def _source(self, subject: Expr) -> Expr:
        copies = []
        while subject not in self._sources and (value := self.value_of(subject)) is not subject:
            if not isinstance(value, expr.ATOMS):
                break
            copies.append(subject)
            subject = value
        source = self._sources.get(subject, subject)
        self._sources.update(dict.fromkeys(copies, source))
        return source

    def _search(self, goals: _Goals, found: Found) -> Found | None:
        """A later failure returns to the last choice, of an alternative or of an order of operands."""
        waiting = [(goals, found)]
        while waiting:
            goals, found = waiting.pop()
            if not goals:
                if self._sizes_agree(found):
                    return found
                continue
            (pattern, subject), *rest = goals
            source = self._source(subject)
            if pattern not in found:
                ways = self._ways(pattern, source, found)
                waiting += [([*way, *rest], {**found, pattern: source}) for way in reversed(ways)]
            elif _same(found[pattern], source):
                waiting.append((rest, found))
        return None

    def _ways(self, pattern: GraphPattern, source: Expr, found: Found) -> list[_Goals]:
        """For each way in which `pattern` may match, what its parts must then match."""
        fits = type(pattern) is GraphPattern
        match pattern, self.value_of(source):
            case Where(holds), value:
                fits = holds(value, self._type_of(source))
            case Named(names), OperatorName(name):
                fits = name in names
            case OfType(wanted), _:
                fits = fit(self._type_of(source), within(wanted, ())) == Fit.ALWAYS
            case Not(rejected), _:
                fits = self._search([(rejected, source)], found) is None
            case Either(left, right), _:
                return [[(left, source)], [(right, source)]]
            case Both(left, right), _:
                return [[(left, source), (right, source)]]
            case TupleOf(patterns), expr.Tuple(fields) if len(patterns) == len(fields):
                return [list(zip(patterns, fields, strict=True))]
            case FieldOf(whole, wanted), expr.Projection(value, index) if wanted in (None, index):
                return [[(whole, value)]]
            case CallOf() as call_pattern, value if call := as_call(value, self._module):
                return _ways_of_call(call_pattern, *call)
        return [[]] if fits else []

    def _sizes_agree(self, found: Found) -> bool:
        typed = [(part.wanted, self._type_of(source)) for part, source in found.items() if isinstance(part, OfType)]
        sizes = symbol_values([wanted for wanted, _ in typed], [actual for _, actual in typed])
        fits = [fit(actual, with_values(wanted, sizes)) == Fit.ALWAYS for wanted, actual in typed]
        return all(fits) and None not in sizes.values()

    def _type_of(self, source: Expr) -> Type:
        is_function = isinstance(source, expr.Global) and source.name in self._module.functions
        return (
            self._module.type_of(source)
            if is_function or isinstance(source, expr.Tuple)
            else getattr(source, "type", ANY)
        )


def _ways_of_call(pattern: CallOf, callee: Expr, args: Sequence[Expr]) -> list[_Goals]:
    if len(args) < len(pattern.args) or (len(args) > len(pattern.args) and not pattern.allows_more):
        return []
    commutes = isinstance(callee, OperatorName) and callee.name in _COMMUTATIVE
    orders = [args, args[::-1]] if commutes else [args]
    return [[(pattern.callee, callee), *zip(pattern.args, order, strict=False)] for order in orders]


def _same(left: Expr, right: Expr) -> bool:
    return left is right or (
        isinstance(left, expr.Global) and isinstance(right, expr.Global) and left.name == right.name
    )
