"""What cannot be compiled is refused at the user's line, with what to write instead."""

import functools
import itertools
import os
from collections import defaultdict

import numpy as np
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


def echo(n):
    return (yield n)  # here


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


@refused("has a value", 1)
def test_a_generator_that_is_sent_values(n):
    return list(echo(n))


@refused("from a generator", 1)
def test_a_generator_whose_items_would_be_taken_early(n):
    return list(itertools.accumulate(counting(n)))  # here


@refused("reads `n`", 1)
def test_a_generator_whose_variable_changes(n):
    both = [(i * n for i in range(3))]  # here
    n += 1
    return list(both[0])


@refused("errstate", 1.0)
def test_errors_of_floats_as_exceptions(x):
    with np.errstate(divide="raise"):  # here
        return np.log(x)


@refused("`with`", "name")
def test_another_context(name):
    with open(name):  # here
        return 1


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


@refused("`is`", np.ones(1), np.ones(1))
def test_the_identity_of_arrays(a, b):
    return a is b  # here


@refused("are one `Plain`", *[Plain(1)] * 2)
def test_the_identity_of_an_object_that_is_passed_twice(a, b):
    return a is b  # here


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
def test_returning_a_defaultdict_of_a_closure(n):  # here
    return defaultdict(lambda: n, {n: 1})
