"""Matrix products and the determinant."""

from __future__ import annotations

from ....ir.dtypes import FLOATS
from ...writing.scope import ModelError
from ...writing.tensors import R, Tensor
from ..converters import Node, converts


@converts("MatMul")
def matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return as_deep_as(a, b) @ b


def as_deep_as(left: Tensor, right: Tensor) -> Tensor:
    """Weights are packed only for a product of static depth."""
    if not left.type.shape or len(right.type.shape or ()) != 2 or not isinstance(right.shape[0], int):
        return left
    if isinstance(left.shape[-1], int):
        return left
    return left.with_shape([*left.shape[:-1], right.shape[0]])


@converts("Gemm")
def gemm(
    node: Node, a: Tensor, b: Tensor, c: Tensor | None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    if b.rank != 2:
        raise ModelError(f"its second input must be a matrix, not of the shape {b.shape}")
    left = a.transpose([*range(a.rank - 2), a.rank - 1, a.rank - 2]) if transA and a.rank > 1 else a
    right = b.transpose([1, 0]) if transB else b
    result = as_deep_as(left, right) @ right
    terms = [(alpha, result), *([] if c is None or beta == 0 else [(beta, c)])]
    wide = a.dtype if a.dtype in FLOATS or all(factor == int(factor) for factor, _ in terms) else "float64"
    scaled = [term.astype(wide) if factor == 1 else term.astype(wide) * factor for factor, term in terms]
    return sum(scaled[1:], scaled[0]).astype(a.dtype)


@converts("Einsum")
def einsum(node: Node, *operands: Tensor, equation: str) -> Tensor:
    return R("einsum", operands, equation)


@converts("Det")
def determinant(node: Node, x: Tensor) -> Tensor:
    return R("onnx.det", x)
