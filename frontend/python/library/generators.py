"""NumPy's `Generator`, with its own stream: PCG64 is a multiplication and an addition on 128 bits."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..functions.arrays import into
from ..functions.builtin import index, is_constant, refuse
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


def _narrow_fraction(state: Any) -> float:
    return float(_next_half(state) >> 8) * 2.0**-24


def _drawn(draw: Any, size: Any, dtype: Any, *args: Any) -> Any:
    if size is None:
        return draw(*args)
    values = np.empty(size, dtype)
    flat = values.reshape(-1)
    for at in range(len(flat)):
        flat[at] = draw(*args)
    return values


@outlined
def _between(state: Any, first: int, last: int) -> int:
    """By Lemire's multiplication. A draw that would bias it is repeated."""
    if last < first:
        raise ValueError("low >= high")
    most = (np.int64(last) - first).astype(np.uint64)
    count = most + 1
    while 0 < most <= _HALF:
        product = _next_half(state) * count
        if product & _HALF >= count or product & _HALF >= (_HALF - most) % count:
            return first + int(product >> 32)
    while most:
        word = _next_word(state)
        if word * count >= ~most % count:
            return int((_high_product(word, count) if count else word).astype(np.int64) + first)
    return first


@outlined
def _masked_up_to(state: Any, most: int) -> int:
    """As NumPy's shuffle draws."""
    mask = (1 << most.bit_length()) - 1
    while (value := int(_next_half(state) & mask)) > most:
        pass
    return value


def _ziggurat(edge: float, tail: float, density: Any, inverse: Any, scale: float) -> tuple[Any, Any, Any]:
    """Marsaglia and Tsang's 256 layers of one area: their steps, the draws that are surely inside, and their floors."""
    area, edges = edge * density(edge) + tail, [edge]
    while len(edges) < 255:
        edges.insert(0, inverse(area / edges[0] + density(edges[0])))
    widths = np.array([area / density(edge), *edges])
    return widths / scale, np.array([edge, 0, *edges[:-1]]) / widths * scale, np.array([1, *map(density, edges)])


_BELL_EDGE, _DECAY_EDGE = 3.6541528853610088, 7.69711747013105  # at which the layers reach the top
_BELL_STEPS, _BELL_LIMITS, _BELL_FLOORS = _ziggurat(
    _BELL_EDGE,
    math.sqrt(math.pi / 2) * math.erfc(_BELL_EDGE / math.sqrt(2)),
    lambda x: math.exp(-x * x / 2),
    lambda y: math.sqrt(-2 * math.log(y)),
    2.0**52,
)
_DECAY_STEPS, _DECAY_LIMITS, _DECAY_FLOORS = _ziggurat(
    _DECAY_EDGE, math.exp(-_DECAY_EDGE), lambda x: math.exp(-x), lambda y: -math.log(y), 2.0**53
)


def _height_in(state: Any, floors: Any, layer: int) -> Any:
    return floors[layer] + (floors[layer - 1] - floors[layer]) * _fraction(state)


@outlined
def _normal(state: Any) -> float:
    while True:
        word = _next_word(state)
        layer, steps = int(word & 255), int(word >> 9 & 2**52 - 1)
        x = float(steps * _BELL_STEPS[layer])
        if steps < _BELL_LIMITS[layer] or (layer and _height_in(state, _BELL_FLOORS, layer) < np.exp(-x * x / 2)):
            return -x if word & 256 else x
        while not layer:
            beyond = float(-np.log1p(-_fraction(state)) / _BELL_EDGE)
            if -2 * np.log1p(-_fraction(state)) > beyond * beyond:
                return -(_BELL_EDGE + beyond) if steps & 256 else _BELL_EDGE + beyond


@outlined
def _exponential(state: Any) -> float:
    while True:
        word = _next_word(state)
        layer, steps = int(word >> 3 & 255), int(word >> 11)
        x = float(steps * _DECAY_STEPS[layer])
        if steps < _DECAY_LIMITS[layer] or (layer and _height_in(state, _DECAY_FLOORS, layer) < np.exp(-x)):
            return x
        if not layer:
            return float(_DECAY_EDGE - np.log1p(-_fraction(state)))


def _scaled(draw: Any, state: Any, offset: Any, scale: Any, size: Any) -> Any:
    offsets, scales = np.asarray(offset, float), np.asarray(scale, float)
    if (scales < 0).any():
        raise ValueError("the scale of a distribution must not be negative")
    if size is None and not offsets.ndim and not scales.ndim:
        return float(offsets) + float(scales) * draw(state)
    values = _drawn(draw, (offsets + scales).shape if size is None else size, float, state)
    values *= scales
    values += offsets
    return values


def _refuse_unless(holds: bool, what: str, help: str) -> None:
    if not is_constant(holds) or not holds:
        refuse(f"a `Generator` does not take {what} in compiled code", help)


class Generator:
    """Each method has all of NumPy's parameters, since a call that lacked one would be a TypeError."""

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise TypeError("Unsupported dtype for random")
        draw = _narrow_fraction if np.dtype(dtype) == np.float32 else _fraction
        return into(out, _drawn(draw, out.shape if size is None and out is not None else size, dtype, self))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        width = np.asarray(high, float) - np.asarray(low, float)
        if not np.isfinite(width).all():
            raise OverflowError("high - low range exceeds valid bounds")
        return _scaled(_fraction, self, low, width, size)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        _refuse_unless(np.dtype(dtype) == np.float64, "this dtype", "draw float64, and call `.astype`")
        return into(out, _drawn(_normal, out.shape if size is None and out is not None else size, float, self))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return _scaled(_normal, self, loc, scale, size)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return _scaled(_exponential, self, 0.0, scale, size)

    def integers(
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        _refuse_unless(np.dtype(dtype).name in ("int32", "int64"), "this dtype", "draw int64, and call `.astype`")
        _refuse_unless(not np.ndim(low) and (high is None or not np.ndim(high)), "arrays as bounds", "write a loop")
        first, last = (0, int(low)) if high is None else (int(low), int(high))
        last -= not endpoint
        if first < np.iinfo(dtype).min or last > np.iinfo(dtype).max:
            raise ValueError("a bound is out of bounds for the dtype")
        drawn = _drawn(_between, size, dtype, self, first, last)
        return np.dtype(dtype).type(drawn) if size is None and dtype is not int else drawn

    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True
    ) -> Any:
        count = np.shape(a)[axis] if np.ndim(a) else _population(a)
        at = np.zeros(() if size is None else size, int)
        if count <= 0 and at.size:
            raise ValueError("a must be a positive integer, or not be empty")
        at[...] = _chosen(self, count, at.size, replace, p, shuffle).reshape(at.shape)
        if not np.ndim(a):
            return int(at) if size is None else at
        return np.take(a, at, axis) if size is None else np.asarray(np.take(a, at, axis))

    def shuffle(self, x: Any, axis: int = 0) -> None:
        items = x.swapaxes(0, axis) if isinstance(x, np.ndarray) else x
        for at in range(len(items) - 1, 0, -1):
            other = _masked_up_to(self, at)
            late = items[at].copy() if isinstance(items, np.ndarray) else items[at]
            items[at], items[other] = items[other], late

    def permutation(self, x: Any, axis: int = 0) -> Any:
        items = np.arange(x) if isinstance(x, (int, np.integer)) else np.array(x)
        self.shuffle(items, axis)
        return items


def _population(a: Any) -> int:
    if np.asarray(a).dtype.kind == "f":
        raise ValueError("a must be a sequence or an integer")
    return index(a)


def _chosen(state: Any, count: int, size: int, replace: bool, p: Any, shuffle: bool) -> Any:
    weights = None if p is None else _checked_weights(np.asarray(p), count)
    if replace:
        return _drawn(_between, size, int, state, 0, count - 1) if weights is None else _weighted(state, weights, size)
    if size > (count if weights is None else np.count_nonzero(weights)):
        raise ValueError("Cannot take a larger sample than population when replace is False")
    return _distinct(state, count, size, shuffle) if weights is None else _distinct_weighted(state, weights, size)


def _checked_weights(weights: Any, count: int) -> Any:
    if weights.ndim != 1 or len(weights) != count:
        raise ValueError("a and p must have same size")
    slack = math.sqrt(np.finfo(np.result_type(weights, 1.0)).eps)
    if not ((weights >= 0).all() and abs(weights.sum(dtype=float) - 1) <= slack):
        raise ValueError("Probabilities must not be negative, and must sum to 1")
    return weights.astype(float)


def _weighted(state: Any, weights: Any, size: int) -> Any:
    totals = np.cumsum(weights)
    return np.searchsorted(totals / totals[-1], state.random(size), side="right")


def _distinct_weighted(state: Any, weights: Any, size: int) -> Any:
    """Each round draws as many as are lacking, and keeps those that are new."""
    chosen, filled = np.zeros(size, int), 0
    while filled < size:
        for at in _weighted(state, weights, size - filled):
            if weights[at]:
                chosen[filled], weights[at], filled = at, 0, filled + 1
    return chosen


@outlined
def _distinct(state: Any, count: int, size: int, shuffle: bool) -> Any:
    """Floyd's method, except where NumPy shuffles the end of a long range instead."""
    if count > 10_000 and size > count // (50 if shuffle else 20):
        return _shuffled_from(state, np.arange(count), max(count - size, 1))[count - size :].copy()
    chosen, taken = np.zeros(size, int), set()
    for at, most in enumerate(range(count - size, count)):
        drawn = _between(state, 0, most)
        chosen[at] = drawn = most if drawn in taken else drawn
        taken.add(drawn)
    return _shuffled_from(state, chosen, 1) if shuffle else chosen


def _shuffled_from(state: Any, items: Any, first: int) -> Any:
    for at in reversed(range(first, len(items))):
        other = _between(state, 0, at)
        items[at], items[other] = items[other], items[at]
    return items


implements((object, "generator"))(Generator)
