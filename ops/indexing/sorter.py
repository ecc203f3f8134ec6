"""How kernels sort a row, stably and by the keys of `keys.py`. A sorter's memory serves any number of rows."""

from __future__ import annotations

import math
from collections.abc import Callable

from ...ir.dtypes import BYTES, FLOATS, INDEX, highest, lowest, working_dtype
from ...ir.loop_builder import Variable, allocate, let, loop, rolled_loop, when, while_
from ...ir.scalar import (
    Condition,
    Dim,
    Scalar,
    cast,
    choose,
    equal,
    maximum,
    minimum,
    not_equal,
    primitive,
    select,
)
from ...ir.vectors import VectorUnit, lanes_below, lesser, read, splat, vector_unit, write
from ..reductions.keys import key_dtype, ordered_bits, sort_key, value_of
from .bitonic import Network, stepping

Row = Callable[[Dim], Scalar]
Store = Callable[[Dim, Scalar], None]
_VECTORS_AT_ONCE = 4  # of keys that are sifted
_LEAST_SIFTED = 100  # the length of a row
_WORD_BITS = 62
_MOVES_PER_KEY = 4  # that insertion may take before merging is the better way


def _directed(key: Scalar, ascending: bool) -> Scalar:
    return key if ascending else -key if key.dtype in FLOATS else key ^ -1


def _as_word(number: Scalar) -> Scalar:
    """A signed integer of `_WORD_BITS` as a normal float in the same order. Vectors compare those far quicker."""
    return primitive("bitcast", number + (1 << _WORD_BITS), dtype="float64")


def _bit_length(number: Dim) -> Dim:
    return number.bit_length() if isinstance(number, int) else let(64 - primitive("clz", number))


def sorter_for(length: Dim, dtype: str) -> Sorter:
    unit = vector_unit()
    return Sorter(length, dtype) if unit is None else _VectorSorter(length, dtype, unit)


class Sorter:
    """A bottom-up merge sort in plain loops."""

    def __init__(self, length: Dim, dtype: str, padding: int = 0) -> None:
        self._length = self._capacity = length
        # Each pass merges from one side into the other.
        self._keys = allocate((2, length + padding), key_dtype(dtype))
        self._positions = allocate((2, length), INDEX)
        self._side = Variable(0)

    def sort(self, row: Row, wanted: Dim, *, ascending: bool = True, length: Dim | None = None) -> None:
        """Find the first `wanted` elements of a row, whose `length` may be less than the sorter's."""
        self._length = self._capacity if length is None else length
        with rolled_loop(self._length) as position:
            self._keys[0, position] = _directed(sort_key(row(position)), ascending)
        self._side.value = 0
        self._sort_keys(wanted)

    def position(self, place: Dim) -> Scalar:
        """Where the element that sorts to `place` stands in the row."""
        return let(self._positions[self._side.value, place])

    def _sort_keys(self, wanted: Dim) -> None:
        """Runs are cut to the wanted length, so this takes O(n log wanted)."""
        with rolled_loop(self._length) as position:
            self._positions[0, position] = position
        run = Variable(1)
        with while_(run.value < self._length):
            side, width = let(self._side.value), let(run.value)
            with loop((self._length - 1) // (2 * width) + 1) as pair:
                self._merge(side, let(pair * 2 * width), width, wanted)
            self._side.value = 1 - side
            run.value = 2 * width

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


class _VectorSorter(Sorter):
    """Sorts words that hold a key above its position, so no two are equal.

    A key of 64 bits gives up its lowest for that, and the few elements that this misplaces are moved afterwards.
    """

    def __init__(self, length: Dim, dtype: str, unit: VectorUnit) -> None:
        self._lanes = unit.bytes // BYTES[key_dtype(dtype)]
        self._chunk = _VECTORS_AT_ONCE * self._lanes
        super().__init__(length, dtype, self._chunk)
        self._network = Network(length, "float64", unit, block_vectors=4)
        self._words = self._network.words
        self._is_wide = self._keys.dtype == INDEX
        self._position_bits = _bit_length(length) if self._is_wide else _WORD_BITS - 32

    def _sort_keys(self, wanted: Dim) -> None:
        base, spare_bits = self._range() if self._is_wide else (0, 0)

        def word(position: Dim) -> Scalar:
            key = cast(self._keys[0, position], INDEX)
            if self._is_wide:
                key = (((key - base) << spare_bits) ^ lowest(INDEX)) >> self._position_bits + (64 - _WORD_BITS)
            return _as_word((key << self._position_bits) + position)

        count = self._sort_words(word, wanted)
        if self._is_wide:
            has_failed = self._mend(count)
        else:
            has_failed = self._length > 1 << _WORD_BITS - 32
            with rolled_loop(wanted) as place:
                self._positions[0, place] = self._position_in(self._number(place))
        if has_failed is not False:
            with when(has_failed):
                super()._sort_keys(wanted)

    def _number(self, place: Dim) -> Scalar:
        return primitive("bitcast", self._words[place], dtype=INDEX) - (1 << _WORD_BITS)

    def _position_in(self, number: Scalar) -> Scalar:
        return number & (cast(1, INDEX) << self._position_bits) - 1

    def _range(self) -> tuple[Dim, Dim]:
        """The least key, and how many upper bits no key needs for its distance from that."""
        low, high = Variable(highest(INDEX)), Variable(lowest(INDEX))
        with rolled_loop(self._length) as position:
            key = let(self._keys[0, position])
            low.value, high.value = minimum(low.value, key), maximum(high.value, key)
        return let(low.value), let(primitive("clz", (high.value - low.value) | 1))

    def _sort_words(self, word: Row, wanted: Dim) -> Dim:
        """Sort those of all elements, or of some among which are the wanted. Gives their number."""
        length, groups = self._length, let((2 * wanted + (self._chunk - 1)) & -self._chunk)
        sifts = wanted is not length and let((length >= _LEAST_SIFTED) & (wanted > 0) & (5 * wanted <= length))
        if sifts is False:
            with rolled_loop(length) as position:
                self._words[position] = word(position)
            self._network.sort(length)
            return length
        count = Variable(groups)
        with stepping(select(sifts, 0, 1), 2) as turn:  # a loop, so that the network is compiled once
            with when(equal(turn, 0)):
                self._take_group_minima(groups)
            with when(equal(turn, 1)):
                bound = let(choose(sifts, self._minimum_at(wanted - 1), highest(self._keys.dtype)))
                count.value = self._take_up_to(bound, word, wanted)
            self._network.sort(let(count.value))
        return let(count.value)

    def _take_group_minima(self, groups: Dim) -> None:
        """At least n keys are no greater than the nth of these. A group's keys lie `groups` apart."""
        keys, lanes, offsets = self._keys, self._lanes, range(0, self._chunk, self._lanes)
        top, minima = let(splat(highest(keys.dtype), keys.dtype, lanes)), keys.shape[1]  # which are on the other side
        for offset in offsets:
            write(keys, self._length + offset, top)
        with stepping(0, groups, lanes) as group:
            write(keys, minima + group, top)
        target = Variable(0)
        with stepping(0, self._length, self._chunk) as start:
            for offset in offsets:
                at = let(minima + target.value + offset)
                write(keys, at, lesser(read(keys, at, lanes), read(keys, start + offset, lanes)))
            target.value = select(target.value + self._chunk < groups, target.value + self._chunk, 0)
        with stepping(0, groups) as group:
            self._words[group] = _as_word(cast(keys[1, group], INDEX) >> 2 * self._is_wide)

    def _minimum_at(self, place: Dim) -> Scalar:
        """Rounded up, if its word had no room for all its bits."""
        return (self._number(place) << 2) | 3 if self._is_wide else cast(self._number(place), "int32")

    def _take_up_to(self, bound: Scalar, word: Row, wanted: Dim) -> Dim:
        """Once there are enough, a key must be less than the worst of them, so a run of equal keys is passed over."""
        count, limit, worst = Variable(0), Variable(bound), Variable(lowest(bound.dtype) + 1, bound.dtype)
        with stepping(0, self._length, self._chunk) as start:
            taken = Variable(self._keys_up_to(let(limit.value), start))
            with while_(not_equal(taken.value, 0)):
                position = let(start + primitive("popcount", (taken.value & -taken.value) - 1))
                self._words[count.value], worst.value = word(position), maximum(worst.value, self._keys[0, position])
                count.value += 1
                taken.value &= taken.value - 1
            limit.value = select(count.value >= wanted, worst.value - 1, bound)
        return let(count.value)

    def _keys_up_to(self, limit: Scalar, start: Scalar) -> Scalar:
        """A bit for each in the chunk."""
        limits, above = let(splat(limit, limit.dtype, self._lanes)), cast(0, INDEX)
        for offset in range(0, self._chunk, self._lanes):
            above |= lanes_below(limits, read(self._keys, start + offset, self._lanes)) << offset
        inside = cast(1, INDEX) << minimum(self._length - start, self._chunk) - 1
        return (above ^ -1) & (2 * inside - 1)

    def _mend(self, count: Dim) -> Condition:
        """Store the positions, with an insertion sort where the words do not tell keys apart. Says if it gave up."""
        moves = Variable(_MOVES_PER_KEY * count)
        with stepping(0, count) as last:
            position, place = let(self._position_in(self._number(last))), Variable(last)
            with when(equal((self._number(last) ^ self._number(maximum(last - 1, 0))) >> self._position_bits, 0)):
                key, before = let(self._keys[0, position]), self._positions[0, place.value - 1]
                with while_(choose((place.value > 0) & (moves.value >= 0), self._keys[0, before] > key, False)):
                    self._positions[0, place.value] = before
                    place.value -= 1
                    moves.value -= 1
            self._positions[0, place.value] = position
        return moves.value < 0


class ValueSorter:
    """Sorts values without their positions. Floats stay floats, and integers become keys."""

    def __init__(self, length: Dim, dtype: str, unit: VectorUnit, ascending: bool) -> None:
        self._length, self._dtype, self._ascending = length, dtype, ascending
        word_dtype = working_dtype(dtype) if dtype in FLOATS else key_dtype(dtype)
        self._network = Network(length, word_dtype, unit, block_vectors=8)
        self._words = self._network.words

    def sort(self, row: Row, store: Store) -> None:
        if self._dtype in FLOATS:
            return self._sort_floats(row, store)
        with rolled_loop(self._length) as position:
            self._words[position] = _directed(sort_key(row(position)), self._ascending)
        self._network.sort(self._length)
        with rolled_loop(self._length) as place:
            store(place, value_of(_directed(self._words[place], self._ascending), self._dtype))

    def _sort_floats(self, row: Row, store: Store) -> None:
        marks = Variable(0, key_dtype(self._dtype))  # any NaN or -0.0 leaves some
        with rolled_loop(self._length) as position:
            number = let(cast(row(position), self._words.dtype))
            self._words[position] = _directed(select(number < math.inf, number, math.inf), self._ascending)
            marks.value |= select(not_equal(number, number) | equal(number, 0), ordered_bits(number), 0)
        self._network.sort(self._length)
        with rolled_loop(self._length) as place:
            store(place, cast(_directed(self._words[place], self._ascending), self._dtype))
        with when(not_equal(marks.value, 0)):
            self._restore_zeros_and_nans(row, store)

    def _restore_zeros_and_nans(self, row: Row, store: Store) -> None:
        """Equal ones may differ in their bits, so they are copied in their order, starting at the NaNs' end."""
        step, first = (-1, self._length - 1) if self._ascending else (1, 0)
        zeros, nans = Variable(first + step * self._count_positive()), Variable(first)
        with stepping(0, self._length) as passed:
            number = let(cast(value := let(row(first + step * passed)), self._words.dtype))
            for place, belongs in ((zeros, equal(number, 0)), (nans, not_equal(number, number))):
                with when(belongs):
                    store(place.value, value)
                    place.value += step

    def _count_positive(self) -> Dim:
        """With the NaNs, by bisection."""
        low, high = Variable(0), Variable(self._length)
        with while_(low.value < high.value):
            middle = let((low.value + high.value) >> 1)
            is_above = let(self._words[self._length - 1 - middle] > 0 if self._ascending else self._words[middle] < 0)
            low.value, high.value = select(is_above, middle + 1, low.value), select(is_above, high.value, middle)
        return low.value
