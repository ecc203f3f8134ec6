from table import case, f32, i32, i64

CASES = [
    case('(zeros(shape=[2], dtype="float32"), ones(shape=[], dtype="int32"))', expect=(f32([0, 0]), i32(1))),
    case("(zeros_like(%a), ones_like(%a))", (3, 2), dtypes=["float32", "bool", "uint8"]),
    case(
        '(dyn.zeros(%a, dtype="int32"), dyn.ones(%b, dtype="float32"))', i64([2]), i32([]), expect=(i32([0, 0]), f32(1))
    ),
    case('dyn.zeros(%a, dtype="bool")', i64([2, -3]), fails="the shape (2, -3) has a negative size"),
    case('dyn.ones(%a, dtype="bool")', i64([2**32, 2**32]), fails="is too large"),
    case('(full(2.5f, shape=[2], dtype="int32"), full(%a, shape=[]))', f32(3), expect=(i32([2, 2]), f32(3))),
    case("dyn.full(%a, %b)", (), i64([3, 1, 2]), dtypes=["float16", "bool"]),
    case("(full_like(%a, 3), full_like(%a, %b) + %a)", (2, 3), (), dtypes=["float32", "int8"]),
    case('(shape_of(%a, dtype="int64"), shape_of(%b))', (2, 0, 3), (), expect=(i64([2, 0, 3]), i32([]))),
    case('(ndarray_size(%a, dtype="float32"), ndarray_size(%b))', (2, 3), (), expect=(f32(6), i32(1))),
    case('shape_of(%a, dtype="int8")', (128,), fails="int8 cannot hold the sizes (128)"),
    case("(full(%a, shape=[2, 3]), dyn.full(%a, %b))", (), i64([2, 2])),
]
