"""Operators that bring levels to the scale of their result, and combine them there."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from ...ir.loop_builder import Operand, TensorSpec, require
from ...ir.scalar import Scalar
from ..attributes import Ints
from ..derivatives import Term, call, number
from ..products.byte_products import BYTE_DTYPES
from ..registry import RELAY_OPERATORS, operator
from ..rules import Array, axis_of, broadcast_shapes, cast_array, common_dtype, require_dtype
from ..shapes.joining import Concatenate
from .conversions import Requantising, rounded_array
from .fixed_point import shifted
from .parameters import (
    LEVELS,
    Affine,
    arrays_along,
    centred,
    clamped,
    offset,
    only_entry,
    require_per_channel,
    require_per_tensor,
    require_target,
    saturated,
    saturated_array,
    term_along,
    terms_along,
)

_BINARY = (
    "(lhs, rhs, lhs_scale, lhs_zero_point, rhs_scale, rhs_zero_point, output_scale, output_zero_point, "
    "lhs_axis=-1, rhs_axis=-1)"
)


class _Binary(Requantising):
    """A subclass defines `of_arrays` and `of_terms`, which take both operands and three `Affine`s, and give int32s."""

    lhs_axis: int = -1
    rhs_axis: int = -1

    def check(self, a: Operand, b: Operand, *parameters: Operand) -> None:
        require_dtype(a, LEVELS)
        common_dtype(a, b)
        for x, axis, own in zip((a, b), self._axes(a.rank, b.rank), (parameters[:2], parameters[2:4]), strict=True):
            require_per_channel(x, axis, *own)
        require_target(*parameters[4:])

    def _axes(self, left_rank: int, right_rank: int) -> tuple[int, int]:
        """The channels of a vector are its elements, whatever the attribute says."""
        return self.lhs_axis if left_rank > 1 else 0, self.rhs_axis if right_rank > 1 else 0

    def result(self, a: Operand, b: Operand, *parameters: Operand) -> TensorSpec:
        return TensorSpec(broadcast_shapes(a.shape, b.shape), a.dtype)

    def reference(
        self,
        a: Array,
        b: Array,
        a_scale: Array,
        a_zero: Array,
        b_scale: Array,
        b_zero: Array,
        scale: Array,
        zero: Array,
    ) -> Array:
        left_axis, right_axis = self._axes(a.ndim, b.ndim)
        left, right = (
            arrays_along(a_scale, a_zero, a.ndim, left_axis),
            arrays_along(b_scale, b_zero, b.ndim, right_axis),
        )
        return saturated_array(self.of_arrays(a, b, left, right, arrays_along(scale, zero)), a.dtype.name)

    def composition(self, a: Term, b: Term, *parameters: Term) -> Term:
        a_scale, a_zero, b_scale, b_zero, scale, zero = parameters
        left_axis, right_axis = self._axes(a.rank, b.rank)
        left, right = terms_along(a_scale, a_zero, a.rank, left_axis), terms_along(b_scale, b_zero, b.rank, right_axis)
        return saturated(self.of_terms(a, b, left, right, terms_along(scale, zero)), a.dtype)

    def of_arrays(self, a: Array, b: Array, left: Affine, right: Affine, target: Affine) -> Array:
        raise NotImplementedError

    def of_terms(self, a: Term, b: Term, left: Affine, right: Affine, target: Affine) -> Term:
        raise NotImplementedError


@operator(relay=f"qnn.add{_BINARY}")
class Add(_Binary):
    """Each operand is rounded to the result's scale first."""

    def of_arrays(self, a: Array, b: Array, left: Affine, right: Affine, target: Affine) -> Array:
        return self.requantised_array(a, left, target) + self.requantised_array(b, right, target) - target.zero

    def of_terms(self, a: Term, b: Term, left: Affine, right: Affine, target: Affine) -> Term:
        return centred(self.requantised(a, left, target) + self.requantised(b, right, target), target.zero)


@operator(relay=f"qnn.subtract{_BINARY}")
class Subtract(_Binary):
    """Each operand is rounded to the result's scale first."""

    def of_arrays(self, a: Array, b: Array, left: Affine, right: Affine, target: Affine) -> Array:
        return self.requantised_array(a, left, target) - self.requantised_array(b, right, target) + target.zero

    def of_terms(self, a: Term, b: Term, left: Affine, right: Affine, target: Affine) -> Term:
        return offset(self.requantised(a, left, target) - self.requantised(b, right, target), target.zero)


@operator(relay=f"qnn.mul{_BINARY}")
class Multiply(_Binary):
    """The exact product, rounded to the result's scale."""

    def of_arrays(self, a: Array, b: Array, left: Affine, right: Affine, target: Affine) -> Array:
        product = (a.astype("int32") - left.zero) * (b.astype("int32") - right.zero)
        return self.requantised_array(product, Affine(left.scale * right.scale, np.int32(0)), target)

    def of_terms(self, a: Term, b: Term, left: Affine, right: Affine, target: Affine) -> Term:
        product = centred(a, left.zero) * centred(b, right.zero)
        return self.requantised(product, Affine(left.scale * right.scale, number(0, "int32")), target)


@operator(relay="qnn.concatenate(data, input_scales, input_zero_points, output_scale, output_zero_point, axis)")
class Join(Requantising):
    """Each part has a scale and a zero point of its own."""

    axis: int = 0

    def check(self, parts: Any, scales: Any, zeros: Any, *target: Operand) -> None:
        counts = len(parts), len(scales), len(zeros)
        require(len(set(counts)) == 1, "there are {} tensors, {} scales and {} zero points", *counts)
        for part, scale, zero in zip(parts, scales, zeros, strict=True):
            require_dtype(part, LEVELS)
            require_per_tensor(scale, zero)
        require_target(*target)

    def result(self, parts: Any, *parameters: Any) -> TensorSpec:
        return Concatenate(axis=self.axis).infer(parts)

    def reference(
        self, parts: tuple[Array, ...], scales: tuple[Array, ...], zeros: tuple[Array, ...], scale: Array, zero: Array
    ) -> Array:
        sources, target = map(arrays_along, scales, zeros), arrays_along(scale, zero)
        wide = [self.requantised_array(part, source, target) for part, source in zip(parts, sources, strict=True)]
        return saturated_array(np.concatenate(wide, self.axis), parts[0].dtype.name)

    def composition(self, parts: Any, scales: Any, zeros: Any, scale: Term, zero: Term) -> Term:
        pairs, target = zip(parts, map(terms_along, scales, zeros), strict=True), terms_along(scale, zero)
        return call("concatenate", [self._converted(part, source, target) for part, source in pairs], axis=self.axis)

    def _converted(self, x: Term, source: Affine, target: Affine) -> Term:
        is_same = all(
            a.known is not None and np.array_equal(a.known, b.known) for a, b in zip(source, target, strict=True)
        )
        return x if is_same and x.dtype in BYTE_DTYPES else saturated(self.requantised(x, source, target), x.dtype)


@operator(
    relay="qnn.avg_pool2d(data, input_scale, input_zero_point, output_scale, output_zero_point, pool_size, strides, "
    "padding, dilation, ceil_mode=False, count_include_pad=True, layout='NHWC', out_layout='')"
)
class AveragePool(Requantising):
    """The mean of levels in the result's scale, rounded towards zero. As in TVM, padding is the level 0."""

    pool_size: Ints
    strides: Ints = (1, 1)
    dilation: Ints = (1, 1)
    padding: Ints = (0, 0)
    layout: str = "NCHW"
    out_layout: str = ""
    ceil_mode: bool = False
    count_include_pad: bool = False

    @cached_property
    def _windows(self) -> dict[str, Any]:
        return self.attributes_named(*[name for name in self.defaults if name not in Requantising.defaults])

    @cached_property
    def _plain(self) -> Any:
        return RELAY_OPERATORS["nn.avg_pool2d"](**self._windows)

    def check(self, x: Operand, scale: Operand, zero: Operand, *target: Operand) -> None:
        require_dtype(x, LEVELS)
        require_per_tensor(scale, zero)
        require_target(*target)

    def result(self, x: Operand, *parameters: Operand) -> TensorSpec:
        return self._plain.infer(x)

    def reference(self, x: Array, scale: Array, zero: Array, new_scale: Array, new_zero: Array) -> Array:
        wide = self.requantised_array(x, arrays_along(scale, zero), arrays_along(new_scale, new_zero))
        return saturated_array(self._plain.reference(wide), x.dtype.name)

    def composition(self, x: Term, scale: Term, zero: Term, new_scale: Term, new_zero: Term) -> Term:
        wide = self.requantised(x, terms_along(scale, zero), terms_along(new_scale, new_zero))
        return saturated(call("nn.avg_pool2d", wide, **self._windows), x.dtype)


_MOST_HALVINGS, _WHOLE_BITS, _SHARE_BITS = 20, 30, 7


@operator(relay="qnn.softmax(x, scale, zero_point, output_scale, output_zero_point, axis=-1)")
class Softmax(Requantising):
    """TVM's approximation in int32: a power of two, with a straight line between whole exponents."""

    axis: int = -1

    def check(self, x: Operand, scale: Operand, zero: Operand, *target: Operand) -> None:
        require_dtype(x, ("int8",))
        axis_of(self.axis, x.rank)
        require_per_tensor(scale, zero)
        step: Scalar = only_entry(scale)
        require((step > 0) & (step <= 1), "the scale of the data must be above 0 and at most 1")
        require_target(*target)

    def result(self, x: Operand, *parameters: Operand) -> TensorSpec:
        return TensorSpec(x.shape, x.dtype)

    def reference(self, x: Array, scale: Array, zero: Array, new_scale: Array, new_zero: Array) -> Array:
        if not x.size:
            return x
        one = cast_array(rounded_array(np.float32(1) / scale.reshape(())), "int32")
        below = x.astype("int32") - x.max(self.axis, keepdims=True)
        exponent = below + below // 2 - below // 16
        halvings = np.minimum(-exponent // one, _MOST_HALVINGS)
        powers = (exponent + halvings * one) // 2 + one << halvings.max(self.axis, keepdims=True) - halvings
        totals = powers.sum(self.axis, "int32", keepdims=True).astype("int64")
        factors = (np.sign(totals) * (2**_WHOLE_BITS // np.maximum(np.abs(totals), 1))).astype("int32")
        shares, source = factors * powers >> _WHOLE_BITS - _SHARE_BITS, Affine(np.float32(2**-_SHARE_BITS), np.int32(0))
        return saturated_array(self.requantised_array(shares, source, arrays_along(new_scale, new_zero)), "int8")

    def composition(self, x: Term, scale: Term, zero: Term, new_scale: Term, new_zero: Term) -> Term:
        one = call("round", 1 / term_along(scale)).cast("int32")
        below = x.cast("int32") - self._folded("max", x).cast("int32")
        exponent = below + shifted(below, 1) - shifted(below, 4)  # times log2(e), roughly
        halvings = clamped(-exponent / one, 0, _MOST_HALVINGS)
        fraction = shifted(exponent + halvings * one, 1) + one
        powers = call("left_shift", fraction, self._folded("max", halvings) - halvings)
        totals = self._folded("sum", powers)
        is_void = totals.equals(0)  # by overflow
        factors = call("where", is_void, totals, (1 << _WHOLE_BITS) / (totals + is_void.cast("int32")))
        source = Affine(number(2**-_SHARE_BITS, "float32"), number(0, "int32"))
        shares = shifted(factors * powers, _WHOLE_BITS - _SHARE_BITS)
        return saturated(self.requantised(shares, source, terms_along(new_scale, new_zero)), "int8")

    def _folded(self, name: str, x: Term) -> Term:
        return call(name, x, axis=[self.axis], keepdims=True)
