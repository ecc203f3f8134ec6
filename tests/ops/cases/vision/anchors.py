import numpy as np
from table import case, f32, i32, i64

ANCHORS = f32([[[0, 0, 0.5, 0.25], [0.5, 0.5, 1, 1]]])
OFFSETS = f32([[0, 0, 0, 0, 0.5, -0.5, np.log(2), 0]])  # the second moves right and up, and is twice as wide
_PROPOSAL = "feature_stride=4, threshold=0.5f, rpn_min_size=2"

CASES = [
    case(
        "vision.multibox_prior(%a, sizes=[0.5f], ratios=[1f, 4f], clip=True)",
        (1, 3, 1, 2),
        expect=f32(
            [[[0.125, 0.25, 0.375, 0.75], [0, 0.375, 0.5, 0.625], [0.625, 0.25, 0.875, 0.75], [0.5, 0.375, 1, 0.625]]]
        ),
    ),
    case(
        "vision.multibox_transform_loc(%a, %b, %c, threshold=0.3f, variances=[1f, 1f, 1f, 1f])",
        *(f32([[[0.5, 0.5], [0.25, 0.125], [0.25, 0.375]]]), OFFSETS, ANCHORS),
        expect=(f32([[[1, 0.375, 0.5, 0.25, 1, 0.75], [-1] * 6]]), i32([1])),
    ),
    case("vision.multibox_transform_loc(%a, %b, %c, clip=False, keep_background=True)", (2, 3, 5), (2, 20), (1, 5, 4)),
    case(
        f"vision.proposal(%a, %b, %c, scales=[1f], ratios=[1f], rpn_post_nms_top_n=3, {_PROPOSAL})",
        *(f32([[[[0, 0]], [[0.25, 0.75]]]]), np.zeros((1, 4, 1, 2), "float32"), f32([[4, 8, 1]])),
        expect=f32([[0, 4, 0, 7, 3], [0, 0, 0, 3, 3], [0, 4, 0, 7, 3]]),
    ),
    case(
        f"vision.proposal(%a, %b, %c, scales=[1f, 2f], ratios=[0.5f], rpn_pre_nms_top_n=9, rpn_post_nms_top_n=6, "
        f"iou_loss=True, {_PROPOSAL})",
        *((2, 4, 3, 5), (2, 8, 3, 5), f32([[12, 20, 1], [9, 13, 2]])),
        dynamic=False,
    ),
    case("vision.yolo_reorg(%a, stride=2)", (2, 8, 4, 6)),
    case(
        "vision.yolo_reorg(%a, stride=2)",
        np.arange(16).reshape(1, 4, 2, 2),
        expect=i64([0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15]).reshape(1, 16, 1, 1),
    ),
]
RELAX_CASES = [
    case(
        "R.vision.multibox_transform_loc(a, b, c, threshold=0.3, keep_background=False)",
        *(np.log(f32([[[1, 3], [3, 1]]])), OFFSETS, ANCHORS),
        expect=(f32([[[0, 0, 0.25, 0.5], [0.25, 0.5, 0.75, 1.5]]]), f32([[[0, 0], [0.75, 0]]])),
    ),
    case(
        "R.vision.multibox_transform_loc(a, b, c, True, 0.0, (0.1, 0.1, 0.2, 0.2))",
        (2, 3, 5),
        (2, 20),
        (1, 5, 4),
        dynamic=False,
    ),
]
_DECODES = "it decodes detections, and TVM has no gradient for it"
WITHOUT_RULE = dict.fromkeys(
    ["vision.multibox_transform_loc", "relax.vision.multibox_transform_loc", "vision.proposal"], _DECODES
)
UNCHECKED = dict.fromkeys(["multibox_transform_loc(", "vision.proposal("], _DECODES)
