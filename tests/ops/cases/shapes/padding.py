from table import case, f32, i32, i64

ROW = i32([1, 2, 3])

CASES = [
    case("nn.pad(%a, 9.5f, pad_width=[[2, -1]])", ROW, expect=i32([9, 9, 1, 2])),
    case("nn.pad(%a, pad_width=[[0, 1]], pad_value=7f)", ROW, expect=i32([1, 2, 3, 7])),
    case('nn.pad(%a, 0, pad_width=[[2, 1]], pad_mode="edge")', ROW, expect=i32([1, 1, 1, 2, 3, 3])),
    case('nn.pad(%a, 0, pad_width=[[2, 1]], pad_mode="reflect")', ROW, expect=i32([3, 2, 1, 2, 3, 2])),
    case("nn.pad(%a, %b, pad_width=[[1, 2], [-1, 3]])", (2, 5), (), dtypes=["float32", "bool", "float16"]),
    case("(nn.pad(%a, 1, pad_width=[[1, 1], [-3, 4]]), nn.pad(%b, 1, pad_width=[]))", (0, 2), ()),
    case('nn.pad(%a, 0, pad_width=[[0, 0], [-1, 3]], pad_mode="reflect")', (2, 5)),
    case("nn.pad(%a, 0, pad_width=[[-2, -2]])", (3,), fails="cut more than the 3 elements"),
    case('nn.pad(%a, 0, pad_width=[[3, 0]], pad_mode="reflect")', (3,), fails="too short for reflect padding"),
    case('nn.pad(%a, 0, pad_width=[[1, 0]], pad_mode="edge")', (0,), fails="too short for edge padding"),
    case('(dyn.nn.pad(%a, %b, 2f), dyn.nn.pad(%a, %b, 0, pad_mode="edge"))', (2, 3), i64([[1, 0], [-1, 2]])),
    case("dyn.nn.pad(%a, %b, 0f)", (2,), i64([[2**63 - 1, 2**63 - 1]]), fails="are too large"),
    case("nn.mirror_pad(%a, pad_width=[[3, 1]])", ROW, expect=i32([3, 2, 1, 1, 2, 3, 3])),
    case('nn.mirror_pad(%a, mode="REFLECT", pad_width=[[1, 1], [0, 2]])', (2, 3)),
    case("nn.dilate(%a, strides=[2], dilation_value=-1f)", f32([1, 2]), expect=f32([1, -1, 2])),
    case("(nn.dilate(%a, strides=[3, 1]), nn.dilate(%b, strides=[4]))", (3, 2), (0,), dtypes=["float16", "uint8"]),
    case("nn.dilate(%a, strides=[2, 3], dilation_value=1f)", (2, 3)),
    case("nn.pad(%a, %b, pad_width=[[1, -1], [0, 2]])", (2, 3), ()),
]
