import numpy as np
from table import case, f32, i32

RAMP = f32([[[1, 2, 3, 4, 5]]])
LEAST = np.finfo("float32").min

CASES = [
    case("nn.max_pool1d(%a, pool_size=[2], strides=[2], ceil_mode=True)", -RAMP, expect=f32([[[-1, -3, -5]]])),
    case(
        "nn.max_pool1d(%a, pool_size=[2], strides=[2], padding=[2, 0])",
        f32([[[-np.inf, -np.inf, np.nan, 1]]]),
        expect=f32([[[LEAST, -np.inf, np.nan]]]),
    ),
    case(
        "nn.max_pool2d(%a, pool_size=[3, 2], strides=[2, 1], dilation=[1, 3], padding=[1, 2, 0, 1])",
        (2, 3, 7, 9),
        dtypes=["float32", "float16", "uint8"],
    ),
    case('nn.max_pool2d(%a, pool_size=[2, 2], layout="NCHW4c")', (1, 2, 3, 5, 4), dtypes=["int64"]),
    case('nn.max_pool3d(%a, pool_size=[2, 2, 3], padding=[1], layout="NDHWC", out_layout="NCDHW")', (1, 3, 2, 5, 3)),
    case("nn.max_pool2d(%a, pool_size=[2, 1], padding=[1])", (1, 2, 3, 2), dtypes=["float64"], dynamic=False),
    case("nn.max_pool2d(%a, pool_size=[2, 2])", (0, 2, 3, 3)),
    case("nn.max_pool1d(%a, pool_size=[2000000000], padding=[1999999995, 0])", RAMP, expect=f32([[[5]]])),
    case("nn.avg_pool1d(%a, pool_size=[3], strides=[2], padding=[1])", RAMP, expect=f32([[[1.5, 3, 4.5]]])),
    case(
        "nn.avg_pool1d(%a, pool_size=[3], strides=[2], padding=[1, 0], ceil_mode=True, count_include_pad=True)",
        RAMP,
        expect=f32([[[1, 3, 4.5]]]),
    ),
    case("nn.avg_pool1d(%a, pool_size=[2])", i32([[[-4, 1, 2]]]), expect=i32([[[-1, 1]]])),
    case("nn.avg_pool1d(%a, pool_size=[2], padding=[1])", (1, 1, 0), expect=f32([[[0]]])),
    case(
        'nn.avg_pool2d(%a, pool_size=[3, 2], strides=[2, 3], dilation=[2, 1], padding=[3, 1], layout="NHWC")',
        (2, 7, 8, 3),
        dtypes=["float32", "float16", "int8", "uint64"],
    ),
    case("nn.avg_pool3d(%a, pool_size=[2, 2, 3], padding=[1, 0, 2], count_include_pad=True)", (1, 2, 3, 4, 5)),
    case("nn.global_max_pool2d(%a)", (2, 3, 5, 7), dtypes=["float64", "int16"]),
    case('nn.global_avg_pool2d(%a, layout="NHWC")', (2, 5, 37, 3), dtypes=["float32", "int32"]),
    case("nn.global_avg_pool2d(%a)", (1, 1, 2**40, 0), expect=f32([[[[0]]]])),
    case("nn.adaptive_max_pool1d(%a, output_size=[3])", RAMP, expect=f32([[[2, 4, 5]]])),
    case("nn.adaptive_avg_pool1d(%a, output_size=[3])", RAMP, expect=f32([[[1.5, 3, 4.5]]])),
    case("nn.adaptive_max_pool2d(%a)", (1, 2, 3, 4)),
    case("nn.adaptive_max_pool2d(%a, output_size=[0, 2])", (1, 2, 3, 0)),
    case('nn.adaptive_avg_pool2d(%a, output_size=[5, 3], layout="NHWC")', (2, 3, 7, 2)),
    case("nn.adaptive_max_pool3d(%a, output_size=[2])", (1, 2, 3, 4, 5), dtypes=["int8"]),
    case("nn.adaptive_avg_pool3d(%a, output_size=[1, 3, 2])", (1, 2, 3, 4, 5), dtypes=["float64"]),
    case("nn.avg_pool1d(%a, pool_size=[3], dilation=[2])", (1, 1, 3), fails="spans 5 does not fit a padded size of 3"),
]
