"""Write and read native objects from Python."""

from __future__ import annotations

import ctypes
import math
from array import array
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from ...base.memory import require_room
from ...ir.dtypes import BYTES, DTYPES, FLOATS, NAMES, as_bits, lowest
from ...kernels.abi import VIEW_MARK, TensorWord
from .context import WORDS, Context

_SIGN_BITS = {dtype: -int(lowest(dtype)) for dtype in DTYPES if dtype not in FLOATS}
_DTYPE_NUMBERS = {name: number for number, name in enumerate(DTYPES)}
_HEADER_BYTES = object.__basicsize__
_DATA, _DTYPE, _RANK, _DIMS = [int(TensorWord[name]) for name in ("DATA", "DTYPE", "RANK", "DIMS")]  # enums are slow
_COPIED_BYTES = 1 << 14  # a larger result keeps its memory, and is not copied out


def scalar_bits(scalar: np.ndarray) -> int:
    return int(bool(scalar)) if scalar.dtype == bool else int.from_bytes(scalar.tobytes(), "little")


def scalar_from_bits(bits: int, dtype: str) -> np.ndarray:
    if dtype in FLOATS:
        return np.array(bits, as_bits(dtype)).view(dtype).copy()
    return np.array(bits - 2 * (bits & _SIGN_BITS[dtype]), dtype)


def data_address(tensor: np.ndarray) -> int:
    """NumPy's C interface puts it right after the object's header. `tensor.ctypes` takes twenty times as long."""
    return WORDS[(id(tensor) + _HEADER_BYTES >> 3) - 1]


def word_at(address: int) -> int:
    return WORDS[(address >> 3) - 1]


def words_at(address: int, count: int) -> list[int]:
    start = (address >> 3) - 1
    return WORDS[start : start + count].tolist()


def write_words(address: int, words: list[int]) -> None:
    start = (address >> 3) - 1
    WORDS[start : start + len(words)] = array("Q", words)


class Image:
    """Immortal objects in memory that Python owns. They last as long as the image, and are there after `flush`."""

    def __init__(self, capacity: int = 512) -> None:
        self._kept: list[Any] = []
        self._capacity = capacity // 2
        self._unwritten: list[int] = []  # the words before `_next`
        self._next = self._end = 0

    def add(self, words: list[int]) -> int:
        address = self._next
        if (end := address + 8 * len(words)) >= self._end:
            self._grow(len(words))
            return self.add(words)
        self._next = end
        self._unwritten += words
        return address

    def _grow(self, needed: int) -> None:
        self.flush()
        self._capacity = 2 * max(self._capacity, needed)
        self._kept.append(array("Q", bytes(8 * self._capacity)))
        self._next = self._kept[-1].buffer_info()[0]
        self._end = self._next + 8 * self._capacity

    def flush(self) -> None:
        words, self._unwritten = array("Q", self._unwritten), []
        ctypes.memmove(self._next - 8 * len(words), words.buffer_info()[0], 8 * len(words))

    def add_tensor(self, tensor: np.ndarray) -> int:
        """A header over the array's own data, where that is contiguous. `@writable` reads its size word."""
        size = 0 if tensor.flags.writeable else tensor.nbytes << 1 | 1
        if not tensor.flags.carray:
            tensor = np.require(tensor, requirements=["C", "A"])
        self._kept.append(tensor)
        return self.add(
            [0, data_address(tensor), size, _DTYPE_NUMBERS[NAMES[tensor.dtype]], tensor.ndim, *tensor.shape]
        )


def take_tensor(context: Context, address: int, copies: bool = False) -> np.ndarray:
    """The tensor at `address` as an array that outlives the heap. Only its first taker can get its very memory."""
    header = WORDS[(address >> 3) - 1 :]
    shape, dtype = tuple(header[_DIMS : _DIMS + header[_RANK]]), DTYPES[header[_DTYPE]]
    size = math.prod(shape) * BYTES[dtype]
    if copies or size <= _COPIED_BYTES or header[0] == 0 or header[TensorWord.BYTES] & VIEW_MARK:
        require_room(size)
        copy = np.empty(shape, dtype)
        ctypes.memmove(data_address(copy), header[_DATA], size)
        return copy
    header[0] = 0  # immortal, so nothing that still points here frees it
    return np.asarray(_DetachedData(context, address, header[_DATA], shape, dtype)).view(dtype)


class _DetachedData:
    """Owns a block that has left the heap, and frees it when the last array over it has gone."""

    _free: Callable[[], object] = int  # which does nothing
    __del__ = property(attrgetter("_free"))  # runs no Python code, in which a Ctrl-C would be raised and ignored

    def __init__(self, context: Context, address: int, data: int, shape: tuple[int, ...], dtype: str) -> None:
        self._free = partial(context.runtime.free_block, context.runtime.detach(context.address, address))
        self.__array_interface__ = {
            "version": 3,
            "data": (data, False),
            "shape": shape,
            "typestr": f"<u{BYTES[dtype]}",
        }
