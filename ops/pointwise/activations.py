"""Activations, and the other layers that map each element of a tensor to one of the result."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ...ir.dtypes import FLOATS, NUMBERS, working_dtype
from ...ir.expr import Expr
from ...ir.loop_builder import Operand, TensorSpec, require
from ...ir.operator import Operator
from ...ir.scalar import Condition, Dim, Index, Scalar, cast, clamp, const, equal, maximum, primitive, select
from ..derivatives import Term, call, number
from ..elementwise import Elementwise
from ..registry import operator
from ..rules import Array, axis_of, common_dtype, require_dtype
from ..usage import Usage


@operator(relay="nn.relu(data)", relax="nn.relu(data)")
class Relu(Elementwise):
    accepts = NUMBERS

    def reference(self, x: Array) -> Array:
        return np.where(x <= 0, np.zeros_like(x), x)

    def scalar(self, x: Scalar) -> Scalar:
        return maximum(x, 0)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (gradient.only_if(x > 0),)


@operator(relay="nn.leaky_relu(data, alpha=0.01)", relax="nn.leakyrelu(data, alpha=0.01)")
class LeakyRelu(Elementwise):
    """`x` where it is positive, and `alpha * x` elsewhere."""

    accepts = FLOATS
    alpha: float = 0.25

    def reference(self, x: Array) -> Array:
        return np.where(x > 0, x, x.astype("float64") * self.alpha).astype(x.dtype)

    def scalar(self, x: Scalar) -> Scalar:
        return select(x > 0, x, x * self.alpha)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (call("where", x >= 0, gradient, gradient * self.alpha),)


@operator(relax="nn.relu6(data)")
class Relu6(Elementwise):
    accepts = NUMBERS

    def reference(self, x: Array) -> Array:
        return np.where(x <= 0, np.zeros_like(x), np.minimum(x, x.dtype.type(6)))

    def scalar(self, x: Scalar) -> Scalar:
        return clamp(x, 0, 6)

    def spelt_out(self, use: Usage, x: Expr) -> Expr:
        return use.call("clip", x, 0, 6)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (gradient.only_if(x > 0).only_if(x < 6),)


class _Activation(Elementwise):
    """A subclass defines `on_doubles`, its formula for NumPy, and `slope`, its derivative."""

    accepts = FLOATS
    slope: ClassVar[Callable[..., Term]]
    on_doubles: ClassVar[Callable[..., Any]]

    def reference(self, x: Array) -> Array:
        return np.asarray(self.on_doubles(x.astype("float64"))).astype(x.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (gradient * self.slope(x),)


@operator(relax="nn.gelu(data)")
class Gelu(_Activation):
    """`x` times the normal distribution function of `x`."""

    def on_doubles(self, x: Array) -> Array:
        return x * np.vectorize(math.erfc, otypes=["float64"])(-x / math.sqrt(2)) / 2

    def scalar(self, x: Scalar) -> Scalar:
        return x * (0.5 + 0.5 * primitive("erf", x * math.sqrt(0.5)))

    def slope(self, x: Term) -> Term:
        return 0.5 + 0.5 * call("erf", x * math.sqrt(0.5)) + x * call("exp", -0.5 * x * x) / math.sqrt(math.tau)


@operator(relax="nn.gelu_tanh(data)")
class GeluTanh(_Activation):
    """The usual approximation of `nn.gelu` by `tanh`."""

    def on_doubles(self, x: Array) -> Array:
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2

    def scalar(self, x: Scalar) -> Scalar:
        return 0.5 * x * (1 + primitive("tanh", math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))

    def slope(self, x: Term) -> Term:
        scaled, cubic = math.sqrt(2 / math.pi) * x, 0.044715 * x * x
        tanh = call("tanh", scaled * (1 + cubic))
        return 0.5 * (1 + tanh) * (1 + (1 - tanh) * scaled * (1 + 3 * cubic))


@operator(relax="nn.silu(data)")
class Silu(_Activation):
    """`x * sigmoid(x)`."""

    def on_doubles(self, x: Array) -> Array:
        return x / (1 + np.exp(-x))

    def scalar(self, x: Scalar) -> Scalar:
        return x / (1 + primitive("exp", -x))

    def slope(self, x: Term) -> Term:
        gate = call("sigmoid", x)
        return gate * (1 + x * (1 - gate))


_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@operator(relax="nn.selu(data)")
class Selu(_Activation):
    def on_doubles(self, x: Array) -> Array:
        return _SELU_SCALE * np.where(x > 0, x, _SELU_ALPHA * np.expm1(x))

    def scalar(self, x: Scalar) -> Scalar:
        return _SELU_SCALE * select(x >= 0, x, _SELU_ALPHA * (primitive("exp", x) - 1))

    def slope(self, x: Term) -> Term:
        curved = _SELU_ALPHA * call("exp", x.only_if(x <= 0))  # an overflow would spoil the second derivative
        return _SELU_SCALE * call("where", x > 0, number(1, x.dtype), curved)


@operator(relax="nn.softplus(data, beta=1.0, threshold=20.0)")
class Softplus(_Activation):
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` passes `threshold`."""

    beta: float = 1.0
    threshold: float = 20.0

    def on_doubles(self, x: Array) -> Array:
        return np.where(x * self.beta > self.threshold, x, np.logaddexp(0, x * self.beta) / self.beta)

    def scalar(self, x: Scalar) -> Scalar:
        scaled = x * self.beta
        smooth = maximum(scaled, 0) + primitive("log1p", primitive("exp", -primitive("fabs", scaled)))
        return select(scaled > self.threshold, x, smooth / self.beta)

    def slope(self, x: Term) -> Term:
        scaled = x * self.beta
        return call("where", scaled > self.threshold, number(1, x.dtype), call("sigmoid", scaled))


class PerChannel(Operator):
    """The operands after the first are vectors, with one entry for each position along `axis`."""

    accepts: ClassVar[tuple[str, ...]] = FLOATS
    axis: int = 1

    def fits(self, length: Dim, channels: Dim) -> Condition:
        return equal(length, channels)

    def infer(self, x: Operand, *vectors: Operand) -> Any:
        require_dtype(x, self.accepts)
        channels = x.shape[axis_of(self.axis, x.rank)]
        for vector in vectors:
            message = "a vector of shape {} does not fit axis {} of data of shape {}"
            require(
                vector.rank == 1 and self.fits(vector.shape[0], channels), message, vector.shape, self.axis, x.shape
            )
        return TensorSpec(x.shape, common_dtype(x, *vectors))

    def deduce(self, x: Operand | None, *vectors: Operand | None) -> dict[int, TensorSpec]:
        if x is None:
            return {}
        vector = TensorSpec((x.shape[axis_of(self.axis, x.rank)],), x.dtype)
        return dict.fromkeys(range(1, len(vectors) + 1), vector)

    def channel(self, at: Index, x: Operand) -> Index:
        """The index into a vector, from one into `x` or into a shape that `x` is stretched to."""
        return (at[self.axis % x.rank - x.rank],)

    def along_axis(self, vector: Array, rank: int) -> Array:
        """The vector, shaped so that NumPy broadcasts it against the data."""
        return vector.reshape(vector.shape + (1,) * (rank - 1 - self.axis % rank))


class ChannelMap(PerChannel):
    """A subclass defines `scalar(x, entry)`, as for `Elementwise`. A vector of one entry broadcasts."""

    keeps_positions = True
    scalar: ClassVar[Callable[..., Any]]

    def fits(self, length: Dim, channels: Dim) -> Condition:
        return equal(length, channels) | equal(length, 1)

    def element(self, at: Index, x: Operand, vector: Operand) -> Scalar:
        wide = working_dtype(x.dtype)
        entry = vector.broadcast(self.channel(at, x))
        return cast(self.scalar(cast(x.broadcast(at), wide), cast(entry, wide)), x.dtype)

    def summed_by_channel(self, gradient: Term, vector: Term) -> Term:
        totals = call("sum", gradient, axis=[self.axis], exclude=True)
        return totals.summed_to(vector) if vector.shape[0] in (1, None) else totals


@operator(relay="nn.bias_add(data, bias, axis=1)")
class BiasAdd(ChannelMap):
    """Adds a vector along `axis`."""

    accepts = NUMBERS

    def reference(self, x: Array, bias: Array) -> Array:
        return x + self.along_axis(bias, x.ndim)

    def scalar(self, x: Scalar, bias: Scalar) -> Scalar:
        return x + bias

    def in_relax(self, use: Usage, x: Expr, bias: Expr) -> Expr | None:
        if not use.are_static(bias) or use.shape_of(x)[self.axis] is None:
            return None  # the sizes must be equal, and would broadcast
        later = list(range(1, use.rank_of(x) - self.axis % use.rank_of(x)))
        return use.call("add", x, use.call("expand_dims", bias, later) if later else bias)

    def pullback(self, gradient: Term, result: Term, x: Term, bias: Term) -> tuple[Term, Term]:
        return gradient, self.summed_by_channel(gradient, bias)


@operator(relay="nn.prelu(data, alpha, axis=1)", relax="nn.prelu(data, alpha, axis=1)")
class Prelu(ChannelMap):
    """`nn.leaky_relu` with one slope for each position along `axis`."""

    accepts = NUMBERS

    def reference(self, x: Array, slope: Array) -> Array:
        return np.where(x > 0, x, x * self.along_axis(slope, x.ndim))

    def scalar(self, x: Scalar, slope: Scalar) -> Scalar:
        return select(x > 0, x, x * slope)

    def pullback(self, gradient: Term, result: Term, x: Term, slope: Term) -> tuple[Term, Term]:
        sloped = gradient * slope.with_axes(range(1, x.rank - self.axis % x.rank))
        return call("where", x >= 0, gradient, sloped), self.summed_by_channel((gradient * x).only_if(x < 0), slope)


@operator(relay="nn.dropout(data, rate=0.5)", relax="nn.dropout(data, rate=0.5)")
class Dropout(Operator):
    """As in inference, where nothing is dropped whatever the `rate`: gives `x` and a mask of ones."""

    keeps_positions = True
    rate: float = 0.5

    def infer(self, x: Operand) -> tuple[TensorSpec, TensorSpec]:
        return TensorSpec(x.shape, x.dtype), TensorSpec(x.shape, x.dtype)

    def reference(self, x: Array) -> tuple[Array, Array]:
        return x, np.ones_like(x)

    def formulas(self, out: Any, x: Operand) -> Any:
        return x.broadcast, lambda at: const(1, x.dtype)

    def in_relax(self, use: Usage, x: Expr) -> Expr:
        return use.tuple_of([x, use.call("ones_like", x)])

    def pullback(self, gradient: tuple[Term, Term], result: Any, x: Term) -> tuple[Term]:
        return gradient[:1]
