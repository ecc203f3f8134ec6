"""ONNX's random operators: their streams, and their distributions within five standard errors."""

import math

import batonvm
import numpy as np
import pytest
from batonvm.base import seeds
from onnx_support import assert_runs, load, model_of, normal, refusal

COUNT = 40_000
ERROR = 5 / COUNT**0.5


@pytest.fixture(autouse=True)
def fixed_seed():
    batonvm.seed(1)
    yield
    batonvm.seed(None)


def function_of(nodes, kind="debug", outputs=None, **inputs):
    return batonvm.create_executor(load(model_of(nodes, inputs, symbolic=True, outputs=outputs)), kind)["main"]


def drawn(nodes, **inputs):
    return function_of(nodes, **inputs)(**inputs)


@pytest.mark.parametrize("kind", ["debug", "vm"])
def test_threefry_gives_the_known_answers_of_its_authors(kind):
    text = (
        '@R.function\ndef main(k: R.Tensor((3,), "uint64"), c: R.Tensor((3,), "uint64")): return R.onnx.threefry(k, c)'
    )
    keys, counters = [0, 2**64 - 1, 0x03707344_13198A2E], [0, 2**64 - 1, 0x85A308D3_243F6A88]
    found = batonvm.create_executor(batonvm.parse(text), kind)["main"](*np.array([keys, counters], "uint64"))
    assert found.tolist() == [0x99BA4EFE_6B200159, 0xBB002BE7_1CB996FC, 0x483DF7A0_C4923A9C]


def test_a_seed_attribute_gives_one_stream_on_every_executor_and_call():
    nodes = """a = RandomUniformLike<seed=1.0>(x) b = RandomNormalLike<seed=1.0>(x) c = Bernoulli<seed=2.0>(a)
        d = Multinomial<seed=3.0, sample_size=4>(x)"""
    x = normal(3, 50)
    expected = function_of(nodes, outputs="abcd", x=x)(x)
    assert_runs(model_of(nodes, {"x": x}, outputs="abcd"), {"x": x}, expected, 1e-5)
    assert not np.array_equal(drawn("a = RandomUniformLike<seed=2.0>(x)", x=x), expected[0])


def test_calls_differ_unless_the_user_fixes_a_seed(tmp_path):
    module = load(model_of("y = RandomUniform<shape=[8]>()", {}))
    batonvm.compile(module).save(tmp_path / "noise.bvm")
    main = batonvm.load_executable(tmp_path / "noise.bvm")["main"]

    def two_calls(function, seed):
        batonvm.seed(seed)
        return function().tolist(), function().tolist()

    first = two_calls(main, 7)
    assert first[0] != first[1]
    assert first == two_calls(main, 7) == two_calls(batonvm.create_executor(module, "bytecode")["main"], 7)
    assert first != two_calls(main, 8)
    assert two_calls(main, None) != two_calls(main, None)
    assert batonvm.compare(module)
    with pytest.raises(batonvm.CompileError, match=r"(?s)cannot be exported.*a `seed` attribute"):
        batonvm.to_relax(module)


def test_the_environment_may_fix_the_seed(monkeypatch):
    def first_with(text):
        monkeypatch.setenv("BATONVM_SEED", text)
        seeds._from_environment.cache_clear()
        return drawn("y = RandomUniform<shape=[8]>()").tolist()

    expected = drawn("y = RandomUniform<shape=[8]>()").tolist()
    monkeypatch.setattr(seeds, "_chosen", [])
    assert first_with("1") == expected
    with pytest.raises(batonvm.ExecutionError, match="BATONVM_SEED must be an integer"):
        first_with("one")


@pytest.mark.parametrize("seed", ["", ", seed=1.0"])
def test_each_node_round_and_use_of_a_function_has_its_own_stream(seed):
    loops = """Loop<body = outer (int64 i, bool c) => (bool c, double[3, 2] rows) {
        rows = Loop<body = inner (int64 j, bool d) => (bool d, double[2] row) { row = own.Noise() }>(n, ) }>(n, )"""
    module = load(f"""<ir_version: 8, opset_import: ["": 18, "own": 1]>
        g (int64 n) => (double[3, 3, 2] a, double[3, 3, 2] b, double[2] c, double[2] d) {{
            a = {loops.replace(", )", ', "")')}  b = {loops.replace(", )", ', "")')}  c = own.Noise()  d = own.Noise() }}
        <domain: "own", opset_import: ["": 18]> Noise () => (y) {{ y = RandomUniform<shape=[2], dtype=11{seed}>() }}""")
    numbers = np.concatenate([each.ravel() for each in batonvm.create_executor(module, "debug")["main"](3)])
    assert len(set(numbers)) == len(numbers) == 40


@pytest.mark.parametrize(("code", "dtype"), [(1, "float32"), (10, "float16"), (11, "float64")])
def test_uniform_and_normal_numbers(code, dtype):
    flat = drawn(f"y = RandomUniform<shape=[{COUNT}], low=-1.0, high=3.0, dtype={code}>()")
    assert flat.dtype == dtype and flat.min() >= -1 and flat.max() < 3
    assert np.abs(np.histogram(flat.astype("float64"), 8, (-1, 3))[0] / COUNT - 1 / 8).max() < ERROR / 3
    bell = drawn("y = RandomNormalLike<mean=1.0, scale=2.0>(x)", x=np.zeros((2, COUNT // 2), dtype))
    assert (bell.dtype, bell.shape) == (dtype, (2, COUNT // 2))
    for bound in (-3, -2, -1, 0, 0.5, 1, 2, 3):
        chance = (1 + math.erf(bound / 2**0.5)) / 2
        assert abs((bell < 1 + 2 * bound).mean() - chance) < ERROR * (chance * (1 - chance)) ** 0.5
    assert abs(np.corrcoef(bell.ravel()[1:], bell.ravel()[:-1])[0, 1]) < ERROR


def test_bernoulli_and_multinomial_keep_to_their_chances():
    chances = np.float32([[0, 0.2, 0.8, 0], [0, 0, 0, 1]])
    hits = drawn("y = Bernoulli<dtype=9>(p)", p=np.tile(chances.ravel(), (COUNT, 1)))
    with np.errstate(divide="ignore"):
        samples = drawn(f"y = Multinomial<sample_size={COUNT}>(x)", x=np.log(chances) + 500)
    assert (hits.dtype, samples.dtype) == ("bool", "int32")
    for shares in (hits.mean(0).reshape(2, 4), np.array([np.bincount(row, minlength=4) / COUNT for row in samples])):
        assert (np.abs(shares - chances) <= ERROR * (chances * (1 - chances)) ** 0.5).all()


def test_dropout_in_a_mode_that_the_run_gives():
    x, ratio = normal(COUNT), np.float32(0.75)
    main = function_of("y, m = Dropout(x, r, t)", x=x, r=ratio, t=np.True_)
    y, mask = main(x, ratio, True)
    assert np.array_equal(y, x * 4 * mask) and abs(mask.mean() - 0.25) < ERROR / 2
    y, mask = main(x, ratio, False)
    assert np.array_equal(y, x) and mask.all()
    with pytest.raises(batonvm.ExecutionError, match="`ratio` must be at least 0 and less than 1"):
        main(x, 1.0, True)


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_a_scalar_and_an_empty_tensor(shape):
    x = np.zeros(shape, "float32")
    main = function_of("a = RandomNormalLike(x) b = Bernoulli(x)", outputs="ab", x=x)
    assert [each.shape for each in main(x)] == [shape, shape]


@pytest.mark.parametrize(
    ("node", "message"),
    [("y = RandomNormalLike(i)", "it draws floats, not int64"), ("y = RandomUniform<shape=[-1]>()", "negative size")],
)
def test_a_wrong_node_is_refused(node, message):
    assert message in refusal(model_of(node, {"i": np.arange(3)})).message
