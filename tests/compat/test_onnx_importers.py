"""Both `from_onnx` functions, and what scripts do next with their results. ONNX's evaluator gives the answers."""

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.compat import relax, relay
from batonvm.compat.contrib import graph_executor
from batonvm.compat.relax.frontend.onnx import from_onnx
from onnx import parser
from onnx_support import assert_same, evaluated, ints, model_of, normal

X = normal(2, 3, 6, 6)
WEIGHTS = {"w": normal(4, 3, 3, 3), "b": normal(4), "fc": normal(5, 16)}
NETWORK = model_of(
    """c = Conv(x, w, b) r = Relu(c) p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r)
    f = Reshape(p, rows) g = Gemm<transB=1>(f, fc) y = Softmax(g)""",
    {"x": X},
    WEIGHTS | {"rows": ints(0, -1)},
)
NETWORK.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
EXPECTED = evaluated(NETWORK, {"x": X})


def parsed(graph, opset=21):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {graph}')


def plain(value):
    return value.numpy() if hasattr(value, "numpy") else [plain(field) for field in value]


def run_relay(mod, *args, kind="vm", **params):
    return plain(relay.create_executor(kind, mod).evaluate()(*args, **params))


def run_relax(mod, *args):
    machine = relax.VirtualMachine(tvm.compile(mod, "llvm"), tvm.cpu())
    return plain(machine["main"](*map(tvm.nd.array, args)))


def names_of(mod):
    return [param.name_hint for param in mod["main"].params]


# Relay


def test_relay_weights_are_frozen_unless_asked_for():
    mod, params = relay.frontend.from_onnx(NETWORK)
    assert (names_of(mod), params) == (["x"], {})
    assert_same(run_relay(mod, X), EXPECTED)
    mod, params = relay.frontend.from_onnx(NETWORK, freeze_params=False)
    assert names_of(mod) == ["x", *params] == ["x", "w", "b", "fc"]
    assert_same(run_relay(mod, X, kind="graph", **params), EXPECTED)
    assert_same(run_relay(mod, X, kind="debug", **params | {"fc": WEIGHTS["fc"] * 0}), EXPECTED * 0 + 0.2)


def test_relay_builds_for_the_graph_executor_and_the_vm():
    mod, params = relay.frontend.from_onnx(NETWORK, {"x": X.shape}, freeze_params=False)
    with tvm.transform.PassContext(opt_level=3):
        lib, executable = relay.build(mod, "llvm", params=params), relay.vm.compile(mod, "llvm", params=params)
    runner = graph_executor.GraphModule(lib["default"](tvm.cpu()))
    runner.set_input("x", X)
    runner.run()
    assert_same(runner.get_output(0).numpy(), EXPECTED)
    assert_same(tvm.runtime.vm.VirtualMachine(executable, tvm.cpu()).run(X).numpy(), EXPECTED)


def test_relay_is_written_with_its_own_operators_and_takes_its_passes():
    mod, _ = relay.frontend.from_onnx(NETWORK)
    calls = []
    relay.analysis.post_order_visit(mod["main"], lambda node: isinstance(node, relay.Call) and calls.append(node))
    assert {"nn.conv2d", "nn.max_pool2d", "reshape", "nn.matmul", "nn.softmax"} <= {call.op.name for call in calls}
    steps = ["InferType", "DynamicToStatic", "SimplifyInference", "FoldConstant", "DeadCodeElimination", "FuseOps"]
    mod = tvm.transform.Sequential([getattr(relay.transform, name)() for name in steps])(mod)
    assert_same(run_relay(mod, X, kind="debug"), EXPECTED)


@pytest.mark.parametrize(("batch", "shown"), [(7, "7"), (relay.Any(), "?"), (-1, "?")])
def test_a_given_shape_reaches_the_relay_result(batch, shown):
    mod, _ = relay.frontend.from_onnx(NETWORK, shape={"x": (batch, 3, 6, 6)})
    assert f"-> Tensor[({shown}, 5), float32]" in str(mod)


def test_relay_borrows_an_operator_that_takes_a_shape():
    boxes, scores = np.float32([[[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]]]), np.float32([[[0.5, 0.9, 0.1]]])
    inputs = {"boxes": boxes, "scores": scores, "most": ints(3)}
    model = model_of("y = NonMaxSuppression(boxes, scores, most, overlap)", inputs, {"overlap": np.float32([0.5])})
    mod = relay.transform.InferType()(relay.frontend.from_onnx(model)[0])
    for kind, module in [("vm", mod), ("debug", relay.fromtext(mod.astext()))]:
        assert run_relay(module, *inputs.values(), kind=kind).tolist() == [[0, 0, 1], [0, 0, 2]]


# Relax


def test_relax_weights_are_constants_unless_kept_as_inputs():
    mod = from_onnx(NETWORK)
    assert (names_of(mod), mod["main"].attrs["num_input"]) == (["x"], 1)
    assert relax.frontend.detach_params(mod)[1] == {}
    assert_same(run_relax(mod, X), EXPECTED)
    kept = from_onnx(NETWORK, keep_params_in_input=True)
    mod, params = relax.frontend.detach_params(kept)
    assert (names_of(mod), mod["main"].attrs["num_input"]) == (["x", "w", "b", "fc"], 1)
    assert "params" in kept["main"].attrs
    assert "params" not in mod["main"].attrs
    assert_same(plain(params["main"]), list(WEIGHTS.values()))
    assert_same(run_relax(mod, X[:1], *params["main"]), EXPECTED[:1])


def test_weights_stay_attached_through_the_passes_that_prepare_a_build():
    mod = from_onnx(NETWORK, {"x": X.shape}, keep_params_in_input=True)
    assert "R.dataflow" in mod.script()
    steps = ["DecomposeOpsForInference", "CanonicalizeBindings", "FoldConstant", "LegalizeOps", "DeadCodeElimination"]
    mod = tvm.transform.Sequential([getattr(relax.transform, name)() for name in steps])(mod)
    mod, params = relax.frontend.detach_params(relax.get_pipeline("zero")(mod))
    machine = relax.VirtualMachine(relax.build(mod, "llvm"), tvm.cpu())
    machine.set_input("main", tvm.nd.array(X), *params["main"])
    machine.invoke_stateful("main")
    assert_same(machine.get_outputs("main").numpy(), EXPECTED)
    bound = relax.transform.BindParams("main", dict(zip(WEIGHTS, params["main"], strict=True)))(mod)
    assert_same(batonvm.create_executor(bound, "debug")["main"](X), EXPECTED)


@pytest.mark.parametrize(
    ("shapes", "shown"),
    [(None, "batch"), ({"x": [7, 3, 6, 6]}, "7"), ({"x": [tvm.tir.Var("n", "int64"), 3, 6, 6]}, "n")],
)
def test_a_given_shape_reaches_the_relax_result(shapes, shown):
    assert [str(size) for size in from_onnx(NETWORK, shapes)["main"].ret_struct_info.shape] == [shown, "5"]


def test_relax_makes_identifiers_of_the_names_of_inputs():
    model = parsed('g (float[2] "input.1", float[2] "0") => (float[2] y) { y = Sub("input.1", "0") }')
    assert names_of(from_onnx(model)) == ["input_1", "input_0"]
    assert names_of(from_onnx(model, sanitize_input_names=False)) == ["input.1", "0"]
    mod, _ = relay.frontend.from_onnx(model, {"input.1": (2,)})
    assert run_relay(mod, kind="debug", **{"0": np.float32([1, 2]), "input.1": np.float32([5, 5])}).tolist() == [4, 3]


# Both


@pytest.fixture(params=["relay", "relax"])
def imported(request):
    """The two functions take a model, shapes, dtypes and an opset in the same order."""
    return from_onnx if request.param == "relax" else lambda *args, **named: relay.frontend.from_onnx(*args, **named)[0]


def test_only_a_dtype_for_a_named_input_overrides_the_model(imported):
    model, x = parsed("g (float[2] x) => (float[2] y) { y = Add(x, x) }"), np.array([1, 2])
    for given, dtype in [({"x": "int32"}, "int32"), ("int32", "float32")]:
        assert batonvm.create_executor(imported(model, None, given), "debug")["main"](x.astype(dtype)).dtype == dtype


def test_the_opset_decides_what_an_operator_means(imported):
    model, x = parsed("g (float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax(x) }"), np.zeros((1, 2, 2), "float32")
    for opset, share in [(None, 0.5), (11, 0.25)]:
        assert_same(batonvm.create_executor(imported(model, opset=opset), "debug")["main"](x), x + share)


BRANCH = """g (float[N, 2] x) => (float[M, 2] y) {
    total = ReduceSum<keepdims=0>(x) zero = Constant<value_float=0.0>() positive = Greater(total, zero)
    y = If(positive) <then_branch = t () => (float[M, 2] a) { a = Concat<axis=0>(x, x) },
                      else_branch = e () => (float[1, 2] b) { b = Constant<value=float[1, 2] {3, 4}>() }> }"""
LOOP = """g (float[2] x, int64 n) => (float[2] last, float[N, 2] all) <float[2] w = {0.5, 2}, bool yes = {1}> {
    last, all = Loop(n, yes, x) <body = b (int64 i, bool go, float[2] h) => (bool more, float[2] next, float[2] seen) {
        more = Identity(go) next = Mul(h, w) seen = Neg(next) }> }"""
SEQUENCE = """g (float[1, 2] x, int64 n) => (float[N, 2] y, float[1, 2] second) <bool yes = {1}, int64 one = {1}> {
    empty = SequenceEmpty()
    s = Loop(n, yes, empty) <body = b (int64 i, bool go, seq(float[1, 2]) old) => (bool more, seq(float[1, 2]) new) {
        more = Identity(go) k = Cast<to=1>(i) item = Mul(x, k) new = SequenceInsert(old, item) }>
    y = ConcatFromSequence<axis=0>(s) second = SequenceAt(s, one) }"""
LSTM = model_of(
    "y, h = LSTM<hidden_size=3>(x, w, r)", {"x": normal(4, 1, 2)}, {"w": normal(1, 12, 2), "r": normal(1, 12, 3)}
)
LSTM.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "steps"
FLOWS = {
    "then": (parsed(BRANCH), {"x": abs(normal(3, 2))}),
    "else": (parsed(BRANCH), {"x": -abs(normal(3, 2))}),
    "loop": (parsed(LOOP), {"x": normal(2), "n": np.array(3)}),
    "sequence": (parsed(SEQUENCE), {"x": normal(1, 2), "n": np.array(3)}),
    "lstm": (LSTM, {"x": normal(5, 1, 2)}),
}


@pytest.mark.parametrize(("model", "inputs"), FLOWS.values(), ids=FLOWS)
def test_control_flow_runs_and_reads_back_in_both_languages(model, inputs):
    expected, args = evaluated(model, inputs), list(inputs.values())
    mod, params = relay.frontend.from_onnx(model, freeze_params=False)
    assert_same(run_relay(relay.transform.InferType()(mod), *args, **params), expected)
    assert_same(run_relay(tvm.relay.fromtext(mod.astext()), *args, kind="debug", **params), expected)
    mod, params = relax.frontend.detach_params(from_onnx(model, keep_params_in_input=True))
    mod = tvm.script.from_source(relax.transform.LegalizeOps()(mod).script(show_meta=True))
    assert_same(batonvm.create_executor(mod, "debug")["main"](*args, *plain(params.get("main", []))), expected)


def test_a_sequence_is_given_as_a_list_of_tensors():
    model = parsed("g (seq(float[2]) s, float[2] x) => (seq(float[2]) y) { y = SequenceInsert(s, x) }")
    first, last = tvm.nd.array(normal(2)), tvm.nd.array(normal(2, seed=1))
    main = relax.VirtualMachine(tvm.compile(from_onnx(model), "llvm"), tvm.cpu())["main"]
    assert_same(plain(main([first], last)), plain([first, last]))
    assert_same(plain(main(main([], first), last)), plain([first, last]))
    chain = run_relay(relay.frontend.from_onnx(model)[0], s=[first], x=last)
    assert_same(chain, plain([first, [last, []]]))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["model.onnx"], "expected an ONNX model, but got a str"),
        ([NETWORK, [2, 3, 6, 6]], "must be a dict from the names of inputs"),
        ([NETWORK, {"x": (2.5, 3)}], "is not a shape for the input `x`"),
        ([NETWORK, {"x": (2, 4, 6, 6)}], "does not fit a weight"),
        ([NETWORK, None, {"x": "text"}], "the dtype `text` of the input `x` is not supported"),
        ([NETWORK, None, "float32", "13"], "an opset is an integer"),
        ([parsed("g (float[2] x) => (float[2] y) { y = Frobnicate(x) }")], "Frobnicate"),
    ],
)
def test_a_bad_argument_is_refused(imported, args, message):
    with pytest.raises(tvm.TVMError, match=message):
        imported(*args)


def test_only_relay_refuses_a_shape_for_no_input():
    with pytest.raises(tvm.TVMError, match="the model has no input `data`"):
        relay.frontend.from_onnx(NETWORK, {"data": X.shape})
    assert names_of(from_onnx(NETWORK, {"data": X.shape})) == ["x"]


def test_relay_needs_a_shape_for_an_input_of_unknown_rank():
    model = parsed("g (float[] x) => (float[] y) { y = Neg(x) }")
    with pytest.raises(tvm.TVMError, match=r"`x` is .* Relay cannot express a rank"):
        relay.frontend.from_onnx(model)
    assert_same(run_relay(relay.frontend.from_onnx(model, {"x": X.shape})[0], X, kind="debug"), -X)
