"""`is`, and objects that are equal and hashed by their identity."""

from dataclasses import dataclass

import batonvm
from cases import same, same_everywhere

MISSING = object()


class Vertex:
    def __init__(self, name):
        self.name = name
        self.edges = []


@dataclass(frozen=True)
class Point:
    x: int


@dataclass
class Link:
    value: int
    rest: object = None


END = Link(0)


@same_everywhere(0, 1)
def test_equal_objects_are_not_one(at):
    points = [Point(1), Point(1), None]
    chosen = points[at]
    return [chosen is each for each in points], chosen is not points[0], chosen == points[0], chosen is Link(1)


@same_everywhere(1, 4)
def test_a_walk_around_a_ring(n):
    first = last = Link(0)
    for value in range(1, n):
        last.rest = Link(value)
        last = last.rest
    last.rest = first
    node, values = first.rest, []
    while node is not first:
        values.append(node.value)
        node = node.rest
    return values


@same(3)
def test_a_global_object_as_a_marker(n):
    node, total = END, 0
    for value in range(n):
        node = Link(value, node)
    while node is not END:
        node, total = node.rest, total + node.value
    return total, {1: 2}.get(n, MISSING) is MISSING, {3: 2}.get(n, MISSING) is MISSING


@same_everywhere("aab", "abca")
def test_objects_as_keys(names):
    vertices = [Vertex(name) for name in names]
    for vertex in vertices:
        vertex.edges += vertices[:2]
    depth, waiting = {vertices[-1]: 0}, [vertices[-1]]
    while waiting:
        for other in (vertex := waiting.pop()).edges:
            if other not in depth:
                depth[other] = depth[vertex] + 1
                waiting.append(other)
    return [depth.get(each) for each in vertices], len(set(vertices)), vertices.index(vertices[1]), vertex != other


@same_everywhere(([], True), ([1], False))
def test_lists_dicts_and_bools(xs, flag):
    table, fixed = {1: 2}, {"a": 1}
    ys, other, same = (xs, table, fixed) if flag else (xs[:], dict(table), dict(fixed))
    return ys is xs, other is table, same is fixed, xs == [], flag is bool(xs), len(xs)


def test_an_argument_comes_back_as_itself():
    def other_than(vertices, at):
        return next(each for each in vertices if each is not vertices[at])

    vertices = [Vertex("a"), Vertex("a")]
    assert batonvm.jit(other_than)(vertices, 0) is vertices[1]
