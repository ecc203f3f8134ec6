"""Helpers, closures, lambdas and the ways to pass arguments."""

import functools
import operator

import numpy as np
from cases import same, same_everywhere


def scaled(x, by=2, /, *more, shift=0, **named):
    return x * by + shift + sum(more) + len(named)


def twice(f):
    return lambda x: f(f(x))


def depth(nested):
    return 1 + max([depth(each) for each in nested], default=0) if isinstance(nested, list) else 0


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **named):
        print("called", args)
        return function(*args, **named)

    return wrapper


@logged
def increment(x):
    return x + 1


def fill(xs, a, n):
    xs.append(n)
    xs += [n]
    a[n] += 1


@same_everywhere(3, 1.5, np.float32(2))
def test_defaults_and_keywords(x):
    return scaled(x), scaled(x, 3, 4, 5), scaled(x, shift=1, other=2), scaled(*(x, x), **{"shift": x})


@same(1)
def test_a_call_that_does_not_fit(x):
    return twice(x, x)


@same_everywhere(3)
def test_closures_share_their_variables(n):
    count = 0

    def bump(by=1):
        nonlocal count
        count += by
        return count

    bump()
    bump(n)
    count *= 2
    return bump(0.5), count


@same_everywhere(3)
def test_closures_bind_late_and_defaults_early(n):
    late, early = [lambda: i for i in range(n)], [lambda i=i: i for i in range(n)]  # noqa: B023
    return [f() for f in late], [f() for f in early]


@same(3, -3)
def test_functions_are_values(n):
    chosen = abs if n < 0 else twice(lambda x: x * n)
    table = {"neg": operator.neg, "own": chosen}
    return twice(twice(chosen))(n), [f(n) for f in table.values()], functools.partial(scaled, shift=n)(1)


@same(5)
def test_local_recursion(n):
    def even(k):
        return k == 0 or odd(k - 1)

    def odd(k):
        return k != 0 and even(k - 1)

    def subsets(k):
        return [[]] if k == 0 else [each + more for each in subsets(k - 1) for more in ([], [k])]

    return even(n), subsets(n - 2)


@same(2)
def test_counters_are_separate(n):
    def counter(total):
        def step():
            nonlocal total
            total += n
            return total

        return step

    a, b = counter(0), counter(10)
    return a(), a(), b(), a()


@same([1, [2, [3, []]], [4]])
def test_recursion_over_nested_lists(nested):
    return depth(nested)


@same(2)
def test_a_decorated_helper(n):
    return increment(increment(n))


@same_everywhere(([1], np.zeros(3), 2))
def test_helpers_write_in_place(xs, a, n):
    alias = xs
    fill(alias, a, n)
    return len(xs), a[n]


@same(60)
def test_a_local_function_with_a_cache(n):
    @functools.cache
    def fibonacci(k):
        return k if k < 2 else fibonacci(k - 1) + fibonacci(k - 2)

    @functools.lru_cache(maxsize=None)  # noqa: UP033
    def noisy(a, b):
        print(a, b)
        return a + b

    return fibonacci(n), noisy(1, n), noisy(1, n), noisy(n, 1)


@same(4)
def test_backtracking(n):
    found, columns = [], []

    def place(row):
        if row == n:
            found.append(tuple(columns))
            return
        for column in range(n):
            if all(column != c and abs(column - c) != row - r for r, c in enumerate(columns)):
                columns.append(column)
                place(row + 1)
                columns.pop()

    place(0)
    return found


@same([3, 1, 2])
def test_callables_as_keys(xs):
    names = ["bb", "a", "Ccc"]
    by_place = sorted(range(len(xs)), key=xs.__getitem__)
    return by_place, sorted(names, key=len), sorted(names, key=str.lower), list(map(str, xs)), max(xs, key=float)


def first_over(items, limit):
    for item in items:
        if item > limit:
            return item


@same(([(1, 1), (6, 2), (1, 0)], 2))
def test_a_helper_takes_a_generator_as_far_as_it_needs(pairs, limit):
    for at, ratio in enumerate(a // b for a, b in pairs):
        if ratio > limit:
            return at, first_over((a // b + limit for a, b in pairs), 4)
