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
