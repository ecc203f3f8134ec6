"""From floats to levels, back, and from one scale to another."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ...ir.dtypes import bits, finite_range, highest
from ...ir.loop_builder import Operand, TensorSpec, require
from ..attributes import DType
from ..derivatives import Term, call, number
from ..registry import operator
from ..rules import Array, cast_array, require_dtype
from .composed import Composed
from .fixed_point import scaled, scaled_array
from .parameters import (
    LEVELS,
    Affine,
    arrays_along,
    centred,
    offset,
    require_per_channel,
    require_target,
    saturated,
    saturated_array,
    terms_along,
)


def rounded_array(x: Array) -> Array:
    """Halves go away from zero."""
    return np.where(np.abs(np.modf(x)[0]) == 0.5, x + np.copysign(np.float32(0.5), x), np.rint(x))


def quantised_array(x: Array, target: Affine, dtype: str) -> Array:
    levels = rounded_array(x / target.scale) + target.zero.astype("float32")
    return cast_array(np.where(np.isnan(levels), np.inf, levels), dtype)


def quantised(x: Term, target: Affine, dtype: str) -> Term:
    levels, most = offset(call("round", x / target.scale), target.zero), number(highest(dtype), "float32")
    return call("where", levels < most, levels, most).cast(dtype)


def dequantised_array(x: Array, source: Affine) -> Array:
    return np.asarray((x.astype("int32") - source.zero).astype("float32") * source.scale)


def dequantised(x: Term, source: Affine) -> Term:
    zero = source.zero.known
    if bits(x.dtype) < 32 and zero is not None and np.all(np.abs(zero.astype("int64")) < 1 << 23):
        # The difference is exact in float32, and the passes for narrow weights know this operator.
        return call("relax.dequantize", x, *source, axis=None, out_dtype="float32", in_float32=True)
    return centred(x, source.zero).cast("float32") * source.scale


def _require_result(dtype: str | None, allowed: tuple[str, ...]) -> None:
    require(dtype in allowed, "out_dtype must be {}, not {}", " or ".join(allowed), dtype)


@operator(relay="qnn.quantize(data, output_scale, output_zero_point, axis=-1, out_dtype='int8')")
class Quantize(Composed):
    """`round(x / scale) + zero`, where halves go away from zero. It saturates, and NaN gives the highest level."""

    out_dtype: DType
    axis: int = -1

    def check(self, x: Operand, scale: Operand, zero: Operand) -> None:
        require_dtype(x, ("float32",))
        _require_result(self.out_dtype, LEVELS)
        require_per_channel(x, self.axis, scale, zero)

    def result(self, x: Operand, *parameters: Operand) -> TensorSpec:
        return TensorSpec(x.shape, self.out_dtype)

    def reference(self, x: Array, scale: Array, zero: Array) -> Array:
        return quantised_array(x, arrays_along(scale, zero, x.ndim, self.axis), self.out_dtype)

    def composition(self, x: Term, scale: Term, zero: Term) -> Term:
        return quantised(x, terms_along(scale, zero, x.rank, self.axis), self.out_dtype)


@operator(relay="qnn.dequantize(data, input_scale, input_zero_point, axis=-1, out_dtype='float32')")
class Dequantize(Composed):
    """`(x - zero) * scale` in float32. A result in float16 is held within its finite values."""

    out_dtype: DType = "float32"
    axis: int = -1

    def check(self, x: Operand, scale: Operand, zero: Operand) -> None:
        require_dtype(x, LEVELS)
        _require_result(self.out_dtype, ("float16", "float32"))
        require_per_channel(x, self.axis, scale, zero)

    def result(self, x: Operand, *parameters: Operand) -> TensorSpec:
        return TensorSpec(x.shape, self.out_dtype)

    def reference(self, x: Array, scale: Array, zero: Array) -> Array:
        values = dequantised_array(x, arrays_along(scale, zero, x.ndim, self.axis))
        return values if self.out_dtype == "float32" else np.clip(values, *finite_range("float16")).astype("float16")

    def composition(self, x: Term, scale: Term, zero: Term) -> Term:
        values, (low, high) = dequantised(x, terms_along(scale, zero, x.rank, self.axis)), finite_range("float16")
        return values if self.out_dtype == "float32" else call("clip", values, a_min=low, a_max=high).cast("float16")


class Requantising(Composed):
    """One that converts levels to another scale. "None" stands for UPWARD and for int64.

    In TVM only `qnn.requantize` has these attributes, and the others follow the `requantize_config` of the build.
    """

    rounding: Literal["None", "UPWARD", "TONEAREST"] = "None"
    compute_dtype: Literal["None", "int64", "float32", "float64"] = "None"

    @property
    def _is_in_floats(self) -> bool:
        return self.compute_dtype.startswith("float")

    def requantised_array(self, x: Array, source: Affine, target: Affine) -> Array:
        """As int32s."""
        ratio, to_nearest = source.scale.astype("float64") / target.scale, self.rounding == "TONEAREST"
        if not self._is_in_floats:
            return scaled_array(x.astype("int32") - source.zero, ratio, to_nearest) + target.zero
        x, zero, ratio, new_zero = (each.astype(self.compute_dtype) for each in (x, source.zero, ratio, target.zero))
        exact, half = (x - zero) * ratio + new_zero, x.dtype.type(0.5)
        rounded = np.copysign(np.floor(np.abs(exact) + half), exact) if to_nearest else np.floor(exact + half)
        return cast_array(np.asarray(rounded), "int32")

    def requantised(self, x: Term, source: Affine, target: Affine) -> Term:
        ratio, to_nearest = source.scale.cast("float64") / target.scale.cast("float64"), self.rounding == "TONEAREST"
        if not self._is_in_floats:
            return offset(scaled(centred(x, source.zero), ratio, to_nearest), target.zero)
        exact = offset(centred(x, source.zero, self.compute_dtype) * ratio.cast(self.compute_dtype), target.zero)
        moved = call("where", exact < 0, exact - 0.5, exact + 0.5) if to_nearest else call("floor", exact + 0.5)
        return moved.cast("int32")


@operator(
    relay="qnn.requantize(data, input_scale, input_zero_point, output_scale, output_zero_point, axis=-1, "
    "rounding=..., compute_dtype=..., out_dtype='int8')"
)
class Requantize(Requantising):
    """`(x - zero) * scale / new_scale + new_zero`, rounded as [quantised.md](quantised.md) says. It saturates."""

    axis: int = -1
    out_dtype: DType

    def check(self, x: Operand, scale: Operand, zero: Operand, *target: Operand) -> None:
        require_dtype(x, (*LEVELS, "int64"))
        _require_result(self.out_dtype, LEVELS)
        require_per_channel(x, self.axis, scale, zero)
        require_target(*target)

    def result(self, x: Operand, *parameters: Operand) -> TensorSpec:
        return TensorSpec(x.shape, self.out_dtype)

    def reference(self, x: Array, scale: Array, zero: Array, new_scale: Array, new_zero: Array) -> Array:
        source, target = arrays_along(scale, zero, x.ndim, self.axis), arrays_along(new_scale, new_zero)
        return saturated_array(self.requantised_array(x, source, target), self.out_dtype)

    def composition(self, x: Term, scale: Term, zero: Term, new_scale: Term, new_zero: Term) -> Term:
        source, target = terms_along(scale, zero, x.rank, self.axis), terms_along(new_scale, new_zero)
        return saturated(self.requantised(x, source, target), self.out_dtype)
