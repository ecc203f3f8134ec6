"""Pools: the maximum or the mean of each window."""

from __future__ import annotations

from .pool_parts import Adaptive, Average, Dividing, Maximum, Sliding, SlidingAverage
from .registry import operator
from .windows import spatial_letters


def _sliding(kind: str, rank: int, count_include_pad: bool = False) -> str:
    return (
        f"nn.{kind}_pool{rank}d(data, pool_size=1, strides=1, padding=0, dilation=1, ceil_mode=False, "
        f"count_include_pad={count_include_pad}, layout='NC{spatial_letters(rank)}', out_layout=None)"
    )


def _adaptive(rank: int) -> str:
    return f"nn.adaptive_avg_pool{rank}d(data, output_size=None, layout='NC{spatial_letters(rank)}', out_layout=None)"


class _SlidingMaximum(Sliding, Maximum):
    count_include_pad: bool = False  # Relax has it, to no effect


@operator(relay="nn.max_pool1d", relax=_sliding("max", 1))
class MaxPool1D(_SlidingMaximum):
    """Padding never wins. A window of nothing but padding gives the lowest finite value."""

    rank, layout = 1, "NCW"
    strides = dilation = (1,)
    padding = (0,)


@operator(relay="nn.max_pool2d", relax=_sliding("max", 2))
class MaxPool2D(_SlidingMaximum):
    """Padding never wins. A window of nothing but padding gives the lowest finite value."""

    rank, layout = 2, "NCHW"
    strides = dilation = (1, 1)
    padding = (0, 0)


@operator(relay="nn.max_pool3d", relax=_sliding("max", 3))
class MaxPool3D(_SlidingMaximum):
    """Padding never wins. A window of nothing but padding gives the lowest finite value."""

    rank, layout = 3, "NCDHW"
    strides = dilation = (1, 1, 1)
    padding = (0, 0, 0)


@operator(relay="nn.avg_pool1d", relax=_sliding("avg", 1, count_include_pad=True))
class AvgPool1D(SlidingAverage):
    """Padding counts only with `count_include_pad`. The mean of integers rounds towards zero."""

    rank, layout = 1, "NCW"
    strides = dilation = (1,)
    padding = (0,)


@operator(relay="nn.avg_pool2d", relax=_sliding("avg", 2))
class AvgPool2D(SlidingAverage):
    """Padding counts only with `count_include_pad`. The mean of integers rounds towards zero."""

    rank, layout = 2, "NCHW"
    strides = dilation = (1, 1)
    padding = (0, 0)


@operator(relay="nn.avg_pool3d", relax=_sliding("avg", 3, count_include_pad=True))
class AvgPool3D(SlidingAverage):
    """Padding counts only with `count_include_pad`. The mean of integers rounds towards zero."""

    rank, layout = 3, "NCDHW"
    strides = dilation = (1, 1, 1)
    padding = (0, 0, 0)


@operator(relay="nn.global_max_pool2d")
class GlobalMaxPool2D(Dividing, Maximum):
    """The maximum over H and W, which remain with size 1."""

    rank, layout = 2, "NCHW"


@operator(relay="nn.global_avg_pool2d")
class GlobalAvgPool2D(Dividing, Average):
    """The mean over H and W, which remain with size 1."""

    rank, layout = 2, "NCHW"


@operator(relay="nn.adaptive_max_pool1d")
class AdaptiveMaxPool1D(Adaptive, Maximum):
    """The maximum of each of `output_size` even parts, rounded outwards to whole elements."""

    rank, layout = 1, "NCW"


@operator(relay="nn.adaptive_max_pool2d")
class AdaptiveMaxPool2D(Adaptive, Maximum):
    """The maximum of each of `output_size` even parts, rounded outwards to whole elements."""

    rank, layout = 2, "NCHW"


@operator(relay="nn.adaptive_max_pool3d")
class AdaptiveMaxPool3D(Adaptive, Maximum):
    """The maximum of each of `output_size` even parts, rounded outwards to whole elements."""

    rank, layout = 3, "NCDHW"


@operator(relay="nn.adaptive_avg_pool1d", relax=_adaptive(1))
class AdaptiveAvgPool1D(Adaptive, Average):
    """The mean of each of `output_size` even parts, rounded outwards to whole elements."""

    rank, layout = 1, "NCW"


@operator(relay="nn.adaptive_avg_pool2d", relax=_adaptive(2))
class AdaptiveAvgPool2D(Adaptive, Average):
    """The mean of each of `output_size` even parts, rounded outwards to whole elements."""

    rank, layout = 2, "NCHW"


@operator(relay="nn.adaptive_avg_pool3d", relax=_adaptive(3))
class AdaptiveAvgPool3D(Adaptive, Average):
    """The mean of each of `output_size` even parts, rounded outwards to whole elements."""

    rank, layout = 3, "NCDHW"
