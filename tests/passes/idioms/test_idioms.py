"""A formula that is spelled out gets its own kernel, in both languages, and keeps its values and its faults."""

import math

import batonvm
import numpy as np
import pytest
from batonvm.ir.expr import Apply, If
from batonvm.passes.idioms import find_idioms, table
from support import ROOT, after, failure, function, line_of, nodes, script

ROOT_2, TANH_SCALE = math.sqrt(2), math.sqrt(2 / math.pi)
MEAN = "mean({}, axis=[-1], keepdims=True)"
CENTRED = f"(%x - {MEAN.format('%x')})"


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def operators(text):
    return [apply.operator.relax_name for apply in nodes(after("find_idioms", text), Apply)]


def assert_agree(text, *calls):
    module = batonvm.parse(text)
    reference, *compiled = [batonvm.create_executor(module, kind)["main"] for kind in ("debug", "bytecode", "vm")]
    for args in calls:
        for main in compiled:
            np.testing.assert_allclose(main(*args), reference(*args), rtol=1e-4, atol=1e-5)


def relay(body, size="3", dtype="float32"):
    return f"def @main(%x: Tensor[({size}, 16), {dtype}]) {{ {body} }}"


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("nn.gelu", f"%x * (1f + erf(%x / {ROOT_2}f)) * 0.5f"),
        ("nn.gelu", f"%x * (0.5f + erf(%x * {1 / ROOT_2}f) * 0.5f)"),
        ("nn.gelu", "let %half = 0.5f; %half * %x * (erf(%x / sqrt(2f)) + 1f)"),
        ("nn.gelu_tanh", f"0.5f * %x * (1f + tanh({TANH_SCALE}f * (%x + 0.044715f * power(%x, 3f))))"),
        ("nn.gelu_tanh", f"%x * 0.5f * (1f + tanh(%x * {TANH_SCALE}f * (1f + 0.044715f * %x * %x)))"),
        ("vm.rms_norm", f"%x * rsqrt({MEAN.format('power(%x, 2f)')} + 1e-6f)"),
        ("vm.rms_norm", f"%x * (1f / sqrt({MEAN.format('%x * %x')}))"),
        ("vm.layer_norm", f"%0 = {CENTRED}; %0 / sqrt({MEAN.format('%0 * %0')} + 1e-5f)"),
        ("vm.layer_norm", f"{CENTRED} / sqrt(1e-5f + {MEAN.format(f'power({CENTRED}, 2f)')})"),
    ],
)
def test_a_formula_in_relay(name, body):
    text = relay(body, size="?")
    assert set(operators(text)) - {"sqrt", "multiply"} == {name}
    extremes = normal(4, 16) * np.float32([[1e25], [1e-30], [0], [np.inf]])
    extremes[2, 0] = 3e38
    with np.errstate(all="ignore"):
        assert_agree(text, [normal(3, 16)], [extremes], [normal(0, 16)])


@pytest.mark.parametrize(
    "body",
    [
        f"%x * (1f + erf(%x / {ROOT_2}f)) * 0.5001f",
        f"%x * (1f + erf(-%x / {ROOT_2}f)) * 0.5f",
        f"%x * (1f + erf(%x / {ROOT_2}f)) * reshape(0.5f, newshape=[1, 1, 1])",
        "%x * rsqrt(mean(%x * %x, axis=[0], keepdims=True))",
        f"%0 = {MEAN.format('%x * %x')}; %x * rsqrt(%0) + %0",
    ],
)
def test_what_is_only_like_a_formula_stays(body):
    assert not [name for name in operators(relay(body)) if name.startswith(("vm.", "nn."))]


def test_a_norm_of_float16_overflows_as_its_formula_does():
    text = relay(f"%x * rsqrt({MEAN.format('%x * %x')})", dtype="float16")
    x = np.full((3, 16), [[2], [300], [-1000]], "float16")
    assert operators(text) == ["vm.rms_norm"]
    assert batonvm.compile(batonvm.parse(text))["main"](x)[:, 0].tolist() == [1, 0, 0]


def test_a_formula_in_a_dataflow_block():
    text = script("""
        def main(x: R.Tensor(("n", 16), "float32"), w: R.Tensor((16,), "float32")):
            with R.dataflow():
                y = x * R.rsqrt(R.mean(R.square(x), axis=[-1], keepdims=True) + R.const(1e-6, "float32")) * w
                R.output(y)
            return y""")
    assert operators(text) == ["vm.rms_norm", "multiply"]
    assert_agree(text, [normal(3, 16), normal(16)])


def test_an_annotation_within_a_formula_is_still_checked(executor):
    text = script("""
        def main(x: R.Tensor(("n", 16), "float32")):
            squares: R.Tensor((2, 16), "float32") = R.square(x)
            return x * R.rsqrt(R.mean(squares, axis=[-1], keepdims=True))""")
    assert "`squares`" in failure(batonvm.create_executor(batonvm.parse(text), executor)["main"], normal(3, 16)).message


def batches(length):
    return ", ".join(f"%{name}: Tensor[(6, {length}, 32), float32]" for name in "qkv")


RANK_3 = f"""def @main({batches("?")}) {{
  nn.batch_matmul(nn.softmax(nn.batch_matmul(%q, %k, transpose_b=True) * 0.2f), %v, transpose_b=False)
}}"""
RESHAPED = f"""def @main({batches(20)}, %mask: Tensor[(2, 1, 1, 20), float32]) {{
  %0 = reshape(nn.batch_matmul(%q, %k, transpose_b=True), newshape=[2, 3, 20, 20]) / 5f + %mask;
  %1 = reshape(nn.dropout(nn.softmax(%0)).0, newshape=[-1, 20, 20]);
  nn.batch_matmul(%1, transpose(%v, axes=[0, 2, 1]), transpose_b=True)
}}"""


def test_attention_as_relay_writes_it():
    qkv = [normal(6, 20, 32, seed=seed) for seed in range(3)]
    assert "vm.attention" in operators(RANK_3)
    assert_agree(RANK_3, qkv, [qkv[0][:, :3], qkv[1][:, :2], qkv[2][:, :2]])
    assert set(operators(RESHAPED)) == {"relay.reshape", "vm.attention"}
    assert_agree(RESHAPED, [*qkv, normal(2, 1, 1, 20)])


def attention(mask, between=""):
    shape = 'R.Tensor(("b", "n", 2, 32), "float32")'
    return script(f"""
        def main(q: {shape}, k: {shape}, v: {shape}, mask: R.Tensor({mask}, "float32")):
            products = R.matmul(R.permute_dims(q, [0, 2, 1, 3]), R.permute_dims(k, [0, 2, 3, 1]) * R.const(0.2, "float32"))
            scores = products + mask
            {between}
            mixed = R.matmul(R.nn.softmax(scores, axis=-1), R.permute_dims(v, [0, 2, 1, 3]))
            return R.permute_dims(mixed, [0, 2, 1, 3])""")


def test_attention_absorbs_its_transpositions():
    text = attention('("b", 1, 1, "n")')
    assert (operators(text), nodes(after("find_idioms", text), If)) == (["multiply", "vm.attention"], [])
    assert_agree(text, [*[normal(2, 40, 2, 32, seed=seed) for seed in range(3)], normal(2, 1, 1, 40)])


def test_sizes_that_may_differ_keep_their_meaning_and_their_faults(executor):
    text, qkv = attention('("c", 1, 1, "m")'), [normal(1, 5, 2, 32, seed=seed) for seed in range(3)]
    assert "vm.attention" in operators(text)
    reference, main = (batonvm.create_executor(batonvm.parse(text), kind)["main"] for kind in ("debug", executor))
    for mask in (normal(1, 1, 1, 5), normal(3, 1, 1, 5)):
        np.testing.assert_allclose(main(*qkv, mask), reference(*qkv, mask), rtol=1e-4, atol=1e-5)
    error = failure(main, *qkv, normal(1, 1, 1, 4))
    assert "products + mask" in text.split("\n")[error.line - 1]
    assert error.message == failure(reference, *qkv, normal(1, 1, 1, 4)).message


@pytest.mark.parametrize(
    ("length", "culprit"), [(4, "products + mask"), (1, "R.reshape(mask"), (5, None)], ids=["both", "later", "neither"]
)
def test_faults_keep_their_order(length, culprit, executor):
    text = attention('("c", 1, 1, "m")', between="other = R.reshape(mask, (5,))")
    assert "vm.attention" in operators(text)
    args = [*[normal(1, 5, 2, 32, seed=seed) for seed in range(3)], normal(1, 1, 1, length)]
    if culprit:
        assert failure(function(text, executor), *args).line == line_of(text, culprit)
    else:
        np.testing.assert_allclose(function(text, executor)(*args), function(text, "debug")(*args), atol=1e-5)


def test_a_formula_across_dataflow_blocks():
    text = script("""
        def main(q: R.Tensor(("b", 2, "n", 8), "float32"), mask: R.Tensor(("c", 1, 1, "m"), "float32")):
            with R.dataflow():
                k = R.tanh(q)
                turned = R.permute_dims(k, [0, 1, 3, 2])
                R.output(turned)
            _ = R.astype(q, "int8")
            with R.dataflow():
                scores = R.matmul(q, turned) / R.const(2, "float32") * R.const(0.25, "float32")
                y = R.matmul(R.nn.softmax(scores + mask), q)
                R.output(y)
            return y""")
    assert "vm.attention" in operators(text)
    assert_agree(text, [normal(1, 2, 5, 8), normal(1, 1, 1, 5)], [normal(1, 2, 5, 8), normal(2, 1, 1, 1)])


def test_a_new_idiom_is_one_row(monkeypatch):
    """The row that docs/extending.md shows."""
    row = next(line for line in (ROOT / "docs/extending.md").read_text().splitlines() if line.startswith("Rule("))
    monkeypatch.setattr(find_idioms, "IDIOMS", [*table.IDIOMS, *eval(row, vars(table))])
    text = relay("sigmoid(%x) * %x")
    assert operators(text) == ["nn.silu"]
    assert_agree(text, [normal(3, 16)])


def test_a_cast_within_a_formula_is_checked_whatever_its_annotation(executor):
    text = script("""
        def main(x: R.Tensor(("n", 16), "float32")):
            squares: R.Tensor(ndim=2, dtype="float32") = R.match_cast(R.square(x), R.Tensor((2, 16), "float32"))
            return x * R.rsqrt(R.mean(squares, axis=[-1], keepdims=True))""")
    assert failure(batonvm.create_executor(batonvm.parse(text), executor)["main"], normal(3, 16)).line == 5


def test_a_check_does_not_move_past_the_call_of_a_closure():
    call = 'other = R.invoke_pure_closure(f, (q,), sinfo_args=R.Tensor(ndim=4, dtype="float32"))'
    text = attention('("c", 1, 1, "m")', between=call).replace("def main(", "def main(f: R.Object, ")
    assert "vm.attention" in operators(text)
    args = "no function", *[normal(1, 5, 2, 32)] * 3
    lines = [failure(function(text), *args, normal(1, 1, 1, length)).line for length in (4, 5)]
    assert lines == [line_of(text, "products + mask"), line_of(text, "invoke_pure_closure")]


@pytest.mark.parametrize(
    ("repeated", "is_absorbed"),
    [
        ("R.repeat({}, 3, axis=1)", True),
        ("R.reshape(R.broadcast_to(R.expand_dims({}, 2), (1, 2, 3, n, 16)), (1, 6, n, 16))", True),
        ("R.reshape(R.broadcast_to(R.expand_dims({}, 1), (1, 3, 2, n, 16)), (1, 6, n, 16))", False),
    ],
    ids=["repeat", "broadcast", "in another order"],
)
def test_heads_that_queries_share_are_not_copied(repeated, is_absorbed):
    few = 'R.Tensor((1, 2, "n", 16), "float32")'
    text = script(f"""
        def main(q: R.Tensor((1, 6, "m", 16), "float32"), k: {few}, v: {few}):
            n = T.int64()
            scores = R.matmul(q, R.permute_dims({repeated.format("k")}, [0, 1, 3, 2]))
            return R.matmul(R.nn.softmax(scores, axis=-1), {repeated.format("v")})""")
    found = operators(text)
    assert "vm.attention" in found and {"repeat", "broadcast_to"}.isdisjoint(found) == is_absorbed
    assert_agree(
        text, *[[normal(1, 6, m, 16), normal(1, 2, 9, 16, seed=1), normal(1, 2, 9, 16, seed=2)] for m in (1, 7)]
    )
