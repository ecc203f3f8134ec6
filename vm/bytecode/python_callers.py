"""The closures that stand for Python's functions, where an entry takes a function."""

from __future__ import annotations

from collections.abc import Iterable

from pyrsistent import pvector

from ...base.errors import Span
from ...ir.expr import APPLY, Binding, Block, CallHost, Function, Var
from ...ir.module import Module
from ...ir.traversal import types_within
from ...ir.types import ANY, FuncType


def python_callers(module: Module, entries: Iterable[str]) -> dict[int, tuple[Function, Var]]:
    """For each arity, a closure and the variable in which it captures Python's function."""
    functions = [module.functions[name] for name in entries]
    # A fault points at the parameter that took the function. These places serve a closure, which has none to show.
    results = [(function.result_type, function.span) for function in functions]
    places: dict[int, Span | None] = {}
    for type, span in results + [(each.type, each.span) for function in functions for each in function.params]:
        arities = {len(each.params) for each in types_within([type], module.types) if isinstance(each, FuncType)}
        places = dict.fromkeys(arities, span) | places
    return {arity: _caller(arity, places[arity]) for arity in sorted(places)}


def _caller(arity: int, span: Span | None) -> tuple[Function, Var]:
    callee, result, *params = [Var("", ANY, span=span) for _ in range(arity + 2)]
    call = CallHost(APPLY, pvector([callee, *params]), ANY, False, span=span)
    body = Block(pvector([Binding(result, call, span=span)]), result, span=span)
    return Function(pvector(params), body, ANY, span=span), callee
