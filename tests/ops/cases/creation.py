from table import case, f32, i32

CASES = [
    case('(zeros(shape=[2], dtype="float32"), ones(shape=[], dtype="int32"))', expect=(f32([0, 0]), i32(1))),
    case("(zeros_like(%a), ones_like(%a))", (3, 2), dtypes=["float32", "bool", "uint8"]),
]
