import numpy as np
from batonvm.ir.dtypes import DTYPES, FLOATS, INTEGERS, NUMBERS
from table import case, f32, i32, i64

INF, NAN = np.inf, np.nan
SPECIAL = f32([-INF, -200, -88.5, -1, -0.0, 0, 1e-30, 0.3, 1, 88.5, 200, INF, NAN])
INT_MIN = -(2**31)


def each(names, operands):
    return f"({', '.join(f'{name}({operands})' for name in names.split())})"


ARITHMETIC = each("add subtract multiply maximum minimum", "%a, %b")
DIVISIONS = each("divide mod floor_divide floor_mod trunc_divide trunc_mod", "%a, %b")
COMPARISONS = each("equal not_equal less less_equal greater greater_equal", "%a, %b")
FLOAT_FUNCTIONS = (
    "exp log log2 log10 sqrt rsqrt sigmoid erf sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
)

CASES = [
    case(ARITHMETIC, (7,), (7,), dtypes=DTYPES),
    case(DIVISIONS, (7,), (7,), dtypes=NUMBERS),
    case(COMPARISONS, (7,), (7,), dtypes=DTYPES),
    case(f"({ARITHMETIC}.0, {DIVISIONS}.0, {COMPARISONS}.2, abs(%a))", (), (), dtypes=NUMBERS),
    case(each("logical_and logical_or logical_xor", "%a, %b"), (5,), (5,), dtypes=["bool", "int32"]),
    case(each("bitwise_and bitwise_or bitwise_xor", "%a, %b"), (5,), (5,), dtypes=["bool", "int8", "uint64"]),
    case(each("bitwise_not logical_not", "%a"), (5,), dtypes=["bool", "int32", "uint8"]),
    case(each("left_shift right_shift", "%a, %b"), (19,), (19,), dtypes=INTEGERS),
    case(each("negative abs sign floor ceil trunc round copy", "%a"), (5,), dtypes=DTYPES),
    case("power(%a, %b)", (9,), (9,), dtypes=DTYPES),
    case("clip(%a, a_min=-1.5f, a_max=300f)", (9,), dtypes=DTYPES),
    case(each(FLOAT_FUNCTIONS, "%a"), (3,), dtypes=FLOATS, dynamic=False),
    case(each(FLOAT_FUNCTIONS, "%a"), SPECIAL),
    case(each("isnan isinf isfinite sign round abs", "%a"), SPECIAL),
    case(each("isnan isinf isfinite", "%a"), (3,), dtypes=["float16", "int32", "bool"]),
    case(each("maximum minimum floor_mod less", "%a, %b"), SPECIAL[:, None], SPECIAL),
    case(f"({', '.join(f'cast(%a, dtype={dtype!r})' for dtype in DTYPES)})".replace("'", '"'), (3,), dtypes=DTYPES),
    case("where(%a, %b, %c)", np.array([[True], [False]]), (3,), (), dtypes=["float32", "bool", "int64"]),
    case("tanh(%a * %b) + %a", (3, 1, 37), (5, 1)),
    case("%a + %b", (0, 3), (1, 3)),
    case("%a + %a", (2**40, 0)),
    case("%a + %b", (2,), (3,), fails="the shapes (2) and (3) do not broadcast"),
    case("%a / %b", i32([1, 2]), i32([1, 0]), fails="integer division by zero"),
    case("floor_mod(%a, 0)", i32([1, 2]), fails="integer division by zero"),
    case("%a / %b", i32([]), i32(0), expect=i32([])),
    case("vm.check_shape(%a, shape=[None, 3])", (2, 3)),
    case("vm.check_shape(%a, shape=[None, 3])", (2, 4), fails="has shape (2, 4), but its type says (?, 3)"),
    case(
        each("divide mod floor_divide floor_mod", "%a, %b"),
        i32([7, -7, 7, -7, INT_MIN]),
        i32([2, 2, -2, -2, -1]),
        expect=tuple(
            map(i32, ([3, -3, -3, 3, INT_MIN], [1, -1, 1, -1, 0], [3, -4, -4, 3, INT_MIN], [1, 1, -1, -1, 0]))
        ),
    ),
    case("(%a + 1, %a * %a)", i32(2**31 - 1), expect=(i32(INT_MIN), i32(1))),
    case("round(%a)", f32([0.5, 1.5, 2.5, -2.5, 0.49999997]), expect=f32([1, 2, 3, -3, 0])),
    case("power(%a, %b)", i32([2, -1, 1, 3]), i32([10, -3, -2, -1]), expect=i32([1024, -1, 1, 0])),
    case("right_shift(%a, %b)", i32([-8, -8, 8]), i32([1, 40, 40]), expect=i32([-4, -1, 0])),
    case('cast(%a, dtype="int32")', f32([-1.9, 1.9, 3e9, -INF, NAN]), expect=i32([-1, 1, 2**31 - 1, INT_MIN, 0])),
    case('cast(%a, dtype="int64")', f32([1e30, -1e30]), expect=i64([2**63 - 1, -(2**63)])),
    case('cast(%a, dtype="int8")', i32([200, -129]), expect=np.array([-56, 127], "int8")),
    case("(log(%a * %a + 1f), log2(%a * %a + 1f), log10(%a * %a + 1f), sqrt(%a + 3f), rsqrt(%a + 3f))", (3,)),
    case("(fast_exp(%a), fast_tanh(%a), fast_erf(%a))", (3,)),
    case("(asin(%a / 3f), acos(%a / 3f), atanh(%a / 3f), acosh(%a + 4f))", (3,)),
    case("(power(%a + 3f, %b), power(%a, 2f), power(%a, 3f))", (2, 3), (3,)),
]
