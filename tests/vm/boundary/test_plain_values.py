"""The quick way across the boundary gives what the general one gives."""

import resource

import numpy as np
import pytest
from batonvm import ADT
from batonvm.ir.dtypes import DTYPES, EMULATED_FLOATS, FLOATS, highest, lowest
from batonvm.vm.executors import executor
from support import floats, function

TREE = "type Tree[a] { Leaf(a), Fork(Tree[a], int8, Tree[a]), Bare }"


def quick(monkeypatch, text):
    main = function(text)
    monkeypatch.setattr(executor, "Boundary", None)
    return main


@pytest.mark.parametrize("dtype", DTYPES)
def test_numbers_keep_their_bits_bare_and_boxed(monkeypatch, dtype):
    numbers = (
        [False, True]
        if dtype == "bool"
        else [-0.0, 0.1, 1e-7, 65504.0]
        if dtype in FLOATS
        else [int(lowest(dtype)), int(highest(dtype))]
    )
    main = quick(monkeypatch, f"def @main(%x: {dtype}, %y: ({dtype},)) {{ (%y.0, %x) }}")
    for number in numbers:
        array = np.array(number, dtype)
        for value in (array, array[()], *[number] * (dtype not in EMULATED_FLOATS)):
            assert [(each.dtype, each.tobytes()) for each in main(value, (value,))] == [(dtype, array.tobytes())] * 2


def test_a_shared_tree_is_not_unfolded(monkeypatch):
    main, leaf = quick(monkeypatch, f"{TREE} def @main(%x: Tree[Tensor[(?), float32]]) {{ %x }}"), floats(1, 2)
    tree = ADT("Fork", (ADT("Leaf", (leaf,)), -3, ADT("Bare")))
    for level in range(100):
        tree = ADT("Fork", (tree, level, tree))
    result = main(tree)
    assert result == tree
    assert result.fields[0] is result.fields[2]


def test_one_object_may_stand_for_values_of_two_types(monkeypatch):
    main, pair = quick(monkeypatch, "def @main(%x: (int8,), %y: (int64,)) { (%x, %y) }"), (-1,)
    assert [(part.dtype, part) for (part,) in main(pair, pair)] == [("int8", -1), ("int64", -1)]


def test_large_results_reuse_their_pages():
    main, x = function("def @main(%x: Tensor[(?), int32]) { %x + 1 }"), np.arange(10**7, dtype="int32")
    kept = main(x)
    main(x)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(50):
        main(kept)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 500
    assert np.array_equal(kept, x + 1)
