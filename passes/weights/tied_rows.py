"""Let an embedding read its rows from the packed weight of the output layer, if the two are equal."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from pyrsistent import pvector

from ...ir.dtypes import INDEX
from ...ir.expr import Constant, Expr, constant
from ...ir.module import Module
from ...ops.folding import derived
from ...ops.rules import Array
from ..graph_patterns import is_const, op, wildcard
from ..machinery.rewriting import Rule, Site, applies, rewritten, with_attributes

_TABLE = is_const()
_LOOK_UP = op("take", "relay.take")(_TABLE, wildcard())
StripsOf = Callable[[Array], Constant | None]


def with_tied_rows(module: Module, strips_of: StripsOf) -> Module:
    """`strips_of` gives a matrix by strip, column and row within the strip, if the module has it so."""
    if not applies(
        module, lambda apply: apply.operator.relax_name.endswith("take") and isinstance(apply.args[0], Constant)
    ):
        return module
    return rewritten(module, [Rule(_LOOK_UP, partial(_from_strips, strips_of))])


def _from_strips(strips_of: StripsOf, site: Site) -> Expr | None:
    """The operator itself looks up where each row starts, so a wrong index fails as it did."""
    apply, take, table = site.application(_LOOK_UP), site.operator(_LOOK_UP), site.constant(_TABLE).value
    if table.ndim != 2 or take.axis not in (0, -2) or take.batch_dims or take.mode == "nan":
        return None
    if (strips := strips_of(table)) is None:
        return None
    _, depth, width = strips.value.shape
    starts = constant(derived(_row_starts, len(table), depth, width))
    found = replace(apply, operator=with_attributes(take, axis=0), args=pvector([starts, apply.args[1]]))
    places = site.call("add", found, constant(derived(_steps, depth, width)))
    return site.call("take", strips, places, mode="clip")


def _row_starts(count: int, depth: int, width: int) -> Array:
    strip, lane = np.divmod(np.arange(count, dtype=INDEX), width)
    return (strip * depth * width + lane)[:, np.newaxis]


def _steps(depth: int, width: int) -> Array:
    return np.arange(depth, dtype=INDEX) * width
