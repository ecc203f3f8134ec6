"""A bitonic network that sorts in vectors. Which elements it compares depends on their number alone.

A merge compares each element with its mirror image, and then at half the distance again and again. Every comparison
puts the lesser first, so what would lie beyond the end counts as highest and needs no memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple

from ...ir.dtypes import BYTES, SIGNED, highest
from ...ir.loop_builder import Variable, allocate, let, when, while_
from ...ir.scalar import Dim, Scalar, equal, minimum, select
from ...ir.vectors import VectorUnit, greater, lanes_of, lesser, read, shuffled, splat, write

_SWEPT_VECTORS = 8  # no more than two blocks hold
_FEW = 14  # so many are sorted sooner one by one


@contextmanager
def stepping(start: Dim, stop: Dim, step: Dim = 1) -> Iterator[Scalar]:
    """A loop that threads never share. It has a poll only if it holds another."""
    counter = Variable(start)
    with while_(counter.value < let(stop)):
        yield (current := let(counter.value))
        counter.value = current + step


class _Register(NamedTuple):
    vector: Scalar
    places: list[int]  # in the block, for each lane


def _gathered(places: list[int], one: _Register, other: _Register) -> Scalar:
    for register in (one, other):
        if register.places == places:
            return register.vector
    return let(shuffled(one.vector, other.vector, map((one.places + other.places).index, places)))


def _in_order(one: Scalar, other: Scalar) -> tuple[Scalar, Scalar]:
    """With AVX-512, two `xor`s are one instruction, which does not wait for the unit that compares."""
    low, (dtype, lanes) = let(lesser(one, other)), lanes_of(one.dtype)
    return low, let(one ^ other ^ low if dtype in SIGNED and lanes * BYTES[dtype] == 64 else greater(other, one))


def _lower_places(one: _Register, other: _Register, mask: int) -> list[int]:
    """The first of each pair of places that lies within a register. Those of `one` keep their lanes."""
    lanes = zip(one.places, other.places, strict=True)
    return [own if own < own ^ mask else min(spare, spare ^ mask) for own, spare in lanes]


class _Block:
    """Vectors in registers. Their elements move between lanes as comparisons need them, and back only at the end."""

    def __init__(self, vectors: Sequence[Scalar], lanes: int) -> None:
        self._homes = [list(range(number * lanes, (number + 1) * lanes)) for number in range(len(vectors))]
        self._registers = [_Register(let(vector), home) for vector, home in zip(vectors, self._homes, strict=True)]

    def merge(self, span: int, least_distance: int = 1, *, is_mirrored: bool) -> None:
        """The steps of a merge of each `span` places, or without `is_mirrored` those within a larger merge."""
        distance = span // 2
        while distance >= least_distance:
            self._compare(span - 1 if is_mirrored and distance == span // 2 else distance)
            distance //= 2

    def _compare(self, mask: int) -> None:
        """Order each two places that differ by the bits of `mask`."""
        registers = list(self._registers)
        owners = {place: number for number, register in enumerate(registers) for place in register.places}
        for number, one in enumerate(registers):
            partner = owners[one.places[0] ^ mask]
            if partner > number:
                self._exchange(number, partner, one.places, mask)
            elif partner == number and number % 2 == 0:
                self._exchange(number, number + 1, _lower_places(one, registers[number + 1], mask), mask)

    def _exchange(self, first: int, second: int, places: list[int], mask: int) -> None:
        pair = self._registers[first], self._registers[second]
        sides = _gathered(places, *pair), _gathered([place ^ mask for place in places], *pair)
        low, high = _in_order(*sides)
        self._registers[first] = _Register(low, [min(place, place ^ mask) for place in places])
        self._registers[second] = _Register(high, [max(place, place ^ mask) for place in places])

    def vectors(self) -> list[Scalar]:
        return [register.vector for register in self._registers]

    def vectors_in_order(self) -> list[Scalar]:
        """An element has at most changed to the other of two neighbouring registers."""
        return [_gathered(home, self._registers[n], self._registers[n ^ 1]) for n, home in enumerate(self._homes)]


class Network:
    """Sorts the start of `words`, which has room for `capacity` signed integers, or floats that are not NaN."""

    def __init__(self, capacity: Dim, dtype: str, unit: VectorUnit, block_vectors: Literal[4, 8]) -> None:
        """The larger blocks are a tenth quicker, and take a third longer to compile."""
        self._capacity, self._lanes = capacity, unit.bytes // BYTES[dtype]
        self._size = block_vectors * self._lanes  # of a block
        while isinstance(capacity, int) and self._size >= max(2 * capacity, 8):
            self._size //= 2
        self._lanes = min(self._lanes, self._size // 2)
        self.words = allocate([capacity + self._size + self._lanes], dtype)

    def sort(self, count: Dim) -> None:
        if isinstance(count, int):
            return self._sort_blocks(count)
        with when(count <= _FEW):
            self._insert_each(count)
        with when(count > _FEW):
            self._sort_blocks(count)

    def _insert_each(self, count: Dim) -> None:
        with stepping(1, count) as last:
            carried = Variable(self.words[last])
            with stepping(0, last) as place:
                one, other = let(self.words[place]), let(carried.value)
                self.words[place], carried.value = select(one < other, one, other), select(other > one, other, one)
            self.words[last] = carried.value

    def _sort_blocks(self, count: Dim) -> None:
        """Two runs are merged as soon as both are sorted, while they are in the cache."""
        size, dtype = self._size, self.words.dtype
        top, end = let(splat(highest(dtype), dtype, self._lanes)), let((count + (size - 1)) & -size)
        for offset in range(0, size, self._lanes):
            write(self.words, count + offset, top)
        if isinstance(self._capacity, int) and self._capacity <= size:
            return self._sort_block(0)
        write(self.words, end, top)
        with stepping(0, end, size) as start:
            self._sort_block(start)
            run, reached = Variable(size), let(start + size)
            with while_((run.value < end) & (equal(reached & run.value, 0) | equal(reached, end))):
                span = let(2 * run.value)
                with when((start & run.value) > 0):
                    self._merge(let(start & -span), span, reached)
                run.value = span

    def _merge(self, first: Scalar, span: Scalar, end: Scalar) -> None:
        self._sweep(first, span, end, is_mirrored=True)
        with stepping(first, end, self._size) as start:
            part = Variable(span // _SWEPT_VECTORS)
            with while_(part.value > self._size):
                with when(equal(start & (part.value - 1), 0)):
                    self._sweep(start, let(part.value), end, is_mirrored=False)
                part.value //= _SWEPT_VECTORS
            with self._block_at(start) as block:
                block.merge(self._size, is_mirrored=False)

    def _sweep(self, first: Scalar, span: Scalar, end: Scalar, *, is_mirrored: bool) -> None:
        """The first steps of a merge, on vectors far apart. One vector at `end` stands for all beyond.

        Mirroring leaves the lanes of the upper half reversed, which makes no difference to the later steps.
        """
        lanes, stride = self._lanes, let(span // _SWEPT_VECTORS)
        with stepping(0, stride, lanes) as step:
            halves = let(first + step), let(first + (stride - lanes - step if is_mirrored else step))
            offsets = [let(minimum(halves[2 * n // _SWEPT_VECTORS] + n * stride, end)) for n in range(_SWEPT_VECTORS)]
            block = _Block([read(self.words, offset, lanes) for offset in offsets], lanes)
            block.merge(_SWEPT_VECTORS * lanes, lanes, is_mirrored=is_mirrored)
            for offset, vector in zip(offsets, block.vectors(), strict=True):
                write(self.words, offset, vector)

    def _sort_block(self, start: Dim) -> None:
        with self._block_at(start) as block:
            for level in range(1, self._size.bit_length()):
                block.merge(1 << level, is_mirrored=True)

    @contextmanager
    def _block_at(self, start: Dim) -> Iterator[_Block]:
        offsets = [start + offset for offset in range(0, self._size, self._lanes)]
        yield (block := _Block([read(self.words, offset, self._lanes) for offset in offsets], self._lanes))
        for offset, vector in zip(offsets, block.vectors_in_order(), strict=True):
            write(self.words, offset, vector)
