"""Functions of one byte. Each is worked out for all 256 levels, and then looked up."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.dtypes import INDEX, lowest
from ...ir.loop_builder import Operand, TensorSpec, require
from ...ir.operator import Operator
from ...ir.scalar import Index, Scalar, cast, equal
from ..derivatives import Term, call, counting, number
from ..products.byte_products import BYTE_DTYPES
from ..registry import operator
from ..rules import Array, require_dtype
from .composed import Composed
from .conversions import Requantising, dequantised_array, quantised, quantised_array
from .fixed_point import scaled, scaled_array
from .parameters import (
    Affine,
    arrays_along,
    centred,
    require_per_tensor,
    require_target,
    saturated,
    saturated_array,
    terms_along,
)

_LEVEL_COUNT = 256


@operator(relay="vm.look_up")
class LookUp(Operator):
    """Made by the compiler: for each byte, its entry in a table that starts with the lowest."""

    def infer(self, x: Operand, table: Operand) -> TensorSpec:
        require_dtype(x, BYTE_DTYPES)
        require_dtype(table, BYTE_DTYPES)
        require(table.rank == 1 and equal(table.size, _LEVEL_COUNT), "a table of shape {} misfits a byte", table.shape)
        return TensorSpec(x.shape, table.dtype)

    def reference(self, x: Array, table: Array) -> Array:
        return table[x.astype("int16") - np.iinfo(x.dtype).min]

    def element(self, at: Index, x: Operand, table: Operand) -> Scalar:
        """It is not fused, since the loop around it could then use no vectors."""
        return table[cast(x[at], INDEX) - int(lowest(x.dtype))]


class _Tabulated(Composed):
    """A subclass defines `of_array` and `of_term`, which take levels and two `Affine`s."""

    def check(self, x: Operand, scale: Operand, zero: Operand, *target: Operand) -> None:
        require_dtype(x, BYTE_DTYPES)
        require_per_tensor(scale, zero)
        require_target(*target)

    def result(self, x: Operand, *parameters: Operand) -> TensorSpec:
        return TensorSpec(x.shape, x.dtype)

    def reference(self, x: Array, scale: Array, zero: Array, new_scale: Array, new_zero: Array) -> Array:
        return self.of_array(x, arrays_along(scale, zero), arrays_along(new_scale, new_zero))

    def composition(self, x: Term, scale: Term, zero: Term, new_scale: Term, new_zero: Term) -> Term:
        levels = counting(_LEVEL_COUNT).cast("int32") + int(lowest(x.dtype))
        table = self.of_term(levels, terms_along(scale, zero), terms_along(new_scale, new_zero), x.dtype)
        return call("vm.look_up", x, table)

    def of_array(self, x: Array, source: Affine, target: Affine) -> Array:
        raise NotImplementedError

    def of_term(self, levels: Term, source: Affine, target: Affine, dtype: str) -> Term:
        raise NotImplementedError


@operator(relay="qnn.leaky_relu(x, alpha, input_scale, input_zero_point, output_scale, output_zero_point)")
class LeakyRelu(_Tabulated, Requantising):
    """Below the zero point, `alpha` of the level and `1 - alpha` of the result's zero point, each rounded."""

    alpha: float = 0.25

    def of_array(self, x: Array, source: Affine, target: Affine) -> Array:
        wide = self.requantised_array(x, source, target)
        leaked = scaled_array(wide, self.alpha) + scaled_array(target.zero, 1 - self.alpha)
        return saturated_array(np.where(x < source.zero, leaked, wide), x.dtype.name)

    def of_term(self, levels: Term, source: Affine, target: Affine, dtype: str) -> Term:
        wide = self.requantised(levels, source, target)
        leaked = scaled(wide, number(self.alpha, "float64")) + scaled(target.zero, number(1 - self.alpha, "float64"))
        return saturated(call("where", levels < source.zero, leaked, wide), dtype)


def _declare(name: str, on_array: Callable[[Any], Any], on_term: Callable[[Term], Term]) -> None:
    @operator(relay=f"qnn.{name}(x, scale, zero_point, output_scale, output_zero_point)")
    class Unary(_Tabulated):
        __doc__ = f"`qnn.dequantize`, {name} in float32, and `qnn.quantize`."

        def of_array(self, x: Array, source: Affine, target: Affine) -> Array:
            return quantised_array(on_array(dequantised_array(x, source)), target, x.dtype.name)

        def of_term(self, levels: Term, source: Affine, target: Affine, dtype: str) -> Term:
            return quantised(on_term(centred(levels, source.zero).cast("float32") * source.scale), target, dtype)


# By way of float64, these are rounded correctly, and so alike on every executor and CPU.


def _of_array(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: np.asarray(function(x.astype("float64"))).astype("float32")


def _of_term(name: str) -> Callable[[Term], Term]:
    return lambda x: call(name, x.cast("float64")).cast("float32")


def hard_swish(x: Any) -> Any:
    return x * np.clip(x + np.float32(3), np.float32(0), np.float32(6)) / np.float32(6)


_ONE = np.float32(1)
for _name, _function in {"exp": np.exp, "log": np.log, "tanh": np.tanh, "erf": np.vectorize(math.erf, "d")}.items():
    _declare(_name, _of_array(_function), _of_term(_name))
_declare("abs", np.abs, lambda x: call("abs", x))
_declare("sqrt", np.sqrt, lambda x: call("sqrt", x))
_declare("rsqrt", lambda x: _ONE / np.sqrt(x), lambda x: 1 / call("sqrt", x))
_declare("sigmoid", lambda x: _ONE / (_ONE + _of_array(np.exp)(-x)), lambda x: 1 / (1 + _of_term("exp")(-x)))
_declare("hardswish", hard_swish, lambda x: x * call("clip", x + 3, a_min=0.0, a_max=6.0) / 6)
