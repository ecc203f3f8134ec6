"""Read a Python value as one of the kinds that only Relax has."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...adt.value import ADT
from ...ir.dtypes import INDEX
from ...ir.limits import MAX_RANK
from ...ir.relations import Fit, fit
from ...ir.types import ANY, OpenTensorType, PrimType, ShapeType, TensorType, TupleType, Type
from ..values import Shape
from .tensor_arguments import MisfitError, as_tensor, described, own_type


def narrowed(value: Any, type: Type) -> Type:
    """The outermost kind, and for a tensor its rank and dtype, where `type` leaves them to the value."""
    if isinstance(type, OpenTensorType):
        own = own_type(value) if not isinstance(value, tuple) else None
        is_literal = isinstance(value, int | float | list)
        if (
            own is None
            or fit(own := TensorType(own.shape, (is_literal and type.dtype) or own.dtype), type) == Fit.NEVER
        ):
            raise MisfitError(f"expected {type}, but got {described(value)}").of_kind(ValueError if own else TypeError)
        return own
    if type is not ANY:
        return type
    if isinstance(value, Shape) or _is_written_shape(value):
        return ShapeType(None)
    if isinstance(value, tuple):
        return TupleType((ANY,) * len(value))
    if isinstance(value, int | float) and not isinstance(value, np.generic):
        return PrimType("bool" if isinstance(value, bool) else INDEX if isinstance(value, int) else "float64")
    return own_type(value)


def _is_written_shape(value: Any) -> bool:
    """The command line reads `Shape([2, 3])` as a constructor."""
    return isinstance(value, ADT) and value.constructor == "Shape" and len(value.fields) == 1


def scalars_of(value: Any, type: ShapeType | PrimType) -> list[np.ndarray]:
    """The fields of a shape or of a primitive value."""
    numbers = value.fields[0] if _is_written_shape(value) else [value] if isinstance(type, PrimType) else value
    is_numbers = isinstance(numbers, tuple | list) and all(isinstance(n, int | float | np.generic) for n in numbers)
    if not is_numbers or len(numbers) > MAX_RANK:
        raise MisfitError(f"expected {type}, but got {described(value)}")
    scalar = TensorType((), type.dtype if isinstance(type, PrimType) else INDEX)
    scalars = [as_tensor(number.item() if isinstance(number, np.generic) else number, scalar) for number in numbers]
    if isinstance(type, ShapeType) and fit(given := ShapeType(tuple(map(int, scalars))), type) == Fit.NEVER:
        raise MisfitError(f"expected {type}, but got {given}").of_kind(ValueError)
    return scalars


def argument_type(value: Any, declared: Type) -> Type:
    """What an argument tells of the ranks and dtypes that `declared` leaves open."""
    if not declared.is_open:
        return declared
    if isinstance(declared, TupleType):
        is_alike = isinstance(value, tuple) and len(value) == len(declared.fields)
        return TupleType(tuple(map(argument_type, value, declared.fields))) if is_alike else declared
    try:
        if isinstance(declared, ShapeType):
            return ShapeType((None,) * len(scalars_of(value, declared)))
        return narrowed(value, declared)
    except MisfitError:
        return declared  # the call itself says what is wrong
