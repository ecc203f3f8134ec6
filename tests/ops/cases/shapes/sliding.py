from table import case, i32

CASES = [
    case("nn.fifo_buffer(%a, %b)", i32([8, 9]), i32([1, 2, 3]), expect=i32([3, 8, 9])),
    case("nn.fifo_buffer(%a, %b, axis=-1)", (2, 3), (2, 5)),
    case("nn.fifo_buffer(%a, %b)", (4,), (3,), fails="does not fit a buffer of shape (3)"),
    case(
        "sliding_window(%a, axis=0, window_shape=[2], strides=[3])",
        i32([1, 2, 3, 4, 5, 6]),
        expect=i32([[1, 2], [4, 5]]),
    ),
    case("sliding_window(%a, axis=1, window_shape=[2, 3], strides=[1, 2])", (2, 3, 6)),
]
