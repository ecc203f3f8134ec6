"""Tensors seen under another shape, so that one kernel serves operators that differ only in layout."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ir.loop_builder import Operand, Stored
from ..ir.scalar import Dim, Index, Scalar, Value
from .rules import replaced


class View(Stored):
    """Has no memory of its own: `place` gives the index in `base` of each of its elements."""

    def __init__(self, base: Operand, shape: Sequence[Dim], place: Callable[[Index], Index]) -> None:
        super().__init__(shape, base.dtype)
        self._base: Any = base
        self._place = place

    def element(self, at: Index) -> Scalar:
        return self._base[self._place(at)]

    def __setitem__(self, at: Sequence[Dim] | Dim, value: Value) -> None:
        self._base[self._place(self._full_index(at))] = value


def with_unit_axis(x: Operand, axis: int) -> View:
    return View(x, (*x.shape[:axis], 1, *x.shape[axis:]), lambda at: replaced(at, axis))


def with_last_axis_first(x: Operand) -> View:
    return View(x, (*x.shape[-1:], *x.shape[:-1]), lambda at: (*at[1:], *at[:1]))
