from table import case, f32, i32

ZEROS, VALUES = f32([[[[0]]] * 4]), f32([[[[1]], [[3]], [[5]], [[7]]]])

RELAX_CASES = [
    case(
        "R.nn.attention_var_len(a, a, b, c, d, causal_mask='BottomRight')",
        *(ZEROS, VALUES, i32([0, 2, 2, 3]), i32(2)),
        expect=f32([[[[1]], [[2]], [[5]], [[0]]]]),
    ),
    case(
        "R.nn.attention_var_len(a, b, b, c, e, d, e)",
        *((1, 5, 4, 3), (1, 6, 2, 3), i32([0, 2, 5]), i32([0, 5, 6]), i32(5)),
        dynamic=False,
    ),
    case("R.nn.attention_var_len(a, a, a, b, c)", ZEROS, i32([0, 5]), i32(5), fails="at most 4, but number 1 is 5"),
]
WITHOUT_RULE = {"relax.nn.attention_var_len": "TVM has none either"}
UNCHECKED = {"attention_var_len(": "it has no rule"}
