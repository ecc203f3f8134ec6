import numpy as np
from table import case, f32, i32

CASES = [
    case("nn.dense(%a, %b, units=7)", (3, 37), (7, 37), dtypes=["float32", "float16", "float64", "int8"]),
    case("nn.dense(%a, %b)", (2, 1, 0), (3, 0)),
    case("nn.dense(%a, %b)", i32([[1, 2]]), i32([[3, 4], [5, 6]]), expect=i32([[11, 17]])),
    case('nn.dense(%a, %a, out_dtype="int32")', np.array([[100, 100]], "int8"), expect=i32([[20000]])),
    case("nn.dense(%a, %b)", (1, 3), (2, 4), fails="does not fit a weight of shape (2, 4)"),
    case("nn.matmul(%a, %b, units=19)", (2, 3, 7), (7, 19), dtypes=["float32", "float16", "int8"]),
    case("nn.matmul(%a, %b, transpose_a=True)", (5, 3), (5, 2)),
    case("nn.matmul(%a, %b, transpose_a=True, transpose_b=True)", (5, 3), (6, 5), dynamic=False),
    case("nn.matmul(%a, %b)", i32([1, 2]), i32([[3, 4], [5, 6]]), expect=i32([13, 16])),
    case("nn.matmul(%a, %b)", (2, 0), (0, 3), expect=np.zeros((2, 3), "float32")),
    case("nn.batch_matmul(%a, %b)", (1, 3, 5), (2, 5, 4)),
    case('nn.batch_matmul(%a, %b, transpose_b=True, out_dtype="int32")', (2, 3, 5), (1, 6, 5), dtypes=["int8"]),
    case("nn.batch_matmul(%a, %a, transpose_a=True)", i32([[[1, 2]]]), expect=i32([[[1, 2], [2, 4]]])),
    case("nn.batch_matmul(%a, %b)", (2, 1, 1), (3, 1, 1), fails="do not broadcast"),
    case("matrix_inverse(%a)", f32([[0, 2], [4, 0]]), expect=f32([[0, 0.25], [0.5, 0]])),
    case("matrix_inverse(%a)", f32([[-0.5, 1], [0, 0.25]]), expect=f32([[-2, 8], [0, 4]])),  # a negative pivot
    case("relax.onnx.det(%a)", f32([[-0.5, 1], [0, 0.25]]), expect=f32(-0.125)),
    case("matrix_inverse(%a)", (2, 3, 3)),
    case("matrix_inverse(%a)", f32([[1, 2], [2, 4]]), fails="a singular matrix has no inverse"),
]
