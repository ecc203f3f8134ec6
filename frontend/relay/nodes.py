"""Nodes that both Relay readers make."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyrsistent import pvector

from ...ir.errors import CompileError, Span
from ...ir.expr import Construct, Constructor, Expr, Function, Var, as_block
from ...ir.loop_builder import OperatorError
from ...ir.operator import Operator
from ...ir.types import Hole
from ...ops.attributes import instantiate


def constructor_as_value(constructor: Constructor, span: Span) -> Expr:
    """A constructor with fields is a function of them. One without is a value already."""
    params = pvector([Var("", Hole(), span=span) for _ in constructor.fields])
    built = Construct(constructor, pvector(params), span=span)
    return Function(params, as_block(built), Hole(), span=span) if params else built


def operator_with(declared: type[Operator], attributes: Mapping[str, Any], span: Span) -> Operator:
    try:
        return instantiate(declared, attributes)
    except OperatorError as fault:
        raise CompileError(f"{declared.name}: {fault}", span) from None
