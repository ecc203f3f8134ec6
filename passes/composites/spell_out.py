"""Write the operators that TVM has only as Python functions the way those do, so that patterns made for TVM match."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...ir.expr import Apply, Block, Expr, Function
from ...ir.module import Module
from ...ir.relations import rank_of
from ...ir.traversal import map_blocks
from ...ops.calls.relax_calls import bind_call
from ...ops.registry import RELAX_OPERATORS
from ..checking.normalize_relax import Normalizer


def spelt_out(function: Function, module: Module) -> Function:
    def rewritten(block: Block) -> Block:
        values = [_in_full(binding.value, module) for binding in block.bindings]
        if not any(values):
            return block
        pairs = zip(block.bindings, values, strict=True)
        return replace(block, bindings=pvector([replace(old, value=new) if new else old for old, new in pairs]))

    nested = map_blocks(function, rewritten)
    return function if nested is function else Normalizer(module).function(nested)


def _in_full(value: Expr, module: Module) -> Expr | None:
    if not isinstance(value, Apply):
        return None

    def call(name: str, *args: Any, **named: Any) -> Expr:
        operator, operands = bind_call(name, args, named)
        return Apply(operator, pvector(operands), span=value.span)

    attributes = value.operator.attributes
    match value.operator.relax_name, list(value.args):
        case "linear", [data, weight, *bias]:
            product = call("matmul", data, call("permute_dims", weight), **attributes)
            return call("add", product, *bias) if bias else product
        case "nn.relu6", [x]:
            return call("clip", x, 0, 6)
        case "masked_fill", [x, mask, filler] if rank_of(module.type_of(filler)) == 0:
            return call("where", mask, call("full_like", x, filler), x)
        case "nn.attention", [_, _, _, _]:
            return replace(value, operator=RELAX_OPERATORS["nn.attention_bias"](**attributes))
    return None
