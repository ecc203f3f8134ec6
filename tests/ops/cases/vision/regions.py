import numpy as np
from table import case, f32, i32

RAMP = np.arange(16, dtype="float32").reshape(1, 1, 4, 4)  # a pixel is 4 * row + column, and so is a sample
REGIONS = f32([[1, 0.6, 0.4, 6.2, 5], [0, -4.4, 2.8, 3.2, 11.2], [1, 3, 3, 3, 3]])
HALVES = f32([[0, -0.5, 0, 0, 0], [0, 9, 9, 9, 9]])

CASES = [
    case(
        'vision.roi_align(%a, %b, pooled_size=[1, 2], spatial_scale=0.5f, sample_ratio=2, mode="max")',
        *(RAMP, f32([[0, 0, 0, 4, 4]])),
        expect=f32([[[[6.75, 7.75]]]]),
    ),
    case('vision.roi_align(%a, %b, pooled_size=[2, 3], spatial_scale=0.5f, layout="NHWC")', (2, 4, 5, 3), REGIONS),
    case(
        "vision.roi_align(%a, %b, pooled_size=[1, 1], spatial_scale=1f)",
        *(RAMP, REGIONS),
        fails="region 0 is in image 1, but there are 1",
    ),
    case(
        "vision.roi_pool(%a, %b, pooled_size=[1, 2], spatial_scale=1f)",
        *(RAMP + 1, HALVES),
        expect=f32([[[[0, 1]]], [[[0, 0]]]]),
    ),
    case('vision.roi_pool(%a, %b, pooled_size=[2, 3], spatial_scale=0.5f, layout="NHWC")', (2, 4, 5, 3), REGIONS),
    case(
        "image.crop_and_resize(%a, %b, %c, crop_size=[1, 3], extrapolation_value=-1f)",
        *(RAMP, f32([[0, 0.5, 1, 1.5]]), i32([0])),
        expect=f32([[[[7.5, 9, -1]]]]),
    ),
    case(
        'image.crop_and_resize(%a, %b, %c, crop_size=[3, 2], layout="NHWC", method="nearest_neighbor", out_dtype="float32")',
        *((2, 4, 5, 3), f32([[0.1, 0.2, 0.9, 0.8], [0.7, -0.2, 0.1, 0.6]]), i32([1, 0])),
        dtypes=["uint8"],
    ),
    case("image.grid_sample(%a, %b)", RAMP, f32([[[[1, 0]], [[-1, 0]]]]), expect=f32([[[[3, 7.5]]]])),
    case(
        'image.grid_sample(%a, %b, layout="NCDHW", align_corners=False)',
        (1, 2, 3, 4, 5),
        (1, 3, 2, 2, 2),
        dynamic=False,
    ),
    case("image.affine_grid(%a, target_shape=[3, 4])", (2, 2, 3), dynamic=False),
]
RELAX_CASES = [
    case("R.vision.roi_align(a, b, 2, 0.5, aligned=True)", (2, 3, 4, 5), REGIONS, dynamic=False),
    case("R.vision.roi_pool(a, b, (1, 2), 1.0)", RAMP + 1, HALVES, expect=f32([[[[1, 1]]], [[[0, 0]]]])),
]
_NONE = "TVM has no gradient for it"
WITHOUT_RULE = dict.fromkeys(
    ["vision.roi_align", "vision.roi_pool", "relax.vision.roi_pool", "image.crop_and_resize"], _NONE
)
UNCHECKED = dict.fromkeys(["vision.roi_", "crop_and_resize("], _NONE)
