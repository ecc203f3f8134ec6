"""Operators on the boxes of a detector."""

from __future__ import annotations

from .....ir.dtypes import INDEX
from ....writing.counts import count_in
from ....writing.scope import ModelError
from ....writing.tensors import R, Tensor, constant, of_sizes
from ...converters import Node, converts


def _halves(boxes: Tensor, rank: int) -> list[Tensor]:
    """The first two numbers of each box, and the last two."""
    if boxes.rank != rank or (isinstance(boxes.shape[-1], int) and boxes.shape[-1] != 4):
        raise ModelError(f"the boxes must have the rank {rank} and four numbers each, not the shape {boxes.shape}")
    return R("split", boxes.with_shape([*boxes.shape[:-1], 4]), 2, rank - 1)


def _number(x: Tensor | None) -> Tensor | None:
    return None if x is None or 0 in x.shape else x.scalar()


def _most_kept(limit: Tensor | None, boxes: Tensor) -> Tensor:
    """Exporters write the largest int64 for no limit."""
    return (
        constant(0, INDEX)
        if limit is None
        else R("maximum", R("minimum", limit, of_sizes(boxes.shape[1])), of_sizes(0))
    )


@converts("NonMaxSuppression")
def suppress(
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None,
    iou_threshold: Tensor | None,
    score_threshold: Tensor | None,
    *,
    center_point_box: int,
) -> Tensor:
    first, second = _halves(boxes, 3)
    if center_point_box:
        sides = [first - second / 2, first + second / 2]
    else:
        sides = [R("minimum", first, second), R("maximum", first, second)]
    most, overlap = count_in(_most_kept(_number(limit), boxes), "limit"), _number(iou_threshold)
    overlap = constant(0, boxes.dtype) if overlap is None else overlap
    kept = R("onnx.suppress_boxes", R("concat", sides, 2), scores, [most], overlap, _number(score_threshold))
    places = R("nonzero", kept >= 0).transpose([1, 0])
    return R(
        "concat", [R("strided_slice", places, [1], [0], [2]), R("expand_dims", R("gather_nd", kept, places), [1])], 1
    )


@converts("RoiAlign")
def roi_align(
    node: Node,
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    if (shift := {"half_pixel": 0.5, "output_half_pixel": 0}.get(coordinate_transformation_mode)) is None:
        raise ModelError(f"`coordinate_transformation_mode` cannot be {coordinate_transformation_mode!r}")
    starts, ends = (R("flip", corner, 1) * spatial_scale - shift for corner in _halves(rois, 2))
    extents = ends - starts if shift else R("maximum", ends - starts, constant(1, rois.dtype))
    regions, bins = R("concat", [starts, extents], 1), [output_height, output_width]
    pooled = R("onnx.roi_align", x.transpose([0, 2, 3, 1]), regions, batch_indices, bins, sampling_ratio, mode.lower())
    return pooled.transpose([0, 3, 1, 2])
