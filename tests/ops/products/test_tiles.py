"""Tiled products and convolutions at sizes that leave partial tiles, on `bytecode`, which checks each access."""

import re

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.ir import loops
from batonvm.ir.expr import Apply
from batonvm.ir.traversal import used_by, walk
from batonvm.ir.types import TensorType
from batonvm.ir.vectors import VectorUnit, targeting
from batonvm.kernels.lowering import lower
from batonvm.passes.pipeline import COMPILING, run_passes
from batonvm.vm.executors.compiled import compile_program
from batonvm.vm.llvm import native_module

AVX512, AVX2, SSE = VectorUnit(64, 32), VectorUnit(32, 16), VectorUnit(16, 16)


def random_arrays(shapes, dtype="float32"):
    """Small integers, whose sums are exact in any order."""
    random = np.random.default_rng(0)
    return {name: random.integers(-3, 4, shape).astype(dtype) for name, shape in shapes.items()}


def relay(folder, body, arrays, bound="", unknown="", before=""):
    """`bound` and `unknown` name the parameters that are constants, and those that have `?` for each size."""
    types = {n: TensorType((None,) * x.ndim if n in unknown else x.shape, x.dtype.name) for n, x in arrays.items()}
    params = ", ".join(f"%{name}: {type}" for name, type in types.items())
    (path := folder / "model.rly").write_text(f'#[version = "0.0.5"]\n{before}\ndef @main({params}) {{ {body} }}')
    return batonvm.load(path, params={name: arrays.pop(name) for name in bound})


def relax(body, arrays):
    params = ", ".join(f"{name}: R.Tensor({x.shape}, '{x.dtype}')" for name, x in arrays.items())
    return batonvm.parse(
        f"@I.ir_module\nclass Module:\n    @R.function\n    def main({params}):\n        return {body}"
    )


def assert_agrees(module, *calls, kind="bytecode"):
    reference, compiled = [batonvm.create_executor(module, each)["main"] for each in ("debug", kind)]
    for arrays in calls:
        np.testing.assert_allclose(compiled(**arrays), reference(**arrays), rtol=1e-4, atol=1e-4)


def lowered_operators(module):
    functions = used_by(["main"], run_passes(unwrap(module), COMPILING, verify=True)).functions.values()
    return [node.operator.name for function in functions for node in walk(function) if isinstance(node, Apply)]


@pytest.mark.parametrize(
    ("body", "a", "b", "bound", "unit", "dtype"),
    [
        ("nn.dense(%a, %b)", (13, 1061), (70, 1061), "", AVX512, "float32"),
        ("nn.dense(%a, %b)", (2, 7, 1061), (83, 1061), "b", AVX2, "float32"),
        ("nn.dense(%a, %b)", (3, 50), (37, 50), "", SSE, "float64"),
        ("nn.matmul(%a, %b, transpose_a=True)", (19, 23), (19, 41), "", SSE, "int32"),
        ("nn.matmul(%a, %b)", (1, 19), (19, 300), "", AVX2, "float16"),
        ("nn.batch_matmul(%a, %b, transpose_b=True)", (1, 11, 18), (3, 21, 18), "", AVX2, "float32"),
        ('einsum((%a, %b), equation="bhqd,bkhd->bkhq")', (2, 3, 9, 7), (1, 19, 3, 7), "", AVX512, "float32"),
        ("nn.conv2d(%a, %b, strides=[2, 1], padding=[1, 2, 0, 1])", (2, 3, 9, 8), (21, 3, 3, 2), "", AVX2, "float32"),
        (
            "nn.conv2d(%a, %b, dilation=[1, 2], padding=[1], groups=2)",
            (1, 260, 5, 5),
            (18, 130, 3, 3),
            "b",
            AVX512,
            "float32",
        ),
        (
            "nn.conv2d(%a, %b, strides=[2, 2], padding=[1], groups=19)",
            (2, 19, 7, 6),
            (19, 1, 3, 3),
            "b",
            AVX512,
            "float32",
        ),
        ("nn.conv1d_transpose(%a, %b, strides=[2], padding=[1], groups=2)", (2, 6, 9), (6, 5, 4), "", AVX2, "float32"),
        ("nn.conv1d(%a, %b)", (2, 9, 23), (11, 9, 1), "b", SSE, "float64"),
    ],
)
def test_partial_tiles_stay_within_their_tensors(tmp_path, monkeypatch, body, a, b, bound, unit, dtype):
    monkeypatch.setattr(native_module, "vector_unit", lambda: unit)
    monkeypatch.setenv("BATONVM_CACHE", "off")
    arrays = random_arrays({"a": a, "b": b}, dtype)
    assert_agrees(relay(tmp_path, body, arrays, bound), arrays)


def with_any_rows(folder, weight):
    text = f"def @main(%a: Tensor[(?, {weight.shape[1]}), float32], %b: Tensor[{weight.shape}, float32])"
    (path := folder / "model.rly").write_text(text + "{ nn.dense(%a, %b) }")
    return batonvm.load(path, params={"b": weight})


@pytest.mark.parametrize("unit", [AVX512, AVX2, SSE])
def test_tiles_of_each_height_agree(tmp_path, monkeypatch, unit):
    monkeypatch.setattr(native_module, "vector_unit", lambda: unit)
    monkeypatch.setenv("BATONVM_CACHE", "off")
    module = with_any_rows(tmp_path, random_arrays({"b": (115, 1061)})["b"])
    assert_agrees(module, *[random_arrays({"a": (rows, 1061)}) for rows in range(1, 11)])


@pytest.mark.parametrize("unit", [AVX2, SSE])
def test_a_low_tile_is_wide_enough_to_keep_the_multipliers_busy(tmp_path, unit):
    (recipe,) = compile_program(unwrap(with_any_rows(tmp_path, np.ones((128, 50), "float32"))), ["main"]).kernels
    with targeting(unit):
        nests = [node.body for node in loops.walk(*lower(recipe).body) if isinstance(node, loops.For)]
    inner = [list(loops.walk(*body)) for body in nests if not loops.outer_loops(body)]
    sums = {sum(getattr(node, "name", "") == "multiply_add" for node in nodes) for nodes in inner}
    assert sums - {0} == ({8, 12} if unit == AVX2 else {8})


def test_one_kernel_serves_thin_empty_and_deep_products(tmp_path):
    sizes = [(1, 17, 5), (4, 16, 33), (5, 1, 1), (600, 1030, 3), (0, 3, 3), (7, 0, 9), (9, 3, 0)]
    calls = [random_arrays({"a": (rows, depth), "b": (columns, depth)}) for rows, depth, columns in sizes]
    assert_agrees(relay(tmp_path, "nn.dense(%a, %b)", calls[0], unknown="ab"), *calls)


def test_a_network_keeps_its_channels_last_from_end_to_end(tmp_path):
    body = """
      %0 = nn.relu(nn.batch_norm(nn.conv2d(%x, %w, padding=[1]), %g, %g, %g, abs(%g) + 1f).0);
      %1 = nn.bias_add(nn.max_pool2d(%0, pool_size=[3, 3], padding=[1]), %g) + %0;
      nn.conv2d(concatenate((%1, %0), axis=1), %v)"""
    arrays = random_arrays({"x": (1, 3, 6, 5), "w": (9, 3, 3, 3), "g": (9,), "v": (8, 18, 1, 1)})
    module = relay(tmp_path, body, arrays, bound="wgv")
    names = lowered_operators(module)
    assert [names.count(name) for name in ("transpose", "vm.packed_conv", "nn.batch_norm")] == [2, 2, 0]
    assert_agrees(module, arrays, kind="vm")


def any_image(folder, body):
    weights = random_arrays({"w": (16, 3, 3, 3), "v": (8, 24, 1, 1), "u": (16, 3, 1, 1)})
    params = ", ".join(f"%{name}: Tensor[{x.shape}, float32]" for name, x in weights.items())
    (path := folder / "model.rly").write_text(f"def @main(%x: Tensor[(?, 3, ?, ?), float32], {params}) {{ {body} }}")
    return batonvm.load(path, params=weights)


def test_a_network_of_any_image_size_keeps_its_channels_last(tmp_path):
    body = """
      %0 = nn.conv2d(%x, %w, strides=[2, 2], padding=[1]) + nn.conv2d(%x, %u, strides=[2, 2]);
      %1 = split(%0 * sign(%0), indices_or_sections=2, axis=1);
      %2 = concatenate((%1.0, %1.1, nn.max_pool2d(%1.1, pool_size=[3, 3], padding=[1])), axis=1);
      nn.conv2d(%2, %v)"""
    module = any_image(tmp_path, body)
    assert lowered_operators(module).count("transpose") == 2
    calls = [random_arrays({"x": shape}) for shape in [(1, 3, 1, 1), (2, 3, 9, 6), (0, 3, 4, 4)]]
    for kind in ("bytecode", "vm"):
        assert_agrees(module, *calls, kind=kind)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("nn.conv2d(%x, %w) + nn.conv2d(%x, %u)", "(2, 16, 3, 4) and (2, 16, 5, 6) do not broadcast"),
        ("concatenate((nn.conv2d(%x, %w), nn.conv2d(%x, %u)), axis=1)", "(2, 16, 3, 4) and (2, 16, 5, 6) may differ"),
        ("nn.max_pool2d(nn.conv2d(%x, %w), pool_size=[6, 7])", "spans 6 does not fit a padded size of 3"),
        ("split(nn.conv2d(%x, %w), indices_or_sections=2, axis=2)", "a size of 3 does not divide into 2"),
    ],
)
def test_a_fault_between_convolutions_shows_the_order_that_the_user_wrote(tmp_path, body, message, executor):
    main = batonvm.create_executor(any_image(tmp_path, body), executor)["main"]
    with pytest.raises(batonvm.ExecutionError, match=re.escape(message)):
        main(np.ones((2, 3, 5, 6), "float32"))


def test_a_weight_that_a_recursion_passes_on_is_packed(tmp_path):
    repeat = """
    def @repeat(%n: int32, %x: Tensor[(1, 50), float32], %w: Tensor[(50, 50), float32]) -> Tensor[(1, 50), float32] {
      if (%n == 0) { %x } else { @repeat(%n - 1, sign(nn.dense(%x, %w)), %w) }
    }"""
    arrays = random_arrays({"x": (1, 50), "w": (50, 50)})
    module = relay(tmp_path, "@repeat(3, %x, %w)", arrays, bound="w", before=repeat)
    assert {name for name in lowered_operators(module) if "dense" in name} == {"vm.packed_dense"}
    assert_agrees(module, arrays, kind="vm")


def test_a_linear_layer_does_not_copy_its_weight():
    arrays = random_arrays({"x": (2, 40), "w": (30, 40)})
    module = relax("R.matmul(x, R.permute_dims(w))", arrays)
    assert lowered_operators(module) == ["linear"]
    assert_agrees(module, arrays, kind="vm")


def test_attention_in_blocks_never_looks_at_a_masked_value():
    arrays = random_arrays({"q": (1, 197, 2, 5), "k": (1, 199, 1, 5), "v": (1, 199, 1, 3)})
    spoilt = arrays | {"v": np.where(np.arange(199).reshape(-1, 1, 1) == 100, np.nan, arrays["v"])}
    module = relax("R.nn.attention(q, k, v, causal_mask='BottomRight', window_size=20)", arrays)
    assert_agrees(module, arrays, spoilt)
