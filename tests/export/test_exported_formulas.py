"""Tensor expressions on stock TVM."""

import batonvm
import numpy as np
import pytest
from batonvm.compat import relax, te, tirx, topi
from stock_tvm import built_by_tvm


def padded_row_sums(x):
    hidden, k = topi.nn.relu(x), te.reduce_axis((0, 3))
    sums = te.compute(x.shape[:1], lambda i: te.sum(hidden[i, k] * k, axis=k))
    return te.compute((x.shape[0] + 1,), lambda i: te.if_then_else(i > 0, sums[i - 1], -1))


def test_formulas_and_operators_are_exported():
    pytest.importorskip("tvm")
    x, builder = relax.Var("x", relax.TensorType((tirx.Var("n", "int64"), 3), "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit_te(padded_row_sums, x))
    main = built_by_tvm(batonvm.to_relax(builder.get()))
    assert main(np.array([[1, 2, 3], [4, -5, 6]], "float32")).tolist() == [-1, 8, 12]
