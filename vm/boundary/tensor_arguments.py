"""Read a Python value as a tensor of a given type."""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

from ...base.errors import UnplacedError
from ...ir.dtypes import FLOATS, NAMES, TABLE, highest, lowest
from ...ir.types import TensorType
from ..values import Closure, KeptTensor, Reference, Shape
from .foreign_tensors import foreign_array


class MisfitError(UnplacedError):
    """A value is not of the type that is needed. The caller knows which parameter it is for."""

    path = ""  # from the value to the part at fault, such as `[3].fields[0]`


def misfit_text(misfit: Exception, name: str) -> str:
    """`name` is that of the whole value."""
    return f"at {name}{misfit.path}, {misfit}" if isinstance(misfit, MisfitError) and misfit.path else str(misfit)


def described(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic | KeptTensor):
        return str(TensorType(value.shape, value.dtype.name))
    if isinstance(value, Shape | Closure | Reference):
        return repr(value)
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    if isinstance(constructor := getattr(value, "constructor", None), str):
        return f"the constructor `{constructor}`"
    is_plain = isinstance(value, float | str | None) or (isinstance(value, int) and value.bit_length() < 200)
    return reprlib.repr(value) if is_plain else f"a Python {type(value).__name__}"


def as_tensor(value: Any, wanted: TensorType) -> np.ndarray:
    """Arrays must have the dtype already. Python numbers, and lists of them, must fit it."""
    array = value if type(value) is np.ndarray else _as_array(value, wanted)
    if array.shape == wanted.shape and NAMES[array.dtype] == wanted.dtype:
        return array
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if NAMES[array.dtype] != wanted.dtype or not shape_fits(array.shape, wanted.shape):
        raise MisfitError(f"expected {wanted}, but got {described(array)}").of_kind(ValueError)
    return array


def shape_fits(shape: tuple[int, ...], wanted: tuple[object, ...]) -> bool:
    if len(shape) != len(wanted):
        return False
    for real, size in zip(shape, wanted):  # noqa: B905, SIM110 (both are slower)
        if real != size and type(size) is int:
            return False
    return True


def own_type(value: Any) -> TensorType:
    """For a generic parameter. Python numbers are int32 and float32, as literals are."""
    array = value if isinstance(value, KeptTensor) else _as_array(value, None)
    if array.dtype.name not in TABLE:
        raise MisfitError(f"{described(value)} is not a value that a program can take")
    is_literal = isinstance(value, int | float | list) and not isinstance(value, np.generic)
    return TensorType(array.shape, literal_dtype(array) if is_literal else array.dtype.name)


def literal_dtype(numbers: np.ndarray | KeptTensor) -> str:
    """64 bits narrow to 32."""
    return {"int64": "int32", "float64": "float32"}.get(numbers.dtype.name, numbers.dtype.name)


def _as_array(value: Any, wanted: TensorType | None) -> np.ndarray:
    try:
        if isinstance(value, int | float | list) and not isinstance(value, np.generic) and wanted:
            return _from_numbers(value, wanted)
        if isinstance(value, np.generic | int | float | list):
            return np.asarray(value)
        if hasattr(value, "__dlpack__"):
            return foreign_array(value)
    except (ValueError, BufferError, RuntimeError, TypeError, OverflowError) as error:
        raise MisfitError(f"{described(value)} cannot be read as {wanted or 'a tensor'}: {error}") from None
    raise MisfitError(f"expected {wanted or 'a tensor, a tuple or an ADT'}, but got {described(value)}")


def _from_numbers(value: Any, wanted: TensorType) -> np.ndarray:
    if _is_value_of(value, wanted.dtype):
        return np.array(value, wanted.dtype)
    dtype, numbers = wanted.dtype, np.array(value, object)
    for number in numbers.flat:
        if not _is_value_of(number.item() if isinstance(number, np.generic) else number, dtype):
            message = f"expected {wanted}, but {described(number)} is not a value of {dtype}"
            raise MisfitError(message).of_kind(ValueError)
    array = numbers.astype(dtype)
    lacks_axes = array.size == 0 and array.ndim < len(wanted.shape)  # `[]` says nothing of the inner sizes
    return (
        array.reshape(*array.shape, *[size if isinstance(size, int) else 0 for size in wanted.shape[array.ndim :]])
        if lacks_axes
        else array
    )


def _is_value_of(number: Any, dtype: str) -> bool:
    if dtype == "bool" or isinstance(number, bool):
        return dtype == "bool" and isinstance(number, bool)
    if dtype in FLOATS and isinstance(number, int | float):
        with np.errstate(all="ignore"):
            return bool(np.isfinite(np.array(float(number), dtype))) or not np.isfinite(float(number))
    return isinstance(number, int) and lowest(dtype) <= number <= highest(dtype)
