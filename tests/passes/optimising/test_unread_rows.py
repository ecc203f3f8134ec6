"""A product computes only the rows that a slice reads."""

import numpy as np
import pytest
from batonvm.ir.expr import Apply
from support import after, failure, function, nodes

X, W = np.random.default_rng(0).standard_normal((2, 6, 6)).astype("float32")
PRODUCT = X @ W.T


def program(result, rows="6"):
    params = f"%x: Tensor[({rows}, 6), float32], %w: Tensor[(6, 6), float32], %at: int32"
    return f"def @main({params}) {{\n let %y = nn.dense(%x, %w);\n {result} }}"


def shapes_multiplied(text):
    module = after("drop_dead_code", text)
    return [module.type_of(each.args[0]).shape for each in nodes(module, Apply) if each.operator.has_weight]


@pytest.mark.parametrize(
    ("result", "expected", "shape"),
    [
        ("strided_slice(%y, begin=[4], end=[6])", PRODUCT[4:], (2, 6)),
        ("strided_slice(tanh(%y) * 2f, begin=[1], end=[6], strides=[2])", np.tanh(PRODUCT[1::2]) * 2, (3, 6)),
        ("strided_slice(%y, begin=[4], end=[6], axes=[1])", PRODUCT[:, 4:], (6, 6)),
        ("strided_slice(%y, begin=[5], end=[6]) + sum(%y)", PRODUCT[5:] + PRODUCT.sum(), (6, 6)),
        ("strided_slice(%y + %x, begin=[5], end=[6])", (PRODUCT + X)[5:], (6, 6)),
    ],
    ids=["rows", "after elementwise operators", "columns", "all are read too", "another matrix is added"],
)
def test_a_slice_of_a_product(result, expected, shape, executor):
    assert shapes_multiplied(program(result)) == [shape]
    np.testing.assert_allclose(function(program(result), executor)(X, W, 0), expected, 1e-5, 1e-5)


def test_an_index_out_of_range_keeps_its_error(executor):
    text = program('take(%y, %at, axis=0, mode="fast")', rows="?")
    np.testing.assert_allclose(function(text, executor)(X, W, 3), PRODUCT[3], 1e-5, 1e-5)
    assert str(failure(function(text, executor), X, W, 6)) == str(failure(function(text, "debug"), X, W, 6))
