"""Operators that find where something is."""

from __future__ import annotations

import bisect
import math
from typing import Any, ClassVar

import numpy as np

from ...ir.dtypes import INDEX, working_dtype
from ...ir.expr import Expr
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, grid, is_one, let, loop, require, when, while_
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, all_of, cast, equal, select
from ..attributes import DType
from ..derivatives import is_flat
from ..indices import as_index, index_array, require_countable, require_indices
from ..reductions.keys import sort_key
from ..reductions.reduction import REDUCING, OverAxes
from ..registry import operator
from ..rules import Array, common_dtype, require_rank
from ..usage import Usage
from ..views import with_last_axis_first, with_unit_axis
from .extremes import Extreme


class _ArgExtreme(OverAxes):
    select_last_index: bool = False

    reads_once = True
    seeks_largest: ClassVar[bool]
    index_dtype: ClassVar[str] = "int32"

    def infer(self, x: Operand) -> TensorSpec:
        require(self.count(x) > 0, "there are no elements to choose from in shape {}", x.shape)
        require_countable(self.count(x) - 1, self.index_dtype)
        return TensorSpec(self.kept(x.shape, 1), self.index_dtype)

    def reference(self, x: Array) -> Array:
        axes = self.axes(x.ndim)
        count, find = math.prod(x.shape[axis] for axis in axes), np.argmax if self.seeks_largest else np.argmin
        rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, count)
        found = count - 1 - find(rows[:, ::-1], 1) if self.select_last_index else find(rows, 1)
        return found.astype(self.index_dtype).reshape(self.kept(x.shape, 1))

    def element(self, at: Index, x: Operand) -> Scalar:
        axes = self.axes(x.rank)
        search = Extreme(
            lambda inner: cast(x[self.merged(at, inner, x.rank)], working_dtype(x.dtype)),
            [x.shape[axis] for axis in axes],
            working_dtype(x.dtype),
            self.seeks_largest,
            self.select_last_index,
        )
        is_along_memory = bool(axes) and all(map(is_one, x.shape[axes[-1] + 1 :]))
        return cast(search.position(is_along_memory), self.index_dtype)

    def in_relax(self, use: Usage, x: Expr) -> Expr | None:
        if len(axes := self.axes(use.rank_of(x))) != 1 or self.select_last_index or not use.shape_of(x)[axes[0]]:
            return None
        return use.call("astype", use.call(self.name, x, axes[0], self.keepdims), self.index_dtype)


@operator(relay=f"argmax({REDUCING}, select_last_index=False)")
class Argmax(_ArgExtreme):
    """The position of the largest element, or of a NaN, counted in row-major order over the reduced axes."""

    seeks_largest = True


@operator(relay=f"argmin({REDUCING}, select_last_index=False)")
class Argmin(_ArgExtreme):
    """The position of the smallest element, or of a NaN, counted in row-major order over the reduced axes."""

    seeks_largest = False


class _WideArgExtreme(_ArgExtreme):
    axis: int | None = None  # pyright: ignore[reportIncompatibleVariableOverride]
    index_dtype = INDEX


@operator(relax="argmax(x, axis=None, keepdims=False)")
class WideArgmax(_WideArgExtreme):
    """The position of the first largest element, or of a NaN, as an int64."""

    seeks_largest = True


@operator(relax="argmin(x, axis=None, keepdims=False)")
class WideArgmin(_WideArgExtreme):
    """The position of the first smallest element, or of a NaN, as an int64."""

    seeks_largest = False


def _count_nonzero(x: Operand) -> Dim:
    count = Variable(0)
    with grid(x.shape) as at:
        count.value += cast(cast(x[at], "bool"), INDEX)
    return let(count.value)


@operator(relax="nonzero(x)")
class Nonzero(Operator):
    """One column for each element that is not zero, which holds its index. A scalar counts as a vector."""

    def infer(self, x: Operand) -> TensorSpec:
        return TensorSpec((max(x.rank, 1), _count_nonzero(x)), INDEX)

    def reference(self, x: Array) -> Array:
        return np.array(np.nonzero(np.atleast_1d(x)), INDEX)

    def compute(self, out: Stored, x: Operand) -> None:
        Argwhere().compute(with_last_axis_first(out), x if x.rank else with_unit_axis(x, 0))


@operator(relay="argwhere(condition)")
class Argwhere(Operator):
    """One row for each element that is not zero, which holds its index."""

    def infer(self, x: Operand) -> TensorSpec:
        for size in x.shape:
            require_countable(size - 1, "int32")
        return TensorSpec((_count_nonzero(x), x.rank), "int32")

    def reference(self, x: Array) -> Array:
        return np.argwhere(x).astype("int32")

    def compute(self, out: Stored, x: Operand) -> None:
        row = Variable(0)
        with grid(x.shape) as at, when(cast(x[at], "bool")):
            for axis, index in enumerate(at):
                out[row.value, axis] = cast(index, out.dtype)
            row.value += 1


@operator(relay="searchsorted(sorted_sequence, values, right=False, dtype='int32')")
class SearchSorted(Operator):
    """Where each value belongs in a sorted sequence, or in its own row of several: before its equals, or `right`."""

    right: bool = False
    dtype: DType = "int32"
    pullback = is_flat

    def infer(self, sequence: Operand, values: Operand) -> TensorSpec:
        require(sequence.rank > 0, "the sequence must have at least one axis")
        common_dtype(sequence, values)
        if sequence.rank > 1:
            fits = values.rank == sequence.rank and all_of(map(equal, sequence.shape[:-1], values.shape))
            require(fits, "the shapes {} and {} may differ only on the last axis", sequence.shape, values.shape)
        require_countable(sequence.shape[-1], self.dtype)
        return TensorSpec(values.shape, self.dtype)

    def reference(self, sequence: Array, values: Array) -> Array:
        # Unlike NumPy's, this search is plain bisection, so it defines the result for an unsorted sequence too.
        search = bisect.bisect_right if self.right else bisect.bisect_left
        result = np.empty(values.shape, INDEX)
        for at, value in np.ndenumerate(values):
            result[at] = search(sequence[at[: sequence.ndim - 1]], _nan_last(value), key=_nan_last)
        return result.astype(self.dtype)

    def element(self, at: Index, sequence: Operand, values: Operand) -> Scalar:
        sought, low, high = let(sort_key(values[at])), Variable(0), Variable(sequence.shape[-1])
        with while_(low.value < high.value):
            middle = let((low.value + high.value) >> 1)
            key = sort_key(sequence[(*at[: sequence.rank - 1], middle)])
            is_before = let(key <= sought if self.right else key < sought)
            low.value = select(is_before, middle + 1, low.value)
            high.value = select(is_before, high.value, middle)
        return cast(low.value, self.dtype)


@operator(relax="bucketize(input_tensor, boundaries, out_int32=False, right=False)")
class Bucketize(Operator):
    """How many of the sorted boundaries are below each value, or with `right` not above it."""

    out_int32: bool = False
    right: bool = False

    @property
    def _search(self) -> SearchSorted:
        return SearchSorted(right=self.right, dtype="int32" if self.out_int32 else INDEX)

    def infer(self, values: Operand, boundaries: Operand) -> TensorSpec:
        require_rank(boundaries, 1, "the boundaries")
        return self._search.infer(boundaries, values)

    def reference(self, values: Array, boundaries: Array) -> Array:
        return self._search.reference(boundaries, values)

    def element(self, at: Index, values: Operand, boundaries: Operand) -> Scalar:
        return self._search.element(at, boundaries, values)


def _nan_last(value: Any) -> tuple[Any, ...]:
    return (1,) if value != value else (0, value)


@operator(relay="unravel_index(indices, shape)")
class UnravelIndex(Operator):
    """The coordinates in `shape` of row-major positions, along a new first axis. A position out of bounds wraps."""

    _NOT_POSITIVE: ClassVar[str] = "the sizes must be positive, but one is {}"

    def infer(self, positions: Operand, shape: Operand) -> TensorSpec:
        require_indices(positions)
        require_indices(shape, "the shape")
        require_rank(shape, 1, "the shape")
        return TensorSpec((*shape.shape, *positions.shape), positions.dtype)

    def reference(self, positions: Array, shape: Array) -> Array:
        sizes = index_array(shape).tolist()
        for size in sizes:
            require(size > 0, self._NOT_POSITIVE, size)
        exact = positions.ravel().astype(object)
        rows = [exact // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]
        return np.array(rows, INDEX).astype(positions.dtype).reshape(len(sizes), *positions.shape)

    def compute(self, out: Stored, positions: Operand, shape: Operand) -> None:
        with loop(shape.size) as axis:
            size = as_index(shape[axis])
            require(size > 0, self._NOT_POSITIVE, size)
        wide = "uint64" if positions.dtype == "uint64" else INDEX
        with grid(positions.shape) as at:
            rest = Variable(cast(positions[at], wide))
            with loop(shape.size) as step:
                axis = shape.size - 1 - step
                size = cast(as_index(shape[axis]), wide)
                out[(axis, *at)] = cast(rest.value % size, out.dtype)
                rest.value //= size
