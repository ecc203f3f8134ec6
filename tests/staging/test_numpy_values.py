"""What NumPy's functions give. Each test has several expressions, since a compilation costs more than they do."""

import batonvm
import numpy as np
import pytest
from plain import agrees, refusal

RANDOM = np.random.default_rng(0)
VECTOR, MATRIX, BLOCK = [RANDOM.normal(size=shape) for shape in (5, (3, 4), (2, 3, 4))]
SQUARE = RANDOM.normal(size=(3, 3)) + 3 * np.eye(3)
WHOLES = np.array([3, -1, 0, 2, 2])
ODD = np.array([1.0, np.nan, -np.inf, np.inf, -0.0])


def test_pythons_numbers_give_way_and_numpys_do_not():
    def mixed(a, n, x, scalar):
        return a + n, a * x, a * scalar, a / n, a[0] + n, a + np.array(n), np.where(a > 0, a, n), a.sum(), a.mean()

    dtypes = ("bool", "uint8", "float16")
    agrees(mixed, *[(WHOLES.astype(dtype), 3, 1.5, np.float32(2)) for dtype in dtypes])


def test_integers_wrap_and_divide_as_numpys_do(executor):
    def wrapped(a, n):
        return a + a, a // n, a % n, a // (a - a), a**2, a << 7, a < 1000, abs(a), a.clip(-300, n)

    agrees(wrapped, (np.array([100, -128, 0, 7], "int8"), -3), executor=executor)


def test_signed_and_unsigned_integers_compare_exactly():
    agrees(lambda a, b, n: (a == b, b < a, a > n), (np.array([2**64 - 1, 0, 5], "uint64"), np.array([-1, 0, 9]), -2))


def test_products_of_bools_are_bools():
    agrees(lambda a: (a @ a.T, np.einsum("ij,ij->i", a, a), np.outer(a, a)), (MATRIX > 0,))


def test_nan_and_infinity():
    def odd(a):
        found = np.sort(a), a.argmax(), np.maximum(a, 0), np.nanmax(a), np.nan_to_num(a), np.isclose(a, a)
        return found, a // 2, a**0.5, np.heaviside(a, 0.5), np.isin(a, a), np.percentile(a, 50)

    agrees(odd, (ODD,))


def test_empty_axes():
    def empty(a):
        return a.sum(0), a.max(1), a.T @ a, a[::-1, 1], a[a > 0], a.T.reshape(-1), np.repeat(a, 2), np.isin(1, a)

    agrees(empty, (np.zeros((0, 3)),))


def test_scalars_and_arrays_without_axes():
    def scalars(a, x):
        return a + 1, a[()], a[...], a.sum(0), np.flip(a), a[()][None], np.squeeze(x), np.clip(x, 0, 1), np.sum(x)

    agrees(scalars, (np.array(2.5), 1.5))


def test_indexing(executor):
    def parts(a, keys, n):
        basic = a[n], a[..., ::n], a[None, 1, 9:], a.T[1][::-1]
        return basic, a[0, :, keys], a[:, keys, keys], a[:, a[0] > 0], a[0][np.ix_(keys, keys)], a.flat[n]

    agrees(parts, (BLOCK, [2, 0], -2), executor=executor)


def test_a_tuple_made_of_an_array_indexes_one_element():
    agrees(lambda a, at: a[tuple(at)], (MATRIX, np.array([1, -1])))


def test_picking_and_repeating():
    def picked(a, keys, n):
        taken = np.take(a, keys, 1), np.delete(a, keys, 1), np.insert(a, n, 1, axis=1), np.insert(a[0], keys, 7)
        return taken, np.repeat(a, n), np.repeat(a, keys, 0), np.tile(a, (n, 1, 2)), np.roll(a, (1, n), (0, 1))

    agrees(picked, (MATRIX, [2, 0, 1], 2))


def test_padding():
    def padded(a):
        return np.pad(a, 1, constant_values=(1, 2)), np.pad(a[0], 7, "reflect"), np.pad(a[0], (5, 0), "symmetric")

    agrees(padded, (MATRIX,))


def test_lists_of_arrays():
    def joined(rows):
        return np.array(rows), np.stack(rows, 1), np.concatenate(rows), np.r_[0, rows[0]], np.c_[rows[0], rows[-1]]

    agrees(joined, ([VECTOR],), (list(MATRIX),))


def test_grids():
    def grids(a, n):
        spaced = np.linspace(a, 2 * a, n), np.meshgrid(a, np.arange(n)), np.triu_indices(n, 1)
        return spaced, list(np.ndindex(n, 2)), np.lib.stride_tricks.sliding_window_view(a, n)

    agrees(grids, (VECTOR, 3))


def test_statistics():
    def summary(a):
        spread = np.median(a, 1), np.percentile(a, [5, 100], axis=1), np.quantile(a, 0.3), a.std(0, ddof=1)
        return spread, np.corrcoef(a), np.histogram(a, 3), np.average(a, 1, a[0]), np.gradient(a[0])

    agrees(summary, (MATRIX.astype("float32"),))


def test_counting():
    def counted(a):
        return np.unique(a, return_counts=True), np.bincount(abs(a)), np.lexsort((-a, a > 0)), np.gcd(a, 4)

    agrees(counted, (WHOLES,))


def test_linear_algebra():
    def solved(a, n):
        return np.linalg.matrix_power(a, n), np.linalg.cholesky(a @ a.T), np.kron(a, a[0]), np.linalg.det(a)

    singular = np.zeros((3, 3))
    agrees(solved, (SQUARE, -2), (SQUARE, 5), (singular, -1), (singular, 0), (MATRIX, 2))


def test_an_error_has_numpys_class():
    def failing(case, a, keys):
        match case:
            case 0:
                return a[keys + 9]
            case 1:
                return a[keys[1:], keys[:2]]
            case 2:
                return a[keys > 0]
            case 3:
                return a + keys
            case 4:
                return a.reshape(5)
            case 5:
                return a[:0].max()
            case 6:
                return a.sum(2)
            case 7:
                return keys.astype(np.uint8) + (case - 8)
            case 8:
                keys += a[0, 0]
            case 9:
                return np.linalg.det(a)
        return bool(a)

    agrees(failing, *[(case, MATRIX, WHOLES) for case in range(11)])


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda a: np.linalg.svd(a), "svd"),
        (lambda a: np.full(2, None), "arrays of object"),
        (lambda a: np.zeros(2, complex), "arrays of complex128"),
        (lambda a: np.pad(a, 1, "mean"), "mode"),
        (lambda a: np.exp(a, where=a > 0), "`where` needs `out`"),
    ],
)
def test_a_refusal_says_what_to_write(function, words):
    error = refusal(function, MATRIX)
    assert words in error.message
    assert error.help


def test_the_logarithm_of_a_determinant():
    def both(a):
        sign, logarithm = np.linalg.slogdet(a)
        return sign, logarithm, np.linalg.slogdet(-a).sign, np.linalg.slogdet(a)

    others = [SQUARE[::-1], np.zeros((2, 2)), np.eye(3, dtype=int), np.eye(2, dtype="float32"), MATRIX]
    agrees(both, *[(a,) for a in (SQUARE, *others)], executor="debug")


def test_a_state_of_errors_that_raises_nothing():
    def logarithms(xs):
        total = 0.0
        for x in xs:
            with np.errstate(divide="ignore"), np.errstate(invalid="warn") as state:
                if np.isnan(logarithm := np.log(x)):
                    continue
            total += logarithm
        return total, state

    agrees(logarithms, (np.array([2.0, -1.0]),), (np.array([0.0]),), executor="debug")


def test_an_array_of_lists_that_may_nest_without_end():
    def nested(xs, depth):
        for _ in range(depth):
            xs = [xs]
        return np.array(xs)

    compiled = agrees(nested, ([1, 2], 0), executor="debug")
    with pytest.raises(batonvm.CompileError, match="rank of an array"):
        compiled([1, 2], 2)
