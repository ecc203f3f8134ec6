"""A write to a result shows in no other result, in no argument and in no later call."""

import itertools

import batonvm
import numpy as np
import pytest
from batonvm import ADT
from support import function, script

RELAY = {
    "equal calls": "(zeros_like(%x), zeros_like(%x), abs(%x), abs(%x))",
    "identities": '(%x, copy(%x), cast(%x, dtype="float32"), nn.dropout(%x).0, transpose(%x), %x + 0f)',
    "views": "let %y = abs(%x); (%y, reshape(%y, newshape=[2, -1]), expand_dims(%y, axis=0), copy(%y))",
    "equal splits": "(split(%x, indices_or_sections=2), split(%x, indices_or_sections=2))",
    "constants": '(ones(shape=[4], dtype="int8"), ones(shape=[4], dtype="int8"), %w, %w, 1, 1)',
    "scalars": "(sum(%x), sum(%x), Some(sum(%x)), Some(sum(%x)))",
    "data": "(Cons(abs(%x), Cons(abs(%x), Nil)), Some((abs(%x), 1)), Some((abs(%x), 1)), ((abs(%x),),), ((abs(%x),),))",
    "with a closure": "let %y = abs(%x); (%y, abs(%x), fn () { %y }, ref(abs(%x)))",
}


def arrays_in(value):
    if isinstance(value, ADT | tuple):
        return [array for part in getattr(value, "fields", value) for array in arrays_in(part)]
    if isinstance(value, np.ndarray):
        return [value]
    return arrays_in(value() if callable(value) else value.value)


def assert_separate(main, x, *others):
    first = arrays_in(result := main(x))
    for one, other in itertools.combinations([x, *others, *first], 2):
        assert not np.shares_memory(one, other)
    expected = [array.copy() for array in first]
    for array in (*first, *others):
        array[...] = 77
    assert all(map(np.array_equal, arrays_in(main(x)), expected))
    return result


@pytest.mark.parametrize("size", [4, 400_000], ids=["copied", "handed over"])
@pytest.mark.parametrize("kind", RELAY)
def test_relay(executor, kind, size):
    text = f"def @main(%x: Tensor[(?), float32], %w: Tensor[({size}), float32]) {{ {RELAY[kind]} }}"
    x, weight = np.ones((2, size), "float32")
    assert_separate(batonvm.create_executor(batonvm.parse(text, {"w": weight}), executor)["main"], x, weight)


@pytest.mark.parametrize("type", ['R.Tensor(("n",), "float32")', "R.Tensor"])
def test_relax(executor, type):
    text = f"def main(x: {type}): return (x, R.abs(x), R.abs(x), R.astype(x, 'float32'), R.const([1]), R.const([1]))"
    assert_separate(function(script(text), executor), np.ones(400_000, "float32"))


def test_a_closure_keeps_what_it_captured(executor):
    x = np.ones(400_000, "float32")
    main = function("def @main(%x: Tensor[(?), float32]) { let %y = abs(%x); (%y, fn () { %x + %y }) }", executor)
    y, closure = main(x)
    x[:] = y[:] = 0
    assert closure().min() == 2
