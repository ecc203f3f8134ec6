"""The order in which kernels sort, and their merge sort. NaN is above every number, and -0.0 equals 0.0."""

from __future__ import annotations

from collections.abc import Callable

from ...ir.dtypes import FLOATS, INDEX, bits, highest, working_dtype
from ...ir.loop_builder import Variable, allocate, let, loop, while_
from ...ir.scalar import Dim, Scalar, cast, minimum, not_equal, primitive, select


def _key_dtype(dtype: str) -> str:
    return f"int{bits(working_dtype(dtype))}" if dtype in FLOATS else working_dtype(dtype)


def sort_key(value: Scalar) -> Scalar:
    """An integer that is ordered as the value is, so that one comparison decides."""
    dtype = _key_dtype(value.dtype)
    if value.dtype not in FLOATS:
        return cast(value, dtype)
    number = cast(value, working_dtype(value.dtype)) + 0.0  # which turns -0.0 into 0.0
    pattern = primitive("bitcast", number, dtype=dtype)
    return select(not_equal(number, number), highest(dtype), select(pattern < 0, pattern ^ highest(dtype), pattern))


class Sorter:
    """A stable bottom-up merge sort, with memory that serves any number of rows of one length."""

    def __init__(self, length: Dim, dtype: str) -> None:
        self._length = length
        # Each pass merges from one side into the other.
        self._keys = allocate((2, length), _key_dtype(dtype))
        self._positions = allocate((2, length), INDEX)
        self._side = Variable(0)

    def sort(self, read: Callable[[Dim], Scalar], wanted: Dim, *, ascending: bool = True) -> None:
        """Find the first `wanted` elements of a row. Runs are cut to that length, so this takes O(n log wanted)."""
        with loop(self._length) as position:
            key = sort_key(read(position))
            self._keys[0, position] = key if ascending else key ^ -1
            self._positions[0, position] = position
        self._side.value = 0
        run = Variable(1)
        with while_(run.value < self._length):
            side, width = let(self._side.value), let(run.value)
            with loop((self._length - 1) // (2 * width) + 1) as pair:
                self._merge(side, let(pair * 2 * width), width, wanted)
            self._side.value = 1 - side
            run.value = 2 * width

    def position(self, place: Dim) -> Scalar:
        """Where the element that sorts to `place` stands in the row."""
        return let(self._positions[self._side.value, place])

    def _merge(self, side: Scalar, start: Scalar, width: Scalar, wanted: Dim) -> None:
        kept, middle = minimum(width, wanted), let(minimum(start + width, self._length))
        left_end, right_end = let(minimum(start + kept, middle)), let(minimum(middle + kept, self._length))
        left, right = Variable(start), Variable(middle)
        with loop(minimum(left_end + right_end - middle, start + wanted), start) as place:
            # No branch, since none could be predicted. A run that has ended reads an earlier key, to no effect.
            i, j = let(left.value), let(right.value)
            keys = [self._keys[side, select(head < end, head, start)] for head, end in ((i, left_end), (j, right_end))]
            from_left = let((j >= right_end) | ((i < left_end) & (keys[0] <= keys[1])))
            self._keys[1 - side, place] = select(from_left, *keys)
            self._positions[1 - side, place] = self._positions[side, select(from_left, i, j)]
            left.value = i + cast(from_left, INDEX)
            right.value = j + 1 - cast(from_left, INDEX)
