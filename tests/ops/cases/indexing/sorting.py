import numpy as np
from table import case, f32, i32, i64

AWKWARD = f32([np.nan, 0.0, -np.inf, -0.0, -np.nan, np.inf, -1, -2])
REPEATS = i64([7, 3, 7, 5, 3, 7])

CASES = [
    case("sort(%a)", i32([3, -1, 2]), expect=i32([-1, 2, 3])),
    case("sort(%a, axis=1, is_ascend=False)", (2, 37, 3), dtypes=["float32", "float16", "uint64", "bool"]),
    case("(sort(%a), sort(%a, axis=0))", (1, 0), dynamic=False),
    case("argsort(%a)", AWKWARD, expect=i32([2, 7, 6, 1, 3, 5, 0, 4])),
    case('argsort(%a, is_ascend=False, dtype="float32")', AWKWARD, expect=f32([0, 4, 5, 1, 3, 6, 7, 2])),
    case('argsort(%a, axis=0, dtype="int64")', (1025, 2), dtypes=["int8", "float64"]),
    case('argsort(%a, dtype="int8")', (129,), fails="the result may reach 128, which int8 cannot hold"),
    case('topk(%a, k=4, dtype="int32")', REPEATS, expect=(i64([7, 7, 7, 5]), i32([0, 2, 5, 3]))),
    case('topk(%a, k=5, ret_type="indices")', (3, 101), dtypes=["int16", "float32"]),
    case('topk(%a, k=0, axis=0, is_ascend=True, ret_type="values")', (5, 2)),
    case("topk(%a, k=4)", (3,), fails="`k` is 4, but the axis has a size of 3"),
    case("dyn.topk(%a, %b, k=None, is_ascend=True)", REPEATS, f32([1]), expect=(i64([3]), i32([1]))),
    case("dyn.topk(%a, %b, axis=0)", (19, 2), i32(-1), dtypes=["uint8"]),
    case('dyn.topk(%a, 3, ret_type="values")', (2, 19)),
    case("dyn.topk(%a, %b)", (3,), f32(4), fails="`k` is 4, but the axis has a size of 3"),
    case("dyn.topk(%a, %b)", (3,), (2,), fails="`k` must be one number, but its shape is (2)"),
    case(
        "unique(%a)",
        REPEATS,
        expect=(i64([3, 5, 7, 0, 0, 0]), i32([1, 3, 0, 0, 0, 0]), i32([2, 0, 2, 1, 0, 2]), i32([3])),
    ),
    case("unique(%a, sorted=False, return_counts=True).4", REPEATS, expect=i32([3, 2, 1, 0, 0, 0])),
    case("unique(%a, sorted=False, return_counts=True)", (41,), dtypes=["int8", "bool"]),
    case("unique(%a, return_counts=True)", AWKWARD),
    case("unique(%a)", (0,), dtypes=["float16"]),
    case("unique(%a)", (4,)),
    case("unique(concatenate((%a, %a)), sorted=False)", (4,)),
]
