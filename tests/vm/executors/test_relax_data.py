"""What Relax borrows from Relay: lists, options, `match`, and operators."""

import batonvm
import pytest
from batonvm import ADT
from batonvm.passes.pipeline import COMPILING
from support import after, failure, floats, function, line_of, refusal, script

ROWS = 'R.data.List(R.Tensor(ndim=1, dtype="float32"))'
TEXT = script(
    f"""
    def total(rows: {ROWS}, so_far: R.Tensor((), "float32")) -> R.Tensor((), "float32"):
        match rows:
            case R.data.Cons(row, rest):
                sum = Module.total(rest, so_far + R.sum(row))
            case _:
                sum = so_far
        return sum""",
    f"""
    def main(x: R.Tensor(("n",), "float32"), rows: {ROWS}, start: R.data.Option(R.Tensor((), "float32"))):
        longer = R.data.Cons(x + x, rows)
        match start:
            case R.data.None_():
                nothing: R.data.Option(R.Tensor((), "float32")) = R.data.None_()
                sum = nothing
            case R.data.Some(first):
                sum = R.data.Some(Module.total(longer, first))
        return longer, sum""",
)


def test_lists_and_options(executor):
    main = function(TEXT, executor)
    longer, total = main([1, 2], [[3]], 10)
    assert (longer, total) == (ADT("Cons", (floats(2, 4), ADT("Cons", (floats(3), ADT("Nil"))))), 19)
    assert main([1], longer, None)[1] is None
    assert "parameter `rows`" in failure(main, [1], [[[3]]], None).message


def test_a_list_that_is_always_empty(executor):
    module = batonvm.parse(script("def main(xs: R.data.List()): return xs, R.data.Nil()"))
    assert batonvm.parse(module.astext()) == module
    main = batonvm.create_executor(module, executor)["main"]
    assert main([]) == (ADT("Nil"), ADT("Nil"))
    assert "parameter `xs`" in failure(main, [1]).message


def test_they_print_and_read_back():
    assert batonvm.parse(batonvm.parse(TEXT).astext()) == batonvm.parse(TEXT)


@pytest.mark.parametrize("name", [step.__name__ for step in COMPILING])
def test_they_read_back_after_a_pass(name):
    lowered = batonvm.parse(batonvm.Module(after(name, TEXT)).astext())
    assert batonvm.create_executor(lowered, "debug")["main"]([1, 2], [[3]], 10)[1] == 19


def test_they_export(executor):
    text = (
        TEXT
        + script("""
    def twice(x: R.Tensor(("n",), "float32")):
        return Module.total(R.data.Cons(x, R.data.Cons(x, R.data.Nil())), R.const(0, "float32"))""").partition(
            "Module:"
        )[2]
    )
    exported = batonvm.to_relax(batonvm.parse(text))
    assert "R.data." not in exported
    assert function(exported, executor, "twice")([1, 2, 3]) == 12


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("y = R.data.Cons(x, x)", "field 2 of R.data.Cons must be an R.data.List"),
        ("y = R.data.Some((x, x))", "must be a tensor or a data value"),
        ("y = R.data.Some(x, x)", "has 1 field, but is given 2"),
        ('y: R.data.List(R.Tensor(("n",))) = rows', "their sizes are numbers or unknown"),
        ('y = R.match_cast(rows, R.data.List(R.Tensor((2,), "float32")))', "the value cast must be R.data.List"),
        (f"y = R.match_cast(anything, {ROWS})", "the value cast must be R.data.List"),
        ("match rows:\n            case R.data.Nil(): y = x", "does not cover Cons(_, _)"),
        ("match x:\n            case R.data.Nil(): y = x", "cannot match R.Tensor"),
        ("match rows:\n            case [a]: y = x", "a case is `_`, or a constructor"),
    ],
)
def test_refusals(statement, message):
    text = script(f"""
    def main(x: R.Tensor(("n",), "float32"), rows: {ROWS}, anything: R.Any):
        {statement}
        return y""")
    error = refusal(text)
    assert message in error.message
    assert error.line - line_of(text, statement.partition("\n")[0]) in (0, 1)


def test_an_operator_of_the_other_language(executor):
    relax = script("""
    def main(x: R.Tensor(("n",), "float32")):
        return R.relay.nn.l2_normalize(x, eps=0.0, axis=[0])""")
    relay = "def @main(%x: Tensor[(?), float32]) { relax.square(%x) }"
    for text, expected in ((relax, [0.6, 0.8]), (relay, [9, 16])):
        module = batonvm.parse(text)
        for again in (module.astext(), batonvm.to_relax(module)):
            assert function(again, executor)([3, 4]).tolist() == pytest.approx(expected)
    assert "R.relay" not in batonvm.to_relax(batonvm.parse(relax))
