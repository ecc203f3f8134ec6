"""Branches, loops, patterns and exceptions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from cases import same, same_everywhere


@dataclass(frozen=True)
class Leaf:
    value: int


@dataclass(frozen=True)
class Fork:
    left: "Leaf | Fork"
    right: "Leaf | Fork"


class Point(NamedTuple):
    x: int
    y: int


class LimitError(ValueError):
    def __init__(self, size, limit):
        super().__init__(f"{size} is over {limit}")
        self.size = size


TREE = Fork(Fork(Leaf(0), Leaf(2)), Fork(Leaf(3), Leaf(3)))


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


@same_everywhere(0, 7, 10)
def test_mutual_recursion(n):
    return is_even(n), is_odd(n)


@same_everywhere(0, 3, 6, 20)
def test_loops_with_jumps_and_else(n):
    total = 0
    for i in range(n):
        if i % 2:
            continue
        j = 0
        while j < i:
            j += 1
            if j == 3:
                break
        else:
            total += 100
            continue
        if total > 203:
            return -total
        total += j
    else:
        total += 0.5
    return total


@same_everywhere(0, 2)
def test_a_variable_that_no_round_assigned(n):
    for i in range(n):
        last = i
    return last, i


@same_everywhere(0, 1, 2, 3, 4)
def test_a_variable_changes_its_class(n):
    x = None
    for i in range(n):
        x = 1 if x is None else 2.5 if i == 1 else "a" if i == 2 else (x, i)
    return x


@same_everywhere(TREE, Leaf(1), Fork(Leaf(0), Leaf(5)), Fork(Leaf(3), Leaf(3)), Fork(Leaf(9), Leaf(7)))
def test_class_patterns(tree):
    match tree:
        case Leaf(0 | 1 as small):
            return small
        case Fork(Leaf(0), other) | Fork(other, Leaf(value=7)):
            return other
        case Fork(left=Leaf(a), right=Leaf(b)) if a == b:
            return a + b
        case _:
            return None


@same(([],), ([1],), ([1, 2],), ([0, 2, 3, 4],), ([5, 2, 3],))
def test_sequence_patterns(xs):
    match xs:
        case []:
            return "none"
        case [x]:
            return x
        case [0, *middle, last]:
            return middle, last
        case [first, *_] if first > 2:
            return first
    return -1


@same(0, 1, 2, 3, 4, 5, 6, 7)
def test_patterns_on_mixed_values(at):
    match [None, True, 3, -1.5, "go", (1, "a"), Point(0, 4), {"op": "add", "n": 2}][at]:
        case None:
            return "none"
        case True:
            return "true"
        case int(n) | float(n):
            return n * 2
        case "go" | "stop" as word:
            return word
        case Point(0, y):
            return y
        case (a, str() as b):
            return b * a
        case {"op": "add", "n": n}:
            return n


@same(1, 5)
def test_a_failed_guard_keeps_its_names(n):
    size = 0
    match Leaf(n):
        case Leaf(size) if size > 3:
            return "large"
    return size


@same_everywhere((0, 0), (1, 0), (2, 5), (7, 3))
def test_short_circuits_give_their_operands(a, b):
    return a and b, a or b or None, not a, 0 < a < b <= 10 // a, (c := a + 1) > 2 and (c := 0), c


@same(0, 1, 2, 3, 4, 5, 6, messages=True)
def test_raising_with_arguments(n):
    if n == 0:
        raise ValueError
    if n == 1:
        raise KeyError(n)
    if n == 2:
        raise RuntimeError(f"bad: {n}\n{{}}")
    if n == 3:
        raise LimitError(n, 2)
    if n == 4:
        raise ValueError("a", n, 1.5) from None
    if n == 5:
        raise NotImplementedError("{} and {}")
    raise TypeError("")


@same(1, -1)
def test_assertions(n):
    assert n > 0, "positive"
    return n


@same_everywhere(3)
def test_printing_comes_before_a_fault(n):
    for i in range(n, -1, -1):
        print(i, 6 / i, sep=": ", end=";\n")


@same(([1, 2, 3],), ([1],), ([1, 2],))
def test_unpacking(xs):
    a, *rest = xs
    (b, c), d = rest, a
    a, b = b, a
    xs[0], xs[-1] = xs[-1], xs[0]
    return a, b, c, d, rest


@same([1, 2, 3])
def test_a_loop_sees_its_list_grow(xs):
    for x in xs:
        if x < 3:
            xs.append(x + 2)
    return xs


@same([1, 2, 1, 3, 2])
def test_a_loop_takes_a_generator_item_by_item(xs):
    seen, order = [], []
    for x in (y * 2 for y in xs if y * 2 not in seen):
        seen.append(x)
    for x in filter(lambda y: y not in order, xs):
        order.append(x)
    for x in (6 // (3 - y) for y in xs):
        if x == 6:
            break
    return seen, order


@same(4)
def test_early_return_from_nested_loops(n):
    while True:
        for i in range(n):
            for j in (1, 2.5):
                if i * j > 7:
                    return i, j
        n += 1


@same_everywhere(np.array([0.5, 2.0]), np.zeros(0))
def test_numbers_of_one_dtype_keep_their_classes(xs):
    total, count, seen = 0.0, 0, [1, 1.5, None, True]
    for at, x in enumerate(xs):
        total, count = total + x, count + np.int64(at)
        seen += [total, count, x > 1]
    return total, count, seen
