"""Elements of tensors used as indices: in kernels, and again by NumPy for the references.

Indices are checked in a pass of their own, in row-major order. So kernel and reference blame the same one, and the
loops that move the data hold no checks.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..ir.dtypes import FLOATS, INDEX, INTEGERS, NUMBERS, highest, is_float, lowest
from ..ir.limits import MAX_ELEMENTS
from ..ir.loop_builder import Operand, TensorSpec, grid, let, require
from ..ir.scalar import Const, Dim, Index, Scalar, all_of, cast, clamp, equal, minimum, select
from .rules import Array, axis_of, cast_array, replaced, static_size

_HIGHEST_INDEX = int(highest(INDEX))
_OUT_OF_BOUNDS = "the index {} is out of bounds for a size of {}"


def as_index(value: Scalar) -> Dim:
    """The nearest int64, so that a huge value stays out of bounds. It is an `int` if it is known."""
    if isinstance(value, Const):
        return 0 if value.value != value.value else int(clamp(value.value, lowest(INDEX), _HIGHEST_INDEX))
    return let(cast(minimum(value, _HIGHEST_INDEX) if value.dtype == "uint64" else value, INDEX))


def index_array(indices: Array) -> Array:
    """`as_index` for a reference."""
    if indices.dtype == np.uint64:
        indices = np.minimum(indices, np.uint64(_HIGHEST_INDEX))
    return np.asarray(cast_array(indices, INDEX))


def from_either_end(value: Scalar, size: Dim) -> Dim:
    """A checked index that counts from the end if it is negative, as one that counts from the start."""
    index = as_index(value)
    return let(select(index < 0, index + size, index))


def require_in_bounds(indices: Operand, size: Dim, *, may_be_negative: bool = True, row: Index = ()) -> None:
    """Check every element of `indices[row]`."""
    with grid(indices.shape[len(row) :]) as at:
        value = let(indices[(*row, *at)])
        if value.dtype == "uint64":  # a message's values are signed, so the last digit goes separately
            require(value <= _HIGHEST_INDEX, _OUT_OF_BOUNDS.format("{}{}", "{}"), value // 10, value % 10, size)
        index, low = as_index(value), -size if may_be_negative else 0
        require(cast(index - low, "uint64") < cast(size - low, "uint64"), _OUT_OF_BOUNDS, index, size)


def in_bounds(indices: Array, size: int, *, may_be_negative: bool = True) -> Array:
    """`require_in_bounds` for a reference. Gives the indices as int64."""
    wide = index_array(indices)
    stray = (wide >= size) | (wide < (-size if may_be_negative else 0))
    if stray.any():
        require(False, _OUT_OF_BOUNDS, (wide if is_float(indices) else indices)[stray][0], size)
    return wide


def require_indices(indices: TensorSpec, role: str = "the indices") -> None:
    require(indices.dtype in INTEGERS, "{} must be of an integer dtype, not {}", role, indices.dtype)


def require_countable(largest: Dim, dtype: str) -> None:
    """A result that holds positions or counts must not wrap."""
    if dtype not in FLOATS and highest(dtype) < MAX_ELEMENTS:
        require(largest <= highest(dtype), "the result may reach {}, which {} cannot hold", largest, dtype)


def sole_number(x: Operand, role: str) -> Dim:
    """The only element of a tensor that stands for a size or an offset."""
    require(x.dtype in NUMBERS, "{} must be a number, not {}", role, x.dtype)
    require(all_of(equal(size, 1) for size in x.shape), "{} must be one number, but its shape is {}", role, x.shape)
    return as_index(x[(0,) * x.rank])


def size_in(x: Operand, role: str) -> Dim:
    """A size that is given as a number of its own."""
    require(x.rank == 0 and x.dtype in INTEGERS, "{} must be one integer", role)
    size = as_index(x[()])
    require(size >= 0, "{} must not be negative, but is {}", role, size)
    return size


def indexed_axis(x: TensorSpec, indices: TensorSpec, axis: int) -> int:
    """The rule for indices that stand in for one axis, and give the position on the others by their own."""
    require_indices(indices)
    axis = axis_of(axis, x.rank)
    others = (indices.shape[i] <= x.shape[i] for i in range(x.rank) if i != axis)
    message = "indices of shape {} do not fit data of shape {} on the axes other than {}"
    require(indices.rank == x.rank and all_of(others), message, indices.shape, x.shape, axis)
    return axis


def along_axis(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """The NumPy index that such indices stand for."""
    if not indices.size:  # its other axes may be too long to list
        return (np.empty(indices.shape, INDEX),) * x.ndim
    return replaced(np.indices(indices.shape, sparse=True), axis % x.ndim, in_bounds(indices, x.shape[axis]))


def coordinate_count(indices: TensorSpec, declared: int | None = None) -> int:
    """The size of the first axis, along which `indices` holds coordinates. It decides a rank, so it must be static."""
    require(indices.rank > 0, "the indices must have at least one axis")
    size = indices.shape[0]
    if declared is None:
        return static_size(size, "the axis of the indices that holds coordinates must have a static size")
    require(declared >= 0, "`index_rank` must not be negative, but is {}", declared)
    require(equal(size, declared), "`index_rank` is {}, but the indices have shape {}", declared, indices.shape)
    return declared


def require_coordinates_in_bounds(indices: Operand, sizes: Sequence[Dim]) -> None:
    for row, size in enumerate(sizes):
        require_in_bounds(indices, size, row=(row,))


def coordinates_at(indices: Operand, at: Index, sizes: Sequence[Dim]) -> Index:
    return tuple(from_either_end(indices[(row, *at)], size) for row, size in enumerate(sizes))


def coordinate_arrays(indices: Array, sizes: Sequence[int]) -> tuple[Array, ...]:
    """The checked rows of `indices`, for a reference."""
    return tuple(in_bounds(indices[row, ...], sizes[row]) for row in range(len(indices)))


def flattened(at: Index, shape: Sequence[Dim]) -> Dim:
    """The position of an index in row-major order."""
    position: Dim = 0
    for index, size in zip(at, shape, strict=True):
        position = position * size + index
    return position


def unflattened(position: Dim, shape: Sequence[Dim]) -> Index:
    """The index at a position in row-major order."""
    at: list[Dim] = []
    for size in reversed(shape[1:]):
        divisor = max(size, 1) if isinstance(size, int) else size
        at.append(position % divisor)
        position = let(position // divisor)
    return (position, *reversed(at)) if shape else ()
