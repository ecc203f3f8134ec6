"""Operators that make coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, NUMBERS, is_float
from ...ir.limits import MAX_ELEMENTS
from ...ir.loop_builder import Operand, Stored, TensorSpec, grid, let, require
from ...ir.operator import Operator
from ...ir.scalar import (
    Const,
    Dim,
    Index,
    Scalar,
    all_of,
    as_dim,
    cast,
    equal,
    maximum,
    negate,
    not_equal,
    primitive,
    select,
)
from ..attributes import DType
from ..derivatives import Term, call, counting, number
from ..indices import size_in
from ..registry import operator
from ..rules import Array, cast_array, common_dtype, require_dtype, require_rank

_MAX_BOUND = 2**61
_ENDLESS = "the range is too long, or its length is not a number"


@operator(relay="arange")
class Arange(Operator):
    """From `start` up to `stop`, or down to it. The length is static if all three operands are constants."""

    dtype: DType
    ignored_attributes = ("start", "stop", "step")
    types_from_constants = True

    def infer(self, start: Operand, stop: Operand, step: Operand) -> TensorSpec:
        for operand, role in ((start, "the start"), (stop, "the stop"), (step, "the step")):
            require_rank(operand, 0, role)
            require(operand.dtype == self.dtype, "{} must be {}, not {}", role, self.dtype, operand.dtype)
        require_dtype(start, NUMBERS)
        bounds = start[()], stop[()], step[()]
        require(not_equal(step[()], 0), "the step must not be 0")
        known = [bound.value for bound in bounds if isinstance(bound, Const)]
        if len(known) == len(bounds):
            return TensorSpec([_known_length(*known)], self.dtype)
        return TensorSpec([_float_length(*bounds) if self.dtype in FLOATS else _integer_length(*bounds)], self.dtype)

    def reference(self, start: Array, stop: Array, step: Array) -> Array:
        if self.dtype not in FLOATS:
            count = len(range(start.item(), stop.item(), step.item()))
            return start + np.arange(count).astype(self.dtype) * step
        first, last, stride = (float(bound) for bound in (start, stop, step))
        return (first + np.arange(max((last - first) / stride, 0)) * stride).astype(self.dtype)

    def element(self, at: Index, start: Operand, stop: Operand, step: Operand) -> Scalar:
        wide = "float64" if self.dtype in FLOATS else self.dtype
        return cast(cast(start[()], wide) + cast(at[0], wide) * cast(step[()], wide), self.dtype)

    def pullback(self, gradient: Term, result: Term, start: Term, stop: Term, step: Term) -> tuple[Term | None, ...]:
        return _range_gradients(gradient, start, step)


def _range_gradients(gradient: Term, start: Term, step: Term) -> tuple[Term, None, Term]:
    wide = gradient.cast("float64")
    by_step = call("sum", wide * counting(wide.dims[0]).cast("float64"))
    return call("sum", wide).cast(start.dtype), None, by_step.cast(step.dtype)


@operator(relax="arange(start: number, end: number = None, step: number = 1, dtype=None)")
class NumberRange(Operator):
    """Counts in int64 if all three are integers, and else in float64. From 0 by 1, `end` must not be negative."""

    dtype: DType | None = None
    types_from_constants = True

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"start": 0, "end": given["start"]} if given["end"] is None else {}

    def infer(self, *bounds: Operand) -> TensorSpec:
        for bound in bounds:
            require_rank(bound, 0, "each bound")
        is_real = any(bound.dtype in FLOATS for bound in bounds)
        length = self._real_length(bounds) if is_real else self._whole_length(bounds)
        return TensorSpec([length], self.dtype or ("float32" if is_real else INDEX))

    def _real_length(self, bounds: Sequence[Operand]) -> Dim:
        values = [bound[()] for bound in bounds]
        require(not_equal(values[2], 0), "the step must not be 0")
        known = [float(value.value) for value in values if isinstance(value, Const)]
        return _known_length(*known) if len(known) == len(values) else _float_length(*values)

    def _whole_length(self, bounds: Sequence[Operand]) -> Dim:
        """In forms that leave a symbolic length readable, which limits the bounds so that they cannot overflow."""
        start, end, step = sizes = [let(as_dim(bound[()])) for bound in bounds]
        require(not_equal(step, 0), "the step must not be 0")
        require(all_of((size > -_MAX_BOUND) & (size < _MAX_BOUND) for size in sizes), "a bound is too large")
        counts = equal(start, 0) & equal(step, 1)
        require(negate(counts) | (end >= 0), "a range cannot have {} elements", end)
        sign = select(step < 0, -1, 1)
        return end if counts is True else let(maximum(((end - start + step) * sign - 1) // (step * sign), 0))

    def reference(self, start: Array, end: Array, step: Array) -> Array:
        if all(not is_float(bound) for bound in (start, end, step)):
            first, last, stride = (bound.astype(INDEX).item() for bound in (start, end, step))
            return (first + np.arange(len(range(first, last, stride))) * stride).astype(self.dtype or INDEX)
        first, last, stride = (float(bound) for bound in (start, end, step))
        return cast_array(first + np.arange(max((last - first) / stride, 0)) * stride, self.dtype or "float32")

    def compute(self, out: Stored, start: Operand, end: Operand, step: Operand) -> None:
        wide = "float64" if any(bound.dtype in FLOATS for bound in (start, end, step)) else INDEX
        with grid(out.shape) as at:
            out[at] = cast(cast(start[()], wide) + cast(at[0], wide) * cast(step[()], wide), out.dtype)

    def pullback(self, gradient: Term, result: Term, start: Term, stop: Term, step: Term) -> tuple[Term | None, ...]:
        return _range_gradients(gradient, start, step)


@operator(relax="hamming_window(window_size: number, periodic: number, alpha: number, beta: number, dtype)")
class HammingWindow(Operator):
    """`alpha - beta * cos(angle)` over one turn, which a `periodic` window ends one step short of."""

    dtype: DType

    def infer(self, size: Operand, *others: Operand) -> TensorSpec:
        for other in others:
            require_rank(other, 0, "each of `periodic`, `alpha` and `beta`")
        result = TensorSpec([size_in(size, "the size")], self.dtype)
        require_dtype(result, FLOATS)
        return result

    def reference(self, size: Array, periodic: Array, alpha: Array, beta: Array) -> Array:
        angles = np.linspace(0, 2 * np.pi, int(size), endpoint=not periodic)
        return (np.ones(1) if size == 1 else alpha - beta * np.cos(angles)).astype(self.dtype)

    def compute(self, out: Stored, size: Operand, periodic: Operand, alpha: Operand, beta: Operand) -> None:
        steps = cast(out.size - 1 + cast(cast(periodic[()], "bool"), INDEX), "float64")
        with grid(out.shape) as at:
            cosine = primitive("cos", 2 * math.pi * cast(at[0], "float64") / steps)
            value = cast(alpha[()], "float64") - cast(beta[()], "float64") * cosine
            out[at] = cast(select(equal(out.size, 1), 1.0, value), out.dtype)

    def pullback(self, gradient: Term, result: Term, size: Term, periodic: Term, *factors: Term) -> tuple[Any, ...]:
        """It is linear in `alpha` and `beta`, but for a window of one element."""

        def by_factor(factor: Term, *units: float) -> Term:
            bounds = [number(unit, "float64") for unit in units]
            window = call("relax.hamming_window", size, periodic, *bounds, dtype=self.dtype)
            return call("sum", gradient * window).only_if(size > 1).cast(factor.dtype)

        return None, None, by_factor(factors[0], 1, 0), by_factor(factors[1], 0, 1)


def _known_length(start: float, stop: float, step: float) -> int:
    steps = (stop - start) / step if isinstance(step, float) else -((start - stop) // step)
    require(steps <= MAX_ELEMENTS, _ENDLESS)
    return math.ceil(max(steps, 0))


def _float_length(*bounds: Scalar) -> Dim:
    start, stop, step = (cast(bound, "float64") for bound in bounds)
    steps = let((stop - start) / step)
    require(steps <= MAX_ELEMENTS, _ENDLESS)
    return let(cast(primitive("ceil", maximum(steps, 0)), INDEX))


def _integer_length(start: Scalar, stop: Scalar, step: Scalar) -> Dim:
    """Distances are taken in uint64, which holds the one between any two integers of a dtype."""
    rises = step > 0
    low, high = let(select(rises, start, stop)), let(select(rises, stop, start))
    stride = select(rises, cast(step, "uint64"), -cast(step, "uint64"))
    further = let((cast(high, "uint64") - cast(low, "uint64") - 1) // stride)
    require((low >= high) | (further < MAX_ELEMENTS), _ENDLESS)
    return let(select(low < high, cast(further, INDEX) + 1, 0))


@operator(relay="meshgrid(data, indexing='ij')", relax="meshgrid(tensors, indexing='ij')")
class Meshgrid(Operator):
    """Stretches each vector or scalar along the axes of the others. "xy" exchanges the first two axes."""

    indexing: Literal["ij", "xy"] = "ij"

    def axes(self, count: int) -> list[int]:
        """The axis along which each vector runs, and likewise the vector that runs along each axis."""
        return [1, 0, *range(2, count)] if self.indexing == "xy" and count > 1 else list(range(count))

    def infer(self, vectors: tuple[Operand, ...]) -> tuple[TensorSpec, ...]:
        require(len(vectors) > 0, "a grid needs at least one vector")
        for vector in vectors:
            require(vector.rank <= 1, "a grid is made of vectors and scalars, not of the shape {}", vector.shape)
        shape = [vectors[position].size for position in self.axes(len(vectors))]
        return (TensorSpec(shape, common_dtype(*vectors)),) * len(vectors)

    def reference(self, vectors: tuple[Array, ...]) -> tuple[Array, ...]:
        return tuple(np.meshgrid(*vectors, indexing=self.indexing))

    def compute(self, out: tuple[Stored, ...], vectors: tuple[Operand, ...]) -> None:
        with grid(out[0].shape) as at:
            for result, vector, axis in zip(out, vectors, self.axes(len(vectors)), strict=True):
                result[at] = vector[at[axis : axis + vector.rank]]

    def pullback(self, gradient: tuple[Term, ...], result: Any, vectors: tuple[Term, ...]) -> tuple[list[Term]]:
        parts = zip(gradient, vectors, self.axes(len(vectors)), strict=True)
        return ([call("sum", grid, axis=[axis][: vector.rank], exclude=True) for grid, vector, axis in parts],)
