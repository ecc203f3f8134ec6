import numpy as np
from table import case, f32, i32, i64

EXTREMES = "(argmax(%a), argmin(%a), argmax(%a, select_last_index=True), argmin(%a, select_last_index=True))"
SIDES = "(searchsorted(%a, %b), searchsorted(%a, %b, right=True))"

CASES = [
    case(EXTREMES, i32([[1, 5], [1, 5]]), expect=(i32(1), i32(0), i32(3), i32(2))),
    case(EXTREMES, f32([1, np.nan, np.inf, np.nan, -np.inf]), expect=(i32(1), i32(1), i32(3), i32(3))),
    case(EXTREMES, f32([-np.inf, -np.inf]), expect=(i32(0), i32(0), i32(1), i32(1))),
    case(EXTREMES, (), dtypes=["int8"]),
    case("argmax(%a, axis=[2, 0], keepdims=True)", (3, 4, 5), dtypes=["float16", "uint64", "bool"]),
    case("argmin(%a * %a, axis=[1], exclude=True, select_last_index=True)", (3, 4, 5), dtypes=["int32"]),
    case("argmin(%a, axis=[-1])", (0, 3)),
    case("argmax(%a, axis=[0])", (0, 3), fails="there are no elements to choose from in shape (0, 3)"),
    case("argwhere(%a)", f32([[0, np.nan], [2, -0.0]]), expect=i32([[0, 1], [1, 0]])),
    case("argwhere(%a)", (3, 1, 5), dtypes=["bool", "float16"]),
    case("(argwhere(%a), argwhere(%b), argwhere(0))", (), (2, 0)),
    case(SIDES, f32([0, 2, 2, np.nan]), f32([-0.0, 2, 9, np.nan]), expect=(i32([0, 1, 3, 3]), i32([1, 3, 3, 4]))),
    case('searchsorted(sort(%a), %b, dtype="int64")', (2, 13), (2, 5), dtypes=["int8", "float16"]),
    case(SIDES, (11,), (3, 3), dtypes=["float64", "uint64", "bool"]),
    case("searchsorted(%a, %b)", (0,), ()),
    case("searchsorted(%a, %b)", (2, 3), (3, 3), fails="may differ only on the last axis"),
    case("unravel_index(%a, %b)", i32([5, 7, -1]), i64([2, 3]), expect=i32([[1, 0, 1], [2, 1, 2]])),
    case("unravel_index(%a, %b)", (), i32([2, 1, 3]), dtypes=["int8", "uint64"]),
    case("unravel_index(%a, %b)", (2, 3), (4,), dtypes=["uint8"]),
    case("unravel_index(%a, %b)", (2,), (0,), dtypes=["int64"]),
    case("unravel_index(%a, %b)", i32(1), i32([2, 0, -1]), fails="the sizes must be positive, but one is 0"),
]
