import os
import re
import shlex
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from batonvm.ir.scalar import select
from batonvm.ops.pointwise.arithmetic import Subtract
from batonvm.passes import pipeline
from batonvm.tools import trials
from batonvm.tools.cli import main
from batonvm.vm.diagnosis import comparison
from support import script

# Each round of steps takes a 2 x 3 float32 tensor through other shapes and dtypes, and back.
RELAY_STEPS = [
    "add({}, %y)",
    "transpose({})",
    'cast({}, dtype="float64")',
    "reshape({}, newshape=[6])",
    "sin({})",
    'cast({}, dtype="float32")',
    "reshape({}, newshape=[2, 3])",
]
RELAX_STEPS = [
    "R.add({}, y)",
    "R.permute_dims({})",
    'R.astype({}, "float64")',
    "R.reshape({}, (6,))",
    "R.sin({})",
    'R.astype({}, "float32")',
    "R.reshape({}, (2, 3))",
]


def chain(steps, name, fault, length):
    texts = [steps[index % len(steps)] for index in range(length - 1)]
    texts.insert(length * 3 // 5, fault)
    return [
        f"{name}{index + 1} = {text.format(f'{name}{index}', f'{name}{index - 1}')}" for index, text in enumerate(texts)
    ]


def relay_chain(fault="subtract({0}, exp({0}))", length=200):
    lines = "\n".join(f"let {line};" for line in chain(RELAY_STEPS, "%v", fault, length))
    return f"def @main(%v0: Tensor[(2, 3), float32], %y: Tensor[(3), float32]) {{\n{lines}\n%v{length} }}"


def relax_chain(fault="R.subtract({0}, R.exp({0}))", length=200):
    lines = "".join(f"        {line}\n" for line in chain(RELAX_STEPS, "v", fault, length))
    head = 'def main(v0: R.Tensor((2, 3), "float32"), y: R.Tensor((3,), "float32")):\n    with R.dataflow():\n'
    return script(f"{head}{lines}        R.output(v{length})\n    return v{length}")


@pytest.fixture
def batonvm(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BATONVM_CACHE", "off")  # it would not notice a planted fault

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["batonvm", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return command


@pytest.fixture
def reduced(batonvm):
    """Gives the reduced text, its bindings, and the words of the command that is said to reproduce the fault."""

    def reduce(text, *words):
        suffix = ".py" if "@I.ir_module" in text else ".rly"
        Path(f"p{suffix}").write_text(text)
        status, out, err = batonvm("reduce", f"p{suffix}", *words)
        assert status == 0, err
        Path(f"reduced{suffix}").write_text(out)
        return out, int(re.search(r"bindings? to (\d+)", err)[1]), shlex.split(err.partition("to reproduce: ")[2])[1:]

    return reduce


@pytest.fixture
def wrong_subtract(monkeypatch):
    monkeypatch.setattr(Subtract, "scalar", lambda self, a, b: a + b)


def plant_pass(monkeypatch, fault):
    """`fault` is called when the vm compiles a subtraction."""

    def faulty(module):
        if "subtract" in str([getattr(b.value, "operator", "") for b in module.functions["main"].body.bindings]):
            fault()
        return module

    monkeypatch.setattr(comparison, "COMPILING", (faulty, *pipeline.COMPILING))


@pytest.mark.parametrize("text", [relay_chain(), relax_chain()], ids=["relay", "relax"])
def test_a_wrong_kernel_in_200_bindings(text, reduced, batonvm, wrong_subtract):
    out, bindings, again = reduced(text, "--seed", "3")
    assert (bindings, "subtract" in out) == (1, True)
    assert "differ" in batonvm(*again)[1]


def test_a_fault_that_needs_the_real_value_keeps_the_given_arguments(reduced, batonvm, monkeypatch):
    monkeypatch.setattr(Subtract, "scalar", lambda self, a, b: select(a > 1233, a, a - b))
    text = """def @main(%n: int32, %unused: bool) {
      let %wide = cast(%n, dtype="int64") * 100i64 + 34i64;
      cast(cast(%wide, dtype="int16") - 1i16, dtype="float32") }"""
    out, bindings, again = reduced(text, "12", "True")
    assert (bindings, "subtract(1234i16, 1i16)" in out) == (1, True)
    assert again == ["compare", "reduced.rly", "12", "True"]
    assert "differ" in batonvm(*again)[1]


def test_data_types_closures_and_branches_go(reduced, batonvm, wrong_subtract):
    text = """
    type Shape { Dot, Line(int32), Box(int32, int32) }
    type Unused { Never }
    def @spare(%x: int32) { %x + 1 }
    def @measure(%s: Shape, %k: int32) -> int32 {
      match (%s) { Dot => 0, Line(%n) => %n * %k, Box(%w, %h) => if (%w > 0) { %w * %k - %h } else { %h } }
    }
    def @main(%k: int32, %xs: List[int32]) {
      let %total = ref(0);
      let %each = fn (%x: int32) { ref_write(%total, ref_read(%total) + @measure(Box(%x, %k), 3)); Line(%x) };
      let %shapes = @map(%each, Cons(2, %xs));
      (@length(%shapes), ref_read(%total), %k)
    }"""
    out, bindings, again = reduced(text)
    assert (bindings, out.count("def "), "type " in out) == (1, 1, False)
    assert "differ" in batonvm(*again)[1]


def test_kernels_closures_and_branches_go_in_relax(reduced, batonvm, wrong_subtract):
    text = script(
        """
        @T.prim_func
        def double(a: T.Buffer((4,), "float32"), b: T.Buffer((4,), "float32")):
            for i in range(4):
                b[i] = a[i] + a[i]""",
        """
        def main(x: R.Tensor((4,), "float32"), z: R.Tensor(("n",), "float32")):
            cls = Module
            y = R.call_tir(cls.double, (x,), R.Tensor((4,), "float32"))
            @R.function
            def inner(a: R.Tensor(("m",), "float32")) -> R.Tensor(("m",), "float32"):
                if R.sum(y) < R.const(100, "float32"):
                    b = R.exp(a) - a
                else:
                    b = a
                return b
            return (y, inner(R.abs(z)))""",
    )
    out, bindings, again = reduced(text)
    assert (bindings, out.count("def ")) == (1, 1)
    assert "differ" in batonvm(*again)[1]


def test_an_error_keeps_its_kind(reduced, batonvm):
    text = """def @main(%n: int32, %xs: List[int32]) {
      let %quotient = 100 / (%n + 1);
      @hd(@filter(fn (%x) { %x > %quotient }, %xs)) / (%n - %n) }"""
    out, bindings, again = reduced(text)
    assert (bindings, "divide" in out, again[0]) == (1, False, "run")
    assert "@hd failed" in batonvm(*again)[2]


def test_an_exception_in_a_pass(reduced, batonvm, monkeypatch):
    plant_pass(monkeypatch, lambda: {}["planted"])
    _, bindings, again = reduced(relay_chain(length=20))
    assert bindings == 1
    assert "raised KeyError('planted')" in "".join(batonvm(*again)[1:])


@pytest.mark.parametrize("fault", [os.abort, lambda: time.sleep(60)], ids=["crash", "hang"])
def test_a_crash_or_a_hang(fault, reduced, monkeypatch):
    plant_pass(monkeypatch, fault)
    monkeypatch.setattr(trials, "_LEAST_SECONDS", 0.2)
    out, bindings, _ = reduced("def @main(%x: int32) { let %y = %x - 1; %y * 2 }", "--timeout", "2")
    assert (bindings, "subtract" in out) == (1, True)


@pytest.mark.parametrize("place", ["", " {}"])
def test_a_command_keeps_its_status(place, reduced):
    Path("check.sh").write_text('grep -q "sin(" "$1" || exit 4; grep -q "subtract(" "$1" && exit 3; exit 0')
    out, bindings, again = reduced(relay_chain(length=20), "--check", f"sh check.sh{place}")
    assert (bindings, "sin(" in out, "subtract(" in out, again) == (2, True, True, ["check.sh", "reduced.rly"])


def test_ctrl_c_leaves_the_best_so_far(batonvm):
    Path("p.rly").write_text(relay_chain(length=20))
    Path("check.sh").write_text(
        f'grep -q subtract "$1" || exit 0; grep -qs v20 out.rly || ! test -e out.rly || kill -INT {os.getpid()}; exit 1'
    )
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background process ignores it
    try:
        status, out, err = batonvm("reduce", "p.rly", "-o", "out.rly", "--check", "sh check.sh")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (status, out, "interrupted" in err) == (130, "", True)
    assert "subtract" in batonvm("show", "out.rly")[1]
    assert "v20" not in Path("out.rly").read_text()


def test_weights_become_part_of_the_text(reduced, batonvm):
    np.savez("w.npz", w=np.array([1, 0], "int32"))
    _, bindings, again = reduced(
        "def @f(%x: int32, %w: Tensor[(2), int32]) { -(%x / %w) }", "7", "--entry", "f", "--params", "w.npz"
    )
    assert (bindings, again) == (1, ["run", "reduced.rly", "7", "--entry", "f"])
    assert "division by zero" in batonvm(*again)[2]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 1, "nothing to reduce: the program runs, and the executors agree"),
        ("--check true", 1, "nothing to reduce: `true` succeeds"),
        ("--check ./missing", 1, "cannot run `./missing`"),
        ("--check '\"'", 2, "No closing quotation"),
        ("--check ''", 2, "there is no command"),
        ("0.5", 1, "p.rly:1:11: parameter `n` of @main"),
        ("0 -o p.rly", 2, "would overwrite the program"),
        ("0 -o p.py", 2, "will be a .rly file"),
        ("0 -o none/q.rly", 1, "cannot write none/q.rly"),
    ],
)
def test_refusals(words, status, message, batonvm):
    Path("p.rly").write_text("def @main(%n: int32) { 1 / %n }")
    ended, out, err = batonvm("reduce", "p.rly", *shlex.split(words))
    assert (ended, out, message in err) == (status, "", True), err
