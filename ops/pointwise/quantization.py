"""Operators that map floats to small integers and back, by a scale and a zero point."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from ...ir.dtypes import FLOATS, INTEGERS, NUMBERS, highest, lowest
from ...ir.loop_builder import Operand, TensorSpec, require
from ...ir.operator import Operator
from ...ir.scalar import Index, Scalar, all_of, cast, clamp, equal, maximum, primitive, select
from ..attributes import DType
from ..registry import operator
from ..rules import Array, axis_of, cast_array, require_dtype


class _Affine(Operator):
    """The scale and the zero point are each one number, or a vector along `axis`."""

    axis: int = -1
    out_dtype: DType
    accepts: ClassVar[tuple[str, ...]]
    gives: ClassVar[tuple[str, ...]]

    def infer(self, x: Operand, scale: Operand, zero: Operand) -> TensorSpec:
        require_dtype(x, self.accepts)
        require_dtype(scale, FLOATS)
        require_dtype(zero, NUMBERS)
        for vector in (scale, zero):
            fits = all_of(equal(size, 1) for size in vector.shape)
            if vector.rank == 1 and x.rank:
                fits |= equal(vector.size, x.shape[axis_of(self.axis, x.rank)])
            require(fits, "a shape of {} does not fit axis {} of data of shape {}", vector.shape, self.axis, x.shape)
        result = TensorSpec(x.shape, self.out_dtype)
        require_dtype(result, self.gives)
        return result

    def along_axis(self, vector: Array, rank: int) -> Array:
        return vector.reshape(() if vector.size == 1 else (vector.size,) + (1,) * (rank - 1 - self.axis % rank))

    def entry(self, vector: Operand, at: Index) -> Scalar:
        return vector.broadcast((at[self.axis],)) if vector.rank == 1 and at else vector[(0,) * vector.rank]


@operator(relax="quantize(data, scale, zero_point, axis=-1, out_dtype='int8')")
class Quantize(_Affine):
    """`round(data / scale) + zero_point` in float32, with halves going to even. The result saturates."""

    accepts, gives = FLOATS, INTEGERS

    def reference(self, x: Array, scale: Array, zero: Array) -> Array:
        scale, zero = (self.along_axis(vector, x.ndim).astype("float32") for vector in (scale, zero))
        return cast_array(np.asarray(np.rint(x.astype("float32") / scale) + zero), self.out_dtype)

    def element(self, at: Index, x: Operand, *vectors: Operand) -> Scalar:
        scale, zero = (cast(self.entry(vector, at), "float32") for vector in vectors)
        level = primitive("roundeven", cast(x[at], "float32") / scale) + zero
        # Our cast saturates, but TVM's does not, and the export carries this kernel there.
        low, high = int(lowest(self.out_dtype)), int(highest(self.out_dtype))
        return select(level >= float(high), high, cast(maximum(level, float(low)), self.out_dtype))


@operator(relax="dequantize(data, scale, zero_point, axis=-1, out_dtype='float32')")
class Dequantize(_Affine):
    """`(data - zero_point) * scale`, held within the finite values of `out_dtype`."""

    accepts, gives = NUMBERS, FLOATS

    def reference(self, x: Array, scale: Array, zero: Array) -> Array:
        scale, zero = (self.along_axis(vector, x.ndim).astype("float64") for vector in (scale, zero))
        largest = float(np.finfo(self.out_dtype).max)
        return np.clip((x - zero) * scale, -largest, largest).astype(self.out_dtype)

    def element(self, at: Index, x: Operand, *vectors: Operand) -> Scalar:
        scale, zero = (cast(self.entry(vector, at), "float64") for vector in vectors)
        largest = float(np.finfo(self.out_dtype).max)
        return cast(clamp((cast(x[at], "float64") - zero) * scale, -largest, largest), self.out_dtype)
