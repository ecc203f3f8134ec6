"""Write the operators that TVM has only as Python functions the way those do, so that patterns made for TVM match."""

from __future__ import annotations

from dataclasses import replace

from ...ir.expr import Apply, Binding, Function
from ...ir.module import Module
from ...ir.traversal import map_nodes
from ...ops.calls.relax_calls import bind_call
from ...ops.usage import Usage
from ..checking.normalize_relax import Normalizer


def spelt_out(function: Function, module: Module) -> Function:
    def in_full(binding: Binding) -> Binding:
        if not isinstance(apply := binding.value, Apply):
            return binding
        made = apply.operator.spelt_out(Usage(apply, binding.var.type, module, bind_call), *apply.args)
        return replace(binding, value=made) if made else binding

    nested = map_nodes(function, Binding, in_full)
    return function if nested is function else Normalizer(module).function(nested)
