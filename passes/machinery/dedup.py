"""Give every binder an identity of its own. Whatever copies code does so through `fresh_copy`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ...ir.expr import Binding, Block, Clause, Expr, Function, Node, Var
from ...ir.module import Module
from ...ir.relations import with_values
from ...ir.symbolic import Size, Symbol
from ...ir.traversal import binders_in, map_children, map_types, types_in, walk
from ...ir.types import Type
from .forms import Form, compiler_pass

_N = TypeVar("_N", bound=Node)


@compiler_pass(needs=[Form.NAMED], leaves=[Form.BOUND_ONCE])
def dedup(module: Module) -> Module:
    seen: set[Var] = set()

    def deduplicated(function: Function) -> Function:
        bound = list(binders_in(function))
        expected = len(seen) + len(bound)
        seen.update(bound)
        return function if len(seen) == expected else fresh_copy(function)

    return module.map_functions(deduplicated)


def with_own_symbols(function: Function) -> Function:
    """A copy of a global function that shares no symbol with any other, so that it can move into one."""
    symbols = {symbol for node in walk(function) for type in types_in(node) for symbol in type.symbols}
    return with_sizes(function, {symbol: Symbol(symbol.name) for symbol in symbols})


def with_sizes(function: Function, values: Mapping[Symbol, Size | None]) -> Function:
    """A copy with new binders, in which symbols are replaced."""
    return fresh_copy(function, retype=lambda type: with_values(type, values))


def fresh_copy(
    node: _N, substitution: Mapping[Var, Expr] | None = None, retype: Callable[[Type], Type] | None = None
) -> _N:
    """A copy with new binders, in which the free variables of `substitution` are replaced."""
    renamed: dict[Var, Expr] = dict(substitution or {})
    shadowed: list[tuple[Var, Expr]] = []

    def bind(var: Var) -> Var:
        shadowed.append((var, renamed.get(var, var)))
        renamed[var] = fresh = Var(var.name, retype(var.type) if retype else var.type, span=var.span)
        return fresh

    def copy(node: Any) -> Any:
        if isinstance(node, Var):
            return renamed.get(node, node)
        if isinstance(node, Binding) and not isinstance(node.value, Function):
            value = copy(node.value)
            return Binding(bind(node.var), value, node.flow, span=node.span)
        outer = len(shadowed)
        copied = map_children(node, copy, bind)
        if isinstance(node, Block | Clause | Function):
            renamed.update(reversed(shadowed[outer:]))
            del shadowed[outer:]
        return map_types(copied, retype) if retype else copied

    return copy(node)
