import numpy as np
from table import case

RANDOM = np.random.default_rng(0)
CONVOLUTION = "kernel_size=[3], strides=[2], padding=[1, 0], dilation=[1], groups=2, channels=5, filters=3"


def levels(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def operands(x, words, columns):
    """The table holds zero points, and the sums that go with these words."""
    sums = words.view("int8").reshape(*words.shape, 4).sum((-3, -1), dtype="int32").reshape(*words.shape[:-3], -1)
    sums = sums[..., :columns].ravel()
    return x, np.array(7, "int32"), words, np.stack([levels("int8", len(sums)).astype("int32"), sums])


ONE_TO_FOUR = np.full((1, 1, 16), 0x04030201, "int32")
FIVE_CHANNELS = levels("int32", 2, 1, 6, 16) & np.int32([[-1], [255]] * 3)
FLOATS, SCALES = RANDOM.standard_normal((3, 20), "float32"), RANDOM.random((2, 2, 16), "float32") / 16

CASES = [
    case("vm.byte_dense(%a, %b, %c, %d, units=19)", *operands(levels("uint8", 7, 20), levels("int32", 2, 5, 16), 19)),
    case(
        "vm.byte_dense(%a, %b, %c, %d, units=1, is_symmetric=True)",
        *operands(np.int8([8, 7, 7, -3]), ONE_TO_FOUR, 1),
        expect=np.int32([-39]),
    ),
    case(
        'vm.byte_dense(cast(%a, dtype="int8"), %b, %c, %d, units=1)',
        *((9,), *operands(None, ONE_TO_FOUR, 1)[1:]),
        fails="does not fit",
    ),
    case(f"vm.byte_conv(%a, %b, %c, %d, {CONVOLUTION})", *operands(levels("int8", 1, 9, 10), FIVE_CHANNELS, 3)),
    case("vm.block_dense(%a, %b, %c, units=19, bits=4, block=16)", FLOATS, levels("int32", 2, 4, 16), SCALES),
    case(
        "vm.block_dense(%a, %b, %c, %d, units=19, bits=8, block=16, quantises=True)",
        *(FLOATS, levels("int32", 2, 8, 16), SCALES / 16, levels("uint8", 2, 2, 16)),
    ),
    case(
        "vm.block_dense(%a, %b, %c, %d, units=3, bits=8, block=8, quantises=True)",
        np.float32([[127, -1, 0, 0, 0, 0, 0, 0]]),
        np.full((1, 2, 16), 0x03030303, "int32"),
        np.resize(np.float32([-np.inf, np.inf, 0.5]), (1, 1, 16)),
        np.resize(np.uint8([1, 3, 2]), (1, 1, 16)),
        expect=np.float32([[-np.inf, np.nan, 63]]),
    ),
]
