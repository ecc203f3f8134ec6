"""Order functions by who uses whom."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..ir.module import Module
from ..ir.traversal import globals_used


def recursive_groups(module: Module) -> list[list[str]]:
    """The sets of functions that reach one another, each after all that it uses (Kosaraju's algorithm)."""
    uses = {name: globals_used(function) for name, function in module.sorted_functions()}
    users: dict[str, list[str]] = {name: [] for name in uses}
    for name, used in uses.items():
        for callee in used:
            users[callee].append(name)
    seen: set[str] = set()
    finished = [name for root in uses for name in _postorder(root, users, seen)]
    seen.clear()
    return [group for root in reversed(finished) if (group := _postorder(root, uses, seen))]


def _postorder(root: str, edges: Mapping[str, Sequence[str]], seen: set[str]) -> list[str]:
    order, path = [], [] if root in seen else [(root, iter(edges[root]))]
    seen.add(root)
    while path:
        following = next((name for name in path[-1][1] if name not in seen), None)
        if following is None:
            order.append(path.pop()[0])
        else:
            seen.add(following)
            path.append((following, iter(edges[following])))
    return order
