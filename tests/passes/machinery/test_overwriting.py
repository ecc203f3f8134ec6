"""A kernel that writes in place restrains what may be its target, and nothing else."""

import random

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.vm.executors.compiled import compile_program
from support import function, script

MATRIX, IMAGE = 'R.Tensor((32, 32), "float32")', 'R.Tensor((1, 16, 8, 8), "float32")'
BUMP = """
    @T.prim_func
    def bump(A: T.Buffer((32, 32))):
        for i, j in T.grid(32, 32):
            A[i, j] = A[i, j] * 0.5 + T.Cast("float32", i - j) * 0.03125"""
BUMP_IMAGE = """
    @T.prim_func
    def bump_image(A: T.Buffer((1, 16, 8, 8))):
        for c, i in T.grid(16, 8):
            A[0, c, i, 3] = 1.0"""
HELPERS = [
    f"""
    def {name}(a: {MATRIX}, n: R.Tensor((), "int32")) -> {MATRIX}:
        if n > R.const(0):
            r = Module.{name}(a, n - R.const(1))
        else:
            r = {last}
        return r"""
    for name, last in [("same", "a"), ("write", f"R.call_tir_inplace(Module.bump, a, 0, {MATRIX})")]
]
PARAMS = f'x: {MATRIX}, y: {MATRIX}, cache: {MATRIX}, image: {IMAGE}, n: R.Tensor((), "int32")'
WEIGHTS = f'w: {MATRIX}, filters: R.Tensor((16, 16, 3, 3), "float32"), scale: R.Tensor((16,), "float32")'
LAYERS = f"""
    def layers(a: {MATRIX}, w: {MATRIX}, n: R.Tensor((), "int32")) -> {MATRIX}:
        if n > R.const(0):
            r = Module.layers(R.tanh(R.matmul(a, R.permute_dims(w))), w, n - R.const(1))
        else:
            r = a
        return r"""


def bumped(name):
    return f"R.call_tir_inplace(Module.bump, {name}, 0, {MATRIX})"


def module_of(*statements):
    main = "\n    ".join([f"@R.function(pure=False)\ndef main({PARAMS}, {WEIGHTS}):", *statements])
    numbers = np.random.default_rng(0)
    shapes = {"w": (32, 32), "filters": (16, 16, 3, 3), "scale": (16,)}
    weights = {name: numbers.uniform(0.01, 0.1, shape).astype("float32") for name, shape in shapes.items()}
    return batonvm.parse(script(BUMP, BUMP_IMAGE, *HELPERS, LAYERS, main), weights)


def arguments(overlap):
    """Of the three matrices, each starts `overlap` elements before the end of the last."""
    memory = np.random.default_rng(1).uniform(-1, 1, 4096).astype("float32")
    matrices = [memory[at * (1024 - overlap) :][:1024].reshape(32, 32) for at in range(3)]
    return memory, (*matrices, memory[3072:].reshape(1, 16, 8, 8), 2)


def assert_agrees_with_debug(module, executor):
    mains = [batonvm.create_executor(module, kind)["main"] for kind in (executor, "debug")]
    for overlap in (0, 100, 1024):
        memories, args = zip(arguments(overlap), arguments(overlap), strict=True)
        results = [(memory, *main(*given)) for main, memory, given in zip(mains, memories, args, strict=True)]
        for actual, expected in zip(*results, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3, err_msg=str(module))


def kernels(module):
    """The names of the compiler's kernels, and which of them give views."""
    recipes = [each for each in compile_program(unwrap(module), ["main"]).kernels if hasattr(each, "steps")]
    return sorted((each.name, each.may_share and each.steps[-1].operator.keeps_order) for each in recipes)


CONVOLUTION = "R.nn.conv2d({}, filters, padding=(1, 1))".format
WORK = {  # in two halves
    "transposed": ("t = R.permute_dims(y)", "r = R.matmul(x, t)"),
    "fused": ("t = x * y", "r = R.exp(t)"),
    "shared": ("t = R.matmul(x, y)", "r = t - R.sum(R.matmul(x, y))"),
    "folded": ("t = R.exp(R.ones((32, 32), 'float32'))", "r = R.matmul(x, t)"),
    "view": ("t = R.reshape(x, (16, 64))", "r = R.nn.softmax(t)"),
    "gelu": ("t = R.erf(x * R.const(0.70710678))", "r = x * R.const(0.5) * (R.const(1.0) + t)"),
    "attention": (
        "q = R.reshape(x, (2, 16, 32)); t = R.nn.softmax(R.matmul(q, R.permute_dims(q, (0, 2, 1))))",
        "r = R.matmul(t, q)",
    ),
    "convolutions": (
        f"t = R.nn.batch_norm({CONVOLUTION('image')}, scale, scale, scale, scale, 1, training=False)[0]",
        f"r = {CONVOLUTION('t + image')}",
    ),
    "bound weights": ("t = Module.layers(x, w, n)", "r = t * t"),
}


def lines(text):
    return text.split("; ")


@pytest.mark.parametrize("name", WORK)
def test_an_unrelated_write_changes_no_kernel(name):
    first, second = map(lines, WORK[name])
    start, end = ["own = R.sin(cache)", "m = Module.same(own, n)"], "return r, cache, own"
    plain = kernels(module_of(*start, *first, *second, end))
    around = [f"a = {bumped('cache')}", *first, *second, f"b = {bumped('cache')}"]
    between = [*first, f"a = {bumped('own')}", "b = Module.write(own, n)", *second]
    for statements in (around, between):
        assert kernels(module_of(*start, *statements, end)) == plain


def test_a_counter_of_the_dtype_of_sizes_changes_no_kernel():
    count = """
        @T.prim_func
        def count(A: T.Buffer((), "int64")):
            A[()] = A[()] + T.int64(1)"""
    main = """
        def main(x: R.Tensor(("n", 32), "float32"), w: R.Tensor((32, 32), "float32"), steps: R.Tensor((), "int64")):
            n = T.int64()
            y = R.exp(R.nn.relu(R.matmul(x, R.permute_dims(w))))
            done = {}
            return R.reshape(y, (n * 2, 16)), done""".format
    counted = 'R.call_tir_inplace(Module.count, steps, 0, R.Tensor((), "int64"))'
    with_it, without = (kernels(batonvm.parse(script(count, main(each)))) for each in (counted, "steps"))
    assert with_it == without


@pytest.mark.parametrize("name", WORK)
def test_a_write_to_an_argument_may_reach_any_other(name):
    first, second = map(lines, WORK[name])
    writes = [f"a = {bumped('cache')}", "Module.bump_image(image)"]
    assert_agrees_with_debug(module_of(*first, *writes, *second, "return (r,)"), "vm")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        *[(name, "Module.bump(t)") for name in ("transposed", "fused", "shared", "folded", "gelu")],
        ("convolutions", "Module.bump_image(t)"),
    ],
)
def test_a_write_to_an_intermediate_value_shows(name, write):
    first, second = map(lines, WORK[name])
    assert_agrees_with_debug(module_of(*first, write, *second, "return r, t"), "vm")


def test_a_returned_closure_carries_its_tensors_to_later_calls(executor):
    main = f"""
        def main(x: {MATRIX}):
            a, b, zeros = x + x, x + x, R.zeros((32, 32), "float32")
            view = R.reshape(a, (1024,))

            @R.function
            def give(f: R.Callable(({MATRIX},), {MATRIX})):
                before = R.negative(a)
                done = f(a), f(zeros)
                return R.exp(before), a, b, view, zeros

            @R.function
            def write(t: {MATRIX}):
                return {bumped("t")}

            return give, write"""
    give, write = function(script(BUMP, main), executor)(np.ones((32, 32), "float32"))
    assert [each.flat[1] for each in give(write)] == pytest.approx([np.exp(-2), 1 - 1 / 32, 2, 2, -1 / 32])


def test_a_view_of_an_argument_does_not_come_back_as_that(executor):
    main = f"def main(x: {MATRIX}):\n    own = {bumped('x + x')}\n    return R.reshape(x, (32, 32)), x, own"
    view, same, _ = function(script(BUMP, main), executor)(x := np.ones((32, 32), "float32"))
    assert same is x
    assert not np.shares_memory(view, x)


OPERATIONS = [
    *["R.tanh({a} + {b})", "R.negative({a})", "R.negative(x)", "R.permute_dims({a})", "R.reshape({a}, (32, 32))"],
    *["R.matmul({a}, {b}) * R.const(0.03)", "R.ones((32, 32), 'float32')", "R.negative(w)", "R.nn.softmax({a})"],
]
OTHER_NAMES = [
    "{v} = ({b}, {a})[1]",
    "{v}_a = R.match_cast(({a},), R.Any); {v}_t = R.match_cast({v}_a, R.Tuple(MATRIX)); {v} = {v}_t[0]",
    "{v} = Module.same({a}, n)",
    "if n > R.const(1):;     {v} = {a}; else:;     {v} = {b}",
    "@R.function; def {v}_f():;     return {a}; {v} = {v}_f()",
    "{v} = R.invoke_closure(R.make_closure(Module.same, (n,)), ({a},), ty_args=MATRIX)",
    "match R.data.Some({a}):;     case R.data.Some({v}_a):;         {v} = {v}_a;     case _:;         {v} = {b}",
    '{v}_r = R.call_packed("ffi.List", {b}, ty_args=R.Any)'
    '; R.call_packed("ffi.ListSetItem", {v}_r, R.prim_value(0), {a}, ty_args=R.Any)'
    '; {v} = R.match_cast(R.call_packed("ffi.ListGetItem", {v}_r, R.prim_value(0), ty_args=R.Any), MATRIX)',
]
WRITES = [
    "{v} = " + bumped("{a}"),
    "Module.bump({a}); {v} = {b}",
    "{v} = Module.write({a}, n)",
    "{v} = R.invoke_closure(R.make_closure(Module.write, ({a}, n)), (), ty_args=MATRIX)",
    "if n > R.const(1):;     {v} = " + bumped("{a}") + "; else:;     {v} = {b}",
]


def random_module(seed):
    dice, names, statements = random.Random(seed), ["w", "cache", "y", "x"], []
    for number in range(dice.randint(5, 14)):
        choices = dice.choices([["{v} = " + each for each in OPERATIONS], OTHER_NAMES, WRITES], [6, 2, 2])[0]
        a, b = dice.choice(names[-3:]), dice.choice(names)
        statements += lines(dice.choice(choices).format(v=f"v{number}", a=a, b=b).replace("MATRIX", MATRIX))
        names.append(f"v{number}")
    total = f"{dice.choice(names)} * {dice.choice(names)} + {names[-1]}"
    return module_of(*statements, f"return {total}, {', '.join(dice.sample(names, 2))}")


@pytest.mark.parametrize("seed", range(12))
def test_a_random_program_with_writes_agrees_with_debug(seed):
    assert_agrees_with_debug(random_module(seed), "vm" if seed % 2 else "bytecode")


@pytest.mark.parametrize("mark", ["grad.no_grad", "relay.annotation.stop_fusion"])
def test_an_operator_that_gives_its_operand_gives_a_tensor_of_its_own(mark, executor):
    module = module_of(f"t = R.{mark}(x)", f"u = R.{mark}(y)", "Module.bump(t)", "Module.bump(y)", "return x, t, u")
    assert_agrees_with_debug(module, executor)
