"""Copy a function for the constant weights that a call gives it, so that its products can have them packed.

A recursive call that passes them on then gives the same constants, and so reaches the same copy.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...base.ordering import reached
from ...ir.expr import Apply, Binding, Call, Constant, Expr, Function, Var, global_called
from ...ir.module import Module
from ...ir.traversal import map_nodes, walk
from ..machinery.dedup import fresh_copy
from ..machinery.forms import LOWERED, compiler_pass
from ..optimising.fold_constants import propagate_constants

_LEAST_ELEMENTS = 1024
_MAX_COPIES = 8  # of one function


@compiler_pass(needs=LOWERED)
def bind_weights(module: Module) -> Module:
    if not (weights := _weight_parameters(module)):
        return module
    module = propagate_constants(module)  # a bound parameter is still a variable
    binder = _Binder(module, weights)
    done = {name: map_nodes(function, Call, binder.redirected) for name, function in module.sorted_functions()}
    while binder.waiting:
        name, function = binder.waiting.pop()
        done[name] = map_nodes(function, Call, binder.redirected)
    return module.with_functions(done)


def _weight_parameters(module: Module) -> set[Expr]:
    """Those that are the weight of a product, here or in a function that they are passed on to."""
    waiting: list[Expr] = []
    sources: dict[Expr, list[Expr]] = {}
    for node in walk(module):
        if isinstance(node, Apply) and node.operator.has_weight:
            waiting.append(node.args[1])
        elif isinstance(node, Binding) and isinstance(node.value, Apply) and node.value.operator.name == "transpose":
            sources[node.var] = list(node.value.args)
        elif isinstance(node, Call) and (callee := module.functions.get(global_called(node))):
            for param, arg in zip(callee.params, node.args, strict=False):
                sources.setdefault(param, []).append(arg)
    return set(reached(waiting, lambda atom: sources.get(atom, []))) & sources.keys()


class _Binder:
    def __init__(self, module: Module, weights: set[Expr]) -> None:
        self.waiting: list[tuple[str, Function]] = []
        self._module, self._weights = module, weights
        self._names = module.name_supply()
        self._copies: dict[tuple[Any, ...], str] = {}
        self._counts: Counter[str] = Counter()

    def redirected(self, call: Call) -> Call:
        if (callee := self._module.functions.get(name := global_called(call))) is None:
            return call
        pairs = list(zip(callee.params, call.args, strict=False))
        bound = {param: arg for param, arg in pairs if isinstance(arg, Constant) and self._is_weight(param, arg)}
        key = name, *[(param, id(arg.value)) for param, arg in bound.items()]
        if not bound or (key not in self._copies and self._counts[name] >= _MAX_COPIES):
            return call
        if key not in self._copies:
            self._counts[name] += 1
            self._copies[key] = self._names.fresh(f"{name}_bound")
            params = pvector([param for param in callee.params if param not in bound])
            copy = self._module.as_helper(replace(callee, params=params, attrs=callee.attrs.discard("global_symbol")))
            self.waiting.append((self._copies[key], fresh_copy(copy, bound)))
        args = pvector([arg for param, arg in pairs if param not in bound])
        return replace(call, callee=replace(call.callee, name=self._copies[key]), args=args)

    def _is_weight(self, param: Var, arg: Constant) -> bool:
        return arg.value.size >= _LEAST_ELEMENTS and param in self._weights and param.type is arg.type
