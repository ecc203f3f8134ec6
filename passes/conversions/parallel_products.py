"""Make one product, with the weights side by side, of several that read the same data."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from pyrsistent import pvector

from ...ir.expr import Apply, Binding, Block, Projection, Tuple
from ...ir.module import Module
from ...ir.traversal import FreeVariables, map_blocks
from ...ops.registry import RELAX_OPERATORS
from ..composites.binding_graph import Barriers, BindingGraph
from ..machinery.builder import BlockBuilder
from ..machinery.dataflow import beside, with_sound_dataflow
from .building import channels_of

GroupTest = Callable[[Sequence[Any]], bool]  # is shown the applications


def combine_parallel_products(module: Module, names: Sequence[str], is_wanted: GroupTest) -> Module:
    barriers = Barriers(module)

    def combined(block: Block) -> Block:
        bindings: list[Binding] = []
        for stretch in barriers.stretches(block.bindings):
            for group in _groups(stretch, module, names):
                is_combined = len(group) > 1 and is_wanted([each.value for each in group])
                bindings += _one_product(group, module) if is_combined else group
        is_same = len(bindings) == len(block.bindings)
        return block if is_same else replace(block, bindings=pvector(bindings))

    return module.map_functions(lambda function: with_sound_dataflow(map_blocks(function, combined)))


def _groups(stretch: Sequence[Binding], module: Module, names: Sequence[str]) -> list[list[Binding]]:
    graph, first = BindingGraph(stretch, (), FreeVariables()), dict[Hashable, int]()
    for position, binding in graph.visit():
        value = binding.value
        if isinstance(value, Apply) and value.operator.name in names and (key := _key(value, module)):
            earlier = first.setdefault(key, position)
            if earlier != position and not graph.feeds(graph.group(earlier), graph.inputs[position]):
                graph.join([earlier, position])
    return list(graph.groups_in_order().values())


def _without_sizes(apply: Apply) -> Any:
    kept = {name: value for name, value in apply.operator.attributes.items() if name not in ("channels", "units")}
    return type(apply.operator)(**kept)


def _key(apply: Apply, module: Module) -> Hashable:
    if (channels := channels_of(apply, module)) is None or channels.weight_in is None:
        return None
    weight = module.type_of(apply.args[1])
    sizes = list(weight.sizes)
    if not isinstance(sizes.pop(channels.weight_out), int) or None in sizes:
        return None
    return _without_sizes(apply), apply.args[0], weight.with_sizes(sizes)


def _one_product(group: Sequence[Binding], module: Module) -> list[Binding]:
    applications: list[Any] = [binding.value for binding in group]
    channels: Any = channels_of(first := applications[0], module)
    out, span, weights = BlockBuilder(module), first.span, [each.args[1] for each in applications]

    def call(operator: Any, *operands: Any) -> Any:
        return out.emit(Apply(operator, pvector(operands), span=span))

    listed = Tuple(pvector(weights), span=span)
    weight = call(RELAX_OPERATORS["concat"](axis=channels.weight_out), listed if module.is_relax else out.emit(listed))
    ends = tuple(accumulate(module.type_of(each).sizes[channels.weight_out] for each in weights[:-1]))  # type: ignore
    split = RELAX_OPERATORS["split" if module.is_relax else "relay.split"](
        indices_or_sections=ends, axis=channels.result
    )
    parts = call(split, call(_without_sizes(first), first.args[0], weight))
    fields = [replace(each, value=Projection(parts, at, span=each.span)) for at, each in enumerate(group)]
    return [*beside(group[0], out.bindings), *fields]
