"""Integers that are ordered as values are, so that one comparison decides."""

from __future__ import annotations

from ...ir.dtypes import FLOATS, bits, highest, lowest, working_dtype
from ...ir.scalar import Scalar, cast, not_equal, primitive, select


def key_dtype(dtype: str) -> str:
    return "int64" if bits(dtype) == 64 else "int32"


def ordered_bits(number: Scalar) -> Scalar:
    """A key of a float that tells the zeros apart, and has each NaN beyond the infinity of its sign."""
    return _negatives_reversed(primitive("bitcast", number, dtype=key_dtype(number.dtype)))


def _negatives_reversed(pattern: Scalar) -> Scalar:
    return pattern ^ ((pattern >> bits(pattern.dtype) - 1) & highest(pattern.dtype))


def sort_key(value: Scalar) -> Scalar:
    """NaN is above every number, and -0.0 equals 0.0."""
    dtype = key_dtype(value.dtype)
    if value.dtype not in FLOATS:
        return cast(value, dtype) ^ lowest(dtype) if value.dtype == f"u{dtype}" else cast(value, dtype)
    number = cast(value, working_dtype(value.dtype)) + 0.0  # which turns -0.0 into 0.0
    return select(not_equal(number, number), highest(dtype), ordered_bits(number))


def value_of(key: Scalar, dtype: str) -> Scalar:
    """A value of `dtype` that has this key."""
    if dtype in FLOATS:
        return cast(primitive("bitcast", _negatives_reversed(key), dtype=working_dtype(dtype)), dtype)
    return cast(key ^ lowest(key.dtype) if dtype == f"u{key.dtype}" else key, dtype)
