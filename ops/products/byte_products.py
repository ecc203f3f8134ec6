"""Exact products of 8-bit integers, on the tiles of `tiles.py`.

A weight is packed as *words*: int32s that each hold four signed bytes of one column, for four steps of the depth. With
an instruction for their products, the data is moved to the sign that this takes. Without one it is widened to 16 bits,
since x86's instructions that add bytes in pairs saturate.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, let, loop, require
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, all_of, cast, equal, product
from ...ir.vectors import (
    add_byte_products,
    add_signed_products,
    lanewise,
    pair_of_bytes,
    read,
    read_words,
    sum_of_halves,
    vector_unit,
)
from ..registry import operator
from ..rules import Array, require_dtype, require_rank
from .product_loops import write_product
from .strips import packed, unpacked
from .tiles import Arithmetic, Lines, Product, Strips, divided_up, ravelled, strip_width, unravelled

BYTE_DTYPES = ("int8", "uint8")
WORD_BYTES = 4
WIDTH = strip_width("int32")


class _OfBytes(Arithmetic):
    depth, left_dtype = WORD_BYTES, "uint8"

    def level(self, level: Scalar, dtype: str) -> Scalar:
        """What the left operand holds for a level of this dtype, or for its zero point. It is an int32."""
        return cast(level, "int32") + (128 * (self.left_dtype != "int8") - signed_offset(dtype))

    def sums_for(self, left: str) -> str:
        return "int32"

    def element(self, left: Stored, offset: Dim, part: int) -> Scalar:
        return read_words(left, offset + 2 * part)

    def multiply_add(self, element: Scalar, factor: Scalar, total: Scalar) -> Scalar:
        return add_byte_products(element, factor, total)


class _OfSignedBytes(_OfBytes):
    left_dtype = "int8"

    def multiply_add(self, element: Scalar, factor: Scalar, total: Scalar) -> Scalar:
        return add_signed_products(factor, element, total)


class _OfSignedPairs(_OfSignedBytes):
    spare_registers = 12  # for the halves of the words, and for products that LLVM starts early


class _OfHalves(_OfBytes):
    parts, left_dtype = 2, "int16"

    def factor(self, strips: Stored, offset: Dim, lanes: int, part: int, dtype: str) -> Scalar:
        return pair_of_bytes(read(strips, offset, lanes), part, are_signed=True)

    def multiply_add(self, element: Scalar, factor: Scalar, total: Scalar) -> Scalar:
        return lanewise("add", total, sum_of_halves(element, factor))


def byte_arithmetic(data: str) -> _OfBytes:
    """Where either sign would do, that of the data spares a copy."""
    unit = vector_unit()
    if unit and unit.byte_products == "in fours" and (data == "uint8" or unit.signed_products != "in fours"):
        return _OfBytes()
    return {"in fours": _OfSignedBytes, "in pairs": _OfSignedPairs, "": _OfHalves}[
        unit.signed_products if unit else ""
    ]()


def signed_offset(dtype: str) -> int:
    """What is taken from such a level to make it signed."""
    return 128 * (dtype == "uint8")


def as_signed(levels: Array) -> Array:
    return (levels ^ np.array(signed_offset(levels.dtype.name), levels.dtype)).view("int8")


def in_words(levels: Array, leading: int = 1) -> Array:
    """The first `leading` axes end with the column, and the others make up the depth. The last is filled with zeros."""
    filled = np.zeros((*levels.shape[:-1], divided_up(levels.shape[-1], WORD_BYTES) * WORD_BYTES), "int8")
    filled[..., : levels.shape[-1]] = as_signed(levels)
    return packed(filled.view("int32").reshape(*levels.shape[:leading], -1))


def column_table(levels: Array, zero: Array) -> Array:
    """The first axis of `levels` is the column."""
    offset, axes = signed_offset(levels.dtype.name), tuple(range(1, levels.ndim))
    sums = levels.sum(axes, dtype="int64") - offset * math.prod(levels.shape[1:])
    return np.stack(np.broadcast_arrays(zero.astype("int64") - offset, sums)).astype("int32")


def in_bytes(words: Array, columns: int) -> Array:
    return np.ascontiguousarray(unpacked(words, columns)).view("int8")


def byte_at(word: Scalar, position: Dim) -> Scalar:
    return word << cast(24 - 8 * (position % WORD_BYTES), "int32") >> 24


class ByteWeighted(Operator):
    """Its operands are the data, its zero point, the words, and a table with two rows, of a number for each column.

    The first is the zero point of its bytes, and the second their sum.
    """

    writes_once = True
    is_symmetric: bool = False  # whether all those zero points are 0

    def require_operands(self, x: Operand, zero: Operand, words: Operand, table: Operand, columns: Dim) -> None:
        require_dtype(x, BYTE_DTYPES)
        require_rank(zero, 0, "the zero point")
        require(all(each.dtype == "int32" for each in (zero, words, table)), "the packed operands must be int32")
        fits = table.rank == 2 and all_of(map(equal, table.shape, (2, columns)))
        require(fits, "a table of shape {} does not fit {} columns", table.shape, columns)

    def centred_sum(self, total: Scalar, zero: Scalar, table: Operand, column: Dim, row_sum: Scalar | None) -> Scalar:
        """From that of the products of the tiles' levels, whose zero point this is. `row_sum` is of centred levels."""
        total -= zero * table[1, column]
        return total if row_sum is None else total - table[0, column] * row_sum

    def centred_arrays(self, x: Array, zero: Array, weight: Array, table: Array) -> tuple[Array, Array]:
        """As floats, whose sums are exact too, and much faster. The first axis of the weight is the column."""
        weight_zero = 0 if self.is_symmetric else table[0].reshape(-1, *[1] * (weight.ndim - 1))
        return x.astype("float64") - zero, weight.astype("float64") - weight_zero


def wrapped(sums: Array) -> Array:
    return sums.astype("int64").astype("int32")


@operator(relay="vm.byte_dense", relax="vm.byte_dense")
class ByteDense(ByteWeighted):
    """Made by the compiler: `nn.dense` of 8-bit levels less their zero points, with a packed weight."""

    units: int

    def infer(self, x: Operand, zero: Operand, words: Operand, table: Operand) -> TensorSpec:
        self.require_operands(x, zero, words, table, self.units)
        require(x.rank > 0 and words.rank == 3, "the data needs an axis, and the weight three")
        wanted = divided_up(self.units, WIDTH), divided_up(x.shape[-1], WORD_BYTES), WIDTH
        require(
            all_of(map(equal, words.shape, wanted)), "data of shape {} does not fit words of {}", x.shape, words.shape
        )
        return TensorSpec((*x.shape[:-1], self.units), "int32")

    def reference(self, x: Array, zero: Array, words: Array, table: Array) -> Array:
        data, weight = self.centred_arrays(x, zero, in_bytes(words, self.units)[:, : x.shape[-1]], table)
        return wrapped(data @ weight.T)

    def compute(self, out: Stored, x: Operand, zero: Operand, words: Stored, table: Operand) -> None:
        leading, depth, arithmetic = x.shape[:-1], x.shape[-1], byte_arithmetic(x.dtype)
        own_zero = let(arithmetic.level(zero[()], x.dtype))
        row_sums = None if self.is_symmetric else _row_sums(x, zero[()])

        def row_writer(batch: Index, row: Dim) -> Callable[[Dim, Scalar], None]:
            at = unravelled(row, leading)
            row_sum = None if row_sums is None else let(row_sums[at])
            return lambda column, total: out.__setitem__(
                (*at, column), self.centred_sum(total, own_zero, table, column, row_sum)
            )

        if vector_unit() is None:
            return self._write_plain_loops(x, words, arithmetic, row_writer)
        rows = _as_rows(x, arithmetic)
        left = Lines(rows, lambda batch, row: row * rows.shape[-1], WORD_BYTES)
        sizes = let(product(leading)), self.units, divided_up(depth, WORD_BYTES)
        write_product(Product((), *sizes, left, Strips(words), row_writer, arithmetic=arithmetic))

    def _write_plain_loops(self, x: Operand, words: Stored, arithmetic: _OfBytes, row_writer: Any) -> None:
        with grid((*x.shape[:-1], self.units)) as (*at, column):
            total = Variable(0, "int32")
            with loop(x.shape[-1]) as k:
                word = words[column // WIDTH, k // WORD_BYTES, column % WIDTH]
                total.value += arithmetic.level(x[*at, k], x.dtype) * byte_at(word, k)
            row_writer((), ravelled(tuple(at), x.shape[:-1]))(column, total.value)


def _row_sums(x: Operand, zero: Scalar) -> Stored:
    sums = allocate(x.shape[:-1], "int32")
    with grid(x.shape[:-1]) as at:
        total = Variable(0, "int32")
        with loop(x.shape[-1]) as k:
            total.value += cast(x[*at, k], "int32")
        sums[at] = total.value - zero * cast(x.shape[-1], "int32")
    return sums


def _as_rows(x: Operand, arithmetic: _OfBytes) -> Stored:
    """Of whole words. What fills the last word meets zeros."""
    depth, dtype = x.shape[-1], arithmetic.left_dtype
    if type(x) is Stored and x.dtype == dtype and isinstance(depth, int) and depth % WORD_BYTES == 0:
        return x
    rows = allocate((*x.shape[:-1], divided_up(depth, WORD_BYTES) * WORD_BYTES), dtype)
    with grid(x.shape[:-1]) as at:
        with loop(depth) as k:
            rows[*at, k] = cast(arithmetic.level(x[*at, k], x.dtype), dtype)
        with loop(rows.shape[-1], depth) as k:
            rows[*at, k] = 0
    return rows
