"""The parts of `relay.analysis` that count or list what a program holds."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from typing import Any

from ...ir import expr
from ...ir.expr import Apply, Binding
from ...ir.traversal import children, globals_used, nodes_in, postorder
from ...passes.checking.normalize_relay import shares_across_scopes
from ...passes.conversions.building import channels_of
from ...passes.machinery.call_graph import is_recursive
from .._core.modules import GlobalVar, IRModule, as_module
from .._core.namespaces import offered
from .._core.objects import refused
from .expressions import as_node

_ANALYSIS = "relay.analysis relay.analysis.analysis"
Feature = offered("relay.analysis relay.analysis.feature")(
    IntEnum(
        "Feature",
        """fVar fGlobalVar fConstant fTuple fTupleGetItem fFunction fOp fCall fLet fIf fRefCreate fRefRead fRefWrite
        fConstructor fMatch fGraph fLetRec""",
        start=0,
    )
)
_FEATURES = {
    **{expr.Var: "Var", expr.Global: "GlobalVar", expr.Constant: "Constant", expr.Tuple: "Tuple", expr.If: "If"},
    **{expr.Projection: "TupleGetItem", expr.Function: "Function", expr.Apply: "Op Call", expr.Call: "Call"},
    **{expr.Binding: "Let Var", expr.RefNew: "RefCreate", expr.RefRead: "RefRead", expr.RefWrite: "RefWrite"},
    **{expr.Construct: "Constructor Call", expr.Match: "Match"},
}


@offered(_ANALYSIS)
def detect_feature(a: Any, b: Any = None) -> set[Any]:
    """Of an expression, a module, or both."""
    found = set[str]()
    for root in [root for given in (a, b) if given is not None for root in _roots(given)]:
        nodes = postorder(root)
        uses = Counter(part for node in nodes for part in children(node) if not isinstance(part, expr.ATOMS))
        found.update(name for node in nodes for name in _FEATURES.get(type(node), "").split())
        found.update(["Graph"] * (max(uses.values(), default=0) > 1))
        found.update("LetRec" for node in nodes if isinstance(node, expr.Binding) and _calls_itself(node))
    return {Feature[f"f{name}"] for name in found}


def _roots(given: Any) -> list[expr.Node]:
    return [as_node(each) for each in given.functions.values()] if isinstance(given, IRModule) else [as_node(given)]


def _calls_itself(binding: expr.Binding) -> bool:
    return isinstance(binding.value, expr.Function) and binding.var in postorder(binding.value)


@offered(_ANALYSIS)
def check_basic_block_normal_form(expr: Any) -> bool:
    if shares_across_scopes(as_node(expr)):
        raise refused("a node is used in two scopes without a `let`", "run relay.transform.ToBasicBlockNormalForm()")
    return True


@offered(_ANALYSIS)
def list_op_freqs(mod: Any) -> dict[str, int]:
    applications = [node for node in postorder(as_node(as_module(mod)["main"])) if isinstance(node, expr.Apply)]
    return dict(Counter(each.operator.relay_name for each in applications))


@offered("relay.analysis relay.analysis.count_layers")
def count_layers(expr: Any, valid_ops: Iterable[str]) -> int:
    """The most of these operators that lie on one path."""
    names, depths = set(valid_ops), dict[Any, int]()
    for node in postorder(root := as_node(expr)):
        is_counted = getattr(getattr(node, "operator", None), "relay_name", "") in names
        depths[node] = max((depths[part] for part in children(node)), default=0) + is_counted
    return depths[root]


@offered(_ANALYSIS)
def get_total_mac_number(expr: Any) -> int:
    """The multiplications of its products and convolutions."""
    module, total = as_module(expr)._ir, 0
    for binding in nodes_in(module, Binding):
        if isinstance(apply := binding.value, Apply) and (channels := channels_of(apply, module)):
            result, weight = binding.var.type.sizes, module.type_of(apply.args[1]).sizes
            if None in (*result, *weight):
                raise refused("multiplications can be counted only where all sizes are known")
            terms: Any = weight[-2:] if "matmul" in apply.operator.name else weight
            total += math.prod([*result, *terms]) // terms[channels.weight_out]  # type: ignore[operator]
    return total


@offered("relay.analysis relay.analysis.call_graph")
class CallGraph:
    def __init__(self, module: IRModule) -> None:
        self.module, self._functions = module, module._written.functions

    def _name(self, var: Any) -> str:
        self.module._require(name := var.name_hint if isinstance(var, GlobalVar) else var)
        return name

    def _uses(self, caller: str) -> list[str]:
        return [node.name for node in postorder(self._functions[caller]) if isinstance(node, expr.Global)]

    def ref_count(self, var: Any) -> int:
        return sum(self._name(var) in globals_used(function) for function in self._functions.values())

    def global_call_count(self, var: Any) -> int:
        return len(self._uses(self._name(var)))

    def is_recursive(self, var: Any) -> bool:
        return is_recursive([self._name(var)], self.module._written)

    def print_var(self, var: Any) -> str:
        return (
            f"@{self._name(var)} calls {', '.join(f'@{name}' for name in self._uses(self._name(var))) or 'nothing'}\n"
        )

    def __str__(self) -> str:
        return "".join(map(self.print_var, sorted(self._functions)))
