"""Operators on integers that stand for `(level - zero_point) * scale`."""

from __future__ import annotations

from typing import Unpack

from ....ir.dtypes import FLOATS, INDEX, INTEGERS, bits
from ...writing.scope import ModelError
from ...writing.sizes import is_equal, quotient
from ...writing.tensors import R, Tensor, constant
from ...writing.windows import biased
from ..converters import Node, converts
from ..protos import dtype_of
from .images.convolutions import convolution
from .images.windows import Placement
from .products import as_deep_as

_SUMS = "int32"


def _is_single(parameter: Tensor) -> bool:
    return all(size == 1 for size in parameter.shape)


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point in a shape that broadcasts to that of `x`."""
    if _is_single(parameter) or (x.rank < 2 and not -x.rank <= axis < x.rank):
        return parameter.scalar()
    axis, count = x.axis(axis), parameter.shape[0]
    if block_size:
        return _by_blocks(parameter, x, axis, block_size)
    if parameter.rank != 1 or is_equal(count, x.shape[axis]) is False:
        raise ModelError(f"a scale or zero point of the shape {parameter.shape} does not fit axis {axis} of {x.shape}")
    if not isinstance(count, int):  # it may be 1, which is settled here so that the arithmetic is one kernel
        parameter = R("broadcast_to", parameter, [count := x.shape[axis]])
    return parameter.reshape([count, *[1] * (x.rank - 1 - axis)])


def _by_blocks(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    if block_size < 0:
        raise ModelError(f"`block_size` must not be negative, but is {block_size}")
    shape = [*x.shape[:axis], quotient(x.shape[axis] + (block_size - 1), block_size), *x.shape[axis + 1 :]]
    if parameter.rank != x.rank or False in map(is_equal, parameter.shape, shape):
        raise ModelError(f"blocks of {block_size} need parameters of the shape {tuple(shape)}, not {parameter.shape}")
    return R("take", parameter.with_shape(shape), R("arange", 0, x.shape[axis], 1, INDEX) / block_size, axis)


def _is_zero(zero: Tensor) -> bool:
    return zero.array is not None and not zero.array.any()


def _integers(levels: Tensor) -> Tensor:
    if levels.dtype not in INTEGERS:
        raise ModelError(f"a quantised tensor must hold integers, not {levels.dtype}")
    return levels


def _centred(levels: Tensor, zero: Tensor | None) -> Tensor:
    wide = _integers(levels).astype(_SUMS)
    return wide if zero is None or _is_zero(zero) else (wide - zero.astype(_SUMS)).with_shape(levels.shape)


def _levels(x: Tensor, scale: Tensor, zero: Tensor, dtype: str, multiplies: bool = False) -> Tensor:
    """`scale` gives the precision. As a float, the zero point is no part of the kernel, which layers then share."""
    if dtype not in INTEGERS or bits(dtype) > 16:
        raise ModelError(f"it cannot quantise to {dtype}")
    operands = x.astype(scale.dtype), scale, zero.astype("float32")
    return R("quantize", *operands, None, dtype, precision=scale.dtype, multiplies=multiplies).with_shape(x.shape)


@converts("QuantizeLinear")
def quantize(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """`saturate` concerns only floats of 8 bits. Before opset 23 the division's precision is ours to choose."""
    dtype = dtype_of(output_dtype) if output_dtype else "uint8" if zero is None else zero.dtype
    if zero is not None and zero.dtype != dtype:
        raise ModelError(f"`output_dtype` is {dtype}, but the zero point is {zero.dtype}")
    working = dtype_of(precision) if precision else scale.dtype if node.opset >= 23 else "float32"
    working = working if working in FLOATS else "float64"
    scale = _spread(scale.astype(working), x, axis, block_size)
    return _levels(x, scale, constant(0) if zero is None else _spread(zero, x, axis, block_size), dtype)


@converts("DequantizeLinear")
def dequantize(
    node: Node,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    zero = constant(0) if zero is None else _spread(zero, x, axis, block_size)
    operands = _integers(x), _spread(scale.astype("float32"), x, axis, block_size), zero.astype("float32")
    return R("dequantize", *operands, None, dtype, in_float32=True).with_shape(x.shape)


@converts("DynamicQuantizeLinear")
def dynamic_quantize(node: Node, x: Tensor) -> list[Tensor]:
    """The range always holds 0. If it holds nothing else, the scale is 1, as in ONNX Runtime."""
    least, most = (
        R(name, R(extreme, x), constant(0, x.dtype)) for name, extreme in (("minimum", "min"), ("maximum", "max"))
    )
    scale = R("where", R("equal", least, most), constant(1, x.dtype), (most - least) / 255)
    zero = _levels(-least, scale, constant(0), "uint8")
    return [_levels(x, scale, zero, "uint8"), scale, zero]


def _by_row(parameter: Tensor, matrix: Tensor) -> Tensor:
    return parameter if parameter.rank > 1 else _spread(parameter, matrix, -2)


def _by_column(parameter: Tensor, matrix: Tensor) -> Tensor:
    return parameter if parameter.rank > 1 else _spread(parameter, matrix, -1 if matrix.rank > 1 else 1)


@converts("MatMulInteger")
def integer_matmul(node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    a = as_deep_as(a, b)
    left = _centred(a, None if a_zero is None else _by_row(a_zero, a))
    return left @ _centred(b, None if b_zero is None else _by_column(b_zero, b))


def requantized(sums: Tensor, left_scale: Tensor, right_scale: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    left, right, own = (each.astype("float32") for each in (left_scale, right_scale, scale))
    return _levels(sums, left * right / own, zero, zero.dtype, multiplies=True)


@converts("QLinearMatMul")
def quantized_matmul(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    """A vector counts as a matrix until the end, so that the scales meet their axes."""
    added = [axis for axis, side in ((-2, a), (-1, b)) if side.rank == 1]
    a, b = (R("expand_dims", side, [axis]) if axis in added else side for axis, side in ((-2, a), (-1, b)))
    sums = integer_matmul(node, a, b, a_zero, b_zero)
    levels = requantized(sums, _by_row(a_scale, a), _by_column(b_scale, b), _by_row(scale, sums), _by_row(zero, sums))
    return R("squeeze", levels, added) if added else levels


@converts("ConvInteger")
def integer_convolution(
    node: Node,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None,
    w_zero: Tensor | None,
    *,
    group: int,
    **placement: Unpack[Placement],
) -> Tensor:
    """The data is centred first, so that the padding stands for 0."""
    data = _centred(x, None if x_zero is None else x_zero.scalar())
    weight = _centred(w, None if w_zero is None else _spread(w_zero, w, 0))
    return convolution(node, data, weight, None, group=group, **placement)


@converts("QLinearConv")
def quantized_convolution(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None,
    *,
    group: int,
    **placement: Unpack[Placement],
) -> Tensor:
    sums = biased(integer_convolution(node, x, w, x_zero, w_zero, group=group, **placement), bias)
    return requantized(sums, x_scale.scalar(), _spread(w_scale, sums, 1), scale.scalar(), zero.scalar())
