"""Convert between Relax's literal nodes and the Python values that stand for them in a call."""

from __future__ import annotations

from typing import Any

from ..ir.dtypes import FLOATS, INDEX, highest, lowest
from ..ir.expr import Constant, PrimValue, ShapeExpr, Text, Tuple, Var
from ..ir.symbolic import Symbolic
from ..ir.types import PrimType, ShapeType


def plain(value: Any) -> Any:
    """A number, a size, a string or a list for whatever is known to be one. Anything else stays as it is."""
    if isinstance(value, Tuple | list | tuple):
        return [_plain_item(item) for item in (value.fields if isinstance(value, Tuple) else value)]
    return _plain_item(value)


def _plain_item(value: Any) -> Any:
    match value:
        case PrimValue(type=PrimType(dtype)) if dtype in FLOATS:
            return value.real
        case PrimValue(type=PrimType(dtype, known)) | Var(type=PrimType(dtype, known)) if known is not None:
            return bool(known) if dtype == "bool" and isinstance(known, int) else known
        case ShapeExpr():
            return list(value.type.sizes)
        case Text():
            return value.value
        case Constant() if value.value.ndim == 0:
            return value.value.item()
    return value


def is_size(value: Any) -> bool:
    return isinstance(value, Symbolic) or (isinstance(value, int) and lowest(INDEX) <= value <= highest(INDEX))


def prim_value(number: Any) -> PrimValue | None:
    """The primitive value that a Python number or a symbolic size stands for."""
    if isinstance(number, float):
        return PrimValue(PrimType("float64"), number)
    if isinstance(number, bool):
        return PrimValue(PrimType("bool", int(number)))
    return PrimValue(PrimType(INDEX, number)) if is_size(number) else None


def shape_expr(sizes: Any) -> ShapeExpr | None:
    if not isinstance(sizes, list) or not all(map(is_size, sizes)):
        return None
    return ShapeExpr(ShapeType(tuple(int(size) if isinstance(size, int) else size for size in sizes)))


def repeated(value: Any, count: int) -> Any:
    """One number, or a list of one, as a list of `count`."""
    items = plain(value)
    if isinstance(items, int | float | Symbolic):
        return [items] * count
    return items * count if isinstance(items, list) and len(items) == 1 else value
