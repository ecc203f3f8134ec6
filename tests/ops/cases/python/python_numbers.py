import numpy as np
from table import case, f32, i32, i64

MOST = 2**63 - 1
WRAPS = "OverflowError: an int has left 64 bits"

CASES = [
    case('py.require(%a, (), message="never")', np.array(True), expect=np.array(True)),
    case('py.require(%a, (%b, 2i64), message="{} of {}")', np.array(False), i64(-7), fails="-7 of 2"),
    case('py.checked(%a, %b, operation="add")', i64(MOST), i64(-MOST - 1), expect=i64(-1)),
    case('py.checked(%a, %b, operation="add")', i64(MOST), i64(1), fails=WRAPS),
    case('py.checked(%a, %b, operation="subtract")', i64(-1), i64(MOST), expect=i64(-MOST - 1)),
    case('py.checked(%a, %b, operation="subtract")', i64(0), i64(-MOST - 1), fails=WRAPS),
    case('py.checked(%a, %b, operation="multiply")', i64(-(2**31)), i64(2**32), expect=i64(-MOST - 1)),
    case('py.checked(%a, %b, operation="multiply")', i64(2**31), i64(2**32), fails=WRAPS),
    case('py.checked(%a, %b, operation="multiply")', i64(-1), i64(-MOST - 1), fails=WRAPS),
    case("py.floor_divide(%a, %b)", f32([1, -1, 7, 1]), f32([0.1, np.inf, -2, 0]), expect=f32([9, -1, -4, np.inf])),
    case("py.floor_divide(%a, %b)", (4, 5), (5,), dtypes=["float64", "float32"]),
    case("py.compare(%a, %b)", i32([1, 2, 9]), i32([1, 3]), expect=i64(-1)),
    case("py.compare(%a, %b)", i32([1, 2]), i32([1]), expect=i64(1)),
    case("(py.compare(%a, %a), py.compare(%a, %b), py.compare(%b, %b))", (3,), (0,), dtypes=["uint32"]),
]
