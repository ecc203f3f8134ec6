"""Pools: the maximum or the mean of each window."""

from __future__ import annotations

from typing import ClassVar

from ...ir.expr import Expr
from ..registry import operator
from ..usage import Usage
from .pool_parts import Adaptive, Average, Dividing, Maximum, Sliding, SlidingAverage
from .windows import spatial_letters


def _sliding(kind: str, rank: int, count_include_pad: bool = False) -> str:
    return (
        f"nn.{kind}_pool{rank}d(data, pool_size=1, strides=1, padding=0, dilation=1, "
        f"ceil_mode: trimmed_ceil_mode = False, count_include_pad={count_include_pad}, "
        f"layout='NC{spatial_letters(rank)}', out_layout=None)"
    )


def _sliding_in_relay(kind: str, rank: int) -> str:
    window = f"pool_size={(1,) * rank}, strides=..., dilation=..., padding=..."
    counting = ", count_include_pad=False" if kind == "avg" else ""
    return f"nn.{kind}_pool{rank}d(data, {window}, layout=..., out_layout='', ceil_mode=False{counting})"


def _adaptive(rank: int) -> str:
    return f"nn.adaptive_avg_pool{rank}d(data, output_size=None, layout='NC{spatial_letters(rank)}', out_layout=None)"


class _SlidingMaximum(Sliding, Maximum):
    count_include_pad: bool = False  # Relax has it, to no effect


@operator(relay=_sliding_in_relay("max", 1), relax=_sliding("max", 1))
class MaxPool1D(_SlidingMaximum):
    """Padding never wins. A window of nothing but padding gives the lowest finite value."""

    rank, layout = 1, "NCW"
    strides = dilation = (1,)
    padding = (0,)


@operator(relay=_sliding_in_relay("max", 2), relax=_sliding("max", 2))
class MaxPool2D(_SlidingMaximum):
    """Padding never wins. A window of nothing but padding gives the lowest finite value."""

    rank, layout = 2, "NCHW"
    strides = dilation = (1, 1)
    padding = (0, 0)


@operator(relay=_sliding_in_relay("max", 3), relax=_sliding("max", 3))
class MaxPool3D(_SlidingMaximum):
    """Padding never wins. A window of nothing but padding gives the lowest finite value."""

    rank, layout = 3, "NCDHW"
    strides = dilation = (1, 1, 1)
    padding = (0, 0, 0)


@operator(relay=_sliding_in_relay("avg", 1), relax=_sliding("avg", 1, count_include_pad=True))
class AvgPool1D(SlidingAverage):
    """Padding counts only with `count_include_pad`. The mean of integers rounds towards zero."""

    rank, layout = 1, "NCW"
    strides = dilation = (1,)
    padding = (0,)


@operator(relay=_sliding_in_relay("avg", 2), relax=_sliding("avg", 2))
class AvgPool2D(SlidingAverage):
    """Padding counts only with `count_include_pad`. The mean of integers rounds towards zero."""

    rank, layout = 2, "NCHW"
    strides = dilation = (1, 1)
    padding = (0, 0)


@operator(relay=_sliding_in_relay("avg", 3), relax=_sliding("avg", 3, count_include_pad=True))
class AvgPool3D(SlidingAverage):
    """Padding counts only with `count_include_pad`. The mean of integers rounds towards zero."""

    rank, layout = 3, "NCDHW"
    strides = dilation = (1, 1, 1)
    padding = (0, 0, 0)


class _Global(Dividing):
    rank, layout = 2, "NCHW"
    reduction: ClassVar[str]

    def in_relax(self, use: Usage, x: Expr) -> Expr | None:
        axes = [self.layout.index(letter) for letter in "HW"]
        is_plain = self.layout.isalpha() and all(use.shape_of(x)[axis] for axis in axes)  # an empty window has a value
        return use.call(self.reduction, x, axes, keepdims=True) if is_plain else None


@operator(relay="nn.global_max_pool2d(data, layout='NCHW', out_layout='')")
class GlobalMaxPool2D(_Global, Maximum):
    """The maximum over H and W, which remain with size 1."""

    reduction = "max"


@operator(relay="nn.global_avg_pool2d(data, layout='NCHW', out_layout='')")
class GlobalAvgPool2D(_Global, Average):
    """The mean over H and W, which remain with size 1."""

    reduction = "mean"


@operator(relay="nn.adaptive_max_pool1d(data, output_size=None, layout='NCW', out_layout='')")
class AdaptiveMaxPool1D(Adaptive, Maximum):
    """The maximum of each of `output_size` even parts, rounded outwards to whole elements."""

    rank, layout = 1, "NCW"


@operator(relay="nn.adaptive_max_pool2d(data, output_size=None, layout='NCHW', out_layout='')")
class AdaptiveMaxPool2D(Adaptive, Maximum):
    """The maximum of each of `output_size` even parts, rounded outwards to whole elements."""

    rank, layout = 2, "NCHW"


@operator(relay="nn.adaptive_max_pool3d(data, output_size=None, layout='NCDHW', out_layout='')")
class AdaptiveMaxPool3D(Adaptive, Maximum):
    """The maximum of each of `output_size` even parts, rounded outwards to whole elements."""

    rank, layout = 3, "NCDHW"


@operator(relay="nn.adaptive_avg_pool1d(data, output_size=None, layout='NCW', out_layout='')", relax=_adaptive(1))
class AdaptiveAvgPool1D(Adaptive, Average):
    """The mean of each of `output_size` even parts, rounded outwards to whole elements."""

    rank, layout = 1, "NCW"


@operator(relay="nn.adaptive_avg_pool2d(data, output_size=None, layout='NCHW', out_layout='')", relax=_adaptive(2))
class AdaptiveAvgPool2D(Adaptive, Average):
    """The mean of each of `output_size` even parts, rounded outwards to whole elements."""

    rank, layout = 2, "NCHW"


@operator(relay="nn.adaptive_avg_pool3d(data, output_size=None, layout='NCDHW', out_layout='')", relax=_adaptive(3))
class AdaptiveAvgPool3D(Adaptive, Average):
    """The mean of each of `output_size` even parts, rounded outwards to whole elements."""

    rank, layout = 3, "NCDHW"
