from table import case, f32, i32

BLOCKED = 'data_layout="NCHW2c", kernel_layout="OIHW2i3o", out_layout="NCHW3c"'
PLAIN = 'kernel_layout="NCHW", out_layout="OIHW"'

CASES = [
    case(
        'nn.conv1d(%a, %b, data_layout="NCW2c", kernel_layout="OIW2o", out_layout="NWC")',
        *(i32([[[[1, 10]], [[100, 1000]]]]), i32([[[[1, 5]], [[2, 6]], [[3, 7]], [[4, 8]]]])),
        expect=i32([[[4321, 8765]]]),
    ),
    case(
        f"nn.contrib_conv2d_NCHWc(%a, %b, padding=[1], {BLOCKED})", (1, 2, 3, 4, 2), (2, 2, 2, 2, 2, 3), dynamic=False
    ),
    case(
        'nn.contrib_depthwise_conv2d_NCHWc(%a, %b, groups=4, data_layout="NCHW2c", kernel_layout="OIHW1i2o")',
        *((1, 2, 3, 4, 2), (2, 1, 2, 2, 1, 2)),
        dynamic=False,
    ),
    case(
        f"nn.conv2d_backward_weight(%a, %b, kernel_size=[1, 2], {PLAIN})",
        *(f32([[[[1, 10]]]]), f32([[[[1, 2, 3]]]])),
        expect=f32([[[[21, 32]]]]),
    ),
    case(
        "nn.conv2d_backward_weight(%a, %b, strides=[2, 1], groups=2, kernel_size=[2, 2], "
        'data_layout="NHWC", kernel_layout="NHWC", out_layout="OHWI")',
        *((2, 2, 2, 6), (2, 5, 3, 4)),
        dynamic=False,
    ),
]
