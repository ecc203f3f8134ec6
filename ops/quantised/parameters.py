"""Scales and zero points. A *level* is an integer that stands for `(level - zero) * scale`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...ir.dtypes import highest, lowest
from ...ir.loop_builder import Operand, require
from ...ir.scalar import all_of, equal, not_equal
from ..derivatives import Term, call, number
from ..rules import Array

LEVELS = ("int8", "uint8", "int16", "uint16", "int32")


class Affine(NamedTuple):
    """Of operands, of arrays or of terms."""

    scale: Any
    zero: Any


def require_single(parameter: Operand, dtype: str, role: str) -> None:
    require(parameter.dtype == dtype, "{} must be {}, not {}", role, dtype, parameter.dtype)
    is_single = all_of(equal(size, 1) for size in parameter.shape)
    require(is_single, "{} must be one number, but its shape is {}", role, parameter.shape)


def only_entry(parameter: Operand) -> Any:
    return parameter[(0,) * parameter.rank]


def require_per_tensor(scale: Operand, zero: Operand) -> None:
    require_single(scale, "float32", "a scale")
    require_single(zero, "int32", "a zero point")


def require_target(scale: Operand, zero: Operand) -> None:
    """Of levels that others are converted to."""
    require_per_tensor(scale, zero)
    require(not_equal(only_entry(scale), 0), "the scale of the result is 0")


def require_along(parameter: Operand, x: Operand, axis: int) -> None:
    """It is one number, or has one for each position along the axis."""
    fits = all_of(equal(size, 1) for size in parameter.shape)
    if parameter.rank == 1 and -x.rank <= axis < x.rank:
        fits |= equal(parameter.size, x.shape[axis])
    require(fits, "a shape of {} does not fit axis {} of data of shape {}", parameter.shape, axis, x.shape)


def require_per_channel(x: Operand, axis: int, scale: Operand, zero: Operand) -> None:
    for parameter, dtype, role in ((scale, "float32", "a scale"), (zero, "int32", "a zero point")):
        require(parameter.dtype == dtype, "{} must be {}, not {}", role, dtype, parameter.dtype)
        require_along(parameter, x, axis)


# For the references


def array_along(parameter: Array, rank: int = 0, axis: int = -1) -> Array:
    """Shaped so that it broadcasts against data of this rank."""
    return parameter.reshape(() if parameter.size == 1 else (parameter.size, *[1] * (rank - 1 - axis % rank)))


def arrays_along(scale: Array, zero: Array, rank: int = 0, axis: int = -1) -> Affine:
    return Affine(array_along(scale, rank, axis), array_along(zero, rank, axis))


def saturated_array(x: Array, dtype: str) -> Array:
    return np.asarray(np.clip(x, lowest(dtype), highest(dtype))).astype(dtype)


# For the compositions


def term_along(parameter: Term, rank: int = 0, axis: int = -1) -> Term:
    if parameter.rank != 1 or parameter.shape == (1,) or not -rank <= axis < rank:
        return parameter.reshaped([])
    later_axes = rank - 1 - axis % rank
    return call("expand_dims", parameter, axis=1, num_newaxis=later_axes) if later_axes else parameter


def terms_along(scale: Term, zero: Term, rank: int = 0, axis: int = -1) -> Affine:
    return Affine(term_along(scale, rank, axis), term_along(zero, rank, axis))


def _is_zero(x: Term) -> bool:
    return x.known is not None and not x.known.any()


def centred(x: Term, zero: Term, dtype: str = "int32") -> Term:
    return x.cast(dtype) if _is_zero(zero) else x.cast(dtype) - zero.cast(dtype)


def offset(x: Term, zero: Term) -> Term:
    return x if _is_zero(zero) else x + zero.cast(x.dtype)


def clamped(x: Term, low: float, high: float) -> Term:
    return call("maximum", call("minimum", x, number(high, x.dtype)), number(low, x.dtype))


def saturated(x: Term, dtype: str) -> Term:
    return x if dtype == x.dtype else clamped(x, lowest(dtype), highest(dtype)).cast(dtype)
