"""TVM 0.27 has one kind of type, variable and call for all its languages, in `tvm.ir`. Its numbers are Relax values."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir import expr
from ...ir.symbolic import Symbol
from ...ir.types import FuncType, Hole, PrimType
from .._core.modules import GlobalVar
from .._core.namespaces import OFFERED, offer, offered
from .._core.numbers import FloatImm, IntImm, PrimExpr, SizeVar, number
from .._core.objects import Object, refused, union, unwrapped
from .calls import SCRIPT_R, Call
from .expressions import EXPR, DataflowVar, Expr, PrimValue, ShapeExpr, Var, context_of, node_of, view
from .functions import Function
from .types import FuncStructInfo, StructInfo, TupleStructInfo, struct_info_of, type_from

_IR = "ir ir.expr"
_RELAY = OFFERED["relay"]


def _tuple_type(fields: Any, span: Any = None) -> Any:
    listed = list(fields)
    is_relax = any(isinstance(field, StructInfo) for field in listed)
    return (TupleStructInfo if is_relax else _RELAY["TupleType"])(listed)


def _function_type(arg_types: Any, ret_type: Any, *others: Any, **named: Any) -> Any:
    return (FuncStructInfo if isinstance(ret_type, StructInfo) else _RELAY["FuncType"])(
        arg_types, ret_type, *others, **named
    )


def _variable(name: Any = None, ty: Any = None, span: Any = None, *, name_hint: Any = None) -> Any:
    var = Var(name_hint, ty, name=name)
    return SizeVar(var.name) if var._node.type is PrimType("int64") else var


offer(
    "ir ir.type",
    Type=union("Type", _RELAY["Type"], _RELAY["Type"], StructInfo, missing=StructInfo.missing),
    TupleType=union("TupleType", _tuple_type, _RELAY["TupleType"], TupleStructInfo),
    FuncType=union("FuncType", _function_type, _RELAY["FuncType"], FuncStructInfo),
)
offer(_IR, Var=union("Var", _variable, Var, SizeVar), Call=Call)
offer(EXPR, Type=StructInfo)


@offered(_IR)
def is_prim_expr(value: Any) -> bool:
    if isinstance(value, Var | PrimValue):
        return isinstance(value._node.type, PrimType)
    return isinstance(value, IntImm | FloatImm | PrimExpr)


@offered(_IR)
def is_prim_var(value: Any) -> bool:
    is_variable = isinstance(getattr(value, "_node", None), expr.Var | Symbol)
    return is_variable and is_prim_expr(value) and not isinstance(value, DataflowVar)


@offered(f"{EXPR} {SCRIPT_R}")
def prim_value(value: Any, dtype: Any = None) -> Any:
    if is_prim_expr(value):
        return value
    if not isinstance(value, int | float | np.number | np.bool_):
        raise refused(f"Cannot convert a {type(value).__name__} to a primitive value").of_kind(TypeError)
    checked = PrimValue(value, dtype)
    return number(unwrapped(checked.value), checked.dtype)


@offered("relax relax.utils")
def convert_to_expr(value: Any) -> Any:
    if isinstance(value, Object) or is_prim_expr(value):
        return value
    return prim_value(value) if isinstance(value, int | float) else view(node_of(value), context_of(value))


@offered("relax.expr")
def make_shape(shape: Any) -> ShapeExpr:
    return ShapeExpr(shape)


@offered("relax.expr", "_update_type", "_update_struct_info")
def update_type(value: Expr | GlobalVar, ty: Any) -> None:
    """Only a name can lack a type. That of anything else is derived from its parts."""
    type = type_from(ty)
    if isinstance(value, GlobalVar) and isinstance(type, FuncType):
        params = [Var("", struct_info_of(param)) for param in type.params]
        value._definition = Function.create_empty(params, struct_info_of(type.result), type.is_pure)
    elif isinstance(value, Var) and isinstance(value._node.type, Hole):
        object.__setattr__(value._node, "type", type)  # the nodes that hold it must see this
