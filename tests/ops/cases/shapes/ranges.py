import numpy as np
from table import case, f32, i32, i64

CASES = [
    case('arange(1f, 2f, 0.25f, dtype="float32")', expect=f32([1, 1.25, 1.5, 1.75])),
    case('(arange(5, 0, -2, dtype="int32"), arange(5, 0, 1, dtype="int32"))', expect=(i32([5, 3, 1]), i32([]))),
    case('(arange(%a, %b, %c, dtype="float32"), arange(%b, %a, %c, dtype="float32"))', f32(2), f32(-1), f32(-0.7)),
    case('arange(%a, %b, %c, dtype="int8")', *map(np.int8, (127, -128, -128)), expect=np.int8([127, -1])),
    case('arange(%a, %b, %b, dtype="int64")', i64(-(2**63)), i64(2**63 - 1), expect=i64([-(2**63), -1, 2**63 - 2])),
    case('arange(0, 3, %a, dtype="int32")', i32(0), fails="the step must not be 0"),
    case('arange(0f, %a, 1f, dtype="float32")', f32(np.nan), fails="its length is not a number"),
    case('arange(0i64, %a, 1i64, dtype="int64")', i64(2**62), fails="the range is too long"),
    case("meshgrid((%a, %b))", i32([1, 2]), i32(3), expect=(i32([[1], [2]]), i32([[3], [3]]))),
    case('meshgrid((%a, %b, %a), indexing="xy")', (2,), (3,), dtypes=["float32", "bool"]),
    case('arange(%a, 9f, %b + 3f, dtype="float32")', (), ()),
]
