"""GELU and its approximations, with the sums around them."""

from __future__ import annotations

from ....writing.tensors import R, Tensor
from ...converters import Node, converts
from ..products import matmul


def plus(x: Tensor, term: Tensor | None) -> Tensor:
    return x if term is None else x + term


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(node: Node, x: Tensor, bias: Tensor | None) -> Tensor:
    return R("nn.gelu", plus(x, bias))


@converts("com.microsoft.FastGelu")
def fast_gelu(node: Node, x: Tensor, bias: Tensor | None) -> Tensor:
    return R("nn.gelu_tanh", plus(x, bias))


@converts("com.microsoft.GemmFastGelu")
def product_and_fast_gelu(node: Node, x: Tensor, w: Tensor, bias: Tensor | None) -> Tensor:
    return fast_gelu(node, matmul(node, x, w), bias)


@converts("com.microsoft.QuickGelu")
def quick_gelu(node: Node, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return R("nn.silu", x) if alpha == 1 else x * R("sigmoid", x * alpha)


@converts("com.microsoft.BiasSplitGelu")
def gated_gelu(node: Node, x: Tensor, bias: Tensor) -> Tensor:
    value, gate = R("split", (x + bias).with_shape([*x.shape[:-1], bias.shape[0]]), 2, -1)
    return value * R("nn.gelu", gate)


@converts("com.microsoft.BiasAdd")
def bias_add(node: Node, x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return x + bias + skip
