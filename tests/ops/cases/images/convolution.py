import numpy as np
from table import case, f32, i32

RAMP = i32([[[1, 2, 3, 4]]])


CASES = [
    case("nn.conv1d(%a, %b, padding=[1, 0])", RAMP, i32([[[10, 1]]]), expect=i32([[[1, 12, 23, 34]]])),
    case("nn.conv1d(%a, %b, padding=[1])", f32([[[1]]]), f32([[[np.inf]]]), expect=f32([[[np.nan, np.inf, np.nan]]])),
    case(
        'nn.conv1d(%a, %b, strides=[2], dilation=[3], padding=[2], data_layout="NWC", kernel_layout="WIO")',
        (3, 29, 3),
        (3, 3, 9),
        dtypes=["float64", "float16"],
    ),
    case("nn.conv2d(%a, %b, strides=[2, 1], padding=[1, 0, 2, 1], channels=11)", (2, 3, 7, 9), (11, 3, 3, 2)),
    case(
        'nn.conv2d(%a, %b, groups=2, dilation=[2, 1], padding=[1, 2], out_layout="CWNH", out_dtype="int32")',
        (1, 4, 6, 5),
        (6, 2, 2, 3),
        dtypes=["int8"],
    ),
    case(
        'nn.conv2d(%a, %b, out_dtype="int32")',
        np.full((1, 2, 1, 1), 200, "uint8"),
        np.full((1, 2, 1, 1), -100, "int8"),
        expect=i32([[[[-40000]]]]),
    ),
    # Depthwise, in both forms of the weight.
    case("nn.conv2d(%a, %b, groups=3, strides=[1, 2], dilation=[2, 1], padding=[1])", (2, 3, 5, 37), (6, 1, 3, 3)),
    case(
        'nn.conv2d(%a, %b, groups=3, channels=6, data_layout="NHWC", kernel_layout="HWOI")',
        (1, 4, 5, 3),
        (2, 3, 3, 2),
        dtypes=["float16"],
    ),
    case(
        "nn.conv2d(%a, %b, groups=2, channels=4)",
        i32([1, 10]).reshape(1, 2, 1, 1),
        i32([1, 2, 3, 4]).reshape(2, 2, 1, 1),
        expect=i32([1, 2, 30, 40]).reshape(1, 4, 1, 1),
    ),
    case("nn.conv1d(%a, %b, groups=2, strides=[2000000000], padding=[2000000000])", (1, 2, 3), (2, 1, 2)),
    case("nn.conv3d(%a, %b, strides=[1, 2, 1], padding=[1, 0, 1, 0, 1, 2])", (1, 2, 3, 4, 5), (3, 2, 2, 3, 2)),
    # No images, no channels, no pixels.
    case("nn.conv2d(%a, %b)", (0, 2, 5, 5), (2, 2, 3, 3), dynamic=False),
    case("nn.conv1d(%a, %b)", (1, 0, 3), (2, 0, 2), expect=np.zeros((1, 2, 2), "float32")),
    case("nn.conv1d(%a, %b, padding=[2], groups=2)", (1, 2, 0), (2, 1, 3), expect=np.zeros((1, 2, 2), "float32")),
    case("nn.conv1d_transpose(%a, %b, strides=[3])", RAMP[..., :2], i32([[[1, 5]]]), expect=i32([[[1, 5, 0, 2, 10]]])),
    case(
        'nn.conv1d_transpose(%a, %b, strides=[3], out_dtype="bool")',
        *(i32([[[1, 2]]]), i32([[[1, 5]]])),
        expect=i32([[[1, 1, 0, 1, 1]]]) > 0,
    ),
    case("nn.conv1d_transpose(%a, %b, padding=[1, 0], output_padding=[1], dilation=[2])", (2, 3, 5), (3, 2, 3)),
    case(
        "nn.conv2d_transpose(%a, %b, groups=2, channels=6, strides=[2, 3], padding=[1, 2], output_padding=[1, 0])",
        (1, 4, 4, 5),
        (4, 3, 3, 4),
        dtypes=["float32", "int16"],
    ),
    case(
        'nn.conv3d_transpose(%a, %b, strides=[2, 1, 2], data_layout="NDHWC", kernel_layout="DHWOI")',
        (1, 2, 3, 2, 3),
        (2, 1, 3, 2, 3),
        dynamic=False,
    ),
    case("nn.conv1d(%a, %b, groups=2)", (1, 4, 5), (2, 4, 3), fails="does not fit a weight of shape (2, 4, 3)"),
    case("nn.conv1d(%a, %b, channels=3)", (1, 1, 5), (2, 1, 3), fails="channels is 3, but the weight"),
    case("nn.conv1d(%a, %b, kernel_size=[2])", (1, 1, 5), (2, 1, 3), fails="kernel_size is (2), but the weight"),
    case("nn.conv1d(%a, %b)", (1, 1, 2), (1, 1, 5), fails="a window that spans 5 does not fit a padded size of 2"),
    case("nn.conv1d(%a, %b)", (1, 1, 2), (1, 1, 0), fails="has an empty window"),
    case("nn.conv1d_transpose(%a, %b, padding=[2])", (1, 1, 2), (1, 1, 2), fails="takes 4 from a size of 3"),
]
