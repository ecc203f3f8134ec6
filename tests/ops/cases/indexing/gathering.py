import numpy as np
from table import case, f32, i32, i64

GRID = i32([[1, 2, 3], [4, 5, 6]])
HUGE = np.array([1, 2**64 - 2], "uint64")

CASES = [
    case("take(%a, %b)", GRID, i32([-1, 4, 9]), expect=i32([1, 5, 6])),
    case('take(%a, %b, axis=1, mode="wrap")', GRID, i64([-1, 4]), expect=i32([[3, 2], [6, 5]])),
    case('(take(%a, %b), take(%a, %b, mode="wrap"))', GRID, HUGE, expect=(i32([2, 6]), i32([2, 3]))),
    case("take(%a, %b, axis=1, batch_dims=1)", GRID, i32([2, 0]), expect=i32([3, 4])),
    case("take(%a, %b, axis=-2)", (2, 7, 3), (2, 5), dtypes=["int8", "uint16", "uint64"]),
    case('take(%a, %b, axis=2, batch_dims=-1, mode="wrap")', (2, 3, 5, 2), (2, 4), dtypes=["int32"]),
    case('take(%a, %b, mode="fast")', (2, 3, 5), i32([[29, 0], [7, 16]]), dtypes=["float16", "bool"]),
    case('(take(%a, 5), take(%b, -1, axis=0), take(%b, -1, mode="wrap"))', (), (3, 2)),
    case("(take(%a, %b, axis=0), take(%a, %b))", (3, 0), i32([])),
    case("take(%a, %b, axis=0)", (0, 3), i32([0]), fails="there is nothing to take from shape (0, 3)"),
    case('take(%a, %b, mode="fast")', (3,), i32([0, -1, 7]), fails="the index -1 is out of bounds for a size of 3"),
    case('take(%a, -1, axis=0, mode="fast")', (3, 0), fails="the index -1 is out of bounds for a size of 3"),
    case('take(%a, %b, mode="fast")', (3,), HUGE, fails="the index 18446744073709551614 is out of bounds"),
    case("take(%a, %b, axis=1, batch_dims=1)", (3, 2), i32([0]), fails="a batch of shape (3), but the indices one"),
    case("gather(%a, %b, axis=1)", GRID, i32([[2, -3], [1, 1]]), expect=i32([[3, 1], [5, 5]])),
    case("gather(%a, %b, axis=-3)", (10, 3, 5), (13, 2, 5), dtypes=["int16", "uint8", "uint64"]),
    case("gather(%a, %b, axis=0)", (0, 2), (0, 2), dtypes=["int64"]),
    case("gather(%a, %b, axis=0)", (2, 2), i32([[0, 2], [-3, 0]]), fails="the index 2 is out of bounds"),
    case("gather(%a, %b, axis=0)", (2, 1), i32([[0, 0]]), fails="do not fit data of shape (2, 1)"),
    case("gather_nd(%a, %b)", GRID, i32([[1, 0, 1], [0, -1, 1]]), expect=i32([4, 3, 5])),
    case("gather_nd(%a, %b, batch_dims=1)", GRID, f32([[2, 0]]), expect=i32([3, 4])),
    case("gather_nd(%a, %b, batch_dims=1, index_rank=2)", (3, 10, 11, 2), (2, 3, 5), dtypes=["int32", "uint32"]),
    case("gather_nd(%a, %b)", (2, 3), i64([1, 2]), dtypes=["float64", "bool"]),
    case("gather_nd(%a, %b)", (), np.zeros((0, 3), "int32")),
    case("gather_nd(%a, %b)", (2, 3), i32([[0, 5], [4, 0]]), fails="the index 5 is out of bounds for a size of 2"),
    case("gather_nd(%a, %b, index_rank=2)", (9, 9), (1, 2), dtypes=["int8"], fails="`index_rank` is 2, but"),
    case("adv_index((%a, %b, %c))", GRID, i32([[1], [0]]), i64([-1, 0]), expect=i32([[6, 4], [3, 1]])),
    case("adv_index((%a, %b, %c))", (10, 11, 3), (5, 1), (1, 3), dtypes=["int64", "uint8"]),
    case("(adv_index((%a, 1)), adv_index((%a, %b, 0)))", (2, 3), i32([]), dtypes=["float16"]),
    case("adv_index((%a, %b, %c))", (2, 3), i32([]), i32([3]), fails="the index 3 is out of bounds for a size of 3"),
    case("adv_index((%a, %b, %c))", (3, 4, 2), i32([[0], [-1]]), i64([1, 1, -2])),
]
