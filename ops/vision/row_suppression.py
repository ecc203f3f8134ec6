"""Suppression among detections that are rows of a class, a score and a box. A row that is dropped becomes -1s."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from ...ir.dtypes import INDEX, INTEGERS, working_dtype
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, let, loop, require, when, while_
from ...ir.scalar import Condition, Dim, Scalar, cast, clamp, const, equal, negate, not_equal, select
from ..application import tensors_of
from ..registry import operator
from ..rules import Array, cast_array, common_shape, require_dtype, working
from .box_arrays import best_first, overlaps, precise_exps, surviving
from .pieces import fill, number_in, precise_exp, require_numbers, unless_empty, widened_array
from .suppressor import Box, Overlap, Ranking, Suppressor
from .valid_rows import OnRows

_OVERLAP = Overlap(orders_corners=True, includes_limit=True)


class _Suppression(OnRows):
    """What both languages' `non_max_suppression` share. A row's place is its rank by score."""

    force_suppress: bool = False
    top_k: int = -1
    coord_start: int = 2
    return_indices: bool = True
    invalid_to_bottom: bool = False
    is_relays: ClassVar[bool]  # which the docstring of `Suppress` describes

    @property
    def gives_rows(self) -> bool:
        return not self.return_indices

    @property
    def tells_classes_apart(self) -> bool:
        return self.id_index >= 0 and not self.force_suppress

    @property
    def packs_by(self) -> int | None:
        """The column in which a row must not be negative, if the rows of the result are moved together."""
        is_packed = self.invalid_to_bottom and not self.return_indices
        return (0 if self.is_relays else self.score_index) if is_packed else None

    def result_specs(self, data: Operand, counts: Operand, indices: Operand, integers: tuple[str, ...]) -> Any:
        self.require_rows(data)
        fits = self.coord_start >= 0 and data.shape[2] - 4 >= self.coord_start
        require(fits, "coord_start is {}, but a row has {} columns", self.coord_start, data.shape[2])
        common_shape(counts.shape, data.shape[:1])
        require_dtype(counts, integers)
        if self.return_indices or not self.is_relays:
            common_shape(indices.shape, data.shape[:2])
            require_dtype(indices, integers)
        rows = TensorSpec(data.shape, data.dtype)
        numbers = TensorSpec(data.shape[:2], "int32"), TensorSpec((data.shape[0], 1), "int32")
        return rows if not self.return_indices else (rows, *numbers) if self.gives_rows else numbers

    # The reference

    def result_arrays(self, data: Array, counts: Array, indices: Array, limit: Any, most: int) -> Any:
        rows, numbers = np.full_like(data, -1), np.full(data.shape[:2], -1, "int32")
        found = np.zeros((len(data), 1), "int32")
        for image in range(len(data)) if data.size else ():
            valid = widened_array(data[image, : max(cast_array(counts, INDEX)[image], 0)]).copy()
            places, chosen = self.chosen_arrays(valid, np.asarray(limit).astype(valid.dtype).reshape(()), most)
            if self.packs_by is not None:
                places = np.arange(len(chosen := chosen[valid[chosen, self.packs_by] >= 0]))
            rows[image, places] = valid[chosen]
            if self.return_indices:
                named = indices[image, chosen].astype("int32")
                named = named[named >= 0] if self.is_relays else named
                numbers[image, : len(named)], found[image] = named, len(named)
        return rows if not self.return_indices else (rows, numbers, found) if self.gives_rows else (numbers, found)

    def ranked_array(self, rows: Array) -> Array:
        return best_first(rows[:, self.score_index])[: self.top_k if self.top_k > 0 else None]

    def chosen_arrays(self, rows: Array, limit: Array, most: int) -> tuple[Array, Array]:
        """The places of the rows that stay, and their numbers."""
        if self.is_relays and not limit > 0:
            return np.arange(len(rows)), np.arange(len(rows))
        ranked = rows[order := self.ranked_array(rows)]
        kinds, is_scored = ranked[:, self.id_index], ranked[:, self.score_index] > 0

        def rivals(best: Any, later: Array) -> Any:
            is_harmless = self.is_relays and self.id_index >= 0 and not kinds[best] >= 0
            return not is_harmless and (not self.tells_classes_apart or kinds[later] == kinds[best])

        places = surviving(
            _OVERLAP, ranked[:, self.coord_start :][:, :4], np.flatnonzero(is_scored), limit, most, rivals
        )
        if self.is_relays:
            end = places.max(initial=0) if len(places) == most else len(ranked)
            places = np.union1d(places, np.flatnonzero(~is_scored[:end]))
        return places, order[places]

    # The kernel

    def write_results(
        self, out: Any, data: Operand, counts: Operand, indices: Operand, limit: Scalar, most: Dim
    ) -> None:
        capacity, is_on = unless_empty(data, data.shape[1]), not self.is_relays or let(limit > 0)
        ranking = Ranking(capacity, limit.dtype)
        choose = self.chooser(capacity, limit, let(select(is_on, most, -1)), is_on)
        for result in tensors_of(out):
            fill(result, -1)
        with loop(data.shape[0] if self.return_indices else unless_empty(data, data.shape[0])) as image:
            rows = _Rows(self, tensors_of(out), data, indices, image)
            valid = let(clamp(cast(counts[image], INDEX), 0, capacity))
            best = let(select(is_on, self.top_k, valid)) if self.top_k > 0 else None
            # If it is off, equal scores leave the rows in their order.
            ranked = ranking.sort(lambda row: select(is_on, rows.score(row), const(0, limit.dtype)), valid, most=best)
            choose(rows, ranking, ranked)
            rows.finish()

    def chooser(self, capacity: Dim, limit: Scalar, most: Dim, is_on: Condition) -> Any:
        """Allocates, and gives the function that writes the loop over the ranked rows of an image."""
        kept = Suppressor(capacity, _OVERLAP, limit)

        def choose(rows: _Rows, ranking: Ranking, candidates: Dim) -> None:
            kept.count.value, place, found = 0, Variable(0), Variable(0)
            with while_((place.value < candidates) & not_equal(found.value, most)):
                row = ranking.number(place.value)
                competes = let((rows.score(row) > 0) & is_on)
                stays = Variable(negate(competes) & self.is_relays)
                with when(competes), when(negate(kept.suppresses(box := rows.box(row)))):
                    stays.value, found.value = True, found.value + 1
                    with when(not self.is_relays or self.id_index < 0 or rows.entry(row, self.id_index) >= 0):
                        kept.keep(box)
                with when(stays.value):
                    rows.give(let(place.value), row, rows.score(row))
                place.value += 1

        return choose


class _Rows:
    """Those of one image in a kernel: reads them, and writes the results."""

    def __init__(self, how: _Suppression, out: tuple[Stored, ...], data: Operand, indices: Operand, image: Dim) -> None:
        self._how, self._out, self._data, self._indices, self._image = how, out, data, indices, image
        self._given = Variable(0)

    def entry(self, row: Dim, column: int) -> Scalar:
        return working(self._data[self._image, row, column])

    def score(self, row: Dim) -> Scalar:
        return self.entry(row, self._how.score_index)

    def box(self, row: Dim) -> Box:
        kind = let(self.entry(row, self._how.id_index)) if self._how.tells_classes_apart else None
        return _OVERLAP.box([self.entry(row, self._how.coord_start + side) for side in range(4)], kind)

    def give(self, place: Dim, row: Dim, score: Scalar) -> None:
        how, column = self._how, self._how.packs_by
        if column is not None:
            with when((score if column == how.score_index else self.entry(row, column)) >= 0):
                self._copy(let(self._given.value), row, score)
                self._given.value += 1
        elif how.gives_rows:
            self._copy(place, row, score)
        if how.return_indices:
            number = let(cast(self._indices[self._image, row], "int32"))
            with when(not how.is_relays or number >= 0):
                self._out[-2][self._image, self._given.value] = number
                self._given.value += 1

    def _copy(self, place: Dim, row: Dim, score: Scalar) -> None:
        with loop(self._data.shape[2]) as column:
            self._out[0][self._image, place, column] = self._data[self._image, row, column]
        self._out[0][self._image, place, self._how.score_index] = cast(score, self._data.dtype)

    def finish(self) -> None:
        if self._how.return_indices:
            self._out[-1][self._image, 0] = cast(self._given.value, "int32")


@operator(relay="vision.non_max_suppression")
class Suppress(_Suppression):
    """Sorts the first `valid_count` rows by score, and turns those that overlap a better one too much into -1s.

    `return_indices` gives the survivors' entries of `indices`, but for negative ones, and their count. A count beyond
    the rows means all, and a negative `max_output_size` no limit. As in TVM: an overlap that equals `iou_threshold`
    suppresses; unless that is positive the rows stay as they are; a row whose score is not positive stays and is not
    counted; one of a negative class suppresses none; and `invalid_to_bottom` drops the rows whose first entry is
    negative.
    """

    is_relays = True

    def infer(self, data: Operand, counts: Operand, indices: Operand, most: Operand, limit: Operand) -> Any:
        require_numbers(max_output_size=most, iou_threshold=limit)
        return self.result_specs(data, counts, indices, INTEGERS)

    def reference(
        self, data: Array, valid_count: Array, indices: Array, max_output_size: Array, iou_threshold: Array
    ) -> Any:
        return self.result_arrays(data, valid_count, indices, iou_threshold, cast_array(max_output_size, INDEX).item())

    def compute(
        self, out: Any, data: Operand, counts: Operand, indices: Operand, most: Operand, limit: Operand
    ) -> None:
        numbers = number_in(limit, working_dtype(data.dtype)), number_in(most, INDEX)
        self.write_results(out, data, counts, indices, *numbers)


@operator(
    relax="vision.non_max_suppression(data, valid_count, indices, max_output_size=-1, iou_threshold=0.5, "
    "force_suppress=False, top_k=-1, coord_start=2, score_index=1, id_index=0, return_indices=True, "
    "invalid_to_bottom=False, soft_nms_sigma=0.0, score_threshold=0.0)"
)
class RelaxSuppress(_Suppression):
    """Sorts the first `valid_count` rows by score. Those that overlap a better one too much become -1s.

    So do those whose score is not positive. A count beyond the rows means all. `return_indices` gives the survivors'
    entries of `indices`, and their count.
    With `soft_nms_sigma`, a smaller overlap lowers the score by `exp(-overlap² / (2 * sigma))`, a row needs more than
    `score_threshold`, the survivors come first, and they are given before the indices too.
    """

    is_relays = False
    max_output_size: int = -1
    iou_threshold: float = 0.5
    soft_nms_sigma: float = 0.0
    score_threshold: float = 0.0

    @property
    def gives_rows(self) -> bool:
        return not self.return_indices or self.soft_nms_sigma > 0

    def infer(self, data: Operand, counts: Operand, indices: Operand) -> Any:
        return self.result_specs(data, counts, indices, ("int32",))

    def reference(self, data: Array, valid_count: Array, indices: Array) -> Any:
        return self.result_arrays(data, valid_count, indices, self.iou_threshold, self.max_output_size or -1)

    def compute(self, out: Any, data: Operand, counts: Operand, indices: Operand) -> None:
        limit = const(self.iou_threshold, working_dtype(data.dtype))
        self.write_results(out, data, counts, indices, limit, self.max_output_size or -1)

    def chosen_arrays(self, rows: Array, limit: Array, most: int) -> tuple[Array, Array]:
        """It lowers the scores in `rows`."""
        if not self.soft_nms_sigma > 0:
            return super().chosen_arrays(rows, limit, most)
        order, scores, boxes = self.ranked_array(rows), rows[:, self.score_index], rows[:, self.coord_start :][:, :4]
        least, slope, found = rows.dtype.type(self.score_threshold), rows.dtype.type(-0.5 / self.soft_nms_sigma), 0
        while found != most and (alive := scores[order[found:]] > least).any():
            best = found + np.where(alive, scores[order[found:]], -np.inf).argmax()
            order[[found, best]] = order[[best, found]]
            winner, later, found = order[found], order[found + 1 :], found + 1
            later = later[scores[later] > least]
            later = (
                later[rows[later, self.id_index] == rows[winner, self.id_index]] if self.tells_classes_apart else later
            )
            shares = overlaps(_OVERLAP, boxes[later], boxes[winner])
            scores[later] = np.where(shares >= limit, -np.inf, scores[later] * precise_exps(slope * shares * shares))
        return np.arange(found), order[:found]

    def chooser(self, capacity: Dim, limit: Scalar, most: Dim, is_on: Condition) -> Any:
        if not self.soft_nms_sigma > 0:
            return super().chooser(capacity, limit, most, is_on)
        return _Softly(self, capacity, limit, most).choose


class _Softly:
    """Scores change, so each round looks for the best row that is left, and swaps it to the front."""

    def __init__(self, how: RelaxSuppress, capacity: Dim, limit: Scalar, most: Dim) -> None:
        self._limit, self._most = limit, most
        self._least, self._slope = const(how.score_threshold, limit.dtype), -0.5 / how.soft_nms_sigma
        self._order, self._scores = allocate((capacity,), INDEX), allocate((capacity,), limit.dtype)

    def choose(self, rows: _Rows, ranking: Ranking, candidates: Dim) -> None:
        with loop(candidates) as place:
            self._order[place] = ranking.number(place)
            self._scores[place] = rows.score(self._order[place])
        found, best = Variable(0), Variable(0)
        with while_((best.value >= 0) & not_equal(found.value, self._most)):
            front, top = let(found.value), Variable(self._least)
            best.value = -1
            with loop(candidates, front) as place, when(self._scores[place] > top.value):
                best.value, top.value = place, self._scores[place]
            with when(best.value >= 0):
                row = let(self._order[best.value])
                self._order[best.value], self._scores[best.value] = self._order[front], self._scores[front]
                rows.give(front, row, let(top.value))
                self._lower_scores(rows, rows.box(row), front + 1, candidates)
                found.value += 1

    def _lower_scores(self, rows: _Rows, winner: Box, start: Dim, stop: Dim) -> None:
        with loop(stop, start) as place, when(self._scores[place] > self._least):
            box = rows.box(let(self._order[place]))
            with when(winner.kind is None or box.kind is None or equal(winner.kind, box.kind)):
                share = _OVERLAP.between(winner, box)
                lowered = self._scores[place] * precise_exp(self._slope * share * share)
                self._scores[place] = select(share >= self._limit, -np.inf, lowered)
