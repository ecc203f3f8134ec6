"""Operators on Relax's shapes and primitive values, and the checks that symbolic sizes are lowered to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from ...ir.dtypes import INDEX, INTEGERS
from ...ir.expr import Expr
from ...ir.loop_builder import Operand, ScalarOperand, Stored, TensorSpec, require
from ...ir.operator import Operator
from ...ir.scalar import Index, Scalar, Value, as_dim, as_scalar, cast, equal, not_equal, primitive, select
from ...ir.symbolic import COMBINATIONS, COMPARISONS, combine
from ...ir.types import PrimType, ShapeType
from ..registry import operator
from ..rules import Array, Shape, Sizes, axis_of, require_dtype, require_rank
from ..sizes import integers_in, listed, only_element
from ..usage import Scalars, Usage, index


def sizes_of(shape: tuple[Operand, ...]) -> Shape:
    """The content of an operand that is annotated `Sizes`."""
    return tuple(as_dim(size[()]) for size in shape)


def _scalars(sizes: Sequence[Any]) -> Sizes:
    return tuple(np.array(size, INDEX) for size in sizes)


class _GivesScalars(Operator):
    """A subclass defines `values(*operands)`, the scalars of the shape or the primitive value that it gives."""

    result_class = ShapeType
    values: ClassVar[Callable[..., Sequence[Value]]]

    def infer(self, *operands: Any) -> tuple[ScalarOperand, ...]:
        return tuple(ScalarOperand(as_scalar(value)) for value in self.values(*operands))

    def compute(self, out: tuple[Stored, ...], *operands: Any) -> None:
        for cell, value in zip(out, self.values(*operands), strict=True):
            cell[()] = value


@operator(relax="shape_of")
class ShapeValueOf(_GivesScalars):
    def values(self, x: Operand) -> Shape:
        return x.shape

    def reference(self, x: Array) -> Sizes:
        return _scalars(x.shape)

    def in_relay(self, use: Usage, x: Expr) -> Expr:
        return use.tuple_of([use.call("relax.vm.size_of", x, axis=axis) for axis in range(use.rank_of(x))])


@operator(relax="tensor_to_shape")
class TensorToShape(_GivesScalars):
    """The length of the vector must be static."""

    def values(self, x: Operand) -> Shape:
        require_dtype(x, INTEGERS)
        return integers_in(x, "the vector of sizes")

    def reference(self, x: Array) -> Sizes:
        return _scalars(listed(x))

    def in_relay(self, use: Usage, x: Expr) -> Expr:
        sizes = [use.call("take", x, index(axis), axis=0) for axis in range(len(use.results))]
        is_wide = use.type_of(x).dtype == INDEX
        return use.tuple_of(sizes if is_wide else [use.call("cast", size, dtype=INDEX) for size in sizes])


@operator(relax="shape_to_tensor")
class ShapeToTensor(Operator):
    def infer(self, shape: tuple[Operand, ...]) -> TensorSpec:
        return TensorSpec([len(shape)], INDEX)

    def reference(self, shape: Sizes) -> Array:
        return np.array(shape, INDEX)

    def compute(self, out: Stored, shape: tuple[Operand, ...]) -> None:
        for axis, size in enumerate(sizes_of(shape)):
            out[axis] = size

    def in_relay(self, use: Usage, shape: Scalars) -> Expr:
        return use.vector(shape)


@operator(relax="vm.make_shape")
class MakeShape(_GivesScalars):
    def values(self, sizes: tuple[Operand, ...]) -> Shape:
        for size in sizes:
            require_rank(size, 0, "a size")
        return sizes_of(sizes)

    def reference(self, sizes: tuple[Array, ...]) -> Sizes:
        return _scalars([listed(size) for size in sizes])

    def in_relay(self, use: Usage, sizes: Expr) -> Expr:
        return sizes


@operator(relax="vm.make_prim")
class MakePrim(_GivesScalars):
    result_class = PrimType

    def values(self, x: Operand) -> tuple[Scalar]:
        require_rank(x, 0, "the value")
        return (x[()],)

    def reference(self, x: Array) -> tuple[Array]:
        return (x,)


@operator(relax="vm.size_of")
class SizeOf(Operator):
    """One dimension of a tensor."""

    axis: int

    def infer(self, x: Operand) -> TensorSpec:
        axis_of(self.axis, x.rank)
        return TensorSpec((), INDEX)

    def reference(self, x: Array) -> Array:
        return np.array(x.shape[self.axis], INDEX)

    def element(self, at: Index, x: Operand) -> Scalar:
        return as_scalar(x.shape[self.axis])


@operator(relax="vm.rank_of")
class RankOf(Operator):
    """For a tensor whose type leaves it open. The pass `specialise` takes the branches that it decides."""

    def infer(self, x: Operand) -> TensorSpec:
        return TensorSpec((), INDEX)

    def reference(self, x: Array) -> Array:
        return np.array(x.ndim, INDEX)

    def element(self, at: Index, x: Operand) -> Scalar:
        return as_scalar(x.rank)


@operator(relax="vm.combine")
class Combine(Operator):
    """One step of the arithmetic of symbolic sizes."""

    operation: Literal[COMBINATIONS]  # type: ignore[valid-type]
    is_elementwise = True

    def infer(self, *sizes: Operand) -> TensorSpec:
        require(len(sizes) == 2 + (self.operation == "select"), "{} does not take {} sizes", self.operation, len(sizes))
        require(all(size.rank == 0 and size.dtype == INDEX for size in sizes), "a size must be an int64 scalar")
        if self.operation in ("floordiv", "floormod"):
            require(not_equal(sizes[1][()], 0), "a size is divided by zero")
        return sizes[0]

    def reference(self, first: Array, second: Array, third: Array | None = None) -> Array:
        return np.array(combine(self.operation, *[int(size) for size in (first, second, third) if size is not None]))

    def element(self, at: Index, *sizes: Operand) -> Scalar:
        first, *others = [size[()] for size in sizes]
        if self.operation == "select":
            return as_scalar(select(not_equal(first, 0), *others))
        name = str({"both": "and", "either": "or"}.get(self.operation, self.operation))
        return cast(primitive(name, first, *others, dtype="bool" if name in COMPARISONS else INDEX), INDEX)


@operator(relax="vm.expect_size")
class ExpectSize(Operator):
    """Fails unless the two are equal. `subject` is what has the size, and `formula` how the wanted one is written."""

    subject: str
    formula: str = ""

    def infer(self, actual: Operand, wanted: Operand) -> TensorSpec:
        for size in (actual, wanted):
            require_rank(size, 0, "a size")
        ours, theirs = sizes_of((actual, wanted))
        formula = f"{self.formula} = " if self.formula else ""
        require(equal(ours, theirs), "{} must be {}{}, but it is {}", self.subject, formula, theirs, ours)
        return actual

    def reference(self, actual: Array, wanted: Array) -> Array:
        return actual

    def element(self, at: Index, actual: Operand, wanted: Operand) -> Scalar:
        return actual[()]


@operator(relax="vm.require")
class Require(Operator):
    """Gives `x`, or fails with `message` unless the condition holds. A `{}` in it stands for `x`, an int64 scalar."""

    message: str

    def infer(self, condition: Operand, x: Operand) -> TensorSpec:
        require((condition.rank, condition.dtype) == (0, "bool"), "the condition must be a bool scalar")
        require((x.rank, x.dtype) == (0, INDEX), "the value must be an int64 scalar")
        pieces = self.message.split("{}")
        require(
            not_equal(condition[()], 0),
            "{}" * (2 * len(pieces) - 1),
            *[p for each in pieces for p in (x[()], each)][1:],
        )
        return x

    def reference(self, condition: Array, x: Array) -> Array:
        return x

    def element(self, at: Index, condition: Operand, x: Operand) -> Scalar:
        return x[()]


@operator(relax="vm.truth")
class Truth(Operator):
    """A condition as a bool."""

    def infer(self, x: Operand) -> TensorSpec:
        only_element(x, "a condition")
        require(x.dtype in ("bool", *INTEGERS), "a condition must be a bool or an integer, not {}", x.dtype)
        return TensorSpec((), "bool")

    def reference(self, x: Array) -> Array:
        return np.asarray(x.item() != 0)

    def element(self, at: Index, x: Operand) -> Scalar:
        return cast(x[(0,) * x.rank], "bool")
