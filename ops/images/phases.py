"""A transposed convolution as ordinary ones, which multiply by none of the zeros between the data's elements.

The positions of the result that leave one remainder by the strides are a phase. Each meets its own share of the taps.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...ir.loop_builder import let
from ...ir.scalar import Condition, Dim, Index, equal, product, select
from ..products.tiles import ravelled, unravelled
from .windows import Slide

_MAX_PHASES = 1024
_MAX_BORDER = 1 << 16  # positions of padding, if the data had one


class _Axis:
    def __init__(self, slide: Slide, taps: int, extension: int) -> None:
        self.slide, self.taps = slide, taps
        self._common = math.gcd(slide.stride, slide.dilation)
        self.period = slide.stride // self._common  # between the taps of a phase
        self.step = slide.dilation // self._common  # between the elements that they meet
        self.most_taps = -(-taps // self.period)
        self.surplus = (taps - 1) * slide.dilation + 1 + extension - slide.before - slide.after - slide.stride

    @property
    def borders(self) -> Slide:
        """The padding within which every phase finds all that it reads."""
        stride, dilation, before, _ = self.slide
        after = -(-self.surplus // stride) + (stride - 1 + before) // stride
        return Slide(1, 1, max(((self.taps - 1) * dilation - before) // stride, 0), max(after, 0))

    def _first_tap(self, phase: Dim) -> Dim:
        return (phase + self.slide.before) // self._common * pow(self.step, -1, self.period) % self.period

    def tap_count(self, phase: Dim) -> Dim:
        is_even = self.taps % self.period == 0
        count = self.most_taps if is_even else (self.taps + self.period - 1 - self._first_tap(phase)) // self.period
        return let(select(self._common == 1 or equal((phase + self.slide.before) % self._common, 0), count, 0))

    def first_source(self, phase: Dim) -> Dim:
        """Where the phase's first tap meets the padded data, for its first position."""
        stride, dilation, before, _ = self.slide
        return let((phase + before - self._first_tap(phase) * dilation) // stride + self.borders.before)

    def phase_of(self, tap: Dim) -> Dim:
        return (tap * self.slide.dilation - self.slide.before) % self.slide.stride


class Phases:
    """A phase has an entry for each spatial axis. Its taps are numbered in order, as the segments of a product."""

    def __init__(self, slides: Sequence[Slide], window: Sequence[int], extensions: Sequence[int]) -> None:
        self._axes = [_Axis(*each) for each in zip(slides, window, extensions, strict=True)]
        self.shape = tuple(slide.stride for slide in slides)
        self.count, self.most_taps = math.prod(self.shape), math.prod(axis.most_taps for axis in self._axes)
        self.borders = [axis.borders for axis in self._axes]

    @property
    def suit_tiles(self) -> bool:
        """Huge strides or dilations must cost no memory."""
        border = math.prod(1 + each.before + each.after for each in self.borders)
        return self.count <= _MAX_PHASES and border <= _MAX_BORDER

    def _tap_counts(self, phase: Index) -> Index:
        return tuple(axis.tap_count(entry) for axis, entry in zip(self._axes, phase, strict=True))

    def tap_count(self, phase: Index) -> Dim:
        return let(product(self._tap_counts(phase)))

    def place(self, tap: Index) -> tuple[Any, Any]:
        """The number of a tap's phase, and its own number in that. They are known if the tap is."""
        phase = tuple(axis.phase_of(entry) for axis, entry in zip(self._axes, tap, strict=True))
        within = tuple(entry // axis.period for axis, entry in zip(self._axes, tap, strict=True))
        return ravelled(phase, self.shape), ravelled(within, self._tap_counts(phase))

    def source(self, phase: Index, number: Dim) -> Index:
        """Where this tap of a phase meets the padded data, for its first position."""
        along = zip(self._axes, phase, unravelled(number, self._tap_counts(phase)), strict=True)
        return tuple(axis.first_source(entry) - tap * axis.step for axis, entry, tap in along)

    def is_inside(self, position: Index, result: Sequence[Dim]) -> list[Condition]:
        """For each axis on which some phases may have one position fewer than the first."""
        along = zip(self.shape, position, result, strict=True)
        return [at < size for stride, at, size in along if (size % stride if isinstance(size, int) else stride > 1)]
