"""Copy a function for the constant weights that a call gives it, so that its products can have them packed.

A recursive call that passes them on then gives the same constants, and so reaches the same copy.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...base.names import NameSupply
from ...base.ordering import dependencies_first
from ...ir.expr import ATOMS, Apply, Binding, Call, Constant, Expr, Function, Global, Var
from ...ir.module import Module
from ...ir.traversal import map_children, walk
from ..machinery.dedup import fresh_copy
from ..machinery.forms import LOWERED, compiler_pass
from ..optimising.fold_constants import propagate_constants

_LEAST_ELEMENTS = 1024
_MAX_COPIES = 8  # of one function


@compiler_pass(needs=LOWERED)
def bind_weights(module: Module) -> Module:
    if module.overwritten or not (weights := _weight_parameters(module)):
        return module
    module = propagate_constants(module)  # a bound parameter is still a variable
    binder = _Binder(module, weights)
    done = {name: binder.visit(function) for name, function in module.sorted_functions()}
    while binder.waiting:
        name, function = binder.waiting.pop()
        done[name] = binder.visit(function)
    return module.with_functions(done)


def _weight_parameters(module: Module) -> set[Expr]:
    """Those that are the weight of a product, here or in a function that they are passed on to."""
    waiting: list[Expr] = []
    sources: dict[Expr, list[Expr]] = {}
    for node in (node for function in module.functions.values() for node in walk(function)):
        if isinstance(node, Apply) and node.operator.has_weight:
            waiting.append(node.args[1])
        elif isinstance(node, Binding) and isinstance(node.value, Apply) and node.value.operator.name == "transpose":
            sources[node.var] = list(node.value.args)
        elif isinstance(node, Call) and isinstance(node.callee, Global) and node.callee.name in module.functions:
            for param, arg in zip(module.functions[node.callee.name].params, node.args, strict=False):
                sources.setdefault(param, []).append(arg)
    return set(dependencies_first(waiting, defaultdict(list, sources))) & sources.keys()


class _Binder:
    def __init__(self, module: Module, weights: set[Expr]) -> None:
        self.waiting: list[tuple[str, Function]] = []
        self._module, self._weights = module, weights
        self._names = NameSupply([*module.functions, *module.kernels])
        self._copies: dict[tuple[Any, ...], str] = {}
        self._counts: Counter[str] = Counter()

    def visit(self, node: Any) -> Any:
        if isinstance(node, Call) and isinstance(node.callee, Global) and node.callee.name in self._module.functions:
            return self._call(node, node.callee.name)
        return node if isinstance(node, ATOMS) else map_children(node, self.visit)

    def _call(self, call: Call, name: str) -> Call:
        callee = self._module.functions[name]
        pairs = list(zip(callee.params, call.args, strict=False))
        bound: dict[Var, Any] = {param: arg for param, arg in pairs if self._is_weight(param, arg)}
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

    def _is_weight(self, param: Var, arg: Expr) -> bool:
        is_large = isinstance(arg, Constant) and arg.value.size >= _LEAST_ELEMENTS
        return is_large and param in self._weights and param.type is self._module.type_of(arg)
