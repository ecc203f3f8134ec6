"""The anchors of single-shot detectors, and the boxes that a network's offsets make of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.dtypes import FLOATS, working_dtype
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, let, loop, require, when
from ...ir.operator import Operator
from ...ir.scalar import Dim, Scalar, cast, clamp, equal, maximum, primitive, select
from ..derivatives import is_flat
from ..registry import operator
from ..rules import Array, common_dtype, common_shape, require_dtype, require_rank, working
from ..sizes import checked_product
from .box_arrays import precise_exps
from .pieces import fill, precise_exp, table_of, unless_empty, widened_array

Floats = tuple[float, ...]


def _require_length(name: str, values: Floats, length: int) -> None:
    require(len(values) == length, "{} must have {} entries, not {}", name, length, len(values))


@operator(relay="vision.multibox_prior(data, sizes=..., ratios=..., steps=..., offsets=..., clip=False)")
class Anchors(Operator):
    """(left, top, right, bottom) for each pixel of NCHW data: every size, then the first size at each further ratio.

    `steps` and `offsets` are down and then across. A step that is not positive is one pixel of an image of size 1.
    """

    sizes: Floats = (1.0,)
    ratios: Floats = (1.0,)
    steps: Floats = (-1.0, -1.0)
    offsets: Floats = (0.5, 0.5)
    clip: bool = False
    pullback = is_flat

    def infer(self, x: Operand) -> TensorSpec:
        require_rank(x, 4, "the data")
        require_dtype(x, FLOATS)
        require(bool(self.sizes and self.ratios), "it needs at least one size and one ratio")
        require(all(ratio > 0 for ratio in self.ratios), "the ratios {} must be positive", self.ratios)
        _require_length("steps", self.steps, 2)
        _require_length("offsets", self.offsets, 2)
        return TensorSpec((1, checked_product([*x.shape[2:], len(self.sizes) + len(self.ratios) - 1]), 4), x.dtype)

    def reference(self, data: Array) -> Array:
        height, width = data.shape[2:]
        if not height * width:
            return np.zeros((1, 0, 4), data.dtype)
        axes = zip((height, width), self.steps, self.offsets, strict=True)
        down, across = ((np.arange(size) + offset) * (step if step > 0 else 1 / size) for size, step, offset in axes)
        centres = np.stack(np.meshgrid(across, down), -1)[:, :, None]
        sizes = np.array(self.sizes + self.sizes[:1] * (len(self.ratios) - 1))
        roots = np.sqrt((1,) * len(self.sizes) + self.ratios[1:])
        halves = np.stack([sizes * roots / 2 * (height / width), sizes / roots / 2], -1)
        boxes = np.concatenate([centres - halves, centres + halves], -1).reshape(1, -1, 4)
        return (boxes.clip(0, 1) if self.clip else boxes).astype(data.dtype)

    def compute(self, out: Stored, x: Operand) -> None:
        shapes = [(size, 1.0) for size in self.sizes] + [(self.sizes[0], ratio**0.5) for ratio in self.ratios[1:]]
        halves = table_of([[size * root / 2, size / root / 2] for size, root in shapes], "float64")
        sizes = [let(cast(size, "float64")) for size in x.shape[2:]]
        with grid((*x.shape[2:], len(shapes))) as (row, column, kind):
            down, across = (
                let((cast(index, "float64") + offset) * (step if step > 0 else 1 / size))
                for index, offset, step, size in zip((row, column), self.offsets, self.steps, sizes, strict=True)
            )
            wide, high = let(halves[kind, 0] * (sizes[0] / sizes[1])), let(halves[kind, 1])
            number = let((row * x.shape[3] + column) * len(shapes) + kind)
            for side, value in enumerate((across - wide, down - high, across + wide, down + high)):
                out[0, number, side] = cast(clamp(value, 0, 1) if self.clip else value, out.dtype)


class _Decoding(Operator):
    """The scores are (images, classes, anchors), and an anchor's offsets are x, y, and the logarithms of two scales."""

    clip: bool
    threshold: float
    variances: Floats
    keep_background: bool

    def checked_sizes(self, scores: Operand, offsets: Operand, anchors: Operand) -> tuple[Dim, Dim]:
        """How many images and anchors there are."""
        _require_length("variances", self.variances, 4)
        require_rank(scores, 3, "the scores")
        images, _, count = scores.shape
        common_shape(offsets.shape, (images, count * 4))
        common_shape(anchors.shape, (1, count, 4))
        require_dtype(scores, FLOATS)
        common_dtype(scores, offsets, anchors)
        return images, count

    def box_arrays(self, offsets: Array, anchors: Array) -> Array:
        lows, highs = np.split(anchors := widened_array(anchors), 2, 2)
        steps = widened_array(offsets).reshape(len(offsets), *anchors.shape[1:]) * np.array(self.variances, lows.dtype)
        centres = steps[..., :2] * (highs - lows) + (lows + highs) / 2
        halves = precise_exps(steps[..., 2:]) * (highs - lows) / 2
        boxes = np.concatenate([centres - halves, centres + halves], 2)
        return boxes.clip(0, 1) if self.clip else boxes

    def box(self, offsets: Operand, anchors: Operand, image: Dim, number: Dim) -> Sequence[Scalar]:
        """Left, top, right and bottom."""
        ends = []
        for axis in range(2):
            low, high = (let(working(anchors[0, number, side])) for side in (axis, axis + 2))
            shift, growth = (working(offsets[image, number * 4 + at]) * self.variances[at] for at in (axis, axis + 2))
            centre, half = let(shift * (high - low) + (low + high) / 2), let(precise_exp(growth) * (high - low) / 2)
            ends.append((centre - half, centre + half))
        sides = [ends[axis][end] for end in range(2) for axis in range(2)]
        return [cast(clamp(let(side), 0, 1) if self.clip else side, offsets.dtype) for side in sides]


@operator(relay="vision.multibox_transform_loc")
class DecodeDetections(_Decoding):
    """Gives rows of (class, score, left, top, right, bottom) and their count, for each image. The other rows are -1s.

    An anchor gets its best class but for class 0, the background, less 1. It is dropped if that scores under
    `threshold`. With `keep_background` all classes compete under their own numbers, and such an anchor is class 0.
    """

    clip: bool = True
    threshold: float = 0.01
    variances: Floats = (0.1, 0.1, 0.2, 0.2)
    keep_background: bool = False

    def infer(self, scores: Operand, offsets: Operand, anchors: Operand) -> tuple[TensorSpec, TensorSpec]:
        images, count = self.checked_sizes(scores, offsets, anchors)
        return TensorSpec((images, count, 6), scores.dtype), TensorSpec((images,), "int32")

    def reference(self, cls_prob: Array, loc_pred: Array, anchor: Array) -> tuple[Array, Array]:
        first = int(not self.keep_background)
        scores = np.pad(np.fmax(widened_array(cls_prob[:, first:]), -1), [(0, 0), (1, 0), (0, 0)], constant_values=-1)
        best, kinds = scores.max(1), scores.argmax(1)
        kinds = np.where((kinds == 0) | (best < best.dtype.type(self.threshold)), 0, kinds - 1 + first)
        rows = np.dstack([(kinds - first).astype(best.dtype), best, self.box_arrays(loc_pred, anchor)])
        rows[kinds < first] = -1
        order = np.argsort(kinds < first, 1, kind="stable")
        return np.take_along_axis(rows, order[..., None], 1).astype(cls_prob.dtype), (kinds >= first).sum(1, "int32")

    def compute(self, out: tuple[Stored, Stored], scores: Operand, offsets: Operand, anchors: Operand) -> None:
        (rows, counts), first, count = out, int(not self.keep_background), unless_empty(offsets, scores.shape[2])
        best, kinds = allocate((count,), working_dtype(scores.dtype)), allocate((count,), "int32")
        fill(rows, -1)
        with loop(scores.shape[0]) as image:
            fill(best, -1)
            fill(kinds, 0)
            with loop(unless_empty(scores, scores.shape[1]), first) as kind, loop(count) as number:
                is_better = let((score := let(working(scores[image, kind, number]))) > best[number])
                kinds[number] = select(is_better, cast(kind, "int32"), kinds[number])
                best[number] = select(is_better, score, best[number])
            found = Variable(0)
            with loop(count) as number:
                kind = let(select(best[number] < self.threshold, 0, kinds[number]))
                with when(kind >= first):
                    head = cast(cast(kind - first, best.dtype), rows.dtype), cast(best[number], rows.dtype)
                    for column, value in enumerate([*head, *self.box(offsets, anchors, image, number)]):
                        rows[image, found.value, column] = value
                    found.value += 1
            counts[image] = cast(found.value, "int32")


@operator(
    relax="vision.multibox_transform_loc(cls_pred, loc_pred, anchor, clip=False, threshold=0.0, variances=..., "
    "keep_background=True)"
)
class DecodeBoxes(_Decoding):
    """Gives (top, left, bottom, right) for each anchor, which is (left, top, right, bottom), and the classes' softmax.

    A probability under `threshold` becomes 0, and so do those of class 0 without `keep_background`.
    """

    clip: bool = False
    threshold: float = 0.0
    variances: Floats = (1.0, 1.0, 1.0, 1.0)
    keep_background: bool = True

    def infer(self, scores: Operand, offsets: Operand, anchors: Operand) -> tuple[TensorSpec, TensorSpec]:
        images, count = self.checked_sizes(scores, offsets, anchors)
        return TensorSpec((images, count, 4), scores.dtype), TensorSpec(scores.shape, scores.dtype)

    def reference(self, cls_pred: Array, loc_pred: Array, anchor: Array) -> tuple[Array, Array]:
        logits = widened_array(cls_pred)
        powers = np.exp(logits - logits.max(1, keepdims=True, initial=-np.inf))
        shares = powers / powers.sum(1, keepdims=True)
        shares[shares < shares.dtype.type(self.threshold)] = 0
        shares[:, : int(not self.keep_background)] = 0
        return self.box_arrays(loc_pred, anchor)[..., [1, 0, 3, 2]].astype(cls_pred.dtype), shares.astype(
            cls_pred.dtype
        )

    def compute(self, out: tuple[Stored, Stored], scores: Operand, offsets: Operand, anchors: Operand) -> None:
        boxes, shares = out
        with grid(boxes.shape[:2]) as at:
            for side, value in zip((1, 0, 3, 2), self.box(offsets, anchors, *at), strict=True):
                boxes[*at, side] = value
        tops, totals = (allocate((unless_empty(scores, scores.shape[2]),), working_dtype(scores.dtype)) for _ in "ab")
        with when(scores.size > 0), loop(scores.shape[0]) as image:

            def power(kind: Dim, number: Dim) -> Any:
                return primitive("exp", working(scores[image, kind, number]) - tops[number])

            fill(tops, -np.inf)
            fill(totals, 0)
            with grid(scores.shape[1:]) as (kind, number):
                tops[number] = maximum(tops[number], working(scores[image, kind, number]))
            with grid(scores.shape[1:]) as (kind, number):
                totals[number] += power(kind, number)
            with grid(scores.shape[1:]) as (kind, number):
                share = let(power(kind, number) / totals[number])
                is_dropped = (share < self.threshold) | (not self.keep_background and equal(kind, 0))
                shares[image, kind, number] = cast(select(is_dropped, 0, share), shares.dtype)
