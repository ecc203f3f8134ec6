"""Ranking and suppression by NumPy, for the references."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.dtypes import INDEX
from ..rules import Array
from .pieces import widened_array
from .suppressor import Overlap


def best_first(scores: Array) -> Array:
    """Equal scores keep their order, and NaN is the best."""
    return len(scores) - 1 - np.argsort(widened_array(scores)[::-1], kind="stable")[::-1]


def overlaps(form: Overlap, boxes: Array, box: Array) -> Array:
    """Of each row of `boxes` with `box`."""
    lows, highs = np.split(widened_array(np.vstack([box, boxes])), 2, 1)
    if form.orders_corners:
        lows, highs = np.minimum(lows, highs), np.maximum(lows, highs)
    margin = int(form.counts_pixels)
    areas = (highs - lows + margin).prod(1)
    shared = (np.minimum(highs[1:], highs[0]) - np.maximum(lows[1:], lows[0]) + margin).clip(0).prod(1)
    return np.where(shared > 0, shared / (areas[1:] + areas[0] - shared), 0)


def surviving(
    form: Overlap, boxes: Array, order: Array, limit: Any, most: int, rivals: Callable[[Any, Array], Any] | None = None
) -> Array:
    """The first `most` of `order` that no earlier survivor overlaps too much, or all of them for -1.

    `rivals` says which of some later boxes a survivor may suppress.
    """
    kept, left = [], order
    while left.size and len(kept) != most:
        kept.append(best := left[0])
        shares = overlaps(form, boxes[left := left[1:]], boxes[best])
        bound = np.asarray(limit).astype(shares.dtype).reshape(())
        loses = shares >= bound if form.includes_limit else shares > bound
        left = left[~(loses & rivals(best, left) if rivals else loses)]
    return np.array(kept, INDEX)


def precise_exps(x: Array) -> Array:
    return np.exp(x.astype("float64")).astype(x.dtype)
