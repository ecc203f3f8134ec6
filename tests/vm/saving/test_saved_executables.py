import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import batonvm
import numpy as np
import pytest
from batonvm import ADT
from batonvm.kernels import jit
from batonvm.vm.diagnosis.differences import first_difference
from batonvm.vm.executors import compiled
from batonvm.vm.saving import archive, records
from support import ROOT, failure, floats, script

SAVED = Path(__file__).parent / "saved"
RELAY, RELAX = SAVED / "version1.rly", ROOT / "examples" / "running_sum.py"
SHAPES = [ADT("Square", (2.0,)), ADT("Box", (1.0, 3.0))]
ROWS = np.linspace(-1, 1, 3 * 64, dtype="float32").reshape(3, 64)
IMAGE = np.linspace(-1, 1, 288, dtype="float32").reshape(1, 8, 6, 6)
CALLS = {RELAY: [("main", SHAPES, ROWS), ("image", IMAGE)], RELAX: [("main", ROWS[:, :2], floats(1, 2, 3))]}


@pytest.fixture
def saved(tmp_path):
    def save(module):
        batonvm.compile(module).save(tmp_path / "a model.bvm")
        return tmp_path / "a model.bvm"

    return save


def assert_computes(executable, source):
    reference = batonvm.create_executor(batonvm.load(source), "debug")
    for name, *args in CALLS[source]:
        assert first_difference(reference[name](*args), executable[name](*args)) is None


def refusal(path, content):
    path.write_bytes(content)
    with pytest.raises(batonvm.CompileError) as caught:
        batonvm.load_executable(path)
    return caught.value.message


@pytest.mark.parametrize("source", CALLS, ids=["relay", "relax"])
def test_it_loads_without_compiling(source, saved, monkeypatch):
    path = saved(batonvm.load(source))
    monkeypatch.setenv("BATONVM_CACHE", "off")
    monkeypatch.setattr(compiled, "compile_program", None)
    monkeypatch.setattr(jit, "object_code", None)
    loaded = batonvm.load_executable(path)
    assert_computes(loaded, source)
    loaded.save(path)
    assert_computes(batonvm.load_executable(path), source)


def test_every_kind_of_executor_saves(executor, tmp_path):
    batonvm.create_executor(batonvm.load(RELAY), executor).save(tmp_path / "m.bvm")
    assert_computes(batonvm.load_executable(tmp_path / "m.bvm"), RELAY)


@pytest.mark.parametrize("version", range(1, archive.FORMAT_VERSION + 1))
@pytest.mark.parametrize("source", CALLS, ids=["relay", "relax"])
def test_a_file_of_each_version_opens(source, version):
    """These files are never written again. Their machine code is another build's, so the bytecode is what runs."""
    assert_computes(
        batonvm.load_executable(SAVED / f"version{version}_{'relay' if source == RELAY else 'relax'}.bvm"), source
    )


@pytest.mark.parametrize("version", range(1, archive.FORMAT_VERSION + 1))
def test_the_records_keep_their_names_and_fields(version):
    """If this fails, saved files need a migration: see docs/executables.md."""
    now = {kind.name: set(kind.fields or ()) for kind in records.kinds().values()}
    for name, fields in json.loads((SAVED / f"version{version}_records.json").read_text()).items():
        assert set(fields) <= now[name], name


def test_it_runs_on_another_cpu(saved):
    code = "import batonvm, sys, numpy; print(batonvm.load_executable(sys.argv[1])['image'](numpy.ones((1, 8, 6, 6), 'f'))[0, 0])"
    words = [sys.executable, "-c", code, saved(batonvm.load(RELAY))]
    printed = subprocess.run(words, env=os.environ | {"BATONVM_CPU": "generic"}, capture_output=True, check=True).stdout
    expected = batonvm.create_executor(batonvm.load(RELAY), "debug")["image"](np.ones_like(IMAGE))[0, 0]
    assert float(printed) == pytest.approx(expected, rel=1e-4)


def test_errors_keep_their_lines_and_arguments_their_checks(saved):
    main = batonvm.load_executable(saved(batonvm.load(RELAY)))["main"]
    error = failure(main, [ADT("Dot")], ROWS)
    assert (error.line, "match? (%shape) {" in str(error)) == (4, True)
    assert "parameter `x` of @main" in failure(main, SHAPES, ROWS.T).message


def test_a_function_of_open_rank(saved):
    main = batonvm.load_executable(saved(batonvm.parse(script("def main(x: R.Tensor): return x + x"))))["main"]
    assert (main(floats(1)).tolist(), main(np.ones((1, 1), "int8")).tolist()) == ([2], [[2]])


def test_weights_are_stored_once_and_their_text_is_not(saved):
    weights = np.random.default_rng(0).random((512, 512), "float32")
    text = "def @main(%x: Tensor[(1, 512), float32], %w: Tensor[(512, 512), float32]) { nn.dense(%x, %w) }"
    module = batonvm.parse(batonvm.parse(text, {"w": weights}).astext())
    assert saved(module).stat().st_size < 1.05 * weights.nbytes


def test_damage_is_refused(saved):
    path = saved(batonvm.load(RELAY))
    content, random = path.read_bytes(), np.random.default_rng(0)
    for length in [*range(80), *random.integers(len(content), size=50), len(content) - 1]:
        assert "cut short" in refusal(path, content[:length])
    for bit in [*range(80 * 8), *random.integers(len(content) * 8, size=200)]:
        flipped = bytearray(content)
        flipped[bit // 8] ^= 1 << bit % 8
        assert "a model.bvm" in refusal(path, flipped)
    assert "damaged" in refusal(path, content + b"\0")


def test_a_later_version_says_so(saved, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(archive, "FORMAT_VERSION", 99)
        path = saved(batonvm.load(RELAX))
    assert "the later format version 99" in refusal(path, path.read_bytes())


def test_other_files_are_named(tmp_path):
    assert "a shared library, such as TVM itself builds" in refusal(tmp_path / "m.so", b"\x7fELF" + bytes(99))
    assert "not an executable that batonvm saved" in refusal(tmp_path / "m.bvm", b"def @main() { 1 }")


def test_a_kill_during_save_leaves_the_old_file(saved):
    path = saved(batonvm.load(RELAX))
    code = """import batonvm, resource, signal, sys
executable = batonvm.compile(batonvm.parse("def @main() { 1 }"))
executable.saved_bytes()
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))  # the process dies in the middle of writing
executable.save(sys.argv[1])"""
    assert subprocess.run([sys.executable, "-B", "-c", code, path]).returncode == -signal.SIGXFSZ
    assert_computes(batonvm.load_executable(path), RELAX)


@pytest.mark.parametrize("name", ["deploy.so", "model.tar", "model.onnx", "model.py", "model"])
def test_it_is_known_by_its_content(saved, name):
    path = saved(batonvm.parse("def @main(%x: int32) { %x + 1 }"))
    path = path.rename(path.with_name(name))
    assert subprocess.check_output([sys.executable, "-m", "batonvm", "run", path, "1"]).split() == [b"2"]
    with pytest.raises(batonvm.CompileError, match="saved executable"):
        batonvm.load(path)
