"""Change a module in several places at once. The result may be ill typed: reading its text back will tell."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pyrsistent import pmap, pvector

from ..ir.expr import (
    ATOMS,
    Binding,
    Block,
    CallKernel,
    Clause,
    Expr,
    Flow,
    Function,
    If,
    Match,
    MatchCast,
    Node,
    Var,
)
from ..ir.graphs import bound_variables
from ..ir.module import Module
from ..ir.relations import with_values
from ..ir.traversal import FreeVariables, children, map_blocks, map_children, reachable
from ..ir.types import Type
from ..passes.machinery.liveness import live_bindings
from ..vm.executors.executor import own_functions
from .candidates import own_nodes


def with_nodes(module: Module, replacements: Mapping[Any, Node]) -> Module:
    """A variable is replaced where it is read. A binding's replacement is a block, whose result takes over its uses."""
    replaced = dict(replacements)

    def visit(node: Any) -> Any:
        if isinstance(node, Var):
            return replaced.get(node, node)
        node = replaced.get(node, node)
        if not isinstance(node, Block):
            return map_children(node, visit)
        bindings = [each for binding in node.bindings for each in expanded(binding)]
        return replace(node, bindings=pvector(bindings), result=visit(node.result))

    def expanded(binding: Binding) -> list[Binding]:
        if not isinstance(block := replaced.get(binding), Block):
            return [visit(binding)]
        block = visit(block)
        replaced[binding.var] = block.result
        return [each if binding.flow is Flow.ORDINARY else replace(each, flow=Flow.OUTPUT) for each in block.bindings]

    return module.with_functions({name: visit(function) for name, function in own_functions(module).items()})


def with_body(module: Module, entry: str, body: Block) -> Module:
    """The entry with a body of another type."""
    function = module.functions[entry]
    type = module.type_of(body.result)
    inner_symbols = type.symbols.difference(*[param.type.symbols for param in function.params])
    result_type = with_values(type, dict.fromkeys(inner_symbols))
    return module.with_functions({entry: replace(function, body=body, result_type=result_type)})


def variables_read(module: Module) -> set[Var]:
    return {node for node in own_nodes(module) if isinstance(node, Var)}


def _unread(module: Module) -> set[object]:
    """The variables that nothing reads, and the spans of their values, by which copies of them are known."""
    read = variables_read(module)
    unread = [node for node in own_nodes(module) if isinstance(node, Binding) and node.var not in read]
    return {mark for binding in unread for mark in (binding.var, binding.value.span) if mark}


def without_leftovers(edited: Module, before: Module, entry: str) -> Module:
    """Drop what only the removed code used. What was unused before stays, since the fault may be just there."""
    kept = _unread(before)
    edited = edited.with_functions({name: _swept(each, kept) for name, each in own_functions(edited).items()})
    roots = [entry, *(before.functions.keys() - reachable([entry], before.functions).keys())]
    edited = replace(edited, functions=pmap(reachable(roots, edited.functions)))
    idle = _kernels_called(before) - _kernels_called(edited)
    return replace(edited, kernels=pmap({name: each for name, each in edited.kernels.items() if name not in idle}))


def _swept(function: Function, kept: set[object]) -> Function:
    free = FreeVariables()

    def must_stay(binding: Binding, _: object) -> bool:
        return bool(kept & {binding.var, binding.value.span}) or _defines_symbols(binding.value)

    def rewrite(block: Block) -> Block:
        live = live_bindings(block.bindings, free.of(block.result), lambda binding: free.of(binding.value), must_stay)
        return replace(block, bindings=pvector(live))

    return map_blocks(function, rewrite)


def _defines_symbols(value: Expr) -> bool:
    return isinstance(value, MatchCast) and bool(value.type.symbols)


def _kernels_called(module: Module) -> set[str]:
    return {node.kernel for node in own_nodes(module) if isinstance(node, CallKernel)}


def nearest_of_same_type(function: Function) -> dict[Binding, Var]:
    """For each binding, the last variable of its type that it can see."""
    found: dict[Binding, Var] = {}
    waiting: list[tuple[Node, dict[Type, Var]]] = [(function, {})]
    while waiting:
        node, outer = waiting.pop()
        latest = outer | {var.type: var for var in _opened_by(node)}
        if not isinstance(node, Block):
            waiting += [(child, latest) for child in children(node) if not isinstance(child, ATOMS)]
            continue
        for binding in node.bindings:
            if binding.var.type in latest:
                found[binding] = latest[binding.var.type]
            if isinstance(binding.value, Function | If | Match):
                waiting.append((binding.value, dict(latest)))
            latest[binding.var.type] = binding.var
    return found


def _opened_by(node: Node) -> list[Var]:
    if isinstance(node, Clause):
        return bound_variables(node.pattern)
    return list(node.params) if isinstance(node, Function) else []
