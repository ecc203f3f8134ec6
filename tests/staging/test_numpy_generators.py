"""A `Generator` gives NumPy's own stream, and `agrees` also compares the state in which it is left."""

import numpy as np
import pytest
from plain import agrees, refusal


@pytest.fixture
def random():
    return np.random.default_rng(5)


def test_fractions(random, executor):
    def drawn(rng, n):
        return rng.random(), rng.random(dtype=np.float32), rng.random((2, n)), rng.uniform(-1, n), rng.random(())

    agrees(drawn, (random, 3), executor=executor)


def test_integers_of_any_range(random):
    def drawn(rng, low, high):
        return rng.integers(low, high), rng.integers(low, high, 9, endpoint=True)

    bounds = (0, 1), (-3, 4), (0, 2**31 + 1), (0, 2**32), (5, 2**62 + 9), (-(2**63), 2**63 - 1), (2, 2)
    agrees(drawn, *[(random, *each) for each in bounds])


def test_normal_and_exponential_draws_reach_their_tails(random):
    def drawn(rng, count, scale):
        return rng.normal(1, scale), rng.standard_normal(count), rng.exponential(scale, count)

    agrees(drawn, (random, 100_000, 2.0), (random, 1, -1.0))


def test_choices(random):
    def chosen(rng, items, p):
        return rng.choice(len(items)), rng.choice(items, 2), rng.choice(items, p=p), rng.choice(4, 3, False, p)

    items = np.arange(8.0).reshape(4, 2)
    agrees(chosen, *[(random, items, np.array(p)) for p in ([0.7, 0.1, 0.1, 0.1], [0.5, 0.5, 0, 0], [0.5, 0.1, 0, 0])])


def test_choices_without_replacement(random):
    calls = [(random, *each) for each in ((9, 9), (9, 0), (20_000, 400), (20_000, 401), (2, 3))]
    agrees(lambda rng, count, size: rng.choice(count, size, replace=False), *calls)


def test_shuffles(random):
    def shuffled(rng, rows, items):
        rng.shuffle(rows)
        rng.shuffle(items)
        return rng.permutation(7)

    agrees(shuffled, (random, np.arange(10).reshape(5, 2), ["a", "b", "c"]))


def test_what_is_lacking_is_refused_by_name(random):
    assert "`Generator.poisson`" in refusal(lambda rng: rng.poisson(2), random).message
    assert "astype" in refusal(lambda rng: rng.integers(4, dtype=np.int8), random).help
