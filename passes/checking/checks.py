"""The passes that `load` runs on a reader's output. Each language has its own rules for them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...adt.coverage import missed_patterns, pattern_text
from ...base.errors import CompileError
from ...ir.expr import ATOMS, Expr, Match
from ...ir.module import Module
from ...ir.traversal import nodes_in
from ..machinery.forms import CHECKED, Form, Pass, compiler_pass
from ..machinery.relax_rules import check_relax_rules
from ..type_rules.derive_types import check_types
from .inference import infer_relay_types
from .normalize_relax import OPERANDS, normalize_relax
from .normalize_relay import normal_function
from .scopes import check_scopes


class Rules(NamedTuple):
    operands: tuple[type[Expr], ...]  # what needs no name
    normalize: Pass
    check_beyond_scopes: Callable[[Module], None]
    infer_types: Callable[[Module, bool], Module]
    on_a_missed_case: str


_RELAY = Rules(
    operands=ATOMS,
    normalize=lambda module: module.map_functions(normal_function),
    check_beyond_scopes=lambda module: None,
    infer_types=infer_relay_types,
    on_a_missed_case="add a clause for it, or write `match?` to fail at run time instead",
)
_RELAX = Rules(
    operands=OPERANDS,
    normalize=normalize_relax,
    check_beyond_scopes=check_relax_rules,
    infer_types=lambda module, _: check_types(module),
    on_a_missed_case="add a clause for it",
)


def rules_of(module: Module) -> Rules:
    return _RELAX if module.is_relax else _RELAY


@compiler_pass(leaves=[Form.NAMED])
def normalize(module: Module) -> Module:
    """Turn graphs of nested, shared expressions into flat blocks."""
    return rules_of(module).normalize(module)


@compiler_pass(needs=[Form.NAMED, Form.BOUND_ONCE], leaves=[Form.WELL_FORMED])
def well_formed(module: Module) -> Module:
    check_scopes(module, rules_of(module).operands)
    rules_of(module).check_beyond_scopes(module)
    return module


@compiler_pass(needs=[Form.WELL_FORMED], leaves=[Form.TYPED])
def infer_types(module: Module, ignores_sizes: bool = False) -> Module:
    return rules_of(module).infer_types(module, ignores_sizes)


@compiler_pass(needs=CHECKED)
def check_matches(module: Module) -> Module:
    for _, function in module.sorted_functions():
        for node in nodes_in(function, Match):
            if (missed := missed_patterns(node, module, limit=1)) and node.complete:
                advice = rules_of(module).on_a_missed_case
                raise CompileError(f"this match does not cover {pattern_text(missed[0])}", node.span, help=advice)
    return module
