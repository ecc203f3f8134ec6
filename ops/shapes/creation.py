"""Operators that make tensors from shapes and values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ...ir.dtypes import INDEX, INTEGERS, NUMBERS, highest
from ...ir.expr import Expr, constant
from ...ir.limits import MAX_ELEMENTS
from ...ir.loop_builder import Operand, Stored, TensorSpec, require
from ...ir.operator import Operator
from ...ir.scalar import Index, Scalar, all_of, cast, const
from ..attributes import DType, Ints
from ..derivatives import Term, call, is_flat
from ..registry import operator
from ..rules import Array, Shape, Sizes, cast_array, require_dtype, require_rank
from ..sizes import listed, shape_in
from ..usage import Scalars, Usage
from .shape_values import sizes_of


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

    def in_relax(self, use: Usage) -> Expr:
        return use.call(self.name, list(self.shape), self.dtype)


@operator(relay="zeros(shape, dtype)")
class Zeros(_Filled):
    fill = 0


@operator(relay="ones(shape, dtype)")
class Ones(_Filled):
    fill = 1


class _DynamicFilled(Operator):
    dtype: DType
    ignored_attributes = ("shape",)
    fill: ClassVar[int]
    pullback = is_flat

    def infer(self, shape: Operand) -> TensorSpec:
        return TensorSpec(shape_in(shape), self.dtype)

    def reference(self, shape: Array) -> Array:
        return np.full(listed(shape), self.fill, self.dtype)

    def element(self, at: Index, shape: Operand) -> Scalar:
        return const(self.fill, self.dtype)


@operator(relay="dyn.zeros")
class DynamicZeros(_DynamicFilled):
    fill = 0


@operator(relay="dyn.ones")
class DynamicOnes(_DynamicFilled):
    fill = 1


class _FilledLike(Operator):
    dtype: DType | None = None
    is_elementwise = True
    fill: ClassVar[int]
    pullback = is_flat

    def infer(self, x: Operand) -> TensorSpec:
        return TensorSpec(x.shape, self.dtype or x.dtype)

    def reference(self, x: Array) -> Array:
        return np.full_like(x, self.fill, self.dtype)

    def element(self, at: Index, x: Operand) -> Scalar:
        return const(self.fill, self.dtype or x.dtype)


@operator(relay="zeros_like(data)", relax="zeros_like(x, dtype=None)")
class ZerosLike(_FilledLike):
    fill = 0


@operator(relay="ones_like(data)", relax="ones_like(x, dtype=None)")
class OnesLike(_FilledLike):
    fill = 1


class _FilledWithValue(Operator):
    dtype: DType | None = None

    def filled(self, shape: Shape, value: Operand) -> TensorSpec:
        require_rank(value, 0, "the value")
        return TensorSpec(shape, self.dtype or value.dtype)

    def by_numpy(self, shape: Sequence[int], value: Array) -> Array:
        return np.full(shape, cast_array(value, self.dtype or value.dtype.name))

    def element(self, at: Index, value: Operand, *others: Operand) -> Scalar:
        return cast(value[()], self.dtype or value.dtype)

    def pullback(self, gradient: Term, result: Term, value: Term, *others: Term) -> tuple[Term]:
        return (call("sum", gradient).cast(value.dtype),)


@operator(relay="full(fill_value, shape=(), dtype='')")
class Full(_FilledWithValue):
    """The value is cast to `dtype`, if there is one."""

    shape: Ints

    def infer(self, value: Operand) -> TensorSpec:
        return self.filled(self.shape, value)

    def reference(self, value: Array) -> Array:
        return self.by_numpy(self.shape, value)

    def in_relax(self, use: Usage, value: Expr) -> Expr:
        return use.call("full", list(self.shape), value, use.result.dtype)


@operator(relay="dyn.full")
class DynamicFull(_FilledWithValue):
    ignored_attributes = ("shape",)

    def infer(self, value: Operand, shape: Operand) -> TensorSpec:
        return self.filled(shape_in(shape), value)

    def reference(self, value: Array, shape: Array) -> Array:
        return self.by_numpy(listed(shape), value)


@operator(relay="full_like(data, fill_value)", relax="full_like(x, fill_value: number, dtype=None)")
class FullLike(Operator):
    dtype: DType | None = None
    is_elementwise = True

    def infer(self, x: Operand, value: Operand) -> TensorSpec:
        require_rank(value, 0, "the value")
        return TensorSpec(x.shape, self.dtype or x.dtype)

    def reference(self, x: Array, value: Array) -> Array:
        return np.full(x.shape, cast_array(value, self.dtype or x.dtype.name))

    def element(self, at: Index, x: Operand, value: Operand) -> Scalar:
        return cast(value.broadcast(at), self.dtype or x.dtype)

    def pullback(self, gradient: Term, result: Term, like: Any, value: Term) -> tuple[None, Term]:
        return None, call("sum", gradient).cast(value.dtype)


def valid_sizes(shape: tuple[Operand, ...]) -> Shape:
    """The content of a Relax shape that is to be a tensor's."""
    sizes = sizes_of(shape)
    require(all_of(size >= 0 for size in sizes), "the shape {} has a negative size", sizes)
    return sizes


def call_with_shape(use: Usage, name: str, shape: Scalars, *tensors: Expr, **attributes: str) -> Expr:
    """Relay takes a known shape as an attribute. Any other is the last operand of `dyn.<name>`."""
    if (sizes := use.numbers(shape)) is not None:
        return use.call(name, *tensors, shape=sizes, **attributes)
    return use.call(f"dyn.{name}", *tensors, use.vector(shape), **attributes)


class _FilledShape(Operator):
    dtype: DType
    fill: ClassVar[int]
    pullback = is_flat

    def infer(self, shape: tuple[Operand, ...]) -> TensorSpec:
        return TensorSpec(valid_sizes(shape), self.dtype)

    def reference(self, shape: Sizes) -> Array:
        return np.full([int(size) for size in shape], self.fill, self.dtype)

    def element(self, at: Index, shape: tuple[Operand, ...]) -> Scalar:
        return const(self.fill, self.dtype)

    def in_relay(self, use: Usage, shape: Scalars) -> Expr:
        return call_with_shape(use, self.name, shape, dtype=self.dtype)


@operator(relax="zeros(shape, dtype)")
class ZerosOfShape(_FilledShape):
    fill = 0


@operator(relax="ones(shape, dtype)")
class OnesOfShape(_FilledShape):
    fill = 1


@operator(relax="full(shape, fill_value: number, dtype=None)")
class FullOfShape(Operator):
    """The value is cast to `dtype`, if there is one."""

    dtype: DType | None = None

    def infer(self, shape: tuple[Operand, ...], value: Operand) -> TensorSpec:
        require_rank(value, 0, "the value")
        return TensorSpec(valid_sizes(shape), self.dtype or value.dtype)

    def reference(self, shape: Sizes, value: Array) -> Array:
        return np.full([int(size) for size in shape], cast_array(value, self.dtype or value.dtype.name))

    def element(self, at: Index, shape: tuple[Operand, ...], value: Operand) -> Scalar:
        return cast(value[()], self.dtype or value.dtype)

    def in_relay(self, use: Usage, shape: Scalars, value: Expr) -> Expr:
        return call_with_shape(use, "full", shape, value, dtype=use.result.dtype)

    def pullback(self, gradient: Term, result: Term, like: Any, value: Term) -> tuple[None, Term]:
        return None, call("sum", gradient).cast(value.dtype)


class _Measure(Operator):
    dtype: DType | None = None
    pullback = is_flat

    @property
    def result_dtype(self) -> str:
        return self.dtype or "int32"

    def holding(self, sizes: Shape, shape: Shape) -> TensorSpec:
        result = TensorSpec(shape, self.result_dtype)
        require_dtype(result, NUMBERS)
        if result.dtype in INTEGERS and (limit := highest(result.dtype)) < MAX_ELEMENTS:
            require(all_of(size <= limit for size in sizes), "{} cannot hold the sizes {}", result.dtype, sizes)
        return result

    def in_relax(self, use: Usage, x: Expr) -> Expr | None:
        if not use.are_static(x):
            return None
        sizes = np.array(use.shape_of(x), INDEX)
        return constant((sizes if use.result.shape else sizes.prod()).astype(self.result_dtype))


@operator(relay="shape_of(data, dtype='int32')")
class ShapeOf(_Measure):
    """The shape as a vector, of int32 unless `dtype` says otherwise."""

    def infer(self, x: Operand) -> TensorSpec:
        return self.holding(x.shape, (x.rank,))

    def reference(self, x: Array) -> Array:
        return np.array(x.shape, INDEX).astype(self.result_dtype)

    def compute(self, out: Stored, x: Operand) -> None:
        for axis, size in enumerate(x.shape):
            out[axis] = cast(size, out.dtype)


@operator(relay="ndarray_size(data, dtype='int32')")
class NdarraySize(_Measure):
    """The number of elements, as an int32 unless `dtype` says otherwise."""

    def infer(self, x: Operand) -> TensorSpec:
        return self.holding((x.size,), ())

    def reference(self, x: Array) -> Array:
        return np.array(x.size, INDEX).astype(self.result_dtype)

    def element(self, at: Index, x: Operand) -> Scalar:
        return cast(x.size, self.result_dtype)


@operator(relax="size(expr)")
class ElementCount(NdarraySize):
    """The number of elements, as an int64."""

    dtype = INDEX
