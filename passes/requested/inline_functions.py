"""Put the bodies of chosen functions in the places of their calls, unless they recurse."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...ir.expr import BRANCHING, INLINE, Binding, Call, Flow, Function, Var, global_called
from ...ir.module import Module
from ...ir.traversal import nodes_in, used_by
from ..machinery.call_graph import is_recursive, recursive_groups
from ..machinery.dedup import fresh_copy
from ..machinery.forms import CHECKED, compiler_pass
from ..machinery.inlining import inlined, inlined_with_checks, map_calls
from ..machinery.relax_rules import impurity
from .tidying import tidied


def _inlining(
    module: Module,
    is_chosen: Callable[[str, Function], bool],
    expand: Callable[[Function, Binding, Call], list[Binding] | None],
) -> Module:
    chosen: dict[str, Function] = {}

    def expanded(site: Binding, call: Call) -> list[Binding] | None:
        return expand(callee, site, call) if (callee := chosen.get(global_called(call))) else None

    for group in recursive_groups(module):
        module = module.with_functions({name: map_calls(module.functions[name], expanded) for name in group})
        if is_chosen(group[0], function := module.functions[group[0]]) and not is_recursive(group, module):
            chosen[group[0]] = function
    return used_by(module.functions.keys() - chosen.keys(), module)


@compiler_pass(needs=CHECKED)
def inline_private_functions(module: Module) -> Module:
    """For Relax."""

    def expand(callee: Function, site: Binding, call: Call) -> list[Binding] | None:
        fits = site.flow is Flow.ORDINARY or _fits_a_dataflow_block(callee, module)
        return inlined_with_checks(callee, site, call, module) if fits else None

    return _inlining(
        module, lambda _, function: function.is_private and not function.attrs.get("relax.force_pure"), expand
    )


def _fits_a_dataflow_block(function: Function, module: Module) -> bool:
    return not any(isinstance(each.value, BRANCHING) or impurity(each.value, module) for each in function.body.bindings)


def inline_marked_functions(module: Module) -> Module:
    """For Relay: those with the attribute `Inline`, unless they are generic. One that nothing calls stays."""
    called = {global_called(call) for call in nodes_in(module, Call)}

    def is_chosen(name: str, function: Function) -> bool:
        return name in called and bool(function.attrs.get(INLINE)) and not function.type_params

    def expand(callee: Function, site: Binding, call: Call) -> list[Binding]:
        return (_as_local if "Compiler" in callee.attrs else inlined)(
            callee, site, call
        )  # for a back end to find whole

    return tidied(_inlining(module, is_chosen, expand))


def with_primitives_in_place(module: Module) -> Module:
    """Each `Primitive` function is written where it is called, as TVM holds it."""
    return _inlining(module, lambda _, function: function.is_primitive, _as_local)


def _as_local(callee: Function, site: Binding, call: Call) -> list[Binding]:
    local = Var("", callee.type, span=call.span)
    return [Binding(local, fresh_copy(callee), span=call.span), replace(site, value=replace(call, callee=local))]
