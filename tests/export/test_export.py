"""What an export looks like, and that it computes the same when it is read back. TVM is not needed."""

import ast
import re
import subprocess
import sys

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.export import verify
from batonvm.vm.executable import EXECUTORS
from programs import PROGRAMS
from support import ROOT, run, script


@pytest.fixture
def without_tvm(monkeypatch):
    monkeypatch.setattr(verify, "stock_version", lambda: None)


def exported(text, params=None):
    return batonvm.to_relax(batonvm.parse(text, params))


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_export_computes_the_same(name, executor, without_tvm, monkeypatch):
    monkeypatch.setattr(verify, "NativeExecutor", EXECUTORS[executor])
    text, args = PROGRAMS[name]
    report = verify.verify_export(unwrap(batonvm.parse(text)), exported(text), "main", args)
    assert report, report
    assert ("both fail" in str(report)) == (name in ("no clause", "division by zero"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("one axis for a list", "([[3.0, 4.0]], [[7.0]], [[1]])"),
        ("flattening an empty batch", "([0, 6], [0, 2, 4], [0, 5])"),
        ("a misfit that does not run", "([4, 5], [4, 5, 4, 5])"),
        ("attributes that Relax lacks", "([[[[1.0]], [[2.0]], [[30.0]], [[40.0]]]], [2.0, 3.0])"),
        ("a depthwise weight of unknown shape", "[[[[1.0]], [[2.0]], [[30.0]], [[40.0]]]]"),
    ],
)
def test_an_export_gives_the_known_answer(name, expected):
    text, args = PROGRAMS[name]
    assert run(exported(text), *args, executor="debug") == expected


def test_verifying_finds_a_wrong_script(without_tvm):
    text, args = PROGRAMS["references"]
    report = verify.verify_export(
        unwrap(batonvm.parse(text)), exported(text).replace("R.multiply", "R.add"), "main", args
    )
    assert "read back into batonvm" in str(report)
    assert "the original gives 16.0 and the export gives 8.0" in str(report)


MODEL = """
    def @main(%image: Tensor[(?, 8), float32], %weight: Tensor[(4, 8), float32]) {
      let %hidden = nn.relu(nn.relu(nn.dense(%image, %weight)));
      nn.softmax(%hidden)
    }"""


def test_a_guard_is_one_small_function_and_only_where_needed():
    text = exported(MODEL)
    assert re.findall(r"^    def (\w+)", text, re.M) == ["nan_keeping_relu", "main"]
    assert 'hidden: R.Tensor((image_0, 4), dtype="float32") = cls.nan_keeping_relu(' in text
    assert not any(word in text for word in ("prim_func", "match_cast", "R.Any", "pure=False", "data value", "plain"))
    assert "def nan_keeping" not in exported(MODEL.replace("float32", "int32").replace("nn.softmax", "abs"))


def test_a_plain_model_looks_as_if_written_for_relax():
    text = batonvm.to_relax(batonvm.parse(MODEL), plain=True)
    assert text.count("with R.dataflow():") == 1
    assert 'hidden: R.Tensor((image_0, 4), dtype="float32") = R.nn.relu(' in text
    assert not any(word in text for word in ("prim_func", "match_cast", "R.Any", "pure=False", "data value"))


@pytest.mark.parametrize(
    ("text", "listed"),
    [
        (MODEL, ["R.nn.relu: gives a number for NaN."]),
        (PROGRAMS["division by zero"][0], ["R.divide: checks no index"]),
        (
            "def @main(%x: Tensor[(9), float16]) { (sum(%x), maximum(%x, %x), sign(%x)) }",
            ["R.maximum, R.sign:", "R.sum:"],
        ),
        (PROGRAMS["old Relax"][0], ["scale: starts its buffers from garbage"]),
        ("def @main(%x: int32) { %x + %x }", []),
    ],
)
def test_a_plain_header_lists_what_differs(text, listed):
    found = re.findall(r"^# - (.*)", batonvm.to_relax(batonvm.parse(text), plain=True), re.M)
    assert len(found) == len(listed) and all(map(str.startswith, found, listed)), found


def test_the_layers_of_a_convolutional_net_stay_operators():
    text = exported("""
        def @main(%x: Tensor[(1, 2, 8, 8), float32], %w: Tensor[(2, 2, 3, 3), float32], %v: Tensor[(2), float32]) {
          %0 = nn.batch_norm(nn.conv2d(%x, %w, padding=[1, 1], channels=2, kernel_size=[3, 3]), %v, %v, %v, %v);
          %1 = nn.max_pool2d(nn.bias_add(%0.0, %v), pool_size=[2, 2], strides=[2, 2]);
          %2 = nn.dropout(nn.conv2d_transpose(%1, %w, strides=[2, 2], padding=[1, 1], output_padding=[1, 1]));
          nn.batch_flatten(nn.global_avg_pool2d(%2.0))
        }""")
    assert "prim_func" not in text


def test_the_script_has_tags_and_imports_only_tvm():
    tree = ast.parse(exported(PROGRAMS["awkward names"][0]))
    assert {node.module for node in tree.body if isinstance(node, ast.ImportFrom)} == {"tvm.script"}
    (tags,) = [ast.literal_eval(node.value) for node in tree.body if isinstance(node, ast.Assign)]
    assert tags == {"R": 0, 'it\'s "x"\n': 1}


def test_only_what_reaches_a_reference_is_impure():
    module = unwrap(
        batonvm.parse(exported("def @pure(%x: int32) { %x } def @main(%x: int32) { ref_read(ref(@pure(%x))) }"))
    )
    assert {name for name, function in module.functions.items() if function.is_pure} == {"pure"}


def test_weights_are_exact_and_take_little_room():
    weight = np.random.default_rng(0).standard_normal((300, 300)).astype("float32")
    text = exported("def @main(%w: Tensor[(300, 300), float32]) { (%w, %w) }", {"w": weight})
    assert len(text) < 1.35 * weight.nbytes
    assert batonvm.compile(batonvm.parse(text))["main"]()[1].tobytes() == weight.tobytes()


def test_a_type_of_many_constructors_is_one_chain():
    names = [f"C{n}" for n in range(150)]
    clauses = ", ".join(f"{name} => {n}" for n, name in enumerate(names))
    text = exported(f"type Many {{ {', '.join(names)} }} def @main(%x: Many) {{ match (%x) {{ {clauses} }} }}")
    assert batonvm.create_executor(batonvm.parse(text), "debug")["main"]((np.int32(140), ())) == 140


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (script("def main(x: R.Tensor):\n    return x + x"), 5, "unknown rank or dtype"),
        ("def @main(%x: Tensor[(2, 3), float32]) {\n vm.strips(%x) }", 2, "only in batonvm's own machine code"),
        ("def @main(%c: bool) {\n" + "if (%c) {\n" * 120 + "1" + "} else { 2 }" * 120 + "}", 92, "Python cannot parse"),
    ],
)
def test_a_refusal_has_its_line_and_leaves_no_file(tmp_path, text, line, message):
    (tmp_path / "program").write_text(text)
    command = [sys.executable, "-m", "batonvm", "export", "program", "-o", "out.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert f"program:{line}:" in done.stderr and message in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["program"]


def test_the_command_writes_and_verifies(tmp_path):
    command = [sys.executable, "-m", "batonvm", "export", ROOT / "examples/quicksort.rly", "-o", "a b.py", "--verify"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "agree on random inputs (seed 0)" in done.stdout
    assert "class Module" in (tmp_path / "a b.py").read_text()
