"""The windows of a convolution or a pool, and pools over them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...ir.dtypes import INDEX, lowest
from ...ir.symbolic import Size
from .padding import padded
from .sizes import quotient, smaller
from .slices import sliced
from .tensors import R, Tensor, constant, of_sizes


def multiples(step: int, count: Size) -> Tensor:
    """The first `count`, from 0."""
    return R("arange", 0, count, 1, INDEX).with_shape([count]) * step


def biased(y: Tensor, bias: Tensor | None) -> Tensor:
    """`bias` has a number for each channel."""
    return y if bias is None else y + bias.reshape([y.shape[1], *[1] * (y.rank - 2)])


class Windows(NamedTuple):
    taps: list[Any]
    strides: list[int]
    dilations: list[int]
    pads: list[Any]  # before each axis, then after each

    @property
    def rank(self) -> int:
        return len(self.taps)

    @property
    def spans(self) -> list[Size]:
        return [(taps - 1) * dilation + 1 for taps, dilation in zip(self.taps, self.dilations, strict=True)]

    @property
    def has_fixed_pads(self) -> bool:
        return all(isinstance(pad, int) for pad in self.pads)

    def with_fixed_pads(self, x: Tensor, fill: float = 0) -> tuple[Tensor, Windows]:
        """An attribute cannot wait for the run, so such padding is put around the data."""
        if self.has_fixed_pads:
            return x, self
        widths = [(0, 0), (0, 0), *zip(self.pads[: self.rank], self.pads[self.rank :], strict=True)]
        return padded(x, widths, fill), self._replace(pads=[0] * len(self.pads))


def pooled(kind: str, x: Tensor, windows: Windows, rounds_up: bool, counts_padding: bool = False) -> Tensor:
    x, windows = windows.with_fixed_pads(x, lowest(x.dtype) if kind == "max" else 0)
    name = f"nn.{kind}_pool{windows.rank}d"
    y = R(name, x, windows.taps, windows.strides, windows.pads, windows.dilations, rounds_up, counts_padding)
    return _without_late_windows(y, x, windows) if rounds_up else y


def _without_late_windows(y: Tensor, x: Tensor, windows: Windows) -> Tensor:
    """No window starts after the data. Relax's `ceil_mode` drops only the last of those."""
    for axis, stride in enumerate(windows.strides):
        if windows.pads[windows.rank + axis] + stride > windows.spans[axis]:
            starts_in_time = quotient(x.shape[2 + axis] + windows.pads[axis] + (stride - 1), stride)
            y = sliced(y, 2 + axis, 0, smaller(y.shape[2 + axis], starts_in_time))
    return y


def window_sums(x: Tensor, windows: Windows, rounds_up: bool) -> Tensor:
    """A mean leaves out what is past the padding, so the padding grows to hold the last window."""
    more = [0] * windows.rank + [(stride - 1) * rounds_up for stride in windows.strides]
    widened = windows._replace(pads=[pad + each for pad, each in zip(windows.pads, more, strict=True)])
    sums = pooled("avg", x, widened, False, counts_padding=True) * math.prod(windows.taps)
    return _without_late_windows(sums, x, windows) if rounds_up else sums


def tap_positions(windows: Windows, axis: int, size: Size, count: Size) -> Tensor:
    """For each window along an axis. A tap in the padding repeats the window's first in the data."""
    dilation, last = constant(windows.dilations[axis], INDEX), of_sizes(size - 1)
    starts = multiples(windows.strides[axis], count).reshape([count, 1]) - of_sizes(windows.pads[axis])
    firsts = R("minimum", R("maximum", starts, R("floor_mod", starts, dilation)), last)
    positions = starts + multiples(windows.dilations[axis], windows.taps[axis])
    return R("where", (positions >= 0) & (positions <= last), positions, firsts)


def winners(x: Tensor, numbers: Tensor, windows: Windows, counts: Sequence[Size]) -> Tensor:
    """The number of each window's first largest element."""
    return largest_taps(x, numbers, lambda axis: tap_positions(windows, axis - 2, x.shape[axis], counts[axis]))[1]


def largest_taps(x: Tensor, numbers: Tensor, positions_along: Callable[[int], Tensor]) -> tuple[Tensor, Tensor]:
    """Each window's largest element, and its number. Taking the last axis first lets the first of equals win."""
    for axis in reversed(range(2, x.rank)):
        positions = positions_along(axis)
        taps = R("take", x, positions, axis)
        best = R("argmax", taps, axis + 1, True)
        numbers = R("squeeze", R("gather_elements", R("take", numbers, positions, axis), best, axis + 1), [axis + 1])
        x = R("max", taps, [axis + 1])
    return x, numbers
