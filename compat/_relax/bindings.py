"""Relax's bindings, and the blocks that hold them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from typing import Any

from pyrsistent import pvector

from ...ir import expr
from ...ir.expr import Flow
from ...ir.module import Module
from .._core.namespaces import offered
from .._core.objects import Array, here, refused
from .expressions import (
    DATAFLOW_VARIABLES,
    EXPR,
    Expr,
    Var,
    Viewing,
    node_of,
    part,
    placed,
    view,
)
from .types import struct_info_of, type_from, view_of


@offered(EXPR)
class Binding(Viewing):
    var = part("var")

    def _key(self) -> Any:
        return self._node.var, self._node.value

    def _printed(self) -> expr.Expr:
        return expr.Block(pvector([flowing(self._node, in_dataflow=False)]), expr.Text(None))

    def _bind(self, var: Var, value: expr.Expr, given: Any) -> None:
        if not isinstance(var, Var):
            raise refused(f"only a variable can be bound, not a {type(var).__name__}")
        if isinstance(value, expr.Function) and value.is_private:
            value = replace(value, is_private=False)  # only a global function is one or the other
        self._hold(expr.Binding(var._node, value, span=here()), given)


@offered(EXPR)
class VarBinding(Binding):
    def __init__(self, var: Var, value: Any, span: Any = None) -> None:
        self._bind(var, node_of(value), value)

    value = part("value")


@offered(EXPR)
class MatchCast(Binding):
    def __init__(self, var: Var, value: Any, struct_info: Any = None, span: Any = None, *, ty: Any = None) -> None:
        type = type_from(ty if struct_info is None else struct_info)
        self._bind(var, placed(expr.MatchCast(node_of(value), type)), value)

    value = property(lambda self: view(self._node.value.value, self._context))
    struct_info = ty = property(lambda self: struct_info_of(self._node.value.type))


@view_of(expr.MatchCast)
class _Cast(Expr):
    """What `R.match_cast` gives, until it is bound."""


def binding_view(node: expr.Binding, context: Module) -> Binding:
    return (MatchCast if isinstance(node.value, expr.MatchCast) else VarBinding)._in(context, node)


def flowing(binding: expr.Binding, in_dataflow: bool) -> expr.Binding:
    flow = Flow.ORDINARY if not in_dataflow else Flow.LOCAL if binding.var in DATAFLOW_VARIABLES else Flow.OUTPUT
    return binding if binding.flow is flow else replace(binding, flow=flow)


@offered(EXPR)
class BindingBlock(Viewing):
    def __init__(self, bindings: Iterable[Binding], span: Any = None) -> None:
        listed = list(bindings)
        nodes = [flowing(each._node, isinstance(self, DataflowBlock)) for each in listed]
        self._hold(expr.Block(pvector(nodes), expr.Text(None)), listed)

    @property
    def bindings(self) -> Array:
        return Array(binding_view(node, self._context) for node in self._node.bindings)

    def _key(self) -> Any:
        return tuple(self._node.bindings)


@offered(EXPR)
class DataflowBlock(BindingBlock):
    pass


def block_view(bindings: Iterable[expr.Binding], is_dataflow: bool, context: Module) -> BindingBlock:
    block = (DataflowBlock if is_dataflow else BindingBlock)._in(
        context, expr.Block(pvector(bindings), expr.Text(None))
    )
    for binding in block._node.bindings:
        (DATAFLOW_VARIABLES.add if binding.flow is Flow.LOCAL else DATAFLOW_VARIABLES.discard)(binding.var)
    return block


@offered(EXPR)
@view_of(expr.Block)
class SeqExpr(Expr):
    def __init__(self, blocks: Iterable[BindingBlock], body: Any, span: Any = None) -> None:
        listed = list(blocks)
        bindings = [binding for block in listed for binding in block._node.bindings]
        self._hold(expr.Block(pvector(bindings), node_of(body)), listed, body)

    body = part("result")

    @property
    def blocks(self) -> Array:
        runs = groupby(self._node.bindings, lambda binding: binding.flow is not Flow.ORDINARY)
        return Array([block_view(run, is_dataflow, self._context) for is_dataflow, run in runs])
