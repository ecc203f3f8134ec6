import numpy as np
from table import case, f32, i32

SPECIAL = f32([np.nan, np.inf, -np.inf, -0.0, -2, 3])

CASES = [
    case("nn.relu(%a)", (3, 11), dtypes=["float32", "float16", "int8", "uint8"]),
    case("nn.relu(%a)", SPECIAL, expect=f32([np.nan, np.inf, 0, 0, 0, 3])),
    case("nn.leaky_relu(%a, alpha=0.1f)", (), dtypes=["float16", "float64"]),
    case("nn.leaky_relu(%a)", SPECIAL, expect=f32([np.nan, np.inf, -np.inf, 0, -0.5, 3])),
    case("nn.prelu(%a, %b)", (2, 3, 5), (3,), dtypes=["float32", "float16", "int32"]),
    case("nn.prelu(%a, %b, axis=0)", f32([[-1, 2], [-3, 4]]), f32([2, 3]), expect=f32([[-2, 2], [-9, 4]])),
    case("nn.bias_add(%a, %b, axis=-1)", (2, 9), (9,), dtypes=["float32", "float16", "uint8"]),
    case("(nn.bias_add(%a, %b), nn.prelu(%a, %b))", (2, 3), (1,)),
    case("nn.bias_add(%a, %b)", (2, 0, 3), (0,)),
    case("nn.bias_add(%a, %b, axis=0)", i32([[1, 2], [3, 4]]), i32([10, 20]), expect=i32([[11, 12], [23, 24]])),
    case("nn.bias_add(%a, %b)", (2, 3), (2,), fails="a vector of shape (2) does not fit axis 1"),
    case("nn.dropout(%a, rate=0.9f)", f32([2, 3]), expect=(f32([2, 3]), f32([1, 1]))),
    case("nn.dropout(%a).0", (), dtypes=["float16"]),
    case("(fast_exp(%a), fast_tanh(%a), fast_erf(%a))", (9,)),
]
