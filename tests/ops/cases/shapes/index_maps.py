import numpy as np
from table import case, f32, i32

BYTES = np.arange(1, 9, dtype="uint8")

RELAX_CASES = [
    case("R.layout_transform(a, lambda i: (i % 2, i // 2), pad_value=9)", i32([1, 2, 3]), expect=i32([[1, 3], [2, 9]])),
    case("R.layout_transform(a, index_map=lambda n, c, w: (w, (n * 5 + c) // 4, (n * 5 + c) % 4))", (2, 5, 3)),
    case("R.layout_transform(a, lambda i: 2 - i)", (4,), fails="the index map may give -1"),
    case("R.memory.view(a, (1, 2), 'uint16', 3)", BYTES, expect=np.array([[0x0504, 0x0706]], "uint16")),
    case("R.memory.view(a, (3,), 'uint8', 5)", f32([0, 1]), expect=np.array([0, 0x80, 0x3F], "uint8")),
    case("R.memory.view(R.memory.ensure_zero_offset(a), dtype='int32')", (2, 3)),
    case("R.memory.view(a, (2,), relative_byte_offset=8)", (3,), fails="from byte 8 leaves a tensor of 12"),
]
WITHOUT_RULE = {"relax.memory.view": "it reads bytes"}
UNCHECKED = {"R.memory.view(": "it reads bytes"}
