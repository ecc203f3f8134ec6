"""`relay.analysis`, and the visitors."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ...adt.coverage import missed_patterns
from ...ir import expr, types
from ...ir.graphs import bound_variables, free_variables
from ...ir.module import Module
from ...ir.traversal import FreeVariables, binders, postorder
from ...passes.checking.normalize_relay import normal_function
from .._core.modules import GlobalVar, IRModule, Op, unwrapped_tuple
from .._core.namespaces import offered
from .._core.objects import Array, blamed
from .expressions import (
    Call,
    Clause,
    Constant,
    Function,
    If,
    Let,
    Match,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
    as_node,
    views,
)
from .types import Constructor, Type, type_views

_ANALYSIS = "relay.analysis relay.analysis.analysis relay.ir_pass"
_FUNCTOR = "relay relay.expr_functor"


@offered(_ANALYSIS)
def free_vars(expr: Any) -> Array:
    return views(free_variables(as_node(expr)))


@offered(_ANALYSIS)
def bound_vars(expr: Any) -> Array:
    return views(bound_variables(as_node(expr)))


@offered(_ANALYSIS)
def all_vars(expr: Any) -> Array:
    return Array(bound_vars(expr) + free_vars(expr))


def _type_variables(value: Any) -> tuple[list[types.Type], list[types.Type]]:
    """Those that a type or an expression binds, and all that it mentions."""
    if isinstance(value, Type):
        pending = [value._node]
    else:
        pending = [
            each.type for each in _expression_nodes(as_node(value)) if isinstance(each, expr.Var | expr.Function)
        ]
    pending.reverse()
    bound, seen = {}, {}
    while pending:
        if (type := pending.pop()) not in seen:
            seen[type] = None
            own = type.type_params if isinstance(type, types.FuncType) else ()
            bound.update(dict.fromkeys(own))
            pending.extend(reversed([*own, *type.parts]))
    return list(bound), [type for type in seen if isinstance(type, types.TypeVar)]


@offered(_ANALYSIS)
def free_type_vars(expr: Any, mod: Any = None) -> Array:
    bound, mentioned = _type_variables(expr)
    return type_views(each for each in mentioned if each not in bound)


@offered(_ANALYSIS)
def bound_type_vars(expr: Any, mod: Any = None) -> Array:
    return type_views(_type_variables(expr)[0])


@offered(_ANALYSIS)
def all_type_vars(expr: Any, mod: Any = None) -> Array:
    return type_views(_type_variables(expr)[1])


@offered(_ANALYSIS)
def well_formed(expr: Any) -> bool:
    """Each variable is bound at most once, and one that is bound is used only in its scope."""
    bound = [var for node in postorder(as_node(expr)) for var in binders(node)]
    with blamed():
        closed = normal_function(Function(free_vars(expr), expr)._node)
        return len(set(bound)) == len(bound) and not FreeVariables().of(closed)


@offered(_ANALYSIS)
def unmatched_cases(match: Match, mod: IRModule | None = None) -> Array:
    with blamed():
        return views(missed_patterns(match._node, mod._written if mod is not None else Module()))


@offered(_ANALYSIS)
def post_order_visit(expr: Any, fvisit: Callable[[Any], Any]) -> None:
    seen = set()
    for each in views(_expression_nodes(as_node(expr))):
        for item in [each.op, each] if isinstance(each, Call) and isinstance(each.op, Op) else [each]:
            if item not in seen:
                seen.add(item)
                fvisit(item)


def _expression_nodes(root: expr.Expr) -> list[expr.Expr]:
    return [each for node in postorder(root) for each in (*binders(node), node) if isinstance(each, expr.Expr)]


@offered(_ANALYSIS)
def check_constant(expr: Any) -> bool:
    return isinstance(expr, Constant) or (isinstance(expr, Tuple) and all(map(check_constant, expr.fields)))


# What each kind is made from, in the order of its arguments. A visitor goes into those that are expressions.
_FIELDS: dict[type, tuple[str, ...]] = {
    Function: ("params", "body", "ret_type", "type_params", "attrs"),
    Call: ("op", "args", "attrs"),
    Let: ("var", "value", "body"),
    If: ("cond", "true_branch", "false_branch"),
    Tuple: ("fields",),
    TupleGetItem: ("tuple_value", "index"),
    RefCreate: ("value",),
    RefRead: ("ref",),
    RefWrite: ("ref", "value"),
    Match: ("data", "clauses", "complete"),
}
_KINDS = (*_FIELDS, Var, GlobalVar, Constant, Op, Constructor)
_METHODS = {kind: "visit" + re.sub("([A-Z])", r"_\1", kind.__name__).lower() for kind in _KINDS}
_METHODS[TupleGetItem] = "visit_tuple_getitem"


@offered(_FUNCTOR)
class ExprFunctor:
    """`visit` calls `visit_call`, `visit_let` and so on, once for each node."""

    def __init__(self) -> None:
        self.memo_map: dict[Any, Any] = {}

    def visit(self, expr: Any) -> Any:
        if (expr := unwrapped_tuple(expr)) not in self.memo_map:
            if (method := getattr(self, _METHODS.get(type(expr), ""), None)) is None:
                raise NotImplementedError(f"{type(self).__name__} cannot visit a {type(expr).__name__}")
            self.memo_map[expr] = method(expr)
        return self.memo_map[expr]


def _visited(functor: ExprFunctor, value: Any) -> Any:
    if isinstance(value, list):
        return [_visited(functor, item) for item in value]
    if isinstance(value, Clause):
        body = functor.visit(value.rhs)
        return value if body is None or body == value.rhs else Clause(value.lhs, body)
    return functor.visit(value) if isinstance(value, _KINDS) else value


def _visit_parts(self: ExprFunctor, expr: Any) -> None:
    for name in _FIELDS.get(type(expr), ()):
        _visited(self, getattr(expr, name))


def _rebuilt(self: ExprFunctor, expr: Any) -> Any:
    old = [getattr(expr, name) for name in _FIELDS.get(type(expr), ())]
    new = [_visited(self, value) for value in old]
    return expr if all(a is b or a == b for a, b in zip(old, new, strict=True)) else type(expr)(*new)


for _name, _default in (("ExprVisitor", _visit_parts), ("ExprMutator", _rebuilt)):
    offered(_FUNCTOR)(type(_name, (ExprFunctor,), dict.fromkeys(_METHODS.values(), _default)))
