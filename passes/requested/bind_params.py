"""Bind values to parameters by name. Their tensors become constants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...base.errors import CompileError, Span, nearest
from ...base.names import NameSupply
from ...ir.dtypes import TABLE
from ...ir.expr import Binding, Call, Constant, Expr, Function, Global, Var, as_block, constant
from ...ir.module import Module
from ...ir.traversal import globals_used, map_nodes
from ...ir.types import DataType, Hole
from ..machinery.builder import BlockBuilder
from ..machinery.dedup import with_sizes
from ..type_rules.derive_types import settled_sizes
from ..type_rules.unification import MismatchError, Solver
from .bound_values import Checker, ValueWriter, checked_weight


def bind_params(module: Module, entry: str, params: Mapping[str, Any], origin: str, checker: Checker) -> Module:
    """Takes normal form without inferred types, so that a weight gives its type to a parameter that has none."""
    if any(entry in globals_used(caller) for caller in module.functions.values()):
        module = _with_wrapper(module, entry)
    function, writer = module.functions[entry], ValueWriter(module, origin, checker)
    weights: dict[Var, Expr] = {}
    for param, value in matched_by_name(function.params, params, origin, entry, function.span).items():
        if _is_array(value) and not isinstance(param.type, DataType):
            weight = constant(weight_array(param, value, origin, checker), param.span)
            weights[param] = weight if module.is_relax else require_weight(param, weight, origin)
        else:
            weights[param] = writer.write(param, value)
    bindings = [*writer.out.bindings, *[Binding(param, weight, span=param.span) for param, weight in weights.items()]]
    unbound = pvector([param for param in function.params if param not in weights])
    bound = replace(function, params=unbound, body=function.body.preceded_by(bindings))
    if module.is_relax:
        bound = with_sizes(bound, settled_sizes(weights, module, lambda name: f"`{name}` in {origin}"))
    return module.with_functions({entry: bound})


def matched_by_name(
    declared: Sequence[Var], params: Mapping[str, Any], origin: str, entry: str, span: Span | None
) -> dict[Var, Any]:
    by_name, matched = {param.name: param for param in declared}, {}
    for name in sorted(params):
        # TVM's printer puts a `v` before a name that does not start with a letter.
        param = by_name.get(name) or (None if name[:1].isalpha() else by_name.get(f"v{name}"))
        if param is None or param in matched:
            advice = nearest(name, by_name) or f"its parameters are {', '.join(by_name) or 'none'}"
            raise CompileError(f"{origin} holds `{name}`, which is no parameter of `@{entry}`", span, advice)
        matched[param] = params[name]
    return matched


def _is_array(value: Any) -> bool:
    return type(value) is np.ndarray or isinstance(value, np.generic)


def weight_array(param: Var, value: Any, origin: str, checker: Checker) -> np.ndarray:
    """For a parameter that is a tensor. Python numbers and DLPack objects are read as they are in arguments."""
    array = np.asarray(value) if _is_array(value) else checked_weight(param, value, origin, checker)
    if array.dtype.name not in TABLE:
        raise CompileError(f"`{param.name}` in {origin} has the unsupported dtype {array.dtype}", param.span)
    return array.astype(array.dtype.name, copy=False)


def require_weight(param: Var, weight: Constant, origin: str) -> Constant:
    try:
        Solver().unify(param.type, weight.type)
    except MismatchError:
        message = f"`{param.name}` in {origin} is {weight.type}, but the parameter is {param.type}"
        raise CompileError(message, param.span) from None
    return weight


def _with_wrapper(module: Module, entry: str) -> Module:
    """The program's own calls still pass every argument, so they go to a copy that the entry calls too."""
    inner = NameSupply(module.functions).fresh(f"{entry}.unbound")

    def redirected(used: Global) -> Global:
        return replace(used, name=inner) if used.name == entry else used

    module = module.map_functions(lambda function: map_nodes(function, Global, redirected))
    function = module.functions[entry]
    params = pvector([replace(param) for param in function.params])
    call = Call(Global(inner), pvector(params), span=function.span)
    wrapper = Function(params, as_block(call), Hole(), function.type_params, span=function.span)
    if module.is_relax:
        body = BlockBuilder(module)
        wrapper = replace(
            function, params=params, body=body.finish(body.emit(call, function.result_type), function.span)
        )
        function = replace(function, is_private=True)
    return module.with_functions({entry: wrapper, inner: function})
