"""The small passes of an export: purity and dataflow blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..ir import expr
from ..ir.expr import Binding, Block, Function
from ..ir.module import Module
from ..ir.traversal import map_children, walk
from ..passes.machinery.dataflow import with_pure_runs_as_dataflow
from ..passes.machinery.relax_rules import impurity
from ..passes.type_rules.kernel_calls import overwritten_kinds


def infer_purity(module: Module) -> Module:
    """Mark only those functions impure that are: those that reach an effect, perhaps through any impure closure."""
    nodes = {name: list(walk(function)) for name, function in module.functions.items()}
    targets = {
        getattr(node.function, "name", "")
        for each in nodes.values()
        for node in each
        if isinstance(node, expr.MakeClosure)
    }
    impure: set[str] = set()

    def has_effect(node: Any) -> bool:
        if isinstance(node, expr.InvokeClosure):
            return not node.is_pure and bool(impure & targets)
        return (
            getattr(node.callee, "name", "") in impure if isinstance(node, expr.Call) else bool(impurity(node, module))
        )

    candidates = [name for name, function in module.functions.items() if not function.attrs.get("relax.force_pure")]
    while found := [name for name in candidates if name not in impure and any(map(has_effect, nodes[name]))]:
        impure.update(found)

    def marked(node: Any) -> Any:
        if isinstance(node, expr.InvokeClosure):
            return replace(node, is_pure=not has_effect(node))
        return node if isinstance(node, expr.ATOMS) else map_children(node, marked)

    return module.with_functions(
        {name: replace(marked(f), is_pure=name not in impure) for name, f in module.functions.items()}
    )


def form_dataflow(module: Module) -> Module:
    """Put each run of pure bindings that applies an operator into a dataflow block, where TVM's passes work.

    Not if a kernel writes in place: there TVM makes views, through which the write would show.
    """

    def with_dataflow(function: Function) -> Function:
        def is_worth_it(run: Sequence[Binding], block: Block) -> bool:
            operators = [each for each in run if isinstance(each.value, expr.Apply | expr.CallKernel)]
            return len(operators) >= (1 if block is function.body and len(run) == len(block.bindings) else 2)

        return with_pure_runs_as_dataflow(function, module, is_worth_it)

    return module if overwritten_kinds(module) else module.map_functions(with_dataflow)
