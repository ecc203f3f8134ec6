import numpy as np
from table import case, f32, i32, i64

REPEATING = f32([1, 2, 3]), i32([2, 0, -1]), f32([5, -4, 2])
BY_REDUCTION = {
    "update": [-4, 2, 2],
    "add": [-3, 2, 10],
    "mul": [-4, 2, 30],
    "min": [-4, 2, 2],
    "max": [1, 2, 5],
    "mean": [-1.5, 2, 3],
}
COLUMNS = i32([[0, 2, 0, 0], [1, 1, -2, 2]])
ALL_REDUCTIONS = ", ".join(f'scatter_elements(%a, %b, %c, axis=1, reduction="{name}")' for name in BY_REDUCTION)
ALL_MODES = ", ".join(f'scatter_nd(%a, %b, %c, mode="{name}")' for name in BY_REDUCTION if name != "mean")

CASES = [
    *[
        case(f'scatter_elements(%a, %b, %c, reduction="{name}")', *REPEATING, expect=f32(result))
        for name, result in BY_REDUCTION.items()
    ],
    case(f"({ALL_REDUCTIONS})", (3, 3), COLUMNS, (2, 4), dtypes=["float16"], dynamic=False),
    case("scatter(%a, %b, %c, axis=-2)", (2, 10, 3), (2, 13, 2), (2, 13, 2), dtypes=["int8", "uint64"]),
    case("scatter_add(%a, %b, %c)", *REPEATING, expect=f32(BY_REDUCTION["add"])),
    case("scatter_add(%a, %b, %c)", (0, 2), (0, 2), (0, 2), dtypes=["int32"]),
    case("scatter(%a, %b, %c)", (2,), i64([1, -3]), (2,), fails="the index -3 is out of bounds for a size of 2"),
    case("scatter(%a, %b, %c)", (2,), i64([1, 0]), (3,), fails="the updates must have shape (2), not (3)"),
    case("scatter_nd(%a, %b, %c)", i32([[1, 2], [3, 4]]), i32([[1]]), i32([[7, 8]]), expect=i32([[1, 2], [7, 8]])),
    case(f"({ALL_MODES})", (3, 3, 2), COLUMNS, (4, 2), dtypes=["int8", "bool"], dynamic=False),
    case('scatter_nd(%a, %b, %c, mode="add")', (3, 5), np.array([[[2], [2]]], "uint8"), (2, 1, 5)),
    case('scatter_nd(%a, %b, %c, mode="mul")', (), np.zeros((0, 3), "int32"), (3,)),
    case("scatter_nd(%a, %b, %c)", (3, 2), COLUMNS, (4,), fails="the index 2 is out of bounds for a size of 2"),
    case(
        "sparse_to_dense(%a, %b, 9, output_shape=[4])", i32([3, 0, 4, -1]), i32([1, 2, 3, 4]), expect=i32([2, 9, 9, 1])
    ),
    case("sparse_to_dense(%a, %b, %c, output_shape=[5, 7])", (30, 2), (30,), (), dtypes=["int64", "uint64"]),
    case("sparse_to_dense(1, %a, %b, output_shape=[3])", (), (), dtypes=["float16", "bool"]),
    case("sparse_to_dense(%a, %b, %b, output_shape=[0, 2])", (0, 2), (), dtypes=["int32"]),
    case("sparse_to_dense(%a, 1, 0, output_shape=[3])", (2, 2), dtypes=["int8"], fails="do not address a tensor"),
    case("sparse_to_dense(%a, %b, 0f, output_shape=[3])", i32([1]), (2,), fails="values of shape (2) do not match"),
    case("invert_permutation(%a)", i32([2, 0, 3, 1]), expect=i32([1, 3, 0, 2])),
    case("invert_permutation(%a)", (0,), dtypes=["uint8"]),
    case("invert_permutation(%a)", i64([0, 2, 2, 0]), fails="it holds 2 twice"),
    case("invert_permutation(%a)", i64([0, 0, 3]), fails="the index 3 is out of bounds"),
    case("(scatter(%a, %b, %c, axis=1), scatter_add(%a, %b, %c, axis=1))", (3, 3), i32([[2, -1], [0, 1]]), (2, 2)),
    case('(scatter_nd(%a, %b, %c), scatter_nd(%a, %b, %c, mode="max"))', (3, 2), i32([[2, 0, -1]]), (3, 2)),
    case('scatter_elements(%a, %b, %c, reduction="min")', (3,), i32([2, 0, 2]), (3,)),
    case('scatter_elements(%a, %b, %c, reduction="mul")', (3,), i32([2, 0, 2]), f32([2, 0, 3])),
    case('scatter_elements(%a, %b, %c, reduction="mean")', (3,), i32([2, 0, 2]), f32([2, 0, 3])),
    case("sparse_to_dense(%a, %b, %c, output_shape=[4])", i32([1, 7, 1, 3]), (4,), ()),
    case("sparse_to_dense(%a, %b, %c, output_shape=[2, 2])", i32([[1, 0], [0, 0]]), (), ()),
    case("is_last_write(%a, 3)", i32([[2, 0], [2, 1]]), expect=np.array([[False, True], [True, True]])),
    case(
        "is_last_write(%a, %b)", i64([2**50, 0, 2**31 - 1, 0]), i64(2**60), expect=np.array([True, False, True, True])
    ),
    case("is_last_write(%a, %b)", i32([3]), i64(3), fails="the index 3 is out of bounds for a size of 3"),
]
