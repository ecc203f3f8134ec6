"""Zeros of both signs, infinities and NaN go through each elementwise operator as through its reference."""

from itertools import product

import numpy as np
import pytest
from batonvm.ir.loop_builder import OperatorError
from batonvm.ops.application import evaluate, operands_of
from batonvm.ops.registry import RELAX_OPERATORS, RELAY_OPERATORS
from ml_dtypes import bfloat16
from support import floats, function, run

SPECIAL = [0.0, -0.0, 0.5, -1, 2, -3, np.inf, -np.inf, np.nan]


def applications():
    """Of the operators that need no attribute."""
    for declared in dict.fromkeys([*RELAY_OPERATORS.values(), *RELAX_OPERATORS.values()]):
        if declared.is_elementwise and all(hasattr(declared, name) for name in declared.defaults):
            operands = [
                floats(*each) for each in zip(*product(SPECIAL, repeat=len(operands_of(declared))), strict=True)
            ]
            try:
                evaluate(declared(), operands)
            except OperatorError:  # it takes no floats
                continue
            yield pytest.param(declared(), operands, id=declared.name)


@pytest.fixture(scope="module")
def machine():
    return function("def @main() { () }").executor


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), (bfloat16, 2e-2)])
@pytest.mark.parametrize(("operator", "operands"), list(applications()))
def test_a_kernel_agrees_even_on_the_sign_of_zero(operator, operands, dtype, tolerance, machine):
    operands = [each.astype(dtype) for each in operands]
    actual, expected = machine.apply_open(operator, *operands), evaluate(operator, operands)
    actual, expected = actual.astype("float32"), expected.astype("float32")
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 100)
    is_zero = (expected == 0) & (actual == 0)
    np.testing.assert_array_equal(np.signbit(actual[is_zero]), np.signbit(expected[is_zero]))


def test_a_power_of_a_half_is_no_square_root_and_relu_gives_a_positive_zero(executor):
    text = "def @main(%x: Tensor[(2), float32]) { (power(%x, 0.5f), 1f / nn.relu(%x)) }"
    assert run(text, floats(-0.0, -np.inf), executor=executor) == "([0.0, inf], [inf, inf])"


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "sigmoid"])
def test_a_function_of_a_tensor_that_is_known_to_be_constant(name):
    filled = [f"{name}(full_like(%x, {number}f))" for number in (0, 1, 30, 200, -1, -200)]
    text = f"def @main(%x: Tensor[(?), float32]) {{ ({name}(zeros_like(%x)), {', '.join(filled)}) }}"
    np.testing.assert_allclose(*[function(text, kind)(np.ones(20, "float32")) for kind in ("vm", "debug")], 1e-6)
