"""What the passes that replace single operators share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...ir.expr import Apply, Binding, Block, Expr, Var
from ...ir.module import Module
from ...ir.operator import Operator
from ...ir.traversal import map_blocks, walk
from ...ir.types import TensorType, Type
from .builder import BlockBuilder


def applies(module: Module, wanted: Callable[[Apply], bool]) -> bool:
    functions = module.functions.values()
    return any(isinstance(node, Apply) and wanted(node) for function in functions for node in walk(function))


def map_bindings(module: Module, rewrite: Callable[[Binding, BlockBuilder], Expr | None]) -> Module:
    """`rewrite` may emit bindings, and gives the variable's new value or None."""

    def rewritten(block: Block) -> Block:
        out = BlockBuilder(module)
        for binding in block.bindings:
            out.flow = binding.flow
            value = rewrite(binding, out)
            out.bindings.append(binding if value is None else replace(binding, value=value))
        return out.finish(block.result, block.span)

    return module.map_functions(lambda function: map_blocks(function, rewritten))


def emit_like(origin: Expr, operator: Operator, args: list[Expr], type: Type, out: BlockBuilder) -> Var:
    return out.emit(Apply(operator, pvector(args), span=origin.span), type)


def with_attributes(operator: Operator, **changes: Any) -> Any:
    return type(operator)(**operator.attributes | changes)


def known_tensor_type(atom: Expr, module: Module) -> TensorType | None:
    """If its rank and its dtype are known."""
    type = module.type_of(atom)
    return type if isinstance(type, TensorType) and not type.is_open else None
