from table import case, i32

JOINED = "vm.concatenate_channels_last((%a, %b), axis=2)"

CASES = [
    case(JOINED, (2, 3, 4), (2, 3, 1)),
    case(JOINED, (2, 3, 4), (2, 5, 1), fails="(2, 4, 3) and (2, 1, 5) may differ only on axis 1"),
    case("vm.take_channels_last(%a, %b, axis=1)", (2, 3, 4), i32([2, 0, 7])),
    case("vm.take_channels_last(%a, %b, axis=1)", (2, 0, 4), i32([0]), fails="from shape (2, 4, 0)"),
    case("vm.broadcast_channels_last(%a, %b)", (2, 1, 4), (1, 3, 4)),
    case("vm.broadcast_channels_last(%a, %b)", (2, 3, 4), (2, 5, 4), fails="(2, 4, 3) and (2, 4, 5) do not broadcast"),
]
