"""Ranks that only the run gives, and code that is wrong only if it runs."""

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.vm.bytecode.program import disassemble
from batonvm.vm.executors.compiled import compile_program
from onnx_support import assert_runs, assert_same, check, evaluated, ints, load, model_of, normal, refusal
from support import failure

X, YES = normal(2, 3), {"yes": np.array(True)}
SQUEEZE_IF_ONE = """size = Shape<start=1, end=2>(x) is_one = Equal(size, one)
    y = If<then_branch = t () => (float[] a) { a = Squeeze(x, one) },
           else_branch = e () => (float[] b) { b = Identity(x) }>(is_one) """


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def without_shapes(nodes, inputs, constants=None, **options):
    model = model_of(nodes, inputs, constants, **options)
    for value in model.graph.input:
        value.type.tensor_type.ClearField("shape")
    return model


def assert_needs_no_python(module):
    assert "call_host" not in disassemble(compile_program(unwrap(module), ["main"]))


@pytest.mark.parametrize("steps", [1, 3])
def test_squeeze_as_pytorch_exports_it(steps):
    x, nodes = normal(2, steps, 4), SQUEEZE_IF_ONE + "s = Softmax(y) t = Transpose(s) z = Shape(t)"
    expected = softmax(x[:, 0] if steps == 1 else x).T
    check(nodes, {"one": ints(1)}, outputs="tz", expected=[expected, ints(*expected.shape)], x=x)


def test_a_rank_that_a_later_node_cannot_take(executor):
    model = model_of(
        SQUEEZE_IF_ONE + "z = Transpose<perm=[1, 0]>(y)", {"x": normal(2, 1, 4)}, {"one": ints(1)}, 21, True
    )
    main = batonvm.create_executor(module := load(model), executor)["main"]
    assert "R.Tensor(dtype" not in module.astext()
    assert_same(main(X[:, None]), X.T)
    assert "z = Transpose(y)" in str(failure(main, normal(2, 3, 4)))


def test_squeeze_without_axes(executor):
    main = batonvm.create_executor(
        load(model_of("y = Squeeze(x) z = Neg(y)", {"x": normal(2, 3, 4)}, symbolic=True)), executor
    )
    for shape in [(2, 3, 4), (1, 3, 4), (2, 1, 0), (1, 3, 1), (1, 1, 1)]:
        assert_same(main["main"](x := normal(*shape)), -x.squeeze())


@pytest.mark.parametrize("rounds", [0, 3])
def test_a_sum_that_starts_as_a_scalar(rounds):
    nodes = """total = Loop<body = b (int64 i, bool c, float[] s) => (bool go, float[] t) {
        go = Identity(c) t = Add(s, x) }>(n, yes, zero) z = Transpose(total)"""
    expected = rounds * X.T if rounds else np.float32(0)
    assert_needs_no_python(check(nodes, YES | {"zero": np.float32(0)}, expected=expected, x=X, n=np.int64(rounds)))


@pytest.mark.parametrize("width", [1, 2])
def test_a_loop_collects_tensors_whose_rank_the_run_gives(width):
    nodes = """z = Loop<body = b (int64 i, bool c) => (bool go, float[] out) {
        go = Identity(c) out = Squeeze(x) }>(n, yes)"""
    x = normal(width)
    assert_needs_no_python(check(nodes, YES, expected=np.stack([x.squeeze()] * 3), x=x, n=np.int64(3)))


def test_a_loop_that_adds_an_axis_in_each_round(executor):
    nodes = """y = Loop<body = b (int64 i, bool c, float[] s) => (bool go, float[] t) {
        go = Identity(c) t = Unsqueeze(s, zero) }>(n, yes, x) z = Shape(y)"""
    module = load(model_of(nodes, {"x": X, "n": np.int64(0)}, YES | {"zero": ints(0)}))
    assert batonvm.create_executor(module, executor)["main"](X, 2).tolist() == [1, 1, 2, 3]


def test_a_sequence_of_several_ranks(executor):
    nodes = "row = ReduceSum<keepdims=0>(x, zero) s = SequenceConstruct(x, row) y = SequenceAt(s, at) z = Softmax(y)"
    main = batonvm.create_executor(load(model_of(nodes, {"x": X, "at": np.int64(0)}, {"zero": ints(0)})), executor)
    assert_same([main["main"](X, 0), main["main"](X, 1)], [softmax(X), softmax(X.sum(0))])


def test_an_input_without_a_shape(executor):
    module = load(without_shapes("y = Softmax(x) s = Shape(x) t = Transpose(y) z = Reshape(t, s)", {"x": X}))
    assert batonvm.parse(module.astext()) == module
    main = batonvm.create_executor(module, executor)["main"]
    for x in (X, normal(2, 1, 3)):
        assert_same(main(x), softmax(x).T.reshape(x.shape))
    assert "axis -1 is out of range for rank 0" in failure(main, np.float32(1)).message
    assert "an undeclared rank must be at most 8, but is 9" in failure(main, normal(*[1] * 9)).message


def test_a_branch_that_never_runs(executor):
    nodes = """z = If<then_branch = t () => (float[] a) { [look] a = Gather(x, last) },
                    else_branch = e () => (float[] b) { b = Neg(x) }>(c)"""
    model = model_of(nodes, inputs := {"x": X[:0], "c": np.array(False)}, {"last": np.int64(-1)})
    main = batonvm.create_executor(assert_runs(model, inputs), executor)["main"]
    assert "look: a = Gather(x, last)" in str(failure(main, X[:0], True))


def test_a_body_that_never_runs(executor):
    nodes = """y, z = Loop<body = b (int64 i, bool c, float[] s) => (bool go, float[] t, float[2] out) {
        go = Identity(c) [square] t = MatMul(s, s) out = Identity(t) }>(n, yes, x)"""
    model = model_of(nodes, inputs := {"x": X, "n": np.int64(0)}, YES)
    main = batonvm.create_executor(assert_runs(model, inputs, [X, np.zeros((0, 2), "float32")]), executor)["main"]
    assert "square: t = MatMul(s, s)" in str(failure(main, X, 1))


@pytest.mark.parametrize(
    ("otherwise", "line"), [("b = MatMul(x, x)", "a = MatMul(x, x)"), ("b = Neg(nothing)", "b = Neg(nothing)")]
)
def test_branches_that_are_wrong_for_every_run_are_refused(otherwise, line):
    nodes = f"z = If<then_branch = t () => (float[] a) {{ a = MatMul(x, x) }}, else_branch = e () => (float[] b) {{ {otherwise} }}>(c)"
    assert line in str(refusal(model_of(nodes, {"x": X, "c": np.array(True)}))).splitlines()[1]


def test_a_cache_that_starts_empty():
    nodes = """z = Loop<body = b (int64 i, bool c, float[] cache) => (bool go, float[] longer) {
        go = Identity(c) is_first = Equal(i, zero)
        longer = If<then_branch = t () => (float[] a) { a = Identity(x) },
            else_branch = e () => (float[] b) { row = Gather(cache, last) next = Add(row, x) b = Concat<axis=0>(cache, next) }>(is_first)
    }>(n, yes, empty)"""
    constants = YES | {"zero": np.int64(0), "last": ints(-1), "empty": X[:0]}
    check(nodes, constants, expected=X[:1] * np.float32([[1], [2], [3]]), x=X[:1], n=np.int64(3))


def test_a_list_that_reads_its_own_items_from_a_round_that_the_run_gives():
    nodes = """empty = SequenceEmpty()
    all = Loop<body = b (int64 i, bool c, seq(float[]) s) => (bool go, seq(float[]) t) {
        go = Identity(c) is_warm = GreaterOrEqual(i, warm)
        item = If<then_branch = t () => (float[] a) { previous = SequenceAt(s, last) a = Add(previous, x) },
                  else_branch = e () => (float[] b) { b = Identity(x) }>(is_warm)
        t = SequenceInsert(s, item)
    }>(n, yes, empty)
    z = ConcatFromSequence<axis=0, new_axis=1>(all)"""
    expected = np.stack([X, X, 2 * X, 3 * X])
    check(nodes, YES | {"last": np.int64(-1)}, expected=expected, x=X, n=np.int64(4), warm=np.int64(2))


@pytest.mark.parametrize(
    ("nodes", "opset", "inputs"),
    [
        ("z = Conv(x, w)", 21, {"x": normal(1, 2, 5), "w": normal(3, 2, 2)}),
        ("z = LayerNormalization(x, s, b)", 21, {"x": X, "s": normal(3), "b": normal(3, seed=1)}),
        ("z = DequantizeLinear(x, s, o)", 21, {"x": np.uint8([[1, 2]]), "s": normal(2), "o": np.uint8([1, 0])}),
        ("z = Slice(x, s, e)", 21, {"x": X, "s": ints(1, 0), "e": ints(2, 2)}),
        ("z = Reshape(x, s)", 21, {"x": X, "s": ints(3, 1, -1)}),
        (
            "z = RotaryEmbedding(x, c, s)",
            23,
            {"x": normal(1, 2, 3, 4), "c": normal(1, 3, 2), "s": normal(1, 3, 2, seed=1)},
        ),
    ],
)
def test_several_inputs_without_shapes(nodes, opset, inputs):
    module = load(without_shapes(nodes, inputs, opset=opset))
    expected = evaluated(model_of(nodes, inputs, opset=opset), inputs)
    assert_same(batonvm.create_executor(module, "debug")["main"](**inputs), expected)


def test_only_the_ranks_that_are_called_for_are_compiled():
    main = batonvm.compile(load(without_shapes("y = Softmax(x) z = Relu(y)", {"x": X})))["main"]
    assert_same(main(X), softmax(X))
    assert "program" not in vars(main.executor)
    program = disassemble(main.executor.specialised("main", [X])[0].program)
    assert program.count("nn.softmax (") == 1 and "call_host" not in program


def test_a_body_is_blamed_for_the_sequence_that_it_cannot_fill():
    nodes = """s = SequenceConstruct(x, x)
    t = SequenceMap<body = b (float[] a) => (float[] e) { [square] e = MatMul(a, a) }>(s) z = ConcatFromSequence<axis=0>(t)"""
    assert "square: e = MatMul(a, a)" in str(refusal(model_of(nodes, {"x": X})))


def test_a_state_that_starts_as_pytorchs_empty_tensor():
    nodes = """z = Loop<body = b (int64 i, bool c, float[] s) => (bool go, float[] t) {
        go = Identity(c) t = Concat<axis=0>(s, x) }>(n, yes, empty)"""
    check(nodes, YES | {"empty": normal(0)}, expected=np.tile(X, (2, 1)), x=X, n=np.int64(2))


def test_an_inner_loop_over_a_cache_that_starts_empty():
    nodes = """z = Loop<body = b (int64 i, bool c, float[] cache) => (bool go, float[] longer) {
        go = Identity(c)
        doubled = Loop<body = r (int64 j, bool d) => (bool on, float[] out) {
            on = Identity(d) row = Gather(cache, j) out = Add(row, row) }>(i, yes)
        longer = Concat<axis=0>(doubled, x)
    }>(n, yes, empty)"""
    check(nodes, YES | {"empty": X[:0]}, expected=X[:1] * np.float32([[4], [2], [1]]), x=X[:1], n=np.int64(3))


def test_a_loop_over_an_input_without_a_shape_is_compiled():
    nodes = "z = Loop<body = b (int64 i, bool c, float[] s) => (bool go, float[] t) { go = Identity(c) t = Add(s, s) }>(n, yes, x)"
    main = batonvm.compile(load(without_shapes(nodes, {"x": X}, YES | {"n": np.int64(2)})))["main"]
    assert_same(main(X), 4 * X)
    assert "call_host" not in disassemble(main.executor.specialised("main", [X])[0].program)
