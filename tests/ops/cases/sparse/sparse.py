import numpy as np
from table import case, f32, i32, i64

CSR = i32([1, 2, 3]), i32([2, 0, 1]), i32([0, 1, 1, 3])  # [[0, 0, 1], [0, 0, 0], [2, 3, 0]]
PLACES = i32([1, 0, 1]), i64([0, 2, 3])
DENSE = i32([[1, 10, 100], [2, 20, 200]])
ROWS = i32([[1, 2], [1, 0], [4, 3]])

CASES = [
    case("nn.sparse_dense(%a, %b, %c, %d)", DENSE, *CSR, expect=i32([[100, 0, 32], [200, 0, 64]])),
    case("nn.sparse_dense(%a, %b, %c, %d, sparse_lhs=True)", (35, 4), (3, 3, 2), *PLACES, dtypes=["float32"]),
    case("nn.sparse_dense(%a, %b, %c, %d)", (2, 3), (3, 3, 2), *PLACES, fails="1 is out of bounds for a size of 1"),
    case("nn.sparse_dense(%a, %b, %c, %d)", DENSE, *CSR[:2], i32([0, 2, 1]), fails="at most 3, but number 2 is 1"),
    case("nn.sparse_conv2d(%a, %b, %c, %d)", (2, 3, 2, 2), (3, 4), *PLACES, dynamic=False),
    case(
        'nn.sparse_conv2d(%a, %b, %c, %d, layout="NCHW", kernel_size=[3, 3])',
        *(i32([[[[1, 2], [3, 4]]]]), i32([[[1]], [[10]]]), i32([4, 5]), i32([0, 2])),
        expect=i32([[[[21, 2], [43, 4]]]]),
    ),
    case(
        "nn.sparse_add(%a, %b, %c, %d)", np.eye(3, dtype="int32"), *CSR, expect=i32([[1, 0, 1], [0, 1, 0], [2, 3, 1]])
    ),
    case("nn.sparse_transpose(%a, %b, %c)", *CSR, expect=(i32([2, 3, 1]), i32([2, 2, 0]), i32([0, 1, 2, 3]))),
    case("nn.sparse_transpose(%a, %b, %c)", *CSR[:2], i32([0, 1, 3]), fails="the index 2 is out of bounds"),
    case("dyn.sparse_to_dense(%a, %b, 9, %c)", i32([2, 7]), i32([1, 2]), i64([3]), expect=i32([9, 9, 1])),
    case("dyn.sparse_to_dense(%a, %b, %c, %d)", ROWS, (3,), (), i32([5, 4])),
    case(
        "sparse_fill_empty_rows(%a, %b, %c, %d)",
        *(ROWS, f32([0.5, 2, 3]), i32([6, 4]), f32([9])),
        expect=(
            i64([[0, 0], [1, 2], [1, 0], [2, 0], [3, 0], [4, 3], [5, 0]]),
            *(f32([9, 0.5, 2, 9, 9, 3, 9]), i64([1, 0, 1, 1, 0, 1])),
        ),
    ),
    case("sparse_fill_empty_rows(%a, %b, %c, 0)", ROWS, CSR[0], i32([4, 4]), fails="at most 3, but number 2 is 4"),
    case(
        "sparse_reshape(%a, %b, %c)",
        *(ROWS, i32([5, 4]), i64([2, -1, 5])),
        expect=(i32([[0, 1, 1], [0, 0, 4], [1, 1, 4]]), i64([2, 2, 5])),
    ),
    case("sparse_reshape(%a, %b, %c)", ROWS, i32([5, 4]), i32([3, -1]), fails="20 elements do not fit"),
    case("sparse_reshape(%a, %b, %c)", ROWS, i32([5, 3]), i32([-1]), fails="coordinate 1 of entry 2 is 3"),
]
WITHOUT_RULE = dict.fromkeys(
    [f"nn.sparse_{name}" for name in ("dense", "conv2d", "add", "transpose")]
    + ["sparse_fill_empty_rows", "sparse_reshape"],
    "TVM has none either",
)
UNCHECKED = dict.fromkeys(["nn.sparse_dense(", "nn.sparse_conv2d("], "it has no rule")
