"""Operators that write values at the indices that a tensor holds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, working_dtype
from ...ir.loop_builder import (
    Operand,
    Stored,
    TensorSpec,
    Variable,
    allocate,
    grid,
    let,
    loop,
    require,
    start_with,
    when,
    while_,
)
from ...ir.operator import Operator
from ...ir.scalar import Index, Scalar, all_of, cast, equal, maximum, minimum, negate
from ..attributes import BoxedInt, Ints
from ..derivatives import Refused, Term, call, counters, counting, number, zeros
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
    size_in,
)
from ..registry import operator
from ..rules import Array, Shape, common_dtype, replaced, require_rank
from ..shapes.broadcasting import require_stretches
from ..views import with_last_axis_first
from .gathering import AdvancedIndex, IndexTensor, coordinate_terms, summed_by_source

_HASH_PRIME, _HASH_FACTOR = 2**31 - 1, 1_583_458_089  # their product does not wrap
_UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
_COMBINATIONS = {
    "update": lambda old, new: new,
    "add": lambda old, new: old + new,
    "mul": lambda old, new: old * new,
    "mean": lambda old, new: (old + new) / 2,
    "min": minimum,
    "max": maximum,
}


def _of_last_writes(read: Term, keys: Sequence[Term], x: Term) -> Term:
    """What was read at `x[*keys]`, with zeros where a later update has the same target."""
    rank = max(key.rank for key in keys)
    if not rank:
        return read
    position, sizes = number(0), [*x.dims, 1][: len(keys)]
    for key, size in zip(keys, sizes, strict=True):
        position = position * size + key.cast(INDEX) + number(size).only_if(key < 0)
    is_last = call("is_last_write", position, number(math.prod(sizes)))
    return read.only_if(is_last.with_axes(range(rank, read.rank)))


class _Scattering(Operator):
    """Copies the data, then combines each update with the element at its target, in row-major order."""

    starts_with_first = True

    def combination(self) -> str:
        raise NotImplementedError

    def updates_shape(self, x: Operand, indices: Operand) -> Shape:
        """Also the type rule of the indices."""
        raise NotImplementedError

    def numpy_key(self, x: Array, indices: Array) -> tuple[Array, ...]:
        raise NotImplementedError

    def check_indices(self, x: Operand, indices: Operand) -> None:
        raise NotImplementedError

    def target(self, at: Index, x: Operand, indices: Operand) -> Index:
        raise NotImplementedError

    def infer(self, x: Operand, indices: Operand, updates: Operand) -> TensorSpec:
        require(self.combination() != "mean" or x.dtype in FLOATS, 'the reduction "mean" needs floats, not {}', x.dtype)
        shape = self.updates_shape(x, indices)
        fits = updates.rank == len(shape) and all_of(map(equal, updates.shape, shape))
        require(fits, "the updates must have shape {}, not {}", shape, updates.shape)
        return TensorSpec(x.shape, common_dtype(x, updates))

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        positions = np.arange(x.size).reshape(x.shape)[self.numpy_key(x, indices)]
        result, targets, values = x.flatten(), np.broadcast_to(positions, updates.shape).ravel(), updates.ravel()
        if self.combination() == "update":
            np.put(result, targets, values)
        elif self.combination() == "mean":
            for target, value in zip(targets, values.astype(working_dtype(x.dtype.name)), strict=True):
                result[target] = (result[target] + value) / 2
        else:
            _UFUNCS[self.combination()].at(result, targets, values)
        return result.reshape(x.shape)

    def compute(self, out: Stored, x: Operand, indices: Operand, updates: Operand) -> None:
        self.check_indices(x, indices)
        start_with(out, x)
        with grid(updates.shape) as at:
            target = self.target(at, x, indices)
            out[target] = self._combined(out[target], updates[at])

    def _combined(self, old: Scalar, new: Scalar) -> Scalar:
        dtype = working_dtype(old.dtype)
        return cast(_COMBINATIONS[self.combination()](cast(old, dtype), cast(new, dtype)), old.dtype)

    def key_terms(self, x: Term, indices: Term) -> list[Term]:
        """`numpy_key` for a derivative."""
        raise NotImplementedError

    def gathered(self, x: Term, indices: Term) -> Term:
        raise NotImplementedError

    def scattered(self, x: Term, indices: Term, updates: Term, combination: str) -> Term:
        raise NotImplementedError

    def pullback(self, gradient: Term, result: Term, x: Term, indices: Term, updates: Term) -> tuple[Any, ...]:
        combination, read = self.combination(), self.gathered(gradient, indices)
        if combination == "add":
            return gradient, None, read
        if combination in ("min", "max"):
            return self._shared_by_ties(gradient, result, x, indices, updates)
        by_updates = Refused(f'the updates of a scatter by "{combination}" have none')
        if combination == "update":
            by_updates = _of_last_writes(read, self.key_terms(x, indices), x)
        others = updates if combination == "mul" else zeros(updates.sizes, x.dtype)
        return self.scattered(gradient, indices, others, combination), None, by_updates

    def _shared_by_ties(self, gradient: Term, result: Term, x: Term, indices: Term, updates: Term) -> tuple[Any, ...]:
        stays, wins, wide = x.equals(result), updates.equals(self.gathered(result, indices)), working_dtype(x.dtype)
        ties = self.scattered(stays.cast(wide), indices, wins.cast(wide), "add")
        share = (gradient.cast(wide) / ties).cast(x.dtype)
        return share.only_if(stays), None, self.gathered(share, indices).only_if(wins)


class _ScatteringAlongAxis(_Scattering):
    axis: BoxedInt = 0

    def updates_shape(self, x: Operand, indices: Operand) -> Shape:
        indexed_axis(x, indices, self.axis)
        return indices.shape

    def numpy_key(self, x: Array, indices: Array) -> tuple[Array, ...]:
        return along_axis(x, indices, self.axis)

    def check_indices(self, x: Operand, indices: Operand) -> None:
        require_in_bounds(indices, x.shape[self.axis])

    def target(self, at: Index, x: Operand, indices: Operand) -> Index:
        return replaced(at, self.axis % x.rank, from_either_end(indices[at], x.shape[self.axis]))

    def key_terms(self, x: Term, indices: Term) -> list[Term]:
        return list(replaced(counters(indices.dims, x.rank), self.axis % x.rank, indices))

    def gathered(self, x: Term, indices: Term) -> Term:
        return call("gather", x, indices, axis=self.axis)

    def scattered(self, x: Term, indices: Term, updates: Term, combination: str) -> Term:
        return call("scatter_elements", x, indices, updates, axis=self.axis, reduction=combination)


@operator(
    relay="scatter_elements(data, indices, updates, axis=0, reduction='update')",
    relax="scatter_elements(data, indices, updates, axis=0, reduction='update')",
)
class ScatterElements(_ScatteringAlongAxis):
    """The inverse of `gather`. Updates apply in row-major order, and `mean` averages each with what is there."""

    reduction: Literal["update", "add", "mul", "mean", "min", "max"] = "update"

    def combination(self) -> str:
        return self.reduction


@operator(relay="scatter(data, indices, updates, axis)")
class Scatter(_ScatteringAlongAxis):
    """Older TVM's name for `scatter_elements`."""

    def combination(self) -> str:
        return "update"


@operator(relay="scatter_add(data, indices, updates, axis)")
class ScatterAdd(_ScatteringAlongAxis):
    """Older TVM's name for `scatter_elements` with `reduction="add"`."""

    def combination(self) -> str:
        return "add"


@operator(relay="scatter_nd(data, indices, updates, mode='update')")
class ScatterND(_Scattering):
    """The inverse of `gather_nd`. Updates apply in row-major order."""

    mode: Literal["update", "add", "mul", "min", "max"] = "update"

    def combination(self) -> str:
        return self.mode

    def updates_shape(self, x: Operand, indices: Operand) -> Shape:
        require_indices(indices)
        count = coordinate_count(indices)
        require(count <= x.rank, "the indices address {} axes, but the data has {}", count, x.rank)
        return (*indices.shape[1:], *x.shape[count:])

    def numpy_key(self, x: Array, indices: Array) -> tuple[Array, ...]:
        return coordinate_arrays(indices, x.shape)

    def check_indices(self, x: Operand, indices: Operand) -> None:
        require_coordinates_in_bounds(indices, x.shape[: coordinate_count(indices)])

    def target(self, at: Index, x: Operand, indices: Operand) -> Index:
        outer, inner = at[: indices.rank - 1], at[indices.rank - 1 :]
        return (*coordinates_at(indices, outer, x.shape[: coordinate_count(indices)]), *inner)

    def key_terms(self, x: Term, indices: Term) -> list[Term]:
        return coordinate_terms(indices, 0) or [zeros(indices.dims[1:], INDEX)]

    def gathered(self, x: Term, indices: Term) -> Term:
        return call("gather_nd", x, indices)

    def scattered(self, x: Term, indices: Term, updates: Term, combination: str) -> Term:
        return call("scatter_nd", x, indices, updates, mode=combination)


@operator(relax="scatter_nd(data, indices, updates, reduction: mode = 'update')")
class ScatterByRows(ScatterND):
    """The last axis of the indices holds coordinates. Updates apply in row-major order."""

    def infer(self, x: Operand, indices: Operand, updates: Operand) -> TensorSpec:
        return super().infer(x, with_last_axis_first(indices), updates)

    def reference(self, x: Array, indices: Array, updates: Array) -> Array:
        return super().reference(x, np.moveaxis(indices, -1, 0), updates)

    def compute(self, out: Stored, x: Operand, indices: Operand, updates: Operand) -> None:
        super().compute(out, x, with_last_axis_first(indices), updates)

    def pullback(self, gradient: Term, result: Term, x: Term, indices: Term, updates: Term) -> tuple[Any, ...]:
        columns = call("transpose", indices, axes=[-1, *range(indices.rank - 1)])
        return super().pullback(gradient, result, x, columns, updates)


@operator(relax="index_put(data, indices, values, accumulate=False)")
class IndexPut(Operator):
    """A copy of the data after NumPy's `data[i, j, ...] = values`, or with `accumulate` after adding each value."""

    starts_with_first = True
    accumulate: bool = False

    def infer(self, x: Operand, keys: tuple[Operand, ...], values: Operand) -> TensorSpec:
        require_stretches(values.shape, IndexTensor().infer(x, keys).shape)
        return TensorSpec(x.shape, common_dtype(x, values))

    def reference(self, x: Array, keys: tuple[Array, ...], values: Array) -> Array:
        result, targets = x.flatten(), IndexTensor().reference(np.arange(x.size).reshape(x.shape), keys)
        (np.add.at if self.accumulate else np.put)(
            result, targets.ravel(), np.broadcast_to(values, targets.shape).ravel()
        )
        return result.reshape(x.shape)

    def compute(self, out: Stored, x: Operand, keys: tuple[Operand, ...], values: Operand) -> None:
        indexing, wide = AdvancedIndex(), working_dtype(x.dtype)
        indexing.check_indices((x, *keys))
        start_with(out, x)
        with grid(indexing.infer((x, *keys)).shape) as at:
            target, value = indexing.place(at, x, keys), values.broadcast(at)
            out[target] = cast(cast(out[target], wide) + cast(value, wide), x.dtype) if self.accumulate else value

    def pullback(self, gradient: Term, result: Term, x: Term, keys: Any, values: Term) -> tuple[Term | None, ...]:
        read = call("relax.index_tensor", gradient, keys)
        if self.accumulate:
            return gradient, None, read.summed_to(values)
        by_values = _of_last_writes(read, keys, x).summed_to(values)
        return call("relax.index_put", gradient, keys, number(0, x.dtype)), None, by_values


@operator(relay="is_last_write")
class IsLastWrite(Operator):
    """Whether no later element holds the same position. Each is from 0 up to `size`."""

    def infer(self, positions: Operand, size: Operand) -> TensorSpec:
        require_indices(positions, "the positions")
        size_in(size, "the size")
        return TensorSpec(positions.shape, "bool")

    def reference(self, positions: Array, size: Array) -> Array:
        backwards = in_bounds(positions, int(size), may_be_negative=False).ravel()[::-1]
        is_last = np.isin(np.arange(positions.size), np.unique(backwards, return_index=True)[1])
        return is_last[::-1].reshape(positions.shape).copy()

    def compute(self, out: Stored, positions: Operand, size: Operand) -> None:
        """The positions that were met go into a hash table, so neither time nor memory grows with `size`."""
        require_in_bounds(positions, size_in(size, "the size"), may_be_negative=False)
        met = allocate([2 * out.size + 1], INDEX)
        with grid(met.shape) as at:
            met[at] = -1
        with grid(out.shape) as from_end:
            at = [length - 1 - index for length, index in zip(out.shape, from_end, strict=True)]
            position = let(as_index(positions[at]))
            slot = Variable(position % _HASH_PRIME * _HASH_FACTOR % _HASH_PRIME % met.size, INDEX)
            with while_((met[slot.value] >= 0) & negate(equal(met[slot.value], position))):
                slot.value = (slot.value + 1) % met.size
            out[at] = met[slot.value] < 0
            met[slot.value] = position


@operator(relay="sparse_to_dense(sparse_indices, output_shape, sparse_values, default_value)")
class SparseToDense(Operator):
    """Each row of the indices places one value among the defaults. One outside `output_shape` is dropped."""

    output_shape: Ints

    def infer(self, indices: Operand, values: Operand, default: Operand) -> TensorSpec:
        require_indices(indices)
        require_rank(default, 0, "the default")
        count, width = (*indices.shape, 1, 1)[:2]
        fits = indices.rank <= 2 and equal(width, len(self.output_shape))
        require(fits, "indices of shape {} do not address a tensor of shape {}", indices.shape, self.output_shape)
        fits = values.rank == 0 or (values.rank == 1 and equal(values.shape[0], count))
        require(fits, "values of shape {} do not match indices of shape {}", values.shape, indices.shape)
        return TensorSpec(self.output_shape, common_dtype(values, default))

    def reference(self, indices: Array, values: Array, default: Array) -> Array:
        rows = index_array(indices).reshape(len(np.atleast_1d(indices)), len(self.output_shape))
        result = np.full(self.output_shape, default)
        for row, value in zip(rows, np.broadcast_to(values, len(rows)), strict=True):
            if np.all((row >= 0) & (row < self.output_shape)):
                result[tuple(row)] = value
        return result

    def compute(self, out: Stored, indices: Operand, values: Operand, default: Operand) -> None:
        with grid(out.shape) as at:
            out[at] = default[()]
        with loop(indices.shape[0] if indices.rank else 1) as row:
            target = [as_index(indices[(row, axis)[: indices.rank]]) for axis in range(out.rank)]
            with when(all_of((index >= 0) & (index < size) for index, size in zip(target, out.shape, strict=True))):
                out[target] = values[(row,)[: values.rank]]

    def pullback(self, gradient: Term, result: Term, indices: Term, values: Term, default: Term) -> tuple[Any, ...]:
        return self.shares(
            gradient, values, lambda marks: call(self.name, indices, marks, number(0), **self.attributes)
        )

    @staticmethod
    def shares(gradient: Term, values: Term, placed: Callable[[Term], Term]) -> tuple[Any, ...]:
        """The same operator on numbers from 1 shows where each value went."""
        count = math.prod(values.dims)
        sources = placed((counting(count) + 1).reshaped(values.sizes))
        totals = summed_by_source(gradient, sources, count + 1)
        return None, totals.sliced(0, 1, count).reshaped(values.sizes), call("py.item", totals, [number(0)])


@operator(relay="invert_permutation(data)")
class InvertPermutation(Operator):
    """The position of each of 0 to n - 1. Fails unless the operand holds each of them once."""

    _REPEATED: ClassVar[str] = "the operand is no permutation: it holds {} twice"

    def infer(self, x: Operand) -> TensorSpec:
        require_indices(x, "a permutation")
        require_rank(x, 1, "a permutation")
        return x

    def reference(self, x: Array) -> Array:
        _, firsts = np.unique(in_bounds(x, x.size, may_be_negative=False), return_index=True)
        if firsts.size < x.size:
            require(False, self._REPEATED, np.delete(x, firsts)[0])
        return firsts.astype(x.dtype)

    def compute(self, out: Stored, x: Operand) -> None:
        require_in_bounds(x, x.size, may_be_negative=False)
        seen = allocate(x.shape, "bool")
        with loop(x.size) as position:
            seen[position] = False
        with loop(x.size) as position:
            index = as_index(x[position])
            require(negate(seen[index]), self._REPEATED, index)
            seen[index] = True
            out[index] = cast(position, out.dtype)
