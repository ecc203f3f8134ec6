"""The gradients of pools. Each window hands its gradient to its first largest element, or evenly to all."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, working_dtype
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, grid, let, when
from ...ir.scalar import Dim, Index, Scalar, all_of, cast, equal, negate, select
from ..backward import Backward, clear
from ..derivatives import Term
from ..rules import Array, require_dtype
from ..views import View

_MAX_WRITTEN_OUT = 27  # taps


class _PoolGradient(Backward):
    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        return cls._forward_class.complete_arguments(given)

    def restore_arguments(self, written: dict[str, Any]) -> dict[str, Any]:
        return self.forward.restore_arguments(written)

    def infer(self, gradient: Operand, *operands: Operand) -> TensorSpec:
        require_dtype(gradient, FLOATS)
        return super().infer(gradient, *operands)

    def reference(self, gradient: Array, x: Array) -> Array:
        pool = self.forward
        if not (x.size and gradient.size):
            return np.zeros_like(x)
        data, shares = pool.data_order.standard_array(x), pool.result_order.standard_array(gradient).astype("float64")
        windows = [pool.reference_windows(axis, data.shape[axis], shares.shape[axis]) for axis in range(pool.rank)]
        frame = [(0, int(axis < pool.rank)) for axis in range(x.ndim)]  # for taps beyond their window
        total = self.spread_array(shares, np.pad(data.astype("float64"), frame, constant_values=-np.inf), windows)
        return pool.data_order.stored_array(total[(slice(-1),) * pool.rank]).astype(x.dtype)

    def spread_array(self, shares: Array, framed: Array, windows: Sequence[Any]) -> Array:
        raise NotImplementedError

    def compute(self, out: Stored, gradient: Operand, x: Operand) -> None:
        pool = self.forward
        total, data = (View(each, pool.data_order.standard(x.shape), pool.data_order.stored) for each in (out, x))
        counts, order = pool.result_order.standard(gradient.shape), pool.result_order.stored(range(x.rank))
        apart = min(map(order.index, range(pool.rank)))  # windows along the axes before this never overlap
        clear(out)
        with (
            when(x.size > 0),
            grid(gradient.shape[:apart], parallel=True) as outer,
            grid(gradient.shape[apart:]) as rest,
        ):
            at = pool.result_order.standard(outer + rest)
            windows = [pool.window(axis, at[axis], data.shape[axis], counts[axis]) for axis in range(pool.rank)]
            with when(all_of(window.length > 0 for window in windows)):
                self.spread(total, data, cast(gradient[outer + rest], working_dtype(x.dtype)), windows, at[pool.rank :])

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


class MaximumGradient(_PoolGradient):
    """The gradient of the data of a pool of maxima. That of a window goes to its first largest element."""

    def spread_array(self, shares: Array, framed: Array, windows: Sequence[Any]) -> Array:
        numbers = np.arange(framed.size).reshape(framed.shape)
        best, winners = np.full(shares.shape, -np.inf), np.full(shares.shape, -1)
        for count, met in enumerate(_tap_arrays(windows)):
            wins = (framed[met] > best) | (np.isnan(framed[met]) & ~np.isnan(best)) | (count == 0)
            best, winners = np.where(wins, framed[met], best), np.where(wins, numbers[met], winners)
        total = np.zeros(framed.size)
        np.add.at(total, winners, shares)
        return total.reshape(framed.shape)

    def spread(self, total: Stored, data: Operand, share: Scalar, windows: Sequence[Any], others: Index) -> None:
        first = [window.first for window in windows]
        best, winner = Variable(cast(data[*first, *others], share.dtype)), [Variable(at, INDEX) for at in first]
        for place in self.taps(windows):
            value = let(cast(data[*place, *others], share.dtype))
            wins = let(negate(value <= best.value) & equal(best.value, best.value))
            for held, new in zip((best, *winner), (value, *place), strict=True):
                held.value = select(wins, new, held.value)
        _add(total, [*[let(each.value) for each in winner], *others], share)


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
