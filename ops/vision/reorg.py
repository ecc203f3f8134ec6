"""The layer with which YOLOv2 moves pixels into channels."""

from __future__ import annotations

import numpy as np

from ...ir.expr import Expr
from ...ir.loop_builder import Operand, TensorSpec, let, require
from ...ir.operator import Operator
from ...ir.scalar import Index, Scalar, equal
from ..attributes import BoxedInt
from ..derivatives import Term, call
from ..images.windows import checked_extents
from ..registry import operator
from ..rules import Array, require_rank
from ..sizes import checked_product, ravel, unravel
from ..usage import Usage

_ORDER = (0, 3, 5, 1, 2, 4)  # of the axes of `_blocks`, in the result


@operator(relay="vision.yolo_reorg(data, stride)")
class Reorg(Operator):
    """Darknet's shuffle of NCHW data, which has the shape of `nn.space_to_depth` but another order.

    `stride` must divide the height and the width, and its square the channels. TVM's is right only for one image.
    """

    stride: BoxedInt = 1

    def _blocks(self, shape: tuple) -> tuple:
        images, channels, height, width = shape
        return images, channels // self.stride**2, height, self.stride, width, self.stride

    def infer(self, x: Operand) -> TensorSpec:
        require_rank(x, 4, "the data")
        (stride,), (images, channels, height, width) = checked_extents("stride", (self.stride,), [1], least=1), x.shape
        fits = equal(channels % stride**2, 0) & equal(height % stride, 0) & equal(width % stride, 0)
        require(fits, "data of shape {} does not divide into blocks of {}", x.shape, stride)
        return TensorSpec(
            (images, checked_product([channels, stride**2]), let(height // stride), let(width // stride)), x.dtype
        )

    def reference(self, data: Array) -> Array:
        (images, channels, height, width), stride = data.shape, self.stride
        moved = np.einsum("nchiwj->nijchw", data.reshape(self._blocks(data.shape))) if data.size else data
        return moved.reshape(images, channels * stride**2, height // stride, width // stride)

    def element(self, at: Index, x: Operand) -> Scalar:
        blocks, (_, channels, height, width) = self._blocks(x.shape)[1:], x.shape
        position = ravel(at[1:], (channels * self.stride**2, height // self.stride, width // self.stride))
        down, across, channel, row, column = unravel(let(position), [blocks[axis - 1] for axis in _ORDER[1:]])
        return x[at[0], *unravel(let(ravel((channel, row, down, column, across), blocks)), x.shape[1:])]

    def in_relax(self, use: Usage, x: Expr) -> Expr | None:
        if not use.are_static(x) or 0 in use.shape_of(x):
            return None
        blocks = use.call("reshape", x, self._blocks(use.shape_of(x)))
        return use.call("reshape", use.call("permute_dims", blocks, _ORDER), use.result.shape)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        blocks = self._blocks(tuple(x.dims))
        moved = gradient.reshaped([blocks[axis] for axis in _ORDER])
        return (call("transpose", moved, axes=np.argsort(_ORDER).tolist()).reshaped(x.dims),)
