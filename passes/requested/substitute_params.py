"""Put values in the places of a Relax function's parameters, or of its symbols."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from pyrsistent import pvector

from ...base.errors import CompileError
from ...ir.expr import Expr, Function, Var
from ...ir.module import Module
from ...ir.relations import Fit, fit, meet, with_values
from ...ir.symbolic import Size, Symbol
from ...ir.types import Type
from ..checking.normalize_relax import Normalizer
from ..machinery.dedup import fresh_copy, with_sizes
from ..type_rules.derive_types import settled_sizes


def substitute_params(function: Function, values: Mapping[Var, Expr], module: Module) -> Function:
    """`values` are operands. The symbols that their types settle are replaced too."""
    sizes = settled_sizes(values, module, lambda name: f"the value for `{name}`")
    remaining = replace(function, params=pvector([param for param in function.params if param not in values]))
    return _sharpened(fresh_copy(remaining, values, lambda type: with_values(type, sizes)), module)


def substitute_symbols(function: Function, sizes: Mapping[Symbol, Size], module: Module) -> Function:
    return _sharpened(with_sizes(function, sizes), module)


def _sharpened(function: Function, module: Module) -> Function:
    with suppress(CompileError):  # a callee may be added later, and the module's checks report any other fault
        return _Sharpener(module).function(function)
    return function


class _Sharpener(Normalizer):
    """Adds to each variable's type what its value now shows."""

    def variable_type(self, var: Var, value: Expr) -> Type:
        declared = super().variable_type(var, value)
        if isinstance(value, Function) or fit(derived := self.type_of(value), declared) == Fit.NEVER:
            return declared  # a function may name its own variable
        return meet(declared, derived)
