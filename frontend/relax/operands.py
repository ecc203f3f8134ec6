"""Read Python values as the operands, sizes and types of Relax. A value that is none is a `UsageError`."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from pyrsistent import pmap, pvector

from ...base.classes import dataclass
from ...base.errors import UnplacedError, nearest
from ...ir.dtypes import DTYPES, FLOATS, INDEX, highest, is_available, lowest
from ...ir.expr import Constant, Expr, PrimValue, ShapeExpr, Text, Tuple, Var, constant
from ...ir.limits import MAX_ELEMENTS, MAX_RANK
from ...ir.relations import rank_of
from ...ir.script_text import script_type
from ...ir.spelling import dtype_hint
from ...ir.symbolic import Size, Symbolic, is_condition
from ...ir.types import TENSOR_TYPES, PrimType, ShapeType, TupleType, Type, tensor_type
from ...ops.literals import plain


class UsageError(UnplacedError):
    """A function of TVMScript is given what it cannot use. The caller knows where."""


@dataclass(frozen=True)
class ShapedBy:
    """The type of a tensor whose shape is given by a variable."""

    shape: Var
    dtype: str | None


@dataclass(frozen=True)
class KernelName:
    name: str


# Reads a size that is written as a string, such as "n * 2", among the symbols of the function that is being read.
quoted_sizes: ContextVar[Callable[[str], Any]] = ContextVar("quoted sizes")


def described(value: Any) -> str:
    if isinstance(value, Type | ShapedBy):
        return f"the type {script_type(as_type(value))}"
    if isinstance(value, KernelName):
        return f"the kernel `{value.name}`"
    if isinstance(value, Expr):
        return f"`{name}`" if (name := getattr(value, "name", "")) else "a Relax value"
    is_plain = isinstance(value, float | str | Symbolic | None) or (isinstance(value, int) and abs(value) < 2**200)
    return reprlib.repr(value) if is_plain else "a function" if callable(value) else f"a {type(value).__name__}"


def as_dtype(value: Any) -> str:
    name = value.dtype if isinstance(value, PrimType) else getattr(value, "dtype_name", value)
    if not isinstance(name, str) or not is_available(name):
        hint = dtype_hint(name) or nearest(name, DTYPES) if isinstance(name, str) else None
        raise UsageError(f"the dtype {described(value)} is not supported" + (f"; {hint}" if hint else ""))
    return name


def require_cpu(device: Any) -> None:
    if not str(device).startswith(("llvm", "cpu")):
        raise UsageError(f"the device {described(device)} is not supported: batonvm runs on the CPU").of_kind(None)


def as_size(value: Any) -> Size:
    if isinstance(value, str):
        value = quoted_sizes.get()(value)
    if isinstance(value, PrimValue | Var) and isinstance(value.type, PrimType) and value.type.value is not None:
        value = value.type.value
    if isinstance(value, Symbolic) or (isinstance(value, int) and lowest(INDEX) <= value <= highest(INDEX)):
        return int(value) if isinstance(value, int) else value
    raise UsageError(f"a size must be an integer or an expression over symbols, not {described(value)}")


def as_sizes(values: Any) -> tuple[Size, ...]:
    if isinstance(values, ShapeExpr):
        values = values.type.sizes
    if not isinstance(values, list | tuple):
        raise UsageError(f"a shape must be a list of sizes, not {described(values)}")
    if len(values) > MAX_RANK:
        raise UsageError(f"a shape may have at most {MAX_RANK} sizes").of_kind(ValueError)
    return tuple(map(as_size, values))


def as_dimensions(shape: Any, ndim: Any, of_tensor: bool) -> tuple[Size | None, ...] | None:
    """Those of a type. None is unknown, and for a tensor so is -1: a shape may really hold that."""
    if not isinstance(ndim := plain(ndim), int) or not -1 <= ndim <= MAX_RANK:
        raise UsageError(f"ndim must be -1, or a number up to {MAX_RANK}")
    if shape is None:
        return None if ndim < 0 else (None,) * ndim
    unknown = [size is None for size in shape] if isinstance(shape, list | tuple) else []
    sizes = as_sizes([0 if size is None else size for size in shape] if unknown else shape)
    if ndim not in (-1, len(sizes)):
        raise UsageError(f"ndim is {ndim}, but the shape has {len(sizes)} sizes").of_kind(ValueError)
    if of_tensor and any(isinstance(size, int) and not -1 <= size <= MAX_ELEMENTS for size in sizes):
        raise UsageError("a size of this shape is negative or too large").of_kind(ValueError)
    return tuple(
        None if any(unknown[at : at + 1]) or (of_tensor and size == -1) else size for at, size in enumerate(sizes)
    )


def as_type(value: Any) -> Type:
    """`R.Tensor` without a call is a type too, and so is `T.int64`."""
    if isinstance(value, ShapedBy):
        return tensor_type(getattr(value.shape.type, "shape", None), value.dtype)
    if isinstance(value, list | tuple):
        return TupleType(tuple([as_type(field) for field in value]))
    if not isinstance(type := getattr(value, "bare_type", value), Type):
        raise UsageError(f'expected a type such as R.Tensor((2, 3), "float32"), but got {described(value)}')
    return type


def as_operand(value: Any) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, list | tuple):
        return Tuple(pvector([as_operand(field) for field in value]))
    if isinstance(value, str):
        return Text(value)
    if isinstance(value, int | float | Symbolic):
        return as_prim_value(value)
    raise UsageError(f"expected a Relax value, but got {described(value)}")


def as_prim_value(value: Any, dtype: str | None = None) -> PrimValue:
    if isinstance(value, PrimValue) and dtype in (None, value.type.dtype):
        return value
    value = as_size(value) if isinstance(value, Var) else value
    is_bool = isinstance(value, bool) or is_condition(value)
    dtype = dtype or ("bool" if is_bool else "float64" if isinstance(value, float) else INDEX)
    if not isinstance(value, Symbolic):
        if (array := as_constant(value, dtype).value).ndim:
            raise UsageError("a primitive value is one number")
        value = array.item()
    elif dtype != ("bool" if is_bool else INDEX):
        raise UsageError(f"the symbolic value {value} cannot be a {dtype}")
    return PrimValue(PrimType(dtype), value) if isinstance(value, float) else PrimValue(PrimType(dtype, as_size(value)))


def as_constant(value: Any, dtype: str | None) -> Constant:
    """Without a dtype, Python's numbers are int32 and float32."""
    if isinstance(value, np.ndarray | np.generic):
        return constant(value.astype(as_dtype(dtype or value.dtype.name)))
    numbers = [_as_number(item) for item in _flattened(value)]
    kinds = {type(number) for number in numbers}
    dtype = dtype or ("bool" if kinds == {bool} else "float32" if float in kinds or not kinds else "int32")
    for number in numbers if dtype not in (*FLOATS, "bool") else ():
        if not lowest(dtype) <= number <= highest(dtype):
            raise UsageError(f"{described(number)} is not a value of {dtype}").of_kind(ValueError)
    try:
        with np.errstate(all="ignore"):
            return constant(np.array(numbers, dtype).reshape(np.shape(np.array(value, object))))
    except (ValueError, OverflowError):
        raise UsageError(f"these are not the rows of a tensor of {dtype}").of_kind(ValueError) from None


def _flattened(value: Any) -> list[Any]:
    return [item for row in value for item in _flattened(row)] if isinstance(value, list | tuple) else [value]


def _as_number(value: Any) -> int | float:
    if isinstance(value, PrimValue) and not value.type.symbols:
        return value.real if value.type.dtype in FLOATS else int(value.as_constant().value)
    if isinstance(value, str) and value in ("inf", "-inf", "nan"):  # as TVM prints them
        return float(value)
    if not isinstance(value, int | float):
        raise UsageError(f"a constant is made of numbers, not of {described(value)}")
    return value


def as_attribute(value: Any) -> Any:
    """An attribute of a function or a module, made immutable."""
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return pmap({key: as_attribute(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return tuple([as_attribute(item) for item in value])
    if isinstance(value, Text):
        return value.value
    if isinstance(value, PrimValue):
        return bool(value.type.value) if value.type.dtype == "bool" else _as_number(value)
    if not isinstance(value, int | float | str | None):
        raise UsageError(f"an attribute is a number, a string, or a list or a dict of those, not {described(value)}")
    return value


def shape_operand(sizes: Any) -> ShapeExpr:
    return ShapeExpr(ShapeType(as_sizes(sizes)))


def type_attribute(owner: Any, name: str) -> Any:
    """What `x.struct_info`, `x.ty.shape` and the like stand for, or None if `name` is no such attribute."""
    type = owner.type if isinstance(owner, Var | Constant | ShapeExpr | PrimValue) else owner
    if not isinstance(type, Type):
        return None
    is_tensor, is_shape, rank = isinstance(type, TENSOR_TYPES), isinstance(type, ShapeType), rank_of(type)
    if name in ("struct_info", "ty"):
        return type
    if name == "fields" and isinstance(type, TupleType):
        return type.fields
    if name == "ndim" and (is_tensor or is_shape):
        return -1 if rank is None else rank
    if name == "dtype" and hasattr(type, "dtype"):
        return getattr(type, "dtype", None) or ""
    if (name == "shape" and is_tensor) or (name == "values" and is_shape):
        if rank is None or type.has_unknown_dim:
            raise UsageError(f"{script_type(type)} leaves a size unknown: name it with R.match_cast first")
        return shape_operand(type.sizes) if is_tensor else type.sizes
    return None
