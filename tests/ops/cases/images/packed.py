import numpy as np
from batonvm.ops.images.winograd import transformed_columns
from batonvm.ops.products.strips import packed
from table import case, filled

CONVOLUTION = "vm.packed_conv(%a, %b, kernel_size=[3], strides=[2], padding=[1, 0], dilation=[1], groups=2, filters=5)"
WINDOWS = "strides=[1, 1], padding=[1], dilation=[1, 1], kernel_size=[3, 3], filters=5"
TRANSPOSED = CONVOLUTION.replace("conv(", "conv_transpose(").replace("groups", "output_padding=[1], groups")
STRIP = np.arange(32, dtype="int32").reshape(1, 2, 16)


def noise(*shapes):
    """The width of a strip holds for one dtype only."""
    return [filled(shape, "float32", np.random.default_rng(0)) for shape in shapes]


DATA, TAPS = noise((1, 5, 3, 4), (5, 9, 4))
WINOGRAD = DATA, packed(TAPS.reshape(1, 5, -1)), packed(transformed_columns(TAPS, 2))

CASES = [
    case("vm.packed_dense(%a, %b, units=19)", *noise((7, 21), (2, 21, 16))),
    case("vm.packed_dense(%a, %b, units=2)", np.array([1, 10], "int32"), STRIP, expect=np.array([160, 171], "int32")),
    case("vm.packed_dense(%a, %b, units=20)", *noise((7, 21)), noise((2, 21, 16))[0].astype("float16")),
    case("vm.packed_dense(%a, %b, units=40)", (1, 3), (2, 3, 16), fails="does not hold 40 columns"),
    case(CONVOLUTION, *noise((1, 9, 4), (2, 1, 6, 16))),
    case(TRANSPOSED, *noise((1, 9, 4), (4, 1, 4, 16))),
    case(f"vm.winograd_conv(%a, %b, %c, {WINDOWS}, side=2)", *WINOGRAD),
]
