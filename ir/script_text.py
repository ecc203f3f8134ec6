"""Types as TVMScript writes them, for its printer and for messages about Relax."""

from __future__ import annotations

import keyword
from collections.abc import Callable

from .symbolic import Size, size_text
from .types import TENSOR_TYPES, DataType, FuncType, PrimType, ShapeType, TupleType, Type, TypeVar


def tuple_text(items: list[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def script_constructor(name: str) -> str:
    return f"R.data.{name}{'_' * keyword.iskeyword(name)}"


def script_type(type: Type, write_size: Callable[[Size], str] = size_text) -> str:
    """A size that is unknown, beside one that is known, is written -1, or None in a shape."""
    unknown = "None" if isinstance(type, ShapeType) else "-1"
    sizes = [unknown if size is None else write_size(size) for size in type.sizes]
    parts = [script_type(part, write_size) for part in type.parts]
    has_sizes = getattr(type, "shape", None) == () or any(size is not None for size in type.sizes)
    rank = [f"ndim={len(sizes)}"] if sizes and not has_sizes else []
    if isinstance(type, TENSOR_TYPES):
        words = [tuple_text(sizes)] * has_sizes + [f'dtype="{type.dtype}"'] * bool(type.dtype) + rank
        return f"R.Tensor({', '.join(words)})" if words else "R.Tensor"
    if isinstance(type, ShapeType):
        return f"R.Shape([{', '.join(sizes)}])" if has_sizes else f"R.Shape({''.join(rank) or 'ndim=-1'})"
    if isinstance(type, PrimType):
        return f'R.Prim("{type.dtype}", value={sizes[0]})' if has_sizes else f'R.Prim("{type.dtype}")'
    if isinstance(type, DataType):
        return f"R.data.{type.name}({'' if isinstance(type.args[0], TypeVar) else parts[0]})"
    if isinstance(type, FuncType):
        return f"R.Callable({'None' if type.is_variadic else tuple_text(parts[:-1])}, {parts[-1]}, {type.is_pure})"
    return f"R.Tuple({', '.join(parts)})" if isinstance(type, TupleType) else "R.Any"
