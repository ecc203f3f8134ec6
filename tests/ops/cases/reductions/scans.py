from table import case, f32, i32

GRID = i32([[1, 2, 3], [4, 5, 6]])

CASES = [
    case("cumsum(%a)", GRID, expect=i32([1, 3, 6, 10, 15, 21])),
    case('cumsum(%a, axis=0, exclusive=True, dtype="float32")', GRID, expect=f32([[0, 0, 0], [1, 2, 3]])),
    case("cumsum(%a, axis=1)", (2, 7, 19), dtypes=["float32", "float16", "uint8", "bool"]),
    case('cumsum(%a * %a, dtype="int8")', (3, 1, 5), dtypes=["float64", "int64"]),
    case("(cumsum(%a), cumprod(%b, axis=0, exclusive=True), cumsum(%b))", (), (0, 3)),
    case("cumprod(%a, axis=-1, exclusive=True)", GRID, expect=i32([[1, 1, 2], [1, 4, 20]])),
    case("cumprod(%a, axis=-1)", (3, 9), dtypes=["float64", "int8", "bool"]),
    case("(cumprod(%a * %b, axis=0), cumprod(%a * %b, exclusive=True), prod(%a * %b))", (2, 3), f32([1, 0, 1])),
    case("linear_scan(%a, %b)", f32([9, 2, 3]), f32([1, 1, 1]), expect=f32([1, 3, 10])),
    case("linear_scan(%a, %b, backwards=True)", f32([9, 2, 3]), f32([1, 1, 1]), expect=f32([9, 4, 1])),
    case("(linear_scan(%a, %b, axis=-1), linear_scan(%a, %b, backwards=True))", (3, 4), (3, 4)),
    case("linear_scan(%a, %a)", (0, 2), dtypes=("float32", "float16")),
]
