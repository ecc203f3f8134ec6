"""Operators that read a tensor at the indices that another holds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, NAMES, NUMBERS, UNSIGNED
from ...ir.expr import Expr
from ...ir.loop_builder import Operand, Stored, TensorSpec, grid, let, require
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, as_scalar, cast, clamp, equal, select
from ..attributes import BoxedInt
from ..derivatives import Added, Term, added_at, call, counters, number, zeros
from ..indices import (
    along_axis,
    as_index,
    coordinate_arrays,
    coordinate_count,
    coordinates_at,
    from_either_end,
    in_bounds,
    index_array,
    indexed_axis,
    require_coordinates_in_bounds,
    require_in_bounds,
    require_indices,
    unflattened,
)
from ..registry import operator
from ..rules import Array, Shape, axis_of, broadcast_shapes, common_dim, replaced, require_dtype
from ..usage import Usage
from ..views import with_last_axis_first


class _Gathering(Operator):
    """A subclass defines `check_indices(*operands)`, and an `element` that may then trust them."""

    check_indices: ClassVar[Callable[..., None]]

    def compute(self, out: Stored, *operands: Any) -> None:
        self.check_indices(*operands)
        with grid(out.shape) as at:
            out[at] = self.element(at, *operands)


def _common_batch(data: Shape, indices: Shape, count: int) -> Shape:
    misfit = "the data has a batch of shape {}, but the indices one of {}", data[:count], indices[:count]
    return tuple(common_dim(a, b, *misfit) for a, b in zip(data[:count], indices[:count], strict=True))


def coordinate_terms(indices: Term, axis: int, count: int | None = None) -> list[Term]:
    """From indices that hold coordinates along this axis."""
    rows = range(indices.dims[axis] if count is None else count)
    return [call("take", indices, number(row), axis=axis).cast(INDEX) for row in rows]


def summed_by_source(gradient: Term, sources: Term, count: Any) -> Term:
    """For each of `count` sources, the total over the elements that name it."""
    return added_at([sources], gradient).to(zeros([count], gradient.dtype))


@operator(relay="take(data, indices, axis=None, batch_dims=0, mode='clip')")
class Take(_Gathering):
    """Picks along `axis`, or from the flattened data. An index out of bounds is clipped, wraps, or (`fast`) fails."""

    batch_dims: BoxedInt = 0
    axis: BoxedInt | None = None
    mode: Literal["clip", "wrap", "fast"] = "clip"

    def _length(self, x: Operand) -> Dim:
        return x.size if self.axis is None else x.shape[self.axis]

    def _batch_rank(self, rank: int) -> int:
        return self.batch_dims + rank if self.batch_dims < 0 else self.batch_dims

    def infer(self, x: Operand, indices: Operand) -> TensorSpec:
        require_indices(indices)
        shape = self._shape(x, indices)
        require((self._length(x) > 0) | equal(indices.size, 0), "there is nothing to take from shape {}", x.shape)
        return TensorSpec(shape, x.dtype)

    def _shape(self, x: Operand, indices: Operand) -> Shape:
        if self.axis is None:
            require(self.batch_dims == 0, "`batch_dims` needs an `axis`")
            return indices.shape
        axis, batch = axis_of(self.axis, x.rank), self._batch_rank(indices.rank)
        message = "`batch_dims` is {}, which does not fit axis {} and indices of rank {}"
        require(0 <= batch <= min(axis, indices.rank), message, self.batch_dims, axis, indices.rank)
        batch_shape = _common_batch(x.shape, indices.shape, batch)
        return (*batch_shape, *x.shape[batch:axis], *indices.shape[batch:], *x.shape[axis + 1 :])

    def reference(self, x: Array, indices: Array) -> Array:
        x, axis = (x.ravel(), 0) if self.axis is None else (x, self.axis % x.ndim)
        batch, chosen = self._batch_rank(indices.ndim), self._positions(indices, x.shape[axis])
        result = np.empty((*x.shape[:axis], *indices.shape[batch:], *x.shape[axis + 1 :]), x.dtype)
        for item in np.ndindex(x.shape[:batch]) if result.size else ():
            result[item] = np.take(x[item], chosen[item], axis - batch)
        return result

    def _positions(self, indices: Array, length: int) -> Array:
        if self.mode == "fast":
            return in_bounds(indices, length, may_be_negative=False)
        if self.mode == "clip":
            return np.clip(index_array(indices), 0, length - 1)
        wide = indices.astype("uint64" if NAMES[indices.dtype] in UNSIGNED else "int64")
        return np.mod(wide, wide.dtype.type(length)).astype("int64")

    def check_indices(self, x: Operand, indices: Operand) -> None:
        if self.mode == "fast":
            require_in_bounds(indices, self._length(x), may_be_negative=False)

    def element(self, at: Index, x: Operand, indices: Operand) -> Scalar:
        if self.axis is None:
            return x[unflattened(self._position(indices[at], x.size), x.shape)]
        axis, batch = self.axis % x.rank, self._batch_rank(indices.rank)
        end = axis + indices.rank - batch
        position = self._position(indices[(*at[:batch], *at[axis:end])], x.shape[axis])
        return x[(*at[:axis], position, *at[end:])]

    def _position(self, value: Scalar, length: Dim) -> Dim:
        if self.mode == "wrap":
            wide = "uint64" if value.dtype == "uint64" else INDEX
            return let(cast(cast(value, wide) % cast(length, wide), INDEX))
        index = as_scalar(as_index(value))
        return index if self.mode == "fast" else let(clamp(index, 0, length - 1))

    def in_relax(self, use: Usage, x: Expr, indices: Expr) -> Expr | None:
        if self.batch_dims or use.type_of(indices).dtype not in ("int32", INDEX):
            return None
        if not all(use.shape_of(x) if self.axis is None else [use.shape_of(x)[self.axis]]):
            return None  # there may be nothing to clip to
        data = use.call("flatten", x) if self.axis is None else x
        return use.call("take", data, indices, self.axis or 0, self.mode)

    def pullback(self, gradient: Term, result: Term, x: Term, indices: Term) -> tuple[Added]:
        if self.axis is None:
            position, sizes = self._position_term(indices, number(math.prod(x.dims))), x.dims
            keys = [position // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]
            return (added_at([position] if x.rank == 1 else keys, gradient),)
        axis, batch = self.axis % x.rank, self._batch_rank(indices.rank)
        position = self._position_term(indices, x.sizes[axis]).with_axes(range(batch, axis))
        return (added_at([*counters(x.dims[:axis], position.rank), position], gradient),)

    def _position_term(self, indices: Term, length: Term) -> Term:
        if self.mode == "fast":
            return indices.cast(INDEX)
        wide = "uint64" if indices.dtype == "uint64" else INDEX
        indices, length = indices.cast(wide), length.cast(wide)
        if self.mode == "wrap":
            return (indices % length).cast(INDEX)
        return call("minimum", indices.only_if(indices > 0), length - 1).cast(INDEX)


@operator(relax="take(x, indices: number, axis=None, mode='fast')")
class TakeOrFill(Take):
    """An index out of bounds fails (`fast`), is clipped, wraps, or gives NaN (`nan`). Without `axis`, `x` is flat."""

    mode: Literal["fast", "clip", "wrap", "nan"] = "fast"  # pyright: ignore[reportIncompatibleVariableOverride]

    def infer(self, x: Operand, indices: Operand) -> TensorSpec:
        require(self.mode != "nan" or x.dtype in FLOATS, 'the mode "nan" needs floats, not {}', x.dtype)
        return super().infer(x, indices)

    def reference(self, x: Array, indices: Array) -> Array:
        if self.mode != "nan":
            return super().reference(x, indices)
        x, axis = (x.ravel(), 0) if self.axis is None else (x, self.axis % x.ndim)
        padded = np.insert(x, x.shape[axis], np.nan, axis)
        return padded.take(np.clip(index_array(indices), -1, x.shape[axis]), axis)

    def element(self, at: Index, x: Operand, indices: Operand) -> Scalar:
        value = super().element(at, x, indices)
        if self.mode != "nan":
            return value
        index = as_index(indices[at[(self.axis or 0) % max(x.rank, 1) :][: indices.rank]])
        return as_scalar(select((index >= 0) & (index < self._length(x)), value, math.nan), x.dtype)

    def in_relay(self, use: Usage, x: Expr, indices: Expr) -> Expr | None:
        return None if self.mode == "nan" else use.call("take", x, indices, axis=self.axis, mode=self.mode)

    def pullback(self, gradient: Term, result: Term, x: Term, indices: Term) -> tuple[Added]:
        if self.mode == "nan":
            length = math.prod(x.dims) if self.axis is None else x.dims[self.axis]
            is_inside = self._position_term(indices, number(length)).equals(indices.cast(INDEX))
            later = 0 if self.axis is None else x.rank - 1 - self.axis % x.rank
            gradient = gradient.only_if(is_inside.with_axes(range(-later, 0)))
        return super().pullback(gradient, result, x, indices)


@operator(relay="gather(data, axis, indices)", relax="gather_elements(data, indices, axis=0)")
class Gather(_Gathering):
    """Each index replaces its own position on `axis`. A negative one counts from the end."""

    axis: BoxedInt

    def infer(self, x: Operand, indices: Operand) -> TensorSpec:
        indexed_axis(x, indices, self.axis)
        return TensorSpec(indices.shape, x.dtype)

    def reference(self, x: Array, indices: Array) -> Array:
        return x[along_axis(x, indices, self.axis)]

    def check_indices(self, x: Operand, indices: Operand) -> None:
        require_in_bounds(indices, x.shape[self.axis])

    def element(self, at: Index, x: Operand, indices: Operand) -> Scalar:
        return x[replaced(at, self.axis % x.rank, from_either_end(indices[at], x.shape[self.axis]))]

    def pullback(self, gradient: Term, result: Term, x: Term, indices: Term) -> tuple[Added]:
        return (Added(lambda total: call("scatter_add", total, indices, gradient, axis=self.axis)),)


@operator(relay="gather_nd(data, indices, batch_dims=0, index_rank=None)")
class GatherND(_Gathering):
    """The first axis of the indices holds coordinates in the data. A negative one counts from the end."""

    batch_dims: BoxedInt = 0
    index_rank: BoxedInt | None = None

    def _indexed_sizes(self, x: Operand, indices: Operand) -> Shape:
        count = coordinate_count(indices) if self.index_rank is None else self.index_rank
        return x.shape[self.batch_dims :][:count]

    def infer(self, x: Operand, indices: Operand) -> TensorSpec:
        require_dtype(indices, NUMBERS)
        batch, count = self.batch_dims, coordinate_count(indices, self.index_rank)
        require(0 <= batch < indices.rank, "`batch_dims` must be 0 to {}, not {}", indices.rank - 1, batch)
        require(batch + count <= x.rank, "the indices address {} axes, but the data has {}", batch + count, x.rank)
        batch_shape = _common_batch(x.shape, indices.shape[1:], batch)
        return TensorSpec((*batch_shape, *indices.shape[1 + batch :], *x.shape[batch + count :]), x.dtype)

    def reference(self, x: Array, indices: Array) -> Array:
        items = np.indices(indices.shape[1:], sparse=True)[: self.batch_dims]
        key = (*items, *coordinate_arrays(indices, x.shape[self.batch_dims :]))
        return np.broadcast_to(x[key], indices.shape[1:] + x.shape[len(key) :]).copy()

    def check_indices(self, x: Operand, indices: Operand) -> None:
        require_coordinates_in_bounds(indices, self._indexed_sizes(x, indices))

    def element(self, at: Index, x: Operand, indices: Operand) -> Scalar:
        outer, inner = at[: indices.rank - 1], at[indices.rank - 1 :]
        return x[(*at[: self.batch_dims], *coordinates_at(indices, outer, self._indexed_sizes(x, indices)), *inner)]

    def pullback(self, gradient: Term, result: Term, x: Term, indices: Term) -> tuple[Added]:
        rows = coordinate_terms(indices, 0, self.index_rank)
        return (_added_in_batch(rows, gradient, x.dims[: self.batch_dims], indices.rank - 1),)


def _added_in_batch(rows: list[Term], gradient: Term, batch: Sequence[Any], rank: int) -> Added:
    if not rows and rank > len(batch):  # each item of the batch is repeated whole
        gradient, rank = call("sum", gradient, axis=list(range(len(batch), rank))), len(batch)
    return added_at([*counters(batch, rank), *rows], gradient)


@operator(relay="adv_index(inputs)")
class AdvancedIndex(_Gathering):
    """NumPy's `data[i, j, ...]` for the tuple `(data, i, j, ...)`, whose indices broadcast together."""

    def infer(self, operands: tuple[Operand, ...]) -> TensorSpec:
        require(len(operands) > 1, "the tuple must hold the data and at least one tensor of indices")
        x, *keys = operands
        require(len(keys) <= x.rank, "the indices address {} axes, but the data has {}", len(keys), x.rank)
        for indices in keys:
            require_indices(indices)
        return TensorSpec((*broadcast_shapes(*[indices.shape for indices in keys]), *x.shape[len(keys) :]), x.dtype)

    def reference(self, operands: tuple[Array, ...]) -> Array:
        x, *keys = operands
        return x[tuple(map(in_bounds, keys, x.shape))]

    def check_indices(self, operands: tuple[Operand, ...]) -> None:
        x, *keys = operands
        for indices, size in zip(keys, x.shape, strict=False):
            require_in_bounds(indices, size)

    def element(self, at: Index, operands: tuple[Operand, ...]) -> Scalar:
        return operands[0][self.place(at, operands[0], operands[1:])]

    def place(self, at: Index, x: Operand, keys: tuple[Operand, ...]) -> Index:
        rank = max(indices.rank for indices in keys)
        chosen = [from_either_end(key.broadcast(at[:rank]), size) for key, size in zip(keys, x.shape, strict=False)]
        return (*chosen, *at[rank:])

    def pullback(self, gradient: Term, result: Term, operands: tuple[Term, ...]) -> tuple[list[Added | None]]:
        return ([added_at(operands[1:], gradient), *[None] * len(operands[1:])],)


@operator(relax="index_tensor(data, indices)")
class IndexTensor(_Gathering):
    """NumPy's `data[i, j, ...]`, whose indices broadcast together."""

    def infer(self, x: Operand, keys: tuple[Operand, ...]) -> TensorSpec:
        require(len(keys) > 0, "there must be at least one tensor of indices")
        return AdvancedIndex().infer((x, *keys))

    def reference(self, x: Array, keys: tuple[Array, ...]) -> Array:
        return AdvancedIndex().reference((x, *keys))

    def compute(self, out: Stored, *operands: Any) -> None:
        x, keys = operands
        AdvancedIndex().compute(out, (x, *keys))

    def pullback(self, gradient: Term, result: Term, x: Term, keys: tuple[Term, ...]) -> tuple[Added]:
        return (added_at(keys, gradient),)


@operator(relax="gather_nd(data, indices, batch_dims=0)")
class GatherByRows(Operator):
    """The last axis of the indices holds coordinates in the data. A negative one counts from the end."""

    batch_dims: int = 0

    def infer(self, x: Operand, indices: Operand) -> TensorSpec:
        return GatherND(batch_dims=self.batch_dims).infer(x, with_last_axis_first(indices))

    def reference(self, x: Array, indices: Array) -> Array:
        return GatherND(batch_dims=self.batch_dims).reference(x, np.moveaxis(indices, -1, 0))

    def compute(self, out: Stored, x: Operand, indices: Operand) -> None:
        GatherND(batch_dims=self.batch_dims).compute(out, x, with_last_axis_first(indices))

    def pullback(self, gradient: Term, result: Term, x: Term, indices: Term) -> tuple[Added]:
        return (_added_in_batch(coordinate_terms(indices, -1), gradient, x.dims[: self.batch_dims], indices.rank - 1),)
