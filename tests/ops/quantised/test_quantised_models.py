"""Whole quantised models, the kernels that they reach, and the rounding of their scales."""

import math
from fractions import Fraction

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.ir.expr import Apply
from batonvm.passes.pipeline import passes_up_to, run_passes
from quantised_models import CLASSIFIERS
from support import nodes


def kernels_of(module):
    """The operators of each fused group."""
    fused = run_passes(unwrap(module), passes_up_to("fuse"))
    groups = [name for name, function in fused.sorted_functions() if function.attrs.get("Primitive")]
    bindings = [fused.functions[name].body.bindings for name in groups]
    return [[each.value.operator.name for each in group if isinstance(each.value, Apply)] for group in bindings]


def outcomes(module, *args, kinds=("debug", "vm")):
    return [batonvm.create_executor(module, kind)["main"](*args) for kind in kinds]


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_has_the_same_bits_when_it_is_compiled(name):
    module, image = CLASSIFIERS[name]()
    assert batonvm.parse(module.astext()) == module
    expected, *others = outcomes(module, image, kinds=("debug", "vm", *["bytecode"] * (name == "tflite_int8")))
    assert len(np.unique(expected[0])) > 10  # so it has neither died out nor saturated
    for results in others:
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_each_layer_is_one_kernel_on_bytes(name):
    layers = [each for each in kernels_of(CLASSIFIERS[name]()[0]) if "nn.bias_add" in each]
    anchors = sorted(each[0] for each in layers if "concatenate" not in each)  # which takes in what comes before it
    assert anchors == ["vm.byte_conv"] * (1 if name == "pytorch" else 2) + ["vm.byte_dense", "vm.byte_depthwise"]
    assert all("vm.fixed_point" in each and "cast" in each and "reinterpret" not in each for each in layers)


@pytest.mark.parametrize(("count", "kernel"), [(1, "vm.byte_dense"), (3, "vm.byte_conv")])
def test_a_batch_of_constant_matrices_is_packed(count, kernel):
    random = np.random.default_rng(0)
    x, w = (random.integers(-128, 128, shape).astype("int8") for shape in [(3, 9, 21), (count, 17, 21)])
    text = f"""def @main(%x: Tensor[(3, 9, 21), int8], %w: Tensor[({count}, 17, 21), int8]) {{
      qnn.batch_matmul(%x, %w, 5, -3, 1f, 1f, out_dtype="int32", transpose_b=True)
    }}"""
    module = batonvm.parse(text, {"w": w})
    assert kernel in [each.operator.name for each in nodes(run_passes(unwrap(module), passes_up_to("fuse")), Apply)]
    for result in outcomes(module, x):
        np.testing.assert_array_equal(result, (x.astype("int32") - 5) @ (w.astype("int32") + 3).swapaxes(1, 2))


def requantised(level, scale, new_scale, to_nearest):
    """In exact fractions."""
    fraction, exponent = math.frexp(float(scale) / float(new_scale))
    multiplier = math.floor(Fraction(fraction) * 2**31 + Fraction(1, 2))
    exact = int(level) * multiplier * Fraction(2) ** (exponent - 31)
    rounded = math.ceil(exact - Fraction(1, 2)) if to_nearest and exact < 0 else math.floor(exact + Fraction(1, 2))
    return (rounded + 2**31) % 2**32 - 2**31


@pytest.mark.parametrize("are_constant", [True, False])
def test_a_ratio_of_scales_has_31_bits(are_constant):
    random = np.random.default_rng(0)
    scales = np.float32([0, 0.7, 0.35, 0.175, 1.4, 1e-38, *2.0 ** random.uniform(-40, 12, 26)])
    levels = np.int32([-(2**31), 2**31 - 1, -6, -2, -1, 1, 2, 6, *random.integers(-(2**31), 2**31, 8)])
    text = """def @main(%x: Tensor[(16, 32), int32], %scales: Tensor[(32), float32]) {
      (qnn.requantize(%x, %scales, 0, 0.7f, 0, out_dtype="int32"),
       qnn.requantize(%x, %scales, 0, 0.7f, 0, rounding="TONEAREST", out_dtype="int32"))
    }"""
    module = batonvm.parse(text, {"scales": scales} if are_constant else None)
    expected = [[[requantised(x, s, np.float32(0.7), mode) for s in scales] for x in levels] for mode in (False, True)]
    for results in outcomes(module, np.repeat(levels[:, None], 32, 1), *[scales] * (not are_constant)):
        assert [each.tolist() for each in results] == expected
