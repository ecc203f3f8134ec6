import numpy as np
from table import case, f32, i32, i64

TOP = 2**63


def u64(*words):
    return np.array(words, "uint64")


KEY = u64(1, 0, 0, 0, 0, 0, 0, 0, TOP, 0)
# These words are what TVM 0.19's kernels compute.
WORDS = u64(17177944308465414780, 3733049263667422849, 17198659010121151173, 5672677121325786426, 14101498703966615081)
RENEWED = 6916732523760993782, 10089331345144390876, 11508557046813028988, 6173831779451993945
NEXT_KEY = u64(1, 0, 0, 0, 0, 0, 0, 8, TOP, 0)

CASES = [
    case("random.threefry_generate(%a, out_shape=[5])", KEY, expect=(NEXT_KEY, WORDS)),
    case(
        "random.threefry_generate(%a, out_shape=[])",
        u64(1, 2, 3, 4, 0, 0, 0, 2**64 - 2, 4, 0),
        expect=(u64(1, 2, 3, 4, 4, 0, 0, 4, 2, 0), np.array(12360968309880325585, "uint64")),
    ),
    case(
        "random.threefry_split(%a)",
        u64(1, 2, 3, 4, 5, 6, 7, 8, 0, 0),
        expect=(u64(*RENEWED, 0, 0, 0, 0, TOP // 2, 0), u64(*RENEWED, TOP, 0, 0, 0, TOP // 2, 0)),
    ),
    case(
        'random.uniform(%a, -1f, 1f, out_shape=[5], out_dtype="float32")',
        KEY,
        expect=(NEXT_KEY, f32([(int(word) % 2**32 >> 9) / 2**22 - 1 for word in WORDS])),
    ),
    case(
        'random.normal(%a, 1f64, 2f64, out_shape=[3, 3], out_dtype="float64")',
        u64(1, 2, 3, 4, 5, 6, 7, 2**64 - 9, 0, 0),
    ),
    case(
        "random.multinomial(%a, %b, num_samples=2).1",
        *(KEY, f32([[0, -3, 5], [0, 0, 0], [0, 2, 0]])),
        expect=i32([[2, 2], [0, 0], [1, 1]]),
    ),
]
RELAX_CASES = [
    case(
        "R.multinomial_from_uniform(a, b, c, dtype='int32')",
        *(f32([[0.25, 0.5, 0.25], [0, 0, 0.5]]), f32([[0], [0.25], [0.8], [0], [0.9]]), i64([[0], [0], [0], [1], [1]])),
        expect=i32([[0], [1], [2], [2], [2]]),
    ),
    case("R.multinomial_from_uniform(a, b, c)", (2, 3), f32([[0]]), i64([[2]]), fails="the index 2 is out of bounds"),
]
WITHOUT_RULE = dict.fromkeys(
    [f"random.{name}" for name in ("threefry_generate", "threefry_split", "uniform", "normal", "multinomial")]
    + ["relax.multinomial_from_uniform"],
    "it draws at random",
)
