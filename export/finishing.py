"""The small passes of an export: purity and dataflow blocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..ir import expr
from ..ir.expr import Binding, Block, Flow, Function, Var
from ..ir.module import Module
from ..ir.traversal import FreeVariables, map_blocks, map_children, walk
from ..passes.machinery.dataflow import with_pure_runs_as_dataflow, with_sound_dataflow
from ..passes.machinery.relax_rules import impurity
from ..passes.type_rules.kernel_calls import overwritten_kinds
from .sizes import formulas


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

        return _readable_by_tvm(with_pure_runs_as_dataflow(function, module, is_worth_it))

    return module if overwritten_kinds(module) else module.map_functions(with_dataflow)


def _readable_by_tvm(function: Function) -> Function:
    """Within a dataflow block, TVM's parser infers again the type of what reads one of its outputs.

    If it then spells a size otherwise, as `n + 1 + 2` for `n + 3`, it loses a variable. Where that could happen,
    the bindings that compute sizes leave their blocks.
    """
    free = FreeVariables()

    def computes_a_size(binding: Binding) -> bool:
        sizes = formulas([binding.var.type])
        return bool(sizes and sizes - formulas([var.type for var in free.of(binding.value)]))

    def is_at_risk(block: Block) -> bool:
        outputs: set[Var] = set()
        for binding in block.bindings:
            if binding.flow is Flow.ORDINARY:
                outputs.clear()
            elif computes_a_size(binding) and not outputs.isdisjoint(free.of(binding.value)):
                return True
            outputs.update([binding.var] if binding.flow is Flow.OUTPUT else [])
        return False

    def mended(block: Block) -> Block:
        if not is_at_risk(block):
            return block
        return block.with_bindings(
            [replace(each, flow=Flow.ORDINARY) if computes_a_size(each) else each for each in block.bindings]
        )

    return with_sound_dataflow(map_blocks(function, mended))
