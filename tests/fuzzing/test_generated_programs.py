"""A short campaign, and that each check notices a fault that is planted for it."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import batonvm
import checks
import numpy as np
import pytest
from batonvm.base.errors import InternalError
from batonvm.ops.registry import RELAY_OPERATORS
from batonvm.vm.executors import interpreter
from batonvm.vm.llvm import routines
from checks import FaultError, Trial, check, program_of
from python_checks import check_python
from python_functions import PythonFunctions
from samples import Dice, Program
from support import ROOT, floats
from updates import Updates

PROGRAM = Program(
    """def @main(%x: Tensor[(2), float32], %n: int32) {
      let %twice = %x + %x;
      (sum(nn.softmax(%twice) * %x), 6 / %n)
    }""",
    ".rly",
    [(floats(1, 2), np.array(n, "int32")) for n in (3, 0)],
    may_fail=True,
)
WITH_A_REFERENCE = Program(
    "def @main(%n: int32) { let %cell = ref(Some(%n)); ref_write(%cell, Some(%n + 1)); ref_read(%cell) }",
    ".rly",
    [(np.array(1, "int32"),)],
)


def campaign(*options):
    command = [sys.executable, ROOT / "tests/fuzzing/campaign.py", "--jobs", "1", *map(str, options)]
    return subprocess.run(command, capture_output=True, text=True)


def check_fully(program):
    check(program, Trial(0), everything=True)


@pytest.mark.parametrize("first", [0, 50])
def test_generated_programs_pass(first, tmp_path):
    run = campaign("--first", first, "--count", 50, "--failures", tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "50 programs passed" in run.stdout
    assert int(re.search(r"ran to a result: (\d+)", run.stdout)[1]) > 35


def test_generated_python_functions_agree_with_cpython(tmp_path):
    run = campaign("--python", "--first", 7, "--count", 4, "--failures", tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "functions that agree: 40" in run.stdout
    assert "programs on vm: 1" in run.stdout


def test_a_python_function_that_differs_is_noticed(monkeypatch):
    monkeypatch.setenv("BATONVM_VERIFY", "1")  # so that it is put back
    monkeypatch.setattr(RELAY_OPERATORS["multiply"], "reference", lambda self, a, b: a * b + 1)
    program = Program("def main(which, x):\n    return x * x\nCALLS = [(1.5,)]\n", ".py", [])
    with pytest.raises(FaultError, match=r"f0 of CALLS\[0\] on debug"):
        check_python(program, Trial(1))


def test_a_refused_python_function_costs_only_itself(monkeypatch):
    monkeypatch.setenv("BATONVM_VERIFY", "1")
    text = PythonFunctions(5).generate().text
    check_python(Program(re.sub(r"(def f3\(.*\n)", r"\1    n * 1j\n", text), ".py", []), trial := Trial(5))
    assert trial.refusals == ["complex values are not supported"]
    assert trial.checks.count("functions") == 9


def test_a_crash_costs_only_its_seed_and_leaves_its_program(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, random\n"
        "seed = random.Random.seed\n"
        "random.Random.seed = lambda self, a=None: os._exit(9) if a == 'checks 1' else seed(self, a)\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    run = campaign("--count", 3, "--failures", tmp_path)
    assert run.returncode == 1
    assert "seed 1: the process ended with status 9\n2 programs passed and 1 failed" in run.stdout
    program = program_of(1)
    assert (tmp_path / f"1{program.suffix}").read_text() == program.text


@pytest.mark.parametrize("program", [PROGRAM, WITH_A_REFERENCE])
def test_the_subjects_pass_without_a_fault(program):
    check(program, trial := Trial(0), everything=True)
    assert trial.has_result
    assert "mark" in trial.instructions


def test_a_wrong_value_is_noticed(monkeypatch):
    monkeypatch.setattr(RELAY_OPERATORS["multiply"], "reference", lambda self, a, b: a * b * np.float32(1.001))
    with pytest.raises(FaultError, match=r"debug gives 1\.88\d* and vm gives 1\.88"):
        check_fully(PROGRAM)


def test_an_error_on_which_all_agree_is_noticed():
    with pytest.raises(FaultError, match="the program has no fault, but debug fails"):
        check_fully(replace(PROGRAM, may_fail=False))


def test_a_wrong_value_on_which_all_agree_is_noticed():
    with pytest.raises(FaultError, match=r"at result\.1, the generator gives 3 and debug gives 2"):
        check_fully(replace(PROGRAM, fields=(None, np.array(3, "int32"))))


def test_a_missing_error_is_noticed(monkeypatch):
    monkeypatch.setattr(RELAY_OPERATORS["divide"], "reference", lambda self, a, b: a // b)
    with pytest.raises(FaultError, match="debug succeeds, and vm fails"):
        check_fully(PROGRAM)


@pytest.mark.parametrize("program", [PROGRAM, WITH_A_REFERENCE])
def test_a_leak_is_noticed(program, monkeypatch):
    for machine in (routines.RoutineWriter, interpreter.Interpretation):
        monkeypatch.setattr(machine, "_release", lambda *operands: None)
    monkeypatch.setattr(checks, "chance", lambda random, share: False)  # only what every program gets
    monkeypatch.setenv("BATONVM_CACHE", "off")
    with pytest.raises(InternalError, match="left on the heap"):
        check(program, Trial(0))


def test_a_pass_that_breaks_the_module_is_noticed(monkeypatch):
    def drop_a_binding(module):
        main = module.functions["main"]
        return module.with_functions({"main": replace(main, body=replace(main.body, bindings=main.body.bindings[1:]))})

    monkeypatch.setattr(checks, "COMPILING_UNFOLDED", (drop_a_binding, *checks.COMPILING_UNFOLDED))
    with pytest.raises(InternalError, match="drop_a_binding broke the module"):
        check_fully(PROGRAM)


@pytest.mark.parametrize(
    ("owner", "writer", "right", "wrong", "message"),
    [
        (batonvm.Module, "astext", "multiply(", "add(", "reads back as another"),
        (batonvm, "to_relax", "R.multiply(", "R.add(", "the export gives"),
    ],
)
def test_a_wrong_text_is_noticed(owner, writer, right, wrong, message, monkeypatch):
    write = getattr(owner, writer)
    monkeypatch.setattr(owner, writer, lambda module: write(module).replace(right, wrong))
    with pytest.raises(FaultError, match=message):
        check_fully(PROGRAM)


def test_a_kept_value_that_changes_is_noticed(monkeypatch):
    program, read = Updates(Dice(0, False)).generate(), batonvm.KeptTensor.__array__
    check(program, Trial(0))
    monkeypatch.setattr(batonvm.KeptTensor, "__array__", lambda self, *args, **named: read(self) + 1)
    with pytest.raises(FaultError, match="a kept value gives"):
        check(program, Trial(0))
