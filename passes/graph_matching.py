"""Match the patterns of `graph_patterns.py`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from ..base.immutable import immutable
from ..ir import expr
from ..ir.expr import Expr, Var
from ..ir.module import Module
from ..ir.relations import Fit, fit, symbol_values, with_values, within
from ..ir.types import ANY, ShapeType, Type
from ..ops.literals import prim_value
from .graph_patterns import Both, CallOf, Either, FieldOf, GraphPattern, Is, Named, Not, OfType, Parted, TupleOf, Where

COMMUTATIVE = ("relax.add", "relax.multiply", "add", "multiply")


@immutable
class OperatorName(Expr):
    """What a pattern sees as the callee of an operator or of a kernel call. It is never part of a program."""

    name: str


operator_named = cache(OperatorName)


def as_call(value: Expr, module: Module) -> tuple[Expr, Sequence[Expr]] | None:
    """The callee and the arguments as Relax writes them, if `value` is a call."""
    match value:
        case expr.Apply(operator, args):
            return operator_named(f"relax.{operator.relax_name}"), _operands_in_tvm(operator, args)
        case expr.Call(callee, args):
            return callee, args
        case expr.CallKernel(kernel, args) if kernel not in module.kernels:
            return operator_named("relax.call_dps_packed"), [expr.Text(kernel), args]
        case expr.CallKernel(kernel, args, shapes, sizes) if shapes:
            name = "relax.call_tir_inplace" if value.is_inplace else "relax.call_tir"
            return operator_named(name), [expr.Global(kernel), args, *sizes]
        case expr.CallHost(str(name), args, _, True):
            return operator_named("relax.call_pure_packed"), [expr.Text(name), *args]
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


Found = dict[GraphPattern, Expr]
Goals = list[tuple[GraphPattern, Expr]]


class Matcher:
    """`values` has what variables are bound to."""

    def __init__(self, module: Module, values: Mapping[Var, Expr]) -> None:
        self._module, self._values = module, values
        self._sources: dict[Expr, Expr] = {}

    def match(self, pattern: GraphPattern, subject: Expr, earlier: Found | None = None) -> Found | None:
        """For each part of `pattern` that matched: the variable that first names its value, or else that value.

        The parts that an `earlier` match has found keep their meaning.
        """
        return self._search([(pattern, subject)], earlier or {})

    def call_of(self, value: Expr) -> tuple[Expr, Sequence[Expr]] | None:
        return as_call(value, self._module)

    def value_of(self, source: Expr) -> Expr:
        return self._values.get(source, source) if isinstance(source, Var) else source

    def source_of(self, subject: Expr) -> Expr:
        copies = []
        while subject not in self._sources and (value := self.value_of(subject)) is not subject:
            if not isinstance(value, expr.ATOMS):
                break
            copies.append(subject)
            subject = value
        source = self._sources.get(subject, subject)
        self._sources.update(dict.fromkeys(copies, source))
        return source

    def _search(self, goals: Goals, found: Found) -> Found | None:
        """A later failure returns to the last choice, of an alternative or of an order of operands."""
        waiting = [(goals, found)]
        while waiting:
            goals, found = waiting.pop()
            if not goals:
                if self._sizes_agree(found):
                    return found
                continue
            (pattern, subject), *rest = goals
            source = self.source_of(subject)
            if pattern not in found:
                ways = self.ways(pattern, source, found)
                waiting += [([*way, *rest], {**found, pattern: source}) for way in reversed(ways)]
            elif _same(found[pattern], source):
                waiting.append((rest, found))
        return None

    def ways(self, pattern: GraphPattern, source: Expr, found: Found) -> list[Goals]:
        """For each way in which `pattern` may match, what its parts must then match."""
        fits = type(pattern) is GraphPattern
        match pattern, self.value_of(source):
            case Where(holds), value:
                fits = holds(value, self.type_of(source))
            case Is(holds), value:
                fits = holds(value)
            case Parted(split, parts), value:
                return [list(zip(parts, way, strict=True)) for way in split(value) if len(way) == len(parts)]
            case Named(names), OperatorName(name):
                fits = name in names
            case OfType(wanted), _:
                fits = fit(self.type_of(source), within(wanted, ())) == Fit.ALWAYS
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
            case CallOf() as call_pattern, value if call := self.call_of(value):
                return _ways_of_call(call_pattern, *call)
        return [[]] if fits else []

    def _sizes_agree(self, found: Found) -> bool:
        typed = [(part.wanted, self.type_of(source)) for part, source in found.items() if isinstance(part, OfType)]
        sizes = symbol_values([wanted for wanted, _ in typed], [actual for _, actual in typed])
        fits = [fit(actual, with_values(wanted, sizes)) == Fit.ALWAYS for wanted, actual in typed]
        return all(fits) and None not in sizes.values()

    def type_of(self, source: Expr) -> Type:
        is_function = isinstance(source, expr.Global) and source.name in self._module.functions
        return (
            self._module.type_of(source)
            if is_function or isinstance(source, expr.Tuple)
            else getattr(source, "type", ANY)
        )


def _ways_of_call(pattern: CallOf, callee: Expr, args: Sequence[Expr]) -> list[Goals]:
    if len(args) < len(pattern.args) or (len(args) > len(pattern.args) and not pattern.allows_more):
        return []
    commutes = isinstance(callee, OperatorName) and callee.name in COMMUTATIVE
    orders = [args, args[::-1]] if commutes else [args]
    return [[(pattern.callee, callee), *zip(pattern.args, order, strict=False)] for order in orders]


def _same(left: Expr, right: Expr) -> bool:
    return left is right or (
        isinstance(left, expr.Global) and isinstance(right, expr.Global) and left.name == right.name
    )
