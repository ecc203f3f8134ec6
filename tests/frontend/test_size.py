"""Length costs no stack, and nesting has a limit."""

import batonvm
import pytest
from support import refusal, run

NESTINGS = {
    "parentheses": lambda n: "(" * n + "%x" + ")" * n,
    "calls": lambda n: "abs(" * n + "%x" + ")" * n,
    "ifs": lambda n: "if (True) { " * n + "%x" + " } else { 0 }" * n,
    "else-ifs": lambda n: "if (%x == 0) { 0 } else " * n + "{ %x }",
    "functions": lambda n: "fn () { " * n + "%x" + " }()" * n,
    "lets": lambda n: "let %a = " * n + "%x; " + "%a; " * (n - 1) + "%a",
    "negations": lambda n: "- " * n + "%x",
    "patterns": lambda n: "match (Cons(1, Nil)) { " + "Cons(_, " * n + "Nil" + ")" * n + " => 0, _ => %x }",
    "types": lambda n: "let %y: " + "List[" * n + "int32" + "]" * n + " = Nil; %x",
}


def program(body):
    return f"def @main(%x: int32) {{ {body} }}"


@pytest.mark.parametrize("kind", NESTINGS)
def test_a_thousand_levels_run(kind):
    text = batonvm.parse(program(NESTINGS[kind](1000))).astext()
    assert run(text, 7, executor="bytecode") == "7"


@pytest.mark.parametrize("kind", NESTINGS)
def test_two_million_levels_are_refused_in_a_few_lines(kind):
    error = refusal(program(NESTINGS[kind](2_000_000)))
    assert "2,500 deep" in error.message
    assert len(str(error)) < 400


@pytest.mark.parametrize(
    ("step", "cause"), [("if (%x > 0) {{ %{0} }} else {{ 0 }}", "scopes nest"), ("(%{0}, %{0})", "1,000,000 parts")]
)
def test_a_graph_cannot_get_round_the_limits(step, cause):
    nodes = "".join(f"%{n + 1} = {step.format(n)};" for n in range(3000))
    assert cause in refusal(program(f"%0 = %x; {nodes} %3000")).message


def test_a_long_graph_with_shared_nodes(executor):
    nodes = "".join(f"%{n + 1} = %{n} + %{n} - %{n};" for n in range(1500))
    assert run(program(f"%0 = %x; {nodes} %1500"), 7, executor=executor) == "7"


def test_a_constant_that_keeps_doubling_is_not_folded():
    nodes = "".join(f"%{n + 1} = concatenate((%{n}, %{n}));" for n in range(40))
    body = f'%0 = ones(shape=[1], dtype="int32"); {nodes} if (%x > 0) {{ %x }} else {{ sum(%40) }}'
    assert run(program(body), 7, executor="bytecode") == "7"


def test_an_impossible_shape_is_refused():
    assert "too large" in refusal(program('zeros(shape=[4000000000, 4000000000], dtype="int8")')).message


def test_a_long_function_that_branches_allocates_and_calls(executor):
    step = "let %xs = match (%xs) { Cons(%n, _) => Cons(@id(%n) + 1, %xs), Nil => Cons(%x, Nil) };"
    assert run(program(f"let %xs = Nil; {step * 200} @hd(%xs)"), 7, executor=executor) == "206"


def test_a_long_function_still_makes_tail_calls():
    calls = "let %k = @next(%k);" * 7000
    text = f"""def @next(%k: int32) {{ %k + 1 }}
    def @again(%n: int32, %k: int32) -> int32 {{ @id(@main)(%n - 1, %k) }}
    def @main(%n: int32, %k: int32) -> int32 {{ if (%n == 0) {{ {calls} %k }} else {{ @again(%n, %k) }} }}"""
    assert run(text, 30_000_000, 0) == "7000"
