"""Generators, and iterators that are used more than once."""

import itertools
from dataclasses import dataclass, field

import numpy as np
from cases import same, same_everywhere


@dataclass
class Tree:
    left: object
    value: int
    right: object

    def __iter__(self):
        if self.left is not None:
            yield from self.left
        yield self.value
        yield from self.right or ()


@dataclass
class Tickets:
    numbers: object = field(default_factory=itertools.count)


class Lexer:
    def __init__(self, text):
        self.letters = iter(text)
        self.numbers = itertools.count(1)

    def take(self):
        return next(self.numbers), next(self.letters, None)


def naturals():
    n = 0
    while True:
        print("at", n)
        yield n
        n += 1


def winding(xs, stop):
    for x in xs:
        if x == stop:
            return
        for y in range(x):
            if y == 3:
                break
        else:
            if x == 1:
                continue
            yield -x
        while x > 0:
            x -= 2
            match x:
                case 5:
                    break
                case 2:
                    yield "two"
                case _:
                    yield x
        else:
            yield None
    yield 100


def pairs(items):
    while (first := next(items, None)) is not None:
        yield first, next(items)


def batches(data, size):
    for start in range(0, len(data), size):
        yield data[start : start + size]


def flattened(nested):
    for item in nested:
        if isinstance(item, list):
            yield from flattened(item)
        else:
            yield item


@same_everywhere(0, 3)
def test_a_generator_takes_turns_with_its_loop(n):
    for x in naturals():
        print("got", x)
        if x >= n:
            return x


@same(([1, 2, 4, 7, 0], 9), ([3, 6, 2], 6), ([], 0))
def test_jumps_around_a_yield(xs, stop):
    return list(winding(xs, stop))


@same_everywhere(Tree(Tree(None, 1, Tree(None, 2, None)), 3, None))
def test_a_tree_that_yields_its_values(tree):
    return list(tree), sum(tree), max(tree), 2 in tree


@same([1, [2, [3, []]], 4])
def test_recursion(nested):
    return list(flattened(nested))


@same(0, 2)
def test_no_item_is_taken_early(n):
    numbers = naturals()
    taken = list(zip(range(n), numbers, strict=False)), list(itertools.islice(numbers, 1, 2 * n, 2))
    odd = list(itertools.islice((x * x for x in numbers if x % 2), n))
    return taken, odd, next(filter(lambda x: x > 20, numbers)), any(x > 22 for x in numbers), next(numbers)


@same([1, 2, 3, 4], [1, 2, 3])
def test_an_iterator_that_ends_within_a_generator(xs):
    return list(pairs(iter(xs)))


@same_everywhere(np.arange(5.0))
def test_views_that_are_yielded(data):
    for at, batch in enumerate(batches(data, 2)):
        batch += at
    return np.array([batch.sum() for batch in batches(data, 3)])


@same(3)
def test_a_local_generator_shares_variables(n):
    count, waiting = 0, [n]

    def drained():
        nonlocal count
        while waiting:
            count += 1
            item = waiting.pop()
            yield lambda: item  # noqa: B023

    getters = []
    for get in drained():
        getters.append(get)
        waiting += [get() - 1] if get() else []
    return count, [get() for get in getters]


@same(4)
def test_a_generator_expression_that_is_kept(n):
    scale = 1
    multiples = (i * scale for i in range(n) if i != 1)
    first, scale = next(multiples), 10
    return first, sum(multiples), sum(multiples)


@same([1, 2, 3, 4, 5], [1])
def test_an_iterator_that_is_used_again(xs):
    items = iter(xs)
    head, rest = next(items), list(zip(items, items, strict=False))
    xs.append(9)
    a = b = enumerate(xs)
    kept = filter(lambda x: print(x) or x > 1, xs)
    return head, rest, next(items, "ended"), next(a), list(b), next(kept), print("between"), list(kept)


@same("ab")
def test_iterators_in_fields(text):
    lexer = Lexer(text)
    return [lexer.take() for _ in range(3)]


@same(1)
def test_a_generator_that_asks_itself(n):
    def selfish():
        yield next(itself) + n

    itself = selfish()
    return next(itself)


@same(2)
def test_generators_see_what_their_loop_assigns(n):
    seen = []
    for y in (x + n for x in range(2) for _ in "ab"):
        seen.append(y)
        n += 1
    for at, y in enumerate(x + n for x in range(3)):
        seen.append(y)
        n += at
    return seen


@same(3)
def test_an_endless_source(n):
    odd = itertools.islice((x for x in itertools.count() if x % 2), n)
    chained = itertools.chain([7], naturals())
    return list(odd), next(chained), next(chained), any(y > 2 for y in (6 // x for x in range(n, -1, -1)))


@same(1)
def test_an_iterator_as_the_default_of_a_field(n):
    tickets = Tickets()
    return next(tickets.numbers) + n, next(tickets.numbers)


@same(2)
def test_a_generator_that_passes_on_an_endless_expression(n):
    def multiples():
        yield from (x for x in itertools.count(1) if x % n == 0)

    return list(itertools.islice(multiples(), 3))
