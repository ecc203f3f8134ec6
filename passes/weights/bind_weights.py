"""Copy a function for the constant weights that a call gives it, alone or in tuples, so that they can be packed.

A recursive call that passes them on then gives the same constants, and so reaches the same copy.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...base.ordering import reached
from ...ir.expr import Apply, Binding, Call, Constant, Expr, Function, Node, Projection, Tuple, Var, global_called
from ...ir.module import Module
from ...ir.traversal import children, map_children, map_nodes, nodes_in, walk
from ..machinery.builder import BlockBuilder
from ..machinery.dedup import fresh_copy
from ..machinery.forms import LOWERED, compiler_pass
from ..optimising.fold_constants import propagate_constants, with_constants_propagated

_LEAST_ELEMENTS = 1024
_MAX_COPIES = 8  # of one function


@compiler_pass(needs=LOWERED)
def bind_weights(module: Module) -> Module:
    if not (weights := _weight_parameters(module)):
        return module
    module = propagate_constants(module)  # a bound parameter is still a variable
    binder = _Binder(module, weights)
    done = {name: binder.redirected(function) for name, function in module.sorted_functions()}
    while binder.waiting:
        name, function = binder.waiting.pop()
        done[name] = binder.redirected(function)
    return module.with_functions(done)


def _weight_parameters(module: Module) -> set[Node]:
    """Those that are or hold the weight of a product, here or in a function that they are passed on to."""
    waiting: list[Node] = []
    sources: dict[Node, list[Node]] = {}
    for node in walk(module, with_variables=False):
        if isinstance(node, Apply) and (node.operator.has_weight or node.operator.is_composed):
            waiting += node.args[1:2]
        elif isinstance(node, Binding) and _passes_on(node.value):
            sources[node.var] = children(node.value)
        elif isinstance(node, Call) and (callee := module.functions.get(global_called(node))):
            for param, arg in zip(callee.params, node.args, strict=False):
                sources.setdefault(param, []).append(arg)
    return set(reached(waiting, lambda atom: sources.get(atom, []))) & sources.keys()


def _passes_on(value: Expr) -> bool:
    return (
        value.operator.name == "transpose" if isinstance(value, Apply) else isinstance(value, Var | Tuple | Projection)
    )


class _Binder:
    def __init__(self, module: Module, weights: set[Node]) -> None:
        self.waiting: list[tuple[str, Function]] = []
        self._module, self._weights = module, weights
        self._names = module.name_supply()
        self._copies: dict[tuple[Any, ...], str] = {}
        self._counts: Counter[str] = Counter()
        self._tuples: dict[Expr, Tuple] = {}  # those that hold only constants, and tuples like them

    def redirected(self, function: Function) -> Function:
        for binding in nodes_in(function, Binding):
            if not isinstance(value := binding.value, Tuple) or not all(map(self._is_known, value.fields)):
                continue
            if binding.var.type is self._module.type_of(value):
                self._tuples[binding.var] = value
        return map_nodes(function, Call, self._redirected_call)

    def _redirected_call(self, call: Call) -> Call:
        if (callee := self._module.functions.get(name := global_called(call))) is None:
            return call
        pairs = list(zip(callee.params, call.args, strict=False))
        bound = {param: arg for param, arg in pairs if self._is_weight(param, arg)}
        key = name, *[(param, *map(id, self._arrays(arg))) for param, arg in bound.items()]
        if not bound or (key not in self._copies and self._counts[name] >= _MAX_COPIES):
            return call
        if key not in self._copies:
            self._counts[name] += 1
            self._copies[key] = self._names.fresh(f"{name}_bound")
            self.waiting.append((self._copies[key], self._copy_with(callee, bound)))
        args = pvector([arg for param, arg in pairs if param not in bound])
        return replace(call, callee=replace(call.callee, name=self._copies[key]), args=args)

    def _copy_with(self, callee: Function, bound: dict[Var, Expr]) -> Function:
        out = BlockBuilder(self._module)

        def rebuilt(atom: Expr) -> Expr:
            return out.emit(map_children(self._tuples[atom], rebuilt)) if atom in self._tuples else atom

        for param, arg in bound.items():
            out.bind(param, rebuilt(arg))
        params, attrs = pvector([each for each in callee.params if each not in bound]), callee.attrs
        body = callee.body.preceded_by(out.bindings)
        copy = self._module.as_helper(replace(callee, params=params, body=body, attrs=attrs.discard("global_symbol")))
        return with_constants_propagated(fresh_copy(copy), self._module)

    def _is_known(self, atom: Expr) -> bool:
        return isinstance(atom, Constant) or atom in self._tuples

    def _arrays(self, known: Expr) -> list[np.ndarray]:
        if isinstance(known, Constant):
            return [known.value]
        return [array for field in self._tuples[known].fields for array in self._arrays(field)]

    def _is_weight(self, param: Var, arg: Expr) -> bool:
        if param not in self._weights or not self._is_known(arg) or param.type is not self._module.type_of(arg):
            return False
        return any(array.size >= _LEAST_ELEMENTS for array in self._arrays(arg))
