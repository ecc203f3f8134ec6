"""Make a program show each value that its variables of some names get."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from pyrsistent import pvector

from ...base.errors import CompileError, nearest
from ...ir.expr import Binding, Block, CallHost, Clause, Function, Node, Text, Var
from ...ir.limits import deep_recursion
from ...ir.module import Module
from ...ir.traversal import binders_in, map_nodes
from ...ir.types import UNIT

SHOW = "batonvm.watch"  # the function in Python, which is given a label and the value


def watch(module: Module, names: Collection[str]) -> Module:
    """Every executor runs the result, but it is not well formed: Relay and dataflow blocks allow no calls of Python."""
    own = {name: function for name, function in module.sorted_functions() if not function.is_library}
    known = {var.name for function in own.values() for var in binders_in(function)} - {""}
    for name in sorted(set(names) - known):
        raise CompileError(f"there is no variable `{name}` to watch", help=nearest(name, known))

    def shown(variables: Iterable[Var]) -> list[Binding]:
        return [_showing(var) for var in variables if var.name in names]

    def watched(node: Node) -> Node:
        if isinstance(node, Block):
            return replace(node, bindings=pvector([b for each in node.bindings for b in (each, *shown([each.var]))]))
        if isinstance(node, Function | Clause):
            bound = node.params if isinstance(node, Function) else binders_in(node.pattern)
            return replace(node, body=node.body.preceded_by(shown(bound)))
        return node

    with deep_recursion():
        return module.with_functions({name: map_nodes(function, Node, watched) for name, function in own.items()})


def _showing(var: Var) -> Binding:
    label = var.name + (f" (line {var.span.line})" if var.span and var.span.line else "")
    return Binding(Var("", UNIT), CallHost(SHOW, pvector([Text(label), var]), UNIT, True, span=var.span), span=var.span)
