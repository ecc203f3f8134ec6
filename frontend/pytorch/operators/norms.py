"""Norms. Those that give statistics beside their result give what PyTorch's CPU kernels do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....ir.dtypes import epsilon
from ....ir.symbolic import Size
from ...writing import norms
from ...writing.sizes import product, quotient
from ...writing.tensors import R, Tensor, constant
from ..converters import converts
from ..promotion import computed_in
from .creation import filled
from .reductions import reduced


def _statistics(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor]:
    """The mean, and one over the deviation."""
    mean = reduced("mean", x, list(axes), True)
    return mean, R("rsqrt", reduced("mean", (x - mean) * (x - mean), list(axes), True) + eps)


def _by_channel(y: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    shape = [y.shape[1], *[1] * (y.rank - 2)]
    y = y if weight is None else y * weight.astype(y.dtype).reshape(shape)
    return y if bias is None else y + bias.astype(y.dtype).reshape(shape)


@converts("layer_norm")
def layer_norm(x: Tensor, shape: list[Size], /, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    weight, bias = (None if each is None else each.astype(x.dtype) for each in (weight, bias))
    return norms.layer_norm(x, x.rank - len(shape), eps, weight, bias)


@converts("native_layer_norm")
def native_layer_norm(x: Tensor, shape: list[Size], /, weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    return layer_norm(x, shape, weight, bias, eps), *_statistics(x, range(-len(shape), 0), eps)


@converts("rms_norm")
def rms_norm(x: Tensor, shape: list[Size], /, weight: Tensor | None, eps: float | None) -> Tensor:
    def normed(x: Tensor) -> Tensor:
        scale = filled(x.shape[-len(shape) :], 1, x.dtype) if weight is None else weight.astype(x.dtype)
        return R(
            "nn.rms_norm",
            x,
            scale,
            list(range(x.rank - len(shape), x.rank)),
            float(epsilon(x.dtype) if eps is None else eps),
        )

    return computed_in(x.dtype, normed, x)


@converts("native_batch_norm", "_native_batch_norm_legit.no_stats", "_native_batch_norm_legit_no_training")
def native_batch_norm(
    x: Tensor,
    /,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = False,
) -> Any:
    channels = x.shape[1:2]
    if training or running_mean is None or running_var is None:
        mean, factor = _statistics(x, [0, *range(2, x.rank)], eps)
        return _by_channel((x - mean) * factor, weight, bias), mean.reshape(channels), factor.reshape(channels)
    given = [filled(channels, n, x.dtype) if each is None else each for each, n in ((weight, 1), (bias, 0))]
    operands = [each.astype(x.dtype) for each in (*given, running_mean, running_var)]
    return R("nn.batch_norm", x, *operands, 1, eps, training=False)[0], *[constant([], x.dtype)] * 2


@converts("batch_norm")
def batch_norm(
    x: Tensor,
    /,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    return (
        x if 0 in x.shape else native_batch_norm(x, weight, bias, momentum, eps, running_mean, running_var, training)[0]
    )


@converts("instance_norm")
def instance_norm(
    x: Tensor,
    /,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    if not use_input_stats:
        return batch_norm(x, weight, bias, running_mean, running_var, False, momentum, eps)
    return _by_channel(norms.layer_norm(x, 2, eps), weight, bias)


def _grouped(x: Tensor, groups: int) -> Tensor:
    return x.reshape([x.shape[0], groups, quotient(x.shape[1], groups) * product(x.shape[2:])])


@converts("group_norm")
def group_norm(x: Tensor, groups: int, /, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return _by_channel(norms.layer_norm(_grouped(x, groups), 2, eps).reshape(x.shape), weight, bias)


@converts("native_group_norm")
def native_group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: Size,
    channels: Size,
    rest: Size,
    groups: int,
    eps: float,
    /,
) -> Any:
    statistics = [each.reshape([x.shape[0], groups]) for each in _statistics(_grouped(x, groups), [2], eps)]
    return group_norm(x, groups, weight, bias, eps), *statistics
