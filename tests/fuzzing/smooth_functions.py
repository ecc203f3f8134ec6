"""Generates smooth Python functions that multiply many vectors by a few weights, for gradients and for batches.

Their statements mix products with what may break a batch's order: writes in place, views, lists, scalars and branches.
"""

import copy
import linecache
import os
from contextlib import nullcontext
from random import Random
from unittest import mock

import batonvm
import numpy as np
from batonvm.passes.optimising import batching
from batonvm.staging.jitted import Jitted
from checks import FaultError, quick_code
from plain import assert_same
from samples import Program

_WIDTH = 4
_VECTORS = [
    *["np.tanh(p['a'] @ V)", "np.tanh(V @ p['b'] + p['bias'])", "np.sin(p['wide'] @ np.concatenate([V, V]))"] * 3,
    *["np.tanh(p['b'].T @ V)", "(np.stack([V, V]) @ p['a']).mean(0)", "np.tanh(V.reshape(1, -1) @ p['b'])[0]"],
    *["np.tanh(table @ V)", "np.tanh(V * V + V)", "np.cos(V * S)", "table[I].copy()", "np.sin(table[I] + table[:, I])"],
    *["kept[I % len(kept)]", "np.tanh(rows[-1] + rows[0])", "V[::-1].copy()", "np.tanh(buffer)", "data[I]"],
    *["np.tanh(np.split(V @ p['wide'], 2)[1] * V)", "np.tanh(V * p['a'][:1, I])", "np.tanh(p['a'] @ buffer)"],
]
_SCALARS = [
    "np.tanh(V.sum())",
    "V[I]",
    "np.sin(S + S)",
    "np.tanh(V @ V)",
    "numbers[-1]",
    "s",
    "np.log(np.exp(V).sum())",
]
_STATEMENTS = [
    *["x = V", "y = V", "kept.append(V)"] * 2,
    *["s = S", "numbers.append(S)", "table[I] = V", "table[I] += 0.5 * V", "table[I, I] = S", "buffer[:] = V"],
    *["buffer[I] = 0.25", "buffer *= np.cos(V)", "rows = np.concatenate([rows, V[None]])", "table = table.T.copy()"],
    *["if S > 0.123: y = V", "if i % 3 == 0: x = V", "x = data[np.argmax(V * 0.37 + data[0])]", "x = data[I]"],
    *["for k in range(4): buffer[k] = 0.5 * buffer[k] + y[k]", "y = tree(p, V, 3)", "old = table.copy()"],
]
_TEXT = """import numpy as np
def tree(p, x, depth):
    if depth == 0:
        return np.tanh(p['a'] @ x)
    return np.tanh(p['wide'] @ np.concatenate([tree(p, x, depth - 1), tree(p, -x, depth // 2)]))
def main(p, data, rounds):
    x, y, s, table, buffer = data[0], p['bias'], data[0, 0], data * p['bias'], np.zeros(4)
    kept, numbers, rows, old = [y], [s], data[:1].copy(), data
    for i in range(rounds):
{}
    return (x + y + buffer).sum() + s + np.sin(table).sum() + np.mean(kept) + sum(numbers) + rows.mean() + old.mean()
"""


def smooth_program(seed):
    random = Random(seed)

    def filled(text, depth):
        choices = {
            "V": lambda: f"({filled(random.choice(_VECTORS), depth - 1)})" if depth > 0 else random.choice("xy"),
            "S": lambda: filled(random.choice(_SCALARS), depth - 1) if depth > 0 else "s",
            "I": lambda: random.choice(["i % 4", "(i * 3 + 1) % 4", "0", "-1"]),
        }
        return "".join(choices[letter]() if letter in choices else letter for letter in text)

    lines = [filled(random.choice(_STATEMENTS), random.choice([1, 1, 2])) for _ in range(random.randint(3, 8))]
    return Program(_TEXT.format("\n".join(f"        {line}" for line in lines)), ".py", [])


def check_smooth(program, trial, everything=False):
    """Every weight counts as large. A third of the programs are differentiated too."""
    os.environ["BATONVM_VERIFY"] = "1" if everything or trial.seed % 4 == 2 else ""
    random, names = np.random.default_rng(trial.seed), {}
    linecache.cache["<smooth>"] = len(program.text), None, program.text.splitlines(keepends=True), "smooth"
    exec(compile(program.text, "<smooth>", "exec"), names)
    shapes = {"a": (_WIDTH, _WIDTH), "b": (_WIDTH, _WIDTH), "wide": (_WIDTH, 2 * _WIDTH), "bias": (_WIDTH,)}
    weights = {name: 0.3 * random.normal(size=shape) for name, shape in shapes.items()}
    main, data = names["main"], random.normal(size=(_WIDTH, _WIDTH))
    with mock.patch.object(batching, "LEAST_WEIGHT_BYTES", 0), nullcontext() if trial.seed % 10 == 1 else quick_code():
        try:
            compiled = Jitted(main)
            for rounds in (1, 9):
                assert_same(compiled(weights, data, rounds), main(weights, data, rounds))
            trial.has_result = True
            if everything or trial.seed % 3 == 0:
                trial.checks.append("gradient")
                _check_gradient(main, weights, data, random)
        except AssertionError as error:
            raise FaultError(str(error)) from None


def _check_gradient(main, weights, data, random):
    gradient = batonvm.grad(main)(copy.deepcopy(weights), data, 5)
    direction = {name: random.normal(size=each.shape) for name, each in weights.items()}
    ends = [main({name: x + h * direction[name] for name, x in weights.items()}, data, 5) for h in (1e-6, -1e-6)]
    slope = sum(np.sum(gradient[name] * direction[name]) for name in weights)
    np.testing.assert_allclose(slope, (ends[0] - ends[1]) / 2e-6, 1e-4, 1e-6)
