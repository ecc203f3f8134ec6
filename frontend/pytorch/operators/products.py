"""Products of matrices, convolutions and the determinant."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ...writing.padding import padded
from ...writing.sizes import quotient
from ...writing.tensors import R, Tensor
from ...writing.windows import biased, multiples
from ..converters import converts
from ..numbers import Scalar, as_tensor
from ..payloads import mapped
from .elementwise import equals, like
from .indexing import masked_select
from .reductions import vector_norm


@converts("matmul", "mm.default", "bmm.default", "mv", "dot", "vdot")
def matmul(a: Tensor, b: Tensor, /) -> Tensor:
    return a @ b


@converts("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None, /) -> Tensor:
    y = x @ (weight.transpose([1, 0]) if weight.rank == 2 else weight)
    return y if bias is None else y + bias


@converts("addmm.default", "baddbmm.default", "addmv")
def add_product(x: Tensor, a: Tensor, b: Tensor, /, beta: Scalar, alpha: Scalar) -> Tensor:
    """With a `beta` of 0 even a NaN in `x` is left out."""
    y = a @ b if alpha == 1 else (a @ b) * as_tensor(alpha, a.dtype)
    return y if beta == 0 else y + (x if beta == 1 else x * as_tensor(beta, a.dtype))


@converts("addbmm")
def add_products(x: Tensor, a: Tensor, b: Tensor, /, beta: Scalar, alpha: Scalar) -> Tensor:
    (count, rows, depth), columns = a.shape, b.shape[2]
    return add_product(
        x, a.transpose([1, 0, 2]).reshape([rows, count * depth]), b.reshape([count * depth, columns]), beta, alpha
    )


@converts("_trilinear")
def trilinear(
    a: Tensor, b: Tensor, c: Tensor, /, expand1: list[int], expand2: list[int], expand3: list[int], sumdim: list[int]
) -> Tensor:
    labels = "abcdefghijklmnop"[: a.rank + len(expand1)]
    terms = [
        "".join(label for at, label in enumerate(labels) if at not in left_out)
        for left_out in (expand1, expand2, expand3, sumdim)
    ]
    return R("einsum", [a, b, c], f"{','.join(terms[:3])}->{terms[3]}")


def per_axis(values: list[int], rank: int) -> list[int]:
    return values * rank if len(values) == 1 else values


def batched(x: Tensor, rank: int, function: Callable[[Tensor], Any]) -> Any:
    if x.rank == rank + 2:
        return function(x)
    return mapped(function(R("expand_dims", x, 0)), Tensor, lambda y: y.reshape(y.shape[1:]))


@converts("convolution", "_convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    /,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    transposed: bool = False,
    output_padding: list[int] | None = None,
    benchmark: bool = False,
    deterministic: bool = False,
    allow_tf32: bool = False,
) -> Tensor:
    rank = weight.rank - 2
    stride, padding, dilation, extension = (
        per_axis(each, rank) for each in (stride, padding, dilation, output_padding or [0])
    )
    name = f"nn.conv{rank}d_transpose" if transposed else f"nn.conv{rank}d"
    options = stride, padding * 2, *[extension] * transposed, dilation, groups
    return batched(x, rank, lambda batch: biased(R(name, batch, weight, *options), bias))


converts("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")(partial(convolution, transposed=True))


@converts("conv1d", "conv2d", "conv3d", "_convolution_mode")
def convolution_by_mode(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    /,
    stride: list[int],
    padding: list[int] | str,
    dilation: list[int],
    groups: int,
) -> Tensor:
    if padding == "same":
        totals = [
            (taps - 1) * by for taps, by in zip(weight.shape[2:], per_axis(dilation, weight.rank - 2), strict=True)
        ]
        padding = [total // 2 if isinstance(total, int) else 0 for total in totals]
        rest = [
            (quotient(total, 2) - own, total - quotient(total, 2) - own)
            for total, own in zip(totals, padding, strict=True)
        ]
        x = padded(x, [(0, 0)] * (x.rank - len(rest)) + rest)
    return convolution(x, weight, bias, stride, [0] if isinstance(padding, str) else padding, dilation, groups)


@converts("linalg_det", "det")
def determinant(x: Tensor, /) -> Tensor:
    return R("onnx.det", x)


@converts("linalg_slogdet", "slogdet")
def signed_log_determinant(x: Tensor, /) -> tuple[Tensor, Tensor]:
    """Each matrix is first scaled to rows of length 1, so that its determinant cannot overflow."""
    wide = x.astype("float64")
    lengths = R("sqrt", R("sum", wide * wide, [x.rank - 1], True))
    lengths = R("where", equals(lengths, 0), like(1, wide), lengths)
    scaled = R("onnx.det", wide / lengths)
    size = R("log", R("abs", scaled)) + R("sum", R("log", lengths), [x.rank - 2, x.rank - 1])
    return R("sign", scaled).astype(x.dtype), size.astype(x.dtype)


@converts("logdet")
def log_determinant(x: Tensor, /) -> Tensor:
    sign, size = signed_log_determinant(x)
    return R("where", sign < 0, like(math.nan, x), size)


@converts("_cdist_forward", "cdist")
def distances(a: Tensor, b: Tensor, p: float, /, compute_mode: int | None) -> Tensor:
    return vector_norm(R("expand_dims", a, a.rank - 1) - R("expand_dims", b, b.rank - 2), p, -1, False, None)


@converts("_pdist_forward")
def distances_within(x: Tensor, p: float, /) -> Tensor:
    numbers = multiples(1, x.shape[0])
    return masked_select(distances(x, x, p, None), numbers > R("expand_dims", numbers, 1))
