"""Remove Relax's bindings that only give a variable another name."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...ir.expr import Binding, Block, Expr, Flow, Function, Projection, Tuple, Var
from ...ir.module import Module
from ...ir.traversal import map_blocks, map_children


def drop_copies(module: Module) -> Module:
    return module.map_functions(without_copies)


def without_copies(function: Function) -> Function:
    return map_blocks(function, _block)


def _block(block: Block) -> Block:
    """A variable takes over from its copy the duty to outlive a dataflow block."""
    originals: dict[Var, Var] = {}
    kept: dict[Var, Binding] = {}
    for binding in block.bindings:
        source = _source(binding.value, kept, originals)
        if not isinstance(source, Var) or source.type is not binding.var.type:
            kept[binding.var] = binding
            continue
        originals[binding.var] = source
        if binding.flow is not Flow.LOCAL and source in kept and kept[source].flow is Flow.LOCAL:
            kept[source] = replace(kept[source], flow=Flow.OUTPUT)
    if not originals:
        return block
    return _redirected(replace(block, bindings=pvector(kept.values())), originals)


def _source(value: Expr, kept: dict[Var, Binding], originals: dict[Var, Var]) -> Expr:
    if isinstance(value, Projection) and isinstance(value.value, Var):
        whole = kept.get(originals.get(value.value, value.value))
        value = whole.value.fields[value.index] if whole and isinstance(whole.value, Tuple) else value
    return originals.get(value, value) if isinstance(value, Var) else value


def _redirected(node: Any, originals: dict[Var, Var]) -> Any:
    if isinstance(node, Var):
        return originals.get(node, node)
    return map_children(node, lambda child: _redirected(child, originals))
