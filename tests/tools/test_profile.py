"""`batonvm profile`, and the progress of a long compile."""

import json
import sys
import time

import pytest
from batonvm.base import progress as stage
from batonvm.tools import progress
from batonvm.tools.cli import app
from typer.testing import CliRunner

TEXT = """def @count(%n: int32) -> int32 { if (%n == 0) { 0 } else { 1 + @count(%n - 1) } }
def @"wide\\u001b"(%x: Tensor[(?), float32]) {
  sort(tile(%x, reps=[100000]))
}
def @main(%n: int32, %x: Tensor[(?), float32]) { (@count(%n), @"wide\\u001b"(%x), @"wide\\u001b"(%x)) }"""


def profiled(tmp_path, *words):
    (tmp_path / "p.rly").write_text(TEXT)
    result = CliRunner().invoke(app, ["profile", str(tmp_path / "p.rly"), *words], catch_exceptions=False)
    return {row[6]: row for line in result.stdout.partition("\n\n")[2].splitlines()[1:-1] if (row := line.split())}


def test_the_table_has_calls_memory_and_lines(tmp_path):
    rows = profiled(tmp_path, "99999", "[3, 1, 2]", "--repeat", "2")
    assert (rows["count"][2], rows["main"][2], rows["sort"][2], rows["wide\\x1b"][2]) == ("200,000", "2", "4", "4")
    assert (rows["sort"][5], rows["sort"][7][-8:]) == ("kernel", "/p.rly:3")
    assert rows["sort"][4] == "MiB" and float(rows["sort"][3]) >= 3 * 1.1
    assert sum(float(row[1].rstrip("%")) for row in rows.values()) == pytest.approx(100, abs=0.5)


def test_kernels_count_for_their_main_operator_and_show_its_node(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18]> g (float[4, 4] x) => (float[4, 4] y) {
        [first] a = MatMul(x, x) [bend] b = Relu(a) c = MatMul(b, x) y = Add(c, x) }""")
    onnx.save(model, tmp_path / "m.onnx")
    result = CliRunner().invoke(app, ["profile", str(tmp_path / "m.onnx"), "--repeat", "3"], catch_exceptions=False)
    summary, kernels = ([line.split() for line in part.splitlines()[1:]] for part in result.stdout.split("\n\n"))
    assert {row[4]: row[2:4] for row in summary} == {"matmul": ["6", "2"], "(functions)": ["3", "1"]}
    assert sorted(row[-2:] for row in kernels if "kernel" in row) == [["MatMul", "c"], ["MatMul", "first"]]


def test_a_program_may_call_the_c_library(tmp_path):
    (tmp_path / "p.rly").write_text("def @main(%x: Tensor[(2), float64]) { log(%x) }")
    result = CliRunner().invoke(app, ["profile", str(tmp_path / "p.rly"), "[1, 2]"], catch_exceptions=False)
    assert result.exit_code == 0
    assert "log" in result.stdout.split()


def test_a_trace_nests_as_the_calls_did(tmp_path):
    profiled(tmp_path, "2", "[1]", "--trace", str(tmp_path / "trace.json"))
    main, *inner = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in (main, *inner[:4])] == ["main", "count", "count", "count", "wide\x1b"]
    assert all(main["ts"] <= event["ts"] <= main["ts"] + main["dur"] and event["ph"] == "X" for event in inner)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with progress.showing_progress():
        stage.now("kernel 1 of 2")
        time.sleep(0.5)
    shown = capsys.readouterr().err
    assert ("kernel 1 of 2" in shown and shown.endswith("\r\x1b[K")) if is_terminal else not shown
