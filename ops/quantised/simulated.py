"""Quantisation that stays in floats, to a dtype that the run chooses."""

from __future__ import annotations

import numpy as np

from ...ir.dtypes import highest, lowest
from ...ir.loop_builder import Operand, TensorSpec, let, require
from ...ir.operator import Operator
from ...ir.scalar import Index, Scalar, any_of, cast, equal, maximum, primitive, select
from ..registry import operator
from ..rules import Array, axis_of, require_dtype, require_rank
from .conversions import rounded_array
from .parameters import only_entry, require_single

DTYPE_CODES = {"int8": 1, "uint8": 2, "int32": 3}  # with any other code, the data passes unchanged


class _Simulated(Operator):
    """The scales and the zero points are vectors, which repeat along `axis`."""

    axis: int = -1
    ignored_attributes = ("out_dtype",)

    def infer(self, x: Operand, code: Operand, scale: Operand, zero: Operand) -> TensorSpec:
        require_dtype(x, ("float32",))
        axis_of(self.axis, x.rank)
        require_single(code, "int32", "the code of the dtype")
        for vector, dtypes, role in ((scale, ("float32",), "a scale"), (zero, ("int32", "float32"), "a zero point")):
            require_dtype(vector, dtypes)
            require_rank(vector, 1, role)
            require(vector.size > 0, "{} is empty", role)
        return TensorSpec(x.shape, x.dtype)

    def repeated(self, vector: Array, x: Array) -> Array:
        entries = np.resize(vector.astype("float32"), x.shape[self.axis] if x.size else 1)
        return entries.reshape(-1, *[1] * (x.ndim - 1 - self.axis % x.ndim))

    def entry(self, vector: Operand, at: Index) -> Scalar:
        return cast(vector[at[self.axis] % vector.size], "float32")


@operator(relay="qnn.simulated_quantize")
class SimulatedQuantize(_Simulated):
    """The levels of `qnn.quantize` as floats. The codes 1, 2 and 3 stand for int8, uint8 and int32."""

    def reference(self, x: Array, code: Array, scale: Array, zero: Array) -> Array:
        if (dtype := next((name for name, each in DTYPE_CODES.items() if each == code.item()), None)) is None:
            return x
        levels = rounded_array(x / self.repeated(scale, x)) + self.repeated(zero, x)
        return np.maximum(np.fmin(levels, np.float32(highest(dtype))), np.float32(lowest(dtype)))

    def element(self, at: Index, x: Operand, code: Operand, scale: Operand, zero: Operand) -> Scalar:
        result = let(x[at])
        level = let(primitive("round", result / self.entry(scale, at)) + self.entry(zero, at))
        for dtype, each in DTYPE_CODES.items():
            low, high = float(lowest(dtype)), float(highest(dtype))
            result = select(equal(only_entry(code), each), maximum(select(level < high, level, high), low), result)
        return result


@operator(relay="qnn.simulated_dequantize")
class SimulatedDequantize(_Simulated):
    """`(x - zero) * scale` of levels that are floats, if the code is 1, 2 or 3."""

    def reference(self, x: Array, code: Array, scale: Array, zero: Array) -> Array:
        return (x - self.repeated(zero, x)) * self.repeated(scale, x) if code.item() in DTYPE_CODES.values() else x

    def element(self, at: Index, x: Operand, code: Operand, scale: Operand, zero: Operand) -> Scalar:
        is_on = any_of(equal(only_entry(code), each) for each in DTYPE_CODES.values())
        return select(is_on, (x[at] - self.entry(zero, at)) * self.entry(scale, at), x[at])
