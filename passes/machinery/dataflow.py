"""Say which bindings of a Relax function stand in dataflow blocks, and which of those outlive theirs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from ...ir.expr import BRANCHING, Binding, Block, Flow, Function
from ...ir.module import Module
from ...ir.traversal import FreeVariables, map_blocks
from .relax_rules import impurity

RunTest = Callable[[Sequence[Binding], Block], bool]


def beside(binding: Binding, temporaries: Iterable[Binding]) -> list[Binding]:
    """They join its dataflow block, if it has one."""
    return [_with_flow(each, Flow.ORDINARY if binding.flow is Flow.ORDINARY else Flow.LOCAL) for each in temporaries]


def with_sound_dataflow(function: Function) -> Function:
    """After a rewrite: a branch leaves its dataflow block, and what is read after its block becomes an output."""
    return _regrouped(function, lambda binding: binding.flow is not Flow.ORDINARY, lambda run, block: True)


def with_pure_runs_as_dataflow(function: Function, module: Module, is_wanted: RunTest) -> Function:
    """`is_wanted` is shown each run from its last binding. One that it declines stays as it is."""
    return _regrouped(function, lambda binding: not impurity(binding.value, module), is_wanted)


def without_dataflow(function: Function) -> Function:
    return _regrouped(function, lambda binding: False, lambda run, block: False)


def _with_flow(binding: Binding, flow: Flow) -> Binding:
    return binding if binding.flow is flow else replace(binding, flow=flow)


def _regrouped(function: Function, may_flow: Callable[[Binding], bool], is_wanted: RunTest) -> Function:
    free = FreeVariables()

    def flows(binding: Binding) -> bool:
        return may_flow(binding) and not isinstance(binding.value, BRANCHING)

    def regroup(block: Block) -> Block:
        if not any(flows(each) or each.flow is not Flow.ORDINARY for each in block.bindings):
            return block
        needed_later, bindings = set(free.of(block.result)), list[Binding]()
        for is_flowing, members in groupby(reversed(block.bindings), flows):
            run = list(members)
            if not is_flowing:
                run = [_with_flow(each, Flow.ORDINARY) for each in run]
            elif is_wanted(run, block):
                run = [_with_flow(each, Flow.OUTPUT if each.var in needed_later else Flow.LOCAL) for each in run]
            needed_later.update(var for each in run for var in free.of(each.value))
            bindings += run
        return block.with_bindings(bindings[::-1])

    return map_blocks(function, regroup)
