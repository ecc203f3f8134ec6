import numpy as np
from table import case, f32, i32, i64

# The second overlaps the first by exactly a half, the third is the first with its corners swapped, the last is apart.
BOXES = f32([[0, 0, 2, 2], [0, 0, 2, 1], [2, 2, 0, 0], [5, 5, 6, 6]])
ROWS, GONE = np.c_[f32([0, 0, 1, 0]), f32([0.75, 0.5, 0.875, 0]), BOXES], f32([-1] * 6)
NUMBERS, ALL = i32([[10, 11, 12, 13]]), i32([4])
SCORES = f32([[[0.75, 0.5, 0.25, 0.125], [0.25, 0.875, 0.5, 0.625]]])
_FOUND = [[0, 0, 0], [0, 1, 1], [0, 1, 3]]
_REGULAR = "max_detections_per_class=2, max_detections=5, iou_threshold=0.5f, score_threshold=0.5f"

CASES = [
    case(
        "vision.get_valid_counts(%a, 0.5f, score_threshold=None, id_index=0, score_index=1)",
        ROWS[None],
        expect=(i32([2]), f32([[ROWS[0], ROWS[2], GONE, GONE]]), i32([[0, 2, -1, -1]])),
    ),
    case("vision.get_valid_counts(%a, score_threshold=-0.5f, id_index=-1, score_index=0)", (2, 7, 5)),
    case(
        "vision.non_max_suppression(%a, %b, %b, -1, 0.5f, return_indices=False)",
        *(ROWS[None], ALL),
        expect=f32([[ROWS[2], ROWS[0], GONE, ROWS[3]]]),
    ),
    case(
        "vision.non_max_suppression(%a, %b, %b, 1, 0f, top_k=1, return_indices=False)",
        *(ROWS[None], i32([3])),
        expect=f32([[*ROWS[:3], GONE]]),
    ),
    case(
        "vision.non_max_suppression(%a, %b, %c, 2, 0.5f, force_suppress=True)",
        *(ROWS[None], i32([99]), NUMBERS),
        expect=(i32([[12, 13, -1, -1]]), i32([[2]])),
    ),
    case(
        "vision.non_max_suppression(%a, %b, %b, 3, %c, top_k=7, id_index=-1, return_indices=False, invalid_to_bottom=True)",
        *((2, 9, 7), i32([8, 3]), f32([0.125])),
    ),
    case(
        "vision.all_class_non_max_suppression(%a, %b, -1, 0.5f, 0.125f)",
        *(BOXES[None], SCORES),
        expect=(i64(_FOUND + [[0, 0, 0]] * 5), i64([3])),
    ),
    case(
        'vision.all_class_non_max_suppression(%a, %b, 3, 0.125f, -1.5f, output_format="tensorflow")',
        (2, 9, 4),
        (2, 3, 9),
    ),
    case(
        f"vision.regular_non_max_suppression(%a, %b, num_classes=1, {_REGULAR})",
        *(BOXES[None], SCORES.transpose(0, 2, 1).copy()),
        expect=(
            f32([[BOXES[1], BOXES[3], *np.zeros((3, 4))]]),
            f32([[0] * 5]),
            f32([[0.875, 0.625, 0, 0, 0]]),
            i32([2]),
        ),
    ),
    case(f"vision.regular_non_max_suppression(%a, %b, num_classes=3, {_REGULAR})", (2, 9, 4), (2, 9, 3), dynamic=False),
]
RELAX_CASES = [
    case("R.vision.get_valid_counts(a, 0.25, 2, 0)", (2, 7, 5)),
    case(
        "R.vision.non_max_suppression(a, b, c, return_indices=False)",
        *(ROWS[None], ALL, NUMBERS),
        expect=f32([[ROWS[2], ROWS[0], GONE, GONE]]),
    ),
    case(
        "R.vision.non_max_suppression(a, b, c, iou_threshold=0.75, soft_nms_sigma=0.5)",
        *(ROWS[None], ALL, NUMBERS),
        expect=(
            f32([[ROWS[2], ROWS[0], ROWS[1] * [1, np.exp(-0.25), 1, 1, 1, 1], GONE]]),
            i32([[12, 10, 11, -1]]),
            i32([[3]]),
        ),
    ),
    case(
        "R.vision.all_class_non_max_suppression(a, b, R.const(1), R.const(0.5), R.const(0.125))",
        *(BOXES[None], SCORES),
        expect=(i64(_FOUND[:2] + [[0, 0, 0]] * 6), i64([2])),
    ),
]
_SELECTS = "it selects detections, and TVM has no gradient for it"
WITHOUT_RULE = {
    f"{language}vision.{name}": _SELECTS
    for language in ("", "relax.")
    for name in ("get_valid_counts", "non_max_suppression", "all_class_non_max_suppression")
} | {"vision.regular_non_max_suppression": _SELECTS}
UNCHECKED = dict.fromkeys(["get_valid_counts(", "non_max_suppression("], _SELECTS)
