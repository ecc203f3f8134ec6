"""Suppression among boxes that have a score for every class. Each class is treated on its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Literal

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, working_dtype
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, let, loop, require, when
from ...ir.operator import Operator
from ...ir.scalar import Dim, Scalar, cast, const, maximum, minimum, select
from ..registry import operator
from ..rules import Array, Sizes, cast_array, common_dtype, common_shape, require_dtype, require_rank, working
from ..shapes.shape_values import sizes_of
from .box_arrays import best_first, surviving
from .pieces import fill, number_in, require_numbers, unless_empty, widened_array
from .suppressor import Overlap, Ranking, Suppressor

_OF_TVM = Overlap(orders_corners=True, includes_limit=True)


def _checked_sizes(boxes: Operand, scores: Operand, box_axis: int) -> tuple[Dim, Dim, Dim]:
    """How many images, classes and boxes there are."""
    require_rank(scores, 3, "the scores")
    images, count, _ = common_shape(boxes.shape, (scores.shape[0], scores.shape[box_axis], 4))
    require_dtype(boxes, FLOATS)
    common_dtype(boxes, scores)
    return images, scores.shape[3 - box_axis], count


@operator(relax="onnx.suppress_boxes(boxes, scores, most, max_overlap, score_threshold=None)")
class SuppressBoxes(Operator):
    """For each image and class, the numbers of the `most` best boxes that overlap no better one too much, then -1s.

    A box is its two low coordinates and then its two high ones. Overlap is intersection over union.
    """

    def infer(
        self, boxes: Operand, scores: Operand, most: tuple[Operand, ...], max_overlap: Operand, *threshold: Operand
    ) -> TensorSpec:
        images, classes, _ = _checked_sizes(boxes, scores, 2)
        common_dtype(boxes, max_overlap, *threshold)
        for bound in (max_overlap, *threshold):
            require_numbers(**{"a threshold": bound})
        require(len(most) == 1, "`most` must be one size, not {}", len(most))
        require((count := sizes_of(most)[0]) >= 0, "it cannot keep {} boxes", count)
        return TensorSpec((images, classes, count), INDEX)

    def reference(
        self, boxes: Array, scores: Array, most: Sizes, max_overlap: Array, score_threshold: Array | None = None
    ) -> Array:
        kept = np.full((*scores.shape[:2], int(most[0])), -1, INDEX)
        for image, kind in np.ndindex(scores.shape[:2]) if kept.size else ():
            order = best_first(row := scores[image, kind])
            order = order if score_threshold is None else order[row[order] > score_threshold.item()]
            found = surviving(Overlap(), boxes[image], order, np.maximum(max_overlap, 0), int(most[0]))
            kept[image, kind, : len(found)] = found
        return kept

    def compute(
        self, out: Stored, boxes: Operand, scores: Operand, most: Any, max_overlap: Operand, *threshold: Operand
    ) -> None:
        wide, count = working_dtype(boxes.dtype), unless_empty(scores, scores.shape[2])
        ranking, least = Ranking(count, scores.dtype), [number_in(bound, wide) for bound in threshold]
        kept = Suppressor(count, Overlap(), let(maximum(number_in(max_overlap, wide), 0)))
        fill(out, -1)
        with when(out.size > 0), grid(out.shape[:2]) as (image, kind):
            passed = ranking.sort(lambda box: scores[image, kind, box], count, lambda s: not least or s > least[0])
            with kept.survivors(ranking, passed, lambda *at: boxes[image, *at], out.shape[2]) as (place, number):
                out[image, kind, place] = number


class _AllClasses(Operator):
    output_format: Literal["onnx", "tensorflow"] = "onnx"
    most_if_not_positive: ClassVar[int]

    def infer(self, boxes: Operand, scores: Operand, most: Operand, iou: Operand, least: Operand) -> Any:
        images, classes, count = _checked_sizes(boxes, scores, 2)
        require_numbers(max_output_boxes_per_class=most, iou_threshold=iou, score_threshold=least)
        if self.output_format == "onnx":
            return TensorSpec((let(images * classes * count), 3), INDEX), TensorSpec((1,), INDEX)
        rows = images, let(classes * count)
        return TensorSpec((*rows, 2), INDEX), TensorSpec(rows, "float32"), TensorSpec((images,), INDEX)

    def reference(
        self,
        boxes: Array,
        scores: Array,
        max_output_boxes_per_class: Array,
        iou_threshold: Array,
        score_threshold: Array,
    ) -> tuple[Array, ...]:
        scores, most = widened_array(scores), cast_array(max_output_boxes_per_class, INDEX).item()
        limit, least = (each.astype(scores.dtype).reshape(()) for each in (iou_threshold, score_threshold))
        found = self._found_arrays(boxes, scores, most if most > 0 else self.most_if_not_positive, limit, least)
        if self.output_format == "onnx":
            return np.pad(found, [(0, scores.size - len(found)), (0, 0)]), np.array([len(found)], INDEX)
        shape = len(scores), scores.shape[1] * scores.shape[2]
        places, best, counts = np.zeros((*shape, 2), INDEX), np.zeros(shape, "float32"), np.zeros(shape[0], INDEX)
        for image, kind, box in found:
            places[image, counts[image]], best[image, counts[image]] = (kind, box), scores[image, kind, box]
            counts[image] += 1
        return places, best, counts

    def _found_arrays(self, boxes: Array, scores: Array, most: int, limit: Array, least: Array) -> Array:
        found = []
        for image, kind in np.ndindex(scores.shape[:2]) if scores.size and limit > 0 else ():
            order = best_first(row := scores[image, kind])
            order = order[(row[order] > least) & (row[order] > -1)]
            kept = surviving(_OF_TVM, boxes[image], order, limit, most, lambda _, later, row=row: row[later] > 0)
            found += [(image, kind, box) for box in kept]
        return np.array(found, INDEX).reshape(-1, 3)

    def compute(self, out: tuple[Stored, ...], boxes: Operand, scores: Operand, *numbers: Operand) -> None:
        for result in out:
            fill(result, 0)
        places, counts = out[0], out[-1]
        with self._found(boxes, scores, *numbers) as found:
            is_flat = self.output_format == "onnx"
            counter = 0 if is_flat else found[0]
            row = (let(counts[counter]),) if is_flat else (counter, let(counts[counter]))
            for column, value in enumerate(found if is_flat else found[1:]):
                places[*row, column] = value
            if not is_flat:
                out[1][row] = cast(scores[found], "float32")
            counts[counter] += 1

    @contextmanager
    def _found(self, boxes: Operand, scores: Operand, *numbers: Operand) -> Iterator[tuple[Dim, Dim, Dim]]:
        """Loops over the image, the class and the box of each."""
        wide, count = working_dtype(boxes.dtype), unless_empty(scores, scores.shape[2])
        asked, limit, least = map(number_in, numbers, (INDEX, wide, wide))
        most = let(select(asked > 0, asked, self.most_if_not_positive))
        ranking, kept = Ranking(count, scores.dtype), Suppressor(count, _OF_TVM, limit)
        with when((count > 0) & (limit > 0)), grid(scores.shape[:2]) as (image, kind):

            def score(box: Dim) -> Scalar:
                return working(scores[image, kind, box])

            passed = ranking.sort(score, count, lambda each: (each > least) & (each > -1))
            with kept.survivors(ranking, passed, lambda *at: boxes[image, *at], most, lambda n: score(n) <= 0) as at:
                yield image, kind, at[1]


@operator(relay="vision.all_class_non_max_suppression")
class SuppressAllClasses(_AllClasses):
    """Gives rows of (image, class, box) and their count. "tensorflow" gives (class, box), scores and counts by image.

    The rows after those are 0. A limit per class that is not positive is none. As in TVM, an overlap that equals
    `iou_threshold` suppresses, and nothing is found unless that is positive; a box whose score is not positive is
    never suppressed, and one of -1 or less never found.
    """

    most_if_not_positive = -1


@operator(
    relax="vision.all_class_non_max_suppression(boxes, scores, max_output_boxes_per_class, iou_threshold, "
    "score_threshold, output_format='onnx')"
)
class RelaxSuppressAllClasses(_AllClasses):
    """As Relay's, but a limit per class that is not positive finds nothing.

    The result has the shape of its type, with rows of 0 after those found, where TVM's build cuts it to their count.
    The limit also holds if it is no constant, which TVM ignores.
    """

    most_if_not_positive = 0


@operator(relay="vision.regular_non_max_suppression")
class SuppressAndMerge(Operator):
    """TFLite's: the boxes, classes, scores and count of the best `max_detections` survivors of all classes, then 0s.

    The scores are (images, boxes, classes), of which the last `num_classes` count. One that equals `score_threshold`
    passes, and so does an overlap that equals `iou_threshold`.
    """

    max_detections_per_class: int
    max_detections: int
    num_classes: int
    iou_threshold: float
    score_threshold: float

    @property
    def _most_of_a_class(self) -> int:
        return max(min(self.max_detections_per_class, self.max_detections), 0)

    def infer(self, boxes: Operand, scores: Operand) -> tuple[TensorSpec, ...]:
        images, classes, _ = _checked_sizes(boxes, scores, 1)
        fits = self.num_classes >= 0 and classes >= self.num_classes
        require(fits, "num_classes is {}, but the scores have the shape {}", self.num_classes, scores.shape)
        rows = TensorSpec((images, self.max_detections), "float32")
        return TensorSpec((*rows.shape, 4), "float32"), rows, rows, TensorSpec((images,), "int32")

    def reference(self, boxes: Array, scores: Array) -> tuple[Array, ...]:
        rows, counts = np.zeros((len(boxes), self.max_detections, 6), "float32"), np.zeros(len(boxes), "int32")
        for image in range(len(boxes)) if scores.size else ():
            table, found = widened_array(scores[image, :, scores.shape[2] - self.num_classes :]), []
            for kind, column in enumerate(table.T):
                order = best_first(column)
                order = order[column[order] >= table.dtype.type(self.score_threshold)]
                kept = surviving(Overlap(), boxes[image], order, self.iou_threshold, self._most_of_a_class)
                found += [(box, kind) for box in kept]
            numbers, kinds = np.array(found, INDEX).reshape(-1, 2).T
            best = best_first(table[numbers, kinds])[: self.max_detections]
            numbers, kinds, counts[image] = numbers[best], kinds[best], len(best)
            rows[image, : len(best)] = np.c_[widened_array(boxes[image, numbers]), kinds, table[numbers, kinds]]
        return rows[..., :4], rows[..., 4], rows[..., 5], counts

    def compute(self, out: tuple[Stored, ...], boxes: Operand, scores: Operand) -> None:
        wide, count = working_dtype(boxes.dtype), unless_empty(scores, scores.shape[1])
        room, least = let(self.num_classes * minimum(count, self._most_of_a_class)), const(self.score_threshold, wide)
        ranking, found = Ranking(let(maximum(count, room)), wide), allocate((room, 2), INDEX)
        kept, background = (
            Suppressor(count, Overlap(), const(self.iou_threshold, wide)),
            scores.shape[2] - self.num_classes,
        )
        for result in out:
            fill(result, 0)
        with when(count > 0), loop(scores.shape[0]) as image:

            def score(box: Dim, kind: Dim) -> Scalar:
                return working(scores[image, box, background + kind])

            total = Variable(0)
            with loop(self.num_classes) as kind:
                passed = ranking.sort(lambda box: score(box, kind), count, lambda each: each >= least)
                with kept.survivors(ranking, passed, lambda *at: boxes[image, *at], self._most_of_a_class) as (_, box):
                    found[total.value, 0], found[total.value, 1] = box, kind
                    total.value += 1
            best = ranking.sort(
                lambda at: score(found[at, 0], found[at, 1]), let(total.value), most=self.max_detections
            )
            out[3][image] = cast(best, "int32")
            with loop(best) as place:
                box, kind = (let(found[ranking.number(place), column]) for column in range(2))
                for side in range(4):
                    out[0][image, place, side] = cast(boxes[image, box, side], "float32")
                out[1][image, place], out[2][image, place] = cast(kind, "float32"), cast(score(box, kind), "float32")
