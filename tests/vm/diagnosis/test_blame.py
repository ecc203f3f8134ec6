"""Faults are planted in each stage of the compiler, and `compare` must name the stage and the line."""

import json
from dataclasses import replace
from functools import wraps

import batonvm
import pytest
from batonvm.ir.expr import ATOMS, Apply, Block
from batonvm.ir.scalar import select
from batonvm.ir.traversal import map_children
from batonvm.kernels import expressions
from batonvm.ops.pointwise.arithmetic import Add, Subtract
from batonvm.passes.pipeline import COMPILING
from batonvm.vm.bytecode import generate
from batonvm.vm.diagnosis import comparison
from batonvm.vm.llvm import objects
from pyrsistent import pvector
from support import floats, line_of, script

RELAY = """
type Pair { Pair(float32, float32) }
def @spread(%p: Pair, %n: int32) -> float32 {
  match (%p) {
    Pair(%low, %high) => {
      let %gap = %high - %low;
      if (%n == 0) { %gap } else { %gap + @spread(Pair(%high, %gap), %n - 1) }
    }
  }
}
def @main(%x: Tensor[(3), float32], %p: Pair, %n: int32) {
  let %grown = exp(%x);
  let %scaled = %grown * @spread(%p, %n);
  let %rest = %scaled - %x;
  tanh(%rest) + %grown
}"""
RELAY_ARGS = floats(0.1, 0.2, 0.3), batonvm.ADT("Pair", (0.25, 1.0)), 3
RELAX = script("""
    def main(x: R.Tensor(("n", "m"), "float32"), y: R.Tensor(("m",), "float32")):
        with R.dataflow():
            grown = R.exp(x)
            rest = grown - y
            total = R.sum(rest * x, axis=0)
            R.output(total)
        return total""")


@pytest.fixture(autouse=True)
def no_cached_code(monkeypatch):
    monkeypatch.setenv("BATONVM_CACHE", "off")


def plant(monkeypatch, name, change):
    """The pass of this name goes on to apply `change` to each node."""

    def visit(node):
        return node if isinstance(node, ATOMS) else change(map_children(node, visit))

    def faulty(step):
        @wraps(step)
        def run(module):
            return step(module).map_functions(visit)

        return run

    monkeypatch.setattr(comparison, "COMPILING", [faulty(s) if s.__name__ == name else s for s in COMPILING])


def swap_subtraction_of_tensors(node):
    is_it = isinstance(node, Apply) and isinstance(node.operator, Subtract) and node.args[0].type.shape
    return replace(node, args=pvector(node.args[::-1])) if is_it else node


def culprit(text, *args):
    report = batonvm.compare(batonvm.parse(text), *args)
    assert not report
    return json.loads(json.dumps(report.as_dict()))["culprit"]


def place(found):
    return found["stage"], found["name"], found["binding"], found["line"]


@pytest.mark.parametrize("name", [step.__name__ for step in COMPILING])
@pytest.mark.parametrize(("text", "args"), [(RELAY, RELAY_ARGS), (RELAX, ())], ids=["relay", "relax"])
def test_a_wrong_pass(name, text, args, monkeypatch):
    plant(monkeypatch, name, swap_subtraction_of_tensors)
    found = culprit(text, *args)
    assert place(found) == ("pass", name, "rest", line_of(text, "rest ="))
    assert float(found["difference"]["expected"]) == pytest.approx(-float(found["difference"]["actual"]))


def test_a_pass_that_breaks_the_module(monkeypatch):
    def drop_first(node):
        return replace(node, bindings=node.bindings[1:]) if isinstance(node, Block) else node

    plant(monkeypatch, "drop_dead_code", drop_first)
    assert place(culprit(RELAX))[:2] == ("pass", "drop_dead_code")


def test_a_pass_that_raises(monkeypatch):
    plant(monkeypatch, "fuse", lambda node: [][0])
    assert place(culprit(RELAX))[:2] == ("pass", "fuse")


def test_the_wrong_operator_of_a_fused_kernel(monkeypatch):
    monkeypatch.setattr(Subtract, "scalar", lambda self, a, b: a - b * 1.5)
    report = batonvm.compare(batonvm.parse(RELAX), [[1, 1]], floats(2, 4))
    assert str(report).splitlines()[1:] == [
        "at fault: the kernel subtract, first at `rest`, <text>:7:20",
        " 7 |             rest = grown - y",
        "   |                    ^^^^^^^^^",
        "at rest[0, 0], NumPy gives 0.71828175 and the kernel gives -0.28171825 (2 of 2 elements differ, by up to 2)",
    ]


def test_a_nan_on_one_side(monkeypatch):
    monkeypatch.setattr(Add, "scalar", lambda self, a, b: select(a > 1, float("nan"), a + b))
    found = culprit("def @main(%x: Tensor[(2), float32]) { %x + %x }", floats(1, 2))
    assert found["difference"] == {
        "path": "[1]",
        "expected": "4.0",
        "actual": "nan",
        "error": "nan",
        "elements": [1, 2],
    }


def test_a_wrongly_compiled_kernel_of_the_user(monkeypatch):
    right = expressions.write_primitive
    monkeypatch.setattr(
        expressions, "write_primitive", lambda out, p, args: args[1] if p.name == "xor" else right(out, p, args)
    )
    text = script(
        """
        @T.prim_func
        def flip(A: T.Buffer((2,), "int32")):
            for i in range(2):
                A[i] = A[i] ^ 6""",
        """
        def main(x: R.Tensor((2,), "int32")):
            y = R.call_tir_inplace(Module.flip, (x + x,), [0], R.Tensor((2,), "int32"))
            return y""",
    )
    found = culprit(text, [0, 1])
    assert place(found) == ("kernel", "prim_func", "y", line_of(text, "y ="))
    assert (found["difference"]["expected"], found["difference"]["actual"]) == ("4", "6")


def test_wrong_bytecode(monkeypatch):
    right = generate._Writer._field
    monkeypatch.setattr(generate._Writer, "_field", lambda self, obj, layout, index: right(self, obj, layout, 0))
    found = culprit(RELAY, *RELAY_ARGS)
    assert found["stage"] == "bytecode"
    assert found["line"] in (line_of(RELAY, "Pair(%low"), line_of(RELAY, "%gap ="))


def test_wrong_machine_code(monkeypatch):
    right = objects.ObjectWriter._get_field
    monkeypatch.setattr(objects.ObjectWriter, "_get_field", lambda self, get: right(self, replace(get, index=0)))
    found = culprit(RELAY, *RELAY_ARGS)
    assert (found["stage"], found["line"]) == ("native", line_of(RELAY, "match"))
    assert (found["difference"]["expected"], found["difference"]["actual"]) == ("1.0", "0.25")


def test_rounding_that_the_program_magnifies_is_no_difference():
    text = """def @main(%x: Tensor[(4096), float32]) {
      let %steps = exp(%x) * 8000000f;
      %steps - floor(%steps / 2f) * 2f
    }"""
    report = batonvm.compare(batonvm.parse(text))
    assert report
    assert "but for rounding that the program magnifies" in str(report)


def test_each_symbol_gets_a_size_of_its_own(monkeypatch):
    sizes = []
    monkeypatch.setattr(comparison, "compare", lambda module, entry, args, *a, **k: sizes.extend(args[0].shape))
    batonvm.compare(batonvm.parse(RELAX))
    assert len(set(sizes)) == 2
