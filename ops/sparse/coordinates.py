"""Operators on a sparse tensor that is a list of coordinates, one row for each value."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, highest
from ...ir.expr import Expr, Projection
from ...ir.limits import MAX_ELEMENTS
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, let, loop, require, when, while_
from ...ir.operator import Operator
from ...ir.scalar import Dim, Scalar, cast, equal, maximum, not_equal, select
from ..calls.relay_calls import Caller, expression
from ..calls.relay_functions import written_out
from ..derivatives import Term, call, number
from ..indexing.scattering import SparseToDense
from ..indices import as_index, index_array, require_indices
from ..registry import operator
from ..rules import Array, cast_array, require_rank
from ..sizes import listed, only_element, shape_in
from ..starts import require_rising, rising
from ..views import View

_BAD_SIZE = "the shapes may hold no negative size but one -1 in the new one, and no product beyond int64"
_MISFIT = "{} elements do not fit a new shape whose given sizes make {}"
_TOO_WIDE = "the new shape has a size of {}, which the dtypes of the results cannot hold"
_STRAY = "coordinate {} of entry {} is {}, which is out of bounds for a size of {}"
_LARGEST = int(highest(INDEX))


@operator(relay="dyn.sparse_to_dense")
class SparseToDynamicDense(Operator):
    """`sparse_to_dense` into a shape that the program computes."""

    types_from_constants = True

    def _into(self, shape: Any) -> SparseToDense:
        return SparseToDense(output_shape=tuple(shape))

    def infer(self, indices: Operand, values: Operand, default: Operand, shape: Operand) -> TensorSpec:
        return self._into(shape_in(shape)).infer(indices, values, default)

    def reference(self, indices: Array, values: Array, default: Array, shape: Array) -> Array:
        return self._into(listed(shape)).reference(indices, values, default)

    def compute(self, out: Stored, indices: Operand, values: Operand, default: Operand, shape: Operand) -> None:
        self._into(out.shape).compute(out, indices, values, default)

    def pullback(self, gradient: Term, result: Term, indices: Term, values: Term, default: Term, shape: Term) -> Any:
        return SparseToDense.shares(gradient, values, lambda marks: call(self.name, indices, marks, number(0), shape))


def _require_coordinates(indices: Operand, shape: Operand) -> None:
    require_indices(indices)
    require_rank(indices, 2, "the indices")
    require_indices(shape, "a shape")
    require_rank(shape, 1, "a shape")
    message = "indices of shape {} do not address a tensor of rank {}"
    require(equal(indices.shape[1], shape.size), message, indices.shape, shape.size)


@operator(relay="sparse_fill_empty_rows")
class FillEmptyRows(Operator):
    """Puts the default at the start of each row that has no entry. The entries must be sorted by row.

    It gives the indices, the values, and 1 for each row that was empty, all as int64, which Python's function casts
    back. Floats keep their dtype, where TVM truncates them.
    """

    def infer(self, indices: Operand, values: Operand, shape: Operand, default: Operand) -> tuple[TensorSpec, ...]:
        _require_coordinates(indices, shape)
        fits = values.rank == 1 and equal(values.size, indices.shape[0])
        require(fits, "values of shape {} do not match indices of shape {}", values.shape, indices.shape)
        require(shape.size > 0, "a tensor of rank 0 has no rows")
        only_element(default, "the default")
        rows = as_index(shape[0])
        require((rows >= 0) & (rows <= MAX_ELEMENTS), "a tensor cannot have {} rows", rows)
        count = Variable(rows)
        with loop(values.size, 1) as entry:
            count.value += cast(equal(indices[entry, 0], indices[entry - 1, 0]), INDEX)
        total, dtype = let(count.value), values.dtype if values.dtype in FLOATS else INDEX
        return TensorSpec((total, indices.shape[1]), INDEX), TensorSpec([total], dtype), TensorSpec([rows], INDEX)

    def reference(self, indices: Array, values: Array, shape: Array, default: Array) -> tuple[Array, ...]:
        indices, count = index_array(indices), int(shape[0])
        rows = rising(indices[:, 0], count - 1, "the entries' rows")
        dtype = values.dtype.name if values.dtype.name in FLOATS else INDEX
        is_empty = np.bincount(rows, minlength=count) == 0
        added = np.zeros((is_empty.sum(), len(shape)), INDEX)
        added[:, 0] = np.flatnonzero(is_empty)
        places = np.searchsorted(rows, added[:, 0])
        filled = np.insert(cast_array(values, dtype), places, cast_array(default.ravel(), dtype))
        return np.insert(indices, places, added, 0), filled, is_empty.astype(INDEX)

    def compute(
        self, out: tuple[Stored, ...], indices: Operand, values: Operand, shape: Operand, default: Operand
    ) -> None:
        new_indices, new_values, is_empty = out
        require_rising(View(indices, values.shape, lambda at: (*at, 0)), is_empty.size - 1, "the entries' rows")
        read, written = Variable(0), Variable(0)

        def append(coordinate: Any, value: Scalar) -> None:
            with loop(shape.size) as axis:
                new_indices[written.value, axis] = coordinate(axis)
            new_values[written.value] = cast(value, new_values.dtype)
            written.value += 1

        with loop(is_empty.size) as row:
            first, goes_on = let(read.value), Variable(read.value < values.size)
            with while_(goes_on.value):
                goes_on.value = equal(as_index(indices[read.value, 0]), row)
                with when(goes_on.value):
                    append(lambda axis: as_index(indices[read.value, axis]), values[read.value])
                    read.value += 1
                    goes_on.value = read.value < values.size
            is_empty[row] = cast(equal(first, read.value), INDEX)
            with when(equal(first, read.value)):
                append(lambda axis: select(equal(axis, 0), row, 0), default[(0,) * default.rank])


@written_out("sparse_fill_empty_rows")
def _fill_empty_rows(
    call: Caller, sparse_indices: Any, sparse_values: Any, dense_shape: Any, default_value: Any
) -> Expr:
    given = {"sparse_indices": sparse_indices, "sparse_values": sparse_values}
    given |= {"dense_shape": dense_shape, "default_value": default_value}
    filled = call.apply("sparse_fill_empty_rows", [expression(value, name) for name, value in given.items()])
    indices, values, is_empty = (Projection(filled, at, span=call.span) for at in range(3))
    restored = call("cast_like", indices, sparse_indices), call("cast_like", values, sparse_values)
    return call.tuple([*restored, call("cast", is_empty, "bool")])


@operator(relay="sparse_reshape(sparse_indices, prev_shape, new_shape)")
class SparseReshape(Operator):
    """The coordinates of the same elements in the new shape, and that shape with its -1 worked out."""

    def infer(self, indices: Operand, old: Operand, new: Operand) -> tuple[TensorSpec, TensorSpec]:
        _require_coordinates(indices, old)
        require_indices(new, "a shape")
        require_rank(new, 1, "a shape")
        return TensorSpec((indices.shape[0], new.size), indices.dtype), TensorSpec(new.shape, new.dtype)

    def reference(self, indices: Array, old: Array, new: Array) -> tuple[Array, Array]:
        before, after = index_array(old).tolist(), index_array(new).tolist()
        given = [size for at, size in enumerate(after) if size != -1 or -1 in after[:at]]
        for sizes in (before, given):
            require(min(sizes, default=0) >= 0 and math.prod(filter(None, sizes)) <= _LARGEST, _BAD_SIZE)
        held, wanted = math.prod(before), math.prod(given)
        require(wanted > 0 and held % wanted == 0 if -1 in after else held == wanted, _MISFIT, held, wanted)
        after = [held // wanted if size == -1 else size for size in after]
        for size in after:
            require(size <= highest(new.dtype.name) and size - 1 <= highest(indices.dtype.name), _TOO_WIDE, size)
        places = index_array(indices)
        for entry, axis in np.argwhere((places < 0) | (places >= np.array(before, INDEX)))[:1]:
            require(False, _STRAY, axis, entry, places[entry, axis], before[axis])
        flat = places @ _strides(before)
        moved = flat[:, np.newaxis] // np.maximum(_strides(after), 1) % np.maximum(np.array(after, INDEX), 1)
        return moved.astype(indices.dtype), np.array(after, new.dtype)

    def compute(self, out: tuple[Stored, Stored], indices: Operand, old: Operand, new: Operand) -> None:
        moved, sizes = out
        _write_shape(sizes, old, new, min(int(highest(new.dtype)), int(highest(indices.dtype)) + 1, _LARGEST))
        with loop(indices.shape[0]) as entry:
            flat = Variable(0)
            with loop(old.size) as axis:
                place, size = as_index(indices[entry, axis]), as_index(old[axis])
                require((place >= 0) & (place < size), _STRAY, axis, entry, place, size)
                flat.value = flat.value * size + place
            with loop(new.size) as from_end:
                size = as_index(sizes[axis := new.size - 1 - from_end])
                moved[entry, axis] = cast(flat.value % size, moved.dtype)
                flat.value //= size


def _strides(shape: list[int]) -> Array:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], INDEX)


def _element_count(shape: Operand, may_infer: bool) -> tuple[Dim, Scalar]:
    """Without the -1, and whether there is one."""
    total, is_empty, infers = Variable(1), Variable(False), Variable(False)
    with loop(shape.size) as axis:
        size = as_index(shape[axis])
        is_code = let(equal(size, -1) & equal(infers.value, False) & may_infer)
        require(((size >= 0) | is_code) & (size <= _LARGEST // total.value), _BAD_SIZE)
        total.value *= maximum(size, 1)
        is_empty.value |= equal(size, 0)
        infers.value |= is_code
    return let(select(is_empty.value, 0, total.value)), let(infers.value)


def _write_shape(out: Stored, old: Operand, new: Operand, largest: int) -> None:
    (held, _), (wanted, infers) = _element_count(old, may_infer=False), _element_count(new, may_infer=True)
    require(select(infers, not_equal(wanted, 0) & equal(held % wanted, 0), equal(held, wanted)), _MISFIT, held, wanted)
    with loop(new.size) as axis:
        size = let(select(equal(given := as_index(new[axis]), -1), held // wanted, given))
        require(size <= largest, _TOO_WIDE, size)
        out[axis] = cast(size, out.dtype)
