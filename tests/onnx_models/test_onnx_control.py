"""Branches, loops, recurrent layers, sequences and optionals."""

import batonvm
import numpy as np
import pytest
from onnx_support import as_list, assert_same, check, ints, load, model_of, normal, refusal
from support import failure

X = normal(4, 3)
ROWS = [normal(2, 3), normal(1, 3), normal(3, 3)]
GROWING = """last, sums = Loop<body = b (int64 i, bool c, float[] s) => (bool go, float[] t, float total) {
    t = Concat<axis=0>(s, x)
    total = ReduceSum<keepdims=0>(t)
    go = Identity(c)
}>(n, yes, x)"""


@pytest.mark.parametrize("truth", [True, False])
def test_branches_of_different_shapes(truth):
    nodes = """y = If<then_branch = t () => (float[] a) { a = Concat<axis=0>(x, x) }, else_branch = e () => (float[] b) { b = Neg(x) }>(c)
    s = Shape(y)
    o = ConstantOfShape(s)
    z = Add(y, o)"""
    check(nodes, x=X, c=np.array(truth))


@pytest.mark.parametrize("rounds", [0, 1, 5])
def test_a_state_that_grows(rounds):
    expected = [np.tile(X, (rounds + 1, 1)), np.arange(2, rounds + 2, dtype="float32") * X.sum()]
    check(GROWING, {"yes": np.array(True)}, expected=expected, x=X, n=np.int64(rounds))


def test_many_rounds_take_no_stack_and_linear_time():
    nodes = "z = Loop<body = b (int64 i, bool c) => (bool go, int64 out) { go = Identity(c) out = Mul(i, i) }>(n, yes)"
    main = batonvm.compile(load(model_of(nodes, {"n": np.int64(0)}, {"yes": np.array(True)})))["main"]
    np.testing.assert_array_equal(main(300_000), np.arange(300_000) ** 2)


def test_a_loop_that_reads_the_sequence_that_it_fills():
    nodes = """empty = SequenceEmpty()
    all = Loop<body = b (int64 i, bool c, seq(float[]) s) => (bool go, seq(float[]) t) {
        is_first = Equal(i, zero)
        next = If<then_branch = t () => (float[] a) { a = Identity(x) },
                  else_branch = e () => (float[] b) { previous = SequenceAt(s, last) b = Add(previous, previous) }>(is_first)
        t = SequenceInsert(s, next)
        go = Less(i, two)
    }>("", yes, empty)
    z = ConcatFromSequence<axis=-1, new_axis=1>(all)"""
    constants = {"zero": np.int64(0), "two": np.int64(2), "last": np.int64(-1), "yes": np.array(True)}
    check(nodes, constants, expected=np.stack([X, 2 * X, 4 * X], -1), x=X)


def test_a_scan_along_other_axes_and_directions():
    nodes = """last, all = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
        scan_output_directions=[1], body = b (float[] s, float[] row) => (float[] t, float[] out) { t = Add(s, row) out = Neg(t) }>(start, x)"""
    sums = np.cumsum(X[:, ::-1], 1)
    check(nodes, expected=[sums[:, -1], -sums[:, ::-1]], start=np.zeros(4, "float32"), x=X)
    check(nodes, expected=[X[:, 0], X[:, :0]], symbolic=False, start=X[:, 0], x=X[:, :0])


def weights(gates, ways=1):
    return {"w": normal(ways, gates * 5, 3), "r": normal(ways, gates * 5, 5) / 3, "b": normal(ways, gates * 10)}


@pytest.mark.parametrize(
    ("node", "gates", "ways"),
    [
        ("y, h = RNN<hidden_size=5>", 1, 1),
        ("y, h = GRU<hidden_size=5>", 3, 1),
        ("y, h = GRU<hidden_size=5, linear_before_reset=1, layout=1>", 3, 1),
        ('y, h, c = LSTM<hidden_size=5, direction="bidirectional">', 4, 2),
    ],
)
def test_a_recurrent_layer(node, gates, ways):
    check(f"{node}(x, w, r, b)", weights(gates, ways), x=normal(6, 2, 3))


def test_each_item_stops_at_its_length(executor):
    x, node = normal(6, 2, 3), 'y, h, c = LSTM<hidden_size=5, direction="bidirectional">(x, w, r, b{})'
    plain = batonvm.create_executor(load(model_of(node.format(""), {"x": x}, weights(4, 2), symbolic=True)), "debug")[
        "main"
    ]
    main = batonvm.create_executor(
        load(model_of(node.format(", n"), {"x": x, "n": np.int32([6, 2])}, weights(4, 2))), executor
    )["main"]
    (y, h, c), short = main(x, [6, 2]), plain(x[:2, 1:])
    assert_same([y[:2, :, 1:], h[:, 1:], c[:, 1:]], short)
    assert not y[2:, :, 1].any()
    assert "longer than the input" in failure(main, x, [7, 2]).message


@pytest.mark.parametrize("position", [0, 1, -1])
def test_positions_in_a_sequence(position):
    inputs = {"s": ROWS, "x": X, "at": np.int64(position)}
    inserted, erased = list(ROWS), list(ROWS)
    inserted.insert(position, X)
    del erased[position]
    nodes = "a = SequenceAt(s, at) b = SequenceInsert(s, x, at) c = SequenceErase(s, at) d = SequenceLength(c)"
    check(nodes, outputs="abcd", symbolic=False, expected=[ROWS[position], inserted, erased, np.int64(2)], **inputs)


def test_a_position_that_is_not_there(executor):
    main = batonvm.create_executor(
        load(model_of("[pick] a = SequenceAt(s, at)", {"s": ROWS, "at": np.int64(0)})), executor
    )["main"]
    error = failure(main, ROWS, 3)
    assert error.message.endswith("the sequence has no position 3")
    assert "pick: a = SequenceAt(s, at)" in str(error)


def test_splitting_mapping_and_joining():
    check("z = SplitToSequence<axis=1, keepdims=0>(x)", x=X)
    check("z = SplitToSequence(x, n)", {"n": np.int64(3)}, expected=[X[:3], X[3:]], x=X)
    check("z = SplitToSequence(x, n)", x=X, n=ints(1, 3))
    nodes = "t = SequenceMap<body = b (float[] a, float[] c, float[] d) => (float[] e) { e = Sum(a, c, d) }>(s, x, s) z = ConcatFromSequence<axis=0>(t)"
    check(nodes, expected=2 * np.concatenate(ROWS) + X[0], s=ROWS, x=X[0])


def test_an_optional_is_the_value_or_none(executor):
    module = load("""<ir_version: 9, opset_import: ["": 18]>
    g (optional(seq(float[N])) o, optional(float[2]) p) => (bool has, seq(float[N]) s, optional(float[2]) q) {
        has = OptionalHasElement(p) s = OptionalGetElement(o) q = Identity(p) }""")
    main = batonvm.create_executor(module, executor)["main"]
    has, sequence, same = main([[1], [2, 3]], None)
    assert (has, [each.tolist() for each in as_list(sequence)], same) == (False, [[1], [2, 3]], None)
    assert main([], [4, 5])[2].tolist() == [4, 5]
    assert "the optional is empty" in failure(main, None, None).message


def test_branches_of_different_dtypes_are_refused():
    nodes = "y = If<then_branch = t () => (float[] a) { a = Neg(x) }, else_branch = e () => (bool b) { b = Not(c) }>(c)"
    assert "on one path" in refusal(model_of(nodes, {"x": X, "c": np.array(True)})).message


def test_a_split_into_rows_as_pytorch_writes_unbind():
    nodes = "rows = SplitToSequence<keepdims=0>(x, one) y = SequenceAt(rows, one)"
    check(nodes, {"one": np.int64(1)}, x=(x := normal(3, 2)), expected=x[1])
