from table import case, i32, i64

CASES = [
    case("squeeze(%a)", i32([[[1], [2]]]), expect=i32([1, 2])),
    case("(squeeze(%a, axis=[0, -1]), squeeze(%a, axis=[]))", (1, 3, 1), dtypes=["float32", "bool"]),
    case("squeeze(%a, axis=[1])", (1, 3), fails="axis 1 has size 3"),
    case("dyn.squeeze(%a, %b)", (2, 1, 3, 1, 0), i64([-2, 1])),
    case("dyn.squeeze(%a, %b)", i32([[[1], [2]]]), i32([0]), expect=i32([[1], [2]])),
    case("dyn.squeeze(%a, %b)", (1, 1), i64([1, -1]), fails="name one axis twice"),
    case("dyn.squeeze(%a, %b)", (1, 2), i64([1]), fails="axis 1 has size 2"),
    case("expand_dims(%a, axis=-1, num_newaxis=2)", i32([1, 2]), expect=i32([[[1]], [[2]]])),
    case("(expand_dims(%a, axis=1), expand_dims(%b, axis=0), expand_dims(%b, axis=0, num_newaxis=0))", (2, 3), ()),
    case("(dyn.expand_dims(%a, %b, num_newaxis=2), dyn.expand_dims(%a, %c))", (2, 3), i64(1), i32(-1)),
    case("dyn.expand_dims(%a, %b)", (2, 3), i64(3), fails="axis 3 is out of range"),
]
