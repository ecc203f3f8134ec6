"""Put a function's body in the place of a call. The passes that inline only choose the calls."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from ...base.errors import Span
from ...ir.expr import ATOMS, Binding, Block, Call, Expr, Flow, Function, MatchCast, Pattern, Tuple, Var, tail_binding
from ...ir.module import Module
from ...ir.relations import Fit, fit, free_symbols, standing_alone, symbol_values, with_values
from ...ir.symbolic import Symbol
from ...ir.traversal import map_blocks, map_children
from ...ir.types import TupleType, Type
from ..type_rules.derive_types import derived_type
from .dedup import fresh_copy, with_own_symbols


def map_calls(function: Function, expand: Callable[[Binding, Call], Sequence[Binding] | None]) -> Function:
    """`expand` gives the bindings that replace that of a call, or None."""

    def rewrite(block: Block) -> Block:
        parts = [(isinstance(each.value, Call) and expand(each, each.value)) or [each] for each in block.bindings]
        return block.with_bindings([each for part in parts for each in part])

    return map_blocks(function, rewrite)


def inlined(
    callee: Function, site: Binding, call: Call, retype: Callable[[Type], Type] | None = None, is_traced: bool = True
) -> list[Binding]:
    """For a call that checks nothing. With `is_traced`, a fault in the copy still lists the call."""
    copy = fresh_copy(callee, retype=retype)
    body = _inlined_at(call.span, copy.body) if call.span and is_traced else copy.body
    passed = [Binding(param, arg, span=arg.span) for param, arg in zip(copy.params, call.args, strict=True)]
    last = tail_binding(body)
    return _ending_in(site, [*passed, *body.bindings], body.result, bool(last and last.var.type is site.var.type))


def keeps_tail_calls(callee: Function, site: Binding, retype: Callable[[Type], Type] = lambda type: type) -> bool:
    """Where the types differ, a renaming would follow the callee's last value."""
    return not (last := tail_binding(callee.body)) or retype(last.var.type) is site.var.type


def inlined_with_checks(callee: Function, site: Binding, call: Call, module: Module) -> list[Binding]:
    """For Relax before it is lowered. The checks that the call would make become casts."""
    callee, bindings = with_own_symbols(callee), list[Binding]()
    found = symbol_values(callee.type.params, [module.type_of(arg) for arg in call.args])
    sizes = {symbol: size for symbol, size in found.items() if size is not None}

    def checked(value: Expr, declared: Var) -> Expr:
        if fit(module.type_of(value), wanted := with_values(declared.type, sizes)) == Fit.ALWAYS:
            return value
        cast = MatchCast(value, wanted, span=declared.span)
        bindings.append(Binding(replace(declared, type=wanted), cast, span=declared.span))
        return bindings[-1].var

    if _needs_a_later_symbol(callee.type.params, sizes):
        # One cast of all the arguments defines its symbols before it compares any size.
        checked(Tuple(call.args, span=call.span), Var("", TupleType(callee.type.params), span=callee.span))
    values = {param: checked(arg, param) for param, arg in zip(callee.params, call.args, strict=True)}
    body = fresh_copy(callee.body, values, lambda type: with_values(type, sizes))
    bindings += body.bindings
    result = checked(body.result, Var("", callee.result_type, span=callee.span))
    return _ending_in(site, bindings, result, not bindings or _may_take_over(site, bindings[-1], module))


def _needs_a_later_symbol(params: Sequence[Type], known: Collection[Symbol]) -> bool:
    return any(free_symbols(type).difference(known, standing_alone(params[: at + 1])) for at, type in enumerate(params))


def _may_take_over(site: Binding, last: Binding, module: Module) -> bool:
    """An annotation that says more than its value's type is a check, which the call's variable must then make."""
    return Fit.ALWAYS in (fit(site.var.type, last.var.type), fit(derived_type(last.value, module), last.var.type))


def _ending_in(site: Binding, bindings: list[Binding], result: Expr, may_merge: bool) -> list[Binding]:
    """The call's variable takes the last value itself where it can, so that a tail call stays one."""
    flow, last = site.flow, bindings[-1] if bindings else None
    if may_merge and last and last.var is result and not isinstance(last.value, Function):
        bindings, result = bindings[:-1], last.value
        if flow is Flow.ORDINARY and last.flow is not Flow.ORDINARY:
            flow = Flow.OUTPUT  # it may read the dataflow block's own variables
    if site.flow is not Flow.ORDINARY:
        bindings = [replace(each, flow=Flow.LOCAL) for each in bindings]
    return [*bindings, replace(site, value=result, flow=flow)]


def _inlined_at(call: Span, node: Any) -> Any:
    """A function within runs only later, for other callers."""
    if isinstance(node, (*ATOMS, Function, Pattern)):
        return node
    node = map_children(node, lambda child: _inlined_at(call, child))
    if not node.span or not isinstance(node, Expr):
        return node
    return replace(node, span=replace(node.span, inlined_at=(*node.span.inlined_at, call, *call.inlined_at)))
