"""Relay's random operators. Each is a pure function of a key, and gives the next key beside its numbers."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from ...ir.dtypes import NUMBERS, as_bits, bits
from ...ir.expr import Expr, constant
from ...ir.loop_builder import Operand, Stored, TensorSpec, allocate, grid, let, loop, require, require_valid_shape
from ...ir.operator import Operator
from ...ir.scalar import Scalar, cast, maximum, primitive
from ..attributes import BoxedInt, Ints
from ..calls.relay_calls import Caller
from ..calls.relay_functions import written_out
from ..indices import require_countable
from ..registry import operator
from ..rules import Array, cast_array, require_dtype
from ..sizes import checked_product, ravel
from .choices import first_above, first_above_array, write_running_sum
from .threefry import KEY, WORD, draw, drawn_arrays, key_of, require_key, split, split_arrays

_Results = tuple[Stored, Stored]
_Specs = tuple[TensorSpec, TensorSpec]


@written_out("random.threefry_key")
def _threefry_key(call: Caller, seed: Any) -> Expr:
    require(isinstance(seed, int) and 0 <= seed < 2**256, "`seed` must be a whole number of at most 256 bits")
    return constant(key_of(seed), call.span)


class _Keyed(Operator):
    def deduce(self, key: Operand | None, *others: Operand | None) -> dict[int, TensorSpec]:
        return {0: KEY}


@operator(relay="random.threefry_split(key)")
class Split(_Keyed):
    """Two independent keys. A key is ten uint64: `relay.random.threefry_key(seed)` makes the first."""

    def infer(self, key: Operand) -> _Specs:
        require_key(key)
        return KEY, KEY

    def reference(self, key: Array) -> tuple[Array, ...]:
        return split_arrays(key)

    def compute(self, out: _Results, key: Operand) -> None:
        split(*out, key)


@operator(relay="random.threefry_generate(key, shape: out_shape)")
class Generate(_Keyed):
    """The next key, and random uint64. They are TVM's, whose cipher differs from the published Threefry."""

    out_shape: Ints

    def infer(self, key: Operand) -> _Specs:
        require_key(key)
        return KEY, TensorSpec(self.out_shape, WORD)

    def reference(self, key: Array) -> tuple[Array, Array]:
        next_key, drawn = drawn_arrays(key, math.prod(self.out_shape))
        return next_key, drawn.reshape(self.out_shape)

    def compute(self, out: _Results, key: Operand) -> None:
        drawn = draw(out[0], key, out[1].size)
        with grid(self.out_shape) as at:
            out[1][at] = drawn[ravel(at, self.out_shape)]


def _fraction_array(words: Array, dtype: str) -> Array:
    digits, kept = np.finfo(dtype).nmant, words.astype(as_bits(dtype))
    return np.ldexp((kept // 2 ** (bits(dtype) - digits)).astype(dtype), -digits)


def _fraction(word: Scalar, dtype: str) -> Scalar:
    """From 0 up to 1. The highest bits of the word, or for float32 of its lower half, follow the point of a 1."""
    unsigned, one = as_bits(dtype), np.ones((), dtype)
    digits = cast(word, unsigned) >> bits(dtype) - np.finfo(dtype).nmant
    return primitive("bitcast", digits | int(one.view(unsigned)), dtype=dtype) - 1


class _Distribution(_Keyed):
    """It has two scalar parameters."""

    out_shape: Ints
    out_dtype: Literal["float32", "float64"]

    def infer(self, key: Operand, *parameters: Operand) -> _Specs:
        require_key(key)
        for each in parameters:
            message = "the parameters must be {} scalars, but one is {} of shape {}"
            require(each.rank == 0 and each.dtype == self.out_dtype, message, self.out_dtype, each.dtype, each.shape)
        return KEY, TensorSpec(self.out_shape, self.out_dtype)

    def deduce(self, key: Operand | None, *others: Operand | None) -> dict[int, TensorSpec]:
        return {0: KEY} | dict.fromkeys((1, 2), TensorSpec((), self.out_dtype))


@operator(relay="random.uniform")
class Uniform(_Distribution):
    """The next key, and numbers from `low` up to `high`."""

    def reference(self, key: Array, low: Array, high: Array) -> tuple[Array, Array]:
        next_key, drawn = drawn_arrays(key, math.prod(self.out_shape))
        return next_key, (_fraction_array(drawn, self.out_dtype) * (high - low) + low).reshape(self.out_shape)

    def compute(self, out: _Results, key: Operand, low: Operand, high: Operand) -> None:
        drawn, first, width = draw(out[0], key, out[1].size), let(low[()]), let(high[()] - low[()])
        with grid(self.out_shape) as at:
            out[1][at] = _fraction(drawn[ravel(at, self.out_shape)], self.out_dtype) * width + first


@operator(relay="random.normal")
class Normal(_Distribution):
    """The next key, and normally distributed numbers, by Box and Muller's method."""

    def reference(self, key: Array, mean: Array, scale: Array) -> tuple[Array, Array]:
        next_key, drawn = drawn_arrays(key, 2 * math.prod(self.out_shape))
        radial, turns = np.split(_fraction_array(drawn, self.out_dtype), 2)
        standard = np.sqrt(-2 * np.log(1 - radial)) * np.sin(math.tau * turns)
        return next_key, (standard * scale + mean).reshape(self.out_shape)

    def compute(self, out: _Results, key: Operand, mean: Operand, scale: Operand) -> None:
        drawn = draw(out[0], key, 2 * out[1].size)
        with grid(self.out_shape) as at:
            position = let(ravel(at, self.out_shape))
            radial, turns = (_fraction(drawn[position + half], self.out_dtype) for half in (0, out[1].size))
            radius = primitive("sqrt", primitive("log", 1 - radial) * -2)
            out[1][at] = radius * primitive("sin", turns * math.tau) * scale[()] + mean[()]


@written_out("random.uniform")
def _uniform(call: Caller, key: Any, shape: Any, dtype: Any = "float32", low: Any = 0.0, high: Any = 1.0) -> Expr:
    return _drawing(call, "random.uniform", key, shape, dtype, low=low, high=high)


@written_out("random.normal")
def _normal(call: Caller, key: Any, shape: Any, dtype: Any = "float32", mean: Any = 0.0, scale: Any = 1.0) -> Expr:
    return _drawing(call, "random.normal", key, shape, dtype, mean=mean, scale=scale)


def _drawing(call: Caller, name: str, key: Any, shape: Any, dtype: Any, **parameters: Any) -> Expr:
    operands = [call.constant(key, "key"), *[call.constant(value, role, dtype) for role, value in parameters.items()]]
    return call.apply(name, operands, out_shape=shape, out_dtype=dtype)


@operator(relay="random.multinomial(key, probs, num_samples)")
class Multinomial(_Keyed):
    """The next key, and int32 positions on the last axis, drawn with replacement in proportion to its weights.

    A negative weight counts as 0. A row without a positive weight, or with one that is not finite, gives 0.
    """

    num_samples: BoxedInt = 1

    def infer(self, key: Operand, probs: Operand) -> _Specs:
        require_key(key)
        require_dtype(probs, NUMBERS)
        require(probs.rank > 0 and probs.shape[-1] > 0, "the shape {} has no weights to choose among", probs.shape)
        require_countable(probs.shape[-1] - 1, "int32")
        require_valid_shape(shape := (*probs.shape[:-1], self.num_samples))
        checked_product(shape)
        return KEY, TensorSpec(shape, "int32")

    def reference(self, key: Array, probs: Array) -> tuple[Array, Array]:
        shape, weights = (*probs.shape[:-1], self.num_samples), np.maximum(cast_array(probs, "float32"), 0)
        next_key, drawn = drawn_arrays(key, math.prod(shape))
        sums = (weights / weights.cumsum(-1)[..., -1:]).cumsum(-1)
        chosen = first_above_array(sums, _fraction_array(drawn, "float32").reshape(shape))
        return next_key, (chosen % probs.shape[-1]).astype("int32")

    def compute(self, out: _Results, key: Operand, probs: Operand) -> None:
        drawn, count = draw(out[0], key, out[1].size), probs.shape[-1]
        sums = allocate([count], "float32")
        with grid(probs.shape[:-1]) as row:

            def weight(at: Any) -> Scalar:
                return maximum(cast(probs[*row, at], "float32"), 0)

            total = write_running_sum(sums, weight)
            write_running_sum(sums, lambda at: weight(at) / total)
            with loop(self.num_samples) as sample:
                level = _fraction(drawn[ravel((*row, sample), out[1].shape)], "float32")
                out[1][*row, sample] = cast(first_above(sums, level) % count, "int32")
