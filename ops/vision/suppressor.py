"""How kernels rank boxes and drop those that overlap a better one. `box_arrays.py` does so for references."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ...ir.dtypes import INDEX
from ...ir.loop_builder import Variable, allocate, let, loop, when, while_
from ...ir.scalar import Condition, Dim, Scalar, cast, equal, maximum, minimum, negate, not_equal, select
from ..indexing.sorter import Row, Sorter, sorter_for
from ..rules import working

_LEAST_FOR_VECTORS = 512  # boxes. For fewer, the sorting network does not repay its compiling
_BOXES_AT_ONCE = 128  # that are compared in one loop without a branch, which becomes vector code


class Box(NamedTuple):
    """The two low coordinates, the two high ones, and what else is compared."""

    sides: Sequence[Scalar]
    area: Scalar
    kind: Scalar | None = None  # boxes of different classes leave each other alone


class Overlap(NamedTuple):
    """Intersection over union, in the forms that frameworks differ by."""

    orders_corners: bool = False  # either of two opposite corners may come first
    includes_limit: bool = False  # an overlap that equals the limit is too much
    counts_pixels: bool = False  # both ends of a side belong to the box, so it is longer by 1

    def box(self, coordinates: Sequence[Scalar], kind: Scalar | None = None) -> Box:
        sides = [let(working(each)) for each in coordinates]
        if self.orders_corners:
            sides = [let(pick(sides[axis], sides[axis + 2])) for pick in (minimum, maximum) for axis in range(2)]
        return Box(sides, let(self._length(sides[0], sides[2]) * self._length(sides[1], sides[3])), kind)

    def between(self, one: Box, other: Box) -> Scalar:
        a, b = one.sides, other.sides
        lengths = [let(self._length(maximum(a[at], b[at]), minimum(a[at + 2], b[at + 2]))) for at in range(2)]
        shared = let(lengths[0] * lengths[1])
        return let(select((lengths[0] > 0) & (shared > 0), shared / (one.area + other.area - shared), 0))

    def _length(self, low: Scalar, high: Scalar) -> Scalar:
        return high - low + 1 if self.counts_pixels else high - low


class Ranking:
    """Orders up to `capacity` boxes by falling score. Equal ones keep their order, and NaN is the best."""

    def __init__(self, capacity: Dim, dtype: str) -> None:
        is_long = isinstance(capacity, int) and capacity >= _LEAST_FOR_VECTORS
        self._sorter = (sorter_for if is_long else Sorter)(capacity, dtype)
        self._numbers = allocate((capacity,), INDEX)

    def sort(
        self, score: Row, length: Dim, passes: Callable[[Scalar], Condition] = lambda _: True, most: Dim | None = None
    ) -> Dim:
        """Only the boxes whose scores pass are sorted, and they are often few. Gives how many have a place."""
        passed = Variable(0)
        with loop(length) as number, when(passes(let(working(score(number))))):
            self._numbers[passed.value] = number
            passed.value += 1
        count = let(passed.value)
        wanted = count if most is None else let(minimum(count, most))
        with when(wanted > 0):
            self._sorter.sort(lambda at: score(self._numbers[at]), wanted, ascending=False, length=count)
        return wanted

    def number(self, place: Dim) -> Scalar:
        return let(self._numbers[self._sorter.position(place)])


class Suppressor:
    """The boxes that have been kept. A candidate is compared only with those, until one overlaps it too much."""

    def __init__(self, capacity: Dim, overlap: Overlap, limit: Scalar) -> None:
        self._overlap, self._limit = overlap, limit
        self._kept = allocate((6, capacity), limit.dtype)  # sides, area and class
        self.count = Variable(0)

    def keep(self, box: Box) -> None:
        for row, value in enumerate([*box.sides, box.area, box.kind]):
            if value is not None:
                self._kept[row, self.count.value] = value
        self.count.value += 1

    def suppresses(self, box: Box) -> Scalar:
        hits, done, count = Variable(0, "int32"), Variable(0), let(self.count.value)
        with while_((done.value < count) & equal(hits.value, 0)):
            first = let(done.value)
            done.value = minimum(first + _BOXES_AT_ONCE, count)
            with loop(let(done.value), first) as earlier:
                hits.value |= cast(self._is_too_close(box, earlier), "int32")
        return let(cast(hits.value, "bool"))

    def _is_too_close(self, box: Box, earlier: Dim) -> Condition:
        *sides, area = (let(self._kept[row, earlier]) for row in range(5))
        share = self._overlap.between(box, Box(sides, area))
        is_close = share >= self._limit if self._overlap.includes_limit else share > self._limit
        return is_close if box.kind is None else is_close & equal(box.kind, self._kept[5, earlier])

    @contextmanager
    def survivors(
        self,
        ranking: Ranking,
        candidates: Dim,
        corner: Callable[[Dim, int], Scalar],
        most: Dim,
        is_safe: Callable[[Dim], Condition] = lambda _: False,
    ) -> Iterator[tuple[Dim, Dim]]:
        """Starts afresh, and loops over the first `most`, or all for -1. Gives how many came before, and the number."""
        self.count.value, place = 0, Variable(0)
        with while_((place.value < candidates) & not_equal(self.count.value, most)):
            number = ranking.number(place.value)
            box = self._overlap.box([corner(number, side) for side in range(4)])
            with when(negate(self.suppresses(box)) | is_safe(number)):
                yield let(self.count.value), number
                self.keep(box)
            place.value += 1
