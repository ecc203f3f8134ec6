"""Write and read native memory from Python."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ...ir.dtypes import DTYPES, NAMES
from ...kernels.abi import Holding, TensorWord
from ..bytecode.layouts import GUEST, OBJECT, Kind, Layout

# The process's memory as 64-bit words: `_WORDS[address // 8 - 1]` is the word at `address`.
_WORDS = memoryview((ctypes.c_char * (1 << 62)).from_address(8)).cast("B").cast("q")


def word_at(address: int) -> int:
    return _WORDS[(address >> 3) - 1]


def words_at(address: int, count: int) -> list[int]:
    start = (address >> 3) - 1
    return _WORDS[start : start + count].tolist()


def write_words(address: int, words: Sequence[int]) -> None:
    start = (address >> 3) - 1
    _WORDS[start : start + len(words)] = array("q", words)


class ConstantTable:
    """At `address` is a word for each array: a tensor that is never freed or written to, for as long as this lives."""

    def __init__(self, arrays: Sequence[np.ndarray]) -> None:
        self._arrays = [np.require(each, requirements=["C", "A"]) for each in arrays]
        headers = [constant_header(each, each.ctypes.data) for each in self._arrays]
        self._words = array("q", [0] * (len(headers) + 1) + [word for header in headers for word in header])
        self.address = self._words.buffer_info()[0]
        starts = accumulate(map(len, headers), initial=len(headers) + 1)
        write_words(self.address, [self.address + 8 * start for start in starts])


def constant_header(tensor: np.ndarray, data: Any) -> list[Any]:
    words: list[Any] = [0] * TensorWord.DIMS + list(tensor.shape)
    words[TensorWord.DATA], words[TensorWord.HOLDING] = data, Holding.READ_ONLY
    words[TensorWord.DTYPE], words[TensorWord.RANK] = DTYPES.index(NAMES[tensor.dtype]), tensor.ndim
    return words


def layout_row(layout: Layout, overwritten: Collection[tuple[str, int]]) -> list[int]:
    """Its `Row`. A tensor of these dtypes and ranks is bound, since kept objects never change."""
    bound = layout.head is Kind.REFERENCE or layout.head == GUEST
    if layout.head is Kind.TENSOR:
        bound = sum({1 << DTYPES.index(dtype) for dtype, _ in overwritten})
    return [layout.bytes, layout.reps.count(OBJECT), bound]
