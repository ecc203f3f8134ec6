"""Softmax and the normalisation layers."""

from __future__ import annotations

from ....ir.dtypes import INDEX
from ....ir.expr import Expr
from ...writing.blocks import when
from ...writing.norms import layer_norm
from ...writing.reductions import p_norm
from ...writing.scope import ModelError
from ...writing.sizes import product, quotient
from ...writing.tensors import R, Tensor, constant, of_sizes, tensor_of
from ..converters import Node, converts
from ..protos import dtype_of


def _hardmax(x: Tensor, axis: int) -> Tensor:
    positions = R("arange", 0, x.shape[axis], 1, INDEX).reshape([x.shape[axis], *[1] * (x.rank - 1 - axis)])

    def marked() -> Expr:
        return R("equal", positions, R("argmax", x, axis, True)).astype(x.dtype).expr()

    return tensor_of(when(of_sizes(x.shape[axis]) > 0, marked, x.expr), x.shape)


@converts("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node, x: Tensor, *, axis: int) -> Tensor:
    """Before opset 13 the axes from `axis` on count as one."""
    axis = x.axis(axis)
    rows = x.reshape([*x.shape[:axis], product(x.shape[axis:])]) if node.opset < 13 else x
    name = "nn.softmax" if node.op_type == "Softmax" else "nn.log_softmax"
    return (_hardmax(rows, axis) if node.op_type == "Hardmax" else R(name, rows, axis)).reshape(x.shape)


@converts("LayerNormalization")
def layer_normalization(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor | None, *, axis: int, epsilon: float, stash_type: int
) -> list[Tensor]:
    axes, wide = list(range(x.axis(axis), x.rank)), x.astype(dtype_of(stash_type))
    mean = R("mean", wide, axes, True)
    inverse_deviation = R("rsqrt", R("variance", wide, axes, True) + epsilon)
    return [layer_norm(x, axes[0], epsilon, scale, bias), mean, inverse_deviation]


@converts("BatchNormalization")
def batch_normalization(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Tensor]:
    if not training_mode and any(map(node.wants, range(1, 5))):
        raise ModelError("its statistics are given only with `training_mode`, from opset 14 on")
    shape = [x.shape[0], product(x.shape[1:])] if not spatial or x.rank == 1 else x.shape
    vectors = [R("flatten", each).astype(x.dtype) for each in (scale, bias, mean, variance)]
    options = {"epsilon": epsilon, "momentum": 1 - momentum, "training": bool(training_mode)}
    result, moved_mean, moved_variance = R("nn.batch_norm", x.reshape(shape), *vectors, 1, **options)
    return [result.reshape(x.shape), moved_mean.astype(mean.dtype), moved_variance.astype(mean.dtype)]


@converts("InstanceNormalization")
def instance_normalization(node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    return R("nn.instance_norm", x, scale, bias, 1, list(range(2, x.rank)), epsilon)


@converts("GroupNormalization")
def group_normalization(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int, stash_type: int = 1
) -> Tensor:
    """In opset 18 the parameters are one for each group."""
    if node.opset < 21:
        groups = [num_groups, quotient(x.shape[1], num_groups)]
        scale, bias = (R("flatten", R("broadcast_to", each.reshape([num_groups, 1]), groups)) for each in (scale, bias))
    return R("nn.group_norm", x, scale, bias, num_groups, 1, list(range(2, x.rank)), epsilon)


@converts("LpNormalization")
def lp_normalization(node: Node, x: Tensor, *, axis: int, p: int) -> Tensor:
    if p not in (1, 2):
        raise ModelError(f"`p` must be 1 or 2, not {p}")
    norm = p_norm(x, p, lambda powers: R("sum", powers, [axis], True))
    return R("where", R("equal", norm, zero := constant(0, x.dtype)), zero, x / norm)
