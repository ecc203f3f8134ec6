import numpy as np
from table import case, f32

CASES = [
    case(
        "variance(%a, %b, axis=[1], exclude=True, keepdims=True)", (2, 3, 5), (1, 3, 1), dtypes=["float32", "float16"]
    ),
    case("variance(%a, %b, axis=[0], unbiased=True)", f32([[1], [5]]), f32([[3]]), expect=f32([8])),
    case("variance(%a, %b, unbiased=True)", (0,), (1,), expect=f32(np.nan)),
    case("variance(%a, %b)", (3,), (2,), fails="a mean of shape (2) does not fit data of shape (3)"),
]
