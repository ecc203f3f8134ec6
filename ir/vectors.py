"""Explicit vectors in the loop IR, for the kernels whose speed hangs on what stays in registers.

A vector's dtype is written like `float32x16`. Memory is addressed by the offset of an element in the whole buffer.
Only an operator's kernel may use these, and only if `vector_unit()` gives one. The proof that a loop's rounds are
independent does not see their accesses, so those belong in a `shared_loop` or in a loop that is plainly serial.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

from . import loops
from .dtypes import BYTES, INDEX
from .loop_builder import Stored, emit, let
from .scalar import Dim, Scalar, Value, as_scalar

_Grouping = Literal["", "in pairs", "in fours"]


class VectorUnit(NamedTuple):
    bytes: int  # of a register
    registers: int
    byte_products: _Grouping = ""  # how an instruction can add up those of unlike signs
    signed_products: _Grouping = ""  # and those of two signed bytes

    @property
    def is_neon(self) -> bool:
        """No other has instructions for signed bytes."""
        return bool(self.signed_products)

    @property
    def for_sweeps(self) -> VectorUnit:
        """The widest vectors lower the clock, and with it the rate at which memory arrives."""
        return self._replace(bytes=min(self.bytes, 32))


_unit: ContextVar[VectorUnit | None] = ContextVar("vector unit", default=None)
vector_unit = _unit.get  # None asks for plain loops, which any consumer of the loop IR understands


@contextmanager
def targeting(unit: VectorUnit) -> Iterator[None]:
    token = _unit.set(unit)
    try:
        yield
    finally:
        _unit.reset(token)


def lanes_of(dtype: str) -> tuple[str, int]:
    """The dtype of the elements, and their number, which is 1 for a scalar."""
    element, _, lanes = dtype.partition("x")
    return element, int(lanes or 1)


def _vector_of(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


def read(memory: Stored, offset: Dim, lanes: int = 1, count: Dim | None = None) -> Scalar:
    """With a `count`, only so many lanes are read, and the others are 0."""
    limit = None if count is None else as_scalar(count, INDEX)
    return loops.Read(memory.buffer, as_scalar(offset, INDEX), limit, _vector_of(memory.dtype, lanes))


def read_words(memory: Stored, offset: Dim, lanes: int = 1) -> Scalar:
    """Narrow integers, four bytes at a time. The offset counts elements, and is on a multiple of four bytes."""
    return loops.Read(memory.buffer, as_scalar(offset, INDEX), None, _vector_of("int32", lanes))


def write(memory: Stored, offset: Dim, value: Scalar) -> None:
    emit(loops.Write(memory.buffer, as_scalar(offset, INDEX), value))


def prefetch(memory: Stored, offset: Dim) -> None:
    emit(loops.Prefetch(memory.buffer, as_scalar(offset, INDEX)))


def splat(value: Value, dtype: str, lanes: int) -> Scalar:
    return loops.OnVectors("splat", (as_scalar(value, dtype),), _vector_of(dtype, lanes))


def multiply_add(left: Scalar, right: Scalar, total: Scalar) -> Scalar:
    return loops.OnVectors("multiply_add", (left, right, total), total.dtype)


def lanewise(name: Literal["add", "mul", "and", "xor", "shr"], left: Scalar, right: Scalar | int) -> Scalar:
    """A shift brings in zeros."""
    other = right if isinstance(right, Scalar) else splat(right, *lanes_of(left.dtype))
    return loops.OnVectors(name, (left, other), left.dtype)


def converted(vector: Scalar, dtype: str) -> Scalar:
    """To a dtype that is at least as wide."""
    element, lanes = lanes_of(vector.dtype)
    return vector if element == dtype else loops.OnVectors("convert", (vector,), _vector_of(dtype, lanes))


# These take and give vectors of int32, and see each as four bytes or as two halves of 16 bits.


def pair_of_bytes(words: Scalar, which: int, are_signed: bool) -> Scalar:
    """The first two bytes of each word or the last two, as its halves."""
    return loops.OnVectors("signed_pair" if are_signed else "unsigned_pair", (words,), words.dtype, bytes([which]))


def sum_of_halves(left: Scalar, right: Scalar) -> Scalar:
    """Of the two products of signed halves."""
    return loops.OnVectors("half_products", (left, right), left.dtype)


def add_byte_products(unsigned: Scalar, signed: Scalar, total: Scalar) -> Scalar:
    """Only for a unit that adds them in fours."""
    return loops.OnVectors("byte_products", (total, unsigned, signed), total.dtype)


def add_byte_pairs(unsigned: Scalar, signed: Scalar, halves: Scalar) -> Scalar:
    """Only for a unit that adds them in pairs. Each half gains two products, and must stay within 16 bits."""
    return loops.OnVectors("byte_pairs", (halves, unsigned, signed), halves.dtype)


def add_signed_products(words: Scalar, repeated: Scalar, total: Scalar) -> Scalar:
    """Only for a unit that has products of signed bytes. Each word gains four. `repeated` must be a splat."""
    return loops.OnVectors("signed_products", (total, words, repeated), total.dtype)


def sum_of_lanes(vector: Scalar) -> Scalar:
    return loops.OnVectors("sum", (vector,), lanes_of(vector.dtype)[0])


def lesser(left: Scalar, right: Scalar) -> Scalar:
    """Of signed integers or of floats without a NaN, as in `greater`."""
    return loops.OnVectors("min", (left, right), left.dtype)


def greater(left: Scalar, right: Scalar) -> Scalar:
    return loops.OnVectors("max", (left, right), left.dtype)


def lanes_below(left: Scalar, right: Scalar) -> Scalar:
    """An index with a bit for each lane in which the signed integer `left` is less. The first lane has the lowest."""
    return loops.OnVectors("below", (left, right), INDEX)


def shuffled(left: Scalar, right: Scalar, order: Iterable[int]) -> Scalar:
    """The lanes in `order`, where those of `right` are numbered after those of `left`."""
    return loops.OnVectors("shuffle", (left, right), left.dtype, bytes(order))


def transposed(rows: Sequence[Scalar]) -> list[Scalar]:
    """The columns of a square of vectors. The cheapest shuffles stay within 16 bytes, or move those whole."""
    part = min(len(rows), 16 // BYTES[lanes_of(rows[0].dtype)[0]])
    within = [row for first in range(0, len(rows), part) for row in _zipped(rows[first : first + part], 1)]
    across = [_zipped(within[first::part], part) for first in range(part)]
    return [row for group in zip(*across, strict=True) for row in group]


def _zipped(rows: Sequence[Scalar], unit: int) -> list[Scalar]:
    """Transposes each square that the rows make, where `unit` lanes count as one element."""
    rows, lanes, half = [let(row) for row in rows], lanes_of(rows[0].dtype)[1], len(rows) // 2

    def source(lane: int, first: int) -> int:
        square, element = divmod(lane // unit, len(rows))
        return (square * len(rows) + first + element // 2) * unit + lane % unit + element % 2 * lanes

    zips = [[source(lane, first) for lane in range(lanes)] for first in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [let(shuffled(*pair, order)) for pair in pairs for order in zips]
    return rows
