"""Multiply only the rows that are read: a slice of a product becomes the product of that slice of the data.

A decoder's logits are the usual case, of which only the last position's choose the next token.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir.dtypes import INDEX
from ...ir.expr import Apply, Binding, Expr, constant
from ...ir.module import Module
from ...ir.traversal import nodes_in
from ...ir.types import TensorType, Type
from ...ops.application import can_fail
from ..graph_patterns import GraphPattern, Where, op, wildcard
from ..machinery.forms import LOWERED, compiler_pass
from ..machinery.rewriting import Rule, Site, rewritten
from .drop_dead_code import drop_dead_code

_LONGEST_CHAIN = 4  # of slices, and of elementwise operators between them and the product
_Test = Callable[[Apply, Module], bool]


def _rank(atom: Expr, module: Module) -> int:
    return len(type.shape) if isinstance(type := module.type_of(atom), TensorType) else -1


def _multiplies_rows(apply: Apply, module: Module) -> bool:
    ranks = [_rank(arg, module) for arg in apply.args]
    return (
        min(ranks, default=-1) >= 0
        and ranks[0] > 1
        and apply.operator.keeps_rows_apart(*ranks)
        and not can_fail(apply, module)
    )


def _keeps_rows(apply: Apply, module: Module) -> bool:
    has_small_operands = all(0 <= _rank(arg, module) <= 1 for arg in apply.args[1:])
    return apply.operator.is_elementwise and has_small_operands and not can_fail(apply, module)


def _axes_of(selection: Any) -> Any:
    if not hasattr(selection, "begin"):
        return selection.axis if hasattr(selection, "axis") else selection.axes
    return selection.axes or range(max(len(selection.begin), len(selection.end), len(selection.strides or ())))


def _selects_rows(apply: Apply, module: Module) -> bool:
    """The message of a fault would show the other shape. Python's indices have been checked by then."""
    name = apply.operator.name.removeprefix("relax.")
    if name not in ("py.slice", "squeeze", "take", "strided_slice") or getattr(apply.operator, "mode", "") == "nan":
        return False
    axes = _axes_of(apply.operator)
    if axes is None or (rank := _rank(apply.args[0], module)) < 2 or rank - 1 in np.ravel(axes) % rank:
        return False
    return name in ("py.slice", "squeeze") or not can_fail(apply, module)


class _Chain:
    """Up to a few operators that pass the test, each applied to the one before."""

    def __init__(self, test: _Test, start: GraphPattern, module: Module, most: int = _LONGEST_CHAIN) -> None:
        def holds(value: Expr, _: Type) -> bool:
            return isinstance(value, Apply) and test(value, module)

        self._links: list[GraphPattern] = []
        self.pattern = start
        for _ in range(most):
            self._links.append(Where(holds) & wildcard()(self.pattern, allows_more=True))
            self.pattern = self._links[-1] | start
        self.last = self._links[-1]

    def operators(self, site: Site) -> Sequence[Apply]:
        return [site.application(link) for link in self._links if link in site]

    def applied(self, site: Site, x: Expr) -> Expr:
        for apply in self.operators(site):
            x = site.call(apply.operator, x, *apply.args[1:])
        return x


class _Rules:
    def __init__(self, module: Module) -> None:
        self._data = wildcard()
        self._product = _Chain(_multiplies_rows, self._data, module, most=1)
        self._after = _Chain(_keeps_rows, self._product.last, module)
        self._slices = _Chain(_selects_rows, self._after.pattern, module)
        self._size = op("vm.size_of")(self._after.pattern)
        self.for_sizes = Rule(self._size, self._size_of_data)
        self.for_slices = Rule(self._slices.last, self._sliced_first, absorbs=self._product.last)

    def _size_of_data(self, site: Site) -> Expr | None:
        shape, measure = site.tensor(site[self._after.pattern]).shape, site.operator(self._size)
        if measure.axis % len(shape) < len(shape) - 1:
            return site.call(measure, site[self._data])
        return constant(np.array(shape[-1], INDEX)) if isinstance(shape[-1], int) else None

    def _sliced_first(self, site: Site) -> Expr | None:
        if not self._slices.operators(site):
            return None
        return self._after.applied(site, self._product.applied(site, self._slices.applied(site, site[self._data])))


def _slices_a_product(module: Module) -> bool:
    rows: set[Expr] = set()
    for binding in (each for function in module.functions.values() for each in nodes_in(function, Binding)):
        if binding.value in rows:
            rows.add(binding.var)
        elif isinstance(apply := binding.value, Apply) and apply.args:
            reads_rows = apply.args[0] in rows
            if reads_rows and _selects_rows(apply, module):
                return True
            if (reads_rows and _keeps_rows(apply, module)) or _multiplies_rows(apply, module):
                rows.add(binding.var)
    return False


@compiler_pass(needs=LOWERED)
def drop_unread_rows(module: Module) -> Module:
    if not _slices_a_product(module):
        return module
    rules = _Rules(module)
    return rewritten(drop_dead_code(rewritten(module, [rules.for_sizes])), [rules.for_slices])
