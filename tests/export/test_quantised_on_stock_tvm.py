"""Quantised classifiers keep every bit when they are exported."""

import batonvm
import numpy as np
import pytest
from quantised_models import CLASSIFIERS

pytest.importorskip("tvm")


@pytest.mark.parametrize("name", ["tflite_int8", "pytorch"])
def test_tvm_gives_the_same_bits(name):
    from stock_tvm import built_by_tvm

    module, image = CLASSIFIERS[name]()
    expected = batonvm.create_executor(module, "debug")["main"](image)
    for theirs, ours in zip(built_by_tvm(batonvm.to_relax(module))(image), expected, strict=True):
        np.testing.assert_array_equal(theirs, ours, strict=True)
