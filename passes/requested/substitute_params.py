"""Put values in the places of a Relax function's parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from pyrsistent import pvector

from ...ir.expr import Expr, Function, Var
from ...ir.module import Module
from ...ir.relations import with_values
from ..machinery.dedup import fresh_copy
from ..type_rules.derive_types import settled_sizes


def substitute_params(function: Function, values: Mapping[Var, Expr], module: Module) -> Function:
    """`values` are operands. The symbols that their types settle are replaced too."""
    sizes = settled_sizes(values, module, lambda name: f"the value for `{name}`")
    remaining = replace(function, params=pvector([param for param in function.params if param not in values]))
    return fresh_copy(remaining, values, lambda type: with_values(type, sizes))
