"""Put the bodies of Relax's private functions in the places of their calls, unless they recurse."""

from __future__ import annotations

from dataclasses import replace

from pyrsistent import pmap, pvector

from ...ir.expr import BRANCHING, Binding, Block, Call, Expr, Flow, Function, Global, MatchCast, Var, tail_binding
from ...ir.module import Module
from ...ir.relations import Fit, fit, symbol_values, with_values
from ...ir.traversal import map_blocks, reachable
from ..machinery.call_graph import is_recursive, recursive_groups
from ..machinery.dedup import fresh_copy, with_own_symbols
from ..machinery.relax_rules import impurity


def inline_private_functions(module: Module) -> Module:
    inlined: dict[str, Function] = {}

    def rewrite(block: Block) -> Block:
        bindings = [each for binding in block.bindings for each in _expanded(binding, inlined, module)]
        return replace(block, bindings=pvector(bindings))

    for group in recursive_groups(module):
        module = module.with_functions({name: map_blocks(module.functions[name], rewrite) for name in group})
        function = module.functions[group[0]]
        if function.is_private and not is_recursive(group, module) and not function.attrs.get("relax.force_pure"):
            inlined[group[0]] = function
    return replace(module, functions=pmap(reachable(module.functions.keys() - inlined.keys(), module.functions)))


def _expanded(binding: Binding, inlined: dict[str, Function], module: Module) -> list[Binding]:
    call = binding.value
    if not (isinstance(call, Call) and isinstance(call.callee, Global) and call.callee.name in inlined):
        return [binding]
    callee, in_dataflow = with_own_symbols(inlined[call.callee.name]), binding.flow is not Flow.ORDINARY
    if in_dataflow and any(
        isinstance(each.value, BRANCHING) or impurity(each.value, module) for each in callee.body.bindings
    ):
        return [binding]
    bindings, result = _instance(callee, list(call.args), module)
    if (last := tail_binding(Block(pvector(bindings), result))) and not isinstance(last.value, Function):
        result = bindings.pop().value
    flowing = [replace(each, flow=Flow.LOCAL) if in_dataflow else each for each in bindings]
    if last and last.flow is not Flow.ORDINARY and not in_dataflow and not isinstance(last.value, Function):
        return [*flowing, replace(binding, value=result, flow=Flow.OUTPUT)]  # it may read the block's own variables
    return [*flowing, replace(binding, value=result)]


def _instance(callee: Function, args: list[Expr], module: Module) -> tuple[list[Binding], Expr]:
    """The checks that the call would make become casts."""
    types = [module.type_of(arg) for arg in args]
    sizes = {symbol: size for symbol, size in symbol_values(callee.type.params, types).items() if size is not None}
    bindings, values = [], {}

    def checked(value: Expr, declared: Var) -> Expr:
        if fit(module.type_of(value), wanted := with_values(declared.type, sizes)) == Fit.ALWAYS:
            return value
        cast = MatchCast(value, wanted, span=declared.span)
        bindings.append(Binding(replace(declared, type=wanted), cast, span=declared.span))
        return bindings[-1].var

    for param, arg in zip(callee.params, args, strict=True):
        values[param] = checked(arg, param)
    body = fresh_copy(callee.body, values, lambda type: with_values(type, sizes))
    bindings += body.bindings
    return bindings, checked(body.result, Var("", callee.result_type, span=callee.span))
