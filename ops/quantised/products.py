"""Products and convolutions of levels less their zero points. The scales only say what the result stands for."""

from __future__ import annotations

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ...ir.dtypes import INTEGERS
from ...ir.loop_builder import Operand, TensorSpec, is_one, require
from ...ir.scalar import equal
from ..attributes import BoxedInt, DType, Ints
from ..derivatives import Term, call, counting
from ..products.byte_products import WIDTH
from ..registry import RELAY_OPERATORS, operator
from ..rules import Array, require_dtype, require_rank, static_size
from .composed import Composed
from .parameters import array_along, centred, require_along, require_per_tensor, term_along

_FACTORS = ("int8", "uint8", "int16", "uint16")
_OPERANDS = "input_zero_point, kernel_zero_point, input_scale, kernel_scale"
_LAYOUTS = "data_layout='NCHW', kernel_layout=..., out_layout=''"


class _Product(Composed):
    """It has the attributes of the plain operator. The weight may have a zero point for each of its filters."""

    plain_name: ClassVar[str]
    out_dtype: DType = "int32"

    @property
    def _sum_dtype(self) -> str:
        return "int64" if self.out_dtype == "int64" else "int32"

    @cached_property
    def _shared(self) -> dict[str, Any]:
        return self.attributes_named(*self.defaults) | {"out_dtype": None}

    @cached_property
    def plain(self) -> Any:
        return RELAY_OPERATORS[self.plain_name](**self._shared)

    def filter_axis(self, weight: Any) -> int:
        raise NotImplementedError

    def check(self, x: Operand, weight: Operand, *parameters: Operand) -> None:
        zero, weight_zero, scale, weight_scale = parameters
        require_dtype(x, _FACTORS)
        require_dtype(weight, _FACTORS)
        require_dtype(TensorSpec((), self.out_dtype), ("int16", "int32", "int64"))
        require_per_tensor(scale, zero)
        require_dtype(weight_scale, ("float32",))
        require_dtype(weight_zero, INTEGERS)
        self.check_zeros(weight, weight_zero)

    def check_zeros(self, weight: Operand, zeros: Operand) -> None:
        require_along(zeros, weight, self.filter_axis(weight))

    def result(self, x: Operand, weight: Operand, *parameters: Operand) -> TensorSpec:
        return TensorSpec(self.plain.infer(x, Operand(weight.shape, x.dtype)).shape, self.out_dtype)

    def reference(
        self, x: Array, weight: Array, zero: Array, weight_zero: Array, scale: Array, weight_scale: Array
    ) -> Array:
        pairs = (x, array_along(zero)), (weight, self.zero_array(weight, weight_zero))
        a, b = (levels.astype(self._sum_dtype) - zeros.astype(self._sum_dtype) for levels, zeros in pairs)
        bound = np.abs(a.astype("float64")).max(initial=0) * np.abs(b.astype("float64")).sum()
        dtype = "float64" if bound < 2**53 else self._sum_dtype  # as exact, and much faster
        return self.plain.reference(a.astype(dtype), b.astype(dtype)).astype("int64").astype(self.out_dtype)

    def zero_array(self, weight: Array, zeros: Array) -> Array:
        return array_along(zeros, weight.ndim, self.filter_axis(Operand(weight.shape, "")))

    def composition(self, x: Term, weight: Term, zero: Term, weight_zero: Term, *scales: Term) -> Term:
        """In the form in which `pack_narrow_weights` finds it."""
        zeros = self.zero_term(weight, weight_zero)
        a, b = centred(x, term_along(zero), self._sum_dtype), centred(weight, zeros, self._sum_dtype)
        return call(self.plain_name, a, b, **self._shared).cast(self.out_dtype)

    def zero_term(self, weight: Term, zeros: Term) -> Term:
        return term_along(zeros, weight.rank, self.filter_axis(weight))


@operator(relay=f"qnn.dense(data, weight, {_OPERANDS}, units, out_dtype='int32')")
class Dense(_Product):
    """`nn.dense` of the levels less their zero points."""

    plain_name = "nn.dense"
    units: BoxedInt | None = None

    def filter_axis(self, weight: Any) -> int:
        return 0


@operator(relay="qnn.batch_matmul(x, y, x_zero_point, y_zero_point, x_scale, y_scale, out_dtype='int32')")
class BatchMatmul(_Product):
    """`nn.batch_matmul` of the levels less their zero points."""

    plain_name = "nn.batch_matmul"
    transpose_a: bool = False
    transpose_b: bool = True

    def filter_axis(self, weight: Any) -> int:
        require_rank(weight, 3, "the weight")
        return 1 if self.transpose_b else 2

    def composition(self, x: Term, weight: Term, zero: Term, weight_zero: Term, *scales: Term) -> Term:
        """The kernels for constant bytes take one matrix, or one for each group of a convolution."""
        is_regular = self.transpose_b and not self.transpose_a and weight_zero.shape == () and x.rank == 3
        if weight.known is not None and weight.known.size and is_regular and x.shape[2] == weight.shape[2]:
            count, columns, depth = weight.known.shape
            parameters = zero, weight_zero, *scales
            if count == 1:
                dense = Dense(out_dtype=self.out_dtype)
                return dense.composition(x, weight.reshaped([columns, depth]), *parameters)
            if x.shape[0] == count and (rows := x.shape[1]) and columns >= WIDTH // 2:
                grouped = Convolution(groups=count, data_layout="NHWC", kernel_layout="OHWI", out_dtype=self.out_dtype)
                image = call("transpose", x, axes=[1, 0, 2]).reshaped([1, 1, rows, count * depth])
                sums = grouped.composition(image, weight.reshaped([count * columns, 1, 1, depth]), *parameters)
                return call("transpose", sums.reshaped([rows, count, columns]), axes=[1, 0, 2])
        return super().composition(x, weight, zero, weight_zero, *scales)


class _Windowed(_Product):
    strides: Ints = (1, 1)
    padding: Ints = (0, 0)
    dilation: Ints = (1, 1)
    groups: int = 1
    channels: BoxedInt | None = None
    kernel_size: Ints | None = None
    data_layout: str = "NCHW"
    kernel_layout: str
    out_layout: str = ""

    def filter_axis(self, weight: Any) -> int:
        self.plain.weight_order.standard_shape(weight)
        return self.kernel_layout.index("O")


@operator(
    relay=f"qnn.conv2d(data, kernel, {_OPERANDS}, kernel_size, channels, strides=..., padding=..., dilation=..., "
    f"groups=1, {_LAYOUTS}, out_dtype='int32')"
)
class Convolution(_Windowed):
    """`nn.conv2d` of the levels less their zero points, so the padding is the data's zero point."""

    plain_name = "nn.conv2d"
    kernel_layout = "OIHW"

    def _may_span_two_axes(self, zeros: Any) -> bool:
        """The filters do, if the weight has the groups as O and their multiplier as I."""
        is_vector = len(zeros.shape) == 1 and not is_one(zeros.shape[0])
        return is_vector and self.groups > 1 and (self.channels or 0) > self.groups

    def check_zeros(self, weight: Operand, zeros: Operand) -> None:
        if not self._may_span_two_axes(zeros):
            return super().check_zeros(weight, zeros)
        advice = "the weight must have a known size on O to take a vector of zero points, but its shape is {}"
        outputs, channels = (
            static_size(weight.shape[self.filter_axis(weight)], advice, weight.shape),
            self.channels or 0,
        )
        fits = equal(zeros.size, 1) | equal(zeros.size, outputs) | equal(zeros.size, channels)
        require(fits, "{} zero points do not fit a weight of shape {}", zeros.size, weight.shape)
        is_grouped = outputs in (channels, self.groups) and channels % self.groups == 0
        require(is_grouped, "channels is {}, but the weight has shape {}", channels, weight.shape)

    def zero_array(self, weight: Array, zeros: Array) -> Array:
        if zeros.size == 1 or not self._may_span_two_axes(zeros):
            return super().zero_array(weight, zeros)
        return self.plain.weight_order.stored_array(
            zeros.reshape(self.plain.weight_order.standard(weight.shape)[0], -1, 1, 1)
        )

    def zero_term(self, weight: Term, zeros: Term) -> Term:
        if not self._may_span_two_axes(zeros):
            return super().zero_term(weight, zeros)
        channels, outputs = self.channels or 0, weight.dims[self.filter_axis(weight)]
        by_filter = call("take", zeros, counting(channels) * zeros.sizes[0] // channels)
        standard = by_filter.reshaped([outputs, channels // outputs, 1, 1])
        return call("transpose", standard, axes=self.plain.weight_order.stored(range(4)))


@operator(
    relay=f"qnn.conv2d_transpose(data, weight, {_OPERANDS}, strides=..., padding=..., dilation=..., groups=1, "
    f"channels=None, kernel_size=None, {_LAYOUTS}, output_padding=..., out_dtype='int32')"
)
class TransposedConvolution(_Windowed):
    """`nn.conv2d_transpose` of the levels less their zero points."""

    plain_name = "nn.conv2d_transpose"
    kernel_layout = "IOHW"
    output_padding: Ints = (0, 0)
