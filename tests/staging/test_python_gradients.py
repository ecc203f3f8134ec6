"""`grad` and `value_and_grad` of Python functions, against central differences of the same functions undecorated."""

import copy
import math
import pickle
import runpy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import batonvm
import numpy as np
import pytest
from batonvm import CompileError, grad, stop_gradient, value_and_grad
from batonvm.api import unwrap
from batonvm.frontend.python.instances import builder_of, fields_of, layout_of
from batonvm.staging.jitted import Jitted
from batonvm.vm.diagnosis.profiling import ProfilingExecutor
from plain import assert_same
from support import ROOT

random = np.random.default_rng(0)
VECTOR, MATRIX = random.normal(size=4), random.normal(size=(4, 4))


def mapped(change, value, *others):
    """Applied to the floats. The other parts are those of the first."""
    if isinstance(value, float | np.floating) or (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        return change(value, *others)
    assert all(type(other) is type(value) for other in others)
    if type(value) in (list, tuple):
        return type(value)(mapped(change, *each) for each in zip(value, *others, strict=True))
    if value is None or isinstance(value, int | str | np.ndarray) or not (layout := layout_of(value)):
        return value
    return builder_of(layout)(*mapped(change, *[fields_of(each, layout) for each in (value, *others)]))


def check(function, first, *rest, executor="vm"):
    value, gradient = value_and_grad(Jitted(function, executor))(copy.deepcopy(first), *rest)
    assert_same(value, function(copy.deepcopy(first), *rest))
    direction, products = mapped(lambda x: random.normal(size=np.shape(x)), first), []
    mapped(lambda x, slope: assert_same(np.zeros_like(slope), np.zeros_like(x)), first, gradient)
    mapped(lambda slope, step: products.append(np.sum(slope * step)), gradient, direction)
    ends = [function(mapped(lambda x, step: x + h * step, first, direction), *rest) for h in (1e-6, -1e-6)]  # noqa: B023
    assert sum(products) != 0
    assert sum(products) == pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-5, abs=1e-7)


@dataclass(frozen=True)
class Node:
    value: np.ndarray
    children: list


class Layer(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray


def tree(depth):
    return Node(random.normal(size=4), [tree(depth - 1) for _ in range(depth)])


def encode(node, weight):
    return np.tanh(node.value + weight @ sum([encode(child, weight) for child in node.children], np.zeros(4)))


@pytest.mark.parametrize("executor", ["debug", "bytecode", "vm"])
def test_a_tree_has_a_tree_of_gradients(executor):
    check(lambda both: encode(*both).sum(), (tree(3), MATRIX), executor=executor)


def layers(params, x):
    for layer in params["layers"]:
        x = np.maximum(layer.weight @ x + layer.bias, 0.1 * x)
    return np.linalg.norm(x) * params["scale"]


def written_in_place(x):
    table = np.zeros((len(x), len(x)))
    for i in range(len(x)):
        for j in range(i + 1):
            table[i, j] = x[i] * x[j] + (table[i - 1, j] if i else 0)
        table[i] *= np.cos(x)
    x[1:] += table[-1, :-1]
    return (table**2).sum() + x @ x


def closures(x):
    total = 0.0

    def add(term):
        nonlocal total
        total = total * 0.5 + term

    steps = [lambda y, k=k: math.sin(y * x[k]) for k in range(len(x))]
    for step in steps:
        add(step(total + 1))
    return total


def sizes_from_data(x):
    kept = x[x > 0]
    found = []
    while len(found) < 2 * len(kept):
        found.append(kept[len(found) % len(kept)] * (found[-1] if found else 1.0))
    return np.sort(np.array(found))[-3:].prod() + max(found)


def looked_up(table, words):
    seen = {}
    for word in words:
        seen[word] = seen.get(word, np.ones(4)) * table[word]
    return sum(np.log(np.exp(row).sum()) for row in seen.values()) + table[np.array(words)].var()


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


@pytest.mark.parametrize(
    "call",
    [
        (layers, {"layers": [Layer(MATRIX, VECTOR), Layer(MATRIX.T, -VECTOR)], "scale": 2.0}, VECTOR),
        (written_in_place, VECTOR),
        (closures, VECTOR),
        (sizes_from_data, np.array([1.5, -1, 0.7, 2])),
        (looked_up, MATRIX, [1, 3, 1, 0]),
        (power, 1.00001, 100_000),
    ],
    ids=lambda call: call[0].__name__,
)
def test_a_gradient_passes_through(call):
    if call[0] is power:
        assert grad(power)(*call[1:]) == pytest.approx(100_000 * 1.00001**99_999)
    else:
        check(*call)


def test_a_table_that_is_filled_in_place_is_not_copied():
    executor = ProfilingExecutor(unwrap(grad(written_in_place).lower(np.ones(30))), ["main"])
    executor["main"](np.ones(30))
    assert executor.profile.copied_bytes.sum() < 4 * np.ones((30, 30)).nbytes


def scaled(x, y, scale=1.0):
    return scale * x * y * y, {"sum": x + y}


def test_the_conventions_are_those_of_jax():
    assert grad(scaled, has_aux=True)(2.0, 3.0) == (9.0, {"sum": 5.0})
    assert value_and_grad(scaled, (1, 0), True)(2.0, 3.0, scale=2) == ((36.0, {"sum": 5.0}), (24.0, 18.0))
    assert_same(grad(np.sum)(np.ones(2, "float32")), np.ones(2, "float32"))
    assert grad(partial(power, n=3))(2.0) == 12.0
    assert pickle.loads(pickle.dumps(grad(power)))(2.0, 2) == 4.0


def test_gradients_nest():
    assert grad(grad(power))(2.0, 5) == 160.0
    assert grad(grad(grad(math.sin)))(0.0) == -1.0
    product = grad(lambda x, v: grad(lambda y: np.tanh(MATRIX @ y).sum())(x) @ v)
    inner = np.tanh(MATRIX @ VECTOR)
    hessian = MATRIX.T @ np.diag(-2 * inner * (1 - inner**2)) @ MATRIX
    assert_same(product(VECTOR, MATRIX[0]), hessian @ MATRIX[0])
    assert grad(lambda x: x * grad(lambda y: x + y)(1.0))(1.0) == 1.0  # the two are not confused


def test_no_gradient_passes_what_is_stopped():
    def loss(layer):
        return (layer.weight @ stop_gradient([layer])[0].bias).sum()

    gradient = grad(loss)(Layer(MATRIX, VECTOR))
    assert_same(gradient, Layer(np.tile(VECTOR, (4, 1)), np.zeros(4)))
    assert loss(Layer(MATRIX, VECTOR)) == (MATRIX @ VECTOR).sum()


def squared_error(params, x, y):
    return np.mean((x @ params["w"] + params["b"] - y) ** 2)


def test_a_whole_training_loop_compiles():
    @batonvm.jit
    def train(params, x, y):
        for _ in range(2000):
            loss, slopes = value_and_grad(squared_error)(params, x, y)
            for name in params:
                params[name] -= 0.1 * slopes[name]
        return loss, slopes

    params, x = {"w": np.zeros(4), "b": 0.0}, random.normal(size=(30, 4))
    loss, slopes = train(params, x, x @ VECTOR + 3)
    assert loss < 1e-20
    assert_same([params, slopes], [{"w": VECTOR, "b": 3.0}, {"w": np.zeros(4), "b": 0.0}])


def test_a_gradient_lowers_to_a_module_that_prints_and_saves(tmp_path):
    module = grad(written_in_place).lower(VECTOR.copy())
    assert batonvm.parse(str(module)) == module
    module = grad(closures).lower(VECTOR)
    batonvm.compile(module).save(tmp_path / "gradient.bvm")
    assert_same(batonvm.load_executable(tmp_path / "gradient.bvm")["main"](VECTOR), grad(closures)(VECTOR))


def forever(x):
    return grad(forever)(x) if x > 0 else x


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (lambda x: x * 2, VECTOR, "one float, but the function gives an array with 1 dimension"),
        (lambda x: x * 2.0, 3, "argument 0 holds no floats"),
        (forever, 1.0, "leads back to itself|nested more than"),
    ],
)
def test_what_has_no_gradient_is_refused_at_its_line(function, argument, message):
    with pytest.raises(CompileError, match=message) as refused:
        grad(function)(argument)
    assert refused.value.span.source.name == __file__


def test_a_fault_keeps_its_class():
    with pytest.raises(IndexError):
        grad(looked_up)(MATRIX, [4])


RELAY = """
type Tree { Leaf(Tensor[(2), float64]), Fork(Tree, Tree, int32) }
def @product(%t: Tree) -> Tensor[(2), float64] {
  match (%t) { Leaf(%x) => %x, Fork(%l, %r, _) => @product(%l) * @product(%r) }
}
def @main(%t: Tree, %s: float64) -> float64 { sum(@product(%t)) * %s * %s }
"""


@pytest.mark.parametrize("executor", ["debug", "bytecode", "vm"])
def test_the_gradient_of_a_function_of_a_module(executor):
    def fork(left, right):
        return batonvm.ADT("Fork", (batonvm.ADT("Leaf", (left,)), batonvm.ADT("Leaf", (right,)), 7))

    module = batonvm.parse(RELAY)
    main, given = batonvm.create_executor(module, executor)["main"], fork([1.0, 2.0], [3.0, 4.0])
    assert value_and_grad(main, (0, 1))(given, 2.0) == (44, (fork([12, 16], [4, 8]), 44))
    assert grad(grad(main, 1), 1)(given, 2.0) == 22
    assert batonvm.compare(batonvm.parse(str(grad(module))), given, 2.0)


def test_the_gradient_of_relax():
    module = batonvm.parse("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 2), "float32")):
        return R.sum(R.multiply(x, x))
""")
    x = np.arange(6, dtype="float32").reshape(3, 2)
    main = batonvm.compile(module)["main"]
    assert_same(grad(main)(x), 2 * x)
    assert_same(grad(lambda y: main(3 * y))(x), 18 * x)


def test_the_example_learns():
    losses = runpy.run_path(str(ROOT / "examples/train_tree.py"))["train"](400)
    assert np.mean(losses[-20:]) < np.mean(losses[:20]) / 3
