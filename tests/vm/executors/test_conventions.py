"""What the compiler does to save counts, frames and cells, and that no program can tell."""

import batonvm
import numpy as np
import pytest
from batonvm import ADT
from batonvm.api import unwrap
from batonvm.vm.bytecode import instructions as op
from batonvm.vm.executors.compiled import compile_program
from support import ROOT, failure, function

WORKLOADS = ROOT / "benchmarks/workloads"
LISTS = """def @count(%n: int32) -> List[int32] { if (%n == 0) { Nil } else { Cons(%n, @count(%n - 1)) } }
def @ratios(%xs: List[int32], %k: int32) -> List[int32] {
  match (%xs) { Nil => @even(%k), Cons(%x, %rest) => Cons(60 / (%x - %k), @ratios(%rest, %k)) }
}
def @even(%n: int32) -> List[int32] { if (%n <= 0) { Cons(1 / (%n + 2), Nil) } else { @ratios(Nil, %n - 1) } }
def @endless(%n: int32) -> List[int32] { Cons(%n, @endless(%n)) }
def @main(%n: int32, %k: int32) { Cons(0, @ratios(@count(%n), %k)) }"""


def routines(path, name):
    return [each for each in compile_program(unwrap(batonvm.load(path)), ["main"]).routines if each.name == name]


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [("interp", 10, 55), ("staged", 10, 55), ("continuations", 10, 55), ("msort", 3, 263_293)],
)
def test_a_workload_agrees(name, size, expected, executor):
    assert function((WORKLOADS / f"{name}.rly").read_text(), executor)(size) == expected


def test_an_interpreter_has_a_copy_that_owns_neither_term_nor_environment():
    assert {(0, 1), ()} <= {each.borrowed for each in routines(WORKLOADS / "interp.rly", "evaluate")}


def test_a_reader_frees_what_was_built_for_it():
    (weigh,) = routines(WORKLOADS / "bintrees.rly", "weigh")
    assert any(isinstance(each, op.Dismantle) for each in weigh.instructions())


def test_a_loop_that_builds_its_argument_stays_a_loop(executor):
    text = """def @go(%xs: List[int32], %n: int32) -> int32 { if (%n == 0) { @hd(%xs) } else { @go(Cons(%n, Nil), %n - 1) } }
    def @main(%xs: List[int32], %n: int32) { @go(%xs, %n) + @length(%xs) }"""
    assert function(text, executor)([7], 10**8 if executor == "vm" else 10) == 2


def test_recursion_under_a_constructor_gives_the_list_in_order(executor):
    main = function(LISTS, executor)
    assert [list(main(3, k)) for k in (0, 5)] == [[0, 20, 30, 60, 0], [0, -30, -20, -15, 0]]


@pytest.mark.parametrize(("args", "stack"), [((5, 5), [7]), ((5, 2), [3, 3, 3, 7]), ((2, -2), [3, 3, 7])])
def test_a_fault_under_a_constructor_lists_every_call(args, stack, executor):
    assert failure(function(LISTS, executor), *args).stack == stack


def test_endless_recursion_under_a_constructor_is_too_deep():
    error = failure(function(LISTS, "vm", "endless"), 1)
    assert (error.line, "too deep" in error.message) == (6, True)


def test_a_fault_between_calls_lists_only_those_that_wait(executor):
    text = """def @inverse(%n: int32) -> int32 { if (%n > 50) { @inverse(%n - 1) + 0 } else { 6 / %n } }
    def @both(%n: int32) -> int32 {
      let %first = if (%n > 1) { @inverse(%n) } else { 1 };
      let %second = @inverse(%n + 1) + 6 / (%n - 2);
      if (%n > 50) { @both(%n - 1) + 0 } else { @inverse(%n - 3) + %first + %second }
    }
    def @main(%n: int32) { @both(%n) + 1 }"""
    main = function(text, executor)
    assert [failure(main, n).stack for n in (-1, 2, 3)] == [[4, 7], [7], [5, 7]]


@pytest.mark.parametrize("value", [np.int8(-3), np.uint32(2**32 - 1), np.float16(-0.5), np.float32(1e30), np.True_])
def test_a_constructor_of_one_small_scalar_needs_no_cell(value, executor):
    text = f"""type Token {{ End, One({value.dtype}), Other({value.dtype}), Pair(Token, Token) }}
    def @swap(%t: Token) -> Token {{
      match (%t) {{ End => End, One(%x) => Other(%x), Other(%x) => One(%x), Pair(%a, %b) => Pair(@swap(%b), @swap(%a)) }}
    }}"""
    swap, one, other = function(text, executor, "swap"), ADT("One", (value,)), ADT("Other", (value,))
    assert swap(one) == other
    assert swap(swap(ADT("Pair", (one, ADT("End"))))) == ADT("Pair", (one, ADT("End")))
    layouts = compile_program(unwrap(batonvm.parse(text)), ["swap"]).layouts.all
    assert [str(each) for each in layouts if each.has_payload] == ["One", "Other"]


def test_a_tree_that_leans_left_is_freed_without_a_stack():
    text = """type Tree { Leaf, Fork(Tree, Tree) }
    def @grow(%n: int32, %t: Tree) -> Tree { if (%n == 0) { %t } else { @grow(%n - 1, Fork(%t, Fork(Leaf, Leaf))) } }
    def @main(%n: int32) { match (@grow(%n, Leaf)) { Leaf => 0, Fork(_, _) => 1 } }"""
    assert function(text)(3_000_000) == 1
