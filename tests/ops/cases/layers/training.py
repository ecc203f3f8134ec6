from table import case, f32, i64

CASES = [
    case("relax.grad.end_checkpoint(relax.grad.start_checkpoint(%a))", (3,)),
    case("relax.grad.no_grad(%a)", f32([1, 2]), expect=f32([1, 2])),
    case("relax.grad.nll_loss_backward(%a, %b, %c, %d)", (), (2, 3, 2), i64([[0, 2], [-100, 1]]), f32([1, 2, 3])),
    case(
        'relax.grad.nll_loss_backward(%a, %b, %c, reduction="none", ignore_index=0)',
        *(f32([5, 7]), f32([[0, 0], [0, 0]]), i64([1, 0])),
        expect=f32([[0, -5], [0, 0]]),
    ),
    case("relax.grad.take_backward(%a, %b, %c, axis=1)", (2, 1, 3, 2), (2, 4, 2), i64([[3, 0, 3]])),
    case("relax.grad.take_backward(%a, %a, %b)", f32([1, 2]), i64([1, 1]), expect=f32([0, 3])),
    case("relax.grad.take_backward(%a, %a, %b)", f32([1, 2]), i64([1, 2]), fails="out of"),
]
