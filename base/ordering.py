"""Order any graph depth first, on a stack of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

_T = TypeVar("_T")
_FINISHED = object()  # on a stack, between a node and its successors


def reached(roots: Iterable[_T], successors: Callable[[_T], Sequence[_T]]) -> Iterator[_T]:
    """`roots` and all that they reach, once each, in the order in which a walk from left to right first meets them."""
    waiting, seen = list(roots)[::-1], set()
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            yield node
            waiting += successors(node)[::-1]


def finishing_order(roots: Iterable[_T], successors: Callable[[_T], Iterable[_T]], seen: set[_T]) -> list[_T]:
    """What `roots` reach that is not yet `seen`. Unless it closes a cycle, an edge leads to an earlier node."""
    order: list[_T] = []
    waiting: list[Any] = list(roots)[::-1]  # flat: an iterator for each level would keep the collector busy
    while waiting:
        if (node := waiting.pop()) is _FINISHED:
            order.append(waiting.pop())
        elif node not in seen:
            seen.add(node)
            waiting += node, _FINISHED, *list(successors(node))[::-1]
    return order


def dependencies_first(roots: Iterable[_T], edges: Mapping[_T, Iterable[_T]]) -> list[_T]:
    """`roots` and all that they reach, each after what it has edges to."""
    return finishing_order(roots, edges.__getitem__, set())


def strong_components(edges: Mapping[_T, Iterable[_T]]) -> list[list[_T]]:
    """The sets of nodes that reach one another, each after all that it has edges to (Kosaraju's algorithm)."""
    sources: dict[_T, list[_T]] = {node: [] for node in edges}
    for node, targets in edges.items():
        for target in targets:
            sources[target].append(node)
    finished = dependencies_first(edges, sources)
    seen: set[_T] = set()
    return [group for root in reversed(finished) if (group := finishing_order([root], edges.__getitem__, seen))]
