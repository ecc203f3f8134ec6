"""Nodes that both Relay readers make."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyrsistent import pvector

from ...base.errors import CompileError, Span
from ...ir.dtypes import advice_on, is_available
from ...ir.expr import Construct, Constructor, Expr, Function, Var, as_block
from ...ir.loop_builder import OperatorError, require_valid_shape
from ...ir.operator import Operator
from ...ir.types import Hole, TensorType
from ...ops.attributes import instantiate
from .versions import Version, modernised

PLACEMENT_ATTRIBUTES = ("virtual_device", "executor", "runtime")  # of TVM's own build; everything runs on the CPU

# Operators and constructors are not nodes until they are applied, or a constructor is used as a value.
Term = Expr | Constructor | type[Operator]


def as_value(term: Term, span: Span) -> Expr:
    if isinstance(term, Expr):
        return term
    if isinstance(term, Constructor):
        return _constructor_as_value(term, span)
    advice = f"call it, or wrap it in a function: `fn (%x) {{ {term.name}(%x) }}`"
    raise CompileError(f"the operator `{term.name}` is not a value", span, advice)


def checked_tensor_type(shape: tuple[int | None, ...], dtype: str, span: Span) -> TensorType:
    if not is_available(dtype):
        raise CompileError(f"the dtype {dtype} is not supported", span, advice_on(dtype))
    try:
        require_valid_shape([1 if size is None else size for size in shape])
    except OperatorError as fault:
        raise CompileError(str(fault), span) from None
    return TensorType(shape, dtype)


def _constructor_as_value(constructor: Constructor, span: Span) -> Expr:
    """A constructor with fields is a function of them. One without is a value already."""
    params = pvector([Var("", Hole(), span=span) for _ in constructor.fields])
    built = Construct(constructor, pvector(params), span=span)
    return Function(params, as_block(built), Hole(), span=span) if params else built


def operator_with(declared: type[Operator], attributes: Mapping[str, Any], version: Version, span: Span) -> Operator:
    try:
        return instantiate(declared, modernised(declared.name, attributes, version))
    except OperatorError as fault:
        raise CompileError(f"{declared.name}: {fault}", span) from None
