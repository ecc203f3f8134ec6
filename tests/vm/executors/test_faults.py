"""A call that fails says where, leaks nothing, and leaves the executable usable."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from batonvm import ADT
from batonvm.base.errors import InternalError
from batonvm.vm.boundary import context
from batonvm.vm.bytecode import instructions, variants
from batonvm.vm.executors import debug, interpreter
from batonvm.vm.runtime.fields import Field
from support import assert_interruptible, failure, floats, function

FAULTY = """def @main(%mode: int32, %x: Tensor[(?), float32]) {
  let %held = Cons(%x + %x, Cons(ones(shape=[5000], dtype="float32"), Nil));
  let %one = match? (if (%mode == 1) { None } else { Some(1) }) { Some(%v) => %v };
  let %unused = 7 / (%mode - 2);
  let %third = if (%mode == 3) { @nth(%held, 2) } else { %x };
  let %sum = if (%mode == 4) { @hd(@tl(%held)) + %x } else { %x };
  @length(%held) + %one
}"""


@pytest.mark.parametrize(
    ("mode", "line", "cause"),
    [(1, 3, "no clause"), (2, 4, "division by zero"), (3, 5, "@nth failed"), (4, 6, "(5000) and (2) do not broadcast")],
)
def test_a_fault_has_its_line_and_the_next_call_works(mode, line, cause, executor):
    main = function(FAULTY, executor)
    error = failure(main, mode, floats(1, 2))
    assert (error.line, cause in error.message) == (line, True)
    assert not any(each.holds_objects() for each in context.idle_contexts)
    assert main(0, floats(1, 2)) == 3


def test_failed_calls_give_their_memory_back():
    main = function(FAULTY)
    main(0, floats(1))
    allowance = context.idle_contexts[-1].words[Field.ALLOWANCE]
    for _ in range(50):
        failure(main, 2, np.ones(100_000, "float32"))
    assert context.idle_contexts[-1].words[Field.ALLOWANCE] == allowance


def test_endless_recursion_fails(executor, monkeypatch):
    for module in (debug, interpreter):
        monkeypatch.setattr(module, "MAX_INTERPRETED_DEPTH", 2000)
    main = function("def @main(%n: int32) -> int32 {\n if (%n == 0) { 0 } else {\n 1 + @main(%n) } }", executor)
    error = failure(main, 1)
    assert (error.line, "recursion is too deep" in error.message) == (3, True)
    assert main(0) == 0


def test_a_size_that_is_not_what_its_type_says_fails_at_the_operator(executor):
    text = "def @f(%x: Tensor[(1000), float32]) {\n %x * %x }\n def @main(%x: Tensor[(?), float32]) { @f(%x) }"
    error = failure(function(text, executor), floats(1, 2))
    assert (error.line, error.message) == (2, "an operand has shape (2), but its type says (1000)")


def test_fusion_keeps_the_first_fault_first(executor):
    text = """def @main(%n: int32, %o: Option[int32]) {
      let %a = 1 / %n;
      let %b = match? (%o) { Some(%v) => %v };
      %a + %b }"""
    assert failure(function(text, executor), 0, ADT("None")).line == 2


def test_a_tensor_that_memory_cannot_hold_fails(executor):
    main = function(
        'def @main(%c: bool) {\n if (%c) { @id(ones(shape=[10000000, 10000000], dtype="int8")); 1 } else { 2 } }',
        executor,
    )
    error = failure(main, True)
    assert (error.line, "out of memory" in error.message) == (2, True)
    assert main(False) == 2


def test_a_signal_interrupts_a_native_loop():
    main = function("def @main(%n: int32) -> int32 { if (%n == 0) { 0 } else { @main(%n) } }")
    assert_interruptible(main, 1)
    assert main(0) == 0


def test_threads_share_an_executable():
    main = function(FAULTY)

    def work(mode):
        return failure(main, mode, floats(1, 2)).line if mode else int(main(mode, floats(1, 2)))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, [0, 1, 2, 3] * 100)) == [3, 3, 4, 5] * 100


@pytest.mark.parametrize(
    ("kind", "dropped", "complaint"),
    [
        ("vm", instructions.Release, "left on the heap"),
        ("bytecode", instructions.Release, "left on the heap"),
        ("bytecode", instructions.Retain, "after it was freed"),
    ],
)
def test_wrong_counts_are_noticed(kind, dropped, complaint, monkeypatch):
    counted = variants.with_counts
    monkeypatch.setattr(variants, "with_counts", lambda *a: tuple(i for i in counted(*a) if not isinstance(i, dropped)))
    main = function("def @main(%x: Tensor[(2), float32]) { let %y = @id(%x + %x); (%y, %y, sum(@id(%y * %y))) }", kind)
    with pytest.raises(InternalError, match=complaint):
        main(floats(1, 2))


@pytest.mark.parametrize(
    ("text", "argument"),
    [
        ("def @g(%x: T1) -> TQ { %x } def @main(%a: T1) { let %y: TN = @g(%a); sum(%y) }", [1]),
        ("type B { B(TQ) } def @main(%a: B) { match (%a) { B(%x: TN) => sum(%x) } }", ADT("B", ([1],))),
        ('def @main(%a: T1) { let %y: TN = arange(0, sum(%a), 1, dtype="int32"); sum(%y) }', [1]),
        ('def @main(%a: T1) { let %n = 1; let %y: TN = arange(0, %n, 1, dtype="int32"); sum(%y) }', [1]),
        ("def @main(%a: T1) { let %r: ref(TQ) = ref(%a); let %s: ref(TN) = %r; sum(ref_read(%s)) }", [1]),
    ],
    ids=["result", "field", "operator", "folded operator", "reference"],
)
def test_no_way_of_a_false_size_reaches_a_kernel(text, argument, executor):
    for name, size in (("T1", 1), ("TQ", "?"), ("TN", 10**8)):
        text = text.replace(name, f"Tensor[({size}), int32]")
    assert "but its type says (100000000)" in failure(function(text, executor), argument).message
