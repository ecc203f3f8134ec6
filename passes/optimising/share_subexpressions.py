"""Apply an operator to the same operands only once. The first application stays, so it is the one that can fail."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

from ...ir.expr import ATOMS, Apply, Block, Constant, Expr, Function, Projection, ShapeExpr, Tuple, Var
from ...ir.module import Module
from ...ir.traversal import children, map_children
from ...ir.types import Type
from ..machinery.aliases import Aliases
from ..machinery.forms import LOWERED, compiler_pass


@compiler_pass(needs=LOWERED)
def share_subexpressions(module: Module) -> Module:
    return module.map_functions(Sharer(module).visit)


class Sharer:
    removed: ClassVar[tuple[type[Expr], ...]] = (Apply,)  # when they repeat

    def __init__(self, module: Module) -> None:
        self._aliases = Aliases(module)
        self._first: dict[Any, Var] = {}  # the variable in scope that holds each value
        self._entered: list[Any] = []  # its keys, innermost scope last
        self._replacements: dict[Expr, Var] = {}
        self._twins: dict[Expr, Var] = {}  # equal tuples and fields, which are cheaper to make again than to keep

    def visit(self, node: Any) -> Any:
        if isinstance(node, ATOMS):
            return self._replacements.get(node, node)
        if isinstance(node, Function):  # a closure would have to capture what it shares
            outer, self._first = self._first, {}
            node, self._first = map_children(node, self.visit), outer
            return node
        return self._block(node) if isinstance(node, Block) else map_children(node, self.visit)

    def _block(self, block: Block) -> Block:
        known_before, kept = len(self._entered), []
        for binding in block.bindings:
            var, value = binding.var, self.visit(binding.value)
            first = self._first_name(var, value, binding.value)
            if first is not var and isinstance(value, self.removed):
                self._replacements[var] = first
                continue
            self._twins[var] = first
            kept.append(binding if value is binding.value else replace(binding, value=value))
        while len(self._entered) > known_before:
            self._first.pop(self._entered.pop(), None)
        return block.with_bindings(kept, self.visit(block.result))

    def _first_name(self, var: Var, value: Expr, written: Expr) -> Var:
        """A result that may be overwritten is its own. After a write to an operand, an application is new."""
        is_operator = not isinstance(value, Tuple | Projection | ShapeExpr)
        if (key := self.key(value, var.type)) is None or (is_operator and self._aliases.may_be_overwritten(var)):
            return var
        first = self._first.get(key)
        if first is None or (is_operator and self._aliases.may_change(children(written), first, var)):
            self._first[key] = var
            self._entered.append(key)
        return self._first[key]

    def key(self, value: Expr, type: Type) -> Any:
        """Equal for values that are sure to be equal. None if there is no telling."""
        match value:
            case Apply(operator, args) if not operator.runs_in_python:
                return (operator, type, *map(self.name, args))
            case Tuple(fields):
                return (Tuple, type, *map(self.name, fields))
            case Projection(whole, index):
                return (index, type, self.name(whole))
            case ShapeExpr():
                return None if value.type.has_unknown_dim else value.type
        return None

    def name(self, atom: Expr) -> Any:
        if isinstance(atom, Constant):
            return (atom.type, id(atom.value) if atom.value.ndim else atom.value.tobytes())
        return self.key(atom, atom.type) or atom if isinstance(atom, ShapeExpr) else self._twins.get(atom, atom)
