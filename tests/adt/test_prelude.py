import batonvm
import pytest
from batonvm.api import unwrap
from support import run

CALLS = {
    "@id(1)": "1",
    "@flip(fn (%a, %b) { %a - %b })(1, 10)": "9",
    "@compose(fn (%x) { %x * 2 }, fn (%x) { %x + 1 })(3)": "8",
    "@iterate(fn (%x) { %x * 2 }, 5)(1)": "32",
    "(@hd(%xs), @nth(%xs, 2), @length(%xs), @sum(%xs))": "(1, 3, 3, 6)",
    "@tl(%xs)": "Cons(2, Cons(3, Nil))",
    "@update(%xs, 1, 9)": "Cons(1, Cons(9, Cons(3, Nil)))",
    "@filter(fn (%x) { %x != 20 }, @map(fn (%x) { %x * 10 }, %xs))": "Cons(10, Cons(30, Nil))",
    "@foldl(fn (%acc, %x) { %acc * 10 + %x }, 0, %xs)": "123",
    "@foldr(fn (%x, %acc) { %acc * 10 + %x }, 0, %xs)": "321",
    "@foldr1(fn (%x, %acc) { %x - %acc }, %xs)": "2",
    "@concat(@rev(%xs), Cons(0, Nil))": "Cons(3, Cons(2, Cons(1, Cons(0, Nil))))",
    "@zip(%xs, @tl(%xs))": "Cons((1, 2), Cons((2, 3), Nil))",
    "@map_accuml(fn (%acc, %x) { (%acc + %x, %acc) }, 0, %xs)": "(6, Cons(3, Cons(1, Cons(0, Nil))))",
    "@map_accumr(fn (%acc, %x) { (%acc + %x, %acc) }, 0, %xs)": "(6, Cons(5, Cons(3, Cons(0, Nil))))",
    "(@unfoldr(%down, 2), @unfoldl(%down, 2))": "(Cons(2, Cons(1, Nil)), Cons(1, Cons(2, Nil)))",
    "(@size(%tree), @tmap(fn (%x) { -%x }, %tree))": "(2, Rose(-1, Cons(Rose(-2, Nil), Nil)))",
    "@nat_add(@nat_double(succ(zero)), succ(zero))": "succ(succ(succ(zero)))",
    "(@nat_nth(%xs, succ(zero)), @nat_update(%xs, succ(zero), 9))": "(2, Cons(1, Cons(9, Cons(3, Nil))))",
    "@nat_iterate(fn (%x) { %x * 3 }, succ(succ(zero)))(1)": "9",
}


def test_every_function(executor):
    text = f"""def @main(%xs: List[int32]) {{
      let %down = fn (%n: int32) {{ if (%n == 0) {{ None }} else {{ Some((%n - 1, %n)) }} }};
      let %tree = Rose(1, Cons(Rose(2, Nil), Nil));
      ({", ".join(CALLS)})
    }}"""
    assert run(text, [1, 2, 3], executor=executor) == f"({', '.join(CALLS.values())})"


def test_a_program_gets_only_what_it_uses():
    module = unwrap(batonvm.parse("def @main() { @length(Nil) }"))
    assert (set(module.functions), set(module.types)) == ({"main", "length", "foldl"}, {"List"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("def @foldl() { 100 } def @main() { @length(Cons(1, Nil)) + @foldl() }", "101"),
        ("type List[T] { Cons(T, List[T]), Nil } def @main() { @rev(Cons(1, Cons(2, Nil))) }", "Cons(2, Cons(1, Nil))"),
        ("type List { Stop, Go(List) } def @main() { (Go(Stop), @size(Rose(1, Nil))) }", "(Go(Stop), 1)"),
    ],
)
def test_a_programs_own_definition_wins(text, expected):
    assert run(text) == run(batonvm.parse(text).astext(), executor="debug") == expected
