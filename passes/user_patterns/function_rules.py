"""A rule that is written as two Relax functions, `pattern` and `replacement`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...base.ordering import dependencies_first, reached
from ...ir import expr
from ...ir.equality import structurally_equal
from ...ir.expr import Binding, Expr, Function, Var
from ...ir.module import Module
from ...ir.relations import symbol_values, with_values
from ...ir.traversal import children, globals_used, nodes_in, slots, used_by, with_names
from ...ir.types import Type
from ..composites.spell_out import spelt_out
from ..graph_matching import COMMUTATIVE, Found, Matcher
from ..graph_patterns import GraphPattern, Is, OfType, Parted, TupleOf, wildcard
from ..machinery.dedup import fresh_copy
from ..machinery.module_builder import ModuleBuilder
from .replacing import Workspace

PATTERN, REPLACEMENT = "pattern", "replacement"


class FunctionRule:
    """A pattern that gives a tuple also matches its fields where they stand apart."""

    def __init__(self, rule: Module) -> None:
        self._rule = rule
        written = spelt_out(rule.functions[PATTERN], rule)
        self._params = [wildcard().has_type(param.type) for param in written.params]
        self._patterns: dict[Expr, GraphPattern] = dict(zip(written.params, self._params, strict=True))
        for binding in written.body.bindings:
            self._patterns[binding.var] = self._like(binding.value)
        self._whole = self._like(written.body.result)

    def _like(self, value: Expr) -> GraphPattern:
        if isinstance(value, Var):
            return self._patterns[value]
        if isinstance(value, expr.Tuple):
            return TupleOf(tuple(map(self._like, value.fields)))
        if isinstance(value, expr.LITERALS) and value.type.symbols:
            return OfType(value.type)
        if isinstance(value, (*expr.ATOMS, *expr.LITERALS, *expr.BRANCHING, Function)):
            return Is(lambda found: structurally_equal(found, value))
        parts = tuple(self._like(part) for part in children(value) if isinstance(part, Expr))
        return Parted(lambda found: _ways_like(value, found), parts)

    def __call__(self, run: Sequence[Binding], workspace: Workspace) -> dict[Var, Expr]:
        values = {binding.var: binding.value for binding in run}
        matcher, chosen = Matcher(workspace.module, values), dict[Var, Expr]()
        computed = [binding.var for binding in run if not isinstance(binding.value, expr.ATOMS)]
        for var in computed:
            if self._is_complete(found := matcher.match(self._whole, var)):
                chosen[var] = self._replacement(found or {}, matcher, workspace)
        if chosen or not isinstance(self._whole, TupleOf):
            return chosen
        for found in _field_by_field(self._whole.fields, computed, matcher, {}):
            fields = [found[field] for field in self._whole.fields]
            if self._is_complete(found) and self._are_independent(fields, found, values):
                whole = self._replacement(found, matcher, workspace)
                return {var: expr.Projection(whole, at, span=var.span) for at, var in enumerate(fields)}  # type: ignore
        return {}

    def _is_complete(self, found: Found | None) -> bool:
        return found is not None and all(param in found for param in self._params)

    def _are_independent(self, fields: list[Expr], found: Found, values: dict[Var, Expr]) -> bool:
        """No field is another, or leads to an argument."""

        def operands(node: Expr) -> list[Expr]:
            return [*nodes_in(values.get(node, node), Var)] if isinstance(node, Var) and node in values else []

        arguments = [var for param in self._params for var in nodes_in(found[param], Var)]
        return len(set(fields)) == len(fields) and set(fields).isdisjoint(reached(arguments, operands))

    def _replacement(self, found: Found, matcher: Matcher, workspace: Workspace) -> Expr:
        function, args = self._with_helpers(workspace), [found[param] for param in self._params]
        sizes = symbol_values(function.type.params, [matcher.type_of(arg) for arg in args])
        values = dict(zip(function.params, args, strict=True))
        return fresh_copy(function.body, values, lambda type: with_values(type, sizes))

    def _with_helpers(self, workspace: Workspace) -> Function:
        """The replacement, with the names that its functions and kernels get in the module."""
        members, rule = ModuleBuilder(workspace.module), used_by([REPLACEMENT], self._rule)
        names = {each.kernel: "" for each in nodes_in(rule, expr.CallKernel) if each.kernel in rule.kernels}
        names = {name: members.add(rule.kernels[name], name) for name in names}
        uses = {name: globals_used(function) for name, function in rule.functions.items()}
        for name in dependencies_first(uses[REPLACEMENT], uses):
            names[name] = members.free_name(name)
            names[name] = members.add(with_names(rule, names).functions[names[name]], name)
        workspace.module = members.module
        return with_names(rule, names).functions[REPLACEMENT]


def _ways_like(written: Expr, found: Expr) -> list[list[Expr]]:
    """Its operands, if it does the same with them. The types that it states are not compared."""
    if type(found) is not type(written):
        return []
    own = [slot.name for slot in slots(type(written)) if not slot.holds_nodes]
    if any(
        getattr(found, name) != getattr(written, name) for name in own if not isinstance(getattr(found, name), Type)
    ):
        return []
    operands = [part for part in children(found) if isinstance(part, Expr)]
    commutes = isinstance(found, expr.Apply) and found.operator.name in COMMUTATIVE
    return [operands, operands[::-1]] if commutes else [operands]


def _field_by_field(
    fields: Sequence[GraphPattern], candidates: Sequence[Var], matcher: Matcher, found: Found
) -> Iterator[Found]:
    if not fields:
        yield found
        return
    for var in candidates:
        if (more := matcher.match(fields[0], var, found)) is not None:
            yield from _field_by_field(fields[1:], candidates, matcher, more)
