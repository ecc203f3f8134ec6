"""`relax.DataflowBlockRewrite`, which edits one block of a function."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...ir import expr
from ...ir.traversal import FreeVariables, binders_in, map_blocks, map_nodes, nodes_in
from ...passes.requested.drop_unused import without_unused_bindings
from .._core.modules import IRModule
from .._core.namespaces import offered
from .._core.objects import refused
from .bindings import Binding, DataflowBlock, VarBinding, block_view, flowing
from .expressions import DataflowVar, Var
from .functions import Function, definitions_in


@offered("relax relax.binding_rewrite")
class DataflowBlockRewrite:
    def __init__(self, dfb: DataflowBlock, root_fn: Function) -> None:
        self._original, self._function = root_fn, root_fn._node
        self._own = {binding.var for binding in dfb._node.bindings}  # the variables of the block

    def _bindings(self) -> list[expr.Binding]:
        return [binding for binding in nodes_in(self._function, expr.Binding) if binding.var in self._own]

    def _replace(self, old: expr.Binding, *new: expr.Binding) -> None:
        def rewrite(block: expr.Block) -> expr.Block:
            bindings = [each for binding in block.bindings for each in (new if binding is old else [binding])]
            return replace(block, bindings=pvector(bindings))

        self._function = map_blocks(self._function, rewrite)

    def _require(self, var: Var) -> None:
        if var._node not in binders_in(self._function):
            raise refused(f"Cannot find the variable `{var}` in the function")

    def replace_all_uses(self, old_var: Var, new_var: Var) -> None:
        self._require(old_var)
        self._function = map_nodes(self._function, expr.Var, lambda var: new_var._node if var is old_var._node else var)

    def add_binding(self, binding: Binding) -> None:
        """It goes after the last binding that it reads, or else at the end."""
        if not (bindings := self._bindings()):
            raise refused("the dataflow block has been removed")
        read = FreeVariables().of(binding._node)
        last = ([each for each in bindings if each.var in read] or bindings)[-1]
        self._replace(last, last, flowing(binding._node, in_dataflow=True))
        self._own.add(binding._node.var)

    def add(self, expr: Any, name: str | None = None, is_dfvar: bool = False) -> None:
        self.add_binding(VarBinding((DataflowVar if is_dfvar else Var)(name or "tmp", expr.struct_info), expr))

    def remove_unused(self, var: Var, allow_undef: bool = False) -> None:
        if not allow_undef:
            self._require(var)
        if uses := sum(each is var._node for each in nodes_in(self._function, expr.Var)):
            raise refused(f"`{var}` is used by {uses} vars or results, so it cannot be removed")
        for binding in nodes_in(self._function, expr.Binding):
            if binding.var is var._node:
                self._replace(binding)

    def remove_all_unused(self) -> None:
        self._function = without_unused_bindings(self._function, self._original._context)

    def mutated_dfb(self) -> Any:
        return block_view(self._bindings(), True, self._original._context)

    def mutated_root_fn(self) -> Function:
        return self._original._like(self._function)

    def mutate_irmodule(self, irmodule: IRModule) -> IRModule:
        result = irmodule.clone()
        for name, function in definitions_in(irmodule):
            if function == self._original:
                result[name] = self.mutated_root_fn()
        return result
