"""ONNX Runtime's fused operators, against formulas. Where ONNX Runtime is installed, it is held to those too."""

import importlib.util
import math

import batonvm
import numpy as np
import pytest
from onnx import helper
from onnx_support import assert_runs, assert_same, check_reading, load, model_of, normal, refusal

X, SKIP, GAMMA, BETA, BIAS = normal(2, 3, 8), normal(2, 3, 8, seed=1), *normal(3, 8)
ANGLES = normal(12, 8)
CACHES = {"c": np.cos(ANGLES), "s": np.sin(ANGLES)}


def i32(values):
    return np.array(values, "int32")


def agrees(node, expected, constants=None, *, compiles=False, on_their_cpu=True, opset=14, **inputs):
    """With sizes declared and not. `compiles` adds the other executors and the export."""
    expected = [each.astype("float32") if each.dtype.kind == "f" else each for each in expected]
    if on_their_cpu and importlib.util.find_spec("onnxruntime"):
        assert_same(by_onnx_runtime(model_of(node, inputs, constants, opset), inputs), expected)
    expected = expected[0] if len(expected) == 1 else expected
    check_reading(node, constants, opset=opset, expected=expected, **inputs)
    if compiles:
        assert_runs(model_of(node, inputs, constants, opset, symbolic=False), inputs, expected)


def by_onnx_runtime(model, inputs):
    model.ir_version = 8
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return importlib.import_module("onnxruntime").InferenceSession(model.SerializeToString()).run(None, inputs)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


def fast_gelu(x):
    return x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rms(x, epsilon=1e-12, axis=-1):
    return x / np.sqrt((x * x).mean(axis, keepdims=True) + epsilon)


def standard(x, epsilon=1e-12, axis=-1):
    return rms(x - x.mean(axis, keepdims=True), epsilon, axis)


def heads(x, count):
    return x.reshape(*x.shape[:2], count, -1).swapaxes(1, 2)


def merged(x):
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


def attention(q, k, v, bias=0, scale=None, softcap=0, sinks=None):
    k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q.astype("float64") @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    powers = np.exp((np.tanh(scores / softcap) * softcap if softcap else scores) + bias)
    return merged(powers / (powers.sum(3, keepdims=True) + (0 if sinks is None else np.exp(sinks)[:, None, None])) @ v)


def hiding(is_seen):
    return np.where(is_seen, 0, -np.inf)


def rotary(x, places, interleaved=0):
    """As a product of complex numbers."""
    real, imaginary = np.arange(16).reshape(8, 2).T if interleaved else np.arange(16).reshape(2, 8)
    turned, result = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * ANGLES)[places][:, None], x.copy()
    result[..., real], result[..., imaginary] = turned.real, turned.imag
    return result


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("Gelu(x)", gelu(X)),
        ("BiasGelu(x, b)", gelu(X + BIAS)),
        ("FastGelu(x)", fast_gelu(X)),
        ("FastGelu(x, b)", fast_gelu(X + BIAS)),
        ("QuickGelu(x)", X * sigmoid(1.702 * X)),
        ("QuickGelu<alpha=1.0>(x)", X * sigmoid(X)),
        ("FusedMatMul<alpha=0.5, transB=1>(x, x)", X @ X.swapaxes(1, 2) / 2),
        ("FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, x)", X.transpose(1, 2, 0) @ X.swapaxes(0, 1)),
    ],
)
def test_activations_and_products(call, expected):
    agrees(f"y = com.microsoft.{call}", [expected], {"b": BIAS}, x=X)


def test_products_with_an_activation():
    a, w, image, taps = X[0], normal(4, 8), normal(1, 8, 5), normal(8, 8, 1)
    node = 'y = com.microsoft.FusedGemm<transB=1, activation="LeakyRelu", activation_alpha=0.25>(a, w)'
    agrees(node, [np.maximum(a @ w.T, a @ w.T / 4)], {"w": w}, a=a)
    convolved = taps[:, :, 0] @ image + BIAS[:, None]
    node = 'y = com.microsoft.FusedConv<activation="Clip", activation_params=[0.0, 2.0], strides=[1]>(x, w, b, x)'
    agrees(node, [np.clip(convolved + image, 0, 2)], {"w": taps, "b": BIAS}, x=image)
    constants = {"w": taps.swapaxes(1, 2), "b": BIAS}
    node = "y = com.microsoft.NhwcConv(x, w, b)"
    agrees(node, [convolved.swapaxes(1, 2)], constants, on_their_cpu=False, x=image.swapaxes(1, 2))


def test_the_operators_of_diffusion_models():
    image, shifted, constants = normal(2, 3, 2, 8), X + BIAS, {"g": GAMMA, "b": BIAS, "w": normal(8, 4)}

    def grouped(x):
        return standard(x.reshape(2, 3, 2, 2, 4), 1e-5, (1, 2, 4)).reshape(x.shape) * GAMMA + BIAS

    def has(node, *expected, **inputs):
        agrees(node, expected, constants, on_their_cpu=False, **inputs)

    has("y = com.microsoft.BiasSplitGelu(x, b)", shifted[..., :4] * gelu(shifted[..., 4:]), x=X)
    has("y = com.microsoft.BiasAdd(x, b, s)", shifted + SKIP, x=X, s=SKIP)
    has("y = com.microsoft.GemmFastGelu(x, w)", fast_gelu(X @ constants["w"]), x=X)
    normed, total = grouped(image), image + BIAS + X[:, :1, None]
    has("y = com.microsoft.GroupNorm<groups=2, activation=1>(x, g, b)", normed * sigmoid(normed), x=image)
    node = "y = com.microsoft.GroupNorm<groups=2, activation=0, channels_last=0>(x, g, b)"
    has(node, normed.transpose(0, 3, 1, 2), x=image.transpose(0, 3, 1, 2))
    node = "y, t = com.microsoft.SkipGroupNorm<groups=2, activation=0>(x, g, b, s, b)"
    has(node, grouped(total), total, x=image, s=X[:, 0])


def test_layer_norms():
    constants, total = {"g": GAMMA, "e": BETA, "b": BIAS}, X + SKIP + BIAS
    node = 'y, "", "", t = com.microsoft.SkipLayerNormalization(x, s, g, e, b)'
    agrees(node, [standard(total) * GAMMA + BETA, total], constants, x=X, s=SKIP)
    node = "y = com.microsoft.SkipLayerNormalization<epsilon=0.5>(x, s, g)"
    agrees(node, [standard(X + SKIP[0], 0.5) * GAMMA], constants, x=X, s=SKIP[0])
    node = 'y, "", "", t = com.microsoft.SkipSimplifiedLayerNormalization(x, s, g, b)'
    agrees(node, [rms(total) * GAMMA, total], constants, x=X, s=SKIP)
    node = "y, r = SimplifiedLayerNormalization<epsilon=0.5>(x, g)"
    agrees(node, [rms(X, 0.5) * GAMMA, (rms(X, 0.5) / X)[..., :1]], constants, x=X)
    agrees("y = LayerNormalization(x, g, e)", [standard(X, 1e-5) * GAMMA + BETA], constants, x=X)


def test_halves_are_computed_as_singles():
    x, g = (X * 1000).astype("float16"), GAMMA.astype("float16")
    expected = (rms(x.astype("float64") * 2) * g).astype("float16")
    node = "y = com.microsoft.SkipSimplifiedLayerNormalization(x, x, g)"
    check_reading(node, {"g": g}, expected=expected, tolerance=2e-3, x=x)


def test_embeddings():
    tables = {"w": normal(9, 8), "p": normal(5, 8), "t": normal(2, 8), "g": GAMMA, "b": BETA}
    ids, kinds, mask = i32([[8, 0, 3], [1, 1, 2]]), i32([[0, 1, 1], [0, 0, 1]]), i32([[1, 1, 1], [1, 0, 0]])
    total = tables["w"][ids] + tables["p"][:3] + tables["t"][kinds]
    node = "y, n, s = com.microsoft.EmbedLayerNormalization(i, k, w, p, t, g, b, m)"
    agrees(node, [standard(total) * GAMMA + BETA, i32([3, 1]), total], tables, i=ids, k=kinds, m=mask)
    total = tables["w"][ids] + tables["p"][[4, 2, 0]]
    node = "y, n = com.microsoft.EmbedLayerNormalization(i, , w, p, , g, b, , at)"
    agrees(node, [standard(total) * GAMMA + BETA, i32([0, 0])], tables, i=ids, at=i32([[4, 2, 0]]))


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embeddings(interleaved):
    x, places = normal(2, 3, 32), np.array([[3, 0, 11], [1, 2, 3]])

    def node(more=""):
        return f"y = com.microsoft.RotaryEmbedding<interleaved={interleaved}{more}>(x, at, c, s)"

    agrees(node(), [merged(rotary(heads(x, 2), places, interleaved))], CACHES, x=x, at=places)
    agrees(node(), [rotary(heads(x, 2), np.array([[4, 5, 6]]), interleaved)], CACHES, x=heads(x, 2), at=np.array([4]))
    expected = merged(rotary(heads(x, 1), places, interleaved))
    agrees(node(", num_heads=1, rotary_embedding_dim=16"), [expected], CACHES, x=x, at=places)


SEEN = np.array([[1, 1, 1], [0, 1, 0]])


@pytest.mark.parametrize(
    ("mask", "is_seen"),
    [
        (i32([3, 2]), np.array([[1, 1, 1], [1, 1, 0]])[:, None, None]),
        (i32([3, 2, 0, 1]), SEEN[:, None, None]),
        (i32(SEEN), SEEN[:, None, None]),
        (i32([np.eye(3), np.tri(3)]), np.array([np.eye(3), np.tri(3)])[:, None]),
    ],
)
def test_attention_with_each_kind_of_mask(mask, is_seen):
    constants = {"w": normal(8, 14) / 3, "b": normal(14)}
    q, k, v = (heads(each, 2) for each in np.split(X @ constants["w"] + constants["b"], [4, 8], 2))
    node = "y = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[4, 4, 6]>(x, w, b, m)"
    agrees(node, [attention(q, k, v, hiding(is_seen))], constants, compiles=mask.shape == (2,), x=X, m=mask)


def test_attention_with_a_past():
    constants, past = {"w": normal(8, 24) / 3, "b": normal(24)}, normal(2, 2, 2, 4, 4)
    q, *new = (heads(each, 2) for each in np.split(X @ constants["w"] + constants["b"], 3, 2))
    present = np.concatenate([past, new], 3)
    node = "y, n = com.microsoft.Attention<num_heads=2, unidirectional=1, scale=0.3>(x, w, b, , p)"
    agrees(node, [attention(q, *present, hiding(np.tri(3, 7, 4)), 0.3), present], constants, x=X, p=past)


def test_multi_head_attention():
    bias, (k, v), (past_k, past_v), added = normal(3, 8), normal(2, 2, 3, 8), normal(2, 2, 2, 4, 4), normal(1, 2, 3, 7)
    call, constants = "com.microsoft.MultiHeadAttention", {"b": bias.ravel()}
    q, *new = (heads(x + b, 2) for x, b in zip((X, k, v), bias, strict=True))
    present, mask = np.concatenate([[past_k, past_v], new], 3), i32(np.tri(2, 7, 4))
    expected = attention(q, *present, added + hiding(np.tri(3, 7, 4) * mask[:, None, None]))
    node = f"y, pk, pv = {call}<num_heads=2, unidirectional=1>(q, k, v, b, m, a, ok, ov)"
    agrees(node, [expected, *present], constants, q=X, k=k, v=v, m=mask, a=added, ok=past_k, ov=past_v)
    agrees(f"y = {call}<num_heads=2>(q, k, v, b)", [attention(q, past_k, past_v)], constants, q=X, k=past_k, v=past_v)
    expected = attention(heads(X, 2), past_k, past_v, hiding(np.tri(4)[[0, 1, 3]]))
    agrees(f"y = {call}<num_heads=2, unidirectional=1>(q, k, v)", [expected], q=X, k=merged(past_k), v=merged(past_v))
    packed, expected = np.stack([x.reshape(2, 3, 2, 4) for x in (X, k, v)], 3), [attention(q, *new)]
    agrees(f"y = {call}<num_heads=2>(q, , , b)", expected, constants, on_their_cpu=False, q=packed)
    agrees(f"y = {call}<num_heads=2>(q, k, , b)", expected, constants, on_their_cpu=False, q=X, k=packed[:, :, :, 1:])


def grouped_case(new, room, starts, options, packed=False, sinks=None):
    """The node, what it should give, its constants and its inputs. Four heads share two."""
    starts, x, past = np.array(starts), normal(2, new, 128), normal(2, 2, 2, room, 16)
    q, k, v = np.split(heads(x, 8), [4, 6], 1)
    places, total = starts[:, None] + np.arange(new), starts.max() + new
    if options.get("do_rotary"):
        q, k = (rotary(each, places, options.get("rotary_interleaved")) for each in (q, k))
    present = np.zeros((2, 2, 2, max(total, room), 16))
    for item, start in enumerate(starts):
        present[:, item, :, : start + new] = np.concatenate([past[:, item, :, :start], [k[item], v[item]]], 2)
    ages = places[:, None, :, None] - np.arange(present.shape[3])
    mask = hiding((ages >= 0) & (ages < options.get("local_window_size", np.inf)))
    y = attention(q, *present, mask, options.get("scale"), options.get("softcap"), sinks)
    inputs = {"q": x} if packed else dict(zip("qkv", np.split(x, [64, 96], 2), strict=True))
    inputs |= {"ok": past[0], "ov": past[1], "n": i32(starts + new - 1), "t": i32(total)}
    attributes = "".join(f", {name}={value}" for name, value in options.items())
    names = f"q, {', ' if packed else 'k, v'}, ok, ov, n, t" + ", c, s" * ("do_rotary" in options)
    names += ", , , , , h" * (sinks is not None)
    node = f"y, pk, pv = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{attributes}>({names})"
    return node, [y, *present], CACHES | {"h": normal(4)}, inputs


@pytest.mark.parametrize(
    "case",
    [
        (3, 0, [0, 0], {}),
        (3, 6, [0, 0], {"local_window_size": 2}),
        (1, 4, [4, 4], {"scale": 0.25}, True),
        (1, 4, [4, 2], {"do_rotary": 1, "rotary_interleaved": 1}),
        (1, 9, [3, 5], {"local_window_size": 3, "softcap": 1.5}),
        (1, 4, [4, 4], {}, False, normal(4)),
    ],
)
def test_group_query_attention(case):
    node, expected, constants, inputs = grouped_case(*case)
    agrees(node, expected, constants, **inputs)


def test_a_padded_prompt_with_positions_and_a_bias_in_a_larger_cache():
    x, room, added, (lengths, total) = normal(2, 3, 48), normal(2, 1, 5, 16), normal(1, 1, 3, 3), (i32([2, 1]), i32(3))
    q, k, v = np.split(heads(x, 3), 3, 1)
    q, k = (rotary(each, np.array([[4, 5, 6]])) for each in (q, k))
    expected = attention(q, k, v, added + hiding(np.tri(3) * (np.arange(3) <= lengths[:, None, None, None])))
    call = "com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1, do_rotary=1>(x, , , o, o, n, t, c, s, p, a)"
    present, places = np.pad([k, v], [(0, 0)] * 3 + [(0, 2), (0, 0)]), np.array([[4, 5, 6], [0, 0, 0]])
    agrees(f"y, k, v = {call}", [expected, *present], CACHES, x=x, o=room, n=lengths, t=total, p=places, a=added)


def test_one_compilation_serves_a_cache_that_grows_and_one_with_gaps():
    cases = [grouped_case(*each, {"do_rotary": 1}) for each in [(3, 0, [0, 0]), (2, 3, [3, 3]), (1, 8, [2, 5])]]
    node, _, constants, inputs = cases[0]
    model = model_of(node, inputs, constants)
    for value in model.graph.input[:5]:
        value.type.tensor_type.shape.dim[-2].dim_param = "positions"
    main = batonvm.compile(load(model))["main"]
    for _, expected, _, inputs in cases:
        assert_same(main(**inputs), [each.astype("float32") for each in expected])
    with pytest.raises(batonvm.ExecutionError, match="1 of `seqlens_k` do not fit"):
        main(**inputs | {"n": i32([2, 6])})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("Attention<num_heads=2, do_rotary=1>(x, w)", "`do_rotary` is not supported"),
        ("Attention(x, w)", "its attribute `num_heads` is missing"),
        ("Attention<num_heads=3>(x, w)", "a width of 8 does not divide among 3 heads"),
        ("MultiHeadAttention<num_heads=2>(x, x, x, , , , , , , x)", "`cache_indirection` is not supported"),
        ("GroupQueryAttention<num_heads=2, kv_num_heads=2, kv_cache_bit_width=4>(x)", "`kv_cache_bit_width` is not"),
        ("QuickGelu<alpha=1>(x)", "its attribute `alpha` must be of the type FLOAT"),
        ('FusedGemm<activation="Selu">(w, v)', "the activation `Selu` is not supported"),
        ("BeamSearch(x)", "the operator BeamSearch of the domain com.microsoft"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(call, message):
    model = model_of(f"y = com.microsoft.{call}", {"x": X}, {"w": normal(8, 24), "v": normal(24, 2)})
    assert message in str(refusal(model))
