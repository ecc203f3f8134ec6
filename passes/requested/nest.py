"""The way back from normal form, for code that walks Relay as TVM holds it: temporaries become nested operands."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...ir.expr import Apply, Binding, Block, Construct, Expr, Function, Node, Projection, Tuple, Var
from ...ir.module import Module
from ...ir.traversal import FreeVariables, map_children
from ...ir.types import Type

_ORDERLESS = (Apply, Construct, Function, Projection, Tuple)


def nested(function: Function) -> tuple[Function, dict[Node, Type]]:
    """The function with one `let` to a block, and the type of each of its nodes."""
    nesting = _Nesting()
    return nesting.visit(function), nesting.types


def name_temporaries(module: Module) -> Module:
    """`nested` then keeps every binding."""
    named: dict[Expr, Var] = {}

    def bind(var: Var) -> Var:
        return var if var.name else named.setdefault(var, replace(var, name="x"))

    def visit(node: Any) -> Any:
        return named.get(node, node) if isinstance(node, Var) else map_children(node, visit, bind)

    return module.map_functions(visit)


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
