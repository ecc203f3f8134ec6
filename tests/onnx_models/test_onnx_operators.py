"""Arithmetic, shapes, slices, reductions, products and norms."""

import batonvm
import numpy as np
import pytest
from onnx import defs
from onnx_support import check, ints, load, model_of, normal, refusal

X, Y = normal(2, 3, 4), normal(3, 1, seed=1)
WHOLE = np.array([[7, -7, 8], [-8, 5, 0]], "int32")


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Abs(x) b = Sqrt(a) c = Reciprocal(b) z = Sum(c, x, y)",
        "a = Round(x) b = Max(a, y, x) z = Mean(b, x, y)",
        "a = Greater(x, y) b = Not(a) z = Where(b, x, y)",
        "z = Mod<fmod=1>(x, y)",
        "a = Softplus(x) b = Selu(a) c = PRelu(x, y) d = HardSwish(c) z = Add(b, d)",
        'a = Gelu<approximate="tanh">(x) z = LeakyRelu<alpha=0.5>(a)',
        "a = Cast<to=6>(x) z = CastLike(y, a)",
        "z = Flatten<axis=-1>(x)",
        "a = Transpose<perm=[1, 2, 0]>(x) z = Transpose(a)",
        "a = Shape<start=1>(x) z = Expand(y, a)",
        "a, z = Split<axis=1, num_outputs=2>(x)",
        "z = Concat<axis=-2>(x, x)",
        "z = ArgMax<axis=1, select_last_index=1, keepdims=0>(x)",
        "z = ReduceLogSumExp<keepdims=0>(x)",
        "z = ReduceL2<noop_with_empty_axes=1>(x)",
        "z = Hardmax<axis=1>(x)",
        "a = Transpose(y) z = MatMul(a, x)",
        "z = LpNormalization<axis=1>(x)",
        'z = Einsum<equation="bij,ik->bkj">(x, y)',
    ],
)
def test_on_floats(nodes):
    check(nodes, x=X, y=Y)


def test_functions_that_are_exact_near_zero():
    x = np.float32([1e-10, -1e-6, 0.5, -0.9, 30, -0.0, np.inf])
    for name, function in (("Log1p", np.log1p), ("Expm1", np.expm1)):
        check(
            f"a = {name}(x) z = Div(a, e)",
            {"e": abs(function(x)).clip(1e-30, 1e30)},
            opset=defs.onnx_opset_version(),
            x=x,
        )


def test_integers_divide_as_in_c_and_python():
    expected = [np.array(each, "int32") for each in ([[-2, 2, -2], [2, -1, 0]], [[-2, -1, -1], [-2, -1, 0]])]
    check("q = Div(x, d) r = Mod(x, d)", {"d": np.int32(-3)}, outputs=["q", "r"], expected=expected, x=WHOLE)


@pytest.mark.parametrize("bounds", [(1, 100, 1), (-2, -1, 1), (-1, -(2**63), -1), (0, 2**63 - 1, 2), (3, 1, 1)])
def test_a_slice(bounds):
    named = dict(zip("set", map(ints, bounds), strict=True))
    check("z = Slice(x, s, e, a, t)", named | {"a": ints(-1)}, x=X)
    check("z = Slice(x, s, e, a, t)", {"a": ints(-1)}, symbolic=False, x=X, **named)


@pytest.mark.parametrize("shape", [(0, -1), (4, 0, 2), (-1,)])
def test_a_reshape(shape):
    check("z = Reshape(x, s)", {"s": ints(*shape)}, x=X)
    check("z = Reshape(x, s)", symbolic=False, x=X, s=ints(*shape))


def test_what_the_run_gives_in_the_place_of_a_constant():
    check("z = Expand(y, s)", symbolic=False, y=Y, s=ints(2, 1, 4))
    check("z = ReduceSum<keepdims=0>(x, a)", x=X, a=ints(-1, 0))
    check("z = Unsqueeze(y, a)", y=Y, a=ints(3, -4))
    check("z = Slice(x, s, e, a)", x=X, s=ints(1, -2), e=ints(3, 9), a=ints(-1, 1))
    check("z = Tile(y, s)", y=Y, s=ints(2, 3))
    check("z = CumSum<reverse=1, exclusive=1>(x, a)", x=X, a=np.int64(-2))
    check("z = Range(a, b, c)", a=np.float32(1), b=np.float32(-2), c=np.float32(-0.5))
    check("a, z = Split<axis=2>(x, s)", x=X, s=ints(1, 3))
    check("z = Gather<axis=1>(x, i)", x=X, i=ints(-1, 0).reshape(2, 1))


def test_a_scalar_has_an_axis_to_reduce():
    check("z = ReduceSum(x, a)", {"a": ints(-1)}, expected=np.float32(3), x=np.float32(3))


def test_attributes_of_older_opsets():
    nodes = "a = Unsqueeze<axes=[0]>(x) b = Squeeze<axes=[0]>(a) c = Clip<min=-0.5>(b) z = Slice<starts=[1], ends=[3], axes=[2]>(c)"
    check(nodes, opset=9, expected=np.maximum(X, np.float32(-0.5))[:, :, 1:3], x=X)
    rows = np.exp(X) / np.exp(X).sum((1, 2), keepdims=True)
    check("z = Softmax(x)", opset=11, expected=rows, x=X)


def test_layers():
    vectors = {name: abs(normal(3, seed=n)) for n, name in enumerate("sbmv")}
    check("z = BatchNormalization(x, s, b, m, v)", vectors, x=X)
    check("z, a, c = BatchNormalization<training_mode=1>(x, s, b, m, v)", vectors, x=X)
    check("z = InstanceNormalization(x, s, b)", vectors, x=X)
    check("z, m, d = LayerNormalization<axis=1>(x, s, b)", {"s": normal(3, 4), "b": normal(4)}, x=X)
    check(
        "z = Gemm<alpha=2.0, beta=0.5, transA=1, transB=1>(x, w, b)",
        {"w": normal(5, 3), "b": normal(5)},
        x=normal(3, 2),
    )


def test_an_operator_that_onnx_defines_by_others():
    check("z = Attention<is_causal=1>(x, x, x)", opset=23, symbolic=False, x=normal(2, 2, 3, 4))


def test_float16_is_rounded_only_at_the_end():
    x = np.array([0, -10], "float16")
    module = check("e = Exp(x) s = ReduceSum(e) z = Log(s)", expected=np.float16([4.54e-5]), tolerance=1e-6, x=x)
    assert module.astext().count("R.astype") == 2


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("z = Add(x, w)", "Add node `z`: nothing before it gives `w`"),
        ("z = Add(x)", "its input `b` is missing"),
        ("z = MatMul(x, x)", "do not fit a matrix product"),
        ("z = Softmax<axis=3>(x)", "axis 3 is out of range for rank 3"),
        ("z = Softmax<axis=1.5>(x)", "`axis` must be of the type INT"),
        ("z = Relu<alpha=1.0>(x)", "no attribute `alpha`"),
        ("z = Concat(x, x)", "`axis` is missing"),
        ("z, w = Relu(x)", "it has no output 2"),
        ("s = SequenceConstruct(x) z = Relu(s)", "cannot be a sequence"),
    ],
)
def test_a_wrong_node(nodes, message):
    error = refusal(model_of(nodes, {"x": X, "a": ints(0)}))
    assert message in error.message
    assert "z" in str(error).splitlines()[1]


def test_bfloat16(executor):
    x, w = normal(3, 40).astype("bfloat16"), normal(40, 5).astype("bfloat16")
    module = load(model_of("p = MatMul(x, w) s = Softmax(p) y = Cast<to=1>(s)", {"x": x}, {"w": w}))
    powers = np.exp(x.astype("float64") @ w.astype("float64"))
    expected = (powers / powers.sum(1, keepdims=True)).astype("bfloat16").astype("float32")
    np.testing.assert_allclose(batonvm.create_executor(module, executor)["main"](x), expected, rtol=1e-2)
