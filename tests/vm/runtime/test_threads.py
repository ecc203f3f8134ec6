"""The pool of threads. Its size is read once, so each size gets a process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

WORK = '''
import hashlib, os, threading
import batonvm, numpy as np

main = batonvm.compile(batonvm.parse("""
def @main(%x: Tensor[(1, ?, ?), float32]) { (%x * 2f + %x, sum(%x, axis=[2]), nn.softmax(%x)) }
"""))["main"]
inputs = [np.random.default_rng(0).random((1, *shape), "float32") for shape in [(701, 1003), (2, 300_001), (3, 5)]]

def digest():
    return hashlib.sha256(b"".join(part.tobytes() for x in inputs for part in main(x))).hexdigest()

for x in inputs:
    tripled, total, _ = main(x)
    assert np.array_equal(tripled, x * 2 + x) and np.allclose(total, x.sum(2), rtol=1e-4)
first = digest()
if (child := os.fork()) == 0:
    os._exit(int(digest() != first))
assert os.waitpid(child, 0)[1] == 0
seen = []
threads = [threading.Thread(target=lambda: seen.extend(digest() for _ in range(3))) for _ in range(8)]
for action in ("start", "join"):
    for thread in threads:
        getattr(thread, action)()
assert seen == [first] * 24
print(digest())
'''
COUNT = """
import os, threading, batonvm, numpy as np
main = batonvm.compile(batonvm.parse("def @main(%x: Tensor[(?), float32]) { %x + 1f }"))["main"]
def threads_after(size):
    main(np.ones(size, "float32"))
    return len(os.listdir("/proc/self/task")) - threading.active_count()
before = threads_after(10)
print(threads_after(10**6) - before)
"""


def python(code, threads):
    settings = os.environ | {"BATONVM_THREADS": str(threads)}
    return subprocess.run([sys.executable, "-c", code], env=settings, capture_output=True, text=True, timeout=120)


def test_results_are_the_same_with_any_threads_after_a_fork_and_from_several_callers():
    runs = [python(WORK, threads) for threads in (1, 2, 5)]
    assert [run.returncode for run in runs] == [0] * 3, [run.stderr for run in runs]
    assert len({run.stdout for run in runs}) == 1


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="counts threads as Linux lists them")
def test_workers_start_with_the_first_large_kernel():
    assert python(COUNT, 5).stdout == "4\n"


@pytest.mark.parametrize("setting", ["0", "-1", "many", "2.5", "99999"])
def test_a_bad_setting_is_named(setting):
    message = f"BATONVM_THREADS must be a whole number from 1 to 1024, not '{setting}'"
    assert message in python(COUNT, setting).stderr


ROUNDING = """
import batonvm, ctypes, ctypes.util, numpy as np, platform
main = batonvm.compile(batonvm.parse("def @main(%x: Tensor[(?), float32]) { %x + 1e-9f }"))["main"]
x, libm = np.ones(2_000_000, "float32"), ctypes.CDLL(ctypes.util.find_library("m"))
upward = 0x800 if platform.machine() == "x86_64" else 0x400000
for mode in (upward, 0) * 10:
    assert libm.fesetround(mode) == 0
    assert np.all((main(x) > 1) == bool(mode)) and libm.fegetround() == mode
"""


def test_workers_round_as_the_caller_does():
    assert python(ROUNDING, 3).stderr == ""


WAITED_SIGNAL = """
import os, signal
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import batonvm, numpy as np
main = batonvm.compile(batonvm.parse("def @main(%x: Tensor[(?), float32]) { %x + 1f }"))["main"]
main(np.ones(10**6, "float32"))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.kill(os.getpid(), signal.SIGTERM)
print(signal.sigwait([signal.SIGTERM]).name)
"""


def test_no_thread_takes_a_signal_that_the_application_waits_for():
    assert python(WAITED_SIGNAL, 3).stdout == "SIGTERM\n"
