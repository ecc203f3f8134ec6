"""A generated program, and the random numbers that go into it."""

from dataclasses import dataclass
from random import Random

import ml_dtypes  # noqa: F401 (NumPy then knows bfloat16)
import numpy as np
from batonvm.ir.dtypes import DTYPES, FLOATS, highest, lowest

_SIZES = (0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 5, 6, 7, 8, 9, 17)
_SPECIAL_FLOATS = (np.nan, np.inf, -np.inf, -0.0, 0.0)


@dataclass(frozen=True)
class Program:
    text: str
    suffix: str
    calls: list  # the arguments of each call of `main`
    may_fail: bool = False  # else each call must give a result
    fields: tuple = ()  # of the result, each None if the generator does not know it
    gives_a_state: bool = False  # the first field of the result can be the first argument of another call


class Dice(Random):
    def __init__(self, seed, is_harsh):
        super().__init__(seed)
        self.is_harsh = is_harsh


def chance(random, probability):
    return random.random() < probability


def weighted(random, weights):
    return random.choices(list(weights), list(weights.values()))[0]


def recent(random, items):
    """Later items are likelier, which makes chains of uses."""
    return items[-1 - min(int(random.expovariate(0.7)), len(items) - 1)]


def random_size(random):
    return random.choice(_SIZES)


def random_dtype(random):
    return random.choice(DTYPES if chance(random, 0.5) else ("float32", "float32", "int32"))


def random_array(random, shape, dtype, is_positive=False):
    """Floats are quarters, so that their sums and products are exact. Some arrays hold extreme values."""
    numbers = np.random.default_rng(random.getrandbits(32))
    array = numbers.integers(1 if is_positive or dtype[0] == "u" else -8, 9, shape)
    array = np.asarray(array > 0 if dtype == "bool" else array / 4 if dtype in FLOATS else array).astype(dtype)
    is_harsh = getattr(random, "is_harsh", False)
    if array.size and dtype != "bool" and chance(random, 0.6 if is_harsh else 0.12):
        for _ in range(random.randint(1, 3)):
            array.flat[random.randrange(array.size)] = random.choice(_extremes(dtype, is_harsh))
    return array


def _extremes(dtype, is_harsh):
    if dtype in FLOATS:
        return _SPECIAL_FLOATS + (300.0, -300.0) * is_harsh  # which no byte holds
    return (lowest(dtype), highest(dtype), 0) + (-1,) * (is_harsh and dtype[0] == "i")


def in_some_layout(random, array):
    """A copy, which is at times not contiguous."""
    if not array.ndim or chance(random, 0.85):
        return array.copy()
    return np.array(array, order="F") if chance(random, 0.5) else np.repeat(array, 2, axis=-1)[..., ::2]
