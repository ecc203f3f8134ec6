"""`relax.frontend.nn` and `relax.testing.nn`. NumPy gives the answers."""

import inspect

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.compat import relax, te
from batonvm.compat.relax.frontend import nn
from batonvm.compat.relax.frontend.nn import spec
from batonvm.compat.relax.frontend.nn.llm.kv_cache import TIRPagedKVCache
from batonvm.compat.relax.testing import nn as older
from batonvm.compat.script import tir as T
from batonvm.vm.values import Shape
from onnx_support import assert_same


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("float32")


def exported(method, debug=False, **args):
    """`method` as the `forward` of a model without parameters."""
    given = {name: spec.Tensor(x.shape, x.dtype) if isinstance(x, np.ndarray) else x for name, x in args.items()}
    return type("Model", (nn.Module,), {"forward": staticmethod(method)})().export_tvm({"forward": given}, debug)[0]


def line_of(function, offset):
    return inspect.getsourcelines(function)[1] + offset


# A decoder


class Block(nn.Module):
    def __init__(self, is_subroutine):
        self.define_subroutine = is_subroutine
        self.norm, self.qkv = nn.RMSNorm(8, -1, bias=False), nn.Linear(8, 24)
        self.keys, self.values = nn.KVCache(1, [2, 4]), nn.KVCache(0, [2, 4])

    def forward(self, x, total):
        query, key, value = nn.split(self.qkv(self.norm(x)).reshape(1, 6, 4), 3, axis=1)
        self.keys.append(key)
        self.values.append(value)
        seen = [nn.unsqueeze(each, 0) for each in (query, self.keys.view(total), self.values.view(total))]
        return x + nn.scaled_dot_product_attention(*seen).reshape(1, 8)


class Decoder(nn.Module):
    def __init__(self, has_subroutines=False):
        self.embedding = nn.Embedding("vocabulary", 8)
        self.blocks = nn.ModuleList([Block(has_subroutines) for _ in range(2)])
        self.head = nn.Linear(8, "vocabulary", bias=False)

    def step(self, token, total):
        x = self.embedding(token)
        for block in self.blocks:
            x = block(x, total)
        return nn.topk(self.head(x), ret_type="indices").reshape(1)


def decoder_spec(mode):
    return {"step": {"token": spec.Tensor([1], "int32"), "total": int, "$": {"param_mode": mode, "effect_mode": mode}}}


def decoder_weights():
    random = np.random.default_rng(1).standard_normal
    sizes = {
        name: [size if isinstance(size, int) else 50 for size in x.shape] for name, x in Decoder().named_parameters()
    }
    return {name: random(shape).astype("float32") for name, shape in sizes.items()}


def expected_tokens(weights, count):
    """Without a cache: all the tokens so far go through the model each time."""
    tokens = [3]
    for _ in range(count):
        x = weights["embedding.weight"][tokens]
        for block in ("blocks.0", "blocks.1"):
            normal = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[f"{block}.norm.weight"]
            mixed = normal @ weights[f"{block}.qkv.weight"].T + weights[f"{block}.qkv.bias"]
            query, key, value = mixed.reshape(-1, 3, 2, 4).transpose(1, 2, 0, 3)
            shares = np.tril(np.exp(query.astype("float64") @ key.mT / 2))
            x = x + (shares / shares.sum(-1, keepdims=True) @ value).transpose(1, 0, 2).reshape(-1, 8)
        tokens.append(int((weights["head.weight"] @ x[-1]).argmax()))
    assert len(set(tokens)) > 3
    return tokens


@pytest.mark.parametrize(
    ("executor", "mode", "has_subroutines"),
    [("debug", "packed", True), ("bytecode", "plain", False), ("vm", "plain", True)],
)
def test_a_decoder_generates_from_its_cache(executor, mode, has_subroutines):
    module, params = Decoder(has_subroutines).export_tvm(decoder_spec(mode))
    assert module["step"].attrs["num_input"] == (3 if mode == "packed" else 6)
    assert len(module.functions) == 2 + has_subroutines
    assert relax.analysis.well_formed(module)
    tvm.ir.assert_structural_equal(module, batonvm.parse(module.astext()))
    machine, weights = batonvm.create_executor(module, executor), decoder_weights()
    state, tokens, listed = machine["_initialize_effect"](), [3], tuple(weights[name] for name, _ in params)
    for total in range(1, 10):
        token, state = machine["step"](
            tokens[-1:], Shape([total]), *(state + listed if mode == "plain" else (state, listed))
        )
        tokens.append(token.item())
    assert tokens == expected_tokens(weights, 9)
    with pytest.raises(
        batonvm.ExecutionError, match=r"holds Tensor\[\(10, 2, 4\).*viewed as Shape\(\[4, 2, 4\]\)"
    ) as raised:
        machine["step"]([0], Shape([4]), *(state + listed if mode == "plain" else (state, listed)))
    assert raised.value.line == line_of(Block.forward, 4)


def test_jit_keeps_the_state_and_a_copy_of_the_weights():
    torch = pytest.importorskip("torch")
    model, weights = Decoder(), decoder_weights()
    with pytest.raises(ValueError, match=r"no data: embedding\.weight"):
        model.jit(decoder_spec("packed"))
    model.load_state_dict({name: torch.tensor(value, requires_grad=True) for name, value in weights.items()})
    step, tokens = model.jit(decoder_spec("packed"))["step"], [3]
    model.head.weight.data[...] = 0
    for total in range(1, 10):
        tokens.append(step(torch.tensor(tokens[-1:], dtype=torch.int32), total).item())
    assert tokens == expected_tokens(weights, 9)
    with pytest.raises(TypeError, match="`total` must be an integer"):
        step(torch.zeros(1, dtype=torch.int32), 1.0)


def cache_function(name):
    return tvm.get_global_func(f"vm.builtin.attention_kv_cache_{name}")


def test_a_cache_moves_its_rows_only_when_its_room_doubles():
    cache, places = cache_function("create")(np.zeros(0, "int32"), Shape([0]), 0), []
    for number in range(1000):
        cache_function("append")(cache, np.array([number], "int32"))
        places.append(cache.filled.base)
    assert len(set(map(id, places))) == 11
    cache_function("array_popn")([cache], 998)
    assert cache_function("view")(cache).numpy().tolist() == [0, 1]


def test_a_cache_wraps_around_its_window_and_refuses_what_does_not_fit():
    cache = cache_function("create")(np.array([0, 1, 2]), Shape([4]), -1)
    cache_function("window_override_with_sinks")(cache, np.array([3, 4, 5]), 4, 1)
    assert cache.filled.tolist() == [0, 4, 5, 3]
    for message, (name, *args) in {
        r"takes Tensor\[\(\?\), int64\], not Tensor\[\(1, 1\)": ("append", cache, np.array([[1]])),
        "expected a KV cache, but got None": ("view", None),
        "window must be an integer of at least 2": ("window_override", cache, np.array([1, 2]), 1),
        "from 0 to 4, not 5": ("array_popn", [cache], 5),
        "so 1 cannot replace them": ("update", cache, np.array([1])),
        "from 0 to 1, not 9": ("create", np.array([1]), Shape([9]), 9),
        r"takes \(cache, rows\)": ("append", cache),
    }.items():
        with pytest.raises(batonvm.ExecutionError, match=message):
            cache_function(name)(*args)
    assert cache.filled.tolist() == [0, 4, 5, 3]


# Operators


def test_operators_agree_with_numpy(executor):
    def forward(x, other, image):
        return (
            2 - x / x.shape[0],
            nn.where(x > 0, nn.sqrt(x), -x),
            x + other,
            nn.layer_norm(x, 4),
            nn.group_norm(image, 1, None, None),
            nn.conv2d(image, nn.ones([3, 2, 1, 1]), nn.arange(3), data_layout="NHWC"),
            nn.interpolate(image, scale_factor=(1, 0.5)),
            nn.get_timestep_embedding(nn.arange(2), 5, max_period=2),
        )

    def normal(x, axes):
        return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)

    x, other, image, angles = random(3, 4), random(1, 4), random(1, 2, 2, 2), np.float32([[0, 0], [1, 0.5]])
    open_rows = {"x": spec.Tensor(["n", 4], "float32"), "other": spec.Tensor(["m", 4], "float32")}
    results = batonvm.create_executor(exported(forward, **open_rows, image=image), executor)["forward"](x, other, image)
    expected = [
        2 - x / 3,
        np.where(x > 0, np.sqrt(abs(x)), -x),
        x + other,
        normal(x, 1),
        normal(image, (1, 2, 3)),
        image.sum(-1, keepdims=True) + np.float32([0, 1, 2]),
        image[..., :1],
        np.hstack([np.sin(angles), np.cos(angles), np.zeros((2, 1), "float32")]),
    ]
    assert_same(list(results), expected)


def test_sampling_keeps_to_both_limits(executor):
    def forward(prob, top_p, top_k, samples, rows):
        ordered, order = nn.topk(prob, 3)
        return (
            nn.sample_top_p_top_k_from_sorted_prob(ordered, order, top_p, top_k, samples, rows),
            nn.sample_top_p_top_k_from_sorted_prob(ordered, order, top_p, top_k, top_p),
            nn.renormalize_top_p_top_k_prob(prob, ordered, top_p, top_k),
            nn.multinomial_from_uniform(prob, top_p),
        )

    args = {
        "prob": np.float32([[0.2, 0.3, 0.5], [0.1, 0.6, 0.3], [0.25, 0.35, 0.4]]),
        "top_p": np.float32([[0.6], [0.95], [2]]),
        "top_k": np.int32([[3], [1], [9]]),
        "samples": np.float32([[0.6], [0.7], [1], [0.99], [0.8]]),
        "rows": np.int64([[0], [0], [0], [1], [2]]),
    }
    results = batonvm.create_executor(exported(forward, **args), executor)["forward"](*args.values())
    assert [results[at].ravel().tolist() for at in (0, 1, 3)] == [[2, 1, 1, 1, 0], [2, 1, 0], [2, 2, 2]]
    assert_same(results[2], np.float32([[0, 0.375, 0.625], [0, 1, 0], [0.25, 0.35, 0.4]]))


def test_a_model_calls_kernels_and_python(executor, capsys):
    @T.prim_func
    def shift(x: T.Buffer((2,), "float32"), y: T.Buffer((2,), "float32"), by: T.int64):
        for i in range(2):
            y[i] = x[i] + T.Cast("float32", by)

    def forward(pair, by):
        x = nn.tensor_ir_op(shift, "shift", [nn.tensor_ir_op(shift, "shift", [pair[0], by], pair[1]), by], pair[1])
        x = nn.tensor_expr_op(lambda x: te.compute(x.shape, lambda i: x[1 - i]), "reverse", [x])
        nn.print_(x)
        return nn.extern("test_nn.scale", [x, 10], x)

    tvm.register_func("test_nn.scale", lambda x, factor, out: out.copyfrom(x.numpy() * factor), override=True)
    module = exported(forward, debug=True, pair=[spec.Tensor([2], "float32")] * 2, by=int)
    result, state = batonvm.create_executor(module, executor)["forward"](([1, 2], [0, 0]), Shape([3]), None)
    assert (result.tolist(), state) == ([80, 70], (None,))
    assert (
        capsys.readouterr().out == f"{__file__}:{line_of(forward, 3)}: shape = (2,), dtype = float32, data =\n[8. 7.]\n"
    )


def test_layers_of_diffusion_models_agree_with_pytorch():
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional

    class Model(nn.Module):
        def __init__(self):
            self.up, self.volume = nn.ConvTranspose1D(4, 6, 3, 2, groups=2), nn.Conv3D(4, 2, [2, 1, 1], groups=2)
            self.attention = nn.Attention(3, heads=2, dim_head=2)

        def forward(self, x):
            return self.up(x), self.volume(x.reshape(1, 4, 3, 1, 1)), self.attention(x)

    model, x = Model(), torch.randn(1, 4, 3)
    module, params = model.export_tvm({"forward": spec.MethodSpec.from_torch([x], model.forward)})
    weights = [torch.randn(param.shape) for _, param in params]
    heads = [(x @ weight.T).view(1, 4, 2, 2).transpose(1, 2) for weight in weights[4:7]]
    expected = [
        functional.conv_transpose1d(x, *weights[:2], stride=2, groups=2),
        functional.conv3d(x.view(1, 4, 3, 1, 1), *weights[2:4], groups=2),
        functional.linear(functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2), *weights[7:]),
    ]
    results = batonvm.create_executor(module, "debug")["forward"](x, *weights)
    assert_same(list(results), [each.numpy() for each in expected])


# The tree of modules


def test_a_mutator_replaces_nodes_by_their_paths():
    class Narrowing(nn.Mutator):
        def visit_param(self, name, node):
            return nn.Parameter(node.shape, "int8") if name.startswith("layers.first.1.") else node

    model = nn.Module()
    model.layers = nn.ModuleDict({"first": nn.ModuleList([nn.ReLU(), nn.Linear(1, 1, bias=False)])})
    model.extra = nn.ParameterDict({"scale": nn.Parameter([1], "float8")})
    model.wide = nn.Linear(1, 1, out_dtype="float64")
    model.to("float16")
    assert {name: param.dtype for name, param in Narrowing().visit("", model).named_parameters()} == {
        "layers.first.1.weight": "int8",
        "extra.scale": "float16",
        "wide.weight": "float16",
        "wide.bias": "float64",
    }


def test_a_state_is_loaded_whole_or_not_at_all():
    layer, weight = nn.Linear(1, 2), random(2, 1)
    with pytest.raises(KeyError, match=r"lacks.*bias"):
        layer.load_state_dict({"weight": weight})
    with pytest.raises(ValueError, match=r"`bias` is a Tensor\(\[2\], .*its data is a Tensor\(\[3\]"):
        layer.load_state_dict({"weight": weight, "bias": random(3)})
    assert layer.weight.data is None
    assert layer.load_state_dict({"weight": weight, "other": weight}, strict=False) == (["bias"], ["other"])
    assert_same(layer.weight.data.numpy(), weight)


HIDDEN = nn.Linear(2, 2), nn.KVCache(1, [])


@pytest.mark.parametrize(
    ("message", "forward"),
    [
        ("matmul", lambda x: nn.matmul(x, nn.ones([3, 3]))),
        ("parameter that was made at .* is not passed", lambda x: HIDDEN[0](x)),
        ("KVCache is not passed", lambda x: HIDDEN[1].append(x)),
        ("Python cannot test", lambda x: x if x > 0 else -x),
        ("only with `debug=True`", lambda x: nn.print_(x)),
        ("`ccl_allreduce` is not supported", lambda x: nn.ccl_allreduce(x)),
        ("`SourceModule` is not supported", lambda x: nn.SourceModule({}, "", "cpp")),
        ("no paged KV cache", lambda x: TIRPagedKVCache()),
    ],
)
def test_an_error_has_the_line_of_the_model(message, forward):
    with pytest.raises(batonvm.CompileError, match=message) as raised:
        exported(forward, x=random(2))
    assert raised.value.line == forward.__code__.co_firstlineno
    assert relax.BlockBuilder.current() is None


def test_a_wrong_spec_is_refused():
    for message, given in {
        "no method `forwards`": {"forwards": {}},
        "lacks the argument `x`": {"forward": {"y": int}},
        "does not describe the argument `x_1`": {"forward": {"x": (int, float)}},
        "no mode `flat`": {"forward": {"x": int, "$": {"param_mode": "flat"}}},
        "must give tensors": {"forward": {"x": int}},
    }.items():
        with pytest.raises(batonvm.CompileError, match=message):
            nn.Identity().export_tvm(given)


def test_the_older_modules_build_on_a_block_builder():
    builder = relax.BlockBuilder()
    with builder.function("main"):
        layers, x = older.Sequential(older.Linear(2, 2), older.ReLU(), older.LogSoftmax()), older.Placeholder((1, 2))
        layers.modules[0].define_subroutine = True
        builder.emit_func_output(older.emit_checkpoint_sequential(layers.modules, 2, x), [x, *layers.parameters()])
    weight, bias = older.init_params(builder.get())
    result = batonvm.create_executor(builder.get(), "debug")["main"]([[1, 2]], weight.numpy(), bias.numpy())
    assert_same(result, np.log(np.float32([[0.5, 0.5]])))
