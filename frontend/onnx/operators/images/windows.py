"""The attributes that place the windows of a convolution or a pool."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

from .....ir.symbolic import Size, combine
from ....writing.scope import ModelError
from ....writing.sizes import larger, quotient
from ....writing.tensors import Tensor
from ....writing.windows import Windows

SAME = ("SAME_UPPER", "SAME_LOWER")


class Steps(TypedDict, total=False):
    strides: list[int]
    dilations: list[int]
    pads: list[int]


class Placement(Steps, total=False):
    kernel_shape: list[int]
    auto_pad: str


def spatial_rank(x: Tensor) -> int:
    if not 3 <= x.rank <= 5:
        raise ModelError(f"its data must have one to three spatial axes, but has the rank {x.rank}")
    return x.rank - 2


def listed(name: str, given: Sequence[int] | None, length: int, least: int) -> list[int]:
    """`least` is also the default."""
    values = list(given or [least] * length)
    if len(values) != length or min(values) < least:
        raise ModelError(f"`{name}` must be {length} numbers of at least {least}, not {values}")
    return values


def halves(totals: Sequence[Size], auto_pad: str) -> list[Size]:
    """In the order of `pads`. An odd one out goes at the end only for SAME_UPPER."""
    firsts = [quotient(total + int(auto_pad != "SAME_UPPER"), 2) for total in totals]
    return firsts + [total - first for total, first in zip(totals, firsts, strict=True)]


def stepped(taps: Sequence[Size], steps: Steps) -> Windows:
    strides, dilations = (listed(name, steps.get(name), len(taps), 1) for name in ("strides", "dilations"))
    return Windows(list(taps), strides, dilations, listed("pads", steps.get("pads"), 2 * len(taps), 0))


def windows_of(x: Tensor, placement: Placement, w: Tensor | None = None) -> Windows:
    """A convolution's weight `w` gives their shape, if no attribute does."""
    kernel_shape, auto_pad = _kernel_shape(w, placement.get("kernel_shape", [])), placement.get("auto_pad", "NOTSET")
    rank = spatial_rank(x)
    if len(kernel_shape) != rank:
        raise ModelError(f"a window of the shape {list(kernel_shape)} does not fit data of rank {x.rank}")
    if auto_pad not in ("NOTSET", "VALID", *SAME):
        raise ModelError(f"`auto_pad` cannot be {auto_pad!r}")
    windows = stepped(kernel_shape, placement if auto_pad == "NOTSET" else {**placement, "pads": []})
    if auto_pad not in SAME:
        return windows
    totals = list(map(_same_padding, x.shape[2:], windows.spans, windows.strides))
    return windows._replace(pads=halves(totals, auto_pad))


def _kernel_shape(w: Tensor | None, stated: list[int]) -> Sequence[Size]:
    if w is None:
        return stated
    own = w.shape[2:]
    if stated and (len(stated) != len(own) or any(isinstance(a, int) and a != b for a, b in zip(own, stated))):  # noqa: B905
        raise ModelError(f"`kernel_shape` is {stated}, but the weight has the shape {list(w.shape)}")
    return stated or own


def _same_padding(size: Size, span: Size, stride: int) -> Size:
    """For a window to start at every multiple of the stride."""
    left_for_last = combine("floormod", size - 1, stride) + 1
    return 0 if span == 1 else larger(span - left_for_last, 0)
