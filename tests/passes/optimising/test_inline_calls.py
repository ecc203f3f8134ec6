"""Inlining, specialising, and the reuse of cells."""

import pytest
from batonvm.vm.bytecode import instructions as op
from support import failure, function, run


def instructions(text, kind):
    return [each for each in function(text).executor.program.instructions() if isinstance(each, kind)]


HIGHER_ORDER = """
    def @main(%xs: List[int32], %k: int32) {
      @foldl(fn (%sum: float64, %x: int32) { %sum + cast(%x * %k, dtype="float64") }, 0f64, %xs)
    }"""


def test_a_higher_order_function_makes_no_closure(executor):
    assert not instructions(HIGHER_ORDER, op.CallClosure | op.Make | op.Box)
    assert run(HIGHER_ORDER, [1, 2, 3], 2, executor=executor) == "12.0"


def test_a_function_argument_that_changes_stays_an_argument(executor):
    text = """
        def @turns(%f: fn (int32) -> int32, %g: fn (int32) -> int32, %n: int32) -> int32 {
          if (%n > 100) { %n } else { @turns(%g, %f, %f(%n)) }
        }
        def @main(%n: int32) { @turns(fn (%x: int32) { %x * 3 }, fn (%x: int32) { %x + 1 }, %n) }"""
    assert run(text, 1, executor=executor) == "120"


def test_a_value_that_is_built_only_to_be_matched_is_never_built(executor):
    text = """
        def @or_else[A](%maybe: Option[A], %other: A) -> A { match (%maybe) { Some(%x) => %x, None => %other } }
        def @main(%x: int64) { @or_else(Some(%x + 1i64), 0i64) }"""
    assert not instructions(text, op.Make | op.Call | op.Switch)
    assert run(text, 4, executor=executor) == "5"


def test_a_fault_in_a_copy_of_the_prelude_points_at_its_call(executor):
    error = failure(
        function("def @main(%xs: List[int32]) {\n@foldr1(fn (%a: int32, %b: int32) { %a + %b }, %xs)\n}", executor), []
    )
    assert (error.line, error.message) == (2, "@foldr1 failed: the list is too short")


def test_a_small_function_is_inlined_into_itself(executor):
    text = "def @main(%n: int32) -> int32 { if (%n < 1) { 1 } else { @main(%n - 1) * 3 - @main(%n - 3) } }"
    values = [1, 1, 1]
    for _ in range(8):
        values.append(values[-1] * 3 - values[-3])
    assert len(instructions(text, op.Call)) == 8
    assert [function(text, executor)(n) for n in range(-2, 9)] == values


@pytest.mark.parametrize(("step", "branches"), [("@main(%n - 1) + %n", 5), ("@main(%n - 1)", 1)])
def test_a_single_call_is_inlined_too_unless_it_is_a_loop(step, branches):
    text = f"def @main(%n: int32) -> int32 {{ if (%n < 1) {{ 7 }} else {{ {step} }} }}"
    assert len(instructions(text, op.If)) == branches
    assert [function(text)(n) for n in range(8)] == [function(text, "debug")(n) for n in range(8)]


def test_a_fault_in_an_unrolled_function_lists_every_call():
    text = """def @main(%n: int32) -> int32 {
      if (%n < 1) { 1 / (%n + 1) } else {
        @main(%n - 1) +
        @main(%n - 2)
      }
    }"""
    for n in range(1, 7):
        assert str(failure(function(text, "vm"), n)) == str(failure(function(text, "debug"), n))


REUSING = """
    def @odd(%xs: List[int32]) -> List[int32] {
      match (%xs) { Cons(%x, %rest) => if (mod(%x, 2) == 1) { Cons(%x * 3, @odd(%rest)) } else { @odd(%rest) }, Nil => %xs }
    }
    def @main(%xs: List[int32]) { let %own = @rev(%xs); let %shared = @rev(%xs); (@odd(%own), @odd(%shared), %shared, @odd(%xs)) }"""


def test_a_cell_is_reused_only_if_nothing_else_holds_it(executor):
    assert any(each.cell is not None for each in instructions(REUSING, op.Make))
    assert instructions(REUSING, op.FreeCell)
    assert (
        run(REUSING, [1, 2], executor=executor) == "(Cons(3, Nil), Cons(3, Nil), Cons(2, Cons(1, Nil)), Cons(3, Nil))"
    )


@pytest.mark.parametrize(("attribute", "calls"), [("", 2), (", Inline=1", 0)])
def test_a_large_function_is_inlined_if_it_asks(attribute, calls):
    steps = "".join(f"let %x = %x * 3 + {n}; " for n in range(200))
    text = f"def @long(%x: int32{attribute}) {{ {steps} %x }} def @main(%x: int32) {{ @long(@long(%x)) + 1 }}"
    assert len(instructions(text, op.Call)) == calls
    assert run(text, 5) == run(text, 5, executor="debug")
