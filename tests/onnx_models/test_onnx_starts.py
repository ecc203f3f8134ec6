"""A start from the cache, and what a model's weights cost in memory."""

import gc
import pickle
import tempfile
import tracemalloc

import batonvm
import numpy as np
import onnx
import pytest
from batonvm import api
from batonvm.base.snapshots import snapshot_of
from batonvm.ir.provenance import derived, note_file
from batonvm.kernels import llvm
from batonvm.ops.registry import RELAX_OPERATORS
from batonvm.passes.weights import packing
from batonvm.tools.cli import app
from batonvm.vm.executors import compiled
from batonvm.vm.llvm.translate import translate
from batonvm.vm.saving.weight_recipes import made_again, recipes_of
from onnx_support import ints, model_of, normal
from support import failure
from typer.testing import CliRunner

TIED = "rows = Gather(table, ids) scores = MatMul(rows, head) y = Add(scores, bias)"
IDS = ints(3, -1, 4090)


def weights(seed=0):
    """They take enough for the file to be mapped, and their last strip is not full."""
    table = normal(4091, 48, seed=seed)
    return {"table": table, "head": np.ascontiguousarray(table.T), "bias": normal(4091, seed=seed)}


def write(path, given, nodes=TIED, **options):
    onnx.save(model_of(nodes, {"ids": IDS}, given), path, **options)
    return path


def assert_computes(main, given):
    np.testing.assert_allclose(main(IDS), given["table"][IDS] @ given["head"] + given["bias"], atol=1e-4)


def started(path):
    return batonvm.compile(batonvm.load(path))["main"]


def held_bytes(main):
    return sum(array.nbytes for array in main.executor.program.constants)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("BATONVM_VERIFY", "0")
    return write(tmp_path / "model.onnx", weights())


@pytest.fixture
def work(monkeypatch):
    """Each time that a model was read, or went through the passes."""
    done, read, run = [], api.read_onnx, compiled.compile_program
    monkeypatch.setattr(api, "read_onnx", lambda *args: done.append("read") or read(*args))
    monkeypatch.setattr(compiled, "compile_program", lambda *args: done.append("passes") or run(*args))
    return done


def test_a_second_start_reads_nothing_and_fails_in_the_same_words(path, work):
    expected = failure(batonvm.create_executor(batonvm.load(path), "debug")["main"], ints(0, 0, 5000))
    assert str(failure(started(path), ints(0, 0, 5000))) == str(expected)
    gc.collect()
    work.clear()
    assert_computes(main := started(path), weights())
    assert (str(failure(main, ints(0, 0, 5000))), work) == (str(expected), [])


def test_the_command_starts_from_the_cache_too(path, work):
    printed = [CliRunner().invoke(app, ["run", str(path), "[1, 2, 3]"]).output for _ in range(2)]
    assert (printed[0], work) == (printed[1], ["read", "passes"])


def test_errors_name_the_file_that_was_loaded(path):
    started(path)
    assert "other.onnx" in str(failure(started(path.rename(path.with_name("other.onnx"))), ints(0, 0, 5000)))


@pytest.mark.parametrize("is_external", [False, True])
def test_one_changed_number_is_seen(path, work, is_external):
    """It also unties the weights, so the recipe of the first start would be wrong."""
    given, options = weights(), {"save_as_external_data": is_external, "location": "data", "size_threshold": 0}
    for _ in range(2):
        path.with_name("data").unlink(missing_ok=True)
        write(path, given, **options)
        assert_computes(started(path), given)
        assert_computes(started(path), given)
        given["table"][3, 5] += 1
    assert work == ["read", "passes"] * 2


def test_external_data_that_has_gone_is_refused_at_once(path):
    started(write(path, weights(), save_as_external_data=True, location="data"))
    path.with_name("data").unlink()
    with pytest.raises(batonvm.CompileError, match="is missing"):
        batonvm.load(path)


def test_a_patched_operator_is_not_hidden_by_the_cache(path, monkeypatch):
    write(path, {}, "y = Abs(ids)")
    assert started(path)(IDS)[1] == 1
    module = batonvm.load(path)
    monkeypatch.setattr(RELAX_OPERATORS["abs"], "scalar", lambda self, x: x * 7)
    assert batonvm.compile(module)["main"](IDS)[1] == -7


def test_the_cache_holds_no_weights(path, tmp_path, monkeypatch, work):
    started(path)
    monkeypatch.setenv("BATONVM_CACHE", str(tmp_path / "cache"))
    started(path), started(path)
    stored = b"".join(entry.read_bytes() for entry in (tmp_path / "cache").iterdir())
    assert work == ["read", "passes"] * 2
    assert len(stored) < 100_000 and not any(array.tobytes()[:16] in stored for array in weights().values())


def test_a_weight_of_unknown_provenance_is_made_by_the_passes_each_time(path, monkeypatch, work):
    monkeypatch.setattr(packing, "derived", lambda make, *operands: make(*operands))
    for _ in range(2):
        assert_computes(started(path), weights())
    assert work == ["read", "passes"] * 2


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int64"])
def test_data_that_is_not_raw_starts_from_the_cache(path, work, dtype):
    table, model = np.arange(-50, 50).astype(dtype), model_of("y = Gather(table, ids)", {"ids": ints(0)})
    code = onnx.helper.np_dtype_to_tensor_dtype(table.dtype)
    model.graph.initializer.append(onnx.helper.make_tensor("table", code, [100], table))
    onnx.save(model, path)
    assert ([started(path)(ints(2))[0] for _ in range(2)], work) == ([-48, -48], ["read", "passes"])


@pytest.mark.parametrize("state", ["new", "cached", "no temporary file"])
def test_a_file_that_is_overwritten_or_truncated_does_no_harm(path, tmp_path, monkeypatch, state):
    if state == "cached":
        started(path)
    if state == "no temporary file":
        monkeypatch.setenv("TMPDIR", "")
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    module = batonvm.load(path)
    write(path, weights(seed=1))
    executable = batonvm.compile(module)
    path.write_bytes(b"")
    assert_computes(executable["main"], weights())
    assert_computes(batonvm.create_executor(module, "debug")["main"], weights())
    assert pickle.loads(pickle.dumps(module)) == module == batonvm.parse(module.astext())
    assert_computes(pickle.loads(pickle.dumps(executable["main"])), weights())


def test_a_cached_function_can_be_called_by_jit(path):
    started(path)
    main = started(path)

    def twice(ids):
        return main(ids) + main(ids)

    np.testing.assert_allclose(batonvm.jit(twice)(IDS), 2 * main(IDS), atol=1e-4)


@pytest.mark.parametrize("nodes", [TIED, "turned = Transpose(table) " + TIED.replace("head", "turned")])
def test_tied_weights_are_held_once(path, nodes):
    main = started(write(path, weights(), nodes))
    assert_computes(main, weights())
    assert held_bytes(main) < 1.1 * weights()["table"].nbytes


def test_executables_of_one_model_share_their_weights(path):
    first, second = (started(path).executor.program.constants for _ in range(2))
    assert max(first, key=np.size) is max(second, key=np.size)


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_loading_and_saving_make_no_second_copy(path, tmp_path):
    table, saved = np.ones((1 << 12, 1 << 11), "float32"), tmp_path / "model.bvm"
    executable = batonvm.compile(batonvm.load(write(path, {"table": table}, "y = Gather(table, ids)")))
    assert peak_of(lambda: batonvm.load(path)._ir) < table.nbytes / 2
    assert peak_of(lambda: executable.save(saved)) < table.nbytes / 4
    assert peak_of(lambda: batonvm.load_executable(saved)) < table.nbytes * 1.25
    assert batonvm.load_executable(saved)["main"](IDS).sum() == 3 << 11


def halves(array):
    return tuple(np.split(array + 1, 2))


def test_each_part_of_a_result_is_made_again_by_one_call(path, monkeypatch):
    monkeypatch.setattr(halves, "__module__", packing.__name__)
    monkeypatch.setattr(packing, "halves", halves, raising=False)
    note_file(file := snapshot_of(path))
    low, high = derived(halves, file.content[100:300])
    recipes, expected = recipes_of([high[::-2], low]), [high[::-2].tolist(), low.tolist()]
    del low, high
    assert [each.tolist() for each in made_again(recipes, {file.digest: file.content})] == expected
    assert len(recipes[0]) == 2


def test_a_long_program_is_compiled_in_parts(path, monkeypatch):
    monkeypatch.setattr(llvm, "_SHARE_CHARACTERS", 4000)
    monkeypatch.setenv("BATONVM_CACHE", "off")
    assert_computes(main := started(path), weights())
    assert len(main.executor.native.parts) - 1 == len(translate(main.executor.program).units()) > 2
