"""The child of a fork compiles and runs, whatever the other threads were doing."""

import os
import signal
import sys
import threading
import warnings

import batonvm
import numpy as np
import pytest
from batonvm.base.forks import new_lock
from support import assert_interruptible, function, in_new_process

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
LARGE = "def @main(%x: Tensor[(?, 64), float32]) { nn.softmax(nn.dense(%x, %x)) }"
ENDLESS = "def @main(%n: int64) -> int64 { if (%n < 0i64) { %n } else { @main((%n * 3i64 + 1i64) / 4i64 + 7i64) } }"


def holds_in_a_child(check):
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


def while_another_thread_repeats(work, check):
    is_over, has_begun = threading.Event(), threading.Event()

    def repeat():
        has_begun.set()
        while not is_over.is_set():
            work()

    (thread := threading.Thread(target=repeat)).start()
    try:
        for _ in range(4):
            has_begun.wait()
            assert holds_in_a_child(check)
            is_over.wait(0.03)
    finally:
        is_over.set()
        thread.join()


def fork_during_the_first_compilations():
    ones = np.ones((2, 64), "float32")
    while_another_thread_repeats(lambda: function(LARGE), lambda: function(LARGE)(ones)[0, 0] == 0.5)


def test_while_another_thread_imports_and_compiles():
    in_new_process(fork_during_the_first_compilations, BATONVM_CACHE="off")


def test_while_another_thread_runs_a_large_kernel():
    main, x = function("def @main(%x: Tensor[(?), float32]) { %x + 1f }"), np.ones(4_000_000, "float32")
    while_another_thread_repeats(lambda: main(x), lambda: np.all(main(x) == 2))


def test_a_lock_that_another_thread_holds_is_free():
    lock = new_lock()
    (thread := threading.Thread(target=lock.acquire)).start()
    thread.join()
    assert holds_in_a_child(lambda: lock.acquire(blocking=False)) and not lock.acquire(blocking=False)


def test_a_call_in_the_child_can_be_interrupted():
    main = function(ENDLESS)
    main(-1)
    assert holds_in_a_child(lambda: assert_interruptible(main, 1) is None)


def fork_after_a_large_kernel():
    main = batonvm.compile(batonvm.parse("def @main(%x: Tensor[(?), float32]) { %x + 1f }"))["main"]
    others, counts = len(os.listdir("/proc/self/task")), []
    main(np.ones(10**6, "float32"))
    os.register_at_fork(after_in_parent=lambda: counts.append(len(os.listdir("/proc/self/task"))))
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert holds_in_a_child(lambda: True)
    assert counts[0] <= others and not caught and main(np.ones(10**6, "float32")).min() == 2


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_our_threads_are_gone_at_a_fork_so_python_has_no_cause_to_warn():
    in_new_process(fork_after_a_large_kernel, BATONVM_THREADS="3", OPENBLAS_NUM_THREADS="1")
