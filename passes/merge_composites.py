"""Join connected calls of one backend's composite functions into a function for that backend."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..ir.expr import Call, Function, Var
from ..ir.limits import deep_recursion
from ..ir.module import Module
from .composites.binding_graph import BindingGraph
from .composites.group_bindings import (
    Attrs,
    Grouping,
    add_for_backend,
    as_local,
    backend_of,
    called_composite,
    is_grouped,
    without_unused_composites,
)
from .machinery.builder import BlockBuilder
from .machinery.forms import CHECKED, compiler_pass


@compiler_pass(needs=CHECKED)
def merge_composite_functions(module: Module) -> Module:
    if not module.is_relax:
        return module
    with deep_recursion():
        merging = _Merging(module)
        merging.rewrite([name for name, function in module.sorted_functions() if not is_grouped(function)])
        for stem in merging.merged.keys() - module.functions.keys():
            merging.out.remove(stem)
        return without_unused_composites(merging.out.module)


class _Merging(Grouping):
    def __init__(self, module: Module) -> None:
        super().__init__(module, lifts_constants=True)
        # A group is first added as it is, under a stem. So equal groups are found, and numbered as TVM numbers them.
        self.merged: dict[str, str] = {}

    def choose(self, graph: BindingGraph) -> Mapping[int, Attrs]:
        backends: dict[int, str] = {}  # by position
        for position, binding in graph.visit():
            if isinstance(value := binding.value, Var) and (source := graph.position.get(value, -1)) in backends:
                backends[position] = backends[source]
                graph.join([source, position])
            elif isinstance(value, Call) and (name := called_composite(value, self.module)):
                backends[position] = backend = backend_of(self.module.functions[name])
                args = [graph.position[arg] for arg in value.args if isinstance(arg, Var) and arg in graph.position]
                producers = [graph.group(arg) for arg in args if backends.get(arg) == backend]
                if joining := [group for group in producers if not _has_detour(graph, group, position)]:
                    graph.join([*joining, position])
        return {graph.group(position): {"Codegen": backend} for position, backend in backends.items()}

    def add(self, function: Function, hint: str) -> str:
        if (stem := self.out.add(function, hint)) not in self.merged:
            whole = self._with_composites_inside(function)
            self.merged[stem] = add_for_backend(self.out, whole, stem, function.attrs["Codegen"])
        return self.merged[stem]

    def _with_composites_inside(self, function: Function) -> Function:
        """Each is defined just before its first call."""
        out, local = BlockBuilder(self.module), dict[str, Var]()
        for binding in function.body.bindings:
            if isinstance(value := binding.value, Call) and (name := called_composite(value, self.module)):
                if name not in local:
                    composite = as_local(self.module.functions[name])
                    local[name] = out.bind(Var(name, composite.type, span=composite.span), composite)
                value = replace(value, callee=local[name])
            out.bind(binding.var, value)
        return replace(function, body=out.finish(function.body.result, function.body.span))


def _has_detour(graph: BindingGraph, group: int, position: int) -> bool:
    return graph.feeds(group, [each for each in graph.inputs[position] if graph.group(each) != group])
