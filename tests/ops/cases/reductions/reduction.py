import numpy as np
from batonvm.ir.dtypes import DTYPES
from table import case, f32, i32

NAMES = ("sum", "mean", "prod", "max", "min", "any", "all")


def each(attributes=""):
    return f"({', '.join(f'{name}(%a, {attributes})' for name in NAMES)})"


CASES = [
    case(each(), (2, 3), dtypes=DTYPES),
    case(each("axis=[0], keepdims=True"), (3, 5), dtypes=["float32", "int8", "bool"]),
    case(each("axis=[1], exclude=True"), (2, 3, 2)),
    case(each(), ()),
    case(each("axis=[1]"), (2, 0)),
    case("sum(%a * %a + 1f, axis=[-1])", (3, 131)),
    case("sum(%a, axis=[])", i32([1, 2]), expect=i32([1, 2])),
    case("sum(%a)", np.array([200, 100], "uint8"), expect=np.array(44, "uint8")),
    case("mean(%a)", i32([-3, -4]), expect=i32(-3)),
    case("(max(%a), min(%a))", f32([1] * 40 + [np.nan] + [2] * 40), expect=(f32(np.nan), f32(np.nan))),
    case("mean(%a)", (0,), dtypes=["int32"], fails="division by zero"),
]
