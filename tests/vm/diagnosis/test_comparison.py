import batonvm
import numpy as np
import pytest
from batonvm import ADT
from batonvm.api import unwrap
from batonvm.ops.pointwise.arithmetic import Subtract
from batonvm.vm.diagnosis import reference_runs
from batonvm.vm.diagnosis.differences import first_difference
from batonvm.vm.diagnosis.random_inputs import RandomInputs
from batonvm.vm.executors import debug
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


@pytest.mark.parametrize(
    "body",
    [
        "nn.batch_norm(%x, %v, %v, %v, %v).0",
        "log(%x) + sqrt(%v)",
        "acosh(reshape(%x, newshape=[-1]))",
        "power(%x, %v)",
        "rsqrt(sum(%x * %v, axis=[0]) + 0.001f)",
        "match (Some((%x, 1))) { Some(%pair) => @root(%pair.0), None => %x }",
    ],
)
def test_random_inputs_lie_where_the_operators_give_numbers(body):
    text = """def @root(%y: Tensor[(9, 16), float32]) { sqrt(%y) }
    def @main(%x: Tensor[(9, 16), float32], %v: Tensor[(16), float32])"""
    assert str(batonvm.compare(batonvm.parse(f"{text} {{ {body} }}"))) == "debug and vm agree on random inputs (seed 0)"


def random_arguments(text):
    module = unwrap(batonvm.parse(text))
    return list(map(RandomInputs(module, 0).for_parameter, module.functions["main"].params))


def test_random_inputs_keep_both_signs_where_they_can():
    (x,) = random_arguments("def @main(%x: Tensor[(64), float32]) { sqrt(%x * %x) + power(%x, 2f) + log(exp(%x)) }")
    assert x.min() < 0 < x.max()


def test_random_weights_keep_a_deep_network_in_range():
    layers = "nn.relu(nn.dense(" * 60 + "%x" + ", %w))" * 60
    text = f"def @main(%x: Tensor[(1, 256), float32], %w: Tensor[(256, 256), float32]) {{ {layers} }}"
    assert 1e-8 < batonvm.create_executor(batonvm.parse(text), "debug")["main"](*random_arguments(text)).max() < 1e6


@pytest.mark.parametrize(
    ("x", "remark"),
    [
        (floats(-1, -2), ", but only on NaN and infinities, so no number was compared"),
        (floats(-1, 2), ", though 1 of the result's 2 floats are NaN or infinite"),
    ],
)
def test_agreement_on_nan_says_so(x, remark):
    report = batonvm.compare(batonvm.parse("def @main(%x: Tensor[(2), float32]) { (1, Some(log(%x))) }"), x)
    assert report and str(report) == f"debug and vm agree{remark}"


def test_a_pass_that_only_rounds_otherwise_is_not_at_fault():
    text = """def @main(%x: Tensor[(64, 16), float32], %v: Tensor[(16), float32]) {
      sin(nn.batch_norm(%x, %v, %v, %v, %v).0 * 100000f)
    }"""
    report = batonvm.compare(batonvm.parse(text, {"v": np.linspace(0.3, 2, 16, dtype="float32")}))
    assert report and "but for rounding that the program magnifies" in str(report)


COUNT = "def @main(%n: int32) -> int32 { if (%n == 0) { 0 } else { @main(%n - 1) + 1 } }"


def test_recursion_past_the_depth_of_debug_is_not_compared(monkeypatch):
    monkeypatch.setattr(reference_runs, "_QUICK_DEPTH", 100)
    applied, evaluate = [], debug.evaluate
    monkeypatch.setattr(debug, "evaluate", lambda *args: applied.append(1) or evaluate(*args))
    report = batonvm.compare(batonvm.parse(COUNT), 1_000_000)
    assert not report and report.difference is None and report.as_dict()["compared"] is False
    assert str(report).startswith("could not compare debug and vm: the calls at line 1 nest more than 400,000 deep")
    assert len(applied) < 1000
    assert str(batonvm.compare(batonvm.parse(COUNT), 500)) == "debug and vm agree"


@pytest.mark.parametrize("call", ["R.take(table, R.where(ids < -ids, -ids, ids), 0)", "R.nn.nll_loss(table, ids)"])
def test_random_indices_are_in_bounds(call):
    text = f'@R.function\ndef main(table: R.Tensor((2, 3), "float32"), ids: R.Tensor((2,), "int32")): return {call}'
    assert str(batonvm.compare(batonvm.parse(text))) == "debug and vm agree on random inputs (seed 0)"
