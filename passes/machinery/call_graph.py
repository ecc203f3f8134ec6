"""Order functions by who uses whom."""

from __future__ import annotations

from collections.abc import Sequence

from ...base.ordering import strong_components
from ...ir.module import Module
from ...ir.traversal import globals_used


def recursive_groups(module: Module) -> list[list[str]]:
    """The sets of functions that reach one another, each after all that it uses."""
    return strong_components({name: globals_used(function) for name, function in module.sorted_functions()})


def is_recursive(group: Sequence[str], module: Module) -> bool:
    """Of one of the `recursive_groups`, which may be a lone function that never calls itself."""
    return len(group) > 1 or group[0] in globals_used(module.functions[group[0]])
