"""Bind tensors to parameters by name, as constants."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from pyrsistent import pvector

from ..ir.dtypes import NAMES
from ..ir.errors import CompileError, nearest
from ..ir.expr import Binding, Constant, Function, Var, constant
from ..ir.module import Module
from ..ir.traversal import globals_used
from .unification import MismatchError, Solver


def bind_params(module: Module, entry: str, params: Mapping[str, np.ndarray], origin: str) -> Module:
    """Runs before type inference, so that a weight gives its type to a parameter that has none."""
    function = module.functions[entry]
    by_name = {param.name: param for param in function.params}
    if any(entry in globals_used(caller) for caller in module.functions.values()):
        raise CompileError(f"{origin} cannot be bound to `@{entry}`, which the program calls too", function.span)
    bindings = []
    for name in sorted(params):
        if name not in by_name:
            advice = nearest(name, by_name) or f"its parameters are {', '.join(by_name) or 'none'}"
            raise CompileError(f"{origin} holds `{name}`, which is no parameter of `@{entry}`", function.span, advice)
        bindings.append(Binding(by_name[name], _weight(by_name[name], params[name], origin), span=by_name[name].span))
    return module.with_functions({entry: _with_bindings(function, bindings)})


def _weight(param: Var, array: np.ndarray, origin: str) -> Constant:
    if array.dtype not in NAMES:
        raise CompileError(f"`{param.name}` in {origin} has the unsupported dtype {array.dtype}", param.span)
    weight = constant(array, param.span)
    try:
        Solver().unify(param.type, weight.type)
    except MismatchError:
        message = f"`{param.name}` in {origin} is {weight.type}, but the parameter is {param.type}"
        raise CompileError(message, param.span) from None
    return weight


def _with_bindings(function: Function, bindings: list[Binding]) -> Function:
    bound = {binding.var for binding in bindings}
    body = replace(function.body, bindings=pvector([*bindings, *function.body.bindings]))
    return replace(function, params=pvector(p for p in function.params if p not in bound), body=body)
