import numpy as np
from table import case, i32

SQUARE = i32(np.arange(1, 5).reshape(1, 2, 2))

CASES = [
    case('layout_transform(%a, src_layout="C", dst_layout="C2c")', i32([1, 2, 3]), expect=i32([[1, 2], [3, 0]])),
    case('layout_transform(%a, src_layout="NCHW", dst_layout="NHWC")', (2, 3, 1, 5), dtypes=["float32", "bool"]),
    case('layout_transform(%a, src_layout="NCHW4c", dst_layout="NHWC")', (1, 2, 3, 2, 4)),
    case('layout_transform(%a, src_layout="OI2i", dst_layout="IO3i2o")', (3, 2, 2)),
    case('layout_transform(%a, src_layout="C4c", dst_layout="C")', (2, 3), fails="does not have the layout C4c"),
    case(
        "nn.space_to_batch_nd(%a, block_shape=[1, 2], paddings=[[0, 0], [1, 1]], pad_value=9f)",
        SQUARE,
        expect=i32([[[9, 2], [9, 4]], [[1, 9], [3, 9]]]),
    ),
    case("nn.space_to_batch_nd(%a, block_shape=[2, 3], paddings=[[1, 0], [0, 2]])", (2, 3, 4, 2)),
    case("nn.space_to_batch_nd(%a, block_shape=[2], paddings=[[0, 0]])", (1, 3), fails="size of 3 does not divide"),
    case("nn.batch_to_space_nd(%a, block_shape=[2], crops=[[1, 0]])", SQUARE[0], expect=i32([[3, 2, 4]])),
    case("nn.batch_to_space_nd(%a, block_shape=[2, 3], crops=[[1, 0], [0, 2]])", (12, 2, 3, 2)),
    case("nn.batch_to_space_nd(%a, block_shape=[2], crops=[[0, 0]])", (3, 1), fails="a batch of 3 does not divide"),
    case("nn.batch_to_space_nd(%a, block_shape=[2], crops=[[2, 1]])", (2, 1), fails="cut more than the 2 elements"),
]
