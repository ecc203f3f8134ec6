"""Refuse a `match` that misses a case."""

from __future__ import annotations

from ...adt.coverage import missed_patterns, pattern_text
from ...base.errors import CompileError
from ...ir.expr import Match
from ...ir.module import Module
from ...ir.traversal import walk
from ..machinery.forms import CHECKED, compiler_pass

_OR_LET_IT_FAIL = ", or write `match?` to fail at run time instead"


@compiler_pass(needs=CHECKED)
def check_matches(module: Module) -> Module:
    for _, function in module.sorted_functions():
        for node in walk(function):
            if isinstance(node, Match) and (missed := missed_patterns(node, module, limit=1)) and node.complete:
                advice = "add a clause for it" + ("" if module.is_relax else _OR_LET_IT_FAIL)
                raise CompileError(f"this match does not cover {pattern_text(missed[0])}", node.span, help=advice)
    return module
