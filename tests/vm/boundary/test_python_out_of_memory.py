"""Each allocation of Python's in a call fails in turn. The refusal holds for all threads, so each has a process."""

import itertools
from contextlib import ExitStack

import batonvm
import numpy as np
import pytest
from batonvm.base import memory
from batonvm.vm.boundary import context
from batonvm.vm.runtime.fields import Field
from support import function, in_new_process, kept_bytes

hooks = pytest.importorskip("_testcapi")

PROGRAM = """def @upto(%n: int32) -> List[int32] { if (%n == 0) { Nil } else { Cons(%n, @upto(%n - 1)) } }
def @longer(%xs: List[int32]) { (Cons(7, %xs), (@length(%xs), Some(%xs))) }
def @grow(%shape: Tensor[(1), int64]) { take(dyn.ones(%shape, dtype="int8"), 5) }"""
PAST_THE_LAST = 100  # so many calls in a row succeed, since Python can do without some of its allocations


def doubled(x):
    return x + x


def outcome(call, number):
    """None, if it fails for want of that allocation."""
    hooks.set_nomemory(number, number + 1)
    try:
        try:
            return call()
        finally:
            hooks.remove_mem_hooks()
    except MemoryError:
        return None
    except batonvm.ExecutionError as error:
        assert "out of memory" in error.message


def fail_each_allocation(call, expected):
    assert call() == expected
    start, last_failure = kept_bytes(), 0
    for number in itertools.count():
        idle = list(context.idle_contexts)
        result = outcome(call, number)
        assert result in (None, expected)
        assert all(each in context.idle_contexts for each in idle)
        assert not any(each.holds_objects() for each in context.idle_contexts)
        last_failure = number if result is None else last_failure
        assert last_failure < 2000, "no call succeeds any more"
        if number == last_failure + PAST_THE_LAST:
            break
    del result
    assert last_failure > 0 and kept_bytes() == start and not memory.grants._granted
    for each in context.idle_contexts:
        each.clear_down_to(0)
        assert each.words[Field.ALLOWANCE] == memory.STEP


def with_kept_values():
    executable = batonvm.compile(batonvm.parse(PROGRAM))
    longer, numbers = executable["longer"], executable["upto"](300)
    fail_each_allocation(lambda: longer(numbers)[0].fields[0], 7)
    assert list(numbers) == list(range(300, 0, -1))


def with_a_heap_that_grows():
    # These read files, in which CPython turns a refusal into errors of other kinds.
    memory.capacity, memory._resident_bytes = lambda: 64 * memory.STEP, lambda: 0
    grow, shape = function(PROGRAM, name="grow"), np.array([memory.STEP + 1])
    with context.borrowed_context(), context.borrowed_context():
        pass  # a second idle context makes the first consider shrinking further
    fail_each_allocation(lambda: grow(shape), 1)


def with_no_idle_context():
    longer = function(PROGRAM, name="longer")
    assert longer([1])[1][0] == 1
    with ExitStack() as others:
        for number in range(200):
            while context.idle_contexts:
                others.enter_context(context.borrowed_context())
            result = outcome(lambda: longer([1])[1][0], number)
            assert result in (None, 1)
    assert result == 1


def with_jit():
    compiled, x = batonvm.jit(doubled), np.ones(3)
    fail_each_allocation(lambda: compiled(x)[0], 2)


@pytest.mark.parametrize("check", [with_kept_values, with_a_heap_that_grows, with_no_idle_context, with_jit])
def test_the_call_fails_cleanly_and_loses_nothing(check):
    in_new_process(check, BATONVM_VERIFY="0")  # its check for leaks goes through ctypes, which has errors of its own
