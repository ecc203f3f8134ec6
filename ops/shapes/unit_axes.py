"""Operators that add or remove axes of size 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.expr import Constant, Expr, Var
from ...ir.limits import MAX_RANK
from ...ir.loop_builder import Operand, let, require
from ...ir.scalar import Dim, all_of, equal, not_equal, select
from ...ir.types import TENSOR_TYPES
from ..attributes import Ints
from ..literals import plain, repeated
from ..registry import operator
from ..rules import Array, Shape, axes_of, require_rank, static_size
from ..sizes import dynamic_axis_of, integer_at, integers_in, listed, size_at
from ..usage import Usage, renamed
from .reshaping import Reshaping

_NOT_ONE = "axis {} has size {}, and only a size of 1 can be squeezed"


@operator(relay="squeeze(data, axis=None)")
class Squeeze(Reshaping):
    """Without `axis` it removes every axis of size 1, and the shape must be static."""

    axis: Ints | int | None = None

    def new_shape(self, x: Operand) -> Shape:
        if self.axis is None:
            sizes = [static_size(size, "`axis` is needed for the shape {}", x.shape) for size in x.shape]
            return tuple(size for size in sizes if size != 1)
        axes = axes_of((self.axis,) if isinstance(self.axis, int) else self.axis, x.rank)
        for axis in axes:
            require(equal(x.shape[axis], 1), _NOT_ONE, axis, x.shape[axis])
        return tuple(size for axis, size in enumerate(x.shape) if axis not in axes)

    def for_arrays(self, *arrays: Any) -> Squeeze:
        units = tuple(axis for axis, size in enumerate(np.shape(arrays[0])) if size == 1)
        return type(self)(axis=units) if self.axis is None and isinstance(arrays[0], np.ndarray) else self

    def reference(self, x: Array) -> Array:
        return np.squeeze(x, self.axis)

    def in_relax(self, use: Usage, x: Expr) -> Expr | None:
        shape = use.shape_of(x)
        ones = [axis for axis, size in enumerate(shape) if size == 1]
        axes = ones if self.axis is None else [self.axis] if isinstance(self.axis, int) else list(self.axis)
        if any(shape[axis] != 1 for axis in axes):
            return None
        return use.call("squeeze", x, axes) if axes else x


@operator(relax="squeeze(x, axis=None)")
class SqueezeWherePossible(Squeeze):
    """A named axis stays if its static size is not 1. Without `axis`, the shape must be static."""

    in_relay = renamed("squeeze")

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        """The type decides, since the rank cannot wait for the run."""
        x, axes = given["x"], plain(repeated(given["axis"], 1))
        if not (isinstance(x, Var | Constant) and isinstance(x.type, TENSOR_TYPES) and isinstance(axes, list)):
            return {}
        wide = [axis for axis, size in enumerate(x.type.sizes) if isinstance(size, int) and size != 1]
        return {"axis": [axis for axis in axes if axis not in wide + [each - len(x.type.sizes) for each in wide]]}


@operator(relay="dyn.squeeze")
class DynamicSqueeze(Reshaping):
    ignored_attributes = ("axis",)

    def new_shape(self, x: Operand, axes: Operand) -> Shape:
        given = integers_in(axes, "the axes")
        require(len(given) <= x.rank, "a tensor of rank {} cannot lose {} axes", x.rank, len(given))
        dropped = [dynamic_axis_of(axis, x.rank) for axis in given]
        distinct = all_of(not_equal(axis, other) for i, axis in enumerate(dropped) for other in dropped[:i])
        require(distinct, "the axes {} name one axis twice", given)
        for axis in dropped:
            size = size_at(x.shape, axis)
            require(equal(size, 1), _NOT_ONE, axis, size)
        shape: list[Dim] = [1] * (x.rank - len(dropped))
        for axis, size in enumerate(x.shape):
            is_kept = let(all_of(not_equal(axis, other) for other in dropped))
            place = let(axis - sum(select(other < axis, 1, 0) for other in dropped))
            shape = [let(select(is_kept & equal(place, i), size, found)) for i, found in enumerate(shape)]
        return tuple(shape)

    def reference(self, x: Array, axes: Array) -> Array:
        return np.squeeze(x, tuple(listed(axes)))


class _Expansion(Reshaping):
    num_newaxis: int = 1

    def expanded(self, shape: Shape, axis: Dim) -> Shape:
        count = self.num_newaxis
        require(0 <= count <= MAX_RANK, "`num_newaxis` must be 0 to {}, not {}", MAX_RANK, count)
        start, ones = dynamic_axis_of(axis, len(shape) + 1), (1,) * count
        pairs = enumerate(zip(shape + ones, ones + shape, strict=True))
        return tuple(let(select(i < start, early, select(i < start + count, 1, late))) for i, (early, late) in pairs)

    def by_numpy(self, x: Array, axis: int) -> Array:
        for _ in range(self.num_newaxis):
            x = np.expand_dims(x, axis)
        return x


@operator(relay="expand_dims(data, axis, num_newaxis=1)")
class ExpandDims(_Expansion):
    axis: int

    def new_shape(self, x: Operand) -> Shape:
        return self.expanded(x.shape, self.axis)

    def reference(self, x: Array) -> Array:
        return self.by_numpy(x, self.axis)

    def in_relax(self, use: Usage, x: Expr) -> Expr:
        first = self.axis % (use.rank_of(x) + 1)
        return use.call("expand_dims", x, list(range(first, first + self.num_newaxis))) if self.num_newaxis else x


@operator(relay="dyn.expand_dims")
class DynamicExpandDims(_Expansion):
    def new_shape(self, x: Operand, axis: Operand) -> Shape:
        require_rank(axis, 0, "the axis")
        return self.expanded(x.shape, integer_at(axis, ()))

    def reference(self, x: Array, axis: Array) -> Array:
        return self.by_numpy(x, listed(axis.reshape(1))[0])


@operator(relax="expand_dims(x, axis)")
class InsertAxes(Reshaping):
    """`axis` names the new axes as the result counts them."""

    axis: Ints

    def new_shape(self, x: Operand) -> Shape:
        rank, old = x.rank + len(self.axis), iter(x.shape)
        new = set(axes_of(self.axis, rank))
        return tuple(1 if axis in new else next(old) for axis in range(rank))

    def reference(self, x: Array) -> Array:
        return np.expand_dims(x, self.axis)

    def in_relay(self, use: Usage, x: Expr) -> Expr:
        for axis in sorted(axis % len(use.result.shape) for axis in self.axis):
            x = use.call("expand_dims", x, axis=axis)
        return x
