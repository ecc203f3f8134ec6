import numpy as np
from table import case, f32, i32, i64

CHANNELS = i32(np.arange(8).reshape(1, 8, 1, 1))

CASES = [
    case("transpose(-%a, axes=[2, 0, 1])", (2, 67, 75)),
    case("transpose(%a)", i32([[1, 2, 3]]), expect=i32([[1], [2], [3]])),
    case("(transpose(%a, axes=[1, -1, 0]), transpose(%b))", (2, 3, 5), (), dtypes=["float16", "bool"]),
    case("tile(%a, reps=[2, 2])", i32([1, 2]), expect=i32([[1, 2, 1, 2], [1, 2, 1, 2]])),
    case("(tile(%a, reps=[3]), tile(%a, reps=[0, 1]), tile(%b, reps=[2]))", (2, 3), (), dtypes=["float32", "int8"]),
    case("dyn.tile(%a, %b)", (2, 3), f32([2, 1, 3])),
    case("dyn.tile(%a, %b)", (0,), i64([2**47])),
    case("dyn.tile(%a, %b)", (2,), i64([-1]), fails="must not be negative"),
    case("dyn.tile(%a, %b)", (4,), i64([2**62]), fails="too large"),
    case("repeat(%a, repeats=2)", i32([[1], [2]]), expect=i32([1, 1, 2, 2])),
    case("(repeat(%a, repeats=3, axis=-1), repeat(%a, repeats=0, axis=0))", (2, 3), dtypes=["float64", "bool"]),
    case("nn.depth_to_space(%a, block_size=2)", CHANNELS, expect=i32([[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]])),
    case('nn.depth_to_space(%a, block_size=2, mode="CRD")', CHANNELS, expect=CHANNELS.reshape(1, 2, 2, 2)),
    case('nn.depth_to_space(%a, block_size=2, layout="NHWC")', (2, 3, 1, 8)),
    case("nn.depth_to_space(%a, block_size=2)", (1, 6, 1, 1), fails="6 channels do not divide into blocks of 4"),
    case("nn.space_to_depth(%a, block_size=2)", i32([[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]]), expect=CHANNELS),
    case('nn.space_to_depth(%a, block_size=3, layout="NHWC")', (2, 3, 6, 2)),
    case("nn.space_to_depth(%a, block_size=2)", (1, 1, 2, 3), fails="2 by 3 pixels do not divide"),
]
