"""Order functions by who uses whom."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from ..ir.module import Module
from ..ir.traversal import globals_used

_T = TypeVar("_T")


def recursive_groups(module: Module) -> list[list[str]]:
    """The sets of functions that reach one another, each after all that it uses (Kosaraju's algorithm)."""
    uses = {name: globals_used(function) for name, function in module.sorted_functions()}
    users: dict[str, list[str]] = {name: [] for name in uses}
    for name, used in uses.items():
        for callee in used:
            users[callee].append(name)
    finished = postorder(uses, users, set())
    seen: set[str] = set()
    return [group for root in reversed(finished) if (group := postorder([root], uses, seen))]


def is_recursive(group: Sequence[str], module: Module) -> bool:
    """Of one of the `recursive_groups`, which may be a lone function that never calls itself."""
    return len(group) > 1 or group[0] in globals_used(module.functions[group[0]])


def postorder(roots: Iterable[_T], edges: Mapping[_T, Sequence[_T]], seen: set[_T]) -> list[_T]:
    """What `roots` reach that is not yet `seen`. Unless it closes a cycle, an edge leads to an earlier node."""
    order: list[_T] = []
    path: list[tuple[_T | None, Iterator[_T]]] = [(None, iter(roots))]
    while path:
        following = next((node for node in path[-1][1] if node not in seen), None)
        if following is not None:
            seen.add(following)
            path.append((following, iter(edges[following])))
        elif (finished := path.pop()[0]) is not None:
            order.append(finished)
    return order
