"""The Python functions of operators that do more than make one call."""

from types import SimpleNamespace

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.compat import relax, relay


def values(*expressions, kind="debug"):
    module = tvm.IRModule.from_expr(relay.Tuple(list(expressions)))
    return [each.numpy().tolist() for each in relay.create_executor(kind, module).evaluate()()]


def test_sparse_matrices_come_as_triples_or_objects():
    parts = relay.const([1, 2]), relay.const([1, 1]), relay.const([0, 1, 2])
    matrix, dense = SimpleNamespace(data=parts[0], indices=parts[1], indptr=parts[2]), relay.const([[1, 10], [0, 0]])
    products = relay.nn.sparse_dense(dense, parts), relay.nn.sparse_add(dense, matrix)
    expected = [[[10, 20], [0, 0]], [[1, 11], [0, 2]], [0, 0, 2]]
    assert values(*products, relay.nn.sparse_transpose(matrix)[2]) == expected
    with pytest.raises(tvm.TVMError, match=r"is given as `.data, indices, indptr.`"):
        relay.nn.sparse_add(dense, dense)


def test_coordinates_and_segments():
    indices, entries, shape = relay.const([[1, 1]]), relay.const([5]), relay.const([2, 2])
    assert values(
        *relay.sparse_fill_empty_rows(indices, entries, shape, relay.const([7])).fields,
        relay.sparse_reshape(indices, shape, relay.const([-1]))[0],
        relay.sparse_to_dense(indices, shape + shape - shape, entries),
        relay.segment_sum(relay.const([1, 2, 4]), relay.const([1, 1]), 2),
    ) == [[[0, 0], [1, 1]], [7, 5], [True, False], [[3]], [[0, 0], [0, 5]], [0, 3]]


def test_draws_follow_their_distributions():
    key = relay.random.threefry_key(2**64 + 3)
    draws = [relay.random.uniform(key, [4000], "float64", 2, 4), relay.random.normal(key, [4000], mean=1, scale=3)]
    draws.append(relay.random.multinomial(key, relay.const([1.0, 0.0, 3.0]), 4000))
    words, *numbers = values(key, *[relay.TupleGetItem(each, 1) for each in draws], kind="vm")
    assert words == [3, 1, 0, 0, 0, 0, 0, 0, 2**63, 0]
    moments = [(np.mean(each), np.std(each)) for each in numbers]
    np.testing.assert_allclose(moments, [(3, 3**-0.5), (1, 3), (1.5, 0.75**0.5)], atol=0.15)


def test_a_blocked_weight_is_packed_like_a_plain_one():
    x, weight = (
        np.random.default_rng(0).normal(size=shape).astype("float32") for shape in [(1, 8, 6, 6), (16, 8, 1, 3)]
    )
    data, blocked = relay.var("x", shape=x.shape), weight.reshape(4, 4, 4, 2, 1, 3).transpose(0, 2, 4, 5, 3, 1)
    layouts = {"data_layout": "NCHW", "kernel_layout": "OIHW2i4o"}
    module = tvm.IRModule.from_expr(relay.nn.contrib_conv2d_nchwc(data, relay.const(blocked), **layouts))
    expected = np.einsum("nchwt,oct->nohw", np.lib.stride_tricks.sliding_window_view(x, 3, -1), weight[:, :, 0])
    np.testing.assert_allclose(batonvm.compile(module)["main"](x), expected, atol=1e-4)


def test_an_index_map_may_be_a_python_function():
    x, builder = relax.Var("x", relax.TensorStructInfo((2, 3), "int32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(relax.op.layout_transform(x, lambda row, at: (at // 2, 2 * row + at % 2), -1))
    text = builder.get().astext()
    assert "index_map=lambda i0, i1: (i1 // 2, i0 * 2 + i1 % 2), pad_value=-1" in text
    main = batonvm.create_executor(batonvm.parse(text), "debug")["main"]
    assert main(np.int32([[1, 2, 3], [4, 5, 6]])).tolist() == [[1, 2, 4, 5], [3, -1, 6, -1]]
    with pytest.raises(tvm.TVMError, match="an index map may only add and subtract"):
        relax.op.layout_transform(x, lambda row, at: (row * at,))
