"""Relax's `unique`, whose result has a size that depends on the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.dtypes import INDEX
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, let, loop, when
from ...ir.operator import Operator
from ...ir.scalar import Dim, cast, equal, not_equal, select
from ..application import tensors_of
from ..derivatives import Added, Term, call
from ..indices import unflattened
from ..reductions.keys import sort_key
from ..registry import operator
from ..rules import Array, axis_of, replaced
from ..views import View
from .gathering import Take
from .sorter import sorter_for


@operator(relax="unique(x, sorted=True, return_index=False, return_inverse=False, return_counts=False, axis=None)")
class Distinct(Operator):
    """The distinct elements, or slices along `axis`, then the int64 vectors asked for. NaNs are equal here.

    Unless `sorted`, they are in the order of their first appearance.
    """

    sorted: bool = True
    return_index: bool = False
    return_inverse: bool = False
    return_counts: bool = False
    axis: int | None = None

    @property
    def _wanted(self) -> tuple[bool, ...]:
        return True, self.return_index, self.return_inverse, self.return_counts

    def _chosen(self, *results: Any) -> Any:
        chosen = [result for result, is_wanted in zip(results, self._wanted, strict=True) if is_wanted]
        return tuple(chosen) if len(chosen) > 1 else chosen[0]

    def _items(self, x: Operand) -> View:
        """The tensor with the axis that lists its items first."""
        if self.axis is None:
            return View(x, (let(x.size),), lambda at: unflattened(at[0], x.shape))
        axis = axis_of(self.axis, x.rank)
        shape = (x.shape[axis], *replaced(x.shape, axis))
        return View(x, shape, lambda at: (*at[1 : axis + 1], at[0], *at[axis + 1 :]))

    def infer(self, x: Operand) -> Any:
        items = self._items(x)
        order = _sorted_positions(items)
        length, (_, count) = order.size, _first_equals(items, order)
        shape = (count,) if self.axis is None else replaced(x.shape, self.axis % x.rank, count)
        vectors = [TensorSpec([size], INDEX) for size in (count, length, count)]
        return self._chosen(TensorSpec(shape, x.dtype), *vectors)

    def reference(self, x: Array) -> Any:
        x, axis = (x.ravel(), 0) if self.axis is None else (x, self.axis)
        ranks = np.moveaxis(np.unique(x, return_inverse=True)[1].reshape(x.shape), axis, 0)
        rows = np.insert(ranks.reshape(len(ranks), ranks.size // max(len(ranks), 1)), 0, 0, 1)  # so that none is empty
        _, firsts, inverse, counts = np.unique(rows, True, True, True, axis=0)
        if not self.sorted:
            order = np.argsort(firsts)
            firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
        items = x.take(firsts, axis) if x.size else np.empty(replaced(x.shape, axis % x.ndim, len(firsts)), x.dtype)
        return self._chosen(items, *[each.astype(INDEX).ravel() for each in (firsts, inverse, counts)])

    def compute(self, out: Any, x: Operand) -> None:
        results, items = iter(tensors_of(out)), self._items(x)
        values, length = self._items(next(results)), items.shape[0]
        firsts, inverse, counts = (
            next(results) if wanted else allocate([length], INDEX) for wanted in self._wanted[1:]
        )
        order, found = _sorted_positions(items), Variable(0)
        first_equal, _ = _first_equals(items, order)
        with loop(length) as place:
            position = let(order[place]) if self.sorted else place
            with when(equal(first_equal[position], position)):
                with grid(items.shape[1:]) as at:
                    values[found.value, *at] = items[position, *at]
                firsts[found.value], counts[found.value], inverse[position] = position, 0, found.value
                found.value += 1
            inverse[position] = inverse[first_equal[position]]
            counts[inverse[position]] += 1

    def pullback(self, gradient: Any, result: Any, x: Term) -> tuple[Added]:
        """An item's gradient goes to its first appearance."""
        found = result if self.return_index else call(self.relay_name, x, **self.attributes | {"return_index": True})
        return Take(axis=self.axis, mode="fast").pullback(tensors_of(gradient)[0], found[0], x, found[1])


def _sorted_positions(items: Operand) -> Stored:
    """Lexicographic order, by a stable sort on each element of an item from the last to the first."""
    length, inner = items.shape[0], items.shape[1:]
    sorter, order, earlier = sorter_for(length, items.dtype), allocate([length], INDEX), allocate([length], INDEX)
    with loop(length) as place:
        order[place] = place
    with when(length > 0), grid(inner) as forwards:
        at = [size - 1 - index for size, index in zip(inner, forwards, strict=True)]
        with loop(length) as place:
            earlier[place] = order[place]
        sorter.sort(lambda place: items[earlier[place], *at], length)
        with loop(length) as place:
            order[place] = earlier[sorter.position(place)]
    return order


def _first_equals(items: Operand, order: Stored) -> tuple[Stored, Dim]:
    """For each item the position of the first that equals it, and how many are the first."""
    first_equal, leader, count = allocate(order.shape, INDEX), Variable(0), Variable(0)
    with loop(order.size) as place:
        position, is_new = let(order[place]), Variable(equal(place, 0))
        with grid(items.shape[1:]) as at:
            is_new.value |= not_equal(sort_key(items[position, *at]), sort_key(items[leader.value, *at]))
        leader.value = select(is_new.value, position, leader.value)
        count.value += cast(is_new.value, INDEX)
        first_equal[position] = leader.value
    return first_equal, let(count.value)
