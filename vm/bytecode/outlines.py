"""The outline of a value: what its outermost object shows at run time. That is what a lowered cast checks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base.errors import UnplacedError
from ...ir.dtypes import NAMES
from ...ir.relations import Fit, fit
from ...ir.script_text import script_type
from ...ir.types import ANY, TENSOR_TYPES, FuncType, PrimType, RefType, ShapeType, TensorType, TupleType, Type
from .layouts import Kind, Layout, Primitive, Text

Opened = np.ndarray | tuple[Any, Sequence[Any]]


def head_of(type: Type) -> Kind | Primitive:
    """Of the record that holds a tuple, a shape or a primitive value."""
    return (
        Primitive(type.dtype)
        if isinstance(type, PrimType)
        else Kind.SHAPE
        if isinstance(type, ShapeType)
        else Kind.TUPLE
    )


def _record_outline(head: Any, fields: int) -> Type:
    if isinstance(head, Primitive):
        return PrimType(head.dtype)
    if isinstance(head, Kind):
        if head is Kind.TENSOR:
            return ANY
        return {Kind.TUPLE: TupleType((ANY,) * fields), Kind.SHAPE: ShapeType((None,) * fields)}.get(head, RefType(ANY))
    if isinstance(head, str):
        return TensorType((), head)
    return FuncType((ANY,) * head.arity, ANY) if hasattr(head, "arity") else ANY


def has_outline(layout: Layout, outline: Type) -> bool:
    """For all but a tensor with a header, whose layout does not tell its rank and dtype."""
    return fit(_record_outline(layout.head, len(layout.reps)), outline) == Fit.ALWAYS


def misfit_of(value: Opened, outline: Type) -> UnplacedError | None:
    """Why the value does not have this outline, if it does not."""
    if isinstance(value, np.ndarray):
        actual: Type = TensorType(value.shape, NAMES[value.dtype])
    else:
        actual = _record_outline(value[0], len(value[1]))
    if fit(actual, outline) == Fit.ALWAYS:
        return None
    is_text = isinstance(value, tuple) and isinstance(value[0], Text)
    found = "a string or None" if is_text else outline_text(actual)
    is_alike = isinstance(outline, TENSOR_TYPES if isinstance(actual, TENSOR_TYPES) else type(actual))
    misfit = UnplacedError(f"expected {outline_text(outline)}, but got {found}")
    return misfit.of_kind(ValueError if is_alike else TypeError)


def outline_text(outline: Type) -> str:
    return "a list of one element" if isinstance(outline, RefType) else script_type(outline)
