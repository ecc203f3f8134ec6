"""Put the bodies of Relax's private functions in the places of their calls, unless they recurse."""

from __future__ import annotations

from ...ir.expr import BRANCHING, Binding, Call, Flow, Function, global_called
from ...ir.module import Module
from ...ir.traversal import used_by
from ..machinery.call_graph import is_recursive, recursive_groups
from ..machinery.forms import CHECKED, compiler_pass
from ..machinery.inlining import inlined_with_checks, map_calls
from ..machinery.relax_rules import impurity


@compiler_pass(needs=CHECKED)
def inline_private_functions(module: Module) -> Module:
    chosen: dict[str, Function] = {}

    def expand(site: Binding, call: Call) -> list[Binding] | None:
        callee = chosen.get(global_called(call))
        if callee is None or (site.flow is not Flow.ORDINARY and not _fits_a_dataflow_block(callee, module)):
            return None
        return inlined_with_checks(callee, site, call, module)

    for group in recursive_groups(module):
        module = module.with_functions({name: map_calls(module.functions[name], expand) for name in group})
        function = module.functions[group[0]]
        if function.is_private and not is_recursive(group, module) and not function.attrs.get("relax.force_pure"):
            chosen[group[0]] = function
    return used_by(module.functions.keys() - chosen.keys(), module)


def _fits_a_dataflow_block(function: Function, module: Module) -> bool:
    return not any(isinstance(each.value, BRANCHING) or impurity(each.value, module) for each in function.body.bindings)
