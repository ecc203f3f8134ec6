"""Dataclasses, named tuples, plain classes, enums, tuples and lists."""

import copy
import dataclasses
import enum
import functools
from abc import ABC, abstractmethod
from collections import namedtuple
from dataclasses import dataclass, field
from typing import NamedTuple

from cases import same, same_everywhere

Span = namedtuple("Span", "start stop", defaults=[9])


class Point(NamedTuple):
    x: float
    y: float = 0.0

    def norm(self):
        return abs(self.x) + abs(self.y)


@dataclass(frozen=True, order=True)
class Vector:
    x: int
    y: int

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, by):
        return Vector(by * self.x, by * self.y)

    def __neg__(self):
        return -1 * self

    def __bool__(self):
        return self.x != 0

    def __abs__(self):
        return abs(self.x)

    def __pow__(self, n):
        return self.x**n


@dataclass
class Node:
    key: int
    next: "Node | None" = None
    tags: list = field(default_factory=list)


@dataclass(slots=True)
class Box:
    width: int
    area: int = field(init=False)

    def __post_init__(self):
        if self.width < 0:
            raise ValueError("negative")
        self.area = self.width**2


class Shape(ABC):
    sides = 0

    def __init__(self, name):
        self.name = name

    @abstractmethod
    def area(self): ...

    def __str__(self):
        return f"{type(self).__name__} {self.name} {self.area()} {self.sides}"


class Square(Shape):
    sides = 4

    def __init__(self, side):
        super().__init__("square")
        self.__side = side

    def area(self):
        return self.__side**2

    @property
    def side(self):
        return self.__side

    @side.setter
    def side(self, value):
        self.__side = value

    @classmethod
    def unit(cls):
        return cls(1)

    @staticmethod
    def corners():
        return 4


class Circle(Shape):
    def __init__(self, radius):
        Shape.__init__(self, "circle")
        if radius < 0:
            self.radius = 0
        else:
            self.radius = radius
        self.steps = 0
        for _ in range(radius):
            self.steps += 1

    def area(self):
        return 3.0 * self.radius**2


class Stack:
    def __init__(self, items=()):
        self.items = []
        for item in items:
            self.push(item)

    def push(self, item):
        self.items.append(item)
        return self

    def __len__(self):
        return len(self.items)

    def __getitem__(self, at):
        return self.items[at]

    def __setitem__(self, at, item):
        self.items[at] = item

    def __contains__(self, item):
        return item in self.items

    def __call__(self, by):
        return self.items[-1] * by

    def __iter__(self):
        return iter(self.items)


class Sums:
    def __init__(self, xs):
        self.totals, self.calls = [0] * (4 * len(xs)), 0
        if xs:
            self.build(xs, 1, 0, len(xs))

    def build(self, xs, node, low, high):
        self.calls += 1
        if high - low == 1:
            self.totals[node] = xs[low]
        else:
            self.build(xs, 2 * node, low, middle := (low + high) // 2)
            self.build(xs, 2 * node + 1, middle, high)
            self.totals[node] = self.totals[2 * node] + self.totals[2 * node + 1]


class Twins:
    def __init__(self, items):
        self.first = self.second = items


@functools.total_ordering
class Version:
    def __init__(self, number):
        self.number = number

    def __eq__(self, other):
        return isinstance(other, Version) and self.number == other.number

    def __lt__(self, other):
        return self.number < other.number

    def __hash__(self):
        return hash(self.number)


class Colour(enum.Enum):
    RED = 1
    GREEN = 2
    BLUE = 3

    def following(self):
        return Colour(self.value % 3 + 1)

    @property
    def is_warm(self):
        return self is Colour.RED


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


class Mode(enum.StrEnum):
    FAST = "fast"
    SLOW = "slow"


@same_everywhere((Point(1.0, -2.0), 3))
def test_named_tuples(p, n):
    x, y = p
    return p.norm(), p[0], p[-1], x + y, p._replace(y=n), Span(n), len(p), p == (1.0, -2.0), p + p, p._asdict()


@same((Vector(1, 2), 3), (Vector(0, 2), 0))
def test_operators_of_a_class(v, n):
    w = v
    w += n * v
    return w, -v, v < w, v == w, v != w, bool(v), abs(v), v**2, max(v, w), sum([v, w], Vector(0, 0)), repr(v)


@same_everywhere(Node(1, Node(2, Node(3))))
def test_a_linked_list_is_reversed_in_place(node):
    before = None
    while node is not None:
        node.next, before, node = before, node, node.next
    return before.key, before.next.key


@same(3)
def test_records_alias(n):
    a = Node(n)
    b, c, d = a, copy.copy(a), dataclasses.replace(a, key=0)
    b.key += 1
    c.tags.append("x")
    return a, c, d, a == c, Node(1).tags


@same(2, -1)
def test_post_init(n):
    return Box(n)


@same(1)
def test_a_frozen_field_cannot_be_assigned(n):
    Vector(n, n).x = 2


@same(2, -1)
def test_inheritance_and_properties(n):
    shapes = [Square(n), Circle(n), Square.unit()]
    shapes[0].side += 1
    kinds = [isinstance(each, Square) for each in shapes]
    return [str(each) for each in shapes], kinds, Square.corners(), shapes, hasattr(shapes[n], "radius")


@same(1)
def test_an_abstract_class_cannot_be_made(n):
    return Shape(n).name


@same([1, 2])
def test_a_container_of_the_user(xs):
    stack = Stack(xs).push(5)
    stack[0] += 3
    return len(stack), stack[0], 5 in stack, stack(2), not Stack(), [x for x in stack], sum(stack)


@same((1, 2), (2, 2))
def test_comparisons_of_the_user(a, b):
    a, b = Version(a), Version(b)
    return a == b, a != b, a < b, a > b, a == 1, a <= b, a >= b, a in [b], a == None  # noqa: E711


@same(Colour.RED, Colour.BLUE)
def test_enums(colour):
    following = colour.following()
    match following:
        case Colour.RED:
            print(following, f"{colour} {colour!r}", [colour])
    names = {Colour.RED: "r", Colour.GREEN: "g", Colour.BLUE: "b"}
    return following, colour.name, colour.value, colour.is_warm, colour == following, names[colour], list(Colour)


@same((1, "GREEN"), (7, "RED"), (1, "PINK"))
def test_members_are_looked_up(n, name):
    return Colour(n), Colour[name], len(Colour), [each.value for each in Colour]


@same((0, "fast"), (1, "slow"))
def test_enums_that_are_numbers_and_strings(n, text):
    level, mode = Level(n), Mode(text)
    numbers = level + 1, level == n, n < level, [5, 6][level], int(level), bool(level), level * 0.5, f"{level}"
    return numbers, mode == text, text == Mode.FAST, str(mode), {0: "a", 1: "b"}[level]


@same_everywhere(([1, 2, 3], 1), ([], 0))
def test_lists_are_joined_and_sliced(xs, n):
    return [*xs, n] + xs, xs[n:], xs[::-1], xs[-5:2], xs * 2, bool(xs), xs == [1, 2, 3], xs < [1, 3], n in xs  # noqa: RUF005


@same(([3, 1, 2], 1), ([3, 1, 2], -1), ([3, 1, 2], 7))
def test_lists_change_in_place(xs, n):
    xs.insert(n, 9)
    xs.extend(xs)
    xs.remove(3)
    xs.reverse()
    xs[1:3] = [7]
    del xs[0]
    xs.sort(reverse=True)
    return xs.pop(), xs.index(9), xs.count(1), xs.pop(n), xs.copy()


@same(2)
def test_repeated_rows_are_one_list(n):
    shared, known, apart, pair = [[0] * n] * n, [[0] * 2] * 2, [[0] * n for _ in range(n)], ([],) * 2
    shared[0][0] = known[0][0] = apart[0][0] = 1
    pair[0].append(n)
    return shared, known, apart, pair


@same(2)
def test_a_list_that_is_written_out_is_one_list(n):
    rows = [[1], [2]]
    for row in rows + rows:
        row.append(n)
    found = {}.setdefault(n, [])
    found.append(1)
    filled = dict.fromkeys(range(n), [])  # noqa: RUF024
    filled[0].append(3)
    first, second = max([[n], [0]]), [[n]][0]
    return rows, found, filled, first, second, sum([[n], [1]], [])  # noqa: RUF017


@same(3, 0)
def test_tuples_grow(n):
    path = ()
    for i in range(n):
        path += (i,)
    return path, path[1:], (*path, "end"), path < (0, 2), (n, 1) * 2, (1, 2, 3)[n - 1], path.count(1)


@same(1, 2)
def test_equality_of_mixed_data(n):
    a, b = {"k": [Node(n), None], "t": (1, "x")}, {"t": (1.0, "x"), "k": [Node(1), None]}
    return a == b, a != b, [n] == (n,), n == "1", Vector(n, n) == (n, n), Node(n) == Vector(n, n), Span(n) == (1, 9)


@same(1)
def test_a_missing_attribute(n):
    node = Node(n).next
    return node.key


@same([1, 2, 3])
def test_an_initialiser_calls_a_recursive_method(xs):
    twins = Twins([0])
    twins.first.append(1)
    return Sums(xs), twins.second


@same(0, 1, 2)
def test_a_change_in_place_is_also_stored(n):
    lists, pair, vector = [[1]], ([1], 2), Vector([1], 2)
    lists[0] += [n]
    if n == 1:
        pair[0] += [n]
    if n == 2:
        vector.x += [n]
    return lists
