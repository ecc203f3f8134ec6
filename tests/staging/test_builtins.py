"""Python's numbers, its built-in functions, `math`, `itertools` and `functools`."""

import functools
import itertools
import math
import operator

import batonvm
import numpy as np
import pytest
from cases import same, same_everywhere

PAIRS = [(7, 2), (-7, 2), (7, -2), (0, 3), (3, 0)]


@same_everywhere(*PAIRS, (7.5, -2.0), (1.0, 0.0))
def test_arithmetic(a, b):
    return a + b, a - b, a * b, -a, +a, abs(a), a**2, a / b, a // b, a % b, divmod(a, b), a**b


@same(([0.1] * 10,), ([1e100, 1.0, -1e100],), ([1e308, 1e308],))
def test_a_sum_of_floats_is_rounded_as_this_python_does(xs):
    return sum(xs) == 1.0, sum(x for x in xs) == math.inf, sum(xs, np.float64(0)) == 1.0


@same((6, 3), (-6, 62 - 3), (1, -1), (True, True))
def test_bits(a, b):
    return a & b, a | b, a ^ b, ~a, a >> b, a << b, a.bit_length(), a + b, -a


@pytest.mark.parametrize(
    "function",
    [lambda n: n + n, lambda n: -n - n - 1, lambda n: n * 2, lambda n: n**2, lambda n: n << 1, lambda n: int(n * 4.0)],
)
def test_an_int_does_not_wrap(function):
    with pytest.raises(OverflowError):
        batonvm.jit(function)(2**62)


@same((2**53 + 1, 2.0**53), (2**63 - 1, 2.0**63), (3, 3.0), (3, math.nan), (-3, -2.5))
def test_ints_and_floats_compare_exactly(n, x):
    return n == x, n > x, x < n, n <= x, x != n


@same(2.5, -3.5, 0.125, math.inf, math.nan)
def test_conversions(x):
    return bool(x), int(x), float(int(x)), round(x), round(x, 2), math.floor(x), math.ceil(x), x.is_integer()


@same(0.5, 2.0, -1.0, 0.0, 1000.0)
def test_math(x):
    plain = math.sin(x), math.atan2(x, 2), math.hypot(x, 1), math.copysign(2, x), math.isclose(x, 0.5), math.erf(x)
    return plain, math.sqrt(x), math.log(x), math.log(x, 2), math.exp(x), math.pow(x, 3), math.pi * x


@same((12, 5), (0, 0), (-1, 2))
def test_whole_math(n, k):
    return math.gcd(n, k), math.lcm(n, k), pow(n, k, 7), math.comb(n, k), math.factorial(k), math.isqrt(n)


@same_everywhere(([3, 1, 2], 2), ([], 0))
def test_comprehensions(xs, n):
    x = "kept"
    nested = [(x, y) for x in xs if x > 1 for y in range(x) if y != n]
    return nested, [[x * y for y in xs] for x in xs], x, sum(x * x for x in xs), tuple(x for x in xs)


@same((1, 10, 3), (10, 1, -4), (1, 1, 1), (1, 2, 0))
def test_ranges(a, b, c):
    r = range(a, b, c)
    return list(r), len(r), list(reversed(r)), 4 in r, list(r[1:]), bool(r), r == range(a, b), str(r), r[-1]


@same(([1, 2, 3], "ab"))
def test_zip_and_enumerate(xs, text):
    pairs = list(zip(xs, text, strict=False))
    numbers, letters = zip(*pairs, strict=True)
    return pairs, numbers, letters, list(enumerate(reversed(xs), 1)), dict(pairs), list(zip(xs, xs[::-1], strict=True))


@same(([(2, "b"), (1, "z"), (2, "a"), (1, "c")],), ([],))
def test_sorting_is_stable(pairs):
    first = operator.itemgetter(0)
    orders = sorted(pairs), sorted(pairs, key=first), sorted(pairs, key=lambda p: p[0], reverse=True)
    return orders, min(pairs, default=None), max(pairs, key=first), min(pairs, key=first)


@same((1, 1.0), (2, 0.5), (1, math.nan))
def test_extremes_keep_their_classes(n, x):
    return min(n, x), max(x, n), max(n, 0, x), min([x, n]), sum([n, x]), sum([]), sum([True, n > 1])


@same([0, 1, 0], [1, 2])
def test_any_and_all_stop_early(xs):
    found = next((x for x in xs if x > 1), None)
    return any(xs), all(xs), any(print(x) or x for x in xs), all(x and 1 // x for x in xs), found, next(x for x in xs)


@same(np.array([1.5, -2.0], np.float32))
def test_built_ins_on_arrays(a):
    return sum(a), max(a), min(a, key=abs), sorted(a), len(a), [x for x in a], any(a > 0), abs(a), float(a[0])


@same(1, 2.0, "s", None, [1])
def test_classes_are_tested(x):
    return isinstance(x, int | float), isinstance(x, (str, list)), type(x) is int, type(x) == str, type(x).__name__  # noqa: E721


@same([1, 2, 3])
def test_itertools(xs):
    chains = list(itertools.chain(xs, (9,))), list(itertools.chain.from_iterable([xs, xs]))
    sums = list(itertools.accumulate(xs)), functools.reduce(operator.mul, xs), math.prod(xs), math.fsum(xs)
    pairs = list(itertools.pairwise(xs)), list(itertools.product(xs, "ab")), list(zip(itertools.count(5), xs))
    return chains, sums, pairs, list(map(pow, xs, xs)), list(filter(None, [0, *xs]))


@same(([1, 2, 3, 4], 3), ([1], 0), ([], 2))
def test_combinatorics(xs, r):
    fixed = [a * b for a, b in itertools.combinations(xs, 2)]
    repeating = list(itertools.combinations_with_replacement(xs, r))
    return fixed, list(itertools.combinations(xs, r)), list(itertools.permutations(xs, r)), repeating


@same([1, 2, 3])
def test_more_itertools(xs):
    longest = list(itertools.zip_longest(xs, "a", fillvalue=0))
    return longest, list(itertools.islice(xs, 1, None)), list(itertools.repeat(xs[0], 2)), next(iter(xs))


@same(3)
def test_a_search_stops_at_what_it_finds(n):
    first = next(filter(lambda k: 6 // (n - k) > 2, range(9)))
    return first, next(k for k in itertools.count(n) if k % 7 == 0), [y for k in range(n) if (y := 2 * k) > 1]


@same(3)
def test_an_int_is_compared_with_a_wider_constant(n):
    return n < 10**30, n == 10**30, -(10**30) >= n, min(n, 10**30)  # noqa: SIM300
