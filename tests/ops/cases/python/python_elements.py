import numpy as np
from table import case, i32, i64

GRID = i32([[1, 2, 3], [4, 5, 6]])
ANY = ["float32", "bool", "uint8"]

CASES = [
    case("py.item(%a, (%b, %c))", GRID, i64(-1), i64(1), expect=i32(5)),
    case("py.item(%a, (1i64, -3i64))", (2, 3), dtypes=ANY),
    case("py.item(%a, ())", ()),
    case("py.item(%a, (%b, 0i64))", (2, 3), i64(-3), fails="index -3 is out of bounds for axis 0 with size 2"),
    case("py.item(%a, (%b,))", (0,), i64(0), fails="index 0 is out of bounds for axis 0 with size 0"),
    case("py.with_item(%a, (%b, -1i64), 9)", GRID, i64(0), expect=i32([[1, 2, 9], [4, 5, 6]])),
    case("(py.with_item(%a, (2i64,), %b), %a)", (3,), (), dtypes=ANY),
    case("py.with_item(%a, (%b,), 1f)", (3,), i64(3), fails="index 3 is out of bounds for axis 0 with size 3"),
    case("py.view(%a, %b, (2i64, 2i64), (-1i64, 3i64))", GRID, i64(2), expect=i32([[3, 6], [2, 5]])),
    case("(py.view(%a, 4i64, (), ()), py.view(%a, 1i64, (3i64,), (0i64,)))", (2, 3), dtypes=ANY),
    case("py.view(%a, 0i64, (1i64, 2i64), (0i64, 0i64))", ()),
    case("py.view(%a, %b, (0i64,), (1i64,))", (0, 3), i64(-1)),
    case("py.view(%a, %b, (3i64,), (2i64,))", (2, 3), i64(2), fails="a view leaves a tensor of shape (2, 3)"),
    case("py.view(%a, 0i64, (5i64,), (%b,))", (2, 3), i64(2**62), fails="a view leaves a tensor"),
    case("py.slice(%a, %b, 2i64, -2i64, axis=1)", GRID, i64(2), expect=i32([[3, 1], [6, 4]])),
    case("py.slice(%a, 1i64, %b, 1i64, axis=0)", (4, 2), i64(3), dtypes=ANY),
    case("py.slice(%a, 7i64, %b, 1i64, axis=0)", (4, 2), i64(0)),
    case("py.slice(%a, 1i64, %b, 1i64, axis=0)", (4, 2), i64(4), fails="a view leaves a tensor"),
    case("py.with_view(%a, 4i64, (2i64,), (%b,), %c)", GRID, i64(-3), i32([8, 9]), expect=i32([[1, 9, 3], [4, 8, 6]])),
    case("(py.with_view(%a, 0i64, (2i64, 2i64), (3i64, 2i64), %b), %a)", (2, 3), (1,), dtypes=ANY),
    case("py.with_view(%a, %b, (), (), 0)", GRID, i64(5), expect=i32([[1, 2, 3], [4, 5, 0]])),
    case("py.with_view(%a, %b, (2i64,), (1i64,), %c)", (3,), i64(2), np.float32(0), fails="a view leaves a tensor"),
    case("py.with_item(%a, (1i64, -1i64), %b, accumulate=True)", (2, 3), (), dtypes=("float32", "float16", "int32")),
    case("py.with_view(%a, 1i64, (2i64, 3i64), (1i64, %c), %b, accumulate=True)", (2, 3), (2, 3), i64(1)),
    case("py.with_view(%a, 0i64, (3i64,), (0i64,), 2, accumulate=True)", i32([1, 1]), expect=i32([7, 1])),
    case("(py.slice(%a, 2i64, 2i64, %b, axis=1), py.slice(%a, 1i64, 3i64, 0i64, axis=0))", (2, 3, 2), i64(-2)),
]
