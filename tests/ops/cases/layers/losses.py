import numpy as np
from table import case, f32, i32, i64

SCORES, WEIGHTS = f32([[1, 2], [3, 4], [5, 6]]), f32([1, 3])

CASES = [
    case("nn.nll_loss(%a, %b, abs(%c))", (2, 3, 2), i64([[0, 2], [-100, 1]]), (3,), dtypes=["float32", "float16"]),
    case("nn.nll_loss(%a, %b, %c)", SCORES, i32([1, 0, -100]), WEIGHTS, expect=f32(-9 / 4)),
    case('nn.nll_loss(%a, %b, %c, reduction="sum", ignore_index=0)', SCORES, i32([1, 0, 1]), WEIGHTS, expect=f32(-24)),
    case('nn.nll_loss(%a, %b, %c, reduction="none")', SCORES, i32([1, -100, 0]), WEIGHTS, expect=f32([-6, 0, -5])),
    case("nn.nll_loss(%a, %b, %a)", WEIGHTS, i32(1), expect=f32(-3)),
    case("nn.nll_loss(%a, %b, %c)", SCORES[:0], i32([]), WEIGHTS, expect=f32(np.nan)),
    case("nn.nll_loss(%a, %b, %c)", SCORES, i32([1, -1, 2]), WEIGHTS, fails="the target -1 is not one of 2 classes"),
    case("nn.nll_loss(%a, %b, %c)", (3, 2), i32([0]), WEIGHTS, fails="the targets of shape (1) do not fit"),
    case("nn.cross_entropy(abs(%a), %b)", (3, 11), (3, 11), dtypes=["float32", "float16", "float64"]),
    case("nn.cross_entropy(%a, %b)", f32([[0, 1]]), f32([[1, 0]]), expect=f32(np.inf)),
    case("nn.cross_entropy_with_logits(%a, %a)", SCORES, expect=f32(-91 / 3)),
    case("nn.cross_entropy_with_logits(%a, %b)", (2, 3), (2, 1), fails="the shapes (2, 3) and (2, 1) differ"),
]
