"""Make Relax's batch normalisation use its moving statistics instead of the batch's own."""

from __future__ import annotations

from dataclasses import replace

from pyrsistent import pvector

from ...ir.expr import Apply, Binding, Block
from ...ir.module import Module
from ...ir.traversal import map_blocks
from ..machinery.rewriting import with_attributes


def inference_mode(module: Module, name: str | None = None) -> Module:
    """For the function of this name, or else for all."""
    if name is not None:
        module.require_relax_function(name)
    chosen = module.functions if name is None else [name]
    return module.with_functions({each: map_blocks(module.functions[each], _block) for each in chosen})


def _block(block: Block) -> Block:
    return replace(block, bindings=pvector([_binding(binding) for binding in block.bindings]))


def _binding(binding: Binding) -> Binding:
    if not isinstance(value := binding.value, Apply) or not getattr(value.operator, "training", False):
        return binding
    return replace(binding, value=replace(value, operator=with_attributes(value.operator, training=False)))
