from table import case, i32, i64

CASES = [
    case("vm.shaped_like(%a, %b)", (2, 3), (2, 3)),
    case("broadcast_to(%a, shape=[2, 2])", i32([[1], [2]]), expect=i32([[1, 1], [2, 2]])),
    case("(broadcast_to(%a, shape=[2, 3, 5]), broadcast_to(%b, shape=[0]))", (3, 1), (), dtypes=["float32", "bool"]),
    case("broadcast_to(%a, shape=[1])", (3,), fails="the shape (3) does not broadcast to (1)"),
    case("dyn.broadcast_to(%a, %b)", (1, 3), i64([2, 5, 3])),
    case("dyn.broadcast_to(%a, %b)", (1,), i32([-1]), fails="the shape (-1) has a negative size"),
    case("broadcast_to_like(%a, %b)", (3, 1), (2, 3, 5)),
    case("collapse_sum_like(%a, %b)", i32([[1, 2], [3, 4]]), i32([[0], [0]]), expect=i32([[3], [7]])),
    case("collapse_sum_like(%a, %b)", (2, 3, 5), (3, 1), dtypes=["float32", "float16", "bool", "uint8"]),
    case("(collapse_sum_like(%a, %b), collapse_sum_like(%a, %a), collapse_sum_like(%c, %b))", (2, 3), (), (0, 2)),
    case("collapse_sum_like(%a, %b)", (2, 3), (2,), fails="the shape (2) does not broadcast to (2, 3)"),
    case("(collapse_sum_to(%a, %b), collapse_sum_to(%a, %b, shape=[1, 3]))", (2, 5, 3), i32([1, 3])),
    case("collapse_sum_to(%a, %b, shape=[1])", (3,), i32([3]), fails="the shapes (1) and (3) differ"),
]
