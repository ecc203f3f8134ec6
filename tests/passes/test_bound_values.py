"""`params` binds tuples and data values."""

import batonvm
import numpy as np
import pytest
from batonvm import ADT
from batonvm.api import unwrap
from batonvm.ir.expr import Constant, Construct
from batonvm.tools.literals import result_text
from batonvm.vm.executors.compiled import compile_program
from support import floats, nodes, script

VECTOR, RELAX_VECTOR = "Tensor[(2), float32]", 'R.Tensor((2,), "float32")'
TREE = f"type Tree {{ Leaf({VECTOR}), Node(List[Tree]), Pair(Tree, Tree) }}\n"
A, B = floats(1, 2), floats(3, 4)


def relay(type):
    return f"{TREE}def @main(%w{type and ': '}{type}) {{ %w }}"


def relax(type):
    return script(f"def main(w: {type}): return w")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (relay(f"({VECTOR}, (int8, float64), ())"), (A, (1, 2.5), ())),
        (relay("List[Tensor[(?), float32]]"), [A, floats(5), [6, 7, 8]]),
        (relay("(List[int32], Option[int64])"), ([], ADT("Some", [3]))),
        (relay("Tree"), ADT("Node", [[ADT("Leaf", [A]), ADT("Node", [[]])]])),
        (relay(""), (A, ADT("Leaf", [B]), 1)),
        (relax('R.Tuple(R.Tensor(("n",), "float32"), R.Tuple(R.Tensor(ndim=1)))'), [A, (B,)]),
        (
            relax('R.Tuple(R.Shape(["n", 3]), R.Prim("int32"), R.Prim("float32"), R.Prim("bool"))'),
            ((2, 3), 4, 0.5, True),
        ),
        (relax('R.data.List(R.Tensor(dtype="float32", ndim=1))'), [A, floats(5)]),
        (relax(f"R.data.List({RELAX_VECTOR})"), []),
        (relax(f"R.data.Option({RELAX_VECTOR})"), A),
        (relax(f"R.data.Option({RELAX_VECTOR})"), None),
        (relax("R.Any"), (A, "text", None, 3, batonvm.Shape([2]))),
    ],
)
def test_a_bound_value_is_what_the_argument_would_be(executor, text, value):
    module = batonvm.parse(text, {"w": value})
    assert batonvm.parse(module.astext()) == module
    expected = batonvm.create_executor(batonvm.parse(text), "debug")["main"](value)
    assert result_text(batonvm.create_executor(module, executor)["main"]()) == result_text(expected)


def containing_itself():
    items = []
    items.append(ADT("Node", [items]))
    return items[0]


@pytest.mark.parametrize(
    ("text", "value", "message"),
    [
        (
            relay(f"List[{VECTOR}]"),
            [A, B, floats(1)],
            f"`w[2]` in params: expected {VECTOR}, but got Tensor[(1), float32]",
        ),
        (relay(f"(int32, ({VECTOR},))"), (1, (A, B)), "`w[1]` in params: expected"),
        (relay("Tree"), ADT("Node", [[ADT("Twig")]]), "`w.fields[0][0]` in params: `Twig` is no constructor of Tree"),
        (relay("Tree"), ADT("Leaf"), "`Leaf` has 1 field, not 0"),
        (relay("Tree"), containing_itself(), "`w.fields[0][0]` in params contains itself"),
        (relay("(int32, int32)"), A, "but the parameter is (int32, int32)"),
        (relay("(ref(int32),)"), (1,), "`w[0]` in params: expected ref(int32)"),
        (relax(f"R.Tuple({RELAX_VECTOR}, {RELAX_VECTOR})"), (A, np.ones(2)), "`w[1]` in params: expected"),
        (relax('R.Tuple(R.Tensor(("n",)), R.Tensor(("n",)))'), (A, floats(1)), "`w` in params must be"),
    ],
)
def test_an_error_names_the_wrong_part(text, value, message):
    with pytest.raises(batonvm.CompileError) as caught:
        batonvm.parse(text, {"w": value})
    assert message in caught.value.message
    assert "main(" in text.splitlines()[caught.value.line - 1]


def test_a_deep_value_stays_as_shared_as_it_is():
    tree = ADT("Leaf", [A])
    for _ in range(1500):
        tree = ADT("Pair", [tree, tree])
    module = unwrap(batonvm.parse(relay(f"(Tree, {VECTOR})"), {"w": (tree, A)}))
    assert (len(nodes(module, Construct)), len(nodes(module, Constant))) == (1501, 1)


MATRIX, RELAX_MATRIX = "Tensor[(64, 64), float32]", 'R.Tensor((64, 64), "float32")'
LOOPS = [
    f"""def @main(%x: {MATRIX}, %n: int32, %w: (({MATRIX},), {MATRIX})) -> {MATRIX} {{
      if (%n == 0) {{ %x }} else {{ @main(nn.dense(%x, %w.0.0) + exp(%w.1), %n - 1, %w) }}
    }}""",
    script(f"""
        def main(x: {RELAX_MATRIX}, n: R.Tensor((), "int32"), w: R.Tuple(R.Tuple({RELAX_MATRIX}), {RELAX_MATRIX})) -> {RELAX_MATRIX}:
            if R.equal(n, R.const(0)):
                r = x
            else:
                r = Module.main(R.matmul(x, R.permute_dims(w[0][0])) + R.exp(w[1]), n - R.const(1), w)
            return r"""),
]


@pytest.mark.parametrize("text", LOOPS, ids=["relay", "relax"])
def test_weights_in_a_tuple_are_packed_and_folded_within_a_loop(text):
    x, weight, bias = np.random.default_rng(0).uniform(0, 0.1, (3, 64, 64)).astype("float32")
    module = batonvm.parse(text, {"w": ((weight,), bias)})
    names = " ".join(recipe.name for recipe in compile_program(unwrap(module), ["main"], verify=True).kernels)
    assert "packed" in names
    assert "exp" not in names
    expected = (x @ weight.T + np.exp(bias)) @ weight.T + np.exp(bias)
    np.testing.assert_allclose(batonvm.compile(module)["main"](x, 2), expected, rtol=1e-5)


def test_an_onnx_sequence_is_bound(executor, tmp_path):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["" : 17]>
        main (seq(float[2]) rows, int64 at, float[2] x) => (float[2] y) { row = SequenceAt(rows, at)  y = Add(row, x) }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "model.onnx")
    main = batonvm.create_executor(batonvm.load(path, {"rows": [A, B], "x": [10, 20]}), executor)["main"]
    assert main(1).tolist() == [13, 24]
