"""Quantising, integer products and convolutions, and packed blocks."""

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.frontend.onnx.operators.gguf import FORMATS
from batonvm.passes.pipeline import passes_up_to, run_passes
from onnx import defs
from onnx_support import assert_same, check, check_sparingly, evaluated, load, model_of, normal, refusal

X, NEWEST = normal(2, 3, 5) * 20, defs.onnx_opset_version()
SCALES = np.float32([0.5, 0.125, 3])


def levels(*shape, dtype="uint8"):
    bounds = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(bounds.min, bounds.max, shape, dtype, endpoint=True)


def test_halves_go_to_even_and_the_ends_saturate():
    x, expected = np.float32([1, 3, -1, -3, 1e30, -np.inf]), np.int8([1, 3, 1, -1, 127, -128])
    check("y = QuantizeLinear(x, s, z)", {"s": np.float32(2), "z": np.int8(1)}, opset=10, expected=expected, x=x)


@pytest.mark.parametrize(
    ("attributes", "scale", "dtype"),
    [("", SCALES, "uint8"), ("<axis=-1, block_size=2>", abs(normal(2, 3, 3)), "int16")],
    ids=["by axis", "by blocks"],
)
def test_there_and_back(attributes, scale, dtype):
    nodes = f"q = QuantizeLinear{attributes}(x, s, z) y = DequantizeLinear{attributes}(q, s, z)"
    check_sparingly(nodes, outputs=["q", "y"], x=X, s=scale, z=levels(*scale.shape, dtype=dtype))


def test_the_operators_stay_in_sight_and_fuse_with_their_neighbours():
    nodes = "a = Relu(x) q = QuantizeLinear(a, s, z) d = DequantizeLinear(q, s, z) y = Neg(d)"
    module = load(model_of(nodes, {"x": X}, {"s": SCALES, "z": levels(3)}))
    [group] = [
        each for each in run_passes(unwrap(module), passes_up_to("fuse")).functions.values() if each.is_primitive
    ]
    assert [each.value.operator.name for each in group.body.bindings] == [
        "nn.relu",
        "quantize",
        "dequantize",
        "negative",
    ]


@pytest.mark.parametrize("x", [X, np.zeros(3, "float32")], ids=["spread", "zeros"])
def test_the_range_is_taken_from_the_data(x):
    check_sparingly("y, s, z = DynamicQuantizeLinear(x)", x=x)


def test_an_integer_product_has_zero_points_by_row_and_by_column():
    a, b, by_row, by_column = levels(2, 3, 70), levels(70, 4, dtype="int8"), levels(3), levels(4, dtype="int8")
    expected = (a.astype("int32") - by_row[:, None]) @ (b.astype("int32") - by_column)
    check_sparingly(
        "y = MatMulInteger(a, b, r, c)", {"b": b, "c": by_column}, expected=expected, tolerance=0, a=a, r=by_row
    )


@pytest.mark.parametrize("shape", [(2, 6), (6,)])
def test_a_quantised_product(shape):
    constants = {"s": np.float32(0.25), "t": np.float32(16), "z": np.uint8(120), "b": levels(6, 3)}
    check_sparingly("y = QLinearMatMul(a, s, z, b, s, z, t, z)", constants, tolerance=0, a=levels(*shape))


def test_an_integer_convolution_pads_with_the_zero_point():
    constants, expected = {"w": np.uint8([[[3, 4]]]), "z": np.uint8(10), "v": np.uint8(1)}, np.int32([[[3, 8, 4]]])
    check_sparingly("y = ConvInteger<pads=[1, 1]>(x, w, z, v)", constants, expected=expected, x=np.uint8([[[11, 12]]]))


def test_a_quantised_convolution_has_a_scale_for_each_channel():
    weight = {"w": levels(3, 2, 2, 2, dtype="int8"), "ws": SCALES, "wz": np.int8([0, 0, 0])}
    constants = weight | {"s": np.float32(0.25), "t": np.float32(64), "z": np.uint8(120), "b": np.int32([900, 0, -70])}
    nodes = "y = QLinearConv<strides=[2, 1], pads=[1, 0, 1, 1]>(x, s, z, w, ws, wz, t, z, b)"
    check(nodes, constants, tolerance=0, symbolic=False, x=levels(1, 2, 4, 3))


def unpacking(format, count=2):
    elements, widths, _ = FORMATS[format]
    nodes = f'y = DequantizePacked<format="{format}", shape=[{count}, {elements}], output_dtype=1>(x)'
    return nodes, levels(count * sum(widths))


@pytest.mark.parametrize("format", FORMATS)
def test_a_block_format_is_decoded_exactly(format):
    nodes, x = unpacking(format, 8)
    model = model_of(nodes, {"x": x}, opset=NEWEST)
    with np.errstate(all="ignore"):  # random bytes make some scales infinite
        expected = evaluated(model, {"x": x})
    assert_same(batonvm.create_executor(load(model), "debug")["main"](x), expected, 0)


def test_blocks_are_decoded_on_every_executor():
    nodes, x = unpacking("gguf:q5_1")
    check_sparingly(nodes, opset=NEWEST, x=x)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = QuantizeLinear<axis=2>(x, s)", "does not fit axis 2"),
        ("y = QuantizeLinear<axis=5>(x, s)", "axis 5 is out of range"),
        ("y = QuantizeLinear<block_size=2>(x, s)", "blocks of 2 need parameters of the shape (2, 2, 5)"),
        ("y = QuantizeLinear<output_dtype=22>(x, s)", "the dtype int4"),
        ("y = MatMulInteger(x, x)", "must hold integers"),
        ('y = DequantizePacked<format="gguf:iq1_s", shape=[256], output_dtype=1>(q)', "gguf:iq1_s is not supported"),
        ('y = DequantizePacked<format="gguf:q4_0", shape=[32], output_dtype=1>(q)', "a vector of 18 uint8"),
    ],
)
def test_a_refusal(nodes, message):
    assert message in str(refusal(model_of(nodes, {"x": X, "s": SCALES, "q": levels(50)}, opset=NEWEST)))
