"""Order functions by who uses whom."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.module import Module
from ..ir.ordering import dependencies_first, finishing_order
from ..ir.traversal import globals_used


def recursive_groups(module: Module) -> list[list[str]]:
    """The sets of functions that reach one another, each after all that it uses (Kosaraju's algorithm)."""
    uses = {name: globals_used(function) for name, function in module.sorted_functions()}
    users: dict[str, list[str]] = {name: [] for name in uses}
    for name, used in uses.items():
        for callee in used:
            users[callee].append(name)
    finished = dependencies_first(uses, users)
    seen: set[str] = set()
    return [group for root in reversed(finished) if (group := finishing_order([root], uses.__getitem__, seen))]


def is_recursive(group: Sequence[str], module: Module) -> bool:
    """Of one of the `recursive_groups`, which may be a lone function that never calls itself."""
    return len(group) > 1 or group[0] in globals_used(module.functions[group[0]])
