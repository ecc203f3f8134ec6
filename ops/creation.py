"""Operators that make tensors from shapes and values."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from ..ir.loop_builder import Operand, TensorSpec
from ..ir.operator import Operator
from ..ir.scalar import Index, Scalar, const
from .attributes import DType, Ints
from .registry import operator
from .rules import Array


class _Filled(Operator):
    shape: Ints
    dtype: DType
    fill: ClassVar[int]

    def infer(self) -> TensorSpec:
        return TensorSpec(self.shape, self.dtype)

    def reference(self) -> Array:
        return np.full(self.shape, self.fill, self.dtype)

    def element(self, at: Index) -> Scalar:
        return const(self.fill, self.dtype)


@operator(relay="zeros")
class Zeros(_Filled):
    fill = 0


@operator(relay="ones")
class Ones(_Filled):
    fill = 1


class _FilledLike(Operator):
    is_elementwise = True
    fill: ClassVar[int]

    def infer(self, x: Operand) -> TensorSpec:
        return x

    def reference(self, x: Array) -> Array:
        return np.full_like(x, self.fill)

    def element(self, at: Index, x: Operand) -> Scalar:
        return const(self.fill, x.dtype)


@operator(relay="zeros_like")
class ZerosLike(_FilledLike):
    fill = 0


@operator(relay="ones_like")
class OnesLike(_FilledLike):
    fill = 1
