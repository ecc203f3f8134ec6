"""The parts of a *wide* operator, such as a `concatenate` of hundreds, as a table that one loop passes over."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence

from . import loops
from .loop_builder import Stored, TensorSpec, emit, let
from .scalar import Dim, Scalar

WORD_BYTES = 8


def address_in(words: Sequence[int], position: Dim) -> Scalar:
    """That of one of these int64s, which become a constant of the kernel."""
    return loops.Words(struct.pack(f"<{len(words)}q", *words)) + WORD_BYTES * position


def looked_up(numbers: Sequence[int], position: Dim) -> Dim:
    if isinstance(position, int):
        return numbers[position]
    step = numbers[1] - numbers[0] if len(numbers) > 1 else 0
    if all(number == numbers[0] + step * at for at, number in enumerate(numbers)):
        return let(numbers[0] + step * position) if step else numbers[0]
    return let(loops.Word(address_in(numbers, position)))


def common_sizes(shapes: Sequence[Sequence[object]]) -> list[int | None]:
    """For each axis, the static size that all have, if there is one."""
    columns = [set(sizes) for sizes in zip(*shapes, strict=True)]
    return [size if len(sizes) == 1 and isinstance(size := sizes.pop(), int) else None for sizes in columns]


class Table:
    """Tensors of one rank and dtype. `address_of` gives the place of the word that holds the one at a position."""

    def __init__(
        self, count: int, sizes: Sequence[int | None], dtype: str, address_of: Callable[[Dim], Scalar]
    ) -> None:
        self.count, self._sizes, self._dtype, self._address_of = count, sizes, dtype, address_of

    def spec_at(self, position: Dim) -> TensorSpec:
        return TensorSpec(self._shape(let(self._address_of(position))), self._dtype)

    def __getitem__(self, position: Dim) -> Stored:
        return self.fetched(position)

    def fetched(self, position: Dim, is_read: bool = True) -> Stored:
        """It lasts until the enclosing body ends."""
        part = Stored(self._shape(address := let(self._address_of(position))), self._dtype)
        emit(loops.Fetch(part.buffer, address, is_read))
        return part

    def _shape(self, address: Scalar) -> list[Dim]:
        return [let(loops.SizeAt(address, axis)) if size is None else size for axis, size in enumerate(self._sizes)]
