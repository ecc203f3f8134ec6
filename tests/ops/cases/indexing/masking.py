import numpy as np
from table import case, f32, i32, i64

GRID = i32([[1, 2, 3], [4, 5, 6]])

CASES = [
    case('one_hot(%a, 1, 0, depth=2, dtype="float32")', i32([1, -1, 2]), expect=f32([[0, 1], [0, 0], [0, 0]])),
    case('one_hot(%a, 2.5f, -1, depth=7, axis=1, dtype="int8")', (3, 5), dtypes=["int8", "uint64", "float32"]),
    case("one_hot(%a, True, False, depth=300, axis=0)", (), dtypes=["uint8"]),
    case('dyn.one_hot(%a, 5, 0, %b, depth=0, dtype="int32")', f32([1, 0.5]), i64(2), expect=i32([[0, 5], [0, 0]])),
    case("(dyn.one_hot(%a, 1f, 0f, %b, axis=-2), dyn.one_hot(%a, 1, 0, 3))", (2, 3), i32([0]), dtypes=["int32"]),
    case("dyn.one_hot(%a, 1, 0, %b)", i32([1]), i32(-2), fails="the depth must not be negative, but is -2"),
    case("dyn.one_hot(%a, 1, 0, %b)", i32([1]), i64(2**60), fails="is too large"),
    case("sequence_mask(%a, %b, axis=1, mask_value=-1f)", GRID, f32([1.5, 0]), expect=i32([[1, 2, -1], [-1, -1, -1]])),
    case("sequence_mask(%a, %b, mask_value=0.5f)", (7, 3, 2), (3,), dtypes=["int16", "uint64", "float16", "bool"]),
    case("sequence_mask(%a, %b)", (2, 0), (0,)),
    case("sequence_mask(%a, %b)", (2, 3), (2,), fails="there are 3 sequences, but 2 lengths"),
    case("trilu(%a, 1)", GRID, expect=i32([[0, 2, 3], [0, 0, 6]])),
    case("trilu(%a, %b, upper=False)", GRID, i64(0), expect=i32([[1, 0, 0], [4, 5, 0]])),
    case("trilu(%a, %b)", (2, 5, 3), np.array(-1, "int8"), dtypes=["float16", "bool"]),
    case("trilu(%a, %b, upper=False)", GRID, np.array(2**64 - 1, "uint64"), expect=GRID),
    case("trilu(%a, 0)", (0, 3)),
    case("matrix_set_diag(%a, %b, k1=1, k2=1)", GRID, i32([8, 9]), expect=i32([[1, 8, 3], [4, 5, 9]])),
    case(
        "matrix_set_diag(%a, %b, k1=-1, k2=2)",
        GRID,
        i32([[0, 10], [20, 30], [40, 50], [60, 0]]),
        expect=i32([[40, 20, 10], [60, 50, 30]]),
    ),
    case(
        "matrix_set_diag(%a, %b, k1=-3, k2=1, super_diag_right_align=False, sub_diag_right_align=True)",
        (2, 5, 3),
        (2, 5, 3),
        dtypes=["float64", "bool"],
    ),
    case("matrix_set_diag(%a, %b, k1=-3, k2=-2)", (4, 3), (2, 2)),
    case("matrix_set_diag(%a, %b)", (0, 3), (0,)),
    case("matrix_set_diag(%a, %b)", (2, 3), (3,), fails="the diagonals must have shape (2), not (3)"),
    case("matrix_set_diag(%a, %b, k2=3)", (2, 3), (4, 2), fails="lacks some of the diagonals 0 to 3"),
    case("dyn.one_hot(%a, %b, %c, %d, axis=0)", i32([1, 5, 0]), (), (), i32(3)),
]
