"""Let a script's own functions replace the calls of operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ...ir.expr import Apply, Node
from ...ir.traversal import map_children, postorder
from ...vm.executors.executor import own_functions
from .._core.modules import IRModule
from .._core.objects import Array
from .expressions import as_node, view


def legalised(module: IRModule, rules: Mapping[str, Callable[..., Any]]) -> IRModule:
    """A rule takes the attributes, the operands, and the types of those and of the result. None leaves the call."""
    if not rules:
        return module
    typed = IRModule._of(module._ir)
    result = typed.clone()
    for name in own_functions(module._ir):
        result[name] = view(_rewritten(as_node(typed[name]), rules))
    return IRModule._of(result._ir)


def _rewritten(function: Node, rules: Mapping[str, Callable[..., Any]]) -> Node:
    done: dict[Node, Any] = {}
    for node in postorder(function):
        done[node] = map_children(node, done.__getitem__)
        if isinstance(node, Apply) and (rule := rules.get(node.operator.relay_name)):
            old, new = view(node), view(done[node])
            types = Array(each.checked_type for each in (*old.args, old))
            if (replacement := rule(new.attrs, new.args, types)) is not None:
                done[node] = as_node(replacement)
    return done[function]
