"""Operators that keep the shape and give the same values, perhaps in another dtype."""

from __future__ import annotations

import numpy as np

from ..ir.loop_builder import Operand, TensorSpec, require
from ..ir.operator import Operator
from ..ir.scalar import Scalar, all_of, equal
from .attributes import DType
from .elementwise import Elementwise
from .registry import operator
from .rules import Array


def cast_array(x: Array, dtype: str) -> Array:
    """NumPy leaves a float outside an integer dtype's range to the CPU. Here it saturates, and NaN gives 0."""
    if x.dtype.kind != "f" or np.dtype(dtype).kind not in "iu":
        return x.astype(dtype)
    wide, limits = np.nan_to_num(x.astype("float64")), np.iinfo(dtype)
    low, high = np.array([limits.min, limits.max], dtype)
    return np.where(wide <= limits.min, low, np.where(wide >= float(limits.max), high, wide.astype(dtype)))


@operator(relay="cast")
class Cast(Elementwise):
    dtype: DType

    def result_dtype(self, *operands: Operand) -> str:
        return self.dtype

    def reference(self, x: Array) -> Array:
        return cast_array(x, self.dtype)

    def scalar(self, x: Scalar) -> Scalar:
        return x


@operator(relay="copy")
class Copy(Elementwise):
    def reference(self, x: Array) -> Array:
        return x

    def scalar(self, x: Scalar) -> Scalar:
        return x


@operator(relay="vm.check_shape")
class CheckShape(Operator):
    """Fails unless the operand has this shape, where None is any size. The pass `guard_shapes` inserts it."""

    shape: tuple[int | None, ...]
    is_identity = True

    def infer(self, x: Operand) -> TensorSpec:
        pairs = list(zip(x.shape, self.shape, strict=False))
        fits = x.rank == len(self.shape) and all_of(equal(real, size) for real, size in pairs if size is not None)
        declared = ["?" if size is None else size for size in self.shape]
        require(fits, "an operand has shape {}, but its type says {}", x.shape, declared)
        return TensorSpec([real if size is None else size for real, size in pairs], x.dtype)

    def reference(self, x: Array) -> Array:
        return x
