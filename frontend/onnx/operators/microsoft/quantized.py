"""What ONNX Runtime's quantiser writes beside ONNX's own operators on levels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from ....writing.scope import ModelError
from ....writing.tensors import R, Tensor, constant
from ...converters import Node, converts
from ..images.pools import average_pool, global_pool
from ..images.windows import Placement
from ..norms import softmax
from ..quantized import dequantize, dynamic_quantize, integer_matmul, quantize, requantized
from ..slices import concatenate


def _real(node: Node, levels: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return dequantize(node, levels, scale.scalar(), None if zero is None else zero.scalar())


def _levels(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None, dtype: str) -> Tensor:
    return quantize(node, x, scale.scalar(), constant(0, dtype) if zero is None else zero.scalar())


@converts("com.microsoft.MatMulIntegerToFloat")
def scaled_matmul(
    node: Node,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None,
    b_zero: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    result = integer_matmul(node, a, b, a_zero, b_zero).astype(a_scale.dtype) * (a_scale * b_scale)
    return result if bias is None else result + bias


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    node: Node, x: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None, bias: Tensor | None
) -> Tensor:
    levels, scale, zero = dynamic_quantize(node, x)
    return scaled_matmul(node, levels, b, scale, b_scale, zero, b_zero, bias)


@converts("com.microsoft.QGemm")
def quantized_gemm(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None,
    scale: Tensor | None,
    zero: Tensor | None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    left, right = (x.transpose([1, 0]) if turns else x for x, turns in ((a, transA), (b, transB)))
    sums = integer_matmul(node, left, right, a_zero, b_zero)
    sums = sums if c is None else sums + c
    if scale is None:
        return sums.astype("float32") * (a_scale * alpha * b_scale)
    return requantized(sums, a_scale * alpha, b_scale, scale, constant(0, a.dtype) if zero is None else zero)


@converts("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def quantized_arithmetic(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None,
) -> Tensor:
    left, right = _real(node, a, a_scale, a_zero), _real(node, b, b_scale, b_zero)
    return _levels(node, left + right if node.op_type == "QLinearAdd" else left * right, scale, zero, a.dtype)


@converts("com.microsoft.QLinearSigmoid", "com.microsoft.QLinearLeakyRelu")
def quantized_activation(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    real = _real(node, x, x_scale, x_zero)
    result = R("sigmoid", real) if node.op_type == "QLinearSigmoid" else R("nn.leakyrelu", real, alpha)
    return _levels(node, result, scale, zero, x.dtype)


@converts("com.microsoft.QLinearSoftmax")
def quantized_softmax(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    result = softmax(Node("Softmax", opset, node.outputs), _real(node, x, x_scale, x_zero), axis=axis)
    return _levels(node, result, scale, zero, x.dtype)


def _with_channels_first(pool: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    return pool(x.moved(-1, 1)).moved(1, -1) if channels_last else pool(x)


@converts("com.microsoft.QLinearGlobalAveragePool")
def quantized_global_pool(
    node: Node, x: Tensor, x_scale: Tensor, x_zero: Tensor, scale: Tensor, zero: Tensor, *, channels_last: int = 0
) -> Tensor:
    plain, real = Node("GlobalAveragePool", node.opset, node.outputs), _real(node, x, x_scale, x_zero)
    return _levels(
        node, _with_channels_first(lambda each: global_pool(plain, each), real, channels_last), scale, zero, x.dtype
    )


@converts("com.microsoft.QLinearAveragePool")
def quantized_pool(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None,
    *,
    channels_last: int = 0,
    count_include_pad: int = 0,
    ceil_mode: int = 0,
    **placement: Unpack[Placement],
) -> Tensor:
    def pool(real: Tensor) -> Tensor:
        return average_pool(node, real, count_include_pad=count_include_pad, ceil_mode=ceil_mode, **placement)

    return _levels(
        node, _with_channels_first(pool, _real(node, x, x_scale, x_zero), channels_last), scale, zero, x.dtype
    )


@converts("com.microsoft.QLinearConcat")
def quantized_concatenation(node: Node, scale: Tensor, zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    if not parts or len(parts) % 3:
        raise ModelError("each part needs its levels, a scale and a zero point")
    levels = [
        _levels(node, _real(node, *parts[at : at + 3]), scale, zero, zero.dtype) for at in range(0, len(parts), 3)
    ]
    return concatenate(node, *levels, axis=axis)
