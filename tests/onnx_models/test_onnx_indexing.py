"""Gathers, scatters, selections, masks and blocks of pixels."""

import numpy as np
import pytest
from onnx import defs
from onnx_support import assert_fails, check, check_reading, check_sparingly, ints, model_of, normal, refusal

X, NEWEST = normal(2, 3, 4), defs.onnx_opset_version()
ROWS, PAIRS = ints([2, -3, 1], [-1, 2, 2]), ints([1, -1], [0, 0], [1, 2])
REPEATS = np.int32([[3, 1, 3], [2, 2, 0], [3, 1, 3], [2, 1, 9]])


def test_gathers():
    check_sparingly(
        "y = GatherElements<axis=-1>(x, i)", expected=np.take_along_axis(X[0, :2], ROWS, 1), x=X[0, :2], i=ROWS
    )
    check_reading("y = GatherND(x, i)", {"i": PAIRS}, x=X)
    check("y = GatherND<batch_dims=1>(x, i)", symbolic=False, x=X, i=PAIRS[:2])


@pytest.mark.parametrize("reduction", ["max", "mean"])
def test_updates_of_one_element_are_combined(reduction):
    nodes = f'y = ScatterElements<axis=1, reduction="{reduction}">(x, i, u)'
    check_sparingly(nodes, opset=NEWEST, x=normal(2, 3), i=ROWS, u=normal(2, 3, seed=1))


def test_a_mean_of_integers_does_not_overflow():
    x, updates, expected = ints(2**63 - 1, -7, 5), ints(2**63 - 3, 0), ints(2**63 - 2, -4, 5)
    nodes = 'm = ScatterND<reduction="mean">(x, i, u) y = Sub(m, e)'
    check_sparingly(nodes, {"i": ints([0], [1]), "e": expected}, opset=NEWEST, expected=ints(0, 0, 0), x=x, u=updates)


def test_scatters_replace():
    check_sparingly("y = ScatterND(x, i, u)", x=X, i=PAIRS[:2], u=normal(2, 4))
    check_reading("y = Scatter(x, i, u)", opset=9, expected=ints(8, 2, 7), x=ints(1, 2, 3), i=ints(2, 0), u=ints(7, 8))


def test_a_circular_cache_wraps():
    check_sparingly('y = TensorScatter<mode="circular">(x, u, i)', opset=24, x=X, u=normal(2, 2, 4), i=ints(2, 0))


def test_sequences_are_reversed_up_to_their_lengths():
    check_sparingly("y = ReverseSequence(x, n)", x=X, n=ints(2, 1, 2))


@pytest.mark.parametrize(("k", "checker"), [(0, check_reading), (3, check_sparingly)])
def test_the_first_of_equals_comes_first_in_a_top(k, checker):
    order = np.argsort(REPEATS, 0, kind="stable")[:k]
    expected = [np.take_along_axis(REPEATS, order, 0), order]
    checker("y, i = TopK<axis=0, largest=0>(x, k)", expected=expected, x=REPEATS, k=ints(k))


def test_a_top_had_its_count_as_an_attribute():
    check_reading("y, i = TopK<k=2>(x)", opset=9, expected=[ints(3, 3), ints(0, 2)], x=ints(3, 1, 3))


@pytest.mark.parametrize("x", [REPEATS > 2, np.zeros((2, 2), "float32")], ids=["some", "none"])
def test_the_coordinates_of_what_is_not_zero(x):
    check("i = NonZero(x) j = Transpose(i) y = Add(j, j)", x=x)


def test_a_condition_may_be_shorter_than_the_axis():
    check_sparingly(
        "y = Compress<axis=-1>(x, c) z = Compress(x, c)", outputs=["y", "z"], x=X, c=np.array([True, False, True])
    )


def test_distinct_values_and_rows():
    expected = [np.int32([3, 1, 2]), ints(0, 1, 3), ints(0, 1, 0, 2), ints(2, 1, 1)]
    check_sparingly("y, i, j, n = Unique<sorted=0>(x)", expected=expected, x=REPEATS.ravel()[:4])
    check_reading("y = Unique<axis=0>(x)", expected=np.unique(REPEATS, axis=0), x=REPEATS)


@pytest.mark.parametrize(("opset", "last"), [(9, 5), (11, 7)])
def test_a_hot_index_counts_from_the_end_in_later_opsets(opset, last):
    expected = ints([5, 5, 5], [7, last, 5])
    check_reading(
        "y = OneHot<axis=0>(i, n, v)", opset=opset, expected=expected, i=ints(1, -1, 2), n=ints(2), v=ints(5, 7)
    )


def test_masks():
    check_sparingly("y = OneHot(i, n, v)", {"n": np.float32(3), "v": np.float32([0, 2])}, i=ROWS)
    check_sparingly("y = Trilu<upper=0>(x, k) z = Trilu(x)", outputs=["y", "z"], x=X, k=np.int64(-1))
    check_sparingly("y = EyeLike<k=1, dtype=11>(x)", x=REPEATS)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_blocks_of_pixels_there_and_back(mode):
    nodes = f'y = SpaceToDepth<blocksize=2, mode="{mode}">(x) z = DepthToSpace<blocksize=2, mode="{mode}">(y)'
    check_sparingly(nodes, opset=NEWEST, outputs=["y", "z"], x=normal(1, 3, 2, 4))


@pytest.mark.parametrize(
    ("nodes", "i", "message"),
    [
        ("y = GatherElements(x, i)", ints([4]), "out of"),
        ("y = ScatterElements(x, i, i)", ints([-5]), "out of"),
        ("y = GatherND(x, i)", ints(0, 2**62), "out of"),
        ("y, j = TopK(x, i)", ints(4), "4"),
        ("y, j = TopK(x, i)", ints(-1), "`k` must be at least 0, but is -1"),
        ("y = TensorScatter<axis=1>(x, x, i)", ints(0, -1, 0, 0), "1 of the write indices"),
        ("y = ReverseSequence(x, i)", ints(1, 5, -1), "cannot hold 2 of the lengths"),
    ],
)
def test_an_index_out_of_range_stops_the_run(nodes, i, message):
    assert_fails(nodes, message, opset=NEWEST, x=REPEATS.astype("int64"), i=i)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ('y = ScatterND<reduction="xor">(x, k, x)', "`reduction` must be one of"),
        ("y, i = TopK(x, k)", "`k` is 5, but the axis has a size of 4"),
        ("y = Compress(x, x)", "the condition must be a vector"),
        ("y = TensorScatter<axis=0>(x, x)", "`axis` cannot be that of the batch"),
    ],
)
def test_a_refusal(nodes, message):
    assert message in str(refusal(model_of(nodes, {"x": X}, {"k": ints(5)}, NEWEST)))
