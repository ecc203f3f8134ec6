"""Calls of operators as Relax's Python functions take them. Faults are `OperatorError`s."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..ir.expr import Apply, Expr
from ..ir.loop_builder import OperatorError
from ..ir.operator import Operator
from .application import operands_of
from .attributes import instantiate
from .registry import RELAX_OPERATORS


def bind_call(name: str, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Operator, list[Expr]]:
    """The operator and the operands of `R.<name>(*args, **named)`.

    An argument is an `Expr`, a number, a string, None, a `Symbolic`, or a list or tuple of these.
    """
    declared = RELAX_OPERATORS[name]
    count = len(operands_of(declared))
    if not all(isinstance(arg, Expr) for arg in args[:count]):
        raise OperatorError("an operand must be a tensor")
    return instantiate(declared, dict(zip(declared.defaults, args[count:], strict=False)) | dict(named)), list(
        args[:count]
    )


def written_call(apply: Apply) -> tuple[str, list[Any], dict[str, Any]]:
    """The name and the arguments that `bind_call` takes back to the same application."""
    return apply.operator.relax_name, list(apply.args), apply.operator.attributes
