"""Those of `relay.vision`'s Python functions that make constants of numbers, or give several results."""

from __future__ import annotations

from typing import Any

from ...ir.expr import Expr
from .relay_calls import Caller, expression
from .relay_functions import Results, written_out


def _tensors(**operands: Any) -> list[Expr]:
    return [expression(value, name) for name, value in operands.items()]


def _numbers(call: Caller, dtype: str, **operands: Any) -> list[Expr]:
    return [call.constant(value, name, dtype) for name, value in operands.items()]


@written_out("vision.get_valid_counts")
def _valid_counts(call: Caller, data: Any, score_threshold: Any, id_index: Any = 0, score_index: Any = 1) -> Results:
    operands = _tensors(data=data) + _numbers(call, "float32", score_threshold=score_threshold)
    return Results(call.apply("vision.get_valid_counts", operands, id_index=id_index, score_index=score_index), 3)


@written_out("vision.non_max_suppression")
def _suppress(
    call: Caller,
    data: Any,
    valid_count: Any,
    indices: Any,
    max_output_size: Any = -1,
    iou_threshold: Any = 0.5,
    force_suppress: Any = False,
    top_k: Any = -1,
    coord_start: Any = 2,
    score_index: Any = 1,
    id_index: Any = 0,
    return_indices: Any = True,
    invalid_to_bottom: Any = False,
) -> Expr | Results:
    operands = _tensors(data=data, valid_count=valid_count, indices=indices)
    operands += _numbers(call, "int32", max_output_size=max_output_size)
    operands += _numbers(call, "float32", iou_threshold=iou_threshold)
    result = call.apply(
        "vision.non_max_suppression",
        operands,
        force_suppress=force_suppress,
        top_k=top_k,
        coord_start=coord_start,
        score_index=score_index,
        id_index=id_index,
        return_indices=return_indices,
        invalid_to_bottom=invalid_to_bottom,
    )
    return Results(result, 2) if return_indices else result


@written_out("vision.all_class_non_max_suppression")
def _suppress_all_classes(
    call: Caller,
    boxes: Any,
    scores: Any,
    max_output_boxes_per_class: Any = -1,
    iou_threshold: Any = -1.0,
    score_threshold: Any = -1.0,
    output_format: Any = "onnx",
) -> Results:
    operands = _tensors(boxes=boxes, scores=scores)
    operands += _numbers(call, "int32", max_output_boxes_per_class=max_output_boxes_per_class)
    operands += _numbers(call, "float32", iou_threshold=iou_threshold, score_threshold=score_threshold)
    result = call.apply("vision.all_class_non_max_suppression", operands, output_format=output_format)
    return Results(result, 2 if output_format == "onnx" else 3)


@written_out("vision.regular_non_max_suppression")
def _suppress_and_merge(
    call: Caller,
    boxes: Any,
    scores: Any,
    max_detections_per_class: Any,
    max_detections: Any,
    num_classes: Any,
    iou_threshold: Any,
    score_threshold: Any,
) -> Results:
    result = call.apply(
        "vision.regular_non_max_suppression",
        _tensors(boxes=boxes, scores=scores),
        max_detections_per_class=max_detections_per_class,
        max_detections=max_detections,
        num_classes=num_classes,
        iou_threshold=iou_threshold,
        score_threshold=score_threshold,
    )
    return Results(result, 4)


@written_out("vision.multibox_transform_loc")
def _decode(
    call: Caller,
    cls_prob: Any,
    loc_pred: Any,
    anchor: Any,
    clip: Any = True,
    threshold: Any = 0.01,
    variances: Any = (0.1, 0.1, 0.2, 0.2),
    keep_background: Any = False,
) -> Results:
    operands = _tensors(cls_prob=cls_prob, loc_pred=loc_pred, anchor=anchor)
    attributes = {"clip": clip, "threshold": threshold, "variances": variances, "keep_background": keep_background}
    return Results(call.apply("vision.multibox_transform_loc", operands, **attributes), 2)
