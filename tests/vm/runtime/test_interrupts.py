"""Ctrl-C stops long work of every kind. The work here would take hours, so it runs in processes that can time out."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from batonvm.ir import loops
from batonvm.kernels import codegen
from support import assert_interruptible, function, in_new_process, kept_bytes, script

ENDLESS = 2**62
BRANCHING = (
    "def @main(%n: int64) -> int64 { if (%n < 2i64) { 1i64 } else { @main(%n / 2i64) + @main(%n / 2i64 - 1i64) } }"
)
UNWINDING = """def @main(%n: int32, %x: Tensor[(20000), float32]) -> Tensor[(20000), float32] {
  if (%n == 0) { %x } else { cumsum(sin(@main(%n - 1, %x))) } }"""
CONVOLUTION = """def @main(%x: Tensor[(1, 2, ?, ?), float32]) {
  nn.conv2d(%x, ones(shape=[2, 2, 600, 600], dtype="float32")) }"""
PAIRS = "def @main(%x: Tensor[(?), int64]) { max(expand_dims(%x, axis=1) * %x, axis=[1]) }"
USER_LOOPS = [
    "for i in range(n):\n    A[i % 4] = A[i % 4] * 0.5 + 1.0",
    "for j in range(4):\n    for i in range(-n, n):\n        A[j] = A[j] * 0.5 + 1.0",
    "if n > 9:\n    for j, i, k in T.grid(4, 2000000000, 2000000000):\n        A[j] = A[j] * 0.5 + 1.0",
    'for j in range(4):\n    while A[j] < T.Cast("float32", n):\n        A[j] = A[j] + 1.0',
]


def with_user_loop(loop, dtype="float32"):
    body = loop.replace("\n", "\n    ")
    kernel = f'@T.prim_func\ndef f(N: T.Buffer((), "int64"), A: T.Buffer((4,), "{dtype}")):\n    n = N[()]\n    {body}'
    return script(
        kernel, f'def main(n: R.Tensor((), "int64")): return R.call_tir(Module.f, (n,), R.Tensor((4,), "{dtype}"))'
    )


def stop_long_work(executor):
    cases = [(BRANCHING, [9], [ENDLESS]), *[(with_user_loop(loop), [9], [ENDLESS]) for loop in USER_LOOPS]]
    if executor != "debug":  # which would wait for NumPy
        cases += [
            (UNWINDING, [2, np.ones(20000, "float32")], [1_500_000, np.ones(20000, "float32")]),
            (CONVOLUTION, [np.ones((1, 2, 610, 610), "float32")], [np.zeros((1, 2, 3000, 3000), "float32")]),
            (PAIRS, [np.arange(2000)], [np.zeros(20_000_000, "int64")]),
        ]
    for text, short, endless in cases:
        main = function(text, executor)
        before = main(*short)
        assert_interruptible(main, *endless)
        assert np.array_equal(main(*short), before)


@pytest.mark.parametrize(("executor", "threads"), [("vm", "1"), ("vm", "3"), ("bytecode", "2"), ("debug", "1")])
def test_long_work_stops_and_the_executable_still_works(executor, threads):
    in_new_process(stop_long_work, executor, BATONVM_THREADS=threads)


def test_a_handler_that_returns_may_call_in_and_the_kernel_goes_on():
    main, x, seen = function(PAIRS), np.arange(30_000), []
    previous = signal.signal(signal.SIGALRM, lambda *_: seen.append(int(main(x[:1000])[-1])))
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.05)
        while len(seen) < 4:
            assert np.array_equal(main(x), x * x[-1])
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert set(seen) == {999 * 999}


def test_freeing_a_result_runs_no_python_that_could_swallow_an_interrupt():
    result, events = function("def @main(%x: Tensor[(?), int64]) { %x + %x }")(np.arange(100_000)), []
    before = kept_bytes()
    sys.setprofile(lambda frame, event, _: events.append(event))
    del result
    sys.setprofile(None)
    assert (before - kept_bytes() > 800_000, "call" in events) == (True, False)


@pytest.mark.parametrize("rounds", [0, 1, 30_000_001])
@pytest.mark.parametrize("first", ["T.int64(-5)", f"T.int64({2**63 - 1}) - n"])
def test_strips_make_up_the_whole_loop(first, rounds):
    loop = f"for i in range({first}, {first} + n):\n    A[i % 4] = A[i % 4] + 1"
    counts = function(with_user_loop(loop, "int64"))(rounds)
    assert (counts.sum(), np.ptp(counts)) == (rounds, rounds % 4)


@pytest.mark.parametrize("text", [CONVOLUTION, PAIRS, with_user_loop(USER_LOOPS[1])], ids=["tiles", "pairs", "user"])
def test_no_innermost_for_loop_polls(text, monkeypatch):
    nodes, with_polls = [], codegen.with_polls

    def recording(*kernels):
        nodes.extend(loops.walk(*(kernel := with_polls(*kernels)).body))
        return kernel

    monkeypatch.setenv("BATONVM_CACHE", "off")
    monkeypatch.setattr(codegen, "with_polls", recording)
    function(text)
    insides = [set(map(type, loops.walk(*node.body))) for node in nodes if isinstance(node, loops.For)]
    polled = [inside for inside in insides if loops.Poll in inside]
    assert polled
    assert all(loops.For in inside for inside in polled)


def test_the_command_ends_quietly_with_status_130(tmp_path):
    text = with_user_loop(USER_LOOPS[1]).replace("@R.function", "@R.function(pure=False)")
    (tmp_path / "p.py").write_text(text.replace("return R.call_tir", 'R.print(format="started"); return R.call_tir'))
    with subprocess.Popen(
        [sys.executable, "-u", "-m", "batonvm", "run", tmp_path / "p.py", str(ENDLESS)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a process in the background ignores it
    ) as run:
        try:
            assert run.stdout.readline() == b"started\n"
            run.send_signal(signal.SIGINT)
            assert (*run.communicate(timeout=120), run.returncode) == (b"", b"", 130)
        finally:
            run.kill()


SPACED_CALLS = """
import batonvm, os, time
main = batonvm.compile(batonvm.parse("def @main(%n: int32) { %n }"))["main"]
others = set(os.listdir("/proc/self/task"))
main(1)
(ticker,) = set(os.listdir("/proc/self/task")) - others
time.sleep(0.2)
assert os.path.exists(f"/proc/self/task/{ticker}")
while os.path.exists(f"/proc/self/task/{ticker}"):
    time.sleep(0.05)
main(1)
assert len(os.listdir("/proc/self/task")) == len(others) + 1
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_the_ticker_outlasts_a_pause_between_calls_but_not_a_long_one():
    subprocess.run([sys.executable, "-c", SPACED_CALLS], check=True, timeout=120)
