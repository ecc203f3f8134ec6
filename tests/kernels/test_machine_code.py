import itertools
import math
import os
import re
import subprocess
import sys

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.ir.loops import Load, outer_loops, walk
from batonvm.ir.scalar import Local
from batonvm.ir.vectors import targeting
from batonvm.kernels import jit
from batonvm.kernels.cpus import named_target
from batonvm.kernels.lowering import lower
from batonvm.kernels.unit_strides import with_unit_strides
from batonvm.vm.executors.compiled import compile_program
from batonvm.vm.llvm.translate import translate
from support import floats, function, script


@pytest.mark.parametrize("body", ["tanh(%x) * sigmoid(%x)", "erf(log(%x))", "sum(%x * %x)", "max(%x)"])
def test_loops_are_vectorised(body):
    module = unwrap(batonvm.parse(f"def @main(%x: Tensor[(?), float32]) {{ {body} }}"))
    assert " x float>" in str(jit.optimised(translate(compile_program(module, ["main"])).units()[0]))


def test_a_product_of_unknown_sizes_works_out_no_address_in_its_inner_loops():
    text = "def @main(%x: Tensor[(?, ?), float32], %y: Tensor[(?, ?), float32]) { nn.dense(%x, %y) }"
    target = named_target("x86_64-unknown-linux-gnu", "icelake-server")
    (unit,) = translate(compile_program(unwrap(batonvm.parse(text)), ["main"]), jit.vector_unit(target)).units()
    assembly = jit.assembly(unit, target)
    inner_loops = [code for _, code in re.findall(r"^(\.?LBB\w+):\n((?:\t.*\n)+?)\tj\w+\t\1$", assembly, re.MULTILINE)]
    tiles = [code for code in inner_loops if len(re.findall(r"fmadd|mulps", code)) >= 8]
    assert tiles and not re.search(r"\t(imul|cmov|div)", "".join(tiles))


def test_operands_of_unknown_size_get_plain_loads_unless_they_stretch():
    text = "def @main(%x: Tensor[(?, ?), float32], %y: Tensor[(?, ?), float32]) { %x * %y }"
    (recipe,) = compile_program(unwrap(batonvm.parse(text)), ["main"]).kernels
    choice = next(each for each in walk(*with_unit_strides(lower(recipe)).body) if getattr(each, "otherwise", None))
    assert [type(each.index[-1]) for each in walk(*choice.body) if isinstance(each, Load)] == [Local, Local]
    x, main = np.arange(120, dtype="float32").reshape(3, 40), function(text)
    for y in (x, x[:1], x[:, :1]):
        np.testing.assert_array_equal(main(x, y), x * y)


def test_attention_reads_a_bias_of_unknown_size_with_plain_loads_unless_it_stretches():
    x, bias = 'R.Tensor((1, "n", 2, 8), "float32")', 'R.Tensor((1, 1, 1, "m"), "float32")'
    text = script(f"def main(x: {x}, bias: {bias}): return R.nn.attention(x, x, x, bias)")
    (recipe,) = compile_program(unwrap(batonvm.parse(text)), ["main"]).kernels
    with targeting(jit.vector_unit()):
        choices = [each for each in walk(*with_unit_strides(lower(recipe)).body) if getattr(each, "otherwise", None)]
    assert choices and not any(outer_loops(each.body[0].body) for each in choices)
    random = np.random.default_rng(0)
    for keys in (70, 1):
        args = random.random((1, 70, 2, 8), "float32"), random.random((1, 1, 1, keys), "float32")
        np.testing.assert_allclose(function(text)(*args), function(text, "debug")(*args), rtol=1e-5)


@pytest.mark.parametrize(("second", "loops"), [("tanh(%t) * %y", 1), ("tanh(%t) * %z", 2)])
def test_results_share_a_loop_if_the_same_unknown_sizes_meet_in_them(second, loops):
    params = ", ".join(f"%{name}: Tensor[(?), float32]" for name in "xyz")
    text = f"def @main({params}) {{ let %t = %x * %y + %x; (%t, {second}) }}"
    (recipe,) = compile_program(unwrap(batonvm.parse(text)), ["main"]).kernels
    assert len(outer_loops(lower(recipe).body)) == loops
    for sizes in itertools.product([1, 3], repeat=3):
        args = [np.arange(1, size + 1, dtype="float32") for size in sizes]
        for got, expected in zip(function(text)(*args), function(text, "debug")(*args), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-6, strict=True)


ON_DOUBLES = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


@pytest.mark.parametrize("name", ON_DOUBLES)
def test_float32_functions_are_within_three_ulp_everywhere(name):
    edges = floats(0, np.inf, np.nan, 1e-45, 2**-126, 0.5, 1, 4, 10, 88.72283, 88.72284, 103.97, 104, 3.4028235e38)
    x = np.concatenate([np.arange(0, 2**32, 8191, dtype="uint32").view("float32"), edges, -edges])
    with np.errstate(all="ignore"):
        expected = ON_DOUBLES[name](x.astype("float64")).astype("float32")
    got = function(f"def @main(%x: Tensor[(?), float32]) {{ {name}(%x) }}")(x)
    is_finite, is_number = np.isfinite(expected), ~np.isnan(expected)
    np.testing.assert_array_equal(got[~is_finite], expected[~is_finite])
    np.testing.assert_array_equal(np.signbit(got[is_number]), np.signbit(expected[is_number]))
    assert np.abs(got[is_finite].view("int32") - expected[is_finite].view("int32")).max() <= 3


@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_float64_functions_are_within_three_ulp(name):
    random, edges = np.random.default_rng(0), np.array([0, np.inf, np.nan, 5e-324, 1, 20, 709.78, 709.79, 745.1, 746])
    anywhere = random.integers(2**64, size=100_000, dtype="uint64").view("float64")
    x = np.concatenate([anywhere, random.normal(0, 3, 100_000), random.uniform(-750, 750, 50_000), edges, -edges])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.longdouble)).astype("float64")
    got, is_finite = function(f"def @main(%x: Tensor[(?), float64]) {{ {name}(%x) }}")(x), np.isfinite(expected)
    np.testing.assert_array_equal(got[~is_finite], expected[~is_finite])
    assert np.abs(got[is_finite].view("int64") - expected[is_finite].view("int64")).max() <= 3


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
