import numpy as np
from table import case, i32

CASES = [
    case("nn.dense(%a, %b, units=7)", (3, 37), (7, 37), dtypes=["float32", "float16", "float64", "int8"]),
    case("nn.dense(%a, %b)", (2, 1, 0), (3, 0)),
    case("nn.dense(%a, %b)", i32([[1, 2]]), i32([[3, 4], [5, 6]]), expect=i32([[11, 17]])),
    case('nn.dense(%a, %a, out_dtype="int32")', np.array([[100, 100]], "int8"), expect=i32([[20000]])),
    case("nn.dense(%a, %b)", (1, 3), (2, 4), fails="does not fit a weight of shape (2, 4)"),
]
