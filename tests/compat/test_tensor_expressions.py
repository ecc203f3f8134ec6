"""`te` and `topi`."""

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.compat import relax, te, tirx, topi
from batonvm.compat.script import ir as I
from batonvm.compat.script import relax as R
from support import failure

EXECUTORS = ["debug", "bytecode", "vm"]
X = np.random.default_rng(0).normal(size=(3, 4)).astype("float32")
W = np.random.default_rng(1).normal(size=(4, 5)).astype("float32")


def module_of(function, *types, **options):
    builder = relax.BlockBuilder()
    params = [relax.Var("x", type) for type in types]
    with builder.function("main", params):
        builder.emit_func_output(builder.emit_te(function, *params, **options))
    return builder.get()


def open_matrices():
    n, m, k = (tirx.Var(name, "int64") for name in "nmk")
    return R.Tensor((n, m), "float32"), R.Tensor((m, k), "float32")


def assert_gives(module, args, expected, executor):
    for got, wanted in zip(batonvm.create_executor(module, executor)["main"](*args), expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)


def line_of(error):
    return error.span.source.text[error.span.start :].partition("\n")[0]


def formulas(x, w):
    (n, m), k = x.shape, te.reduce_axis((0, x.shape[1]), "k")
    argmax = te.comm_reducer(
        lambda a, b: [tirx.Select(a[1] >= b[1], *pair) for pair in zip(a, b, strict=True)],
        lambda index, value: (te.const(-1, index), te.min_value(value)),
    )
    state = te.placeholder((n, m))
    update = te.compute((n, m), lambda t, j: state[t - 1, j] + x[t, j])
    total = te.compute((), lambda: te.sum(x[0, k], axis=k))

    def prefix(i, j):
        upto = te.reduce_axis((0, j + 1))
        return te.max(x[i, upto], axis=upto)

    return [
        te.compute((n, w.shape[1]), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k)),
        *te.compute((n,), lambda i: argmax((k, x[i, k]), axis=k)),
        te.compute((n,), lambda i: te.sum(x[i][k], axis=k, where=k % 2 == 0, init=1)),
        te.compute((m + 2,), lambda j: te.if_then_else(te.all(j >= 1, j <= m), x[0, j - 1], 0)),
        *te.compute((3,), lambda i: (i * 2, tirx.truncdiv(i - 3, 2))),
        te.compute((tirx.ceildiv(m, 3),), lambda j: te.max(te.exp(x[0, 3 * j]), 1) / total + tirx.atan2(x[1, j], 2)),
        te.compute(x.shape, prefix),
        te.scan(te.compute((1, m), lambda _, j: x[0, j]), update, state),
    ]


FORMULAS = [
    *[X @ W, X.argmax(1), X.max(1), 1 + X[:, ::2].sum(1), np.pad(X[0], 1)],
    *[np.array([0, 2, 4], "int32"), np.array([-1, -1, 0], "int32")],
    np.maximum(np.exp(X[0, ::3]), 1) / X[0].sum() + np.arctan2(X[1, :2], 2),
    *[np.maximum.accumulate(X, 1), X.cumsum(0)],
]


@pytest.mark.parametrize("executor", EXECUTORS)
def test_formulas_run(executor):
    assert_gives(module_of(formulas, *open_matrices()), (X, W), FORMULAS, executor)


def test_formulas_print_and_read_back():
    module = module_of(formulas, *open_matrices())
    tvm.ir.assert_structural_equal(batonvm.parse(module.script()), module)


def mixed(x, w):
    hidden = topi.nn.relu(topi.matmul(x, w) + 1)
    shifted = te.compute(hidden.shape, lambda i, j: hidden[i, j] - j)
    weights = topi.nn.softmax(shifted)
    flat = topi.reshape(topi.transpose(weights), [x.shape[0] * w.shape[1]])
    either = topi.sum(x, axis=0) * topi.max(w, axis=1)
    unknown = topi.add(te.compute((x.shape[0] // 3,), lambda i: x[i, 0]), either)
    return te.compute((flat.shape[0] - 1,), lambda i: flat[i + 1]), te.compute(unknown.shape, lambda i: -unknown[i])


def mixed_by_numpy():
    powers = np.exp(np.maximum(X @ W + 1, 0) - np.arange(5, dtype="float32"))
    return (powers / powers.sum(1, keepdims=True)).T.ravel()[1:], -(X[0, 0] + X.sum(0) * W.max(1))


@pytest.mark.parametrize(("executor", "attrs"), [("debug", None), ("vm", None), ("bytecode", {"whole": 1})])
def test_topi_mixes_with_formulas(executor, attrs):
    module = module_of(mixed, *open_matrices(), primfunc_attrs=attrs)
    assert ("R.matmul(" in module.script()) == (attrs is None)
    assert_gives(module, (X, W), mixed_by_numpy(), executor)


PATCHES = np.lib.stride_tricks.sliding_window_view(np.pad(X, [(1, 0), (1, 0)]), (2, 2))
STANDARD = (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + np.float32(1e-5))
LIBRARY = [
    (lambda x, w: x.astype("int8") + 1, X.astype("int8") + np.int32(1)),
    (lambda x, w: topi.clip(2 / x, 0, tirx.const(3, "int64")), np.clip(2 / X, 0, 3)),
    (lambda x, w: topi.where(x > 0, x, x[0, 0]), np.where(X > 0, X, X[0, 0])),
    (lambda x, w: topi.argmin(x, 0), X.argmin(0)),
    (lambda x, w: topi.expand_dims(x, -2, 2), X[:, None, None]),
    (lambda x, w: topi.concatenate(topi.split(x, 2, 1)[::-1], 1), np.roll(X, 2, 1)),
    (lambda x, w: topi.strided_slice(x, [3], [0], [-2], [1]), X[:, 3:0:-2]),
    (lambda x, w: topi.take(x, topi.arange(1, 12, 5, "int32")), X.ravel()[1::5]),
    (lambda x, w: topi.trilu(x, 1, True), np.triu(X, 1)),
    (lambda x, w: topi.topk(x, 2)[0], -np.sort(-X)[:, :2]),
    (lambda x, w: topi.tensordot(x, w, 1), X @ W),
    (lambda x, w: topi.nn.dense(x, x, topi.full([3], "float32", 2)), X @ X.T + 2),
    (lambda x, w: topi.nn.pad(x, [0, 1], [2, 0], 7.0), np.pad(X, [(0, 2), (1, 0)], constant_values=7)),
    (lambda x, w: topi.nn.layer_norm(x, topi.full([4], "float32", 2), None, [1]), 2 * STANDARD),
    (
        lambda x, w: topi.nn.conv2d_nchw(as_image(x), as_image(topi.strided_slice(w, [0, 0], [2, 2])), 1, "SAME", 1),
        (PATCHES * W[:2, :2]).sum((2, 3))[None, None],
    ),
    (
        lambda x, w: topi.nn.pool2d(as_image(x), [2, 2], [1, 1], [1, 1], [1, 1, 0, 0], "avg"),
        PATCHES.mean((2, 3))[None, None],
    ),
]


def as_image(x):
    return topi.reshape(x, [1, 1, *x.shape])


@pytest.mark.parametrize(("executor", "attrs"), [("debug", None), ("debug", {"whole": 1}), ("vm", {"whole": 1})])
def test_topi_gives_numpys_values_as_operators_and_as_loops(executor, attrs):
    types = R.Tensor(X.shape, "float32"), R.Tensor(W.shape, "float32")
    module = module_of(lambda x, w: [row(x, w) for row, _ in LIBRARY], *types, primfunc_attrs=attrs)
    assert_gives(batonvm.parse(module.script()), (X, W), [value for _, value in LIBRARY], executor)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_fault_of_the_run_is_at_the_line_of_the_formula(executor):
    def picked(x, at):
        def formula(i):
            position = 6 // at[i]
            return x[position]

        return te.compute(at.shape, formula)

    module = module_of(picked, R.Tensor((4,), "float32"), R.Tensor((1,), "int32"))
    main = batonvm.create_executor(module, executor)["main"]
    assert main(X[0], np.array([2], "int32")) == X[0, 3]
    beyond, by_zero = (failure(main, X[0], np.array([at], "int32")) for at in (1, 0))
    assert beyond.message == "the index 6 is out of bounds for axis 0 of `x`, whose size is 4"
    assert line_of(beyond) == "return x[position]"
    assert (by_zero.message, line_of(by_zero)) == ("integer division by zero", "position = 6 // at[i]")


def test_sizes_and_scalars_that_no_shape_gives_are_passed():
    n, builder = tirx.Var("n", ty="int64"), relax.BlockBuilder()
    params = [relax.Var("s", R.Shape([n])), relax.Var("x", R.Tensor((2 * n,), "float32"))]
    params.append(relax.Var("scale", R.Prim("float32")))
    with builder.function("main", params):
        builder.emit_func_output(
            builder.emit_te(
                lambda x, scale: te.compute((n + 1,), lambda i: x[i + n - 1] * scale),
                *params[1:],
                primfunc_name_hint="main",
            )
        )
    machine = relax.VirtualMachine(tvm.compile(builder.finalize(), "llvm"), tvm.cpu())
    assert machine["main"](tvm.runtime.ShapeTuple([2]), tvm.nd.array(X[0]), 2.0).numpy().tolist() == list(2 * X[0, 1:])


def doubled(x):
    return te.compute(x.shape, lambda *at: x[at] * 2)


def test_a_script_emits_tensor_expressions():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor(("n", 4), "float32")):
            y = R.emit_te(doubled, x)
            return R.emit_te(topi.add, R.emit_te(doubled, y), R.const(1, "float32"))

    assert [var.name_hint for var in Module.get_global_vars()] == ["doubled", "main"]
    np.testing.assert_array_equal(batonvm.create_executor(Module, "debug")["main"](X), 4 * X + 1)


def test_a_prim_func_and_a_default_schedule_are_built():
    n, bias = te.var("n"), te.var("bias", "float32")
    a = te.placeholder((n, 4), name="a{0}")
    rows = topi.sum(a, axis=1)
    b = te.compute((n,), lambda i: rows[i] + bias)
    schedule = te.create_schedule(b.op)
    assert "def main(" in str(tvm.lower(schedule, [a, bias]))
    for built in tvm.compile(te.create_prim_func([a, bias, b])), tvm.build(schedule, [a, bias, b], "llvm", name="f"):
        built(tvm.nd.array(X), 1.0, out := tvm.nd.array(np.zeros(3, b.dtype)))
        np.testing.assert_allclose(out.numpy(), X.sum(1) + 1, rtol=1e-6)


def test_a_shared_part_is_computed_once():
    def squared_often(x):
        for _ in range(100):
            x = x * x
        return x

    a = te.placeholder((2,))
    assert len(te.create_prim_func([a, te.compute((2,), lambda i: squared_often(a[i]))]).script()) < 20_000


def test_equality_is_a_condition_and_answers_python_too():
    n, m = te.var("n"), te.var("m")
    assert n + 1 == 1 + n
    assert n != m
    assert [str(n == m), (n == m).dtype, (n + 1).dtype, (n * 0.5).dtype] == ["n == m", "bool", "int32", "float32"]


A, K, N = te.placeholder((4,), name="A"), te.reduce_axis((0, 4), "k"), te.var("n")
REFUSALS = {
    "has rank 1, but the index has rank 2": lambda: A[0, 0],
    "an index must be an integer": lambda: A[0.5],
    "the formula takes 2 arguments": lambda: te.compute((4,), lambda i, j: i),
    "has a negative size": lambda: te.placeholder((-1,)),
    "a size must be an integer": lambda: te.compute((A[0].astype("int32"),), lambda i: i),
    "no value until the program runs": lambda: te.compute((4,), lambda i: A[i] if A[i] > 0 else 0),
    "must be the whole of a formula": lambda: te.compute((), lambda: te.sum(A[K], axis=K) + 1),
    "the axis `k` is used outside": lambda: te.create_prim_func([A, te.compute((), lambda: A[K])]),
    "the placeholder `A` is read": lambda: te.create_prim_func([doubled(A)]),
    "do not give `n` a value": lambda: te.create_prim_func([A, te.compute((4,), lambda i: A[i] + N)]),
    "among the arguments twice": lambda: te.create_prim_func([A, A]),
    "too large": lambda: te.create_prim_func([A, te.compute((), lambda: sum(A[0] for _ in range(3000)))]),
    "topi.add: .*broadcast": lambda: topi.add(A, te.placeholder((3,))),
    "topi.nn.pool2d: .*max": lambda: topi.nn.pool2d(A, 1, 1, 1, 0, "median"),
    "needs a known shape": lambda: module_of(doubled, R.Tensor(None, "float32", ndim=1)),
    "must be a `te.Tensor`": lambda: module_of(lambda x: 1, R.Tensor((1,), "float32")),
    "primitive `split` is not supported": lambda: te.create_schedule(A.op)[A].split(K, factor=2),
    "`te.extern` is not supported": lambda: te.extern((4,), [A], None),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_is_wrong_is_refused_at_its_line(message):
    with pytest.raises(batonvm.CompileError, match=message) as caught:
        REFUSALS[message]()
    assert caught.value.span.source.name == __file__


def test_a_fault_of_topi_in_a_script_is_at_its_line():
    with pytest.raises(batonvm.CompileError, match="transpose") as caught:

        @R.function
        def main(x: R.Tensor((3,), "float32")):
            return R.emit_te(topi.transpose, x, axes=[3])

    assert line_of(caught.value).startswith("R.emit_te(topi.transpose")
