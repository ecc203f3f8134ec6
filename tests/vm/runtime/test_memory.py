import ctypes
import subprocess
import sys

import pytest

SHRINKING = """
import batonvm, ctypes, numpy as np
library = ctypes.CDLL(None)
library.mallinfo2.restype = type("Info", (ctypes.Structure,), {"_fields_": [("words", ctypes.c_size_t * 10)]})
def allocated():
    words = library.mallinfo2().words
    return words[4] + words[7]  # mapped, and in the arenas
main = batonvm.compile(batonvm.parse('''
  def @main(%x: Tensor[(?), float32], %n: int32) -> float32 {
    if (%n == 0) { sum(%x) } else { @main(strided_slice(%x, begin=[100000], end=[9999999]), %n - 1) }
  }'''))["main"]
x = np.ones(1_100_000, "float32")
main(x[:1], 0)
before = allocated()
for _ in range(20):
    assert main(x, 10) == 100_000
    assert allocated() - before < 2 * 4 * (1_000_000 + 900_000)
"""


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc's statistics")
def test_tensors_of_many_sizes_leave_less_than_twice_the_peak_allocated():
    subprocess.run([sys.executable, "-c", SHRINKING], check=True)
