"""What convolutions and pools share: layouts, and the geometry of a window that slides along an axis."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from ...ir.loop_builder import TensorSpec, let, require
from ...ir.operator import Operator
from ...ir.scalar import Dim, all_of
from ..attributes import Ints
from ..literals import plain, repeated
from ..rules import Array

MAX_EXTENT = 2**31 - 1  # of a stride, a padding or a window; a sum of two products of them fits an index

_LAYOUT_AXIS = re.compile(r"[A-Z]|[1-9][0-9]{0,8}[a-z]")  # a split fits 32 bits
_T = TypeVar("_T")


def spatial_letters(rank: int) -> str:
    return "DHW"[-rank:]


def channels_last(rank: int) -> str:
    return f"N{spatial_letters(rank)}C"


def layout_axes(text: str) -> list[str]:
    """The axes that a layout names, such as N, C, H, W and 4c."""
    return _LAYOUT_AXIS.findall(text)


class Layout:
    """Converts between the order in which a tensor stores its axes and the standard order that operators work in."""

    def __init__(self, attribute: str, text: str, standard: Sequence[str]) -> None:
        axes = layout_axes(text)
        fits = "".join(axes) == text and sorted(axes) == sorted(set(standard))
        require(fits, '{} must be a permutation of {}, not "{}"', attribute, "".join(standard), text)
        self._description = f'{attribute} is "{text}"'
        self._stored_positions = [axes.index(axis) for axis in standard]
        self._standard_positions = [standard.index(axis) for axis in axes]

    def standard(self, stored: Sequence[_T]) -> tuple[_T, ...]:
        return tuple(stored[position] for position in self._stored_positions)

    def stored(self, standard: Sequence[_T]) -> tuple[_T, ...]:
        return tuple(standard[position] for position in self._standard_positions)

    def stored_shape(self, standard: Sequence[Dim]) -> tuple[Dim, ...]:
        return self.stored(standard)

    def standard_shape(self, x: TensorSpec) -> tuple[Dim, ...]:
        require(x.rank == len(self._stored_positions), "{}, but the shape is {}", self._description, x.shape)
        return self.standard(x.shape)

    def standard_array(self, stored: Array) -> Array:
        return stored.transpose(self._stored_positions)

    def stored_array(self, standard: Array) -> Array:
        return standard.transpose(self._standard_positions)


class Slide(NamedTuple):
    """How a window moves along one axis, and the padding at the two ends. A tap is a position within the window."""

    stride: int
    dilation: int
    before: int
    after: int

    def span(self, taps: Dim) -> Dim:
        return (taps - 1) * self.dilation + 1

    def start(self, window: Dim) -> Dim:
        """The index in the data of a window's first tap. It is negative in the padding."""
        return window * self.stride - self.before

    def window_count(self, size: Dim, taps: Dim, round_up: bool = False) -> Dim:
        padded = size + self.before + self.after
        count = let((padded - self.span(taps) + (self.stride - 1) * round_up) // self.stride + 1)
        require(count >= 0, "a window that spans {} does not fit a padded size of {}", self.span(taps), padded)
        return count


def _require_length(attribute: str, values: Sequence[Any], lengths: Sequence[int]) -> None:
    allowed = " or ".join(map(str, sorted(set(lengths))))
    require(len(values) in lengths, "{} must have length {}, but is {}", attribute, allowed, values)


def checked_extents(attribute: str, values: Ints, lengths: Sequence[int], least: int) -> Ints:
    _require_length(attribute, values, lengths)
    in_range = all(least <= value <= MAX_EXTENT for value in values)
    require(in_range, "{} must hold values from {} to {}, but is {}", attribute, least, MAX_EXTENT, values)
    return values


def require_modest_sizes(sizes: Sequence[Dim]) -> None:
    require(all_of(size <= MAX_EXTENT for size in sizes), "the sizes {} may not pass {}", sizes, MAX_EXTENT)


def slides_of(rank: int, strides: Ints, dilation: Ints, padding: Ints) -> list[Slide]:
    """`padding` has one value for all sides, or one for each axis, or all the leading ones and then the trailing."""
    checked_extents("strides", strides, [rank], least=1)
    checked_extents("dilation", dilation, [rank], least=1)
    checked_extents("padding", padding, [1, rank, 2 * rank], least=0)
    sides = padding * (2 * rank // len(padding))
    return [Slide(*values) for values in zip(strides, dilation, sides[:rank], sides[rank:], strict=True)]


_PER_AXIS = ("strides", "dilation", "pool_size", "output_padding", "output_size")


class Windowed(Operator):
    """Gives one form to the many ways in which a call can write the same windows."""

    rank: ClassVar[int]

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        completed = {name: repeated(given[name], cls.rank) for name in _PER_AXIS if name in given}
        if completed.get("output_size", ()) is None:
            completed["output_size"] = ()
        if isinstance(padding := plain(repeated(given.get("padding"), cls.rank)), list):
            completed["padding"] = padding * 2 if len(padding) == cls.rank else padding
        if given["out_layout"] in (None, given.get("layout", given.get("data_layout"))):
            completed["out_layout"] = ""
        for name, values in (given | completed).items():  # as in TVM, the call itself fails
            lengths = {"padding": [1, cls.rank, 2 * cls.rank], "output_padding": [1, cls.rank]}.get(name, [cls.rank])
            if name in ("strides", "dilation", "padding", "output_padding") and isinstance(plain(values), list):
                _require_length(name, plain(values), lengths)
        return completed

    def restore_arguments(self, written: dict[str, Any]) -> dict[str, Any]:
        return {name: None for name in ("out_layout", "output_size") if not written.get(name)}


def in_phase(slides: Sequence[Slide], tap: Sequence[int], shape: Sequence[int]) -> Array:
    """Where a transposed convolution multiplies by this tap: by the data, or beyond its ends by zero."""
    lands = np.zeros(shape, bool)
    firsts = [(at * slide.dilation - slide.before) % slide.stride for slide, at in zip(slides, tap, strict=True)]
    lands[*[slice(first, None, slide.stride) for first, slide in zip(firsts, slides, strict=True)]] = True
    return lands
