"""Exports on stock TVM, which the extra `tvm` installs. BATONVM_ALL_ROWS=1 runs every row of the operator tables."""

import os
import re
import runpy

import batonvm
import numpy as np
import pytest
import test_operators
import test_relax_operators
from batonvm.api import unwrap
from batonvm.export.verify import verify_export
from onnx_support import load, model_of, normal
from programs import PROGRAMS
from table import assert_same

tvm = pytest.importorskip("tvm")
pytestmark = pytest.mark.filterwarnings("ignore")
STEP = 1 if os.environ.get("BATONVM_ALL_ROWS") else 15
ONNX_MODELS = {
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


def is_within_tvms_limits(text, args):
    """docs/migration.md has these: NaN, floats that no integer holds, and sizes past 32 bits."""
    is_finite = all(np.isfinite(arg).all() for arg in args)
    return is_finite and not re.search(r"\d{10}", text) and not ("cast(" in text and args[0].dtype.kind == "f")


def rows():
    return [(text, args, fails) for text, args, fails in all_rows() if is_within_tvms_limits(text, args)]


def all_rows():
    for case in (case for cases in test_operators.TABLE.values() for case in cases):
        for text, args in test_operators.variants(case):
            yield f"def @main{text}", args, case.fails
    for case in (case for case in test_relax_operators.CASES if not case.fails):  # TVM's own operators check nothing
        for text, args in test_relax_operators.variants(case):
            yield f"@R.function\ndef main{text}\n", args, None


@pytest.mark.parametrize(
    ("text", "args", "fails"), [pytest.param(*row, id=re.sub(r"\s+", " ", row[0])) for row in rows()][::STEP]
)
def test_an_operator_means_the_same_in_tvm(text, args, fails, tmp_path):
    module = batonvm.parse(text)
    (tmp_path / "exported.py").write_text(script := batonvm.to_relax(module))
    try:
        built = tvm.compile(runpy.run_path(str(tmp_path / "exported.py"))["Module"], "llvm")
    except (RuntimeError, ValueError):
        if "prim_func" not in script:
            raise
        pytest.xfail("TVM does not build this kernel, and says so")
    main, tensors = tvm.relax.VirtualMachine(built, tvm.cpu())["main"], [tvm.runtime.tensor(arg) for arg in args]
    if fails:
        with pytest.raises((RuntimeError, AssertionError, ValueError, TypeError)):
            main(*tensors)
        return
    result = main(*tensors)
    actual = result.numpy() if hasattr(result, "numpy") else tuple(field.numpy() for field in result)
    assert_same(actual, batonvm.create_executor(module, "debug")["main"](*args), text)


@pytest.mark.parametrize("name", ONNX_MODELS)
def test_tvm_runs_an_onnx_model_with_loops(name):
    nodes, inputs, constants = ONNX_MODELS[name]
    module = load(model_of(nodes, inputs, constants))
    report = verify_export(unwrap(module), batonvm.to_relax(module), "main", list(inputs.values()))
    assert report, report
