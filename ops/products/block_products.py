"""Products with a weight of 4 or 8 bits, in which each *block* of the depth has a scale and a zero point.

The levels are packed as words, by strip, depth and lane. A word of 4-bit levels has four steps of the depth in the low
halves of its bytes, and the next four in the high ones. Scales and zero points are by strip, block and lane.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...ir.dtypes import NARROW_FLOATS
from ...ir.loop_builder import (
    Operand,
    Stored,
    TensorSpec,
    Variable,
    allocate,
    grid,
    let,
    loop,
    require,
    rolled_loop,
    shared_loop,
)
from ...ir.operator import Operator
from ...ir.scalar import Dim, Scalar, all_of, cast, equal, minimum, primitive, product, select
from ...ir.vectors import (
    VectorUnit,
    add_byte_pairs,
    add_byte_products,
    add_signed_products,
    converted,
    lanewise,
    multiply_add,
    pair_of_bytes,
    prefetch,
    read,
    read_words,
    splat,
    sum_of_halves,
    vector_unit,
    write,
)
from ..registry import operator
from ..rules import Array, require_dtype, require_rank
from .byte_products import WIDTH, WORD_BYTES
from .strips import packed, unpacked
from .tiles import divided_up, extent, in_memory, unravelled

_TOP_LEVEL = 127  # of the data, where that is quantised
_UNROLLED_DEPTH = 32  # as many products of a 4-bit level with such data fit the two halves of a word
_PANEL_STRIPS, _BLOCK_ROWS = 4, 64  # of a task
_LOW_NIBBLES, _ONES, _TOP_BITS = 0x0F0F0F0F, 0x00010001, 0x80808080 - (1 << 32)


def levels_in_words(levels: Array, bits: int) -> Array:
    """From bytes by column and depth. Those of 4 bits come two to a byte, the earlier in its low half."""
    if bits == 4:
        pairs = levels.reshape(len(levels), -1, 2, 2)
        early, late = [np.stack([half & 15, half >> 4], -1) for half in (pairs[:, :, 0], pairs[:, :, 1])]
        levels = (early | late << 4).reshape(levels.shape)
    return packed(np.ascontiguousarray(levels).view("int32"))


def by_block(numbers: Array) -> Array:
    """From column and block."""
    return packed(numbers, WIDTH)


def scales_by_block(scales: Array) -> Array:
    """As float16 where that loses nothing, as with those of a model that was trained in 16 bits."""
    with np.errstate(over="ignore", under="ignore"):
        halves = scales.astype("float16")
    return by_block(halves if np.array_equal(halves, scales) else scales)


def blocks_of_levels(
    levels: Array, order: tuple[int, ...], scales: Array, zeros: Array, least: int, bits: int, block: int
) -> tuple[Array, ...]:
    """The packed operands, from a byte for each level. `order` puts the column first, and the rest broadcasts."""
    columns = levels.transpose(order)
    shape = len(columns), divided_up(columns.shape[1], block)
    filled = np.zeros((shape[0], shape[1] * block), "uint8")
    filled[:, : columns.shape[1]] = columns.view("uint8") - np.uint8(least % 256)
    words = levels_in_words(filled[:, ::2] | filled[:, 1::2] << 4 if bits == 4 else filled, bits)
    moved = zeros.astype("float32") - least
    moved = moved.astype("uint8") if np.isin(moved, np.arange(256)).all() else moved
    return words, scales_by_block(np.broadcast_to(scales, shape)), by_block(np.broadcast_to(moved, shape))


@operator(relay="vm.block_dense", relax="vm.block_dense")
class BlockDense(Operator):
    """Made by the compiler: `nn.dense` with the weight `(level - zero) * scale`, packed. A zero is by default midway.

    With `quantises`, each block of the data is first rounded to multiples of a 127th of its largest magnitude. Its
    products of levels are added up before they are scaled.
    """

    writes_once = True
    units: int
    bits: Literal[4, 8]
    block: int
    quantises: bool = False

    def keeps_rows_apart(self, *ranks: int) -> bool:
        return True

    def infer(self, x: Operand, words: Operand, scales: Operand, zeros: Operand | None = None) -> TensorSpec:
        require(self.block > 0 and self.block % 8 == 0 and self.units >= 0, "a block must be a multiple of 8 long")
        require(x.rank > 0, "the data needs an axis")
        for operand, dtypes in ((x, ("float32",)), (words, ("int32",)), (scales, ("float32", *NARROW_FLOATS))):
            require_dtype(operand, dtypes)
        strips, blocks = divided_up(self.units, WIDTH), divided_up(x.shape[-1], self.block)
        for operand, depth in (
            (words, blocks * self.block * self.bits // 32),
            (scales, blocks),
            (zeros or scales, blocks),
        ):
            require_rank(operand, 3, "a packed operand")
            fits = all_of(map(equal, operand.shape, (strips, depth, WIDTH)))
            require(fits, "data of shape {} does not fit a packed operand of shape {}", x.shape, operand.shape)
        require_dtype(zeros or scales, ("uint8", "float32", *NARROW_FLOATS))
        return TensorSpec((*x.shape[:-1], self.units), x.dtype)

    def reference(self, x: Array, words: Array, scales: Array, zeros: Array | None = None) -> Array:
        octets = np.ascontiguousarray(unpacked(words, self.units)).view("uint8").reshape(self.units, words.shape[1], 4)
        levels = np.concatenate([octets & 15, octets >> 4], -1) if self.bits == 4 else octets
        levels = levels.reshape(self.units, scales.shape[1], self.block)
        scale = unpacked(scales, self.units).astype("float32")
        zero = (
            np.full_like(scale, 1 << self.bits - 1) if zeros is None else unpacked(zeros, self.units).astype("float32")
        )
        data = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % self.block)])
        if self.quantises:
            return _summed_by_block(data.reshape(*x.shape[:-1], *levels.shape[1:]), levels, scale, zero)
        weight = ((levels - zero[..., None]) * scale[..., None]).reshape(self.units, data.shape[-1])
        return (data.astype("float64") @ weight.T).astype("float32")

    def compute(self, out: Stored, x: Operand, words: Stored, scales: Stored, zeros: Stored | None = None) -> None:
        unit = vector_unit()
        exact = ("in fours", "in pairs") if self.bits == 4 else ("in fours",)
        in_bytes = unit is not None and (unit.is_neon or unit.byte_products in exact)
        data = _quantised(x, self.block, "int8" if in_bytes else "int16") if self.quantises else _padded(x, self.block)
        if unit is None:
            return self._write_plain_loops(out, data, words, scales, zeros)
        _Tiles(self, unit, data, words, scales, zeros).write(out)

    def _write_plain_loops(self, out: Stored, data: _Data, words: Stored, scales: Stored, zeros: Stored | None) -> None:
        with grid(out.shape) as (*at, column):
            total, strip, lane = Variable(0, "float32"), column // WIDTH, column % WIDTH
            with loop(scales.shape[1]) as number:
                zero = 1 << self.bits - 1 if zeros is None else cast(zeros[strip, number, lane], "float32")
                scale, first = cast(scales[strip, number, lane], "float32"), number * self.block
                if data.steps and data.sums:
                    own = Variable(0, "int32")
                    with loop(first + self.block, first) as k:
                        own.value += self._level(words, column, k) * cast(data.values[*at, k], "int32")
                    centred = cast(own.value, "float32") - cast(data.sums[*at, number], "float32") * zero
                    total.value += centred * (scale * data.steps[*at, number])
                else:
                    with loop(first + self.block, first) as k:
                        weight = (cast(self._level(words, column, k), "float32") - zero) * scale
                        total.value += weight * data.values[*at, k]
            out[*at, column] = total.value

    def _level(self, words: Stored, column: Dim, k: Dim) -> Scalar:
        each = 32 // self.bits
        shift = k % WORD_BYTES * 8 + k % each // WORD_BYTES * 4
        return words[column // WIDTH, k // each, column % WIDTH] >> cast(shift, "int32") & (1 << self.bits) - 1


def _summed_by_block(blocks: Array, levels: Array, scales: Array, zeros: Array) -> Array:
    steps = np.abs(blocks).max(-1, keepdims=True) / np.float32(_TOP_LEVEL)
    ratios = np.rint(blocks / steps)
    rounded = np.where(np.abs(ratios) <= _TOP_LEVEL, ratios, 0).astype("float64")
    total = np.zeros((*blocks.shape[:-2], len(levels)))
    for number in range(blocks.shape[-2]):
        data = rounded[..., number, :]
        centred = data @ levels[:, number].T - data.sum(-1, keepdims=True) * zeros[:, number]
        total += centred.astype("float32") * (scales[:, number] * steps[..., number, :])
    return total.astype("float32")


@dataclass(frozen=True)
class _Data:
    """In whole blocks. If it is quantised, each has a step, and the sum of its levels."""

    values: Stored
    steps: Stored | None = None
    sums: Stored | None = None


def _padded(x: Operand, block: int) -> _Data:
    depth = x.shape[-1]
    if isinstance(depth, int) and depth % block == 0:
        return _Data(in_memory(x, x.dtype))
    copy = allocate((*x.shape[:-1], divided_up(depth, block) * block), x.dtype)
    with grid(x.shape[:-1]) as at:
        with loop(depth) as k:
            copy[*at, k] = x[*at, k]
        with loop(copy.shape[-1], depth) as k:
            copy[*at, k] = 0
    return _Data(copy)


def _quantised(x: Operand, block: int, dtype: str) -> _Data:
    floats = _padded(x, block).values
    shape = (*x.shape[:-1], divided_up(x.shape[-1], block))
    levels, steps, sums = allocate(floats.shape, dtype), allocate(shape, "float32"), allocate(shape, "int32")
    with grid(shape, parallel=True) as (*row, number):
        peak, total = Variable(0, "int32"), Variable(0, "int32")
        with rolled_loop(block) as k:  # the bits of magnitudes are ordered as those are, with NaN last
            bits = primitive("bitcast", floats[*row, number * block + k], dtype="int32")
            peak.value = primitive("max", peak.value, bits & 0x7FFFFFFF)
        steps[*row, number] = step = let(primitive("bitcast", peak.value, dtype="float32") / _TOP_LEVEL)
        with rolled_loop(block) as k:
            ratio = let(primitive("roundeven", floats[*row, number * block + k] / step))
            level = let(cast(select(primitive("fabs", ratio) <= _TOP_LEVEL, ratio, 0), "int32"))
            levels[*row, number * block + k], total.value = cast(level, dtype), total.value + level
        sums[*row, number] = total.value
    return _Data(levels, steps, sums)


class _Tiles:
    """A task takes a few strips and a block of rows. A tile keeps its sums in registers over the whole depth."""

    def __init__(
        self, product: BlockDense, unit: VectorUnit, data: _Data, words: Stored, scales: Stored, zeros: Stored | None
    ) -> None:
        self._product, self._unit, self._data = product, unit, data
        self._words, self._scales, self._zeros = words, scales, zeros
        self._lanes, self._blocks = unit.bytes // WORD_BYTES, scales.shape[1]
        # Without a dot product, NEON takes so many steps for a word that LLVM runs out of registers in long code.
        self._is_crowded = unit.is_neon and (data.steps is None or unit.signed_products == "in pairs")
        longer = () if self._is_crowded else (_UNROLLED_DEPTH, 16)
        self._run = next(size for size in (*longer, 8) if product.block % size == 0)
        self._in_pairs = data.values.dtype == "int8" and unit.byte_products == "in pairs"
        self._are_signed = data.values.dtype == "int8" and not unit.byte_products
        self._moves_levels = self._are_signed and product.bits == 8  # down by 128, which makes them signed

    def write(self, out: Stored) -> None:
        leading, units, width = out.shape[:-1], self._product.units, _PANEL_STRIPS * WIDTH
        rows, height = let(product(leading)), 4
        shape = divided_up(units, width), divided_up(rows, _BLOCK_ROWS)
        with shared_loop(product(shape), units * self._data.values.shape[-1] * (rows + 4) // 16) as task:
            panel, group = unravelled(task, shape)
            totals, count = allocate([height * width], "float32"), extent(group * _BLOCK_ROWS, _BLOCK_ROWS, rows)
            columns, done = extent(panel * width, width, units), Variable(0)
            for tall in [height, 1] if not isinstance(rows, int) or rows >= height else [1]:
                with rolled_loop(let((count - done.value) // tall)):
                    first = let(group * _BLOCK_ROWS + done.value)
                    self._write_tiles(totals, [first + row for row in range(tall)], panel, columns)
                    with rolled_loop(tall) as row:
                        at = unravelled(let(first + row), leading)
                        with loop(columns) as column:
                            out[*at, panel * width + column] = totals[row * width + column]
                    done.value += tall

    def _write_tiles(self, totals: Stored, rows: list[Dim], panel: Dim, columns: Dim) -> None:
        """Side by side. One row has no other work to hide its waits, and so takes more vectors."""
        lanes, width = self._lanes, _PANEL_STRIPS * WIDTH
        most = 4 if len(rows) == 1 and not self._is_crowded else 2 if self._in_pairs else self._unit.registers // 16
        count = min(width // lanes, most)
        with rolled_loop(divided_up(columns, count * lanes)) as part:
            starts = [let(part * (count * lanes) + vector * lanes) for vector in range(count)]
            places = [
                (minimum(panel * _PANEL_STRIPS + x // WIDTH, self._words.shape[0] - 1), x % WIDTH) for x in starts
            ]
            sums = self._sums(rows, [(let(strip), let(lane)) for strip, lane in places])
            for row, of_row in enumerate(sums):
                for start, total in zip(starts, of_row, strict=True):
                    write(totals, row * width + start, total.value)

    def _zeros_for(self, rows: Sequence[Any], vectors: Sequence[Any], dtype: str) -> list[list[Variable]]:
        return [[Variable(splat(0, dtype, self._lanes)) for _ in vectors] for _ in rows]

    def _sums(self, rows: list[Dim], vectors: list[tuple[Dim, Dim]]) -> list[list[Variable]]:
        """A vector is a strip and its first lane there."""
        totals, block, runs = (
            self._zeros_for(rows, vectors, "float32"),
            self._product.block,
            self._product.block // self._run,
        )
        with rolled_loop(self._blocks) as number:
            offsets = [let((strip * self._blocks + number) * WIDTH + lane) for strip, lane in vectors]
            for offset in offsets[:: WIDTH // self._lanes]:
                prefetch(self._scales, offset + _PANEL_STRIPS * self._blocks * WIDTH)
            if self._data.steps is None:
                scales, zeros = self._parameters(offsets)
                with rolled_loop(runs * self._run // 8) as run:
                    self._add_floats(totals, rows, vectors, number * block + run * 8, scales, zeros)
            else:
                places = [row * self._blocks + number for row in rows]
                sums = [[Variable(self._first_sum(place)) for _ in vectors] for place in places]
                with rolled_loop(runs) as run:
                    self._add_levels(sums, rows, vectors, number * block + run * self._run)
                self._add_scaled(totals, sums, places, offsets)
        return totals

    def _first_sum(self, place: Dim) -> Scalar:
        """It makes up for moving the levels."""
        assert self._data.sums
        return splat(read(self._data.sums, place) * 128 if self._moves_levels else 0, "int32", self._lanes)

    def _parameters(self, offsets: Sequence[Dim]) -> tuple[list[Scalar], list[Scalar]]:
        """The scales, and the zero points with their signs turned."""
        lanes, middle = self._lanes, splat(1 << self._product.bits - 1, "float32", self._lanes)
        zeros = [converted(read(self._zeros, at, lanes), "float32") if self._zeros else middle for at in offsets]
        scales = [let(converted(read(self._scales, at, lanes), "float32")) for at in offsets]
        return scales, [let(lanewise("mul", zero, -1)) for zero in zeros]

    def _words_at(self, vectors: list[tuple[Dim, Dim]], k: Dim, ahead: int) -> list[Scalar]:
        """Four levels to a word, from `k + ahead` in the depth. `k` is a multiple of 8."""
        each = 32 // self._product.bits
        starts = [
            (strip * self._words.shape[1] + (k // each + ahead // each)) * WIDTH + lane for strip, lane in vectors
        ]
        for start in starts[:: WIDTH // self._lanes] if ahead % each == 0 else ():
            prefetch(self._words, start + _PANEL_STRIPS * self._words.shape[1] * WIDTH)
        words = [read(self._words, start, self._lanes) for start in starts]
        if each == 8:
            words = [lanewise("and", lanewise("shr", word, ahead % each), _LOW_NIBBLES) for word in words]
        elif self._moves_levels:
            words = [lanewise("xor", word, _TOP_BITS) for word in words]
        return list(map(let, words))

    def _add_floats(
        self, totals: Any, rows: list[Dim], vectors: Any, k: Dim, scales: list[Scalar], zeros: list[Scalar]
    ) -> None:
        values = self._data.values
        for ahead in (0, WORD_BYTES):
            words = self._words_at(vectors, k, ahead)
            for at in range(WORD_BYTES):
                levels = [converted(lanewise("and", lanewise("shr", word, 8 * at), 255), "float32") for word in words]
                triples = zip(levels, zeros, scales, strict=True)
                weights = [let(lanewise("mul", lanewise("add", level, zero), scale)) for level, zero, scale in triples]
                for row, of_row in zip(rows, totals, strict=True):
                    value = let(splat(read(values, row * values.shape[-1] + k + (ahead + at)), "float32", self._lanes))
                    for weight, total in zip(weights, of_row, strict=True):
                        total.value = multiply_add(value, weight, total.value)

    def _add_levels(self, sums: list[list[Variable]], rows: list[Dim], vectors: Any, k: Dim) -> None:
        values, lanes = self._data.values, self._lanes
        targets, in_halves = (
            self._zeros_for(rows, vectors, "int32") if self._in_pairs else sums,
            values.dtype == "int16",
        )
        for ahead in range(0, self._run, WORD_BYTES):
            words = self._words_at(vectors, k, ahead)
            for part in range(1 + in_halves):
                factors = [let(pair_of_bytes(word, part, are_signed=False)) for word in words] if in_halves else words
                for row, of_row in zip(rows, targets, strict=True):
                    value = let(
                        splat(read_words(values, row * values.shape[-1] + k + (ahead + 2 * part)), "int32", lanes)
                    )
                    for factor, total in zip(factors, of_row, strict=True):
                        total.value = self._with_products(factor, value, total.value)
        for of_row, pairs in zip(sums, targets, strict=True) if self._in_pairs else ():
            for total, halves in zip(of_row, pairs, strict=True):
                total.value = lanewise("add", total.value, sum_of_halves(halves.value, splat(_ONES, "int32", lanes)))

    def _with_products(self, levels: Scalar, values: Scalar, total: Scalar) -> Scalar:
        if self._data.values.dtype == "int16":
            return lanewise("add", total, sum_of_halves(levels, values))
        add = add_signed_products if self._are_signed else add_byte_pairs if self._in_pairs else add_byte_products
        return add(levels, values, total)

    def _add_scaled(self, totals: Any, sums: list[list[Variable]], places: list[Dim], offsets: list[Dim]) -> None:
        (scales, zeros), data, lanes = self._parameters(offsets), self._data, self._lanes
        assert data.steps and data.sums
        for place, of_row, sums_of_row in zip(places, totals, sums, strict=True):
            step = let(splat(read(data.steps, place), "float32", lanes))
            level_sum = let(converted(splat(read(data.sums, place), "int32", lanes), "float32"))
            for total, own, scale, zero in zip(of_row, sums_of_row, scales, zeros, strict=True):
                centred = multiply_add(zero, level_sum, converted(own.value, "float32"))
                total.value = multiply_add(centred, lanewise("mul", scale, step), total.value)
