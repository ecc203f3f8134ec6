"""Refuse a `match` that misses a case."""

from __future__ import annotations

from ..adt.coverage import missed_value
from ..ir.errors import CompileError
from ..ir.expr import Match
from ..ir.module import Module
from ..ir.traversal import walk


def check_matches(module: Module) -> Module:
    for _, function in module.sorted_functions():
        for node in walk(function):
            if isinstance(node, Match) and (missed := missed_value(node, module)) and node.complete:
                advice = "add a clause for it, or write `match?` to fail at run time instead"
                raise CompileError(f"this match does not cover {missed}", node.span, help=advice)
    return module
