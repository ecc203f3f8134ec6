from table import case, f32, i32

CASES = [
    case("cast_like(%a, %b)", f32([1.9, -3e10]), i32([[0]]), expect=i32([1, -(2**31)])),
    case("(cast_like(%a, %b) + %b, cast_like(2, %b) * %b, cast_like(%b, 1))", (3,), (2, 3), dtypes=["float32", "int8"]),
    case('reinterpret(%a, dtype="int32")', f32([1, -2]), expect=i32([0x3F800000, -0x40000000])),
    case('reinterpret(%a, dtype="uint16")', (2, 3), dtypes=["float16", "int16"]),
    case("annotation.checkpoint(annotation.stop_fusion(%a + %a) * annotation.stop_fusion(%b))", (3,), ()),
    case('annotation.cast_hint(%a, dtype="int8")', f32([0.5]), expect=f32([0.5])),
    case("(stop_gradient(%a), %a)", (3,)),
    case('(reinterpret(%a, dtype="float32"), annotation.cast_hint(%a, dtype="int8"), cast_like(%a, %b))', (3,), (2,)),
]
