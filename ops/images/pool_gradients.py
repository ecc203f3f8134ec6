"""The gradients of pools. Each window hands its gradient to its first largest element, or evenly to all."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, working_dtype
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, let, loop, when
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, all_of, cast, equal, negate, select
from ..backward import Backward, clear
from ..derivatives import Term
from ..products.tiles import divided_up, extent, ravelled
from ..rules import Array, Shape, common_dtype, common_shape, replaced, require_dtype
from ..views import View

_MAX_WRITTEN_OUT = 27  # taps
_LANES = 64  # channels that are compared together


class _PoolGradient(Backward):
    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        return cls._forward_class.complete_arguments(given)

    def restore_arguments(self, written: dict[str, Any]) -> dict[str, Any]:
        return self.forward.restore_arguments(written)

    def reference(self, gradient: Array, x: Array) -> Array:
        pool = self.forward
        if not (x.size and gradient.size):
            return np.zeros_like(x)
        shares = pool.result_order.standard_array(gradient).astype("float64")
        total = self.spread_array(shares, self.framed(x, -np.inf), self.window_arrays(x, shares.shape))
        return pool.data_order.stored_array(total[(slice(-1),) * pool.rank]).astype(x.dtype)

    def framed(self, x: Array, fill: float) -> Array:
        """In the standard order, and with one more element on each spatial axis, for taps beyond their window."""
        frame = [(0, int(axis < self.forward.rank)) for axis in range(x.ndim)]
        return np.pad(self.forward.data_order.standard_array(x).astype("float64"), frame, constant_values=fill)

    def window_arrays(self, x: Array, counts: Sequence[int]) -> list[Any]:
        sizes = self.forward.data_order.standard(x.shape)
        return [self.forward.reference_windows(axis, sizes[axis], counts[axis]) for axis in range(self.forward.rank)]

    def spread_array(self, shares: Array, framed: Array, windows: Sequence[Any]) -> Array:
        raise NotImplementedError

    def compute(self, out: Stored, gradient: Operand, x: Operand) -> None:
        clear(out)
        with self.each_window(gradient.shape, x) as (at, windows, others):
            share = cast(gradient[at], working_dtype(x.dtype))
            self.spread(self.standard(out), self.standard(x), share, windows, others)

    def standard(self, x: Operand) -> View:
        return View(x, self.forward.data_order.standard(x.shape), self.forward.data_order.stored)

    @contextmanager
    def each_window(self, shape: Shape, x: Operand) -> Iterator[tuple[Index, list[Any], Index]]:
        """That covers any data. Gives its index in the pool's result, its extents, and where it is on other axes."""
        pool = self.forward
        sizes, counts = pool.data_order.standard(x.shape), pool.result_order.standard(shape)
        order = pool.result_order.stored(range(x.rank))
        apart = min(map(order.index, range(pool.rank)))  # windows along the axes before this never overlap
        with when(x.size > 0), grid(shape[:apart], parallel=True) as outer, grid(shape[apart:]) as rest:
            at = pool.result_order.standard(outer + rest)
            windows = [pool.window(axis, at[axis], sizes[axis], counts[axis]) for axis in range(pool.rank)]
            with when(all_of(window.length > 0 for window in windows)):
                yield outer + rest, windows, at[pool.rank :]

    def spread(self, total: Stored, data: Operand, share: Scalar, windows: Sequence[Any], others: Index) -> None:
        raise NotImplementedError

    def taps(self, windows: Sequence[Any]) -> Iterator[list[Dim]]:
        """Writes its caller's loop for each element of the windows. A small whole window is written out."""
        sizes = getattr(self.forward, "pool_size", ())
        is_small = len(sizes) > 0 and math.prod(sizes) <= _MAX_WRITTEN_OUT
        is_whole = is_small and let(all_of(map(equal, [window.length for window in windows], sizes)))
        if is_small:
            with when(is_whole):
                yield from (_placed(windows, tap) for tap in itertools.product(*map(range, sizes)))
        with when(negate(is_whole)), grid([window.length for window in windows]) as tap:
            yield _placed(windows, tap)


def _placed(windows: Sequence[Any], tap: Sequence[Dim]) -> list[Dim]:
    return [window.first + at * window.step for window, at in zip(windows, tap, strict=True)]


def _tap_arrays(windows: Sequence[Any]) -> Iterator[Any]:
    """For each tap, the index of what it meets in every window. That is -1 beyond a window's end."""
    axes = [
        [np.where(starts + at < stops, starts + at, -1) for at in range(0, (stops - starts).max(), step)]
        for starts, stops, step, _ in windows
    ]
    return itertools.starmap(np.ix_, itertools.product(*axes))


def _add(total: Stored, at: Sequence[Dim], share: Scalar) -> None:
    total[at] = cast(cast(total[at], share.dtype) + share, total.dtype)


def _beats(value: Scalar, best: Scalar) -> Scalar:
    """The first NaN beats all."""
    return let(negate(value <= best) & equal(best, best))


def _winner_array(framed: Array, windows: Sequence[Any], shape: Sequence[int]) -> Array:
    """The flat index of each window's first largest element."""
    numbers = np.arange(framed.size).reshape(framed.shape)
    best, winners = np.full(shape, -np.inf), np.full(shape, -1)
    for count, met in enumerate(_tap_arrays(windows)):
        wins = (framed[met] > best) | (np.isnan(framed[met]) & ~np.isnan(best)) | (count == 0)
        best, winners = np.where(wins, framed[met], best), np.where(wins, numbers[met], winners)
    return winners


class MaximumGradient(_PoolGradient):
    """The gradient of the data of a pool of maxima. That of a window goes to its first largest element."""

    @classmethod
    def declare(cls, forward: type[Operator], *, relay: str = "", relax: str = "") -> None:
        super().declare(forward, relay=relay, relax=relax)
        if cls is MaximumGradient:
            _AtMaxima.declare(forward, relax=f"vm.{forward.name.removeprefix('nn.')}_choice")

    def spread_array(self, shares: Array, framed: Array, windows: Sequence[Any]) -> Array:
        total = np.zeros(framed.size)
        np.add.at(total, _winner_array(framed, windows, shares.shape), shares)
        return total.reshape(framed.shape)

    def compute(self, out: Stored, gradient: Operand, x: Operand) -> None:
        last, own = (order.stored(range(x.rank))[-1] for order in (self.forward.result_order, self.forward.data_order))
        if last != own or last < self.forward.rank:
            return super().compute(out, gradient, x)
        clear(out)
        with self.each_window((*gradient.shape[:-1], divided_up(x.shape[-1], _LANES)), x) as (at, windows, others):
            first, axis = let(at[-1] * _LANES), last - self.forward.rank

            def place(tap: Index, lane: Dim) -> Index:
                return self.forward.data_order.stored((*_placed(windows, tap), *replaced(others, axis, first + lane)))

            shares = View(gradient, [extent(first, _LANES, x.shape[-1])], lambda lane: (*at[:-1], first + lane[0]))
            shape = (*[window.length for window in windows], shares.size)
            total, data = (View(each, shape, lambda at: place(at[:-1], at[-1])) for each in (out, x))
            _spread_lanes(total, data, shares)

    def winner(self, data: Operand, windows: Sequence[Any], others: Index) -> Index:
        first, wide = [window.first for window in windows], working_dtype(data.dtype)
        best, winner = Variable(cast(data[*first, *others], wide)), [Variable(at, INDEX) for at in first]
        for place in self.taps(windows):
            value = let(cast(data[*place, *others], wide))
            wins = _beats(value, best.value)
            for held, new in zip((best, *winner), (value, *place), strict=True):
                held.value = select(wins, new, held.value)
        return *[let(each.value) for each in winner], *others

    def spread(self, total: Stored, data: Operand, share: Scalar, windows: Sequence[Any], others: Index) -> None:
        _add(total, self.winner(data, windows, others), share)

    def pullback(self, outer: Term, result: Term, gradient: Term, x: Term) -> Any:
        return (_AtMaxima.of(self.forward, outer, x),)


def _spread_lanes(total: Stored, data: Operand, shares: Operand) -> None:
    """For one window of neighbouring channels, which are the last axis. Vector loops can run along that."""
    window, wide = data.shape[:-1], working_dtype(data.dtype)
    best, winners = allocate([_LANES], wide), allocate([_LANES], INDEX)
    with loop(shares.size) as lane:
        best[lane], winners[lane] = -math.inf, 0
    with grid(window) as tap, loop(shares.size) as lane:
        wins = _beats(value := let(cast(data[*tap, lane], wide)), best[lane])
        winners[lane] = select(wins, ravelled(tap, window), winners[lane])
        best[lane] = select(wins, value, best[lane])
    with grid(window) as tap, loop(shares.size) as lane:
        _add(total, (*tap, lane), select(equal(winners[lane], ravelled(tap, window)), cast(shares[lane], wide), 0))


class _AtMaxima(MaximumGradient):
    """The transpose of that gradient: the first operand, at each window's first largest element of the second."""

    def infer(self, gradient: Operand, *operands: Operand) -> TensorSpec:
        require_dtype(gradient, FLOATS)
        common_dtype(gradient, *operands)
        common_shape(gradient.shape, operands[0].shape)
        return self.forward.infer(*operands)

    def reference(self, gradient: Array, x: Array) -> Array:
        order, result = self.forward.result_order, np.zeros_like(self.forward.reference(x))
        if not (x.size and result.size):
            return result
        shape = order.standard(result.shape)
        winners = _winner_array(self.framed(x, -np.inf), self.window_arrays(x, shape), shape)
        return order.stored_array(self.framed(gradient, 0).ravel()[winners]).astype(x.dtype)

    def compute(self, out: Stored, gradient: Operand, x: Operand) -> None:
        clear(out)
        with self.each_window(out.shape, x) as (at, windows, others):
            out[at] = self.standard(gradient)[self.winner(self.standard(x), windows, others)]

    def pullback(self, outer: Term, result: Term, gradient: Term, x: Term) -> Any:
        return (MaximumGradient.of(self.forward, outer, x),)


class AverageGradient(_PoolGradient):
    """The gradient of the data of a pool of means, of which only the shape is used."""

    def spread_array(self, shares: Array, framed: Array, windows: Sequence[Any]) -> Array:
        divisors = math.prod(np.ix_(*[np.maximum(each.divisors, 1.0) for each in windows]))
        total, shares = np.zeros(framed.shape), (shares.T / np.transpose(divisors)).T
        for met in _tap_arrays(windows):
            np.add.at(total, met, shares)
        return total

    def spread(self, total: Stored, data: Operand, share: Scalar, windows: Sequence[Any], others: Index) -> None:
        share = let(share / math.prod(cast(window.divisor, share.dtype) for window in windows))
        for place in self.taps(windows):
            _add(total, [*place, *others], share)

    def pullback(self, outer: Term, result: Term, gradient: Term, x: Term) -> Any:
        return self.again(outer), None
