from table import case, i32, i64

CASES = [
    case("reshape(%a, newshape=[3, -1])", i32([[1, 2, 3], [4, 5, 6]]), expect=i32([[1, 2], [3, 4], [5, 6]])),
    case("reshape(%a, newshape=[4, 0, -1])", (2, 3, 4), dtypes=["float32", "bool", "float16"]),
    case("(reshape(%a, newshape=[-3, -2, 1]), reshape(%a, newshape=[0, 0, -4, -1, 2]))", (2, 3, 4)),
    case("(reshape(%a, newshape=[0, -1]), reshape(%a, newshape=[5, 0], allowzero=True))", (0, 3, 4)),
    case("(reshape(%a, newshape=[]), reshape(%b, newshape=[1, -1]))", (1, 1), ()),
    case("reshape(%a, newshape=[4, -1])", (2, 3), fails="shape (2, 3) cannot be reshaped to (4, -1)"),
    case("reshape(%a, newshape=[0, 2])", (2, 3), fails="cannot be reshaped"),
    case("reshape(%a, newshape=[-4, 2, -1])", (5,), fails="a size of 5 does not split into (2, -1)"),
    case("shape_of(contrib_reverse_reshape(%a, newshape=[-1, 0]))", (10, 5, 4), expect=i32([50, 4])),
    case("(dyn.reshape(%a, %b), dyn.reshape(%a, %c))", (2, 3, 4), i64([0, -1, 2]), i32([-3, 0])),
    case("dyn.reshape(%a, %b, allowzero=True)", (2, 0), i64([0, 7])),
    case("dyn.reshape(%a, %b)", (2, 3), i64([-2]), fails="-2 is neither a size nor a code"),
    case("dyn.reshape(%a, %b)", (2, 3), i64([-1, -1]), fails="only one size"),
    case("dyn.reshape(%a, %b)", (6,), i64([6, 0]), fails="too few axes"),
    case("dyn.reshape(%a, %b)", (0,), i64([2**32, 2**32]), fails="too large"),
    case("reshape_like(%a, %b)", (2, 3, 5), (5, 6), dtypes=["int8", "float64"]),
    case("shape_of(reshape_like(%a, %b, lhs_begin=1, rhs_end=-1))", (2, 6), (3, 2, 7), expect=i32([2, 3, 2])),
    case("reshape_like(%a, %b, lhs_end=1, rhs_begin=1)", (2, 3), (2, 3), fails="cannot be reshaped to (3, 3)"),
    case("(nn.batch_flatten(%a + %a), nn.batch_flatten(%b))", (2, 3, 5), (3,)),
]
