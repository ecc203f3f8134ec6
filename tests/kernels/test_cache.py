"""The code cache changes only how long a compile takes."""

import os

import batonvm
import pytest
from batonvm.kernels import cache, jit
from batonvm.vm.context import runtime
from support import failure, floats, function, script

TEXT = "def @main(%x: Tensor[(?), float32], %n: int32) { (nn.leaky_relu(%x, alpha=0.5f), 7 / %n) }"


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """The units that reach LLVM."""
    runtime()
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
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (result(), result(), len(compiles)) == ((-1, 3), (-1, 3), 2)


@pytest.mark.parametrize("setting", ["off", "file/below"])
def test_without_a_cache_it_only_compiles_again(compiles, tmp_path, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setenv("BATONVM_CACHE", setting)
    assert (result(), result(), len(compiles), os.listdir()) == ((-1, 3), (-1, 3), 2, ["file"])


def test_the_cache_is_bounded_and_removes_only_its_own_files(compiles, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 2500)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/notes.code").write_bytes(bytes(9000))
    for number in range(5):
        cache.cached(lambda number=number: bytes([number]), lambda: [bytes(1000)])
    assert sorted(path.stat().st_size for path in (tmp_path / "cache").iterdir()) == [1040, 1040, 9000]
