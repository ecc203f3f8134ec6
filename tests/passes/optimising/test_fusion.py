import math
import random

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.frontend.relax.printer import print_relax
from batonvm.frontend.relay.printer import print_relay
from batonvm.ir.expr import Apply, Call
from batonvm.ir.loops import Allocate
from batonvm.ir.traversal import walk
from batonvm.kernels.lowering import lower
from batonvm.vm.executors.compiled import compile_program
from support import ROOT, after, failure, floats, function, nodes, run, script

PARAMS = (
    "%x: Tensor[(4, 6), float32], %w: Tensor[(6, 6), float32], %b: Tensor[(6), float32], "
    "%image: Tensor[(1, 6, 5, 5), float32], %filters: Tensor[(6, 6, 1, 1), float32]"
)


def kernels(module, name="main"):
    """The operators of each kernel that the function calls."""

    def names(root):
        return [each.operator.name for each in walk(root) if isinstance(each, Apply)]

    calls = [each for each in walk(module.functions[name]) if isinstance(each, Call)]
    groups = [callee for call in calls if (callee := module.functions[call.callee.name]).is_primitive]
    return sorted([" ".join(names(group)) for group in groups] + names(module.functions[name]))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("nn.relu(nn.bias_add(nn.dense(%x, %w), %b) + %x)", ["nn.dense nn.bias_add add nn.relu"]),
        ("nn.relu(nn.batch_norm(nn.conv2d(%image, %filters), %b, %b, %b, %b).0)", ["nn.conv2d nn.batch_norm nn.relu"]),
        ("nn.dense(%x, %w) + nn.dense(-%x, %w)", ["negative", "nn.dense", "nn.dense add"]),
        ("sqrt(sum(%x * %x, axis=[1]))", ["multiply sum sqrt"]),
        ("%x - mean(%x, axis=[1], keepdims=True)", ["mean", "subtract"]),
        ("exp(transpose(%x + %x))", ["add transpose exp"]),
        ("exp(reshape(-%x, newshape=[4, 2, 3]))", ["negative reshape exp"]),
        ("exp(reshape(-%x, newshape=[24]))", ["negative", "reshape exp"]),
        ("%x + broadcast_to(expand_dims(exp(%b), axis=0), shape=[4, 6])", ["exp", "expand_dims broadcast_to add"]),
        ("max(strided_slice(exp(%x), begin=[1], end=[3]))", ["exp strided_slice max"]),
        ("concatenate((exp(%x), -%x, %x), axis=1)", ["exp negative concatenate"]),
        ("let %t = exp(%w); %t + transpose(%t)", ["exp", "transpose add"]),
        ("let %t = nn.dense(%x, %w); (%t, tanh(%t))", ["nn.dense tanh"]),
        ("tanh(annotation.stop_fusion(exp(%x)))", ["annotation.stop_fusion", "exp", "tanh"]),
        ("nn.softmax(%x) * nn.softmax(%x)", ["multiply", "nn.softmax"]),
    ],
)
def test_what_fuses(body, expected):
    assert kernels(after("fuse", f"def @main({PARAMS}) {{ {body} }}")) == expected


def test_an_lstm_cell_is_one_kernel():
    module = after("fuse", (ROOT / "benchmarks/workloads/lstm.rly").read_text())
    cell, *others = kernels(module, "step")
    assert cell.startswith("add split") and others == ["concatenate", "nn.dense"]


def test_only_what_is_in_scope_and_equal_is_shared():
    text = """def @main(%x: float32, %c: bool) {
      let %y = exp(%x) * 0f;
      let %z = if (%c) { exp(%x) * -0f + tanh(%x) } else { tanh(%x) };
      (%y, %z, tanh(%x), fn () { exp(%x) })
    }"""
    names = [each.operator.name for each in nodes(after("share_subexpressions", text), Apply)]
    assert [names.count(name) for name in ("exp", "multiply", "tanh")] == [2, 2, 3]


@pytest.mark.parametrize("executor", ["bytecode", "vm"])
def test_views_keep_their_data_alive_and_are_never_handed_out(executor):
    text = """def @fold(%x: Tensor[(?, ?), float32], %n: int32) -> Tensor[(?, ?), float32] {
      if (%n == 0) { %x } else { @fold(reshape(reshape(%x, newshape=[-1]), newshape=[-1, 2]), %n - 1) }
    }
    def @main(%x: Tensor[(?, ?), float32]) { let %y = -%x; (@fold(%x, 3), @fold(%y, 3), %y, @fold(%x + %x, 3)) }"""
    x = np.arange(2**14, dtype="float32").reshape(4, -1)
    results = function(text, executor)(x)
    for result, factor in zip(results, (1, -1, -1, 2), strict=True):
        np.testing.assert_array_equal(result.ravel(), factor * x.ravel())
    assert not np.shares_memory(results[0], x) and not np.shares_memory(results[1], results[2])


def test_a_product_is_stored_whole_if_what_follows_stretches_it():
    text = """def @main(%x: Tensor[(?, 2), float32], %y: Tensor[(?, 2), float32]) {
      let %t = nn.dense(%x, ones(shape=[2, 2], dtype="float32")); (%t + %y, %t)
    }"""
    total, product = function(text)(np.ones((1, 2), "float32"), np.ones((3, 2), "float32"))
    assert (total.tolist(), product.tolist()) == ([[3, 3]] * 3, [[2, 2]])


def test_a_residual_of_open_size_is_added_in_the_store_of_its_product():
    text = """def @main(%x: Tensor[(?, 2), float32]) {
      let %t = nn.dense(%x, ones(shape=[2, 2], dtype="float32")) + %x; (nn.relu(%t), %t)
    }"""
    (recipe,) = compile_program(unwrap(batonvm.parse(text)), ["main"]).kernels
    made = [each.buffer.shape for each in lower(recipe).body if isinstance(each, Allocate)]
    assert [len(shape) for shape in made].count(2) == 2  # only the results
    positive, total = function(text)(np.array([[1, -3]] * 3, "float32"))
    assert (positive.tolist(), total.tolist()) == ([[0, 0]] * 3, [[-1, -5]] * 3)


def test_relax_with_several_results_reads_back_after_fusion():
    text = script("""
        def main(x: R.Tensor(("n", 4), "float32")):
            with R.dataflow():
                halves = R.split(R.negative(x), 2, axis=1)
                total = R.add(halves[0], halves[1])
                square = R.multiply(total, total)
                R.output(total, square)
            return (total, square)""")
    module = after("fuse", text)
    assert any(each.startswith("negative split add multiply") for each in kernels(module))
    for each in (text, print_relax(module)):
        assert run(each, floats([1, 2, 3, 4])) == run(text, floats([1, 2, 3, 4]), executor="debug")


class Graph:
    """A random function of tensors, with a binding on each line. Sizes of parameters are `?` with some chance."""

    def __init__(self, seed):
        self.rng, self.shapes, self.params, self.lines = random.Random(seed), {}, {}, []
        self.vagueness = self.rng.choice([0, 0.4])
        self.param([self.rng.choice([1, 2, 4, 6]) for _ in range(self.rng.randint(1, 3))])
        for _ in range(14):
            x = self.rng.choice(list(self.shapes)[-3:])
            steps = [self.unary, self.binary, self.binary, self.reshape, self.transpose, self.broadcast]
            if self.shapes[x]:
                steps += [self.dense, self.per_channel, self.slice, self.split, self.join, self.reduce]
            self.rng.choice(steps)(x, list(self.shapes[x]), self.rng.randrange(len(self.shapes[x]) or 1))
        results = ", ".join([*self.rng.sample(list(self.shapes), 2), list(self.shapes)[-1]])
        params = ", ".join(f"{name}: Tensor[({', '.join(sizes)}), float32]" for name, (_, sizes) in self.params.items())
        self.text = "\n".join([f"def @main({params}) {{", *self.lines, f"({results})", "}"])

    def param(self, shape):
        name = f"%p{len(self.params)}"
        self.params[name] = shape, ["?" if self.rng.random() < self.vagueness else str(size) for size in shape]
        self.shapes = {name: shape, **self.shapes}
        return name

    def bind(self, value, shape=None):
        self.lines.append(f"let {(name := f'%v{len(self.lines)}')} = {value};")
        if shape is not None:
            self.shapes[name] = shape
        return name

    def like(self, shape):
        known = [name for name, each in self.shapes.items() if each == shape]
        return self.rng.choice(known) if known and self.rng.random() < 0.8 else self.param(shape)

    def unary(self, x, shape, axis):
        self.bind(self.rng.choice(["tanh({})", "-{}", "sigmoid({})", "nn.dropout({}).0", "{} * 0.5f"]).format(x), shape)

    def binary(self, x, shape, axis):
        other = self.like(self.rng.choice([shape, shape, shape[axis:], [1, *shape[axis + 1 :]][: len(shape)]]))
        self.bind(f"{self.rng.choice(['add', 'subtract', 'maximum'])}({x}, {other})", shape)

    def dense(self, x, shape, axis):
        self.bind(f"nn.dense({x}, {self.like([4, shape[-1]])})", [*shape[:-1], 4])

    def per_channel(self, x, shape, axis):
        form = self.rng.choice(
            ["nn.bias_add({0}, {1}, axis={2})", "nn.batch_norm({0}, {1}, {1}, {1}, abs({1}) + 1f, axis={2}).0"]
        )
        self.bind(form.format(x, self.like([shape[axis]]), axis), shape)

    def reshape(self, x, shape, axis):
        size = math.prod(shape)
        new = self.rng.choice(
            [[size], [1, *shape][:4] if len(shape) < 4 else shape, shape[::-1], [2 - size % 2, size // (2 - size % 2)]]
        )
        self.bind(f"reshape({x}, newshape={new})", new)

    def transpose(self, x, shape, axis):
        self.bind(f"transpose({x})", shape[::-1])

    def broadcast(self, x, shape, axis):
        new = [2 if size == 1 else size for size in shape or [1]]
        self.bind(f"broadcast_to({x}, shape={new})", new)

    def slice(self, x, shape, axis):
        shape[axis] = (shape[axis] + 1) // 2
        self.bind(f"strided_slice({x}, begin=[-1], end=[-999], strides=[-2], axes=[{axis}])", shape)

    def split(self, x, shape, axis):
        count = 2 - shape[axis] % 2
        shape[axis] //= count
        parts = self.bind(f"split({x}, indices_or_sections={count}, axis={axis})")
        for index in range(count):
            self.bind(f"{parts}.{index}", shape)

    def join(self, x, shape, axis):
        other = self.like(list(shape))
        shape[axis] *= 2
        self.bind(f"concatenate(({x}, {other}), axis={axis})", shape)

    def reduce(self, x, shape, axis):
        keeps = self.rng.random() < 0.5
        call = f"{self.rng.choice(['mean', 'max'])}({x}, axis=[{axis}], keepdims={keeps})"
        self.bind(call, shape[:axis] + [1] * keeps + shape[axis + 1 :])

    def arguments(self, disorder):
        """With some `disorder`, a `?` is not the size that the operators expect."""
        rng = np.random.default_rng(0)
        shapes = [
            [
                self.rng.randint(0, 3) if said == "?" and self.rng.random() < disorder else size
                for size, said in zip(*param, strict=True)
            ]
            for param in self.params.values()
        ]
        return [rng.uniform(-1, 1, shape).astype("float32") for shape in shapes]


def check_graph(seed, executor):
    graph = Graph(seed)
    reference, fused = function(graph.text, "debug"), function(graph.text, executor)
    reread = function(print_relay(after("fuse", graph.text)), "debug")
    for disorder in (0, 0.1, 0.1, 0.3, 0.3):
        args = graph.arguments(disorder)
        try:
            expected = reference(*args)
        except batonvm.ExecutionError as error:
            assert disorder and str(failure(fused, *args)) == str(error), graph.text
            continue
        for got, wanted in zip([*fused(*args), *reread(*args)], expected * 2, strict=True):
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-4, err_msg=graph.text, strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_give_the_results_and_the_faults_of_the_reference(seed):
    check_graph(seed, "vm" if seed % 3 else "bytecode")
