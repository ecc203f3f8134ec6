"""Activations, and the other layers that map each element of a tensor to one of the result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ..ir.dtypes import FLOATS, NUMBERS
from ..ir.loop_builder import Operand, Stored, TensorSpec, grid, require
from ..ir.operator import Operator
from ..ir.scalar import Condition, Dim, Index, Scalar, cast, equal, maximum, select
from .elementwise import Elementwise
from .registry import operator
from .rules import Array, axis_of, common_dtype, require_dtype, working_dtype


@operator(relay="nn.relu")
class Relu(Elementwise):
    accepts = NUMBERS

    def reference(self, x: Array) -> Array:
        return np.where(x < 0, np.zeros_like(x), x)

    def scalar(self, x: Scalar) -> Scalar:
        return maximum(x, 0)


@operator(relay="nn.leaky_relu")
class LeakyRelu(Elementwise):
    """`x` where it is positive, and `alpha * x` elsewhere."""

    accepts = FLOATS
    alpha: float = 0.25

    def reference(self, x: Array) -> Array:
        return np.where(x > 0, x, x.astype("float64") * self.alpha).astype(x.dtype)

    def scalar(self, x: Scalar) -> Scalar:
        return select(x > 0, x, x * self.alpha)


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

    def along_axis(self, vector: Array, rank: int) -> Array:
        """The vector, shaped so that NumPy broadcasts it against the data."""
        return vector.reshape(vector.shape + (1,) * (rank - 1 - self.axis % rank))


class ChannelMap(PerChannel):
    """A subclass defines `scalar(x, entry)`, as for `Elementwise`. A vector of one entry broadcasts."""

    scalar: ClassVar[Callable[..., Any]]

    def fits(self, length: Dim, channels: Dim) -> Condition:
        return equal(length, channels) | equal(length, 1)

    def element(self, at: Index, x: Operand, vector: Operand) -> Scalar:
        wide = working_dtype(x.dtype)
        return cast(self.scalar(cast(x[at], wide), cast(vector.broadcast((at[self.axis],)), wide)), x.dtype)


@operator(relay="nn.bias_add")
class BiasAdd(ChannelMap):
    """Adds a vector along `axis`."""

    accepts = NUMBERS

    def reference(self, x: Array, bias: Array) -> Array:
        return x + self.along_axis(bias, x.ndim)

    def scalar(self, x: Scalar, bias: Scalar) -> Scalar:
        return x + bias


@operator(relay="nn.prelu")
class Prelu(ChannelMap):
    """`nn.leaky_relu` with one slope for each position along `axis`."""

    accepts = NUMBERS

    def reference(self, x: Array, slope: Array) -> Array:
        return np.where(x > 0, x, x * self.along_axis(slope, x.ndim))

    def scalar(self, x: Scalar, slope: Scalar) -> Scalar:
        return select(x > 0, x, x * slope)


@operator(relay="nn.dropout")
class Dropout(Operator):
    """As in inference, where nothing is dropped whatever the `rate`: gives `x` and a mask of ones."""

    reads_once = True
    rate: float = 0.5

    def infer(self, x: Operand) -> tuple[TensorSpec, TensorSpec]:
        return TensorSpec(x.shape, x.dtype), TensorSpec(x.shape, x.dtype)

    def reference(self, x: Array) -> tuple[Array, Array]:
        return x, np.ones_like(x)

    def compute(self, out: tuple[Stored, Stored], x: Operand) -> None:
        kept, mask = out
        with grid(x.shape) as at:
            kept[at] = x[at]
            mask[at] = 1
