"""How kernels find the position of the largest or the smallest element. A NaN counts as either."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...base.classes import dataclass
from ...ir.dtypes import FLOATS, INDEX, TABLE, bits, highest, lowest
from ...ir.loop_builder import Variable, grid, let, loop, when
from ...ir.scalar import Dim, Index, Scalar, cast, equal, maximum, minimum, negate, not_equal, select
from ...ir.vectors import vector_unit
from ..indices import flattened
from ..reductions.keys import ordered_bits, value_of

_CHUNK = 1024
_LEAST_CHUNKED = 32  # the length of a row


@dataclass(frozen=True)
class Extreme:
    """`element` may compute its value, so these are plain loops. `sizes` are those of its index."""

    element: Callable[[Index], Scalar]
    sizes: Sequence[Dim]
    dtype: str
    is_largest: bool
    is_last: bool  # of several that are equal

    def position(self, is_along_memory: bool) -> Scalar:
        """In row-major order. `is_along_memory` says whether a row's elements are neighbours."""
        found = Variable(0)
        is_chunked = is_along_memory and vector_unit() is not None and self.sizes[-1] >= _LEAST_CHUNKED
        if isinstance(is_chunked, bool):
            found.value = self._by_chunks() if is_chunked else self._one_by_one()
            return found.value
        with when(is_chunked):
            found.value = self._by_chunks()
        with when(negate(is_chunked)):
            found.value = self._one_by_one()
        return found.value

    def _worst(self, dtype: str) -> Variable:
        return Variable(lowest(dtype) if self.is_largest else highest(dtype), dtype)

    def _replaces(self, value: Scalar, best: Scalar) -> Scalar:
        low, high = (best, value) if self.is_largest else (value, best)
        if self.is_last:
            return (low <= high) | not_equal(value, value)
        return (low < high) | (not_equal(value, value) & equal(best, best))

    def _one_by_one(self) -> Scalar:
        best, found = self._worst(self.dtype), Variable(0)
        with grid(self.sizes) as at:
            value = let(self.element(at))
            with when(self._replaces(value, let(best.value))):
                best.value, found.value = value, flattened(at, self.sizes)
        return found.value

    def _by_chunks(self) -> Dim:
        """Find the chunk with the best value, and then that value in it. LLVM vectorises both loops."""
        *outer, length = self.sizes
        best, found = self._worst(self.dtype), [Variable(0) for _ in self.sizes]
        with grid(outer) as row, loop((length + (_CHUNK - 1)) // _CHUNK) as chunk:
            start = let(minimum(chunk * _CHUNK, length - self._chunk_length))  # the last overlaps the one before
            value = self._best_of_chunk(row, start)
            with when(self._replaces(value, let(best.value))):
                best.value = value
                for variable, index in zip(found, (*row, start), strict=True):
                    variable.value = index
        *row, start = [let(variable.value) for variable in found]
        return flattened((*row, start + self._offset_of(let(best.value), tuple(row), start)), self.sizes)

    @property
    def _chunk_length(self) -> Dim:
        return minimum(self.sizes[-1], _CHUNK)

    def _best_of_chunk(self, row: Index, start: Dim) -> Scalar:
        """Floats are compared as integers, shifted so that the NaNs at the worse end wrap around to the better."""
        is_float = self.dtype in FLOATS
        shift = ((1 << TABLE[self.dtype].fraction_bits) - 1) * (-1 if self.is_largest else 1)
        best = self._worst(f"int{bits(self.dtype)}" if is_float else self.dtype)
        with loop(self._chunk_length) as offset:
            value = self.element((*row, start + offset))
            key = ordered_bits(value) + shift if is_float else value
            best.value = (maximum if self.is_largest else minimum)(best.value, key)
        return let(value_of(best.value - shift, self.dtype) if is_float else best.value)

    def _offset_of(self, sought: Scalar, row: Index, start: Dim) -> Scalar:
        count = let(self._chunk_length)
        other_end = cast(0 if self.is_last else count - 1, "int32")
        found = Variable(other_end)
        with loop(count) as offset:
            value = let(self.element((*row, start + offset)))
            candidate = select(equal(value, sought) | not_equal(value, value), cast(offset, "int32"), other_end)
            found.value = (maximum if self.is_last else minimum)(found.value, candidate)
        return cast(found.value, INDEX)
