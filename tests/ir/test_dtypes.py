"""A dtype is one row of a table. bfloat16, which neither NumPy nor our LLVM code has, shows that it goes everywhere."""

import os
import pickle
import subprocess
import sys

import batonvm
import ml_dtypes
import numpy as np
import pytest
from batonvm import ADT, compat
from batonvm.frontend.files import read_tensor
from batonvm.frontend.relay.tensor_records import decode_tensor, encode_tensor
from batonvm.ir.dtypes import FLOATS, epsilon, finite_range
from support import ROOT, failure, function, run, script

EVERY_VALUE = np.arange(2**16, dtype="uint16").view("bfloat16")
CASTS = """def @main(%narrow: Tensor[(?), {0}], %wide: Tensor[(?), float32]) {{
  (cast(%narrow, dtype="float32"), cast(%wide, dtype="{0}"))
}}"""


def bfloats(*values):
    return np.array(values, "bfloat16")


def assert_casts(main, values):
    """Of every value, of what lies halfway to the next, and of its two neighbours in float32."""
    with np.errstate(all="ignore"):
        wide = values.astype("float32")
        halfway = wide / 2 + np.roll(wide, 1) / 2
        singles = np.concatenate([wide, halfway, np.nextafter(halfway, np.inf), np.nextafter(halfway, -np.inf)])
        singles = np.append(singles, np.float32([3.4e38, -3.4e38, 1e-45, 61440, 61439]))
        for actual, expected in zip(main(values, singles), (wide, singles.astype(values.dtype)), strict=True):
            assert actual.dtype == expected.dtype
            np.testing.assert_array_equal(actual.astype("float32"), expected.astype("float32"))
            np.testing.assert_array_equal(*[np.signbit(x[expected == 0]) for x in (actual, expected)])


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_limits_follow_from_the_row(dtype):
    limits = ml_dtypes.finfo(dtype)
    assert (*finite_range(dtype), epsilon(dtype)) == (limits.min, limits.max, limits.eps)


def test_every_value_widens_and_every_float32_rounds_to_even(executor):
    assert_casts(function(CASTS.format("bfloat16"), executor), EVERY_VALUE)


def test_each_step_rounds(executor):
    text = "def @main(%x: bfloat16) { ((%x + 1bf16) - %x, %x * -infbf16, Some(%x / 3bf16), %x < nanbf16) }"
    assert run(text, 256.0, executor=executor) == "(0.0, -inf, Some(85.5), False)"


def test_a_product_sums_in_float32(executor):
    main = function("def @main(%x: Tensor[(1, 999), bfloat16]) { (nn.dense(%x, %x), sum(%x)) }", executor)
    assert [each.item() for each in main(np.ones((1, 999), "bfloat16"))] == [1000, 1000]


def test_another_dtype_of_the_same_size_is_refused(executor):
    main = function("def @main(%x: Tensor[(1), bfloat16]) { %x }", executor)
    assert "but got Tensor[(1), float16]" in failure(main, np.ones(1, "float16")).message


def test_a_kernel_and_an_open_dtype(executor):
    text = script(
        """
        @T.prim_func
        def twice(A: T.Buffer((2,), "bfloat16"), B: T.Buffer((2,), "bfloat16")):
            for i in range(2):
                B[i] = T.sqrt(A[i]) * T.bfloat16(2)""",
        """
        def main(x: R.Tensor):
            y = R.match_cast(x + R.const([1, 6], "bfloat16"), R.Tensor((2,), "bfloat16"))
            return R.call_tir(Module.twice, (y,), R.Tensor((2,), "bfloat16"))""",
    )
    assert function(text, executor)(bfloats(3, 3)).tolist() == [4, 6]


@pytest.mark.parametrize("size", [3, 300])
def test_constants_are_printed_exported_and_saved(size, tmp_path):
    weight, path = np.linspace(-1, 7, size).astype("bfloat16"), tmp_path / "model.rly"
    path.write_text(f"def @main(%x: bfloat16, %w: Tensor[({size}), bfloat16]) {{ %w * %x + 0.1bf16 }}")
    module = batonvm.load(path, params={"w": weight})
    assert batonvm.parse(module.astext()) == module
    batonvm.compile(module).save(saved := tmp_path / "model.bvm")
    for executable in (batonvm.load_executable(saved), batonvm.compile(batonvm.parse(batonvm.to_relax(module)))):
        assert executable["main"](3.0).tolist() == (weight * bfloats(3) + bfloats(0.1)).tolist()
    code = f"import batonvm; assert batonvm.load_executable({str(saved)!r})['main'](0.0)[0].item() == 0.10009765625"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_arrays_survive_files_and_pickles(tmp_path):
    np.save(tmp_path / "x.npy", values := bfloats(1.5, -3))
    copies = read_tensor(tmp_path / "x.npy"), decode_tensor(encode_tensor(values))
    assert [(each.dtype, each.tolist()) for each in copies] == [(values.dtype, [1.5, -3])] * 2
    assert pickle.loads(pickle.dumps(ADT("Some", (values[0, ...],)))).fields[0].dtype == values.dtype


def test_a_tensor_of_pytorch_is_an_argument(executor):
    torch = pytest.importorskip("torch")
    main = function("def @main(%x: Tensor[(2), bfloat16]) { -%x }", executor)
    assert main(torch.tensor([1.5, 0, 2], dtype=torch.bfloat16)[::2]).tolist() == [-1.5, -2]


def test_a_tensor_of_compat_is_an_argument(executor):
    main = function("def @main(%x: Tensor[(2), bfloat16]) { -%x }", executor)
    assert main(compat.nd.array(bfloats(1.5, 2))).tolist() == [-1.5, -2]


def test_without_its_package_it_is_refused_at_its_line():
    code = """import sys; sys.modules["ml_dtypes"] = None
import batonvm, numpy
opened = batonvm.compile(batonvm.parse("@R.function\\ndef main(x: R.Tensor): return R.exp(x)"))
assert opened["main"](numpy.zeros(1)) == 1
for text in ("def @main(%x: bfloat16) { %x }", "def @main() { 1bf16 }", 'def @main() { cast(1, dtype="bfloat16") }',
             "@R.function\\ndef main(x: R.Tensor((), 'bfloat16')): return x"):
    try:
        batonvm.parse("\\n" + text)
    except batonvm.CompileError as error:
        print(error.line, "pip install ml_dtypes" in str(error))"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["2 True"] * 3 + ["3 True"]


def test_a_new_dtype_is_one_row():
    """The row that docs/extending.md shows, in a copy of the table."""
    row = next(line for line in (ROOT / "docs/extending.md").read_text().splitlines() if line.startswith("Row("))
    table = (ROOT / "ir/dtypes.py").read_text().replace("    ]\n}", f"        {row}\n    ]\n}}")
    code = f"""import importlib.machinery, sys
get_code = importlib.machinery.SourceFileLoader.get_code
importlib.machinery.SourceFileLoader.get_code = lambda self, name: (
    compile({table!r}, name, "exec") if name == "batonvm.ir.dtypes" else get_code(self, name))
sys.path += {[str(ROOT / "tests"), str(ROOT / "tests/ir")]}
from test_dtypes import *
assert_casts(function(CASTS.format("float8_e5m2")), np.arange(256, dtype="uint8").view("float8_e5m2"))
text = "def @main(%x: Tensor[(9), float8_e5m2]) {{ nn.softmax(%x * 1.5f8) }}"
assert batonvm.compare(batonvm.parse(text))
assert "float8_e5m2" in batonvm.to_relax(batonvm.parse(text))"""
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"BATONVM_CACHE": "off"})
