"""The code cache changes only how long a compile takes."""

import os
import subprocess
import sys

import batonvm
import pytest
from batonvm.kernels import cache, jit
from batonvm.ops.registry import RELAY_OPERATORS
from batonvm.vm.boundary.bridge import bridge
from support import failure, floats, function, script

TEXT = "def @main(%x: Tensor[(?), float32], %n: int32) { (nn.leaky_relu(%x, alpha=0.5f), 7 / %n) }"


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """The units that reach LLVM."""
    bridge()
    units, compile = [], jit.object_code
    monkeypatch.setenv("BATONVM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(jit, "object_code", lambda unit: units.append(unit) or compile(unit))
    return units


def result(text=TEXT, executor="vm"):
    scaled, quotient = function(text, executor)(floats(-2), 2)
    return scaled.item(), quotient.item()


@pytest.mark.parametrize("kind", ["vm", "bytecode"])
def test_a_second_compile_needs_no_llvm_and_keeps_its_own_lines(compiles, kind):
    assert result(executor=kind) == result(executor=kind) == (-1, 3)
    error = failure(function("\n\n" + TEXT, kind), floats(1), 0)
    assert (len(compiles), error.message, error.line) == (1, "integer division by zero", 3)


def test_what_differs_is_not_confused(compiles):
    assert [result(TEXT.replace(old, new)) for old, new in [("", ""), ("0.5f", "0.25f"), ("7", "9")]] == [
        (-1, 3),
        (-0.5, 3),
        (-1, 4),
    ]
    relay, relax = (
        "def @main(%x: float32) { round(%x) }",
        script('def main(x: R.Tensor((), "float32")): return R.round(x)'),
    )
    assert (function(relay)(2.5), function(relax)(2.5)) == (3, 2)


def test_weights_are_not_part_of_the_code(compiles):
    text = "def @main(%x: Tensor[(2), float32], %w: Tensor[(2), float32]) { %x * %w }"
    products = [batonvm.compile(batonvm.parse(text, {"w": floats(k, k)}))["main"]([1, 2]).tolist() for k in (2, 3)]
    assert (products, len(compiles)) == ([[2, 4], [3, 6]], 1)


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-9], lambda content: content[:99] + b"!" + content[100:], lambda _: b""]
)
def test_a_damaged_entry_is_replaced(compiles, tmp_path, damage):
    result()
    (entry,) = (tmp_path / "cache").glob("*.code")
    entry.write_bytes(damage(entry.read_bytes()))
    assert (result(), result(), len(compiles)) == ((-1, 3), (-1, 3), 2)


@pytest.mark.parametrize("setting", ["off", "file/below"])
def test_without_a_cache_it_only_compiles_again(compiles, tmp_path, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setenv("BATONVM_CACHE", setting)
    assert (result(), result(), len(compiles), os.listdir()) == ((-1, 3), (-1, 3), 2, ["file"])


def store(number, size=4000):
    """Whether it was a miss."""
    made = []
    cache.cached(str(number).encode(), lambda: made.append(number) or [bytes(size)])
    return bool(made)


@pytest.mark.parametrize("loses_tally", [False, True])
def test_the_cache_is_bounded_and_removes_only_its_own_files(compiles, tmp_path, monkeypatch, loses_tally):
    monkeypatch.setattr(cache, "MAX_BYTES", 40 * 4096)
    (home := tmp_path / "cache").mkdir()
    (home / "notes.code").write_bytes(bytes(900_000))
    for number in range(200):
        store(number)
        assert len(os.listdir(home)) <= 42
        if loses_tally:
            (home / "batonvm.tally").unlink()
    assert (home / "notes.code").exists() and len(os.listdir(home)) > 30 and store(0)


def test_few_misses_list_the_cache(compiles, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 100 * 4096)
    cache.version()
    listings, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listings.append(path) or scandir(path))
    assert all(map(store, range(100))) and len(listings) == 1
    assert all(map(store, range(100, 200))) and len(listings) == 5


def test_a_user_without_a_home_has_no_cache(monkeypatch):
    monkeypatch.delenv("BATONVM_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(os.path, "expanduser", str)
    assert cache.folder() is None


def test_a_process_that_was_upgraded_while_it_ran_shares_no_code(monkeypatch):
    usual = cache.version.__wrapped__()
    assert cache.version.__wrapped__() == usual
    monkeypatch.setattr(cache, "_IMPORT_TIME", 0)
    assert cache.version.__wrapped__() != usual


def test_a_patched_operator_is_cached_by_its_code(compiles, monkeypatch):
    def absolute():
        return function("def @main(%x: int32) { abs(%x) }")(-5)

    assert absolute() == 5
    with monkeypatch.context() as patch:
        for factor in (2, 3, 2):
            patch.setattr(RELAY_OPERATORS["abs"], "scalar", lambda self, x, factor=factor: x * factor)
            assert absolute() == -5 * factor
    assert (absolute(), len(compiles)) == (5, 3)


DERIVED_OPERATOR = """
import batonvm
from batonvm.ops.registry import RELAY_OPERATORS, operator

@operator(relay="scaled")
class Scaled(RELAY_OPERATORS["abs"]):
    def scalar(self, x):
        return x * {}

print(batonvm.compile(batonvm.parse("def @main(%x: int32) {{ scaled(%x) }}"))["main"](1))
"""


def test_an_edited_operator_runs_as_it_is_now(tmp_path):
    for factor in (2, 3):
        (tmp_path / "batonvm_ops.py").write_text(DERIVED_OPERATOR.format(factor))
        assert int(subprocess.check_output([sys.executable, "-Bc", "import batonvm_ops"], cwd=tmp_path)) == factor


def test_an_edit_in_a_subfolder_changes_the_version(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "SOURCE_FOLDERS", [tmp_path])
    monkeypatch.setattr(cache, "_IMPORT_TIME", float("inf"))
    (tmp_path / "room").mkdir()
    versions = []
    for text in ("x = 1", "x = 2", "x = 1"):
        (tmp_path / "room" / "family.py").write_text(text)
        versions.append(cache.version.__wrapped__())
    assert versions[0] == versions[2] != versions[1]
