"""What the reader folds or rewrites keeps its value for every input."""

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.vm.bytecode.program import disassemble
from batonvm.vm.executors.compiled import compile_program
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx_support import (
    after_idioms,
    assert_fails,
    assert_same,
    check,
    check_reading,
    evaluated,
    ints,
    load,
    model_of,
    normal,
)

EXTREMES = [0, 1, -1, 2, -3, 1000, 1103515245, 2**31 - 1, -(2**31), 2**32 + 5, 2**62, 2**63 - 1, -(2**63)]
STEPS = [
    *[f"{{out}} = {name}({{a}}, {{b}})" for name in ("Add", "Sub", "Mul", "Min", "Max")],
    "{out} = Neg({a})",
    "{out} = Abs({a})",
    "{out} = Mod({a}, positive)",
    "{out} = Mod<fmod=1>({a}, positive)",
    "{out} = Div({a}, positive)",
    "{out}_c = Less({a}, {b}) {out} = Where({out}_c, {a}, constant)",
    "{out}_c = Equal({a}, {b}) {out} = Cast<to=7>({out}_c)",
    "{out}_c = ReduceProd({a}) {out} = Add({out}_c, {b})",
    "{out}_a = Cast<to=6>({a}) {out} = Cast<to=7>({out}_a)",
    "{out}_a = Cast<to=6>({a}) {out}_b = Cast<to=6>({b}) {out}_c = Mul({out}_a, {out}_b) {out} = Cast<to=7>({out}_c)",
]


@settings(max_examples=150)
@given(st.data())
def test_arithmetic_on_sizes_and_small_integers(data):
    number, names = st.sampled_from(EXTREMES), ["shape", "joined", "constant"]
    nodes = ["shape = Shape<end=2>(x) joined = Concat<axis=0>(key, one)"]
    for out in "pqrs":
        operands = {side: data.draw(st.sampled_from(names[::-1])) for side in "ab"}
        nodes.append(data.draw(st.sampled_from(STEPS)).format(out=out, **operands))
        names.append(out)
    constants = {"one": ints(1), "constant": ints(data.draw(number), 3)}
    constants["positive"] = ints(data.draw(st.sampled_from([2, 3, 1000])))
    shape = data.draw(st.sampled_from([0, 1, 17, 2**31 + 5, 2**40])), data.draw(st.integers(0, 3)), 0
    inputs = {"x": np.zeros(shape, "float32"), "key": ints(data.draw(number))}
    model = model_of(" ".join(nodes), inputs, constants, symbolic=True, outputs="pqrs")
    with np.errstate(all="ignore"):
        expected = evaluated(model, inputs)
    np.testing.assert_array_equal(batonvm.create_executor(load(model), "debug")["main"](**inputs), expected)


def test_narrow_integers_wrap():
    nodes = "joined = Concat<axis=0>(keys, one) narrow = Cast<to=6>(joined) z = Cast<to=7>(narrow)"
    check(nodes, {"one": ints(1)}, expected=ints(5, -7, 1), keys=ints(2**32 + 5, -7))
    nodes = "shape = Shape(x) length = Cast<to=6>(shape) mixed = Mul(length, factor) z = Mod(mixed, buckets)"
    check(nodes, {"factor": np.int32(1103515245), "buckets": np.int32(1000)}, expected=np.int32([981]), x=normal(17))


@pytest.mark.parametrize(
    ("base", "exponent", "expected"),
    [
        (np.float32([-1]), ints(2**24 + 1), -1),
        (np.int32([0]), ints(2**32), 0),
        (np.float32([-1]), np.float64([2**24 + 1]), -1),
    ],
)
def test_an_exponent_is_not_narrowed(base, exponent, expected):
    check("z = Pow(x, e)", expected=np.array([expected], base.dtype), symbolic=False, x=base, e=exponent)
    check("z = Pow(x, e)", {"e": exponent}, expected=np.array([expected], base.dtype), symbolic=False, x=base)


def test_group_norm_of_opset_18_with_open_channels():
    constants = {"scale": np.float32([1, 2]), "bias": np.float32([0, 10])}
    x, expected = np.float32([[[0], [2], [4], [6]]]), np.float32([[[-1], [1], [8], [12]]])
    check("z = GroupNormalization<num_groups=2>(x, scale, bias)", constants, opset=18, expected=expected, x=x)


def test_only_an_empty_tensor_is_reshaped_to_hold_nothing():
    nodes = "found = NonZero(x) shape = Constant<value_ints=[0, 3]>() z = Reshape<allowzero=1>(found, shape)"
    assert_fails(nodes, "a tensor of 2 elements cannot be reshaped to hold none", x=normal(2))


@pytest.mark.parametrize(
    ("shape", "sizes", "expected"), [((2, 3), (0, 3), (2, 3)), ((2, 3), (3, 2), (3, 2)), ((2, 0), (0, 0), (2, 0))]
)
def test_a_computed_zero_copies_a_size(shape, sizes, expected):
    x, like = normal(*shape), normal(*sizes)
    check("s = Shape(like) z = Reshape(x, s)", expected=x.reshape(expected), x=x, like=like)
    nodes = "s = Shape<end=1>(like) t = Concat<axis=0>(s, rest) z = Reshape(x, t)"
    check_reading(nodes, {"rest": ints(-1)}, expected=x.reshape(expected), x=x, like=like)


@pytest.mark.parametrize(("size", "expected"), [(-1, (3, 4)), (0, (3, 4)), (3, (3, 4))])
def test_a_code_that_the_run_gives_beside_a_known_size(size, expected):
    x = normal(3, 2, 2)
    check(
        "s = Concat<axis=0>(n, four) z = Reshape(x, s)",
        {"four": ints(4)},
        expected=x.reshape(expected),
        x=x,
        n=ints(size),
    )


def test_sizes_that_broadcast_do_not_keep_operators_from_fusing():
    inputs = {"a": normal(1, 3), "b": normal(2, 1), "c": normal(2, 3)}
    module = check("s = Add(a, b) t = Mul(s, c) u = Sub(t, a) z = Relu(u)", **inputs)
    assert "add+multiply+subtract+nn.relu" in disassemble(compile_program(unwrap(module), ["main"]))


ATTENTION = "{} products = MatMul(q, k) {} masked = Add(scores, mask) weights = Softmax(masked) z = MatMul(weights, v)"


def attention_inputs(query=(1, 2, 5, 8), key=(1, 2, 8, 5), value=(1, 2, 5, 3), mask=(5,)):
    return {"query": normal(*query), "key": normal(*key, seed=1), "v": normal(*value, seed=2), "mask": normal(*mask)}


@pytest.mark.parametrize(
    ("before", "after", "size", "by"),
    [
        ("q = Mul(query, by) k = Mul(by, key)", "scores = Identity(products)", 1e20, 1e-20),
        ("q = Div(query, by) k = Div(key, by)", "scores = Identity(products)", 1e-25, 1e-25),
        ("q = Identity(query) k = Identity(key)", "s = Mul(products, by) scores = Mul(s, by)", 0, 1e30),
        ("q = Identity(query) k = Identity(key)", "scores = Div(products, by)", 0, 1e-40),
    ],
)
def test_the_scales_of_attention_stay_in_range(before, after, size, by):
    inputs = attention_inputs()
    inputs |= {name: inputs[name] * np.float32(size) for name in ("query", "key")}
    check(ATTENTION.format(before, after), {"by": np.float32(by)}, symbolic=False, **inputs)


def test_attention_stretches_what_its_formula_does(executor):
    nodes = ATTENTION.format("q = Identity(query) k = Identity(key)", "scores = Identity(products)")
    module = load(model := model_of(nodes, attention_inputs(mask=(1, 2, 5, 5)), symbolic=True))
    assert "R.vm.attention" in after_idioms(module)
    main = batonvm.create_executor(module, executor)["main"]
    for inputs in (
        attention_inputs(mask=(3, 1, 1, 5)),
        attention_inputs(query=(1, 1, 1, 8), key=(1, 2, 8, 1), mask=(1, 1, 4, 5)),
        attention_inputs(query=(1, 0, 5, 8), key=(1, 1, 8, 5), value=(2, 1, 5, 3), mask=(1, 1, 1, 1)),
    ):
        assert_same(main(*inputs.values()), evaluated(model, inputs))


@pytest.mark.parametrize(
    ("dtype", "root", "early", "late"), [("float64", 1.414213, 1, 0.5), ("float32", 2**0.5, 1e-30, 5e29)]
)
def test_what_is_only_like_gelu(dtype, root, early, late):
    constants = {
        name: np.array(value, dtype) for name, value in {"root": root, "early": early, "late": late, "one": 1}.items()
    }
    nodes = "a = Div(x, root) e = Erf(a) t = Add(e, one) h = Mul(x, early) p = Mul(h, t) z = Mul(p, late)"
    assert "nn.gelu" not in after_idioms(check(nodes, constants, symbolic=False, x=normal(4, dtype=dtype)))


def test_a_shape_that_does_not_broadcast_is_an_error():
    assert_fails("z = Expand(x, s)", "a size of 5 does not broadcast", x=normal(2, 3), s=ints(5, 3))


def test_a_backward_slice_that_starts_before_the_first_element():
    x = normal(3)
    check("z = Slice(x, s, s, a, t)", {"a": ints(0)}, expected=x[:1], x=x, s=ints(-9), t=ints(-1))


def test_hardmax_of_nothing():
    check("z = Hardmax(x)", x=normal(2, 0))
