"""The determinant."""

from __future__ import annotations

from ..converters import Node, converts
from ..tensors import R, Tensor


@converts("Det")
def determinant(node: Node, x: Tensor) -> Tensor:
    return R("onnx.det", x)
