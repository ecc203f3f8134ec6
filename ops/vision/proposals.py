"""The regions that the first stage of Faster R-CNN proposes."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ...ir.dtypes import FLOATS, working_dtype
from ...ir.loop_builder import Operand, Stored, TensorSpec, allocate, grid, let, loop, require, when
from ...ir.operator import Operator
from ...ir.scalar import Dim, Scalar, any_of, cast, choose, const, maximum, minimum, select
from ..images.windows import checked_extents
from ..registry import operator
from ..rules import Array, cast_array, common_dtype, common_shape, require_dtype, require_rank, working
from ..sizes import checked_product, ravel
from .box_arrays import best_first, precise_exps, surviving
from .pieces import precise_exp, table_of, unless_empty, widened_array
from .suppressor import Overlap, Ranking, Suppressor

_OVERLAP = Overlap(counts_pixels=True)
_MAX_ANCHORS = 1024  # at one pixel


@operator(
    relay="vision.proposal(cls_prob, bbox_pred, im_info, scales, ratios, feature_stride, threshold, rpn_pre_nms_top_n, "
    "rpn_post_nms_top_n, rpn_min_size, iou_loss)"
)
class Proposals(Operator):
    """For each image, `rpn_post_nms_top_n` rows of (image, left, top, right, bottom). Too few survivors repeat.

    `im_info` has each image's height, width and scale. A box that is too small is enlarged and ranks last, as does
    one whose anchor is beyond the image. Without any anchors, the boxes are 0s.
    """

    scales: tuple[float, ...] = (4.0, 8.0, 16.0, 32.0)
    ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    feature_stride: int = 16
    threshold: float = 0.7
    rpn_pre_nms_top_n: int = 6000
    rpn_post_nms_top_n: int = 300
    rpn_min_size: int = 16
    iou_loss: bool = False

    @cached_property
    @np.errstate(all="ignore")
    def anchors(self) -> Array:
        """Those of the first pixel, by ratio and then by scale. TVM holds both lists in float32."""
        ratios, scales = (np.array(each, "float32").astype("float64") for each in (self.ratios, self.scales))
        widths = np.floor(np.sqrt(np.floor(self.feature_stride**2 / ratios)) + 0.5)
        sizes = np.stack([widths, np.floor(widths * ratios + 0.5)], 1)[:, None] * scales[:, None]
        centre, halves = (self.feature_stride - 1) / 2, (sizes.reshape(-1, 2) - 1) / 2
        return np.hstack([centre - halves, centre + halves])

    @property
    def _most_ranked(self) -> int | None:
        return self.rpn_pre_nms_top_n if self.rpn_pre_nms_top_n > 0 else None

    def infer(self, scores: Operand, deltas: Operand, info: Operand) -> TensorSpec:
        count = len(self.scales) * len(self.ratios)
        require(0 < count <= _MAX_ANCHORS, "a pixel must have 1 to {} anchors, not {}", _MAX_ANCHORS, count)
        require(all(ratio > 0 for ratio in self.ratios), "the ratios {} must be positive", self.ratios)
        checked_extents("feature_stride", (self.feature_stride,), [1], least=1)
        checked_extents("rpn_post_nms_top_n", (self.rpn_post_nms_top_n,), [1], least=0)
        require_rank(scores, 4, "the scores")
        images, _, *pixels = common_shape(scores.shape, (scores.shape[0], 2 * count, *scores.shape[2:]))
        common_shape(deltas.shape, (images, 4 * count, *pixels))
        common_shape(info.shape, (images, 3))
        require_dtype(scores, FLOATS)
        return TensorSpec((checked_product([images, self.rpn_post_nms_top_n]), 5), common_dtype(scores, deltas, info))

    def reference(self, cls_prob: Array, bbox_pred: Array, im_info: Array) -> Array:
        rows = np.zeros((len(cls_prob), self.rpn_post_nms_top_n, 5), working_dtype(cls_prob.dtype.name))
        rows[..., 0] = np.arange(len(rows))[:, None]
        for image in range(len(rows)) if cls_prob.size else ():
            boxes, scores = self._candidate_arrays(*(widened_array(x[image]) for x in (cls_prob, bbox_pred, im_info)))
            kept = surviving(_OVERLAP, boxes, best_first(scores)[: self._most_ranked], self.threshold, rows.shape[1])
            rows[image, :, 1:] = boxes[np.resize(kept, rows.shape[1])]
        return rows.reshape(-1, 5).astype(cls_prob.dtype)

    def _candidate_arrays(self, scores: Array, deltas: Array, info: Array) -> tuple[Array, Array]:
        count, dtype, extent = len(self.anchors), scores.dtype, info[1::-1]
        pixels = np.stack(np.meshgrid(*map(np.arange, scores.shape[:0:-1])), -1)[:, :, None]  # x and y
        boxes = self.anchors.astype(dtype) + np.tile(pixels * self.feature_stride, 2).astype(dtype)
        deltas = deltas.transpose(1, 2, 0).reshape(boxes.shape)
        if self.iou_loss:
            boxes = boxes + deltas
        else:
            sizes = boxes[..., 2:] - boxes[..., :2] + 1
            centres = deltas[..., :2] * sizes + (boxes[..., :2] + (sizes - 1) / 2)
            halves = (precise_exps(deltas[..., 2:]) * sizes - 1) / 2
            boxes = np.concatenate([centres - halves, centres + halves], -1)
        boxes, least = np.maximum(np.minimum(boxes, np.tile(extent - 1, 2)), 0), info[2] * dtype.type(self.rpn_min_size)
        is_small = (boxes[..., 2:] - boxes[..., :2] + 1 < least).any(-1)
        is_beyond = (pixels >= cast_array(extent / dtype.type(self.feature_stride), "int64")).any(-1)
        boxes[is_small] += np.array([-1, -1, 1, 1], dtype) * (least / 2)
        return boxes.reshape(-1, 4), np.where(is_small | is_beyond, -1, scores[count:].transpose(1, 2, 0)).ravel()

    def compute(self, out: Stored, scores: Operand, deltas: Operand, info: Operand) -> None:
        wide, most, places = working_dtype(out.dtype), self.rpn_post_nms_top_n, (*scores.shape[2:], len(self.anchors))
        count, anchors = unless_empty(scores, places[0] * places[1] * places[2]), table_of(self.anchors.tolist(), wide)
        candidates, ranking = allocate((count, 5), wide), Ranking(count, wide)
        kept = Suppressor(let(minimum(count, most)), _OVERLAP, const(self.threshold, wide))
        with loop(scores.shape[0]) as image:
            with grid(places) as place:
                for column, value in enumerate(self._candidate(scores, deltas, info, anchors, image, *place)):
                    candidates[ravel(place, places), column] = value
            ranked, first = ranking.sort(lambda at: candidates[at, 4], count, most=self._most_ranked), let(image * most)
            with kept.survivors(ranking, ranked, lambda *at: candidates[at], most) as (row, number):
                for side in range(4):
                    out[first + row, 1 + side] = cast(candidates[number, side], out.dtype)
            found = let(kept.count.value)
            with loop(most) as row:
                out[first + row, 0] = cast(cast(image, wide), out.dtype)
                with when(row >= found), loop(5, 1) as column:
                    out[first + row, column] = choose(found > 0, out[first + row - found, column], 0)

    def _candidate(
        self,
        scores: Operand,
        deltas: Operand,
        info: Operand,
        anchors: Stored,
        image: Dim,
        row: Dim,
        column: Dim,
        kind: Dim,
    ) -> list[Scalar]:
        """The sides of one anchor's box, and its score."""
        ends, is_beyond, least = [], [], let(working(info[image, 2]) * self.rpn_min_size)
        for axis, pixel in enumerate((column, row)):
            origin, extent = let(cast(pixel * self.feature_stride, anchors.dtype)), let(working(info[image, 1 - axis]))
            sides = [let(anchors[kind, side] + origin) for side in (axis, axis + 2)]
            steps = [let(working(deltas[image, kind * 4 + side, row, column])) for side in (axis, axis + 2)]
            ends.append([let(maximum(minimum(end, extent - 1), 0)) for end in self._moved(*sides, *steps)])
            is_beyond.append(pixel >= cast(extent / self.feature_stride, "int64"))
        is_small = let(any_of(high - low + 1 < least for low, high in ends))
        box = [
            select(is_small, pair[end] + least / 2 * sign, pair[end])
            for end, sign in enumerate((-1, 1))
            for pair in ends
        ]
        score = working(scores[image, len(self.anchors) + kind, row, column])
        return [*box, select(is_small | any_of(is_beyond), -1, score)]

    def _moved(self, low: Scalar, high: Scalar, first: Scalar, second: Scalar) -> tuple[Scalar, Scalar]:
        if self.iou_loss:
            return low + first, high + second
        size = let(high - low + 1)
        centre, half = let(first * size + (low + (size - 1) / 2)), let((precise_exp(second) * size - 1) / 2)
        return centre - half, centre + half
