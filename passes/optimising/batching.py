"""Choose the products that may wait for others of their weight, so that all run as one. `fuse` marks them."""

from __future__ import annotations

from functools import cached_property
from math import prod
from typing import Any

from pyrsistent import pvector

from ...base.ordering import strong_components
from ...ir.dtypes import BYTES
from ...ir.expr import Apply, Binding, Block, Call, Function, Global, Var, tail_values
from ...ir.module import Module
from ...ir.operator import Operator
from ...ir.traversal import children, nodes_in
from ...ir.types import TensorType
from ...ops.registry import RELAY_OPERATORS
from ..machinery.flows import Flows

LEAST_WEIGHT_BYTES = 32 << 10  # a smaller one stays in the nearest cache, and waiting would cost more than it saves
BATCHED_DTYPES = ("float32", "float64")
_MOST_STATIC_ROWS = 8
_CLOSURE = ""  # among the names of functions: any closure


def batched_products(module: Module) -> dict[Var, Apply]:
    """For the result of each, the test of whether it waits. Kernels that overwrite could not keep their order."""
    if module.overwritten or not any(_test_for(binding, module) for binding in nodes_in(module, Binding)):
        return {}
    calls = CallGraph(module)
    tests = [(name, binding.var, _test_for(binding, module)) for name, binding in calls.bindings]
    return {var: test for name, var, test in tests if test and calls.repeats_freely(name, var)}


def _test_for(binding: Binding, module: Module) -> Apply | None:
    if not isinstance(apply := binding.value, Apply) or (at := _rows_operand(apply, binding.var, module)) is None:
        return None
    test = RELAY_OPERATORS["vm.may_wait"](least_bytes=LEAST_WEIGHT_BYTES)
    return Apply(test, pvector([apply.args[at], apply.args[1 - at]]), span=apply.span)


def _rows_operand(apply: Apply, result: Var, module: Module) -> int | None:
    if type(apply.operator).batching is Operator.batching:
        return None
    types: list[Any] = [result.type, *map(module.type_of, apply.args)]
    if not all(isinstance(type, TensorType) and type.dtype == types[0].dtype in BATCHED_DTYPES for type in types):
        return None
    found = apply.operator.batching(*[len(type.shape) for type in types[1:]])
    if not found or len(set(apply.args)) < len(apply.args):
        return None
    leading, weight = types[1 + found.rows].shape[:-1], types[2 - found.rows]
    has_few_rows = leading == (None,) or (None not in leading and prod(leading) <= _MOST_STATIC_ROWS)
    is_large = None in weight.shape or prod(weight.shape) * BYTES[weight.dtype] >= LEAST_WEIGHT_BYTES
    return found.rows if has_few_rows and is_large else None


class CallGraph:
    """Its nodes are the names of global functions, the variables of local ones, and one for any closure."""

    def __init__(self, module: Module) -> None:
        self._module, self.functions = module, dict[Any, Function](module.functions)
        self.callees: dict[Any, list[Any]] = {_CLOSURE: [], **{name: [] for name in module.functions}}
        self.bindings: list[tuple[Any, Binding]] = []  # each with its function
        for name, function in module.functions.items():
            self._visit(name, function.body)
        self.groups = strong_components(self.callees)  # callees first

    def _callee(self, node: Any) -> Any:
        key = node.name if isinstance(node, Global) else node
        return key if key in self.functions else _CLOSURE

    def _visit(self, owner: Any, body: Block) -> None:
        waiting: list[tuple[Any, Any]] = [(owner, body)]
        while waiting:
            name, node = waiting.pop()
            parts = node.args if isinstance(node, Call) else children(node)
            if isinstance(node, Binding) and isinstance(node.value, Function):
                name, parts = node.var, [node.value.body]
                self.functions[name], self.callees[name] = node.value, []
            elif isinstance(node, Binding):
                self.bindings.append((name, node))
            elif isinstance(node, Call):
                self.callees[name].append(self._callee(node.callee))
            elif (escaped := self._callee(node)) is not _CLOSURE:
                self.callees[_CLOSURE].append(escaped)
            waiting += [(name, part) for part in reversed(parts)]

    def is_cycle(self, group: list[Any]) -> bool:
        return len(group) > 1 or group[0] in self.callees[group[0]]

    def _is_one_loop(self, group: list[Any]) -> bool:
        """Whether each call of it makes at most one more."""
        if len(group) > 1 or group == [_CLOSURE]:
            return False
        tails = [
            x
            for x in tail_values(self.functions[group[0]].body)
            if isinstance(x, Call) and self._callee(x.callee) == group[0]
        ]
        return self.callees[group[0]].count(group[0]) in (1, len(tails))

    @cached_property
    def _nesting(self) -> dict[Any, int]:
        """How many loops a function runs within. A recursion that branches counts twice."""
        found = dict.fromkeys(self.callees, 0)
        for group in reversed(self.groups):
            own = 0 if not self.is_cycle(group) else 1 if self._is_one_loop(group) else 2
            depth = own + max(found[name] for name in group)
            for name in {*group, *[callee for each in group for callee in self.callees[each]]}:
                found[name] = max(found[name], depth)
        return found

    @cached_property
    def _chained(self) -> set[Any]:
        """The values that lead to their own next ones. References are left out, as they would blur too much."""
        feeds = Flows(self._module, lambda _: True, follows_references=False).feeds
        edges = {leaf: feeds.get(leaf, []) for leaf in [*feeds, *[late for each in feeds.values() for late in each]]}
        return {owner for group in strong_components(edges) if len(group) > 1 for owner, _ in group}

    def repeats_freely(self, name: Any, var: Var) -> bool:
        """Whether the function may compute this value twice, with neither waiting for the other."""
        return self._nesting[name] > 1 or (self._nesting[name] == 1 and var not in self._chained)
