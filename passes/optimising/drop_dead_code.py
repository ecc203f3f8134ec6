"""Remove the bindings that nothing reads and that can neither fail nor have an effect."""

from __future__ import annotations

from dataclasses import replace

from pyrsistent import pvector

from ...ir.expr import Block
from ...ir.module import Module
from ...ir.traversal import FreeVariables, map_blocks
from ..machinery.effects import Effects
from ..machinery.forms import CHECKED, compiler_pass


@compiler_pass(needs=CHECKED)
def drop_dead_code(module: Module) -> Module:
    effects, free = Effects(module), FreeVariables()

    def without_dead_bindings(block: Block) -> Block:
        live, kept = set(free.of(block.result)), []
        for binding in reversed(block.bindings):
            if binding.var in live or effects.is_observable(binding.value):
                live.update(free.of(binding.value))
                kept.append(binding)
        return block if len(kept) == len(block.bindings) else replace(block, bindings=pvector(reversed(kept)))

    return module.map_functions(lambda function: map_blocks(function, without_dead_bindings))
