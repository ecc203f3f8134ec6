from dataclasses import replace

import batonvm
import pytest
from batonvm import ADT
from batonvm.api import unwrap
from batonvm.base.errors import InternalError
from batonvm.frontend.relay.printer import print_relay
from batonvm.ir.equality import structurally_equal
from batonvm.ir.expr import Apply, Call, ConstructorPattern, Function, Match
from batonvm.passes.checking.checks import well_formed
from batonvm.passes.machinery.dedup import dedup
from batonvm.passes.pipeline import PASSES, run_passes
from pyrsistent import pvector
from support import ROOT, after, nodes, run

VECTOR = "Tensor[(4), float32]"


def operators(module):
    return sorted(apply.operator.name for apply in nodes(module, Apply))


def kernels(module):
    groups = [each.body.bindings for each in module.functions.values() if each.is_primitive]
    return sorted([each.value.operator.name for each in group if hasattr(each.value, "operator")] for group in groups)


@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize(("workload", "size", "expected"), [("closures", 10, "237"), ("rbtree", 10, "30")])
def test_the_text_after_any_pass_runs(name, workload, size, expected):
    module = after(name, (ROOT / f"benchmarks/workloads/{workload}.rly").read_text())
    assert run(print_relay(module), size, executor="debug") == expected


def test_inlining_primitives_copies_no_argument():
    text = """def @main(%o: Option[int32]) {
      %0 = fn (%p: int32, Primitive=1) { %p * %p };
      %1 = match? (%o) { Some(%v) => %v };
      %0(%1) + %0(%1)
    }"""
    module = after("drop_dead_code", text)
    assert (len(nodes(module, Match)), nodes(module, Call)) == (2, [])  # the match, and its miss
    assert operators(module) == ["add", "multiply"]  # the two squares are shared


def test_dedup_repairs_a_copied_function():
    module = unwrap(batonvm.parse("def @main(%x: int32) { let %y = %x + 1; %y }"))
    doubled = module.with_functions({"copy": module.functions["main"]})
    with pytest.raises(batonvm.CompileError, match="`%x` is bound twice"):
        well_formed(doubled)
    assert structurally_equal(well_formed(dedup(doubled)), doubled)


def test_a_pass_that_breaks_the_module_is_named():
    def forget_bindings(module):
        return module.map_functions(lambda each: replace(each, body=replace(each.body, bindings=pvector())))

    with pytest.raises(InternalError, match="the pass forget_bindings broke the module"):
        run_passes(unwrap(batonvm.parse("def @main(%x: int32) { %x + 1 }")), [forget_bindings], verify=True)


def test_folding_leaves_what_fails_or_is_huge():
    text = """def @main(%x: int32) {
      (if ((1, 2).1 > 1) { %x + 2 * 3 } else { %x - 1 }, 1 / 0, zeros(shape=[100000, 100000], dtype="int8"))
    }"""
    assert operators(after("fold_constants", text)) == ["add", "divide", "zeros"]


def test_dead_code_keeps_what_can_fail():
    text = f"""def @main(%n: int32, %x: {VECTOR}, %y: Tensor[(?), float32]) {{
      exp(%x); %n / 2; mod(2, %n); %x + %y; ref(1); %n
    }}"""
    assert operators(after("drop_dead_code", text)) == ["add", "mod"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("let %t = exp(%x); tanh(%t) * %t", [["exp", "tanh", "multiply"]]),
        ("sum(%x * %x)", [["multiply", "sum"]]),
        ("let %t = exp(%x); (%t, tanh(%t))", [["exp", "tanh"]]),
        ("exp(%x) + %wide", []),
        ('cast(%n / %n, dtype="float32") + %x', [["cast", "add"]]),
    ],
)
def test_fusion(body, expected):
    text = f"def @main(%x: {VECTOR}, %wide: Tensor[(9, 4), float32], %n: Tensor[(4), int32]) {{ {body} }}"
    assert kernels(after("fuse", text)) == expected


def test_a_match_with_exponentially_many_paths_stays_small(executor):
    width = 14
    rows = [", ".join("Some(_)" if column // 2 == row else "_" for column in range(2 * width)) for row in range(width)]
    clauses = "".join(f"({row}) => {number}, " for number, row in enumerate(rows))
    text = f"def @main(%p: ({'Option[()], ' * 2 * width})) {{ match (%p) {{ {clauses} _ => -1 }} }}"
    module = after("compile_matches", text)
    assert len(nodes(module, Match)) < 30 * width
    assert not any(
        isinstance(field, ConstructorPattern) for p in nodes(module, ConstructorPattern) for field in p.fields
    )
    value = [ADT("Some", ((),)) if column % 2 or column == 22 else ADT("None") for column in range(2 * width)]
    assert run(text, tuple(value), executor=executor) == "11"


def test_a_known_function_needs_no_closure():
    text = (
        "def @main(%k: int32) { let %f = fn (%n: int32) -> int32 { if (%n == 0) { %k } else { %f(%n - 1) } }; %f(3) }"
    )
    module = after("convert_closures", text)
    assert len(nodes(module, Function)) == len(module.functions) == 2


def test_a_parameter_is_borrowed_unless_it_is_kept():
    text = f"def @main(%read: List[{VECTOR}], %kept: {VECTOR}) {{ match (%read) {{ Cons(%x, _) => %x + %x, Nil => %kept }} }}"
    assert after("ownership", text).functions["main"].attrs["Borrowed"] == (0,)
