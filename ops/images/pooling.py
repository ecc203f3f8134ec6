"""Pools: the maximum or the mean of each window."""

from __future__ import annotations

from typing import ClassVar

from ...ir.expr import Expr
from ..registry import operator
from ..usage import Usage
from .pool_gradients import AverageGradient, MaximumGradient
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


def _gradient(kind: str, rank: int) -> dict[str, str]:
    """Its signatures. TVM has it only over two axes."""
    if rank != 2:
        return {"relax": f"vm.{kind}_pool{rank}d_gradient"}
    return {
        "relay": _sliding_in_relay(kind, rank).replace("(data", "_grad(out_grad, data").replace(" dilation=...,", ""),
        "relax": _sliding(kind, rank).replace("nn.", "grad.").replace("(data", "_backward(output_grad, data"),
    }


def _declare(axes: int) -> None:
    """The pools over so many spatial axes."""
    standard = f"NC{spatial_letters(axes)}"
    adaptive = f"pool{axes}d(data, output_size=None, layout='{standard}', out_layout="

    class Placed(Sliding):
        rank, layout = axes, standard
        strides = dilation = (1,) * axes
        padding = (0,) * axes

    @operator(relay=_sliding_in_relay("max", axes), relax=_sliding("max", axes))
    class MaxPool(Placed, Maximum):
        """Padding never wins. A window of nothing but padding gives the lowest finite value."""

        count_include_pad: bool = False  # Relax has it, to no effect

    @operator(relay=_sliding_in_relay("avg", axes), relax=_sliding("avg", axes, count_include_pad=axes != 2))
    class AvgPool(Placed, SlidingAverage):
        """Padding counts only with `count_include_pad`. The mean of integers rounds towards zero."""

    @operator(relay=f"nn.adaptive_max_{adaptive}'')")
    class AdaptiveMaxPool(Adaptive, Maximum):
        """The maximum of each of `output_size` even parts, rounded outwards to whole elements."""

        rank, layout = axes, standard

    @operator(relay=f"nn.adaptive_avg_{adaptive}'')", relax=f"nn.adaptive_avg_{adaptive}None)")
    class AdaptiveAvgPool(Adaptive, Average):
        """The mean of each of `output_size` even parts, rounded outwards to whole elements."""

        rank, layout = axes, standard

    MaximumGradient.declare(MaxPool, **_gradient("max", axes))
    AverageGradient.declare(AvgPool, **_gradient("avg", axes))
    MaximumGradient.declare(AdaptiveMaxPool, relax=f"vm.adaptive_max_pool{axes}d_gradient")
    AverageGradient.declare(AdaptiveAvgPool, relax=f"vm.adaptive_avg_pool{axes}d_gradient")


for _axes in (1, 2, 3):
    _declare(_axes)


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


MaximumGradient.declare(GlobalMaxPool2D, relax="vm.global_max_pool2d_gradient")
AverageGradient.declare(GlobalAvgPool2D, relax="vm.global_avg_pool2d_gradient")
