"""DequantizePacked: the block formats of GGUF. A decoder maps a row of bytes for each block to a row of floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ...writing.scope import ModelError
from ...writing.slices import sliced
from ...writing.tensors import R, Tensor, constant, full
from ..converters import Node, converts
from ..listing import shown
from ..protos import dtype_of

_UNEVEN_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _float(octets: Tensor) -> Tensor:
    """Of two bytes or four, the lowest first."""
    bits = 16 if octets.shape[1] == 2 else 32
    word = R("sum", octets.astype("uint32") * constant(1 << np.arange(0, bits, 8), "uint32"), [1], True)
    return R("relay.reinterpret", word.astype(f"uint{bits}"), f"float{bits}").astype("float32")


def _fields(octets: Tensor, bits: int, run: int) -> Tensor:
    """Of each `run` bytes, first the lowest `bits` of all, then the next, and so on."""
    runs = octets.reshape([-1, 1, run])
    shifted = R("right_shift", runs, constant(np.arange(0, 8, bits)[:, None], "uint8"))
    return _low(shifted, bits).reshape([octets.shape[0], -1])


def _low(octets: Tensor, bits: int) -> Tensor:
    return R("bitwise_and", octets, constant((1 << bits) - 1, "uint8"))


def _signed(octets: Tensor, zero: int = 0) -> Tensor:
    return octets.astype("int8").astype("float32") - zero


def _looked_up(table: tuple[int, ...], nibbles: Tensor, run: int = 16) -> Tensor:
    return R("take", constant(table, "float32"), _fields(nibbles, 4, run), 0)


def _five_bits(low: Tensor, high: Tensor) -> Tensor:
    return _fields(low, 4, 16) + _fields(high, 1, 1) * 16


def _in_groups(levels: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each group of neighbours has a scale of its own, and may have an offset to subtract."""
    values = levels.reshape([*scales.shape, -1]) * R("expand_dims", scales, [2])
    return values if offsets is None else values - R("expand_dims", offsets, [2])


def _q2_k(factors: Tensor, levels: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
    scales, offsets = _float(scale) * _signed(_low(factors, 4)), _float(offset) * _signed(factors / 16)
    return _in_groups(_signed(_fields(levels, 2, 32)), scales, offsets)


def _q3_k(high: Tensor, low: Tensor, low_factors: Tensor, high_factors: Tensor, scale: Tensor) -> Tensor:
    factors = _signed(_fields(low_factors, 4, 8) + _fields(high_factors, 2, 4) * 16, 32)
    return _in_groups(_signed(_fields(low, 2, 32) + _fields(high, 1, 32) * 4, 4), _float(scale) * factors)


def _q4_k(scale: Tensor, offset: Tensor, scales: Tensor, offsets: Tensor, rest: Tensor, *planes: Tensor) -> Tensor:
    """Four factors have a byte each, whose top bits complete the nibbles of the other four. Q5_K has a fifth bit."""

    def factors(first: Tensor, nibbles: Tensor) -> Tensor:
        return _signed(R("concat", [_low(first, 6), nibbles + first / 64 * 16], 1))

    levels = _fields(planes[-1], 4, 32)
    levels = levels + _fields(planes[0], 1, 32) * 16 if len(planes) > 1 else levels
    own_scales, own_offsets = factors(scales, _low(rest, 4)), factors(offsets, rest / 16)
    return _in_groups(_signed(levels), _float(scale) * own_scales, _float(offset) * own_offsets)


def _q6_k(low: Tensor, high: Tensor, factors: Tensor, scale: Tensor) -> Tensor:
    return _in_groups(_signed(_fields(low, 4, 64) + _fields(high, 2, 32) * 16, 32), _float(scale) * _signed(factors))


def _iq4_xs(scale: Tensor, high_factors: Tensor, low_factors: Tensor, levels: Tensor) -> Tensor:
    factors = _signed(_fields(low_factors, 4, 1) + _fields(high_factors, 2, 1) * 16, 32)
    return _in_groups(_looked_up(_UNEVEN_LEVELS, levels), _float(scale) * factors)


def _mxfp4(exponent: Tensor, levels: Tensor) -> Tensor:
    powers = constant(np.exp2(np.arange(256.0) - 128), "float32")
    return R("take", powers, exponent, 0) * _looked_up(_DOUBLED_FLOAT4, levels)


def _nvfp4(scales: Tensor, levels: Tensor) -> Tensor:
    """A scale has four bits of exponent and three of mantissa. The code of NaN stands for 0."""
    exponent, mantissa = np.divmod(np.arange(256) % 128, 8)
    halved = np.ldexp(mantissa + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 11)
    halved[127] = 0
    return _in_groups(_looked_up(_DOUBLED_FLOAT4, levels, 8), R("take", constant(halved, "float32"), scales, 0))


def _ternary(octets: Tensor, count: int) -> Tensor:
    """Each byte is a fraction of 256. First the leading digit of all in base 3, then the next, and so on."""
    shifted = R("expand_dims", octets, [1]) * constant(3 ** np.arange(count)[:, None], "uint8")
    return (shifted.astype("uint16") * 3 / 256).reshape([octets.shape[0], -1])


def _tq1_0(first: Tensor, second: Tensor, last: Tensor, scale: Tensor) -> Tensor:
    return _float(scale) * _signed(R("concat", [_ternary(first, 5), _ternary(second, 5), _ternary(last, 4)], 1), 1)


class _Format(NamedTuple):
    elements: int  # of a block
    widths: tuple[int, ...]  # in bytes, of the parts of a block, which `decode` is given
    decode: Callable[..., Tensor]


FORMATS = {
    "gguf:q4_0": _Format(32, (2, 16), lambda scale, low: _float(scale) * _signed(_fields(low, 4, 16), 8)),
    "gguf:q4_1": _Format(
        32, (2, 2, 16), lambda scale, least, low: _float(scale) * _signed(_fields(low, 4, 16)) + _float(least)
    ),
    "gguf:q5_0": _Format(32, (2, 4, 16), lambda scale, high, low: _float(scale) * _signed(_five_bits(low, high), 16)),
    "gguf:q5_1": _Format(
        32,
        (2, 2, 4, 16),
        lambda scale, least, high, low: _float(scale) * _signed(_five_bits(low, high)) + _float(least),
    ),
    "gguf:q8_0": _Format(32, (2, 32), lambda scale, levels: _float(scale) * _signed(levels)),
    "gguf:q8_1": _Format(32, (2, 2, 32), lambda scale, _sum, levels: _float(scale) * _signed(levels)),
    "gguf:q2_k": _Format(256, (16, 64, 2, 2), _q2_k),
    "gguf:q3_k": _Format(256, (32, 64, 8, 4, 2), _q3_k),
    "gguf:q4_k": _Format(256, (2, 2, 4, 4, 4, 128), _q4_k),
    "gguf:q5_k": _Format(256, (2, 2, 4, 4, 4, 32, 128), _q4_k),
    "gguf:q6_k": _Format(256, (128, 64, 16, 2), _q6_k),
    "gguf:q8_k": _Format(256, (4, 256, 32), lambda scale, levels, _sums: _float(scale) * _signed(levels)),
    "gguf:iq4_nl": _Format(32, (2, 16), lambda scale, levels: _float(scale) * _looked_up(_UNEVEN_LEVELS, levels)),
    "gguf:iq4_xs": _Format(256, (2, 2, 4, 128), _iq4_xs),
    "gguf:tq1_0": _Format(256, (32, 16, 4, 2), _tq1_0),
    "gguf:tq2_0": _Format(256, (64, 2), lambda levels, scale: _float(scale) * _signed(_fields(levels, 2, 32), 1)),
    "gguf:mxfp4": _Format(32, (1, 16), _mxfp4),
    "gguf:nvfp4": _Format(64, (4, 32), _nvfp4),
    "gguf:q1_0": _Format(128, (2, 16), lambda scale, signs: _float(scale) * _signed(_fields(signs, 1, 1) * 2, 1)),
    "gguf:q2_0": _Format(64, (2, 16), lambda scale, levels: _float(scale) * _signed(_fields(levels, 2, 1), 1)),
}


@converts("DequantizePacked")
def dequantize_packed(node: Node, x: Tensor, *, format: str, shape: list[int], output_dtype: int) -> Tensor:
    if format not in FORMATS:
        raise ModelError(f"the format {shown(format)} is not supported, only {', '.join(FORMATS)}")
    (elements, widths, decode), dtype = FORMATS[format], dtype_of(output_dtype)
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ModelError(f"the shape {shape} does not divide into blocks of {elements}")
    count, edges = math.prod(shape) // elements, [0, *accumulate(widths)]
    if x.dtype != "uint8" or (isinstance(x.shape[0], int) and x.shape != (count * edges[-1],)):
        raise ModelError(f"the shape {shape} needs a vector of {count * edges[-1]} uint8")
    if not count:
        return full(shape, 0, dtype)
    blocks = x.reshape([count, edges[-1]])
    return decode(*[sliced(blocks, 1, *bounds) for bounds in pairwise(edges)]).reshape(shape).astype(dtype)
