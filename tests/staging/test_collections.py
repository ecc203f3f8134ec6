"""Dicts, sets, `collections`, `heapq` and `bisect`."""

import bisect
import heapq
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

import batonvm
from cases import same, same_everywhere

PRICES = {"a": 1, "b": 2.5}


@dataclass(frozen=True)
class Cell:
    row: int
    column: int


@same_everywhere(({"w": 1.0, "b": 2}, "w"), ({"w": 1.0, "b": 2}, "z"))
def test_dicts_of_fixed_keys(d, key):
    d["b"] += 1
    return {**d, "c": 3}, d.get(key), key in d, list(d), {k: v * 2 for k, v in d.items()}, PRICES["b"], d[key]


@same("a", "z")
def test_a_dict_of_strings_gets_further_keys(key):
    d, e = {"a": 1, "b": 2}, {"x": 1, "y": 2}
    d["c"] = 3
    d[key] = d.get(key, 0) + 10
    del e["x"]
    return d, e, e.setdefault(key, 5), e.pop("y")


@same(([3, 1, 3, 40, *range(30)], 3), ([], 0))
def test_dicts_keep_their_order(xs, gone):
    d = {}
    for at, x in enumerate(xs):
        d[x] = d.get(x, 0) + at
    d.pop(gone, None)
    d[gone] = -1
    d.update({100: 1})
    return d, len(d), list(d.values()), max(d, key=d.get), sorted(d.items())[:2], d == dict(d), d.popitem(), d[77]


@same(2)
def test_keys_of_any_sort(n):
    d = {(n, "a"): 1, Cell(n, 0): 2, None: 3, n: 4, "s": 5}
    d[float(n)] = 6
    return d, d[2, "a"], d[Cell(2, 0)], (n, "b") in d


@same({1: 1, 2: 0, 3: 0})
def test_a_loop_sees_values_that_change(d):
    fixed = {"a": 1, "b": 0}
    for key, value in d.items():
        if key + 1 in d:
            d[key + 1] += value
    for value in fixed.values():
        fixed["b"] += value
    return fixed


@same({1: 1})
def test_views_follow_their_dict(d):
    keys, fixed = d.keys(), {"a": d[1]}
    d[2] = 5
    print(keys, d.values(), d.items(), fixed.keys(), fixed.items())
    return len(keys), 2 in keys, (2, 5) in d.items(), 5 in d.values(), keys == {1, 2}, sorted(keys & {2, 3})


@same({1: 1, 2: 2})
def test_a_dict_cannot_grow_within_its_loop(d):
    for key in d:
        d[key + 10] = 0


@same(([1, 2, 2, 5], {2, 3}))
def test_sets(xs, other):
    s = set(xs)
    s.add(7)
    s.discard(1)
    other.add(9)
    algebra = s | other, s & other, s - other, s ^ other, s.union(xs), s.intersection(xs), {x % 2 for x in xs}
    tests = s <= other, s > {2}, s >= s, s == {2, 5, 7}, s != other, s.isdisjoint([4]), s.issubset([2, 5, 7, 7])
    return algebra, tests, sorted(s), len(s), max(s), sum(s), sum(x * x for x in s), any(x > 6 for x in s)


@same({1, 2, 3})
def test_sets_change_in_place(s):
    alias = s
    s -= {1}
    s &= {2, 5}
    s |= {8}
    s ^= {9}
    return len(alias), s.remove(4)


@same("mississippi")
def test_counting(text):
    counts, places = Counter(text), defaultdict(list)
    for at, letter in enumerate(text):
        places[letter].append(at)
    counts["z"] += 1
    nested = defaultdict(lambda: defaultdict(int))
    nested[1][2] += 1
    print(counts, places)
    return counts.most_common(2), counts["q"], dict(places), nested[1][2], counts, counts.total()


@same("ab")
def test_a_defaultdict_is_returned_as_a_dict(text):
    lengths = defaultdict(int)
    lengths[text] += 1
    return dict(lengths)


@same(([[1, 2], [3], [3], []], 0))
def test_breadth_first_search(edges, start):
    queue, seen, order = deque([(start, 0)]), {start}, []
    while queue:
        node, depth = queue.popleft()
        order.append((node, depth))
        for other in edges[node]:
            if other not in seen:
                seen.add(other)
                queue.append((other, depth + 1))
    return order


@same([1, 2, 3])
def test_deques(xs):
    d, window = deque(xs), deque(maxlen=2)
    d.appendleft(0)
    d.extend(xs)
    d.rotate(2)
    d[1] = 8
    for x in xs:
        window.append(x)
    print(d, window)
    return d.pop(), d[0], d[-1], len(d), list(d), 2 in d, d == deque(d), sum(window), d


@same([5, 1, 4, 1, 3])
def test_heaps(xs):
    pairs = []
    for x in xs:
        heapq.heappush(pairs, (x * 0.5, str(x)))
    heapq.heapify(xs)
    return heapq.heappop(pairs), pairs, heapq.heappushpop(xs, 2), heapq.nlargest(2, xs)


@same(([1, 3, 3, 7], 3))
def test_bisection(xs, x):
    bisect.insort(xs, 4)
    return bisect.bisect_left(xs, x), bisect.bisect(xs, x), bisect.bisect_left(xs, 6, key=lambda v: 2 * v)


@same(3)
def test_a_deque_cannot_grow_within_its_loop(n):
    queue = deque([n])
    queue.extend(queue)
    for item in queue:
        print(item)
        queue.append(item)


@same([1, 1, 2])
def test_collections_are_returned_as_their_classes(xs):
    return Counter(xs), deque(xs), set(xs)


@same_everywhere(({"a": 1.0}, "b"), ({"a": 1.0}, "a"), ({"x": 2, "y": 0.5}, "z"), ({}, "a"))
def test_a_dict_that_is_passed_in_gets_keys(d, key):
    d[key] = d.get(key, 0) + PRICES["b"]
    return d


@same(([{"a": 1, "b": 2}, {"b": 3}], "b"), ([{"c": 1}], "b"))
def test_dicts_that_are_passed_in_lose_keys(rows, key):
    return [row.pop(key) for row in rows]


@same(({"a": {"a": {"a": {}}, "b": {}}}, "abc"), ({"b": {"a": {}}}, "ba"))
def test_a_trie_that_is_passed_in_grows(trie, word):
    node = trie
    for letter in word:
        node = node.setdefault(letter, {})
    return len(trie), len(node)


def scaled(x, **options):
    return x * options.pop("by", 2), list(options)


@same(3)
def test_keywords_lose_keys(x):
    return scaled(x, by=5, other=1), scaled(x)


def test_a_global_dict_gets_keys():
    memo = {"a": 1}

    def length(word):
        if word not in memo:
            memo[word] = len(word)
        return memo[word]

    compiled = batonvm.jit(length)
    assert [compiled(word) for word in ("abc", "a", "ab")] == [3, 1, 2]
    assert memo == {"a": 1, "abc": 3, "ab": 2}


@same(([{"a": 1}, {"b": 2.5, "a": 0}], "b"))
def test_methods_of_dicts_with_different_keys(rows, key):
    return [row.get(key) for row in rows], [row.get("a", key) for row in rows]
