"""Put the bindings of Relax's dataflow blocks in a chosen order of their graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...base.ordering import dependencies_first
from ...ir.expr import Binding, Block, Flow
from ...ir.module import Module
from ...ir.traversal import FreeVariables, map_blocks
from ..composites.binding_graph import Barriers, BindingGraph

_Edges = Mapping[int, Sequence[int]]


def sort_bindings(module: Module, is_depth_first: bool, starts_at_inputs: bool) -> Module:
    barriers, free = Barriers(module), FreeVariables()

    def in_order(stretch: Sequence[Binding]) -> list[Binding]:
        inputs = dict(enumerate(BindingGraph(stretch, (), free).inputs))
        users = {at: list[int]() for at in inputs}
        for at, sources in inputs.items():
            for source in sources:
                users[source].append(at)
        if starts_at_inputs:
            order = _as_they_become_ready(inputs, users, is_depth_first)
        elif is_depth_first:
            order = dependencies_first([at for at in inputs if not users[at]], inputs)
        else:
            order = _as_they_become_ready(users, {at: each[::-1] for at, each in inputs.items()}, False)[::-1]
        return [stretch[at] for at in order]

    def sorted_block(block: Block) -> Block:
        runs = [run if run[0].flow is Flow.ORDINARY else in_order(run) for run in barriers.stretches(block.bindings)]
        return block.with_bindings([binding for run in runs for binding in run])

    return module.map_functions(lambda function: map_blocks(function, sorted_block))


def _as_they_become_ready(before: _Edges, after: _Edges, is_depth_first: bool) -> list[int]:
    lacking = {at: len(earlier) for at, earlier in before.items()}
    ready, order = [at for at, count in lacking.items() if not count], []
    while ready:
        order.append(at := ready.pop(0))
        newly = []
        for later in after[at]:
            lacking[later] -= 1
            newly += [] if lacking[later] else [later]
        ready = newly + ready if is_depth_first else ready + newly
    return order
