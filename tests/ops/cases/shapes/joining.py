from table import case, i32

CASES = [
    case("vm.together((exp(%a), exp(%a) * %b))", (2, 5), (2, 5)),
    case("concatenate((%a, %b, %a), axis=-1)", (2, 3), (2, 0), dtypes=["float32", "bool", "int64"]),
    case("concatenate((%a, %b))", i32([[1, 2]]), i32([[3, 4]]), expect=i32([[1, 2], [3, 4]])),
    case("concatenate((%a, %b))", (2, 3), (2, 4), fails="may differ only on axis 0"),
    case("split(%a, indices_or_sections=3, axis=1)", (2, 9), dtypes=["float16", "int8"]),
    case("split(%a, indices_or_sections=[1, 1])", i32([1, 2, 3]), expect=(i32([1]), i32([]), i32([2, 3]))),
    case("split(%a, indices_or_sections=2)", (5,), fails="a size of 5 does not divide into 2 sections"),
    case("split(%a, indices_or_sections=[7])", (5,), fails="pass the size 5"),
    case("stack((%a, %b), axis=-1)", i32([1, 2]), i32([3, 4]), expect=i32([[1, 3], [2, 4]])),
    case("(stack((%a, %a, %a), axis=1), stack((%b, %b)))", (2, 3), (), dtypes=["float32", "bool"]),
    case("stack((%a, %b))", (2,), (3,), fails="the shapes (2) and (3) differ"),
    case("(split(%a, indices_or_sections=2).0, split(%a, indices_or_sections=[1], axis=-1).1)", (4, 3)),
]
