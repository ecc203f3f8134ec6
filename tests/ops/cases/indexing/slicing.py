from table import case, f32, i32, i64

DIGITS = i32(range(10))
LOWEST, HIGHEST = -(2**63), 2**63 - 1

CASES = [
    case("strided_slice(%a, begin=[-2], end=[2], strides=[-3])", DIGITS, expect=i32([8, 5])),
    case("strided_slice(%a, begin=[], end=[], strides=[-4])", i32(range(9)), expect=i32([8, 4])),
    case('strided_slice(%a, begin=[3], end=[2], strides=[2], slice_mode="size")', DIGITS, expect=i32([3, 4])),
    case("strided_slice(%a, begin=[1, -9], end=[99, -1], strides=[2])", (5, 4, 3), dtypes=["float32", "bool"]),
    case("strided_slice(%a, begin=[9, 2], end=[-9, 1], strides=[-1, 1], axes=[-1, 0])", (3, 2, 5)),
    case('strided_slice(%a, begin=[1, -2], end=[-1, 9], slice_mode="size")', (3, 5)),
    case("dyn.strided_slice(%a, %b, %c, %d)", (5, 4, 3), i32([4, 1]), i32([-9, 4]), i32([-2, 2])),
    case("dyn.strided_slice(%a, %b, %c, %c)", DIGITS, i64([HIGHEST]), i64([LOWEST]), expect=i32([9])),
    case('dyn.strided_slice(%a, %b, %c, %b, slice_mode="size")', (5, 4), i64([1, 2]), i64([HIGHEST, -1])),
    case("dyn.strided_slice(%a, %b, %b, %b)", (5,), i32([0]), fails="a stride must not be 0"),
    case("(slice_like(%a, %b), slice_like(%a, %b, axes=[-2]))", (3, 4, 5), (2, 3), dtypes=["float16", "int64"]),
    case("slice_like(%a, %b)", (3,), (4,), fails="the shape (4) is larger than (3) on axis 0"),
    case("reverse(%a, axis=-1)", i32([[1, 2], [3, 4]]), expect=i32([[2, 1], [4, 3]])),
    case("(reverse(%a, axis=0), reverse(%a), reverse(%b, axis=0))", (3, 5), (0,)),
    case("reverse_sequence(%a, %b)", i32([[1, 2, 3]] * 2), i32([2, 9]), expect=i32([[2, 1, 3], [3, 2, 1]])),
    case("reverse_sequence(%a, %b, seq_axis=0, batch_axis=-1)", (4, 2, 3), i64([LOWEST, 3, 0])),
    case("reverse_sequence(%a, %b)", (3, 2), i32([1, 1]), fails="there are 2 lengths for a batch of 3"),
    case(
        "strided_set(%a, %b, %c, %d, %e)",
        *map(i32, ([0, 0, 0, 0], [1, 2], [3], [0], [-2])),
        expect=i32([0, 2, 0, 1]),
    ),
    case("strided_set(%a, %b, %c, %d, %e)", (4, 5), (2, 5), i32([1]), i32([9]), i32([2])),
    case("strided_set(%a, %b, %c, %d, %c)", (4,), (2,), i32([1]), i32([4]), fails="the shapes (3) and (2) differ"),
    case("(slice_like(%a, %b), slice_like(%a, %b, axes=[1]))", (3, 4), (2, 2)),
    case("add_to_slice(%a, %b, (-1i64,), (-2i64,), axes=[0])", f32([1, 2, 3]), f32([10, 20]), expect=f32([21, 2, 13])),
    case("add_to_slice(%a, %b, (1i64,), (%c,), axes=[-1])", (2, 5), (2, 3), i64(1), dtypes=("float32", "float16")),
    case("add_to_slice(%a, %b, (9i64, -3i64), (-1i64, %c), axes=[0, 2])", (3, 2, 4), (2, 2, 2), i64(2)),
    case("add_to_slice(%a, %b, (), (), axes=[])", (), ()),
    case("add_to_slice(%a, %b, (%c,), (1i64,), axes=[0])", (4,), (3,), i64(2), fails="do not fit a slice"),
    case("strided_set(%a, %b, %c, %d, %e)", (3, 4), (2, 4), i64([1, 3]), i64([3]), i64([1, -1])),
]
