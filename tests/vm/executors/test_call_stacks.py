import pickle

import numpy as np
import pytest
from support import failure, function, line_of, script

RECURSIVE = """def @share(%a: int32, %b: int32) -> int32 { %a / %b }
def @down(%n: int32) -> int32 {
  let %part = @share(100, %n);
  %part + @down(%n - 1)
}
def @main(%n: int32) {
  @down(%n) * 2
}"""


def test_the_calls_that_wait_are_listed(executor):
    error = failure(function(RECURSIVE, executor), 3)
    assert (error.line, error.stack) == (1, [3, 4, 4, 4, 7])
    assert str(error).splitlines()[3:] == [
        "called from <text>:3:15: let %part = @share(100, %n);",
        "called from <text>:4:11 (3 times): %part + @down(%n - 1)",
        "called from <text>:7:3: @down(%n) * 2",
    ]
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_failed_call_leaves_nothing_on_the_next_stack(executor):
    main = function(RECURSIVE, executor)
    failure(main, 5)
    assert failure(main, 0).stack == [3, 7]


def test_calls_that_returned_and_tail_calls_are_not_listed(executor):
    text = """def @count(%n: int32) -> int32 { if (%n == 0) { 0 } else { 1 + @count(%n - 1) + 0 / (%n + 1) } }
    def @loop(%n: int32) -> int32 { if (%n == 0) { 1 / @count(%n) } else { @loop(%n - 1) } }
    def @main(%n: int32) {
      let %m = @count(%n);
      @loop(%m) + 1
    }"""
    error = failure(function(text, executor), 4)
    assert (error.line, error.stack) == (2, [5])


SMALL = """def @share(%n: int32) -> int32 { 6 / %n }
def @deep(%n: int32) -> int32 { if (%n == 0) { 6 / %n } else { @deep(%n - 1) + 1 } }
def @to_small(%n: int32) { @share(%n) }
def @to_deep(%n: int32) { @deep(%n + 1) }
def @to_head(%n: int32) -> int32 { @hd(Nil) }
def @to_fold(%n: int32) { @foldr1(fn (%a: int32, %b: int32) { %a + %b }, Nil) }
def @inverses(%f: fn(int32) -> int32, %n: int32) { @length(@map(%f, Cons(%n, Nil))) }
"""


@pytest.mark.parametrize(
    ("body", "line", "stack"),
    [
        ("@share(%n)", 1, []),
        ("@to_small(%n) + 1", 1, [8]),
        ("@to_deep(%n) + 1", 2, [2, 8]),
        ("@to_deep(%n)", 2, [2]),
        ("@to_head(%n) + 1", 5, [8]),
        ("@to_fold(%n) + 1", 6, [8]),
        ("@inverses(@share, %n) + 1", 1, [7, 8]),
    ],
)
def test_inlining_changes_no_stack(body, line, stack, executor):
    error = failure(function(f"{SMALL}def @main(%n: int32) {{ {body} }}", executor), 0)
    assert (error.line, error.stack) == (line, stack)


def test_the_prelude_is_left_out(executor):
    text = """def @main(%xs: List[int32]) {
      let %invert = fn (%x: int32) { 1 / %x };
      let %ys = @map(%invert, %xs);
      (%ys, 1)
    }"""
    error = failure(function(text, executor), [3, 2, 0])
    assert (error.line, error.stack) == (2, [3])


def test_a_long_stack_is_shortened(executor):
    text = """def @even(%n: int32) -> int32 { 1 / %n + @odd(%n - 1) }
    def @odd(%n: int32) -> int32 { 1 + @even(%n - 1) }
    def @main(%n: int32) { @even(%n) }"""
    error = failure(function(text, executor), 5000)
    assert error.stack == [2, 1] * 2500
    assert "... 4984 more calls ..." in str(error)


def test_in_relax(executor):
    text = script(
        """
        def pick(x: R.Tensor((3,), "float32"), i: R.Tensor((), "int64")) -> R.Tensor((), "float32"):
            return R.take(x, i, axis=0)""",
        """
        def main(x: R.Tensor((3,), "float32"), i: R.Tensor((), "int64")):
            y = Module.pick(x, i)
            return y + y""",
    )
    error = failure(function(text, executor), np.zeros(3, "float32"), 7)
    assert (error.line, error.stack) == (line_of(text, "R.take"), [line_of(text, "Module.pick")])
