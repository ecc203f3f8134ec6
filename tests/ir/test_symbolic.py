from batonvm.ir.symbolic import OPERATIONS, Symbol, combine, size_text, substituted
from hypothesis import assume, given, settings
from hypothesis import strategies as st

N, M = Symbol("n"), Symbol("m")
TREES = st.recursive(
    st.one_of(st.sampled_from([N, M]), st.integers(-4, 6)),
    lambda inner: st.tuples(
        st.sampled_from(["add", "sub", "mul", "floordiv", "floormod", "min", "max", "lt"]), inner, inner
    ),
    max_leaves=8,
)
PLAIN = {"add": int.__add__, "sub": int.__sub__, "mul": int.__mul__} | {name: f for name, (f, _) in OPERATIONS.items()}


def evaluated(tree, leaf, apply):
    return (
        apply(tree[0], *[evaluated(part, leaf, apply) for part in tree[1:]]) if isinstance(tree, tuple) else leaf(tree)
    )


@settings(max_examples=400)
@given(TREES, st.integers(-5, 9), st.integers(-5, 9))
def test_simplifying_and_printing_keep_the_value(tree, n, m):
    values = {N: n, M: m}
    try:
        expected = evaluated(tree, lambda leaf: values.get(leaf, leaf), lambda name, a, b: int(PLAIN[name](a, b)))
    except ZeroDivisionError:
        assume(False)
    size = evaluated(tree, lambda leaf: leaf, combine)
    assert substituted(size, values) == expected
    assert eval(size_text(size).replace("T.", ""), {"n": n, "m": m}) == expected


def test_equal_sizes_compare_equal():
    assert (N + M) * 2 - M == M + 2 * N
    assert combine("floordiv", N * M * 4, M * 2) == N * 2
    assert combine("floordiv", N - 1, 2) + 1 == combine("floordiv", N + 1, 2)
    assert N + 1 - 1 is N


def test_symbols_of_one_name_keep_their_order():
    symbols = [Symbol("size") for _ in range(9)]
    assert size_text(sum(symbols), lambda symbol: str(symbols.index(symbol))) == " + ".join("012345678")
