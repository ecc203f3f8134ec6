import numpy as np
from table import case, f32, i32

BYTES = ("int8", "uint8")
HALVES = i32([-6, -2, -1, 0, 2, 6, 1000])  # in quarters
TO_WHOLES = "%a, 0.25f, 0, 1f, 0"
SAME = "%a, 0.5f, 3, 0.25f, 1"


def i8(values):
    return np.array(values, "int8")


def u8(values):
    return np.array(values, "uint8")


CASES = [
    case("fixed_point_multiply(%a, multiplier=1610612736, shift=-1)", i32([-4, 4, 23]), expect=i32([-1, 2, 9])),
    case(
        "(fixed_point_multiply(%a, multiplier=3, shift=33), fixed_point_multiply(%a, multiplier=-7, shift=-90))",
        i32([-4, 2**31 - 1]),
        expect=(i32([-48, -12]), i32([0, 0])),
    ),
    case(
        "fixed_point_multiply_per_axis(%a, %b, %c, %d, is_lshift_required=True, is_rshift_required=True, axes=[0])",
        *[i32([[3, -3], [10, -10]]), i32([2**30, 2**30]), i32([2, 0]), i32([0, 1])],
        expect=i32([[6, -6], [3, -2]]),
    ),
    case(
        "fixed_point_multiply_per_axis(%a, %b, %b, %c, axes=[2, 0])",
        (2, 4, 3),
        (3, 2),
        -np.full((3, 2), 29, "int32"),
        dtypes=("int32",),
    ),
    case("vm.fixed_point(%a, 3, 0, to_nearest=True)", i32([-3, 3, 2]), expect=i32([-5, 5, 3])),
    case(
        'qnn.quantize(%a, 0.5f, 10, out_dtype="uint8")',
        f32([-1.25, 1.25, 0.24, -9, 200, np.inf, np.nan]),
        expect=u8([7, 13, 10, 0, 255, 255, 255]),
    ),
    case('qnn.quantize(%a, %b, %c, out_dtype="int16", axis=0)', (2, 3), f32([0.01, 0.3]), i32([5, -5])),
    case('qnn.quantize(%a, %b, 0, out_dtype="int8", axis=1)', (2, 3), f32([1, 2]), fails="does not fit axis 1"),
    case("qnn.dequantize(%a, %b, %c)", u8([[0, 255]]), f32([0.5, 2]), i32([2, 250]), expect=f32([[-1, 10]])),
    case(
        '(qnn.dequantize(%a, 0.1f, 3), qnn.dequantize(%a, 1e4f, 0, out_dtype="float16"))',
        (5,),
        dtypes=("int8", "int32"),
    ),
    case(
        f'(qnn.requantize({TO_WHOLES}, out_dtype="int8"), qnn.requantize({TO_WHOLES}, rounding="TONEAREST", out_dtype="int8"),'
        f' qnn.requantize({TO_WHOLES}, compute_dtype="float32", out_dtype="uint8"),'
        f' qnn.requantize({TO_WHOLES}, rounding="TONEAREST", compute_dtype="float64", out_dtype="int32"))',
        HALVES,
        expect=(
            i8([-1, 0, 0, 0, 1, 2, 127]),
            i8([-2, -1, 0, 0, 1, 2, 127]),
            u8([0, 0, 0, 0, 1, 2, 250]),
            i32([-2, -1, 0, 0, 1, 2, 250]),
        ),
    ),
    case(
        'qnn.requantize(%a, %b, %c, 0.3f, -2, axis=1, out_dtype="int16")',
        (2, 3, 4),
        f32([0.1, 7, 0.3]),
        i32([1, 0, -4]),
        dtypes=("int32", "int64"),
    ),
    case('qnn.requantize(%a, 1f, 0, %b, 0, out_dtype="int8")', HALVES, f32(0), fails="the scale of the result is 0"),
    case(
        "(qnn.add(%a, %b, 1f, 10, 0.5f, 0, 2f, 5), qnn.subtract(%a, %b, 1f, 10, 0.5f, 0, 2f, 5),"
        " qnn.mul(%a, %b, 1f, 10, 0.5f, 0, 2f, 5))",
        *[u8([13, 0, 255]), u8([2])],
        expect=(u8([8, 1, 129]), u8([6, 0, 127]), u8([7, 0, 128])),
    ),
    case("qnn.add(%a, %b, 0.3f, 1, 0.2f, 2, 0.1f, 3)", (2, 3), (4,), dtypes=BYTES[:1], fails="do not broadcast"),
    case(
        "qnn.mul(%a, %b, %c, 1, %d, 2, 0.1f, 3, lhs_axis=0)",
        (2, 3),
        (3,),
        f32([0.3, 0.7]),
        f32([1, 2, 3]),
        dtypes=("int16",),
    ),
    case(
        "qnn.concatenate((%a, %b), (1f, 0.5f), (0, 4), 1f, 0, axis=0)", i8([1, 2]), i8([4, 7]), expect=i8([1, 2, 0, 2])
    ),
    case(
        "qnn.avg_pool2d(%a, 1f, 1, 0.5f, 0, pool_size=[1, 2], padding=[0, 1], count_include_pad=True)",
        i8([[[[3, -2, 100]]]]),
        expect=i8([[[[2, -1, 96, 99]]]]),
    ),
    case("qnn.softmax(%a, 0.25f, 0, 0.0078125f, 0)", i8([[5, 5], [9, -9]]), expect=i8([[64, 64], [126, 1]])),
    case("qnn.softmax(%a, 0.1f, 3, 0.00390625f, -128, axis=0)", (7, 2), dtypes=BYTES[:1]),
    case("qnn.softmax(%a, %b, 0, 1f, 0)", i8([1]), f32(2), fails="at most 1"),
    case(f"qnn.leaky_relu({SAME}, alpha=0.5f)", i8([-5, 3, 7]), expect=i8([-6, 1, 9])),
    case(
        f"(qnn.abs({SAME}), qnn.sqrt({SAME}), qnn.rsqrt({SAME}), qnn.exp({SAME}), qnn.log({SAME}))",
        i8([1, 3, 11]),
        expect=(i8([5, 1, 17]), i8([127, 1, 9]), i8([127, 127, 3]), i8([2, 5, 127]), i8([127, -128, 7])),
    ),
    case(
        f"(qnn.tanh({SAME}), qnn.erf({SAME}), qnn.sigmoid({SAME}), qnn.hardswish({SAME}))",
        u8([2, 3, 11]),
        expect=(u8([0, 1, 5]), u8([0, 1, 5]), u8([3, 3, 5]), u8([0, 1, 17])),
    ),
    case("vm.look_up(%a, %b)", i8([-128, 0, 127]), np.arange(256, dtype="uint8"), expect=u8([0, 128, 255])),
    case(
        "(qnn.simulated_quantize(%a, %b, %c, %d), qnn.simulated_quantize(%a, 0, %c, %d),"
        " qnn.simulated_dequantize(%a, %b, %c, %d))",
        *[f32([-3, 5, 200]), i32(2), f32([0.5, 2]), i32([1])],
        expect=(f32([0, 4, 255]), f32([-3, 5, 200]), f32([-2, 8, 99.5])),
    ),
    case(
        "qnn.dense(%a, %b, 10, %c, 1f, 1f, units=2)",
        u8([[12, 14]]),
        i8([[1, 3], [0, 0]]),
        i32([0, 1]),
        expect=i32([[14, -6]]),
    ),
    case(
        'qnn.dense(%a, %b, 1, 2, 1f, 1f, out_dtype="int64")', (2, 5), i8(np.arange(15).reshape(3, 5)), dtypes=("int16",)
    ),
    case("qnn.batch_matmul(%a, %b, 3, -1, 1f, 1f, transpose_b=True)", (2, 3, 4), (1, 5, 4), dtypes=BYTES[:1]),
    case(
        "qnn.conv2d(%a, %b, 10, 1, 1f, 1f, padding=[0, 1], channels=1, kernel_size=[1, 2])",
        *[u8([[[[11, 13]]]]), u8([[[[2, 3]]]])],
        expect=i32([[[[2, 7, 3]]]]),
    ),
    case(
        'qnn.conv2d(%a, %b, 2, %c, 1f, 1f, groups=2, channels=4, data_layout="NHWC", kernel_layout="HWOI")',
        *[(1, 3, 3, 2), i8(np.arange(16).reshape(2, 2, 2, 2)), i32([1, 2, 3, 4])],
        dtypes=BYTES[:1],
    ),
    case(
        "qnn.conv2d_transpose(%a, %b, 10, 1, 1f, 1f, strides=[1, 2])",
        *[u8([[[[11, 13]]]]), u8([[[[2, 3]]]])],
        expect=i32([[[[1, 2, 3, 6]]]]),
    ),
    case(
        "vm.byte_depthwise(%a, %b, %c, strides=[1, 2], padding=[1, 1], dilation=[1, 1], groups=3, zero=5)",
        *[(1, 4, 5, 3), i8(np.arange(-108, 108, 4).reshape(3, 3, 1, 6)), i8([0, 127, -128, 1, 2, 3])],
        dtypes=BYTES[1:],
    ),
]

_NAMES = """abs add avg_pool2d batch_matmul concatenate conv2d conv2d_transpose dense erf exp hardswish leaky_relu log mul
    quantize requantize rsqrt sigmoid softmax sqrt subtract tanh"""
_OF_INTEGERS = [
    "fixed_point_multiply",
    "fixed_point_multiply_per_axis",
    "vm.fixed_point",
    "vm.look_up",
    "vm.byte_depthwise",
]
WITHOUT_RULE = dict.fromkeys([*[f"qnn.{name}" for name in _NAMES.split()], *_OF_INTEGERS], "its result is integers")
WITHOUT_RULE |= dict.fromkeys(
    ["qnn.dequantize", "qnn.simulated_quantize", "qnn.simulated_dequantize"], "quantised models are not trained"
)
UNCHECKED = {"qnn.": "it works in float32"}
