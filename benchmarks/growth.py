"""How the time from text to result grows with the length of a program."""

import os
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import batonvm
import numpy as np

SHORT, LONG, TARGET = 1_000, 10_000, 15
WIDE_SECONDS = 2
OPERATORS = ("add", "subtract", "multiply", "bitwise_xor")
START = np.arange(1, 5, dtype="int32")
without_cache = mock.patch.dict(os.environ, BATONVM_CACHE="off")


def steps(count, reach):
    """(operator, left operand, right operand) for each binding. The first two values are the parameters."""
    random = np.random.default_rng(count)
    return [(random.choice(OPERATORS), n - 1, max(0, n - 2 - random.integers(reach))) for n in range(2, count + 2)]


def program(plan, as_graph):
    def name(number):
        return f"%{number}" if as_graph and number > 1 else f"%v{number}"

    keyword = "" if as_graph else "let "
    lines = [f"{keyword}{name(n)} = {op}({name(a)}, {name(b)});" for n, (op, a, b) in enumerate(plan, 2)]
    return "\n".join(
        ["def @main(%v0: Tensor[(4), int32], %v1: Tensor[(4), int32]) {", *lines, name(len(plan) + 1), "}"]
    )


def best_time(seconds, count, as_graph):
    plan = steps(count, reach=5 if as_graph else 1)
    text, values = program(plan, as_graph), [START, START + 2]
    for operator, left, right in plan:
        values.append(getattr(np, operator)(values[left], values[right]))

    def text_to_result():
        np.testing.assert_array_equal(batonvm.compile(batonvm.parse(text))["main"](*values[:2]), values[-1])

    return min(seconds(text_to_result) for _ in range(3))


@without_cache
def run(seconds):
    print(f"\n{'bindings':31}{f'{SHORT:,}: s':>9}{f'{LONG:,}: s':>11}{'ratio':>6}")
    holds = True
    for label, as_graph in (("as lets", False), ("as a shared graph", True)):
        short, long = best_time(seconds, SHORT, as_graph), best_time(seconds, LONG, as_graph)
        holds &= long / short < TARGET
        verdict = "holds" if long / short < TARGET else "MISSED"
        print(f"{label:31}{short:9.2f}{long:9.2f}{long / short:8.2f}  under {TARGET}: {verdict}")
    return holds


def unrolled_lstm(steps, width=32):
    """As ONNX, with 15 nodes for each step."""
    import onnx.parser

    step = """x{t} = Squeeze (s{t}, first)  a{t} = Gemm (x{t}, w, b)  r{t} = Gemm (h{t}, w)  z{t} = Add (a{t}, r{t})
        i{t}, f{t}, g{t}, o{t} = Split <axis = 1, num_outputs = 4> (z{t})
        in{t} = Sigmoid (i{t})  kept{t} = Sigmoid (f{t})  out{t} = Sigmoid (o{t})  new{t} = Tanh (g{t})
        p{t} = Mul (kept{t}, c{t})  q{t} = Mul (in{t}, new{t})  c{next} = Add (p{t}, q{t})
        u{t} = Tanh (c{next})  h{next} = Mul (out{t}, u{t})  y{t} = Unsqueeze (h{next}, first)"""
    parts, results = (", ".join(f"{name}{t}" for t in range(steps)) for name in "sy")
    weights = ", ".join(map(str, np.random.default_rng(0).normal(0, 0.2, 4 * width * width).round(3)))
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18]>
        lstm (float[{steps}, 2, {width}] x, float[2, {width}] h0, float[2, {width}] c0)
        => (float[{steps}, 2, {width}] y)
        <int64[1] first = {{0}}, float[1] b = {{0.1}}, float[{width}, {4 * width}] w = {{{weights}}}> {{
        {parts} = Split <num_outputs = {steps}> (x)
        {" ".join(step.format(t=t, next=t + 1) for t in range(steps))}
        y = Concat <axis = 0> ({results}) }}""")
    return model, [np.ones((steps, 2, width), "float32"), *np.ones((2, 2, width), "float32")]


@without_cache
def run_wide(seconds):
    """From a file to the result, with the cache off."""
    row, (model, inputs) = np.ones(8, "float32"), unrolled_lstm(256)
    params, names = (", ".join(f"%x{n}{type}" for n in range(600)) for type in (": Tensor[(?), float32]", ""))
    split = "def @main(%x: Tensor[(800, 8), float32]) { split(%x, indices_or_sections=800) }"
    files = {
        "split.rly": (split.encode(), [np.tile(row, (800, 1))]),
        "concatenate.rly": (f"def @main({params}) {{ concatenate(({names})) }}".encode(), [row] * 600),
        "unrolled.onnx": (model.SerializeToString(), inputs),
    }
    holds = True
    with tempfile.TemporaryDirectory() as folder:
        for name, (content, args) in files.items():
            (path := Path(folder, name)).write_bytes(content)
            best = min(seconds(partial(_first_result, path, args)) for _ in range(3))
            print(f"{name:31}{best:9.2f} s  under {WIDE_SECONDS}: {'holds' if best < WIDE_SECONDS else 'MISSED'}")
            holds &= best < WIDE_SECONDS
    return holds


def _first_result(path, args):
    batonvm.compile(batonvm.load(path))["main"](*args)
