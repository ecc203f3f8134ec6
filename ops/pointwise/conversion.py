"""Operators that keep the shape and give the same values or bits, perhaps in another dtype."""

from __future__ import annotations

from ...ir.dtypes import bits
from ...ir.expr import Expr
from ...ir.loop_builder import Operand, TensorSpec, require
from ...ir.operator import Operator
from ...ir.scalar import Index, Scalar, all_of, cast, equal, primitive
from ..attributes import DType
from ..derivatives import Refused, Term, is_flat
from ..elementwise import Elementwise
from ..registry import operator
from ..rules import Array, cast_array
from ..usage import Usage


@operator(relay="cast(data, dtype)", relax="astype(x, dtype)")
class Cast(Elementwise):
    dtype: DType

    def result_dtype(self, *operands: Operand) -> str:
        return self.dtype

    def reference(self, x: Array) -> Array:
        return cast_array(x, self.dtype)

    def scalar(self, x: Scalar) -> Scalar:
        return x

    def pullback(self, gradient: Term, result: Term, x: Term, *others: Term) -> tuple[Term]:
        return (gradient.cast(x.dtype),)


@operator(relax="wrap_param(data, dtype='float32')")
class WrapParam(Cast):
    """The same as `astype`."""


@operator(relay="cast_like(data, dtype_like)")
class CastLike(Operator):
    is_elementwise = True

    def infer(self, x: Operand, like: Operand) -> TensorSpec:
        return TensorSpec(x.shape, like.dtype)

    def reference(self, x: Array, like: Array) -> Array:
        return cast_array(x, like.dtype.name)

    def element(self, at: Index, x: Operand, like: Operand) -> Scalar:
        return cast(x.broadcast(at), like.dtype)

    def in_relax(self, use: Usage, x: Expr, like: Expr) -> Expr:
        return use.call("astype", x, use.result.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term, *others: Term) -> tuple[Term]:
        return (gradient.cast(x.dtype),)


@operator(relay="reinterpret(data, dtype)")
class Reinterpret(Operator):
    """Reads the bits of each element as another dtype of the same width."""

    dtype: DType
    is_elementwise = True

    def infer(self, x: Operand) -> TensorSpec:
        require(bits(x.dtype) == bits(self.dtype), "{} and {} differ in width", x.dtype, self.dtype)
        return TensorSpec(x.shape, self.dtype)

    def reference(self, x: Array) -> Array:
        return x.view(self.dtype)

    def element(self, at: Index, x: Operand) -> Scalar:
        return primitive("bitcast", x.broadcast(at), dtype=self.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term | Refused]:
        return (gradient if x.dtype == self.dtype else Refused("it reads the bits as another kind of float"),)


@operator(relay="copy(data)", relax="vm.copy")
class Copy(Elementwise):
    def reference(self, x: Array) -> Array:
        return x

    def scalar(self, x: Scalar) -> Scalar:
        return x

    def in_relax(self, use: Usage, x: Expr) -> Expr:
        return x

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (gradient,)


class _Annotation(Operator):
    is_identity = True

    def infer(self, x: Operand) -> TensorSpec:
        return x

    def reference(self, x: Array) -> Array:
        return x

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (gradient,)


@operator(relay="annotation.stop_fusion(data)")
class StopFusion(_Annotation):
    """Gives its operand, and keeps the operators before and after it in separate kernels."""


@operator(relay="annotation.checkpoint(data)")
class Checkpoint(_Annotation):
    """Gives its operand. It is a mark for TVM's automatic differentiation."""


@operator(relay="annotation.cast_hint")
class CastHint(_Annotation):
    """Gives its operand unchanged. `dtype` is advice to TVM's quantiser."""

    dtype: DType


@operator(relay="stop_gradient")
class StopGradient(_Annotation):
    """Gives its operand, and lets no gradient pass."""

    pullback = is_flat  # type: ignore[assignment]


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

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (gradient,)
