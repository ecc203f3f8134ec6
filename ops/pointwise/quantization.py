"""Operators that map floats to small integers and back, by a scale and a zero point."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from ...ir.dtypes import FLOATS, INTEGERS, NUMBERS, finite_range, highest, lowest, working_dtype
from ...ir.loop_builder import Operand, TensorSpec, require
from ...ir.operator import Operator
from ...ir.scalar import Index, Scalar, all_of, cast, clamp, equal, maximum, primitive, select
from ..attributes import DType
from ..derivatives import Term, call
from ..registry import operator
from ..rules import Array, axis_of, broadcast_shapes, cast_array, require_dtype


class _Affine(Operator):
    """The scale and the zero point are each one number, or a vector along `axis`. Without an axis they broadcast."""

    keeps_positions = True
    axis: int | None = -1
    out_dtype: DType
    accepts: ClassVar[tuple[str, ...]]
    gives: ClassVar[tuple[str, ...]]

    @property
    def is_elementwise(self) -> bool:  # type: ignore[override]
        return self.axis is None

    def infer(self, x: Operand, scale: Operand, zero: Operand) -> TensorSpec:
        require_dtype(x, self.accepts)
        require_dtype(scale, FLOATS)
        require_dtype(zero, NUMBERS)
        require_dtype(result := TensorSpec(x.shape, self.out_dtype), self.gives)
        if self.axis is None:
            return TensorSpec(broadcast_shapes(x.shape, scale.shape, zero.shape), self.out_dtype)
        for vector in (scale, zero):
            fits = all_of(equal(size, 1) for size in vector.shape)
            if vector.rank == 1 and x.rank:
                fits |= equal(vector.size, x.shape[axis_of(self.axis, x.rank)])
            require(fits, "a shape of {} does not fit axis {} of data of shape {}", vector.shape, self.axis, x.shape)
        return result

    def along_axis(self, vector: Array, rank: int) -> Array:
        if self.axis is None:
            return vector
        return vector.reshape(() if vector.size == 1 else (vector.size,) + (1,) * (rank - 1 - self.axis % rank))

    def entry(self, vector: Operand, at: Index, rank: int) -> Scalar:
        if self.axis is None:
            return vector.broadcast(at)
        return (
            vector.broadcast((at[self.axis % rank - rank],))
            if vector.rank == 1 and rank
            else vector[(0,) * vector.rank]
        )


@operator(relax="quantize(data, scale, zero_point, axis=-1, out_dtype='int8', precision=..., multiplies=...)")
class Quantize(_Affine):
    """`round(data / scale) + zero_point` in float32, with halves going to even. The result saturates.

    Beyond TVM: with `axis=None` the operands broadcast, the quotient has the dtype `precision`, and with `multiplies`
    `scale` holds the inverse.
    """

    accepts, gives = FLOATS, INTEGERS
    precision: DType = "float32"
    multiplies: bool = False

    def infer(self, x: Operand, scale: Operand, zero: Operand) -> TensorSpec:
        require(self.precision in FLOATS, "the precision must be a float, not {}", self.precision)
        return super().infer(x, scale, zero)

    def reference(self, x: Array, scale: Array, zero: Array) -> Array:
        x, scale = x.astype(self.precision), self.along_axis(scale, x.ndim).astype(self.precision)
        steps = np.rint(x * scale if self.multiplies else x / scale).astype("float32")
        return cast_array(np.asarray(steps + self.along_axis(zero, x.ndim).astype("float32")), self.out_dtype)

    def element(self, at: Index, x: Operand, *vectors: Operand) -> Scalar:
        scale, zero = (self.entry(vector, at, x.rank) for vector in vectors)
        value, scale = self._rounded(x.broadcast(at)), self._rounded(scale)
        steps = primitive("roundeven", self._rounded(value * scale if self.multiplies else value / scale))
        level = cast(steps, "float32") + cast(zero, "float32")
        # Our cast saturates, but TVM's does not, and the export carries this kernel there.
        low, high = int(lowest(self.out_dtype)), int(highest(self.out_dtype))
        return select(level >= float(high), high, cast(maximum(level, float(low)), self.out_dtype))

    def _rounded(self, value: Scalar) -> Scalar:
        return cast(cast(value, self.precision), working_dtype(self.precision))


@operator(relax="dequantize(data, scale, zero_point, axis=-1, out_dtype='float32', in_float32=...)")
class Dequantize(_Affine):
    """`(data - zero_point) * scale`, held within the finite values of `out_dtype`.

    Beyond TVM: with `axis=None` the operands broadcast, and with `in_float32` each step is float32 and may overflow.
    """

    accepts, gives = NUMBERS, FLOATS
    in_float32: bool = False

    def reference(self, x: Array, scale: Array, zero: Array) -> Array:
        dtype, largest = "float32" if self.in_float32 else "float64", finite_range(self.out_dtype)[1]
        scale, zero = (self.along_axis(vector, x.ndim).astype(dtype) for vector in (scale, zero))
        values = (x.astype(dtype) - zero) * scale
        return (values if self.in_float32 else np.clip(values, -largest, largest)).astype(self.out_dtype)

    def element(self, at: Index, x: Operand, *vectors: Operand) -> Scalar:
        dtype, largest = "float32" if self.in_float32 else "float64", finite_range(self.out_dtype)[1]
        scale, zero = (cast(self.entry(vector, at, x.rank), dtype) for vector in vectors)
        value = (cast(x.broadcast(at), dtype) - zero) * scale
        return cast(value if self.in_float32 else clamp(value, -largest, largest), self.out_dtype)

    def pullback(self, gradient: Term, result: Term, x: Term, scale: Term, zero: Term) -> tuple[Term, ...]:
        wide = "float32" if self.in_float32 else "float64"
        if not self.in_float32:
            gradient = gradient.only_if(call("abs", result) < finite_range(self.out_dtype)[1])
        factor, offset = (self._spread(vector, x).cast(wide) for vector in (scale, zero))
        by_x, by_scale = gradient.cast(wide) * factor, gradient.cast(wide) * (x.cast(wide) - offset)
        return by_x.cast(x.dtype), self._collected(by_scale, scale, x), self._collected(-by_x, zero, x)

    def _spread(self, vector: Term, x: Term) -> Term:
        if self.axis is None:
            return vector
        if vector.rank != 1 or not x.rank:
            return vector.reshaped([])
        return vector.with_axes(range(1, x.rank - self.axis % x.rank))

    def _collected(self, gradient: Term, vector: Term, x: Term) -> Term:
        if self.axis is not None:
            gradient = gradient.summed_to(self._spread(vector, x)).reshaped(vector.sizes)
        return gradient.cast(vector.dtype)
