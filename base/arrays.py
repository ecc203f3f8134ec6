"""Place and compare arrays that are too large to copy on the way."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

LINE_BYTES = 64
_SAMPLED = 1024  # elements
_COMPARED_AT_ONCE = 1 << 18


def aligned_empty(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """It starts on a cache line, since kernels read weights a line at a time."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + LINE_BYTES, "uint8")
    return room[-room.ctypes.data % LINE_BYTES :][:size].view(dtype).reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """Read-only and in C order."""
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    copy.flags.writeable = False
    return copy


def bytes_of(array: np.ndarray) -> np.ndarray:
    """In C order, and without a copy if it lies so."""
    return np.ascontiguousarray(array).reshape(-1).view("uint8")


def owner_of(array: np.ndarray) -> np.ndarray:
    """The array that it is a view of, or itself."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


class Twins:
    """Finds arrays with the same shape, dtype and bits, however they lie in memory."""

    def __init__(self) -> None:
        self._seen: defaultdict[Any, list[np.ndarray]] = defaultdict(list)

    def first(self, array: np.ndarray) -> np.ndarray:
        """The earliest of those that this was asked about."""
        sample = array.flat[:: (array.size // _SAMPLED) | 1]
        alike = self._seen[array.shape, array.dtype, sample.tobytes()]
        for other in alike:
            if sample.size == array.size or _have_same_bits(other, array):
                return other
        alike.append(array)
        return array


def _have_same_bits(one: np.ndarray, other: np.ndarray) -> bool:
    if (one.ctypes.data, one.strides) == (other.ctypes.data, other.strides):
        return True
    rows = max(_COMPARED_AT_ONCE * len(one) // one.size, 1)
    return all(one[at : at + rows].tobytes() == other[at : at + rows].tobytes() for at in range(0, len(one), rows))
