import batonvm
import numpy as np
import pytest
from support import function

DETERMINANT, INVERSE = (
    f"def @main(%x: Tensor[(?, ?, ?), float64]) {{ {name}(%x) }}" for name in ("relax.onnx.det", "matrix_inverse")
)


@pytest.mark.parametrize(("text", "by_lapack"), [(DETERMINANT, np.linalg.det), (INVERSE, np.linalg.inv)])
def test_ordinary_matrices_give_what_lapack_gives(text, by_lapack, executor):
    main, random = function(text, executor), np.random.default_rng(0)
    for count, size in [(0, 3), (2, 0), (2, 1), (5, 4), (3, 20)]:
        x = random.normal(size=(count, size, size))
        np.testing.assert_allclose(main(x), by_lapack(x), rtol=1e-9, strict=True)


def test_an_infinity_on_the_diagonal_stays_in_its_place(executor):
    x = np.diag([np.inf, -2])[None]
    assert function(DETERMINANT, executor)(x).tolist() == [-np.inf]
    assert function(INVERSE, executor)(x).tolist() == [[[0, 0], [0, -0.5]]]


def outcome(main, x):
    try:
        return main(x)
    except batonvm.ExecutionError:
        return np.array([])


@pytest.mark.parametrize("text", [DETERMINANT, INVERSE])
@pytest.mark.parametrize("odd", [[], [np.inf, -np.inf], [np.nan, np.inf]])
def test_the_executors_agree_on_matrices_that_are_singular_or_not_finite(text, odd):
    debug, native, random = function(text, "debug"), function(text), np.random.default_rng(0)
    for size in [2, 3, 4] * 50:
        x = random.choice([0.0, 0, 1, 2, 3, -3, 5, 7, *odd], (1, size, size))
        x[0, 0] = x[0, 0] if odd else x[0, 1:].sum(0)  # singular, unless rounding hides it
        expected = outcome(debug, x)
        scale = abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(outcome(native, x), expected, atol=1e-9 * scale, strict=True, err_msg=str(x))
