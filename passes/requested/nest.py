"""The way back from normal form, for code that walks Relay as TVM holds it: temporaries become nested operands."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...ir.expr import (
    ATOMS,
    Apply,
    Binding,
    Block,
    Construct,
    Expr,
    Function,
    Node,
    Projection,
    Tuple,
    Var,
    branches_of,
)
from ...ir.graphs import with_variables
from ...ir.module import Module
from ...ir.traversal import FreeVariables, binders_in, map_children, nodes_in, walk
from ...ir.types import Type

_ORDERLESS = (Apply, Construct, Function, Projection, Tuple)


def nested(function: Function) -> tuple[Function, dict[Node, Type]]:
    """The function with one `let` to a block, and the type of each of its nodes."""
    nesting = _Nesting()
    return nesting.visit(function), nesting.types


def name_temporaries(module: Module) -> Module:
    """`nested` then keeps every binding."""
    return _with_names(module, {var: "x" for var in binders_in(module) if not var.name})


def name_what_branches_share(module: Module) -> Module:
    """Then no node is reached from two scopes."""
    free, inner = FreeVariables(), [branch for node in walk(module) for branch in _scopes_of(node)]
    return _with_names(module, {var: "x" for block in inner for var in free.of(block) if not var.name})


def without_names(module: Module) -> Module:
    """`nested` then keeps only the bindings that order effects, or that nothing reads."""
    bindings = [each for each in nodes_in(module, Binding) if isinstance(each.value, (*_ORDERLESS, *ATOMS))]
    return _with_names(module, {each.var: "" for each in bindings})


def _scopes_of(node: Node) -> list[Block]:
    return [node.body] if isinstance(node, Function) else branches_of(node) if isinstance(node, Expr) else []


def _with_names(module: Module, names: dict[Var, str]) -> Module:
    renamed = {var: replace(var, name=name) for var, name in names.items()}
    return module.map_functions(lambda function: with_variables(function, renamed))


class _Nesting:
    def __init__(self) -> None:
        self.types: dict[Node, Type] = {}
        self._values: dict[Expr, Expr] = {}
        self._free = FreeVariables()

    def visit(self, node: Any) -> Any:
        if not isinstance(node, Block):
            return self._values.get(node, node) if isinstance(node, Var) else map_children(node, self.visit)
        kept, lets = self._kept(node), []
        for binding in node.bindings:
            value = self.visit(binding.value)
            self.types.setdefault(value, binding.var.type)
            if binding in kept:
                lets.append(replace(binding, value=value))
            else:
                self._values[binding.var] = value
        body = self.visit(node.result)
        for binding in reversed(lets):
            inner, body = body, Block(pvector([binding]), body, span=binding.span)
            self.types[body] = self.types.get(inner) or getattr(inner, "type", binding.var.type)
        return Block(pvector(), body, span=node.span)

    def _kept(self, block: Block) -> set[Binding]:
        """The named bindings, the unused ones, and each effect that a `let` separates from its use."""
        kept: set[Binding] = set()
        needed_at = dict.fromkeys(self._free.of(block.result), 0)  # how many kept bindings follow its first use
        for binding in reversed(block.bindings):
            is_late = needed_at.get(binding.var) != len(kept) and not isinstance(binding.value, _ORDERLESS)
            used = self._free.of(binding.value)
            if binding.var.name or is_late or binding.var not in needed_at or binding.var in used:
                kept.add(binding)
            position = len(kept) if binding in kept else needed_at[binding.var]
            needed_at.update((var, max(position, needed_at.get(var, 0))) for var in used)
        return kept
