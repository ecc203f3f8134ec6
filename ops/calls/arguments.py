"""Check the arguments of an operator's Python function, in either language."""

from __future__ import annotations

from typing import Any

from ...ir.expr import Expr
from ...ir.loop_builder import OperatorError
from ..attributes import Ints, alternatives, describe, fits, kind_of_misfit
from ..literals import is_size, plain


def attribute_value(value: Any, name: str, annotation: Any) -> Any:
    value = plain(value)
    if isinstance(value, int) and alternatives(annotation)[0] == Ints:
        value = [value]
    if not fits(value, annotation):
        fault = OperatorError(f"`{name}` must be {describe(annotation)}, not {shown(value)}")
        raise fault.of_kind(kind_of_misfit(value, annotation))
    return value


def shown(value: Any, is_item: bool = False) -> str:
    if isinstance(value, list | tuple):
        return "[...]" if is_item else f"[{', '.join(shown(item, is_item=True) for item in value)}]"
    if isinstance(value, Expr):
        return "a value of the program"
    return "so large a number" if isinstance(value, int) and not is_size(value) else repr(value)
