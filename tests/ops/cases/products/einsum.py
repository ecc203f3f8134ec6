from table import case, i32

SQUARE = i32([[1, 2], [3, 4]])

CASES = [
    case('einsum((%a, %b), equation="ij, jk -> ik")', (3, 5), (5, 9), dtypes=["float32", "float16", "int8"]),
    case('einsum((%a, %b), equation="...qd,...kd")', (2, 1, 3, 7), (3, 2, 7)),
    case('einsum((%a, %b, %c), equation="i,i...j,->j...")', (1,), (3, 2, 4), (), dynamic=False),
    case('einsum((%a,), equation="ii")', SQUARE, expect=i32(5)),
    case('einsum((%a,), equation="bB")', SQUARE, expect=i32([[1, 3], [2, 4]])),
    case('einsum((%a, %a), equation="ii,ji->i")', SQUARE, expect=i32([4, 24])),
    case('einsum((%a,), equation="ij->j")', (0, 3)),
    case('einsum((%a,), equation="")', ()),
    case('einsum((%a,), equation="ii")', (1, 3), fails="the label i names axes of different sizes"),
    case('einsum((%a, %b), equation="i,i")', (2,), (3,), fails="do not broadcast"),
]
