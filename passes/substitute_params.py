"""Put values in the places of a Relax function's parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from pyrsistent import pvector

from ..ir.expr import Expr, Function, Var
from ..ir.module import Module
from ..ir.relations import symbol_values, with_values
from .dedup import fresh_copy
from .derive_types import require_possible


def substitute_params(function: Function, values: Mapping[Var, Expr], module: Module) -> Function:
    """`values` are operands. The symbols that their types settle are replaced too."""
    types = [module.type_of(value) for value in values.values()]
    sizes = symbol_values([param.type for param in values], types)
    for param, type in zip(values, types, strict=True):
        require_possible(type, with_values(param.type, sizes), f"the value for `{param.name}`", param.span)
    remaining = replace(function, params=pvector([param for param in function.params if param not in values]))
    return fresh_copy(remaining, values, lambda type: with_values(type, sizes))
