import numpy as np
from table import case, f32

FLOATS = ["float32", "float16", "float64"]
SPECIAL = f32([[np.nan, 1], [np.inf, 1], [-np.inf, 1], [-np.inf, -np.inf], [1000, 1001]])
ONES, ZEROS = f32([1, 1]), f32([0, 0])

CASES = [
    case("nn.softmax(%a)", (3, 19), dtypes=FLOATS),
    case("(nn.fast_softmax(%a, axis=1), nn.log_softmax(%a, axis=0))", (2, 3, 5)),
    case("(nn.softmax(%a), nn.log_softmax(%a, axis=0))", (2, 0), dynamic=False),
    case("(nn.softmax(%a), nn.log_softmax(%a))", SPECIAL),
    case("nn.softmax(%a)", np.log(f32([1, 3])), expect=f32([0.25, 0.75])),
    case("nn.log_softmax(%a)", (2, 7), dtypes=["float16"], dynamic=False),
    case("nn.batch_norm(%a, %b, %c, %d, abs(%e))", (2, 3, 5), (3,), (3,), (3,), (3,), dtypes=FLOATS[:2]),
    case(
        "nn.batch_norm(%a, %b, %b, %b, %c, axis=-1, epsilon=1f, center=False, scale=False)",
        *(f32([[7], [1]]), f32([3]), f32([3])),
        expect=(f32([[2], [-1]]), f32([3]), f32([3])),
    ),
    case("nn.batch_norm(%a, %b, %b, %b, %c)", (2, 3), (3,), (4,), fails="a vector of shape (4) does not fit"),
    case("nn.layer_norm(%a, %b, %c)", (3, 17), (17,), (17,), dtypes=FLOATS),
    case("nn.layer_norm(%a, %b, %b, axis=0, center=False)", (3, 5), (3,), dynamic=False),
    case("nn.layer_norm(%a, %b, %c, epsilon=0f)", f32([1, 5]), f32([2, 3]), f32([10, 20]), expect=f32([8, 23])),
    case("nn.layer_norm(%a, %b, %c)", SPECIAL, ONES, ZEROS),
    case("nn.instance_norm(%a, %b, %c)", (2, 3, 4, 5), (3,), (3,)),
    case("nn.instance_norm(%a, %b, %b, axis=2, scale=False)", (2, 5, 3), (3,), dynamic=False),
    case("nn.instance_norm(%a, %b, %b)", (2, 3, 0), (3,), dynamic=False),
    case("nn.group_norm(%a, %b, %c, num_groups=2)", (2, 6, 5), (6,), (6,), dtypes=FLOATS[:2]),
    case(
        "nn.group_norm(%a, %b, %b, num_groups=2, axis=-1, epsilon=0f, center=False)",
        *(f32([1, 3, 9, 5]), f32([1, 2, 3, 4])),
        expect=f32([-1, 2, 3, -4]),
    ),
    case("nn.group_norm(%a, %b, %b, num_groups=2)", (1, 3), (3,), fails="3 channels do not divide into 2 groups"),
    case("nn.l2_normalize(%a, eps=0.001f, axis=[0, 2])", (2, 3, 5), dtypes=FLOATS[:2]),
    case("nn.l2_normalize(%a, eps=4f, axis=[1])", f32([[3, 4], [1, 0]]), expect=f32([[0.6, 0.8], [0.5, 0]])),
    case("nn.l2_normalize(%a, eps=0.001f, axis=None)", ()),
    case("nn.lrn(%a, alpha=0.5f)", (2, 7, 2, 3), dtypes=FLOATS[:2]),
    case("nn.lrn(%a, size=3, axis=-1, bias=0f, alpha=3f, beta=1f)", f32([1, 2, 3]), expect=f32([1 / 5, 1 / 7, 3 / 13])),
    case("nn.lrn(%a, size=2, axis=0, bias=0f, alpha=2f, beta=1f)", f32([1, 2, 3]), expect=f32([1, 2 / 5, 3 / 13])),
    case("nn.lrn(%a, size=4, alpha=0.5f)", (2, 7, 2)),
    case("nn.lrn(%a, size=9223372036854775807)", SPECIAL),
]
