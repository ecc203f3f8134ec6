"""Find the functions whose calls could exhaust TVM's stack. It takes a module whose closures are explicit."""

from __future__ import annotations

from collections.abc import Mapping

from ..base.ordering import strong_components
from ..ir import expr
from ..ir.module import Module
from ..ir.traversal import walk

Callee = str | int  # a function by its name, or any closure by how many arguments it takes
CallGraph = Mapping[Callee, list[Callee]]

_MAX_NESTED_CALLS = 300  # each takes about 4 KB of C stack
_CALLS_OF_A_LOOP = 10  # that `run_steps` usually nests


def call_graph(module: Module) -> CallGraph:
    """A call of a closure may reach every function of which a closure with as many parameters is made."""
    graph: dict[Callee, list[Callee]] = {name: [] for name, _ in module.sorted_functions()}
    for name, function in module.sorted_functions():
        for node in walk(function):
            if isinstance(node, expr.Call):
                graph[name].append(name_of(node.callee))
            elif isinstance(node, expr.InvokeClosure):
                graph[name].append(len(node.args))
                graph.setdefault(len(node.args), [])
            elif isinstance(node, expr.MakeClosure):
                graph.setdefault(arity(node, module), []).append(name_of(node.function))
    return graph


def name_of(callee: expr.Expr) -> str:
    assert isinstance(callee, expr.Global)
    return callee.name


def arity(closure: expr.MakeClosure, module: Module) -> int:
    return len(module.functions[name_of(closure.function)].params) - len(closure.captured)


def deep_groups(graph: CallGraph) -> list[list[Callee]]:
    """Each cycle of calls, and as one further group all that stands above too long a chain of them."""
    groups: list[list[Callee]] = []
    too_high: list[Callee] = []
    heights: dict[Callee, int] = {}
    for group in strong_components(graph):
        is_cycle = len(group) > 1 or group[0] in graph[group[0]]
        below = max([heights.get(callee, 0) for member in group for callee in graph[member]], default=0)
        heights |= dict.fromkeys(group, height := below + (_CALLS_OF_A_LOOP if is_cycle else 1))
        if height > _MAX_NESTED_CALLS:
            too_high += group
        elif is_cycle:
            groups.append(group)
    return groups + [too_high] * bool(too_high)
