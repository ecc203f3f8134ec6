import batonvm
import numpy as np
import pytest
from batonvm import ADT
from batonvm.ops.arithmetic import Subtract
from batonvm.vm.differences import first_difference
from support import failure, floats


def test_agreement_on_random_data():
    module = batonvm.parse(
        "def @main(%t: Tree[Tensor[(?), float32]], %n: int32) { (@tmap(fn (%x) { exp(%x) }, %t), %n) }"
    )
    report = batonvm.compare(module, seed=3)
    assert report
    assert str(report) == "debug and vm agree on random inputs (seed 3)"


def test_the_same_failure_is_agreement():
    report = batonvm.compare(batonvm.parse("def @main(%n: int32) { 1 / %n }"), 0)
    assert report
    assert "both fail" in str(report)


def test_a_wrong_argument_is_no_agreement():
    assert "parameter `n`" in failure(batonvm.compare, batonvm.parse("def @main(%n: int32) { %n }"), 0.5).message


@pytest.mark.parametrize(
    ("operand", "executor"), [("%x", "vm"), ('ones(shape=[2], dtype="float32")', "vm without constant folding")]
)
def test_a_faulty_kernel_is_reported(operand, executor, monkeypatch):
    monkeypatch.setattr(Subtract, "scalar", lambda self, a, b: a + b)
    module = batonvm.parse(f"def @main(%x: Tensor[(2), float32]) {{ (1, Some({operand} - 1f)) }}")
    report = batonvm.compare(module, floats(1, 1))
    assert not report
    place = "at result.1.Some[0][0], debug gives 0.0 and vm gives 2.0 (2 of 2 elements differ, by up to 2)"
    assert str(report).startswith(f"debug and {executor} differ: {place}\nat fault: the kernel subtract")


def test_what_counts_as_a_difference():
    assert first_difference(floats(1, np.nan, np.inf), floats(1.000001, np.nan, np.inf)) is None
    assert first_difference(floats(1), floats(np.nan))
    assert first_difference(floats(1), floats(1.01))
    assert first_difference(np.array(10**8), np.array(10**8 + 1))
    assert first_difference(floats(1), floats(1, 1))
    assert first_difference(ADT("A"), ADT("B"))


def test_random_values_of_many_mutually_recursive_types():
    types = [f"type T{i} {{ L{i}, {', '.join(f'C{i}_{j}(T{j})' for j in range(12))} }}" for i in range(12)]
    assert batonvm.compare(batonvm.parse(" ".join(types) + " def @main(%x: T0) { %x }"))
