"""Make Relax's batch normalisation use its moving statistics instead of the batch's own."""

from __future__ import annotations

from dataclasses import replace

from ...ir.expr import Apply
from ...ir.module import Module
from ...ir.traversal import map_nodes
from ..machinery.rewriting import with_attributes


def inference_mode(module: Module, name: str | None = None) -> Module:
    """For the function of this name, or else for all."""
    if name is not None:
        module.require_relax_function(name)
    chosen = module.functions if name is None else [name]
    return module.with_functions({each: map_nodes(module.functions[each], Apply, _for_inference) for each in chosen})


def _for_inference(apply: Apply) -> Apply:
    if not getattr(apply.operator, "training", False):
        return apply
    return replace(apply, operator=with_attributes(apply.operator, training=False))
