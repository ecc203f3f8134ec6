"""Exports on stock TVM, which the extra `tvm` installs. BATONVM_ALL_ROWS=1 runs every row of `sweep.py`."""

import os
import re

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.export.verify import on_stock_tvm, verify_export
from batonvm.vm.diagnosis.differences import first_difference
from onnx_support import load, model_of, normal
from programs import PROGRAMS
from sweep import all_rows, faults_of

tvm = pytest.importorskip("tvm")
pytestmark = pytest.mark.filterwarnings("ignore")
STEP = 1 if os.environ.get("BATONVM_ALL_ROWS") else 47
# Rows that every run takes, since each is the only one to need some rule of the export.
ALWAYS = [
    r'int32.*conv1d_transpose.*out_dtype="bool"',
    r"\?.*qnn\.mul.*lhs_axis=0",
    r"\?.*get_valid_counts\(%a, score_threshold",
    r"'uint8'.*R\.where\(a, b, c\)",
    r"\?.*yolo_reorg",
    r"'n4'.*R\.reshape\(a, \(0, -1\)\)",
]
ONNX_MODELS = {
    "seeded": ("y = RandomUniformLike <seed = 3.0> (x)", {"x": normal(9)}, {}),
    "lstm": (
        'y, h = LSTM <hidden_size = 3, direction = "bidirectional"> (x, w, r)',
        {"x": normal(5, 1, 2)},
        {"w": normal(2, 12, 2), "r": normal(2, 12, 3)},
    ),
    "sequence": (
        """empty = SequenceEmpty ()
        last, all = Loop (count, "", x, empty) <body = body (int64 i, bool go, h, so_far) => (bool on, next, more) {
            on = Identity (go)
            next = Tanh (h)
            more = SequenceInsert (so_far, next)
        }>
        y = ConcatFromSequence <axis = 0, new_axis = 1> (all)""",
        {"x": normal(2), "count": np.array(5)},
        {},
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_tvm_computes_the_same(name):
    module = batonvm.parse(PROGRAMS[name][0])
    report = verify_export(unwrap(module), batonvm.to_relax(module), "main", PROGRAMS[name][1])
    assert report, report
    assert "on TVM 0.27" in str(report)


def chosen_rows():
    rows = [pytest.param(row, id=re.sub(r"\s+", " ", row.text)) for row in all_rows()]
    always = [next(at for at, row in enumerate(rows) if re.search(pattern, row.id)) for pattern in ALWAYS]
    return [row for at, row in enumerate(rows) if at % STEP == 0 or at in always]


@pytest.mark.parametrize("row", chosen_rows())
def test_an_operator_means_the_same_in_tvm(row):
    assert list(faults_of(row)) == []


def test_a_long_chain_of_bit_operations_on_constants_is_folded():
    module = batonvm.parse(
        '@R.function\ndef main():\n    return R.onnx.threefry(R.const(0, "uint64"), R.const(0, "uint64"))'
    )
    script = batonvm.to_relax(module)
    assert "<<" not in script  # or else TVM would take all the memory
    report = verify_export(unwrap(module), script, "main", [])
    assert report, report


@pytest.mark.parametrize("name", ONNX_MODELS)
def test_tvm_runs_an_onnx_model(name):
    nodes, inputs, constants = ONNX_MODELS[name]
    module = load(model_of(nodes, inputs, constants))
    report = verify_export(unwrap(module), batonvm.to_relax(module), "main", list(inputs.values()))
    assert report, report


def test_tvm_collects_the_outputs_of_a_long_loop():
    nodes = """last, y = Loop (count, "", x) <body = body (int64 i, bool go, float[2] h) => (bool on, next, seen) {
        on = Identity (go)
        next = Add (h, x)
        seen = Identity (next)
    }>"""
    inputs = {"x": np.float32([1, 2]), "count": np.array(150_000)}
    _, collected = on_stock_tvm(batonvm.to_relax(load(model_of(nodes, inputs, {}))), "main", list(inputs.values()))
    np.testing.assert_array_equal(collected, np.outer(np.arange(2, 150_002), [1, 2]))


def test_tvm_runs_an_lstm_of_many_steps():
    nodes, _, constants = ONNX_MODELS["lstm"]
    module, x = load(model_of(nodes, {"x": normal(3000, 1, 2)}, constants)), normal(3000, 1, 2)
    actual = on_stock_tvm(batonvm.to_relax(module), "main", [x])
    assert first_difference(batonvm.create_executor(module)["main"](x), actual) is None
