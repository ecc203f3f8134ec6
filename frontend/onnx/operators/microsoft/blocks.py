"""Weights of 4 or 8 bits, with a scale and a zero point for each block."""

from __future__ import annotations

import numpy as np

from .....ir.dtypes import INDEX
from .....ops.folding import derived
from .....ops.products.block_products import by_block, levels_in_words
from .....ops.rules import Array
from ....writing.scope import ModelError
from ....writing.sizes import quotient
from ....writing.slices import sliced
from ....writing.tensors import R, Tensor, constant
from ...converters import Node, converts
from ..slices import gather

_ROUNDS_THE_DATA = 4  # the `accuracy_level` that asks for products of bytes


def _require_blocks(bits: int, block_size: int) -> None:
    if bits not in (4, 8):
        raise ModelError(f"levels of {bits} bits are not supported, only those of 4 and 8")
    if block_size < 16 or block_size & (block_size - 1):
        raise ModelError(f"`block_size` must be a power of 2 from 16 up, not {block_size}")


def _matrix(tensor: Tensor, role: str, rows: int, columns: int) -> Array:
    if (array := tensor.array) is None:
        raise ModelError(f"`{role}` must be a constant: an initializer, or bound with `params`")
    if array.size != rows * columns:
        raise ModelError(f"`{role}` must have {rows} rows of {columns} elements, but has the shape {array.shape}")
    return array.reshape(rows, columns)


def _nibbles_by_block(octets: Array, blocks: int) -> Array:
    return by_block(np.stack([octets & 15, octets >> 4], -1).reshape(len(octets), -1)[:, :blocks])


def _packed_zeros(zeros: Tensor, units: int, blocks: int, bits: int) -> Array:
    if zeros.dtype == "uint8" and bits == 4:
        return derived(_nibbles_by_block, _matrix(zeros, "zero_points", units, (blocks + 1) // 2), blocks)
    return derived(by_block, _matrix(zeros.narrow, "zero_points", units, blocks))


@converts("com.microsoft.MatMulNBits")
def block_matmul(
    node: Node,
    x: Tensor,
    weight: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    g_idx: Tensor | None,
    bias: Tensor | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    _require_blocks(bits, block_size)
    if min(K, N) <= 0 or weight.dtype != "uint8":
        raise ModelError(f"it needs a weight of uint8 and positive sizes, not {weight.dtype}, K={K} and N={N}")
    if g_idx is not None and g_idx.integers("g_idx")[:K] != [k // block_size for k in range(K)]:
        raise ModelError("a `g_idx` that reorders the blocks is not supported")
    blocks = -(-K // block_size)
    packed = [
        derived(levels_in_words, _matrix(weight, "B", N, blocks * block_size * bits // 8), bits),
        derived(by_block, _matrix(scales.narrow, "scales", N, blocks)),
        *([] if zero_points is None else [_packed_zeros(zero_points, N, blocks, bits)]),
    ]
    attributes = {"units": N, "bits": bits, "block": block_size, "quantises": accuracy_level == _ROUNDS_THE_DATA}
    result = R("vm.block_dense", x.with_shape([*x.shape[:-1], K]), *map(constant, packed), **attributes)
    return result if bias is None else result + bias


def _levels(octets: Tensor, bits: int) -> Tensor:
    """Those of 4 bits lie two to a byte along the last axis."""
    if bits == 8:
        return octets
    halves = R("bitwise_and", octets, constant(15, "uint8")), R("right_shift", octets, constant(4, "uint8"))
    return R("stack", halves, octets.rank).reshape([*octets.shape[:-1], 2 * octets.shape[-1]])


@converts("com.microsoft.GatherBlockQuantized")
def block_gather(
    node: Node,
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Only the rows that are asked for are widened. An index out of range is an error, as it is for `Gather`."""
    _require_blocks(bits, block_size)
    if table.dtype != "uint8" or table.rank != 2 or (table.axis(gather_axis), table.axis(quantize_axis)) != (0, 1):
        raise ModelError("it supports only the rows of a matrix of uint8, whose blocks run along them")
    levels, factors = _levels(gather(node, table, indices, axis=0), bits), gather(node, scales, indices, axis=0)
    width, axis = levels.shape[-1], levels.rank - 1
    block_of = R("arange", 0, width, 1, INDEX) / block_size
    zeros = constant(1 << bits - 1, "uint8")
    if zero_points is not None:
        zeros = _levels(gather(node, zero_points, indices, axis=0), bits)
        zeros = R("take", sliced(zeros, axis, 0, quotient(width + block_size - 1, block_size)), block_of, axis)
    return (levels.astype(scales.dtype) - zeros.astype(scales.dtype)) * R("take", factors, block_of, axis)
