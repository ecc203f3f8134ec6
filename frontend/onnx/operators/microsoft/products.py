"""Products and convolutions with a transposition before them or an activation after."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

from ....writing.scope import ModelError
from ....writing.tensors import Tensor
from ...converters import Node, converts
from ..images.convolutions import convolution
from ..images.windows import Placement
from ..named_activations import clipped, named_activation
from ..products import gemm, matmul
from .gelus import plus


def _activated(x: Tensor, name: str, parameters: Sequence[float | None]) -> Tensor:
    given = [each for each in parameters if each is not None]
    if name != "Clip":
        return named_activation(name, iter(given[:1]), iter(given[1:]))(x) if name else x
    if len(given) != 2:
        raise ModelError("the activation `Clip` needs its two bounds")
    return clipped(x, *given)


def _turned(x: Tensor, swaps_last: int, has_rows_first: int) -> Tensor:
    x = x.moved(0, -2) if has_rows_first else x
    return x.moved(-1, -2) if swaps_last and x.rank > 1 else x


@converts("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    node: Node,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    result = matmul(node, _turned(a, transA, transBatchA), _turned(b, transB, transBatchB))
    return result if alpha == 1 else result * alpha


@converts("com.microsoft.FusedGemm")
def fused_gemm(
    node: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
) -> Tensor:
    result = gemm(node, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(result, activation, [activation_alpha, activation_beta])


@converts("com.microsoft.FusedConv")
def fused_convolution(
    node: Node,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    summand: Tensor | None,
    *,
    group: int = 1,
    activation: str = "",
    activation_params: list[float] | None = None,
    **placement: Unpack[Placement],
) -> Tensor:
    result = convolution(node, x, w, bias, group=group, **placement)
    return _activated(plus(result, summand), activation, activation_params or [])


@converts("com.microsoft.NhwcConv")
def convolution_with_channels_last(
    node: Node, x: Tensor, w: Tensor, bias: Tensor | None, *, group: int = 1, **placement: Unpack[Placement]
) -> Tensor:
    return convolution(node, x.moved(-1, 1), w.moved(-1, 1), bias, group=group, **placement).moved(1, -1)
