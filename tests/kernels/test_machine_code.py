import os
import subprocess
import sys

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.kernels import jit
from batonvm.vm.compiled import compile_program
from batonvm.vm.translate import translate
from support import function


@pytest.mark.parametrize("body", ["tanh(%x) * sigmoid(%x)", "sum(%x * %x)", "max(%x)"])
def test_loops_are_vectorised(body):
    module = unwrap(batonvm.parse(f"def @main(%x: Tensor[(?), float32]) {{ {body} }}"))
    assert " x float>" in str(jit.optimised(translate(compile_program(module, ["main"])).units()[0]))


@pytest.mark.parametrize("name", ["exp", "tanh"])
def test_float32_functions_are_within_three_ulp(name):
    x = np.arange(0, 2**32, 8191, dtype="uint32").view("float32")
    x = x[np.abs(x) < 88]
    expected = getattr(np, name)(x.astype("float64")).astype("float32")
    np.testing.assert_array_max_ulp(function(f"def @main(%x: Tensor[(?), float32]) {{ {name}(%x) }}")(x), expected, 3)


FLOAT16 = """
import batonvm, numpy as np
executable = batonvm.compile(batonvm.parse('''
  def @widen(%x: Tensor[(?), float16]) { cast(%x, dtype="float32") }
  def @narrow(%x: Tensor[(?), float64]) { (cast(%x, dtype="float16"), cast(cast(%x, dtype="float32"), dtype="float16")) }'''))
halves = np.arange(2**16, dtype="uint16").view("float16")
np.testing.assert_array_equal(executable["widen"](halves), halves.astype("float32"))
exact = np.sort(halves[np.isfinite(halves)].astype("float64"))
ties = (exact[1:] + exact[:-1]) / 2
doubles = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), [65520, -1e300, np.inf, np.nan]])
direct, stepwise = executable["narrow"](doubles)
np.testing.assert_array_equal(direct, doubles.astype("float16"))
np.testing.assert_array_equal(stepwise, doubles.astype("float32").astype("float16"))
"""


def test_float16_on_a_cpu_without_it():
    subprocess.run(
        [sys.executable, "-W", "ignore", "-c", FLOAT16], env=os.environ | {"BATONVM_CPU": "generic"}, check=True
    )
