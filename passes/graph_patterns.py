"""Patterns over Relax's dataflow graph, and matching them.

A pattern looks through variables to the values that they are bound to. One that is used twice means one value.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from ..ir import expr
from ..ir.expr import Expr, Var, node
from ..ir.module import Module
from ..ir.relations import Fit, fit
from ..ir.symbolic import Size
from ..ir.types import ANY, TENSOR_TYPES, Type
from ..ops.registry import RELAX_SIGNATURES

_COMMUTATIVE = ("relax.add", "relax.multiply")


@node
class OperatorName(Expr):
    """What a pattern sees as the callee of an operator or of a kernel call. It is never part of a program."""

    name: str


_operator_named = cache(OperatorName)


def as_call(value: Expr, module: Module) -> tuple[Expr, Sequence[Expr]] | None:
    """The callee and the arguments as Relax writes them, if `value` is a call."""
    match value:
        case expr.Apply(operator, args):
            return _operator_named(f"relax.{operator.relax_name}"), args
        case expr.Call(callee, args):
            return callee, args
        case expr.CallKernel(kernel, args) if kernel not in module.kernels:
            return _operator_named("relax.call_dps_packed"), [expr.Text(kernel), args]
        case expr.CallKernel(kernel, args, shapes, sizes, _, inplace) if shapes:
            name = "relax.call_tir_inplace" if max(inplace, default=-1) >= 0 else "relax.call_tir"
            return _operator_named(name), [expr.Global(kernel), args, *sizes]
    return None


@dataclass(frozen=True, eq=False)
class GraphPattern:
    """By itself it matches everything."""

    def __call__(self, *args: GraphPattern, allows_more: bool = False) -> GraphPattern:
        return CallOf(self, args, allows_more)

    def __or__(self, other: GraphPattern) -> GraphPattern:
        return Either(self, other)

    def __and__(self, other: GraphPattern) -> GraphPattern:
        return Both(self, other)

    def __invert__(self) -> GraphPattern:
        return Not(self)

    def has_type(self, wanted: Type) -> GraphPattern:
        return self & Where(lambda _, type: fit(type, wanted) == Fit.ALWAYS)

    def has_dtype(self, dtype: str) -> GraphPattern:
        return self & Where(lambda _, type: isinstance(type, TENSOR_TYPES) and type.dtype == dtype)

    def has_shape(self, shape: Sequence[Size]) -> GraphPattern:
        sizes = tuple(shape)
        return self & Where(lambda _, type: isinstance(type, TENSOR_TYPES) and type.shape == sizes)

    def has_attr(self, attrs: Mapping[str, Any]) -> GraphPattern:
        """For the call of an operator, or a function."""
        wanted = {name: _comparable(value) for name, value in attrs.items()}
        return self & Where(lambda value, _: wanted.items() <= _attributes(value).items())


@dataclass(frozen=True, eq=False)
class Where(GraphPattern):
    """A test of a value and its type."""

    holds: Callable[[Expr, Type], bool]


@dataclass(frozen=True, eq=False)
class CallOf(GraphPattern):
    callee: GraphPattern
    args: tuple[GraphPattern, ...]
    allows_more: bool = False  # arguments, after these


@dataclass(frozen=True, eq=False)
class TupleOf(GraphPattern):
    fields: tuple[GraphPattern, ...]


@dataclass(frozen=True, eq=False)
class FieldOf(GraphPattern):
    whole: GraphPattern
    index: int | None


@dataclass(frozen=True, eq=False)
class Either(GraphPattern):
    left: GraphPattern
    right: GraphPattern


@dataclass(frozen=True, eq=False)
class Both(GraphPattern):
    left: GraphPattern
    right: GraphPattern


@dataclass(frozen=True, eq=False)
class Not(GraphPattern):
    rejected: GraphPattern


def wildcard() -> GraphPattern:
    return GraphPattern()


def is_op(name: str) -> GraphPattern:
    """`is_op("relax.nn.relu")(wildcard())` matches a call of that operator."""
    return Where(lambda value, _: isinstance(value, OperatorName) and value.name == name)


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


def _comparable(value: Any) -> Any:
    return tuple([_comparable(item) for item in value]) if isinstance(value, list | tuple) else value


def _attributes(value: Expr) -> dict[str, Any]:
    if not isinstance(value, expr.Apply):
        return dict(value.attrs) if isinstance(value, expr.Function) else {}
    parameters = RELAX_SIGNATURES[value.operator.relax_name].parameters
    return {each.name: _comparable(getattr(value.operator, each.attribute)) for each in parameters if each.attribute}


class Matcher:
    """`values` has what variables are bound to."""

    def __init__(self, module: Module, values: Mapping[Var, Expr]) -> None:
        self._module, self._values = module, values
        self._found: dict[GraphPattern, Expr] = {}
        self._sources: dict[Expr, Expr] = {}

    def match(self, pattern: GraphPattern, subject: Expr) -> dict[GraphPattern, Expr] | None:
        """For each part of `pattern` that matched: the variable that first names its value, or else that value."""
        self._found = {}
        return self._found if self._all([pattern], [subject]) else None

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

    def _all(self, patterns: Sequence[GraphPattern], subjects: Sequence[Expr]) -> bool:
        """A failure leaves nothing found."""
        before = len(self._found)
        for pattern, subject in zip(patterns, subjects, strict=False):
            source = self._source(subject)
            if not (_same(self._found[pattern], source) if pattern in self._found else self._fits(pattern, source)):
                while len(self._found) > before:
                    self._found.popitem()
                return False
            self._found[pattern] = source
        return True

    def _fits(self, pattern: GraphPattern, source: Expr) -> bool:
        match pattern, self.value_of(source):
            case Where(holds), value:
                return holds(value, self._type_of(source))
            case Either(left, right), _:
                return self._all([left], [source]) or self._all([right], [source])
            case Both(left, right), _:
                return self._all([left, right], [source, source])
            case Not(rejected), _:
                return not self._all([rejected], [source])
            case TupleOf(patterns), expr.Tuple(fields):
                return len(patterns) == len(fields) and self._all(patterns, fields)
            case FieldOf(whole, wanted), expr.Projection(value, index):
                return wanted in (None, index) and self._all([whole], [value])
            case CallOf() as call_pattern, value if call := as_call(value, self._module):
                return self._fits_call(call_pattern, *call)
        return type(pattern) is GraphPattern

    def _fits_call(self, pattern: CallOf, callee: Expr, args: Sequence[Expr]) -> bool:
        if len(args) < len(pattern.args) or (len(args) > len(pattern.args) and not pattern.allows_more):
            return False
        parts, commutes = (
            [pattern.callee, *pattern.args],
            isinstance(callee, OperatorName) and callee.name in _COMMUTATIVE,
        )
        return self._all(parts, [callee, *args]) or (commutes and self._all(parts, [callee, *args[::-1]]))

    def _type_of(self, source: Expr) -> Type:
        is_function = isinstance(source, expr.Global) and source.name in self._module.functions
        return (
            self._module.type_of(source)
            if is_function or isinstance(source, expr.Tuple)
            else getattr(source, "type", ANY)
        )


def _same(left: Expr, right: Expr) -> bool:
    return left is right or (
        isinstance(left, expr.Global) and isinstance(right, expr.Global) and left.name == right.name
    )
