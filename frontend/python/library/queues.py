"""`heapq`, `bisect` and `collections.deque`."""

from __future__ import annotations

import bisect
import collections
import heapq
from functools import partial
from typing import Any

from ..functions.builtin import index, made_of, parts_of
from ..functions.sequences import add, changing, push, put
from ..iteration import item_at
from ..table import implements, outlined, stands_for

# A heap is the user's list, so each of these leaves it in the very order that Python's does.


@outlined
def _rise(heap: Any, top: int, at: int, item: Any) -> None:
    while at > top and item < (above := item_at(heap, parent := add(at, -1) // 2)):
        put(heap, at, above)
        at = parent
    put(heap, at, item)


@outlined
def _sink(heap: Any, top: int, item: Any) -> None:
    """The hole goes all the way down, and the item then rises from there."""
    at, length = top, len(heap)
    while (child := add(add(at, at), 1)) < length:
        if add(child, 1) < length and not item_at(heap, child) < item_at(heap, add(child, 1)):
            child = add(child, 1)
        put(heap, at, item_at(heap, child))
        at = child
    _rise(heap, top, at, item)


@implements(heapq.heappush, takes_unions=True)
def _push(heap: Any, item: Any, /) -> None:
    heap.append(item)
    _rise(heap, 0, add(len(heap), -1), heap[-1])


@implements(heapq.heappop)
def _pop(heap: Any, /) -> Any:
    if not heap:
        raise IndexError("index out of range")
    last = heap.pop()
    return heapq.heapreplace(heap, last) if heap else last


@implements(heapq.heapreplace, takes_unions=True)
def _replace(heap: Any, item: Any, /) -> Any:
    least, heap[0] = heap[0], item
    _sink(heap, 0, heap[0])
    return least


@implements(heapq.heappushpop, takes_unions=True)
def _push_and_pop(heap: Any, item: Any, /) -> Any:
    return heapq.heapreplace(heap, item) if heap and heap[0] < item else item


@implements(heapq.heapify)
def _heapify(heap: Any, /) -> None:
    for top in reversed(range(len(heap) // 2)):
        _sink(changing(heap), top, item_at(heap, top))


def _first_few(reverse: bool, n: int, iterable: Any, key: Any = None) -> list[Any]:
    return sorted(iterable, key=key, reverse=reverse)[: max(n, 0)]


implements(heapq.nsmallest, takes_unions=True)(partial(_first_few, False))
implements(heapq.nlargest, takes_unions=True)(partial(_first_few, True))


def _bisect(is_right: bool, a: Any, x: Any, lo: int = 0, hi: Any = None, *, key: Any = None) -> int:
    low, high = index(lo), len(a) if hi is None else index(hi)
    while low < high:
        item = a[middle := (low + high) // 2]
        item = item if key is None else key(item)
        if not x < item if is_right else item < x:
            low = middle + 1
        else:
            high = middle
    return low


def _insert_sorted(is_right: bool, a: Any, x: Any, *, key: Any = None) -> None:
    a.insert(_bisect(is_right, a, x if key is None else key(x), key=key), x)


for _side in ("left", "right"):
    implements(getattr(bisect, f"bisect_{_side}"), takes_unions=True)(partial(_bisect, _side == "right"))
    implements(getattr(bisect, f"insort_{_side}"), takes_unions=True)(partial(_insert_sorted, _side == "right"))


@stands_for(collections.deque)
class Queue:
    """Two lists, the front backwards and the back, and then a tuple of the greatest length or None."""

    def __len__(self) -> int:
        front, back, _ = parts_of(self)
        return add(len(front), len(back))

    def in_order(self) -> list[Any]:
        front, back, _ = parts_of(self)
        return front[::-1] + back

    def __contains__(self, item: Any) -> bool:
        return item in self.in_order()

    def _place_of(self, at: Any) -> tuple[Any, int]:
        front, back, _ = parts_of(self)
        if not -len(self) <= at < len(self):
            raise IndexError("deque index out of range")
        at = index(at) % len(self) - len(front)
        return (front, -1 - at) if at < 0 else (back, at)

    def __getitem__(self, at: Any) -> Any:
        side, place = self._place_of(at)
        return side[place]

    def __setitem__(self, at: Any, item: Any) -> None:
        side, place = self._place_of(at)
        side[place] = item

    def __eq__(self, other: Any) -> Any:
        return isinstance(other, collections.deque) and self.in_order() == list(other)

    def __repr__(self) -> str:
        limit = "" if self.maxlen is None else f", maxlen={self.maxlen}"
        return f"deque({self.in_order()}{limit})"

    @property
    def maxlen(self) -> Any:
        return parts_of(self)[2] and parts_of(self)[2][0]

    def append(self, item: Any, /) -> None:
        parts_of(self)[1].append(item)
        if self.maxlen is not None and len(self) > self.maxlen:
            self.popleft()

    def appendleft(self, item: Any, /) -> None:
        parts_of(self)[0].append(item)
        if self.maxlen is not None and len(self) > self.maxlen:
            self.pop()

    def extend(self, items: Any, /) -> None:
        for item in list(items):  # it may be the deque itself
            self.append(item)

    def rotate(self, n: int = 1, /) -> None:
        for _ in range(n if self else 0):
            self.appendleft(self.pop())
        for _ in range(-n if self else 0):
            self.append(self.popleft())

    def copy(self) -> Any:
        return collections.deque(self.in_order(), self.maxlen)

    def pop(self) -> Any:
        front, back, _ = parts_of(self)
        return _pop_from(back, front)

    def popleft(self) -> Any:
        return _pop_from(*parts_of(self)[:2])

    def clear(self) -> None:
        for part in parts_of(self)[:2]:
            part.clear()


@outlined
def _pop_from(near: Any, far: Any) -> Any:
    """An end that is empty gets half of the other."""
    if not near:
        if not far:
            raise IndexError("pop from an empty deque")
        half = (len(far) + 1) // 2
        for at in reversed(range(half)):
            push(near, item_at(far, at))
        del far[:half]
    return near.pop()


@implements(collections.deque)
def _queue(iterable: Any = (), maxlen: Any = None) -> Any:
    front = []
    back = list(iterable)
    if maxlen is None:
        return made_of(Queue, front, back, None)
    if maxlen < 0:
        raise ValueError("maxlen must be non-negative")
    return made_of(Queue, front, back[max(len(back) - maxlen, 0) :], (index(maxlen),))
