"""Operators that move a window over a tensor and only copy what it covers."""

from __future__ import annotations

import numpy as np

from ...ir.loop_builder import Operand, TensorSpec, let, require
from ...ir.operator import Operator
from ...ir.scalar import Index, Scalar, all_of, choose, equal
from ..attributes import Ints
from ..derivatives import Term, added_at, call, counting, zeros
from ..registry import operator
from ..rules import Array, axis_of, common_dtype, replaced

_LARGEST_STEP = 2**31 - 1


@operator(relay="nn.fifo_buffer(data, buffer, axis)")
class FifoBuffer(Operator):
    """The buffer with the data appended along `axis`, and as much dropped from its start."""

    axis: int = 0

    def infer(self, x: Operand, buffer: Operand) -> TensorSpec:
        axis = axis_of(self.axis, buffer.rank)
        others = map(equal, replaced(x.shape, axis), replaced(buffer.shape, axis))
        fits = x.rank == buffer.rank and all_of(others) & (x.shape[axis] <= buffer.shape[axis])
        require(fits, "data of shape {} does not fit a buffer of shape {} along axis {}", x.shape, buffer.shape, axis)
        return TensorSpec(buffer.shape, common_dtype(x, buffer))

    def reference(self, x: Array, buffer: Array) -> Array:
        return np.split(np.concatenate([buffer, x], self.axis), [x.shape[self.axis]], self.axis)[1]

    def element(self, at: Index, x: Operand, buffer: Operand) -> Scalar:
        axis = self.axis % x.rank
        source, size = at[axis] + x.shape[axis], buffer.shape[axis]
        return choose(source < size, buffer[replaced(at, axis, source)], x[replaced(at, axis, source - size)])

    def pullback(self, gradient: Term, result: Term, x: Term, buffer: Term) -> tuple[Term, Term]:
        axis = self.axis % x.rank
        new, size = x.dims[axis], buffer.dims[axis]
        whole = call("concatenate", [zeros(x.sizes, x.dtype), gradient], axis=axis)
        return whole.sliced(axis, size, new), whole.sliced(axis, 0, size)


@operator(relay="sliding_window(data, axis, window_shape, strides)")
class SlidingWindow(Operator):
    """The windows over all axes from `axis` on. Those then count the windows, and new last axes run within each."""

    axis: int
    window_shape: Ints
    strides: Ints

    def infer(self, x: Operand) -> TensorSpec:
        axis, window, strides = axis_of(self.axis, x.rank), self.window_shape, self.strides
        message = "the window {} and the strides {} must each have {} positive numbers of 32 bits"
        fits = len(window) == len(strides) == x.rank - axis and all(0 < n <= _LARGEST_STEP for n in window + strides)
        require(fits, message, window, strides, x.rank - axis)
        spare = [size - taps for size, taps in zip(x.shape[axis:], window, strict=True)]
        counts = [let(room // stride + 1) for room, stride in zip(spare, strides, strict=True)]
        require(all_of(count >= 0 for count in counts), "the window {} does not fit the shape {}", window, x.shape)
        return TensorSpec((*x.shape[:axis], *counts, *window), x.dtype)

    def reference(self, x: Array) -> Array:
        for axis, (taps, stride) in enumerate(zip(self.window_shape, self.strides, strict=True), self.axis % x.ndim):
            starts = np.arange(0, x.shape[axis] - taps + 1, stride)
            x = np.moveaxis(x.take(starts[:, np.newaxis] + np.arange(taps * bool(starts.size)), axis), axis + 1, -1)
            x = x.reshape(*x.shape[:-1], taps)
        return x

    def element(self, at: Index, x: Operand) -> Scalar:
        axis = self.axis % x.rank
        steps = zip(at[axis : x.rank], self.strides, at[x.rank :], strict=True)
        return x[*at[:axis], *[window * stride + tap for window, stride, tap in steps]]

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[object]:
        axis, along = self.axis % x.rank, [counting(size, result.rank - 1 - at) for at, size in enumerate(result.dims)]
        steps = zip(along[axis : x.rank], self.strides, along[x.rank :], strict=True)
        return (added_at([*along[:axis], *[window * stride + tap for window, stride, tap in steps]], gradient),)
