"""Narrow weights stay narrow, and reach the kernels that read them so."""

import importlib.util

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.ir.expr import Apply, Constant
from batonvm.ir.traversal import nodes_in, used_by
from batonvm.passes.pipeline import COMPILING, run_passes
from onnx_support import assert_runs, assert_same, evaluated, load, model_of, normal, refusal
from test_onnx_fused import by_onnx_runtime
from test_onnx_quantized import levels

X, IDS = normal(2, 3, 96), np.array([[3, 0, -1]])
WEIGHT, SCALES = levels(96, 72, dtype="int8"), abs(normal(72)) / 128 + 0.01
PER_TENSOR = {"s": np.float32(0.05), "z": np.uint8(120)}
HAS_RUNTIME = importlib.util.find_spec("onnxruntime") is not None


def stays_narrow(nodes, constants, operator, expected=None, tolerance=1e-4, **inputs):
    model = model_of(nodes, inputs, constants)
    module, expected = load(model), evaluated(model, inputs) if expected is None else expected
    lowered = used_by(["main"], run_passes(unwrap(module), COMPILING, verify=True))
    held = {id(each.value): each.value.nbytes for each in nodes_in(lowered, Constant)}
    assert operator in {each.operator.name.removeprefix("relax.") for each in nodes_in(lowered, Apply)}
    assert sum(held.values()) < 1.6 * sum(np.asarray(each).nbytes for each in constants.values())
    for kind in ("debug", "vm"):
        assert_same(batonvm.create_executor(module, kind)["main"](*inputs.values()), expected, tolerance)
    return model


def test_dynamically_quantised_data_meets_bytes():
    nodes = "q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, z, v)"
    stays_narrow(nodes, {"w": WEIGHT, "v": levels(72, dtype="int8")}, "vm.byte_dense", tolerance=0, x=X)


def test_a_product_between_dequantisations_is_one_of_bytes():
    nodes = "a = DequantizeLinear(x, s, z) b = DequantizeLinear<axis=0>(w, t) y = Gemm<transB=1>(a, b, t)"
    stays_narrow(nodes, PER_TENSOR | {"w": WEIGHT.T.copy(), "t": SCALES}, "vm.byte_dense", x=levels(5, 96))


def test_a_convolution_between_dequantisations_is_one_of_bytes():
    nodes = "a = DequantizeLinear(x, s, z) b = DequantizeLinear<axis=0>(w, t) y = Conv<pads=[1, 1, 1, 1]>(a, b)"
    constants = PER_TENSOR | {"w": levels(72, 8, 3, 3, dtype="int8"), "t": SCALES}
    stays_narrow(nodes, constants, "vm.byte_conv", x=levels(1, 8, 5, 6))


def test_a_convolution_of_levels_is_one_of_bytes():
    constants = PER_TENSOR | {"w": levels(72, 8, 3, 3), "t": np.float32(2**-12), "v": np.uint8(131)}
    stays_narrow(
        "y = QLinearConv(x, s, z, w, t, v, s, z)", constants, "vm.byte_conv", tolerance=0, x=levels(1, 8, 5, 6)
    )


@pytest.mark.parametrize(
    ("attributes", "weight", "scales"),
    [("", WEIGHT, SCALES), ("<axis=0, block_size=32>", WEIGHT >> 4, abs(normal(3, 72)))],
    ids=["by column", "by block"],
)
def test_floats_meet_levels_that_are_scaled_as_they_are_read(attributes, weight, scales):
    nodes = f"b = DequantizeLinear{attributes}(w, t) y = MatMul(x, b)"
    stays_narrow(nodes, {"w": weight, "t": scales}, "vm.block_dense", x=X)


def test_only_the_rows_that_are_looked_up_are_widened():
    nodes = "b = DequantizeLinear<axis=0>(w, t) y = Gather(b, i)"
    model = stays_narrow(nodes, {"w": WEIGHT.T.copy(), "t": SCALES}, "take", i=IDS)
    lowered = run_passes(unwrap(load(model)), COMPILING)
    widenings = [each for each in nodes_in(lowered, Apply) if each.operator.name.endswith("dequantize")]
    assert [lowered.type_of(each.args[0]).shape for each in widenings] == [(1, 3, 96)]


@pytest.mark.parametrize(
    ("nodes", "shape", "x", "operator"),
    [
        ("y = MatMul(x, w)", (96, 80), X.astype("float16"), "vm.packed_dense"),
        ("b = Cast<to=1>(w) c = Reshape(b, k) d = Transpose(c) y = MatMul(x, d)", (7680,), X, "vm.packed_dense"),
        ("y = Conv(x, w)", (32, 32, 3, 3), normal(1, 32, 18, 18, dtype="float16"), "vm.packed_conv"),
    ],
)
def test_weights_of_sixteen_bits_stay_so(nodes, shape, x, operator):
    constants = {"w": normal(*shape, dtype="float16") / 8} | ({"k": np.array([80, 96])} if "k" in nodes else {})
    stays_narrow(nodes, constants, operator, tolerance=1e-2, x=x)


def test_weights_of_bfloat16_stay_so():
    weight = normal(96, 80).astype(pytest.importorskip("ml_dtypes").bfloat16)
    stays_narrow("b = Cast<to=1>(w) y = MatMul(x, b)", {"w": weight}, "vm.packed_dense", x=X)


def nibbles(octets):
    return np.stack([octets & 15, octets >> 4], -1).reshape(*octets.shape[:-1], -1)


def agrees(node, constants, expected, tolerance=1e-4, **inputs):
    """ONNX Runtime is held to the same, where it is installed."""
    model = model_of(node, inputs, constants, 17)
    assert_same(batonvm.create_executor(load(model), "debug")["main"](*inputs.values()), expected, tolerance)
    if HAS_RUNTIME:
        assert_same(by_onnx_runtime(model_of(node, inputs, constants, 17), inputs)[0], expected, tolerance)
    return model


@pytest.mark.parametrize(("bits", "zeros"), [(4, None), (4, levels(19, 2)), (4, normal(19, 3)), (8, levels(19, 3))])
def test_blocks_of_levels(bits, zeros):
    x, octets, scales = X[..., :90].copy(), levels(19, 3, 4 * bits), normal(19, 3) / 2**bits
    centre = 8 if zeros is None else nibbles(zeros)[:, :3, None] if zeros.shape == (19, 2) else zeros[..., None]
    weight = (((nibbles(octets) if bits == 4 else octets).astype("float32") - centre) * scales[..., None]).reshape(
        19, -1
    )
    constants = {"w": octets, "s": scales, "b": normal(19)} | ({} if zeros is None else {"z": zeros})
    node = f"y = com.microsoft.MatMulNBits<K=90, N=19, bits={bits}, block_size=32>"
    node += f'(x, w, s, {"z" if "z" in constants else chr(34) * 2}, "", b)'
    model = agrees(node, constants, expected := x @ weight[:, :90].T + constants["b"], x=x)
    if zeros is None:
        assert_runs(model, {"x": x}, expected)
        agrees(node.replace("<", "<accuracy_level=4, "), constants, expected, 0.1, x=x)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ("bits=2, block_size=32", "levels of 2 bits"),
        ("block_size=24", "power of 2"),
        ("block_size=64", "must have 19 rows"),
    ],
)
def test_blocks_that_do_not_fit_are_refused(attributes, message):
    node = f"y = com.microsoft.MatMulNBits<K=96, N=19, {attributes}>(x, w, s)"
    assert message in str(refusal(model_of(node, {"x": X}, {"w": levels(19, 3, 16), "s": normal(19, 3)})))


def test_rows_of_blocks_are_looked_up():
    octets, scales, zeros = levels(5, 24), normal(5, 3), levels(5, 2)
    table = (nibbles(octets).astype("float32") - nibbles(zeros)[:, :3].repeat(16, 1)) * scales.repeat(16, 1)
    node = "y = com.microsoft.GatherBlockQuantized<block_size=16>(w, i, s, z)"
    agrees(node, {"w": octets, "s": scales, "z": zeros}, table[IDS], i=IDS)


A, B = levels(1, 4, 6, 6), levels(1, 4, 1, 1)
REAL_A, REAL_B = ((each.astype("float32") - 120) * np.float32(0.05) for each in (A, B))
POWERS = np.exp(REAL_A)


@pytest.mark.parametrize(
    ("call", "real"),
    [
        ("QLinearAdd(a, s, z, b, s, z, t, z)", REAL_A + REAL_B),
        ("QLinearMul(a, s, z, b, s, z, t, z)", REAL_A * REAL_B),
        ("QLinearSigmoid(a, s, z, t, z)", POWERS / (1 + POWERS)),
        ("QLinearLeakyRelu<alpha=0.3>(a, s, z, t, z)", np.maximum(REAL_A, 0.3 * REAL_A)),
        ("QLinearGlobalAveragePool(a, s, z, t, z)", REAL_A.mean((2, 3), keepdims=True)),
        ("QLinearGlobalAveragePool<channels_last=1>(a, s, z, t, z)", REAL_A.mean((1, 2), keepdims=True)),
        ("QLinearAveragePool<kernel_shape=[6, 1]>(a, s, z, t, z)", REAL_A.mean(2, keepdims=True)),
        ("QLinearConcat<axis=1>(t, z, a, s, z, a, s, z)", np.concatenate([REAL_A, REAL_A], 1)),
        ("QLinearSoftmax<axis=-1, opset=13>(a, s, z, t, z)", POWERS / POWERS.sum(-1, keepdims=True)),
    ],
)
def test_operators_on_levels(call, real):
    """A level may be one off, where its value is halfway."""
    model = model_of(f"y = com.microsoft.{call}", {"a": A}, PER_TENSOR | {"b": B, "t": np.float32(1 / 64)}, 17)
    results = [batonvm.create_executor(load(model), "debug")["main"](A)]
    for result in results + (by_onnx_runtime(model, {"a": A}) if HAS_RUNTIME else []):
        assert result.dtype == "uint8"
        assert abs(result - np.clip(real * 64 + 120, 0, 255)).max() <= 0.51


def test_the_products_that_scale_their_sums():
    a, weight = levels(5, 96), WEIGHT >> 1  # ONNX Runtime's sums of two products saturate on some CPUs
    constants = PER_TENSOR | {"w": weight, "t": SCALES, "v": np.zeros(72, "int8"), "c": np.arange(72, dtype="int32")}
    real = (a.astype("float32") - 120) * 0.05 @ (weight * SCALES)
    agrees("y = com.microsoft.MatMulIntegerToFloat(a, w, s, t, z, v, t)", constants, real + SCALES, 1e-3, a=a)
    biased = 2 * (real + (constants["c"] * 0.05 * SCALES).astype("float32"))
    agrees("y = com.microsoft.QGemm<alpha=2.0>(a, s, z, w, t, v, c)", constants, biased, 1e-3, a=a)
    a[0, :2] = 0, 255
    x = (a.astype("float32") - 120) * np.float32(0.05)
    agrees("y = com.microsoft.DynamicQuantizeMatMul(x, w, t)", constants, x @ (weight * SCALES), 1e-3, x=x)
