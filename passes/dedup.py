"""Give every binder an identity of its own. Whatever copies code does so through `fresh_copy`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from ..ir.expr import Binding, Block, Clause, Expr, Function, Node, Var
from ..ir.module import Module
from ..ir.traversal import binders, map_children, walk

_N = TypeVar("_N", bound=Node)


def dedup(module: Module) -> Module:
    seen: set[Var] = set()

    def deduplicated(function: Function) -> Function:
        bound = [var for node in walk(function) for var in binders(node)]
        expected = len(seen) + len(bound)
        seen.update(bound)
        return function if len(seen) == expected else fresh_copy(function)

    return module.map_functions(deduplicated)


def fresh_copy(node: _N, substitution: Mapping[Var, Expr] | None = None) -> _N:
    """A copy with new binders, in which the free variables of `substitution` are replaced."""
    renamed: dict[Var, Expr] = dict(substitution or {})
    shadowed: list[tuple[Var, Expr]] = []

    def bind(var: Var) -> Var:
        shadowed.append((var, renamed.get(var, var)))
        renamed[var] = fresh = Var(var.name, var.type, span=var.span)
        return fresh

    def copy(node: Any) -> Any:
        if isinstance(node, Var):
            return renamed.get(node, node)
        if isinstance(node, Binding) and not isinstance(node.value, Function):
            value = copy(node.value)
            return Binding(bind(node.var), value, span=node.span)
        outer = len(shadowed)
        copied = map_children(node, copy, bind)
        if isinstance(node, Block | Clause | Function):
            renamed.update(reversed(shadowed[outer:]))
            del shadowed[outer:]
        return copied

    return copy(node)
