"""NumPy's `Generator`, with its own stream: PCG64 is a multiplication and an addition on 128 bits."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..functions.builtin import index
from ..table import implements, outlined

_HIGH_FACTOR, _LOW_FACTOR = np.uint64(0x2360ED051FC65DA4), np.uint64(0x4385DF649FCCF645)
_HALF = 0xFFFFFFFF


def _high_product(a: Any, b: Any) -> Any:
    """The upper 64 bits."""
    middle = (a >> 32) * (b & _HALF) + ((a & _HALF) * (b & _HALF) >> 32)
    return (a >> 32) * (b >> 32) + (middle >> 32) + ((a & _HALF) * (b >> 32) + (middle & _HALF) >> 32)


@outlined
def _next_word(state: Any) -> Any:
    words = state.words
    high, low = words[0], words[1] * _LOW_FACTOR + words[3]
    high = (
        high * _LOW_FACTOR
        + words[1] * _HIGH_FACTOR
        + _high_product(words[1], _LOW_FACTOR)
        + words[2]
        + (low < words[3])
    )
    words[0], words[1] = high, low
    folded, turn = high ^ low, high >> 58
    return folded >> turn | folded << (64 - turn & 63)


def _next_half(state: Any) -> Any:
    """The other half of a word waits for the next call."""
    words = state.words
    if words[4]:
        words[4] = 0
        return words[5]
    word = _next_word(state)
    words[4], words[5] = 1, word >> 32
    return word & _HALF


def _fraction(state: Any) -> float:
    return float(_next_word(state) >> 11) * 2.0**-53


def _narrow_fraction(state: Any) -> Any:
    return np.float32(_next_half(state) >> 8) * 2.0**-24


def _drawn(draw: Any, size: Any, dtype: Any, *args: Any) -> Any:
    if size is None:
        return draw(*args)
    values = np.empty(size, dtype)
    flat = values.reshape(-1)
    for at in range(len(flat)):
        flat[at] = draw(*args)
    return values


@outlined
def _up_to(state: Any, most: int) -> int:
    """From 0 to `most`, by Lemire's multiplication. A draw that would bias it is repeated."""
    count = np.uint64(most) + 1
    while 0 < most <= _HALF:
        product = _next_half(state) * count
        if product & _HALF >= count or product & _HALF >= (_HALF - np.uint64(most)) % count:
            return int(product >> 32)
    while most:
        word = _next_word(state)
        if word * count >= ~np.uint64(most) % count:
            return int(_high_product(word, count))
    return 0


@outlined
def _masked_up_to(state: Any, most: int) -> int:
    """As NumPy's shuffle draws."""
    mask = (1 << most.bit_length()) - 1
    while (value := int(_next_half(state) & mask)) > most:
        pass
    return value


class Generator:
    def random(self, size: Any = None, dtype: Any = np.float64) -> Any:
        return _drawn(_narrow_fraction if np.dtype(dtype) == np.float32 else _fraction, size, dtype, self)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        width = np.asarray(high, float) - np.asarray(low, float)
        if not np.isfinite(width).all():
            raise OverflowError("high - low range exceeds valid bounds")
        if (width < 0).any():
            raise ValueError("high - low < 0")
        if size is None and not width.ndim:
            return float(low) + float(width) * _fraction(self)
        return np.asarray(low, float) + width * self.random(width.shape if size is None else size)

    def integers(self, low: Any, high: Any = None, size: Any = None, *, endpoint: bool = False) -> Any:
        first, last = (0, index(low)) if high is None else (index(low), index(high))
        if (last := last - (not endpoint)) < first:
            raise ValueError("low >= high")
        return np.int64(first) + _drawn(_up_to, size, np.int64, self, last - first)

    def choice(self, a: Any, size: Any = None, *, p: Any = None) -> Any:
        count = index(a) if isinstance(a, (int, np.integer)) else len(a)
        if count <= 0:
            raise ValueError("a must be a positive integer, or not be empty")
        at = self.integers(count, size=size) if p is None else _weighted(self, count, size, np.asarray(p))
        if isinstance(a, (int, np.integer)):
            return int(at) if size is None else at
        return np.asarray(a)[at]

    def shuffle(self, x: Any) -> None:
        for at in range(len(x) - 1, 0, -1):
            other = _masked_up_to(self, at)
            late = x[at].copy() if isinstance(x, np.ndarray) else x[at]
            x[at], x[other] = x[other], late

    def permutation(self, x: Any) -> Any:
        items = np.arange(x) if isinstance(x, (int, np.integer)) else np.array(x)
        self.shuffle(items)
        return items


def _weighted(state: Any, count: int, size: Any, weights: Any) -> Any:
    if weights.ndim != 1 or len(weights) != count:
        raise ValueError("a and p must have same size")
    totals, slack = np.cumsum(weights.astype(float)), math.sqrt(np.finfo(np.result_type(weights, 1.0)).eps)
    if not ((weights >= 0).all() and abs(totals[-1] - 1) <= slack):
        raise ValueError("Probabilities must not be negative, and must sum to 1")
    return np.searchsorted(totals / totals[-1], state.random(size), side="right")


implements((object, "generator"))(Generator)
