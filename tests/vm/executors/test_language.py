"""What programs mean, on every executor."""

import batonvm
import pytest
from batonvm.tools.literals import read_argument
from support import ROOT, floats, run

PROGRAMS = {
    "a match used twice is bound once": (
        """type Box { Full((int32, int32)), Empty }
        def @main(%a: int32) -> int32 { %0 = match? (Full((%a, 2))) { Full(%pair) => %pair }; add(%0.0, %0.1) }""",
        ["40"],
        "42",
    ),
    "a shared match feeds a primitive function": (
        """def @main(%o: Option[int32]) {
          %0 = match? (%o) { Some(%v) => %v };
          %1 = fn (%p: int32, %q: int32, Primitive=1) { %p * %q + %p };
          %1(%0, %0) + %1(%0, 1)
        }""",
        ["Some(5)"],
        "40",
    ),
    "infix operators bind as in C": (
        "def @main(%a: int32) { (%a - 2 - 1, %a + 2 * 3, %a -1, -%a, %a > 1 == 1 < %a, 100 / %a / 2) }",
        ["10"],
        "(7, 16, 9, -10, True, 5)",
    ),
    "the first clause that fits wins": (
        """def @pick(%p: (Option[int32], List[int32])) {
          match (%p) { (Some(%x), Cons(%y, Nil)) => %x + %y, (_, Cons(_, Cons(%z, _))) => %z, (None, _) => -1, _ => -2 }
        }
        def @main() { (@pick((Some(1), Cons(2, Nil))), @pick((Some(1), Cons(2, Cons(7, Nil)))), @pick((None, Nil)), @pick((Some(1), Nil))) }""",
        [],
        "(3, 7, -1, -2)",
    ),
    "a closure keeps the variable that it saw": (
        """def @main(%n: int32) {
          let %x = %n + 1; let %remember = fn () { %x }; let %x = %x * 100; (%remember(), %x)
        }""",
        ["1"],
        "(2, 200)",
    ),
    "scalars of every width pass through generic code": (
        """def @twice[A](%f: fn(A) -> A, %x: A) -> A { %f(%f(%x)) }
        def @main(%big: int64) {
          (@twice(fn (%x) { %x * %big }, 1i64), @twice(fn (%x) { %x / 2f64 }, 1f64), @twice(fn (%x) { %x + 0.5f16 }, 0f16),
           @twice(fn (%x) { %x - 1i8 }, -127i8), @twice(fn (%x) { logical_not(%x) }, True))
        }""",
        ["3000000000"],
        "(9000000000000000000, 0.25, 1.0, 127, True)",
    ),
    "polymorphic recursion": (
        """type Nest[A] { Here(A), Deeper(Nest[(A, A)]) }
        def @grow[A](%x: A, %n: int32) -> Nest[A] { if (%n == 0) { Here(%x) } else { Deeper(@grow((%x, %x), %n - 1)) } }
        def @main(%n: int32) { @grow(7i64, %n) }""",
        ["2"],
        "Deeper(Deeper(Here(((7, 7), (7, 7)))))",
    ),
    "a generic local function is used at two types": (
        "def @main() { let %pair = fn [A](%x: A) { (%x, Some(%x)) }; (%pair(1), %pair(2.5f)) }",
        [],
        "((1, Some(1)), (2.5, Some(2.5)))",
    ),
    "a global without annotations is generalised": (
        "def @swap(%a, %b) { (%b, %a) } def @main() { (@swap(1, True), @swap(2f, ())) }",
        [],
        "((True, 1), ((), 2.0))",
    ),
    "local functions recurse through each other": (
        """def @main(%n: int32, %step: int32) {
          let %even = fn (%i: int32) -> bool {
            let %odd = fn (%j: int32) -> bool { if (%j == 0) { False } else { %even(%j - %step) } };
            if (%i == 0) { True } else { %odd(%i - %step) }
          };
          (%even(%n), @map(%even, Cons(4, Cons(5, Nil))))
        }""",
        ["7", "1"],
        "(False, Cons(True, Cons(False, Nil)))",
    ),
    "constructors and globals are values": (
        "type Colour { Red, Blue } def @main() { (@map(Some, Cons(Red, Cons(Blue, Nil))), @map(@id, @foldr(Cons, Nil, Cons(1, Nil)))) }",
        [],
        "(Cons(Some(Red), Cons(Some(Blue), Nil)), Cons(1, Nil))",
    ),
    "more arguments than registers": (
        """def @last(%a: int32, %b: float32, %c: int64, %d: List[int32], %e: bool, %f: float64, %g: List[int32], %h: int8) {
          if (%a == 0) { (%b, %c, %d, %e, %f, %g, %h) } else { @first(%a - 1, %g) }
        }
        def @first(%a: int32, %xs: List[int32]) { @last(%a, 1.5f, 2i64, %xs, True, 3f64, Cons(%a, %xs), 4i8) }
        def @main(%n: int32) { @first(%n, Nil) }""",
        ["1"],
        "(1.5, 2, Cons(1, Nil), True, 3.0, Cons(0, Cons(1, Nil)), 4)",
    ),
    "effects run left to right, and a shared node once": (
        """def @main() {
          let %cell = ref(0);
          let %tick = fn () { ref_write(%cell, ref_read(%cell) + 1); ref_read(%cell) };
          %0 = %tick();
          %1 = ref_write(%cell, 1000);
          (%tick(), %0, %tick(), %0)
        }""",
        [],
        "(1, 2, 3, 2)",
    ),
    "a node of one closure runs on every call": (
        """def @main() {
          let %cell = ref(0);
          %0 = ref_write(%cell, ref_read(%cell) + 1);
          let %f = fn () { %0 };
          %f(); %f(); ref_read(%cell)
        }""",
        [],
        "2",
    ),
    "a node of two branches runs before a third": (
        """type Way { Left, Middle, Right }
        def @main(%way: Way) {
          let %cell = ref(0);
          %0 = ref_write(%cell, 1);
          match (%way) { Left => %0, Right => %0, Middle => () };
          ref_read(%cell)
        }""",
        ["Middle"],
        "1",
    ),
    "a cycle through a reference": (
        """def @main(%n: int32) {
          let %cell = ref(fn (%i: int32) { 0 });
          ref_write(%cell, fn (%i: int32) { if (%i == 0) { 0 } else { %i + ref_read(%cell)(%i - 1) } });
          ref_read(%cell)(%n)
        }""",
        ["4"],
        "10",
    ),
    "a list takes tensors of different sizes": (
        """def @main(%rest: List[Tensor[(?), int32]]) {
          @map(fn (%row) { sum(%row) }, Cons(ones(shape=[3], dtype="int32"), Cons(ones(shape=[4], dtype="int32"), %rest)))
        }""",
        ["Cons([5, 6], Nil)"],
        "Cons(3, Cons(4, Cons(11, Nil)))",
    ),
    "the branches of an if may know different sizes": (
        'def @main(%c: bool, %x: Tensor[(?), int32]) { let %y = if (%c) { ones(shape=[3], dtype="int32") } else { %x }; %y + %y }',
        ["False", "[1, 2]"],
        "[2, 4]",
    ),
    "a let recurses only if its value is a function": (
        "def @main(%x: int32) { let %x = fn (%y: int32) { %y + 1 }(%x); let %x = (fn () { %x }, %x); %x.0() + %x.1 }",
        ["1"],
        "4",
    ),
    "the line of a graph node means nothing": (
        """def @main(%x: int32) {
          %0 = %x + %y;
          %1 = fn (%n: int32) -> int32 { if (%n == 0) { %0 } else { %f(%n - 1) } };
          let %y: int32 = 2; let %f = %1; %f(3)
        }""",
        ["1"],
        "3",
    ),
    "a constructor may hide an operator": (
        "type E { lit(int32), add(E, E) } def @main(%e: E) -> int32 { match (%e) { lit(%n) => %n, add(%a, %b) => @main(%a) + @main(%b) } }",
        ["add(lit(1), lit(2))"],
        "3",
    ),
    "a parameter is as wide as all its arguments": (
        "def @main(%a: Tensor[(3), int32], %q: Tensor[(?), int32]) { let %f = fn (%x) { %x * %x }; (sum(%f(%a)), sum(%f(%q))) }",
        ["[1, 1, 1]", "[1, 2]"],
        "(3, 5)",
    ),
    "a size may pass as another by way of ?": (
        """def @main(%a: Tensor[(1), int32]) {
          let %f: fn (Tensor[(?), int32]) -> int32 = fn (%x: Tensor[(3), int32]) { 1 };
          let %y: Tensor[(4), int32] = fn (%x, Primitive=1) -> Tensor[(?), int32] { %x }(%a);
          (%f(%a), %y)
        }""",
        ["[5]"],
        "(1, [5])",
    ),
    "a constant reveals a fault only where it runs": (
        'def @main(%c: bool) { let %step = 0f; if (%c) { 1f } else { sum(arange(0f, 4f, %step, dtype="float32")) } }',
        ["True"],
        "1.0",
    ),
    "a generic entry": (
        "def @main[A](%x: A, %xs: List[A]) { Cons(%x, %xs) }",
        ["(1, 2.5)", "Nil"],
        "Cons((1, 2.5), Nil)",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, executor):
    text, args, expected = PROGRAMS[name]
    assert run(text, *map(read_argument, args), executor=executor) == expected


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_reads_back(name):
    module = batonvm.parse(PROGRAMS[name][0])
    assert batonvm.parse(module.astext()) == module


@pytest.mark.parametrize(
    ("name", "size", "expected"), [("fib", 15, 610), ("closures", 1000, 143136), ("rbtree", 300, 2217)]
)
def test_workload(name, size, expected, executor):
    assert (
        batonvm.create_executor(batonvm.load(ROOT / f"benchmarks/workloads/{name}.rly"), executor)["main"](size)
        == expected
    )


def test_a_wide_tuple_and_a_wide_closure(executor):
    names = [f"%x{i}" for i in range(70)]
    lets = "".join(f"let {name} = %x + {i}f;" for i, name in enumerate(names))
    text = f"def @main(%x: Tensor[(1), float32]) {{ {lets} @id(fn () {{ ({', '.join(names)}) }})().69 }}"
    assert run(text, floats(1), executor=executor) == "[70.0]"


def test_a_value_is_matched_again_as_a_constructor_that_it_cannot_be(executor):
    text = """
        type T { Number(int32), Pair(T, T) }
        def @f(%t: T) -> T {
          match (%t) {
            Number(%n) => match (%t) { Pair(%left, _) => Pair(%left, Number(%n)), _ => Pair(%t, Number(%n)) },
            Pair(%left, %right) => Pair(@f(%right), %left),
          }
        }
        def @main(%n: int32) { @f(Pair(Number(%n), Number(%n + 1))) }"""
    assert run(text, 1, executor=executor) == "Pair(Pair(Number(2), Number(2)), Number(1))"
