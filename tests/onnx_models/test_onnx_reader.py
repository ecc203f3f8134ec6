"""Files, external data, inputs, functions, and what is refused."""

import ast
import importlib.util
import sys

import batonvm
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, parser
from onnx_support import ints, load, model_of, normal, refusal
from support import failure

HEAD = '<ir_version: 10, opset_import: ["": 21, "mine": 1, "com.example": 1]>\n'
W = normal(40, 3)


def saved(folder, **options):
    folder.mkdir(exist_ok=True)
    onnx.save(model_of("y = MatMul(w, x)", {"x": normal(3)}, {"w": W}), folder / "my model.onnx", **options)
    return folder / "my model.onnx"


def with_external_data(folder, location="weights.bin"):
    path = saved(folder, save_as_external_data=True, location="weights.bin", size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


def why_not(path):
    with pytest.raises(batonvm.CompileError) as caught:
        batonvm.load(path)
    return caught.value.message


def test_named_dimensions_are_symbols_and_inputs_go_by_name(executor):
    module = load(
        HEAD + 'g (float[batch, 2] "in.0", float[batch, ?] b) => (float[] y) { y = Concat<axis=1>("in.0", b) }'
    )
    assert 'R.Tensor(("batch", "b_1 + 2"), dtype="float32")' in module.astext()
    main = batonvm.create_executor(module, executor)["main"]
    assert main(b=[[3]], **{"in.0": [[1, 2]]}).tolist() == [[1, 2, 3]]
    assert failure(main, [[1, 2]], [[3], [4]]).line == 3


def test_one_name_may_stand_for_two_sizes(executor):
    module = load(HEAD + "g (float[n] a, float[n] b) => (float[] y) { c = Concat<axis=0>(a, b) y = Add(c, a) }")
    assert batonvm.create_executor(module, executor)["main"]([1], [2, 3]).tolist() == [2, 3, 4]


def test_random_inputs_give_one_name_one_size():
    assert batonvm.compare(load(HEAD + "g (float[n, m] a, float[m, n] b) => (float[] y) { y = MatMul(a, b) }"))


def test_params_bind_inputs_and_replace_initializers():
    text = (
        HEAD
        + "g (float[n, m] x, int64[1] axes, float[m] w) => (float[] y) <float[2] w = {1, 1}> { z = Mul(x, w) y = ReduceSum(z, axes) }"
    )
    assert batonvm.compile(load(text, {"axes": [1]}))["main"]([[1, 2]]).tolist() == [[3]]
    assert batonvm.compile(load(text, {"axes": ints(0), "w": [2, 3]}))["main"]([[1, 2]]).tolist() == [[2, 6]]
    for params, message in (
        ({"axis": [1]}, "did you mean `axes`"),
        ({"axes": ints(0, 1)}, "the tensor bound to `axes`"),
    ):
        with pytest.raises(batonvm.CompileError, match=message):
            load(text, params)


def test_a_function_of_the_model(executor):
    text = """g (float[n] x) => (float[n] y) { a = mine.Leak<slope=0.5>(x) y = mine.Leak(a) }
    <domain: "mine", opset_import: ["": 21]> Leak <slope: float = 0.25> (v) => (w) { w = LeakyRelu<alpha: float = @slope>(v) }"""
    assert batonvm.create_executor(load(HEAD + text), executor)["main"]([-8, 1]).tolist() == [-1, 1]
    assert "nest more than" in refusal(HEAD + text.replace("LeakyRelu<alpha: float = @slope>", "mine.Leak")).message


def test_all_that_is_unsupported_is_listed_at_once():
    error = refusal(
        HEAD
        + """g (float[2] x, string[1] s) => (float[2] y) {
        [image] a = ImageDecoder(x)
        [narrow] b = Cast<to=17>(x)
        y = If<then_branch = t () => (float[2] c) { [fused] c = com.example.Magic(x) }, else_branch = e () => (float[2] d) { d = ImageDecoder(x) }>(x) }"""
    )
    assert str(error).splitlines()[1:] == [
        "  the dtype string: the value `s`",
        "  the operator ImageDecoder: node `image`, node `d`",
        "  the dtype float8e4m3fn: node `narrow`",
        "  the operator Magic of the domain com.example: node `fused`",
    ]
    assert "opset 6 (opsets 7 to" in refusal(model_of("y = Relu(x)", {"x": W}, opset=6)).message


def test_external_data(tmp_path):
    path = with_external_data(tmp_path / "model")
    np.testing.assert_allclose(batonvm.compile(batonvm.load(path))["main"]([1, 0, 0]), W[:, 0])
    data = path.with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:-1])
    assert "is cut short" in why_not(path)
    data.unlink()
    assert "the external data of `w`" in why_not(path) and "is missing" in why_not(path)


def test_external_data_is_read_only_from_the_folder_of_the_model(tmp_path):
    (outside := tmp_path / "outside.bin").write_bytes(W.tobytes())
    for number, location in enumerate(("../outside.bin", str(outside), "link")):
        path = with_external_data(tmp_path / str(number), location)
        path.with_name("link").symlink_to(outside)
        assert "outside the model's folder" in why_not(path)


def test_a_file_that_is_cut_short(tmp_path):
    content = (path := saved(tmp_path)).read_bytes()
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        assert "cut short" in why_not(path)


def test_without_the_package(tmp_path, monkeypatch):
    path = saved(tmp_path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert importlib.util.find_spec("onnx") is None
    assert "needs the package `onnx`" in why_not(path)


def test_names_stay_text(executor):
    name = '"); import os {0} \x1b[2J\n%'
    node = helper.make_node("Gather", [name, "at"], [name + "y"], name=name)
    inputs = [helper.make_tensor_value_info(name, 1, [name]), helper.make_tensor_value_info("at", 7, [])]
    module = load(helper.make_model(helper.make_graph([node], name, inputs, [onnx.ValueInfoProto(name=name + "y")])))
    main = batonvm.create_executor(module, executor)["main"]
    assert main(at=1, **{name: [3, 4]}) == 4
    message = str(failure(main, [3, 4], 2))
    assert "\x1b" not in message and len(message.splitlines()) == 3
    assert batonvm.parse(module.astext()) == module
    assert not [node for node in ast.walk(ast.parse(batonvm.to_relax(module))) if "os" in getattr(node, "names", ())]


RICH = parser.parse_model(
    HEAD
    + """g (float[n, 4] x, int64 rounds) => (float[] y, seq(float[]) parts) <float[4] w = {1, 2, 3, 4}, int64[1] one = {1}> {
    shape = Shape<end=1>(x)
    wanted = Concat<axis=0>(shape, one, one)
    mean = ReduceMean(x, one)
    norm = LayerNormalization(x, w)
    column = Reshape(mean, wanted)
    y, all = Loop<body = b (int64 i, bool c, float[] s) => (bool go, float[] t, float[] u) { go = Not(c) t = Softmax<axis=0>(s) u = Transpose<perm=[1, 0]>(norm) }>(rounds, "", column)
    parts = SplitToSequence<axis=1>(all) }"""
).SerializeToString()


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, len(RICH) - 1), st.integers(0, 255) | st.integers(0, 9)), min_size=1, max_size=2)
)
def test_damage_gives_a_module_or_an_error_of_ours(tmp_path_factory, changes):
    content = bytearray(RICH)
    for position, byte in changes:
        content[position] = byte
    (path := tmp_path_factory.getbasetemp() / "damaged.onnx").write_bytes(content)
    try:
        assert "def main" in batonvm.load(path).astext()
    except batonvm.CompileError as error:
        assert "damaged.onnx" in str(error)


@pytest.mark.parametrize("node", ["ReduceMax(x, axes)", "Squeeze(x, axes)", "CumSum(x, axes)"])
def test_axes_must_be_integers(node):
    with pytest.raises(batonvm.CompileError, match="must hold integers"):
        load(model_of(f"y = {node}", {"x": normal(1, 2)}, {"axes": np.zeros(1, "float32")}))
