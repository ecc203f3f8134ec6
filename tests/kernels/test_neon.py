"""The assembly of tiles for aarch64, which any machine can make. `.ci/arm` runs such code."""

import re
from collections import Counter

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.ir.types import TensorType
from batonvm.kernels import jit
from batonvm.kernels.cpus import named_target
from batonvm.ops.products.block_products import by_block, levels_in_words
from batonvm.vm.executors.compiled import compile_program
from batonvm.vm.llvm.translate import translate

INNER_LOOP = re.compile(r"^(\.LBB\w+):\n((?:\t.*\n)+?)\t(?:b\.\w+\t|cbn?z\t\w+, )\1$", re.MULTILINE)
DENSE, CONVOLUTION = "nn.dense(%x, %w)", "nn.conv2d(%x, %w, strides=[2, 2])"
OF_BYTES = {
    "dense": ('nn.dense(cast(%x, dtype="int32"), cast(%w, dtype="int32"))', (24, 256), (64, 256)),
    "convolution": ('nn.conv2d(%x, %w, out_dtype="int32")', (1, 32, 8, 8), (64, 32, 3, 3)),
}


def tiles(folder, cpu, instruction, body, shape, dtype, **weights):
    """The instructions of each inner loop that multiplies, the largest first. None may touch the stack."""
    types = {"x": TensorType(shape, dtype)} | {name: TensorType(w.shape, w.dtype.name) for name, w in weights.items()}
    params = ", ".join(f"%{name}: {type}" for name, type in types.items())
    (path := folder / "model.rly").write_text(f"def @main({params}) {{ {body} }}")
    program = compile_program(unwrap(batonvm.load(path, params=weights)), ["main"])
    target = named_target("aarch64-unknown-linux-gnu", cpu)
    assembly = "".join(jit.assembly(unit, target) for unit in translate(program, jit.vector_unit(target)).units())
    loops = [code for _, code in INNER_LOOP.findall(assembly) if f"\t{instruction}\t" in code]
    assert loops and not re.search(r"\[(sp|x29)", "".join(loops))
    counts = [Counter(re.findall(r"^\t(\w+)", code, re.MULTILINE)) for code in loops]
    return sorted(counts, key=lambda each: -each[instruction])


@pytest.mark.parametrize(
    ("cpu", "body", "shape", "weight", "sums"),
    [
        ("generic", DENSE, (None, 256), (64, 256), [24, 16, 16, 8]),
        ("neoverse-n1", DENSE, (3, 256), (64, 256), [12]),
        ("neoverse-n1", CONVOLUTION, (1, 32, 13, 13), (64, 32, 3, 3), [24]),
    ],
)
def test_a_tile_of_floats_fills_the_registers(tmp_path, cpu, body, shape, weight, sums):
    found = tiles(tmp_path, cpu, "fmla", body, shape, "float32", w=np.ones(weight, "float32"))
    assert [each["fmla"] for each in found] == sums


@pytest.mark.parametrize(
    ("cpu", "product", "data", "instruction", "count", "others"),
    [
        ("neoverse-n1", "dense", "uint8", "sdot", 24, 12),
        ("cortex-a55", "convolution", "int8", "sdot", 24, 14),
        ("neoverse-v2", "dense", "uint8", "sudot", 24, 12),
        ("neoverse-v2", "dense", "int8", "sdot", 24, 12),
        ("generic", "dense", "int8", "smull", 24, 48),
        ("cortex-a72", "convolution", "int8", "smull", 24, 48),
    ],
)
def test_bytes_take_the_best_product_that_the_cpu_has(tmp_path, cpu, product, data, instruction, count, others):
    body, shape, weight = OF_BYTES[product]
    (tile,) = tiles(tmp_path, cpu, instruction, body, shape, data, w=np.ones(weight, "int8"))
    assert tile.pop(instruction) == count and tile.total() <= others


@pytest.mark.parametrize(
    ("cpu", "bits", "quantises", "instruction"),
    [
        ("neoverse-n1", 4, True, "sdot"),
        ("neoverse-n1", 8, True, "sdot"),
        ("neoverse-v2", 8, True, "usdot"),
        ("cortex-a72", 4, True, "smull"),
        ("neoverse-n1", 4, False, "fmla"),
    ],
)
def test_so_do_blocks(tmp_path, cpu, bits, quantises, instruction):
    words, scales = levels_in_words(np.ones((64, 32 * bits), "uint8"), bits), by_block(np.ones((64, 8), "float16"))
    body = f"vm.block_dense(%x, %w, %s, units=64, bits={bits}, block=32, quantises={quantises})"
    tall, low = tiles(tmp_path, cpu, instruction, body, (9, 256), "float32", w=words, s=scales)
    assert tall[instruction] >= 32 and low[instruction] >= 8
