"""Integers that are ordered as values are, so that one comparison decides."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ...ir.dtypes import FLOATS, NARROW_FLOATS, bits, highest, lowest, working_dtype
from ...ir.scalar import Scalar, cast, not_equal, primitive, select
from ...ir.vectors import vector_unit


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


class Extreme:
    """How the largest or the least of many values is found. NaN wins.

    In our own kernels floats go by their keys, of which a vector is compared in one step where floats need several.
    """

    def __init__(self, name: Literal["max", "min"], dtype: str) -> None:
        self._name, self._wide = name, "float32" if dtype in NARROW_FLOATS else dtype
        self._by_keys = dtype in FLOATS and vector_unit() is not None
        self.dtype = key_dtype(dtype) if self._by_keys else self._wide

    @property
    def start(self) -> int | float:
        bound = (lowest if self._name == "max" else highest)(self._wide)
        if not self._by_keys:
            return bound
        key = int(np.array(np.inf, self._wide).view(self.dtype))
        return key if bound > 0 else ~key

    def combined(self, total: Scalar, value: Scalar) -> Scalar:
        value = cast(value, self._wide)
        if self._by_keys:
            of_nan = (highest if self._name == "max" else lowest)(self.dtype)
            value = select(not_equal(value, value), of_nan, ordered_bits(value))
        return primitive(f"running_{self._name}", total, value)

    def value(self, total: Scalar) -> Scalar:
        return value_of(total, self._wide) if self._by_keys else total
