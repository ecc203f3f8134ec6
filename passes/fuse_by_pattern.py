"""Make a composite function of each match of a backend's patterns in a dataflow block."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from pyrsistent import pvector

from ..base.errors import CompileError
from ..base.ordering import finishing_order
from ..ir.expr import NOTHING, Binding, Call, Expr, Flow, Function, Global, Projection, Tuple, Var
from ..ir.limits import deep_recursion
from ..ir.module import Module
from ..ir.traversal import map_nodes, nodes_in
from .composites.binding_graph import BindingGraph
from .composites.group_bindings import (
    Attrs,
    Grouping,
    add_for_backend,
    as_local,
    backend_of,
    called_composite,
    is_grouped,
    without_unused_composites,
)
from .composites.spell_out import spelt_out
from .graph_matching import Matcher, as_call
from .graph_patterns import CallOf, FieldOf, GraphPattern
from .machinery.builder import BlockBuilder
from .machinery.module_builder import ModuleBuilder


@dataclass(frozen=True)
class PatternMatch:
    """What a pattern's `check` is shown."""

    root: Expr
    annotated: Mapping[str, Expr]  # the values of the pattern's annotations
    bindings: Mapping[Var, Expr]  # the calls and projections that matched
    users: Mapping[Var, Sequence[Var]]  # of each variable of the module
    variables: Mapping[Expr, Var]  # that each value of the module is bound to


@dataclass(frozen=True)
class FusionPattern:
    name: str  # "backend.pattern"
    pattern: GraphPattern
    annotations: Mapping[str, GraphPattern] = NOTHING  # parts of `pattern`, by name
    check: Callable[[PatternMatch], bool] | None = None
    attrs_getter: Callable[[Mapping[str, Expr]], Attrs] | None = None  # more attributes, from the annotated values


def fuse_ops_by_pattern(
    module: Module,
    patterns: Iterable[FusionPattern],
    bind_constants: bool = True,
    annotate_codegen: bool = False,
    entry_functions: Sequence[str] | None = None,
    refuse_cycles: bool = False,
) -> Module:
    """Earlier patterns win. A match that a path leaves and re-enters is skipped, or with `refuse_cycles` an error."""
    module.require_relax("fused by pattern")
    for name in entry_functions or ():
        module.require_relax_function(name)
    names = list(dict.fromkeys(entry_functions or sorted(module.functions)))
    with deep_recursion():
        fused = module.with_functions({name: spelt_out(module.functions[name], module) for name in names})
        for pattern in patterns:
            fused = _Fusing(fused, pattern, bind_constants, refuse_cycles).rewrite(names)
        module = fused if len(fused.functions) > len(module.functions) else module
        return _with_codegen(module) if annotate_codegen else module


class _Fusing(Grouping):
    def __init__(self, module: Module, pattern: FusionPattern, bind_constants: bool, refuse_cycles: bool) -> None:
        super().__init__(module, lifts_constants=not bind_constants)
        self._pattern, self._refuses_cycles = pattern, refuse_cycles
        bindings = list(nodes_in(module, Binding))
        self._matcher = Matcher(module, {binding.var: binding.value for binding in bindings})
        self._variables = {binding.value: binding.var for binding in bindings}
        self._users: dict[Var, list[Var]] = {binding.var: [] for binding in bindings}
        for binding in bindings:
            for var in self.free.of(binding):
                self._users.setdefault(var, []).append(binding.var)

    def choose(self, graph: BindingGraph) -> Mapping[int, Attrs]:
        chosen: dict[int, Attrs] = {}
        if graph.bindings[0].flow is Flow.ORDINARY:
            return chosen
        for position, binding in graph.visit():
            if not as_call(binding.value, self.module) or not (match := self._match(binding)):
                continue
            if match.bindings.keys() <= graph.position.keys():
                members = _members(graph, position, [graph.position[var] for var in match.bindings])
                if _splits_no_group(graph, members) and not self._closes_cycle(graph, members, binding):
                    for member in members:
                        chosen.pop(member, None)
                    more = self._pattern.attrs_getter(match.annotated) if self._pattern.attrs_getter else {}
                    chosen[graph.join(members)] = {"Composite": self._pattern.name, **more}
        return chosen

    def _match(self, binding: Binding) -> PatternMatch | None:
        pattern, value_of = self._pattern, self._matcher.value_of
        if (found := self._matcher.match(pattern.pattern, binding.var)) is None:
            return None
        annotated = {name: value_of(found[part]) for name, part in pattern.annotations.items() if part in found}
        inner = [source for part, source in found.items() if isinstance(part, CallOf | FieldOf)]
        bindings = {var: value_of(var) for var in inner if isinstance(var, Var)}
        match = PatternMatch(binding.value, annotated, bindings, self._users, self._variables)
        return match if pattern.check is None or pattern.check(match) else None

    def _closes_cycle(self, graph: BindingGraph, members: Sequence[int], root: Binding) -> bool:
        outside = {each for member in members for each in graph.inputs[member]}.difference(members)
        is_cyclic = any(graph.feeds(graph.group(member), outside) for member in members)
        if is_cyclic and self._refuses_cycles:
            cause = f"a value leaves this match of `{self._pattern.name}` and comes back into it"
            raise CompileError(f"A cyclic dependency detected: {cause}", root.span)
        return is_cyclic


def _members(graph: BindingGraph, root: int, matched: Sequence[int]) -> list[int]:
    """The calls that matched, with the copies, tuples and projections that carry values from one to another."""
    calls = {root, *[each for each in matched if not isinstance(graph.bindings[each].value, Projection)]}
    first = min(calls)

    def may_belong(at: int) -> bool:
        return at in calls or (at > first and (at in matched or isinstance(graph.bindings[at].value, Var | Tuple)))

    members = set(calls)
    for position in finishing_order([root], lambda at: filter(may_belong, graph.inputs[at]), set()):
        if not members.isdisjoint(graph.inputs[position]):
            members.add(position)
    return sorted(members)


def _splits_no_group(graph: BindingGraph, members: Sequence[int]) -> bool:
    """A match may swallow an earlier one, but only whole."""
    return all(graph.size(group) == taken for group, taken in Counter(map(graph.group, members)).items())


def _with_codegen(module: Module) -> Module:
    """Call each composite through a function for its backend."""
    out, wrappers = ModuleBuilder(module), dict[str, str]()

    def redirected(call: Call) -> Call:
        if not (name := called_composite(call, module)):
            return call
        if name not in wrappers:
            composite = module.functions[name]
            wrappers[name] = add_for_backend(out, _wrapper(composite, module), name, backend_of(composite))
        return replace(call, callee=Global(wrappers[name], span=call.callee.span))

    for name, function in module.sorted_functions():
        if not is_grouped(function):
            out.update(name, map_nodes(function, Call, redirected))
    return without_unused_composites(out.module)


def _wrapper(composite: Function, module: Module) -> Function:
    """It passes its arguments straight on, so the two functions can share their symbols."""
    out, local, span = BlockBuilder(module), as_local(composite), composite.span
    params = pvector([replace(param) for param in local.params])
    callee = out.bind(Var("local_func", local.type, span=span), local)
    result = out.bind(Var("output", local.result_type, span=span), Call(callee, pvector(params), span=span))
    return replace(local, params=params, body=out.finish(result, span))
