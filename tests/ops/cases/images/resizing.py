import numpy as np
from table import case, f32, i32, i64

ROW, IMAGE = f32([[[0, 10, 20]]]), f32([[[[1, 2], [3, 4]]]])
MODE, NEAREST = "coordinate_transformation_mode", 'method="nearest_neighbor"'


def row_case(attributes, expected):
    return case(f"image.resize1d(%a, {attributes}, size=[{len(expected)}])", ROW, expect=f32([[expected]]))


CASES = [
    row_case('method="linear"', [0, 2.5, 7.5, 12.5, 17.5, 20]),
    row_case(f'{MODE}="align_corners"', [0, 5, 10, 15, 20]),
    row_case(f'{MODE}="asymmetric"', [0, 15]),
    row_case(f'{MODE}="pytorch_half_pixel"', [0]),
    row_case(f'{MODE}="tf_half_pixel_for_nn"', [7.5, 20]),
    row_case(f'{MODE}="tf_crop_and_resize", roi=[0.25f, 1.25f], extrapolation_value=-1f', [5, 15, -1]),
    row_case(f'{MODE}="tf_crop_and_resize", roi=[0f, 0.5f]', [5]),
    row_case(f'method="cubic", {MODE}="align_corners"', [0, 4.375, 10, 15.625, 20]),
    *[
        row_case(f'rounding_method="{rounding}", {NEAREST}, {MODE}="align_corners"', expected)
        for rounding, expected in {
            "": [0, 10, 10, 20, 20],
            "round_prefer_floor": [0, 0, 10, 10, 20],
            "round_prefer_ceil": [0, 10, 10, 20],
            "floor": [0, 0, 10, 20],
            "ceil": [0, 10, 10, 20, 20, 20],
        }.items()
    ],
    case("image.resize1d(%a, size=[7])", f32([[[np.inf, 1, 2, np.nan]]])),
    case("image.resize2d(%a, size=[7, 3])", (2, 3, 4, 5), dtypes=["float32", "float16", "uint8"]),
    case('image.resize2d(%a, size=[9, 4], layout="NHWC", method="cubic")', (1, 4, 5, 3), dtypes=["int8", "float64"]),
    case('image.resize2d(%a, size=[5, 9], method="cubic", cubic_alpha=-0.75f, cubic_exclude=1)', (1, 1, 3, 4)),
    case(f'image.resize2d(%a, size=[3, 3], layout="NCHW2c", {NEAREST})', (1, 2, 2, 5, 2), dtypes=["int64", "bool"]),
    case('image.resize2d(%a, size=[1, 1], out_dtype="float32")', IMAGE.astype("uint8"), expect=f32([[[[2.5]]]])),
    case("image.resize2d(%a, size=[0, 10000000000])", (1, 1, 0, 3)),
    case("image.resize2d(%a, size=[2, 2])", (1, 1, 0, 3), fails="an empty axis cannot be resized to 2"),
    case('image.resize3d(%a, size=[3, 2, 5], layout="NDHWC")', (1, 2, 3, 4, 2)),
    case('image.resize(%a, size=[3, 5], method="bicubic", bicubic_alpha=-1f)', (1, 1, 2, 3), dynamic=False),
    case(f'dyn.image.resize2d(%a, %b, %c, {MODE}="tf_crop_and_resize")', (1, 2, 3, 4), i32([4, 5]), f32([0, -1, 1, 2])),
    case(f'dyn.image.resize2d(%a, %b, %c, {MODE}="tf_crop_and_resize")', IMAGE, i64([2, 3]), f32([np.nan, 0, 1, 1e30])),
    case("dyn.image.resize2d(%a, %b, %c)", IMAGE, i64([2, -3]), f32([0] * 4), fails="the new size -3 is negative"),
    case("nn.upsampling(%a, scale_h=1f, scale_w=2f)", IMAGE, expect=f32([[[[1, 1, 2, 2], [3, 3, 4, 4]]]])),
    case('nn.upsampling(%a, scale_h=1.5f, scale_w=2.5f, method="bilinear", align_corners=True)', (1, 2, 3, 5)),
    case('nn.upsampling3d(%a, scale_d=2f, scale_h=0.5f, scale_w=3f, method="trilinear")', (1, 1, 2, 4, 3)),
    case("dyn.nn.upsampling(%a, %b, %c)", IMAGE, f32(0.5), f32([1.25]), expect=f32([[[[1, 1, 2]]]])),
    case("dyn.nn.upsampling(%a, 2f, 1.5f)", (1, 1, 2, 3)),
    case("dyn.nn.upsampling(%a, %b, %b)", IMAGE, f32(np.nan), fails="a scale must be positive"),
    case("dyn.nn.upsampling(%a, %b, %b)", IMAGE, f32(np.inf), fails="a scale must be positive"),
    case('dyn.nn.upsampling3d(%a, %b, %b, %c, layout="NDHWC")', (1, 2, 3, 2, 2), f32(2), f32(1.5)),
    case(
        'relax.vm.resample_like(%a, %b, %c, axes=[1, 2], mode="tf_crop_and_resize", is_transposed=True)',
        *((2, 5, 7), (2, 4, 3), f32([0, -0.5, 1, 1])),
    ),
    case('relax.vm.resample_like(%a, %b, %c, axes=[0], method="cubic")', (4, 2), (7, 2), f32([0, 0]), dynamic=False),
]
