"""Products of bytes and of blocks, exactly, at odd sizes and extreme values, for each instruction set that runs here."""

import os
import platform
import subprocess
import sys

import batonvm
import numpy as np
import pytest
from batonvm.ir.vectors import VectorUnit
from batonvm.kernels.jit import host_features
from batonvm.ops.products.block_products import by_block, levels_in_words
from batonvm.vm.llvm import native_module
from test_tiles import lowered_operators, relay

PRESENT = {name for name, is_present in host_features().items() if is_present}
UNITS = {
    "avx512vnni": VectorUnit(64, 32, "in fours"),
    "avx512bw": VectorUnit(64, 32, "in pairs"),
    "avx512vnni avx512vl": VectorUnit(32, 16, "in fours"),
    "avx2": VectorUnit(32, 16, "in pairs"),
    "ssse3": VectorUnit(16, 16, "in pairs"),
    "i8mm dotprod": VectorUnit(16, 32, "in fours", "in fours"),
    "dotprod": VectorUnit(16, 32, "", "in fours"),
    "neon": VectorUnit(16, 32, "", "in pairs"),
    "": VectorUnit(16, 32),
}
RANDOM = np.random.default_rng(0)


@pytest.fixture(params=[needs for needs in UNITS if PRESENT.issuperset(needs.split())])
def unit(request, monkeypatch):
    monkeypatch.setattr(native_module, "vector_unit", lambda: UNITS[request.param])
    monkeypatch.setenv("BATONVM_CACHE", "off")


def levels(dtype, *shape, bounds=None):
    """The first two rows are all at one end, where a sum of two products leaves 16 bits."""
    low, high = bounds or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    array = RANDOM.integers(low, high, shape, dtype, endpoint=True)
    array[0], array[1:2] = high, low
    return array


def compiled(module, operator, kind="bytecode"):
    """`bytecode` checks each access."""
    assert operator in lowered_operators(module)
    return batonvm.create_executor(module, kind)["main"]


def centred(name, zero):
    return f'subtract(cast(%{name}, dtype="int32"), %{zero})'


def check_bytes(folder, data, weight, rows, kind="bytecode"):
    x, w = levels(data, rows, 1061), levels(weight, 83, 1061)
    zero, zeros = np.array(np.iinfo(data).max, "int32"), levels(weight, 83, 1).astype("int32")
    arrays = {"x": x, "w": w, "y": zero, "z": zeros}
    module = relay(folder, f"nn.dense({centred('x', 'y')}, {centred('w', 'z')})", arrays, "wz")
    expected = (x.astype("int64") - zero) @ (w.astype("int64") - zeros).T
    np.testing.assert_array_equal(compiled(module, "vm.byte_dense", kind)(**arrays), expected)


def check_blocks(folder, bits, block, quantises, kind="bytecode"):
    """Each block of the data reaches 127, and scales are powers of two, so nothing is rounded."""
    depth, count = 3 * block - 5, 1 << bits
    x, w = levels("int8", 5, depth, bounds=(-127, 127)), levels("uint8", 83, 3 * block, bounds=(0, count - 1))
    x[2:, ::block] = 127
    scales, zeros = (
        np.float32(2) ** RANDOM.integers(-1, 1, (83, 3), "int8"),
        levels("uint8", 83, 3, bounds=(0, count - 1)),
    )
    words = levels_in_words(w[:, ::2] | w[:, 1::2] << 4 if bits == 4 else w, bits)
    arrays = {"x": x.astype("float32"), "w": words, "s": by_block(scales.astype("float16")), "z": by_block(zeros)}
    body = f"vm.block_dense(%x, %w, %s, %z, units=83, bits={bits}, block={block}, quantises={quantises})"
    weight = ((w - zeros.repeat(block, 1).astype("float64")) * scales.repeat(block, 1))[:, :depth]
    for each in (kind, "debug"):
        main = compiled(relay(folder, body, dict(arrays), "wsz"), "vm.block_dense", each)
        np.testing.assert_array_equal(main(arrays["x"]), x @ weight.T)


def test_products_of_bytes_are_exact(tmp_path, unit):
    check_bytes(tmp_path, "uint8", "int8", 7)


@pytest.mark.parametrize(("data", "weight", "rows"), [("int8", "int8", 1), ("int8", "uint8", 3)])
def test_either_side_may_have_either_sign(tmp_path, data, weight, rows):
    check_bytes(tmp_path, data, weight, rows)


def test_a_convolution_of_bytes_is_exact_and_pads_with_the_zero_point(tmp_path, unit):
    x, w, zeros = levels("int8", 3, 14, 6, 7), levels("int8", 38, 7, 3, 3), levels("int8", 38, 1, 1, 1)
    x, w = np.tile(x, (1, 3, 1, 1)), np.tile(w, (1, 3, 1, 1))
    arrays = {"x": x, "w": w, "y": np.array(-100, "int32"), "z": zeros.astype("int32")}
    body = f"nn.conv2d({centred('x', 'y')}, {centred('w', 'z')}, strides=[2, 1], padding=[1, 2, 0, 1], groups=2)"
    module = relay(tmp_path, body, arrays, "wz")
    expected = batonvm.create_executor(module, "debug")["main"](**arrays)
    np.testing.assert_array_equal(compiled(module, "vm.byte_conv")(**arrays), expected)


@pytest.mark.parametrize("bits", [4, 8])
def test_products_of_blocks_with_bytes_are_exact(tmp_path, unit, bits):
    check_blocks(tmp_path, bits, 64 if bits == 4 else 16, True)


@pytest.mark.parametrize(("bits", "block"), [(4, 16), (8, 24)])
def test_products_of_blocks_with_floats_are_exact(tmp_path, bits, block):
    check_blocks(tmp_path, bits, block, False)


def test_a_product_may_widen_its_bytes_itself(tmp_path):
    x, w = levels("int8", 5, 300), levels("int8", 20, 300)
    module = relay(tmp_path, 'nn.dense(%x, %w, out_dtype="int32")', {"x": x, "w": w}, "w")
    np.testing.assert_array_equal(compiled(module, "vm.byte_dense", "vm")(x), x.astype("int32") @ w.T.astype("int32"))


@pytest.mark.skipif(platform.machine() != "x86_64" or "avx2" not in PRESENT, reason="the names are x86's")
@pytest.mark.parametrize("cpu", ["haswell", "generic"])
def test_the_code_for_older_cpus_is_exact_too(tmp_path, cpu):
    script = "import pathlib, test_narrow_products as t; here = pathlib.Path()\n"
    script += "t.check_bytes(here, 'uint8', 'int8', 7, 'vm'); t.check_blocks(here, 4, 32, True, 'vm')"
    settings = os.environ | {"BATONVM_CPU": cpu, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=settings, cwd=tmp_path, check=True)
