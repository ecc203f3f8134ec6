"""Remove the bindings that only give a value another name, unless the two differ in type."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

from ...ir.expr import ATOMS, Binding, Block, Expr, Flow, Projection, Tuple, Var
from ...ir.module import Module
from ...ir.traversal import map_children
from ..machinery.builder import BlockBuilder
from ..machinery.forms import CHECKED, compiler_pass


@compiler_pass(needs=CHECKED)
def propagate_copies(module: Module) -> Module:
    return module.map_functions(Propagator(module).visit)


class Propagator:
    """A subclass may know more values, by `simplified`."""

    copied: ClassVar[tuple[type[Expr], ...]] = (Var,)  # what may take the place of a variable

    def __init__(self, module: Module) -> None:
        self.module = module
        self.tuples: dict[Expr, Tuple] = {}
        self._replacements: dict[Expr, Expr] = {}
        self._locals: dict[Expr, tuple[list[Binding], int]] = {}  # where each variable of a dataflow block is bound

    def visit(self, node: Any) -> Any:
        if isinstance(node, ATOMS):
            return self._replacements.get(node, node)
        if not isinstance(node, Block):
            return map_children(node, self.visit)
        out = BlockBuilder(self.module)
        result = self.splice(node, out)
        return node.with_bindings(out.bindings, result)

    def splice(self, block: Block, out: BlockBuilder) -> Expr:
        for binding in block.bindings:
            var, value = binding.var, self.simplified(binding, out)
            if isinstance(value, self.copied) and self.module.type_of(value) is var.type:
                self._replace(binding, value)
                continue
            if isinstance(value, Tuple) and tuple(map(self.module.type_of, value.fields)) == var.type.parts:
                self.tuples[var] = value
            if binding.flow is Flow.LOCAL:
                self._locals[var] = out.bindings, len(out.bindings)
            out.bindings.append(binding if value is binding.value else replace(binding, value=value))
        return self.visit(block.result)

    def simplified(self, binding: Binding, out: BlockBuilder) -> Expr:
        value = self.visit(binding.value)
        if isinstance(value, Projection) and value.value in self.tuples:
            field = self.tuples[value.value].fields[value.index]
            return field if isinstance(field, self.copied) else value
        return value

    def _replace(self, copy: Binding, original: Expr) -> None:
        """The original takes over from its copy the duty to outlive a dataflow block."""
        self._replacements[copy.var] = original
        if copy.flow is not Flow.LOCAL and original in self._locals:
            bindings, position = self._locals.pop(original)
            bindings[position] = replace(bindings[position], flow=Flow.OUTPUT)
