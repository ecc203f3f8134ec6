"""`PyExprVisitor` and `PyExprMutator`, the bases of users' passes."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

from pyrsistent import pvector

from .._core.modules import GlobalVar, Op
from .._core.namespaces import offered
from .._core.numbers import FloatImm, IntImm, PrimExpr, SizeVar
from .._core.objects import refused
from . import expressions as e
from .bindings import DataflowBlock, MatchCast, SeqExpr, VarBinding
from .builder import BlockBuilder
from .calls import Call
from .functions import Function
from .types import type_from

_FUNCTORS = "relax relax.expr_functor"
_METHODS = {
    e.Constant: "constant",
    e.Tuple: "tuple",
    e.DataflowVar: "dataflow_var",
    e.Var: "var",
    e.ShapeExpr: "shape_expr",
    e.ExternFunc: "extern_func",
    GlobalVar: "global_var",
    Function: "function",
    Call: "call",
    SeqExpr: "seq_expr",
    e.If: "if",
    Op: "op",
    e.TupleGetItem: "tuple_getitem",
    e.PrimValue: "prim_value",
    e.StringImm: "string_imm",
}
_METHODS |= dict.fromkeys([IntImm, FloatImm, PrimExpr, SizeVar], "prim_value")  # as TVM 0.27 writes them


@offered("relax.expr_functor", "visitor", "mutator")
def _marked(cls: Any) -> Any:
    """TVM wraps the class, so scripts inherit from its `_cls`."""
    cls._cls = cls
    return cls


def _method_for(expr: Any) -> str:
    if type(expr) not in _METHODS:
        raise refused(f"a {type(expr).__name__} is not an expression of Relax")
    return f"visit_{_METHODS[type(expr)]}_"


@offered(_FUNCTORS)
class ExprFunctor:
    def visit_expr(self, expr: Any) -> Any:
        return getattr(self, _method_for(expr))(expr)

    def visit_binding(self, binding: Any) -> Any:
        return getattr(self, "visit_match_cast_" if isinstance(binding, MatchCast) else "visit_var_binding_")(binding)

    def visit_binding_block(self, block: Any) -> Any:
        is_dataflow = isinstance(block, DataflowBlock)
        return getattr(self, "visit_dataflow_block_" if is_dataflow else "visit_binding_block_")(block)

    def visit_var_def(self, var: Any) -> Any:
        return getattr(self, "visit_dataflow_var_def_" if isinstance(var, e.DataflowVar) else "visit_var_def_")(var)

    def visit_prim_value_(self, op: Any) -> Any:
        return self.visit_expr_fallback_(op)  # TVM 0.27 calls that

    def visit_expr_fallback_(self, op: Any) -> Any:
        raise NotImplementedError

    def visit_span(self, span: Any) -> None:
        pass


@offered(_FUNCTORS)
class PyExprVisitor(ExprFunctor):
    def _leaf(self, op: Any) -> None:
        pass

    visit_constant_ = visit_var_ = visit_dataflow_var_ = visit_shape_expr_ = visit_extern_func_ = _leaf
    visit_global_var_ = visit_op_ = visit_expr_fallback_ = visit_string_imm_ = _leaf
    visit_var_def_ = visit_dataflow_var_def_ = _leaf

    def _visit_all(self, *parts: Any) -> None:
        for part in parts:
            self.visit_expr(part)

    def visit_tuple_(self, op: Any) -> None:
        self._visit_all(*op.fields)

    def visit_tuple_getitem_(self, op: Any) -> None:
        self._visit_all(op.tuple_value)

    def visit_call_(self, op: Any) -> None:
        self._visit_all(op.op, *op.args)

    def visit_if_(self, op: Any) -> None:
        self._visit_all(op.cond, op.true_branch, op.false_branch)

    def visit_function_(self, op: Any) -> None:
        for param in op.params:
            self.visit_var_def(param)
        self.visit_expr(op.body)

    def visit_seq_expr_(self, op: Any) -> None:
        for block in op.blocks:
            self.visit_binding_block(block)
        self.visit_expr(op.body)

    def visit_binding_block_(self, block: Any) -> None:
        for binding in block.bindings:
            self.visit_binding(binding)

    def visit_var_binding_(self, binding: Any) -> None:
        self.visit_expr(binding.value)
        self.visit_var_def(binding.var)

    visit_dataflow_block_, visit_match_cast_ = visit_binding_block_, visit_var_binding_


@offered(_FUNCTORS)
class PyExprMutator(ExprFunctor):
    """It works even if a subclass does not call `__init__`."""

    def __init__(self, mod: Any = None) -> None:
        self.builder_ = BlockBuilder(mod)

    @cached_property
    def builder_(self) -> BlockBuilder:
        return BlockBuilder()

    @cached_property
    def _remapped(self) -> dict[Any, Any]:
        return {}

    def visit_expr(self, expr: Any) -> Any:
        return self._normal(super().visit_expr(expr))

    def visit_expr_post_order(self, expr: Any) -> Any:
        return self._normal(getattr(PyExprMutator, _method_for(expr))(self, expr))

    def _normal(self, expr: Any) -> Any:
        if expr is None:
            raise refused("a method of a mutator must return an expression, not None")
        return expr if isinstance(expr, Op | e.ExternFunc) else self.builder_.normalize(expr)

    def set_var_remap(self, vid: Any, var: Any) -> None:
        self._remapped[vid] = var

    def get_var_remap(self, vid: Any) -> Any:
        return self._remapped.get(vid)

    def lookup_binding(self, var: Any) -> Any:
        return self.builder_.lookup_binding(var)

    def with_struct_info(self, var: Any, struct_info: Any) -> Any:
        return var if var._node.type is type_from(struct_info) else type(var)(var.name_hint, struct_info)

    def visit_with_new_scope(self, expr: Any, params: Any = None) -> Any:
        self.builder_.begin_scope(params)
        try:
            self.builder_._begin_binding_block()
            result = self.visit_expr(expr)
            block = self.builder_._end_block()
            return self.builder_.normalize(SeqExpr([block], result)) if block.bindings else result
        finally:
            self.builder_.end_scope()

    def _leaf(self, op: Any) -> Any:
        return op

    visit_constant_ = visit_shape_expr_ = visit_extern_func_ = visit_global_var_ = visit_op_ = _leaf
    visit_expr_fallback_ = visit_string_imm_ = visit_var_def_ = visit_dataflow_var_def_ = _leaf

    def visit_var_(self, op: Any) -> Any:
        return self._remapped.get(op, op)

    visit_dataflow_var_ = visit_var_

    def visit_tuple_(self, op: Any) -> Any:
        fields = [self.visit_expr(field) for field in op.fields]
        return op if fields == op.fields else e.Tuple(fields)

    def visit_tuple_getitem_(self, op: Any) -> Any:
        whole = self.visit_expr(op.tuple_value)
        return op if whole == op.tuple_value else e.TupleGetItem(whole, op.index)

    def visit_call_(self, op: Any) -> Any:
        old = [op.op, *op.args]
        callee, *args = new = [self.visit_expr(part) for part in old]
        return op if new == old else op._with_args(callee, args)

    def visit_if_(self, op: Any) -> Any:
        old = [op.cond, op.true_branch, op.false_branch]
        new = [self.visit_expr(old[0]), *[self.visit_with_new_scope(branch) for branch in old[1:]]]
        return op if new == old else e.If(*new)

    def visit_function_(self, op: Any) -> Any:
        params = [self.visit_var_def(param) for param in op.params]
        self._remapped.update((old, new) for old, new in zip(op.params, params, strict=True) if old != new)
        body = self.visit_with_new_scope(op.body, params)
        if params == op.params and body == op.body:
            return op
        fresh = Function(params, body)._node
        made = op._like(replace(op._node, params=pvector(fresh.params), body=fresh.body, result_type=fresh.result_type))
        made._context = e.merged(op._context, self.builder_.get()._written)
        return made

    def visit_seq_expr_(self, op: Any) -> Any:
        blocks = [self.visit_binding_block(block) for block in op.blocks]
        self.builder_._begin_binding_block()
        body = self.visit_expr(op.body)
        last = self.builder_._end_block()
        if blocks == op.blocks and body == op.body and not last.bindings:
            return op
        made = SeqExpr([*blocks, last], body)
        made._context = e.merged(op._context, made._context)
        return made

    def visit_binding_block_(self, block: Any) -> Any:
        is_dataflow = isinstance(block, DataflowBlock)
        (self.builder_._begin_dataflow_block if is_dataflow else self.builder_._begin_binding_block)()
        for binding in block.bindings:
            self.visit_binding(binding)
        return self.builder_._end_block()

    visit_dataflow_block_ = visit_binding_block_

    def visit_var_binding_(self, binding: Any) -> None:
        value, var = self.visit_expr(binding.value), self.visit_var_def(binding.var)
        if value == binding.value and var == binding.var and var.struct_info is not None:
            return self.builder_.emit_normalized(binding)
        self._remapped[binding.var] = var = self.with_struct_info(var, value.struct_info)
        self.builder_.emit_normalized(VarBinding(var, value))

    def visit_match_cast_(self, binding: Any) -> None:
        value, var = self.visit_expr(binding.value), self.visit_var_def(binding.var)
        if value == binding.value and var == binding.var:
            return self.builder_.emit_normalized(binding)
        self._remapped[binding.var] = var
        self.builder_.emit_normalized(MatchCast(var, value, binding.struct_info))
