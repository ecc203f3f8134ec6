"""Lift local functions, and spell each closure as TVM does: with `R.make_closure` and `R.invoke_closure`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...ir import expr
from ...ir.expr import Binding, Block, Function, Global, Var
from ...ir.module import Module
from ...ir.symbolic import Symbol
from ...ir.traversal import map_children, types_in, walk
from ...ir.types import ANY, ShapeType
from ..machinery.builder import BlockBuilder
from .convert_closures import convert_closures


def lift_closures(module: Module) -> Module:
    lifted = convert_closures(_capture_symbols(module))
    return lifted.map_functions(lambda function: map_children(function, lambda body: _explicit(body, lifted)))


def _explicit(node: Any, module: Module) -> Any:
    if isinstance(node, Function):
        call = node.body.bindings[-1].value
        assert isinstance(call, expr.Call)
        return expr.MakeClosure(call.callee, call.args[len(node.params) :], span=node.span)
    if isinstance(node, expr.Call) and not isinstance(node.callee, Global):
        is_pure = getattr(module.type_of(node.callee), "is_pure", True)
        return expr.InvokeClosure(node.callee, node.args, ANY, is_pure, span=node.span)
    return map_children(node, lambda child: _explicit(child, module))


def _capture_symbols(module: Module) -> Module:
    """A local function captures a shape of the outer symbols that it uses, which defines them once it is lifted."""

    def visit(node: Any, outer: BlockBuilder) -> Any:
        if isinstance(node, Function):
            return replace(node, body=visit(node.body, outer.scope(node.params)))
        if not isinstance(node, Block):
            return node if isinstance(node, expr.ATOMS) else map_children(node, lambda child: visit(child, outer))
        out = outer.scope()
        for binding in node.bindings:
            value = visit(binding.value, out)
            out.define_symbols(value)
            out.bind(binding.var, _capturing(value, out) if isinstance(value, Function) and out.symbols else value)
        return out.finish(node.result, node.span)

    return module.map_functions(lambda function: visit(function, BlockBuilder(module)))


def _capturing(function: Function, out: BlockBuilder) -> Function:
    if (shape := sizes_used(function, out.symbols)) is None:
        return function
    sizes = out.assign(shape, "sizes")
    use = Binding(Var("", sizes.type), sizes)
    return replace(function, body=replace(function.body, bindings=pvector([use, *function.body.bindings])))


def sizes_used(function: Function, symbols: Collection[Symbol]) -> expr.ShapeExpr | None:
    """A shape of those of the symbols that the function uses, if there are any."""
    types = [type for node in walk(function) for type in types_in(node)]
    used = {symbol for type in types for symbol in type.symbols if symbol in symbols}
    return expr.ShapeExpr(ShapeType(tuple(sorted(used, key=lambda symbol: symbol.name)))) if used else None
