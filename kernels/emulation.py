"""Floats that LLVM is given no type for, such as bfloat16. A kernel holds their bits, and computes in float32."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..ir.dtypes import EMULATED_FLOATS, TABLE, as_bits, bits, exponent_bias
from ..ir.scalar import Const, Primitive, Scalar, cast, const, primitive, select

Naming = Callable[[Scalar], Scalar]  # is given each value that is used twice
_FRACTION_BITS, _BIAS, _INFINITY, _MAGNITUDE = 23, 127, 0x7F800000, 0x7FFFFFFF  # of float32


def is_emulated(applied: Primitive) -> bool:
    has_such_a_float = applied.dtype in EMULATED_FLOATS or applied.args[-1].dtype in EMULATED_FLOATS
    return has_such_a_float and applied.name not in ("select", "bitcast")


def emulated(applied: Primitive, named: Naming = lambda value: value) -> Scalar:
    """The same, with nothing but bit casts on such floats."""
    args = [_widened(arg, named) if arg.dtype in EMULATED_FLOATS else arg for arg in applied.args]
    dtype = "float32" if applied.dtype in EMULATED_FLOATS else applied.dtype
    result = cast(args[0], dtype) if applied.name == "cast" else primitive(applied.name, *args, dtype=dtype)
    return result if dtype == applied.dtype else _narrowed(named(result), applied.dtype, named)


def bits_of(value: Scalar) -> Scalar:
    if isinstance(value, Const):
        return const(np.array(value.value, value.dtype).view(as_bits(value.dtype)), as_bits(value.dtype))
    return primitive("bitcast", value, dtype=as_bits(value.dtype))


def _as_float32(pattern: Scalar) -> Scalar:
    return primitive("bitcast", pattern, dtype="float32")


def _widened(value: Scalar, named: Naming) -> Scalar:
    if isinstance(value, Const):
        return const(value.value, "float32")
    width, shift = bits(value.dtype), _FRACTION_BITS - TABLE[value.dtype].fraction_bits
    pattern = cast(bits_of(value), "int32")
    if (bias := exponent_bias(value.dtype)) == _BIAS:
        return _as_float32(pattern << shift)
    moved = named(((pattern := named(pattern)) & (1 << width - 1) - 1) << shift)
    is_finite = moved < (2 * bias + 1) << _FRACTION_BITS
    size = select(is_finite, _as_float32(moved) * 2.0 ** (_BIAS - bias), _as_float32(moved | _INFINITY))
    return primitive("copysign", size, _as_float32(pattern << 32 - width))


def _narrowed(value: Scalar, dtype: str, named: Naming) -> Scalar:
    """To the nearest, and a half to the even one."""
    width, fraction, bias = bits(dtype), TABLE[dtype].fraction_bits, exponent_bias(dtype)
    shift, infinity = _FRACTION_BITS - fraction, (2 * bias + 1) << fraction
    pattern = named(primitive("bitcast", value, dtype="int32"))
    size = named(pattern & _MAGNITUDE)
    finite = primitive("min", size, _INFINITY)
    rounded = (finite + (size >> shift & 1) + ((1 << shift - 1) - 1)) >> shift
    if bias != _BIAS:
        # Beside this number, the last bit of a float32 is worth the least subnormal, so the addition rounds.
        aligned = _as_float32(size) + 2.0 ** (1 - bias + shift)
        subnormal = primitive("bitcast", aligned, dtype="int32") & (2 << fraction) - 1
        normal = primitive("min", rounded - ((_BIAS - bias) << fraction), infinity)
        rounded = select(size < (_BIAS - bias + 1) << _FRACTION_BITS, subnormal, normal)
    magnitude = select(size > _INFINITY, infinity | 1 << fraction - 1, rounded)
    sign = pattern >> 32 - width & 1 << width - 1
    return primitive("bitcast", cast(magnitude | sign, as_bits(dtype)), dtype=dtype)
