"""`relax.analysis`."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from ...base.errors import CompileError
from ...ir import expr
from ...ir.relations import free_symbols, standing_alone, symbols_defined
from ...ir.symbolic import Symbol
from ...ir.traversal import FreeVariables, binders, children, nodes_in, postorder, types_in, used_by
from ...passes.checking import checks
from ...passes.checking.normalize_relax import is_normal
from ...passes.machinery.call_graph import is_recursive, recursive_groups
from ...passes.machinery.relax_rules import impurity
from ...passes.requested.drop_unused import without_unused_bindings
from ...passes.type_rules.derive_types import check_types
from .._core.modules import as_module
from .._core.namespaces import offered
from .._core.numbers import viewed
from .._core.objects import Array, blamed, refused, unwrapped
from .bindings import binding_view
from .expressions import DATAFLOW_VARIABLES, Var, context_of, node_of, view
from .functions import Function

ANALYSIS = "relax.analysis relax.analysis.analysis"


def _require_well_formed(obj: Any, checks_types: bool) -> None:
    """Of the module as it is written: calls that nest are a fault until `Normalize` has run."""
    module = as_module(obj)._written
    if isinstance(obj, Function):
        name = obj._name or "main"
        module = used_by([name], obj._added_to(obj._context, name))
    with blamed():
        for name, function in module.sorted_functions():
            if not is_normal(function):
                raise refused(f"`{name}` nests calls, or leaves out a type", "run relax.transform.Normalize() first")
        for binding in nodes_in(module, expr.Binding):
            if binding.flow is expr.Flow.ORDINARY and binding.var in DATAFLOW_VARIABLES:
                raise CompileError(f"`{binding.var.name}` is a DataflowVar outside a dataflow block", binding.span)
        checks.well_formed(module)
        if checks_types:
            check_types(module)


@offered(ANALYSIS)
def check_well_formed(obj: Any, check_ty: bool = True) -> bool:
    with suppress(CompileError):
        _require_well_formed(obj, check_ty)
        return True
    return False


@offered(ANALYSIS)
def well_formed(obj: Any, check_struct_info: bool = True, *, check_ty: bool = True) -> bool:
    """TVM 0.19 gives a bool, and 0.27 raises the fault. So this raises it if the caller would not look at the bool."""
    if not _drops_result(sys._getframe(1)):
        return check_well_formed(obj, check_struct_info and check_ty)
    _require_well_formed(obj, check_struct_info and check_ty)
    return True


def _drops_result(caller: FrameType) -> bool:
    later = (each for each in dis.get_instructions(caller.f_code) if each.offset > caller.f_lasti)
    return next(later).opname == "POP_TOP"


def _bindings(value: Any) -> list[expr.Binding]:
    return [node for node in postorder(value._node) if isinstance(node, expr.Binding)]


@offered(ANALYSIS)
def free_vars(expr: Any) -> Array:
    with blamed():
        return view(FreeVariables().of(node_of(expr)))


@offered(ANALYSIS)
def bound_vars(expr: Any) -> Array:
    nodes = postorder(node_of(expr))
    return view(list(dict.fromkeys(var for node in [nodes[-1], *nodes] for var in binders(node))))


@offered(ANALYSIS)
def all_vars(expr: Any) -> Array:
    return Array([*bound_vars(expr), *free_vars(expr)])


@offered(ANALYSIS)
def all_global_vars(value: Any) -> Array:
    context, nodes = context_of(value), postorder(node_of(value))
    names = [node.name if isinstance(node, expr.Global) else getattr(node, "kernel", None) for node in nodes]
    known = {*context.kernels, *[node.name for node in nodes if isinstance(node, expr.Global)]}
    return view([expr.Global(name) for name in dict.fromkeys(names) if name in known], context)


@offered(ANALYSIS)
def post_order_visit(value: Any, fvisit: Callable[[Any], None]) -> None:
    context = context_of(value)
    for node in postorder(node_of(value)):
        if not isinstance(node, expr.Binding | expr.MatchCast):
            if (callee := getattr(viewing := view(node, context), "op", None)) is not None and not isinstance(
                node, expr.Call
            ):
                fvisit(callee)
            fvisit(viewing)


@offered(ANALYSIS)
def get_var2val(func: Any) -> dict[Any, Any]:
    return {view(binding.var): view(binding.value, func._context) for binding in _bindings(func)}


@offered(ANALYSIS)
def udchain(dfb: Any) -> dict[Any, Array]:
    users: dict[Any, Array] = {}
    for binding in _bindings(dfb):
        users.setdefault(view(binding.var), Array())
        for var in FreeVariables().of(binding):
            users.setdefault(view(var), Array()).append(view(binding.var))
    return users


@offered(ANALYSIS)
def remove_all_unused(func: Any) -> Any:
    """Of a function, or of any other expression."""
    with blamed():
        node = without_unused_bindings(node_of(func), context_of(func))
    return func._like(node) if isinstance(func, Function) else view(node, context_of(func))


@offered(ANALYSIS)
def used_vars(expr: Any) -> Array:
    return Array(each for each in map(view, postorder(node_of(expr))) if isinstance(each, Var))


@offered(ANALYSIS)
def name_to_binding(func: Function) -> dict[str, Array]:
    found: dict[str, Array] = {}
    for binding in _bindings(func):
        found.setdefault(view(binding.var).name, Array()).append(binding_view(binding, func._context))
    return found


@offered(ANALYSIS)
def detect_recursion(mod: Any) -> Array:
    module = as_module(mod)._written
    groups = [group for group in recursive_groups(module) if is_recursive(group, module)]
    return view([[expr.Global(name) for name in group] for group in groups], module)


@offered(ANALYSIS)
def computable_at_compile_time(func: Function) -> Array:
    """The weights, which follow the first `num_input` parameters, and the variables that need nothing else."""
    params = func._node.params
    known = dict.fromkeys(params[func._node.attrs.get("num_input", len(params)) :])
    symbols = set(standing_alone(param.type for param in known))
    for binding in func._node.body.bindings:
        has_operands = all(var in known for var in FreeVariables().of(binding))
        has_sizes = _symbols_used(binding.value) <= symbols.union(defined := symbols_defined(binding.value))
        if has_operands and has_sizes and not contains_impure_call(view(binding.value, func._context)):
            known[binding.var] = None
            symbols.update(defined)
    return view(list(known))


def _symbols_used(root: expr.Node) -> set[Symbol]:
    return {symbol for node in postorder(root) for type in types_in(node) for symbol in free_symbols(type)}


@offered(ANALYSIS)
def contains_impure_call(value: Any, own_name: Any = None) -> bool:
    """Defining a function calls nothing."""
    root, context = node_of(value), context_of(value)
    waiting = [root]
    while waiting:
        if impurity(node := waiting.pop(), context) and view(getattr(node, "callee", root)) != own_name:
            return True
        waiting += children(node) if node is root or not isinstance(node, expr.Function) else []
    return False


@offered(ANALYSIS)
def defined_symbolic_vars(func: Function) -> Array:
    nodes = postorder(func._node)
    params = [param.type for node in nodes[::-1] if isinstance(node, expr.Function) for param in node.params]
    return viewed(standing_alone([*params, *[node.type for node in nodes if isinstance(node, expr.MatchCast)]]))


@offered(ANALYSIS)
def free_symbolic_vars(func: Function) -> Array:
    free = _symbols_used(func._node).difference(unwrapped(defined_symbolic_vars(func)))
    return viewed(sorted(free, key=lambda symbol: symbol.number))
