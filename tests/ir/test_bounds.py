"""Whatever is proved of sizes holds for every value that the assumptions allow."""

from itertools import product

import pytest
from batonvm.ir.bounds import Bounds, Interval
from batonvm.ir.symbolic import FUNCTIONS, Symbol, combine, fold
from hypothesis import given, settings
from hypothesis import strategies as st

N, M = Symbol("n"), Symbol("m")
RANGES = {N: Interval(-3, 6), M: Interval(0, 5)}
NAMES = st.sampled_from(["add", "sub", "mul", "floordiv", "floormod", "min", "max", "lt"])
SIZES = st.recursive(
    st.one_of(st.sampled_from([N, M]), st.integers(-4, 6)),
    lambda inner: st.builds(combine, NAMES, inner, inner),
    max_leaves=5,
)


def confined():
    bounds = Bounds()
    for symbol, interval in RANGES.items():
        bounds.confine(symbol, interval)
    return bounds


def values_of(*sizes):
    for point in product(*[range(low, high + 1) for low, high in RANGES.values()]):
        values = dict(zip(RANGES, point, strict=True))
        try:
            yield [fold(x, lambda leaf, v=values: v.get(leaf, leaf), lambda f, *a: FUNCTIONS[f](*a)) for x in sizes]
        except ZeroDivisionError:
            continue


@settings(max_examples=300)
@given(SIZES, SIZES, SIZES)
def test_intervals_and_proofs_are_sound(assumed, other, size):
    bounds = confined()
    bounds.assume_at_least(assumed, 0)
    bounds.assume_at_least(other, 1)
    (low, high), is_proved = bounds.of(size), bounds.is_at_least(size, assumed)
    for first, second, value in values_of(assumed, other, size):
        if first >= 0 and second >= 1:
            assert low <= value <= high
            assert value >= first or not is_proved


@pytest.mark.parametrize(
    ("size", "least"), [(M, N + 1), (2 * M, 2 * N + 1), (M * M, 0), (combine("floormod", N, 4), 0)]
)
def test_an_assumption_proves_what_follows_from_it(size, least):
    bounds = confined()
    bounds.assume_at_least(M, N + 1)
    assert bounds.is_at_least(size, least)


def test_an_assumption_ends_with_its_scope():
    bounds = confined()
    with bounds.scope():
        bounds.assume_at_least(M, N + 4)
        assert bounds.is_at_least(M, 1)
    assert not bounds.is_at_least(M, 1)
