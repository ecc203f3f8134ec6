"""`relax.analysis`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...base.errors import CompileError
from ...ir import expr
from ...ir.relations import join, standing_alone
from ...ir.traversal import FreeVariables, binders, children, postorder, used_by
from ...passes.checking import checks
from ...passes.checking.normalize_relax import is_normal
from ...passes.machinery.relax_rules import impurity
from ...passes.requested.drop_unused import without_unused_bindings
from ...passes.type_rules.derive_types import check_types
from .._core.modules import as_module
from .._core.namespaces import offer, offered
from .._core.numbers import viewed
from .._core.objects import Array, blamed
from .expressions import context_of, node_of, view
from .functions import Function
from .types import struct_info_of, type_from

_ANALYSIS = "relax.analysis relax.analysis.analysis"


@offered(_ANALYSIS, "well_formed", "check_well_formed")
def well_formed(obj: Any, check_struct_info: bool = True, *, check_ty: bool = True) -> bool:
    """Of the module as it is written: calls that nest are a fault until `Normalize` has run."""
    module = as_module(obj)._written
    if isinstance(obj, Function):
        name = obj._name or "main"
        module = used_by([name], obj._added_to(obj._context, name))
    with suppress(CompileError), blamed():
        if all(map(is_normal, module.functions.values())):
            checks.well_formed(module)
            return not (check_struct_info and check_ty) or bool(check_types(module))
    return False


def _bindings(value: Any) -> list[expr.Binding]:
    return [node for node in postorder(value._node) if isinstance(node, expr.Binding)]


@offered(_ANALYSIS)
def free_vars(expr: Any) -> Array:
    with blamed():
        return view(FreeVariables().of(node_of(expr)))


@offered(_ANALYSIS)
def bound_vars(expr: Any) -> Array:
    nodes = postorder(node_of(expr))
    return view(list(dict.fromkeys(var for node in [nodes[-1], *nodes] for var in binders(node))))


@offered(_ANALYSIS)
def all_vars(expr: Any) -> Array:
    return Array([*bound_vars(expr), *free_vars(expr)])


@offered(_ANALYSIS)
def all_global_vars(value: Any) -> Array:
    context, nodes = context_of(value), postorder(node_of(value))
    names = [node.name if isinstance(node, expr.Global) else getattr(node, "kernel", None) for node in nodes]
    known = {*context.kernels, *[node.name for node in nodes if isinstance(node, expr.Global)]}
    return view([expr.Global(name) for name in dict.fromkeys(names) if name in known], context)


@offered(_ANALYSIS)
def post_order_visit(value: Any, fvisit: Callable[[Any], None]) -> None:
    context = context_of(value)
    for node in postorder(node_of(value)):
        if not isinstance(node, expr.Binding | expr.MatchCast):
            if (callee := getattr(viewing := view(node, context), "op", None)) is not None and not isinstance(
                node, expr.Call
            ):
                fvisit(callee)
            fvisit(viewing)


@offered(_ANALYSIS)
def get_var2val(func: Any) -> dict[Any, Any]:
    return {view(binding.var): view(binding.value, func._context) for binding in _bindings(func)}


@offered(_ANALYSIS)
def udchain(dfb: Any) -> dict[Any, Array]:
    users: dict[Any, Array] = {}
    for binding in _bindings(dfb):
        users.setdefault(view(binding.var), Array())
        for var in FreeVariables().of(binding):
            users.setdefault(view(var), Array()).append(view(binding.var))
    return users


@offered(_ANALYSIS)
def remove_all_unused(func: Function) -> Function:
    with blamed():
        return func._like(without_unused_bindings(func._node, func._context))


@offered(_ANALYSIS)
def contains_impure_call(value: Any, own_name: Any = None) -> bool:
    """Defining a function calls nothing."""
    root, context = node_of(value), context_of(value)
    waiting = [root]
    while waiting:
        if impurity(node := waiting.pop(), context) and view(getattr(node, "callee", root)) != own_name:
            return True
        waiting += children(node) if node is root or not isinstance(node, expr.Function) else []
    return False


@offered(_ANALYSIS)
def defined_symbolic_vars(func: Function) -> Array:
    casts = [binding.value.type for binding in _bindings(func) if isinstance(binding.value, expr.MatchCast)]
    return viewed(standing_alone([*func._node.type.params, *casts]))


offer(
    _ANALYSIS,
    struct_info_lca=lambda lhs, rhs: struct_info_of(join(type_from(lhs), type_from(rhs))),
    tir_vars_in_struct_info=lambda sinfo: viewed(sorted(type_from(sinfo).symbols, key=lambda symbol: symbol.name)),
    definable_tir_vars_in_struct_info=lambda sinfo: viewed(standing_alone([type_from(sinfo)])),
)
