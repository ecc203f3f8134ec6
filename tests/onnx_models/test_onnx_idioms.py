"""Shape arithmetic folds away, and layers that an exporter spelled out get their own kernels."""

import re

import numpy as np
import pytest
from onnx import parser
from onnx_support import after_idioms, assert_runs, check, ints, model_of, normal

NORM = """mean = ReduceMean<axes=[{axis}]>(x) d = Sub(x, mean) squares = Pow(d, two) variance = ReduceMean<axes=[{axis}]>(squares)
    padded = Add(variance, small) root = Sqrt(padded) unit = Div(d, root) scaled = Mul(unit, g) y = Add(scaled, b)"""
NUMBERS = {
    name: np.float32(value) for name, value in {"two": 2, "small": 1e-5, "half": 0.5, "one": 1, "root2": 2**0.5}.items()
}
ATTENTION = """shape = Shape(x) lead = Slice(shape, i0, i2) split = Concat<axis=0>(lead, heads) length = Slice(shape, i1, i2)
    places = Slice(table, i0, length, i1) placed = Add(x, places) parts = Reshape(placed, split)
    q = Transpose<perm=[0, 2, 1, 3]>(parts) k = Transpose<perm=[0, 2, 3, 1]>(parts)
    products = MatMul(q, k) scores = Div(products, two) masked = Add(scores, mask) weights = Softmax<axis={axis}>(masked)
    mixed = MatMul(weights, q) back = Transpose<perm=[0, 2, 1, 3]>(mixed) y = Reshape(back, shape)"""


def operators(module):
    return re.findall(r"= R\.([\w.]+)\(", after_idioms(module))


@pytest.mark.parametrize(("axis", "is_fused"), [(-1, True), (0, False)])
def test_layer_norm(axis, is_fused):
    module = check(NORM.format(axis=axis), NUMBERS | {"g": normal(4), "b": normal(4, seed=1)}, opset=13, x=normal(3, 4))
    assert ("vm.layer_norm" in operators(module)) == is_fused


@pytest.mark.parametrize(
    ("ending", "is_fused"),
    [
        ("p = Mul(x, t) y = Mul(p, half)", True),
        ("p = Mul(half, x) y = Mul(t, p)", True),
        ("p = Mul(x, t) y = Mul(p, two)", False),
    ],
)
def test_gelu(ending, is_fused):
    module = check(f"a = Div(x, root2) e = Erf(a) t = Add(e, one) {ending}", NUMBERS, x=normal(3, 4))
    assert ("erf" not in operators(module)) == is_fused


@pytest.mark.parametrize(("axis", "batches", "is_fused"), [(3, (2, 2), True), (2, (2, 2), False), (3, (2, 1), True)])
def test_attention_with_dynamic_batch_and_length(axis, batches, is_fused):
    inputs = {"x": normal(batches[0], 5, 8), "mask": normal(batches[1], 1, 1, 5)}
    constants = NUMBERS | {"i0": ints(0), "i1": ints(1), "i2": ints(2), "heads": ints(2, 4), "table": normal(1, 16, 8)}
    model = model_of(ATTENTION.format(axis=axis), inputs, constants)
    declared = parser.parse_graph("g (float[batch, length, 8] x, float[batch, 1, 1, length] mask) => () {}")
    for value, named in zip(model.graph.input, declared.input, strict=True):
        value.CopyFrom(named)
    used = set(operators(assert_runs(model, inputs)))
    assert ("vm.attention" in used) == is_fused
    assert not used & {"shape_to_tensor", "tensor_to_shape", "concat"}


def test_attention_that_gives_zeros_where_all_is_masked():
    nodes = """k = Transpose<perm=[0, 1, 3, 2]>(q) products = MatMul(q, k) masked = Add(products, mask) weights = Softmax(masked)
        lost = IsNaN(weights) guarded = Where(lost, zero, weights) y = MatMul(guarded, v)"""
    mask, v = np.zeros((3, 3), "float32"), normal(1, 2, 3, 4, seed=1)
    mask[1], v[0, 1, 2, 3] = -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        module = check(nodes, {"zero": np.float32(0), "mask": mask}, symbolic=False, q=normal(1, 2, 3, 4), v=v)
    assert "vm.attention" in operators(module)
