"""Lay out arrays as the strips that `tiles.py` reads."""

from __future__ import annotations

import math

import numpy as np

from ..rules import Array
from .tiles import LINE_BYTES, divided_up, strip_width


def packed(columns: Array, width: int = 0) -> Array:
    """From the last two axes, column and depth, to strip, depth and lane. The result starts on a cache line."""
    *batch, count, depth = columns.shape
    width = width or strip_width(columns.dtype.name)
    shape = (*batch, divided_up(count, width), depth, width)
    memory = np.empty(math.prod(shape) + LINE_BYTES, columns.dtype)
    strips = memory[-memory.ctypes.data % LINE_BYTES // columns.itemsize :][: math.prod(shape)].reshape(shape)
    whole, by_column = count // width, strips.swapaxes(-1, -2)
    by_column[..., :whole, :, :] = columns[..., : whole * width, :].reshape(*batch, whole, width, depth)
    by_column[..., whole:, :, :] = 0
    by_column[..., whole:, : count % width, :] = columns[..., np.newaxis, whole * width :, :]
    strips.flags.writeable = False
    return strips


def unpacked(strips: Array, count: int) -> Array:
    *batch, number, depth, width = strips.shape
    return strips.swapaxes(-1, -2).reshape(*batch, number * width, depth)[..., :count, :]
