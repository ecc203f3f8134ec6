from table import case, f32

SQUARE = f32([[[[1, 2], [3, 4]]]])

CASES = [
    case(
        "image.dilation2d(%a, %b, padding=[0, 0, 0, 1])",
        *(-SQUARE, f32([[[0, 0.5], [4, 0]]])),
        expect=f32([[[[1, 0.5]]]]),
    ),
    case(
        'image.dilation2d(%a, %b, strides=[2, 1], padding=[1], dilations=[1, 2], data_layout="NHWC", kernel_layout="HWI")',
        *((2, 5, 6, 3), (2, 2, 3)),
        dtypes=["int32"],
    ),
    case(
        "nn.correlation(%a, %a, padding=[1, 1], stride1=2)",
        SQUARE,
        expect=f32([0, 0, 0, 0, 1, 2, 0, 3, 4]).reshape(1, 9, 1, 1),
    ),
    case(
        "nn.correlation(%a, %b, kernel_size=3, max_displacement=3, stride2=2, padding=[3, 2], is_multiply=False)",
        *[(2, 3, 4, 6)] * 2,
    ),
    case(
        "nn.deformable_conv2d(%a, %b, %c)",
        *(SQUARE, f32([[[[0.5, -0.5], [0, 0.5]], [[0.5, 0], [0.25, 0]]]]), f32([[[[2]]]])),
        expect=f32([[[[5, 0], [6.5, 4]]]]),
    ),
    case(
        "nn.deformable_conv2d(%a, %b, %c, strides=[2, 1], padding=[1, 0], dilation=[1, 2], deformable_groups=3, "
        'groups=2, data_layout="NHWC", kernel_layout="HWIO")',
        *((2, 4, 5, 6), (2, 2, 3, 36), (3, 2, 3, 4)),
    ),
]
_NONE = "TVM has no gradient for it"
WITHOUT_RULE = dict.fromkeys(["image.dilation2d", "nn.correlation", "nn.deformable_conv2d"], _NONE)
UNCHECKED = dict.fromkeys(WITHOUT_RULE, _NONE)
