"""Two-dimensional convolutions and their gradients under the further names that TVM's passes give them."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from ...ir.dtypes import FLOATS
from ...ir.loop_builder import Operand, Stored, TensorSpec, require
from ...ir.operator import Operator
from ...ir.scalar import equal
from ..attributes import BoxedInt, DType, Ints
from ..derivatives import Term, call
from ..registry import RELAY_OPERATORS, operator
from ..rules import Array, Shape, common_dtype, common_shape, require_dtype
from .convolution import Conv2D
from .convolution_gradients import DataGradient
from .windows import checked_extents

_WINDOW = "strides=..., padding=0, dilation=..., groups=1, channels=None, kernel_size=None"


def _declare_blocked(name: str) -> None:
    layouts = "data_layout='NCHW8c', kernel_layout='OIHW', out_layout=''"

    @operator(relay=f"nn.contrib_{name}_NCHWc(data, kernel, {_WINDOW}, {layouts}, out_dtype='')")
    class BlockedConv2D(Conv2D):
        """`nn.conv2d`, as TVM calls it once it has split the channels into blocks."""

        def pullback(self, gradient: Term, result: Term, x: Term, weight: Term) -> tuple[Term, Term]:
            return Conv2D(**self.attributes).pullback(gradient, result, x, weight)


_declare_blocked("conv2d")
_declare_blocked("depthwise_conv2d")


@operator(
    relay=f"nn.conv2d_backward_weight(grad, data, {_WINDOW}, grad_layout: data_layout = 'NCHW', "
    "data_layout: kernel_layout = 'NCHW', kernel_layout: out_layout = 'OIHW', out_dtype='')"
)
class BackwardWeight(Operator):
    """The gradient of the weight of `nn.conv2d`, from that of its result and from its data. It needs `kernel_size`.

    In text, as in TVM, `data_layout` is the gradient's, `kernel_layout` the data's, and `out_layout` the weight's.
    """

    strides: Ints = (1, 1)
    padding: Ints = (0, 0)
    dilation: Ints = (1, 1)
    groups: int = 1
    channels: BoxedInt | None = None
    kernel_size: Ints | None = None
    data_layout: str = "NCHW"
    kernel_layout: str
    out_layout: str
    out_dtype: DType | None = None

    @cached_property
    def _forward(self) -> Conv2D:
        window = self.attributes_named("strides", "padding", "dilation", "groups", "kernel_size")
        return Conv2D(
            **window, data_layout=self.kernel_layout, kernel_layout=self.out_layout, out_layout=self.data_layout
        )

    @cached_property
    def _gradient(self) -> Any:
        return RELAY_OPERATORS["relax.vm.conv2d_weight_gradient"](**self._forward.attributes)

    def _weight_shape(self, gradient: Shape, data: Shape) -> Any:
        filters, channels = self._forward.result_order.standard(gradient)[1], self._forward.data_order.standard(data)[1]
        return self._forward.weight_order.stored_shape((filters, channels // self.groups, *(self.kernel_size or ())))

    def infer(self, gradient: Operand, x: Operand) -> TensorSpec:
        require_dtype(x, FLOATS)
        require(self.out_dtype in (None, *FLOATS), "out_dtype must be a float, not {}", self.out_dtype)
        checked_extents("groups", (self.groups,), [1], least=1)
        checked_extents("kernel_size", self.kernel_size or (), [2], least=1)
        filters = self._forward.result_order.standard_shape(gradient)[1]
        self._forward.data_order.standard_shape(x)
        fits = self.channels is None or equal(filters, self.channels)
        require(fits, "channels is {}, but the gradient has shape {}", self.channels, gradient.shape)
        weight = Stored(self._weight_shape(gradient.shape, x.shape), common_dtype(gradient, x))
        common_shape(gradient.shape, self._forward.infer(x, weight).shape)
        return TensorSpec(weight.shape, self.out_dtype or weight.dtype)

    def reference(self, gradient: Array, x: Array) -> Array:
        weight = np.empty(self._weight_shape(gradient.shape, x.shape), self.out_dtype or x.dtype)
        return self._gradient.reference(gradient, x, weight)

    def compute(self, out: Stored, gradient: Operand, x: Operand) -> None:
        self._gradient.compute(out, gradient, x, out)

    def pullback(self, outer: Term, result: Term, gradient: Term, x: Term) -> tuple[Term, Term]:
        weight = outer.cast(x.dtype)
        return call("nn.conv2d", x, weight, **self._forward.attributes), DataGradient.of(
            self._forward, gradient, x, weight
        )
