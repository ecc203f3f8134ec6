"""What cannot be compiled is refused at the user's line, with what to write instead."""

import functools
import os
from collections import defaultdict

from cases import refused

total = 0


class Plain:
    def __init__(self, n):
        self.n = n


class Late:
    def __init__(self, n):
        shown = [self]
        self.n = len(shown) + n  # here


@functools.cache
def remembered(n):
    return n


def counting(n):
    yield n


@refused("`try`", 1)
def test_try(n):
    try:  # here
        return 1 // n
    except ZeroDivisionError:
        return 0


@refused("a global", 1)
def test_assigning_a_global(n):
    global total  # here
    total = n


@refused("generator", 1)
def test_a_generator_function(n):
    return list(counting(n))  # here


@refused("generator", 1)
def test_a_generator_that_is_kept(n):
    squares = (i * i for i in range(n))  # here
    return sum(squares), sum(squares)


@refused("only once", [1])
def test_an_iterator_that_is_used_twice(xs):
    pairs = enumerate(xs)  # here
    return list(pairs), list(pairs)


@refused("only once", [1])
def test_an_iterator_in_a_list(xs):
    both = [iter(xs)] * len(xs)  # here
    return [list(each) for each in both]


@refused("order of a set", {1, 2})
def test_the_order_of_a_set(s):
    return [x + 1 for x in s]  # here


@refused("order of a set", {1, 2})
def test_effects_in_the_order_of_a_set(s):
    return any(print(x) for x in s)  # here


@refused("`is`", [1], [1])
def test_the_identity_of_lists(a, b):
    return a is b  # here


@refused("identity", 1)
def test_equality_by_identity(n):
    return Plain(n) == Plain(n)  # here


@refused("address", 1)
def test_a_text_with_an_address(n):
    print(Plain(n))  # here


@refused("no field", 1)
def test_a_new_field(n):
    Plain(n).other = 2  # here


@refused("passed on", 1)
def test_a_field_after_self_has_been_passed_on(n):
    return Late(n).n


@refused("cache", 1)
def test_a_cache_that_outlives_the_call(n):
    return remembered(n)  # here


@refused("getpid", 1)
def test_a_foreign_function(n):
    return os.getpid() + n  # here


@refused("complex", 1)
def test_complex_numbers(n):
    return n * 1j  # here


@refused("comprehension", [1])
def test_a_name_that_leaves_its_comprehension(xs):
    doubled = [last := 2 * x for x in xs]  # here
    return doubled, last


@refused("cannot be returned", 1)
def test_returning_a_defaultdict(n):  # here
    return defaultdict(int, {n: 1})
