"""Sizes that come from attributes or from data, and arithmetic on them that cannot overflow."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..ir.dtypes import INDEX, NUMBERS
from ..ir.limits import MAX_ELEMENTS, MAX_RANK
from ..ir.loop_builder import Operand, let, require
from ..ir.scalar import Const, Dim, Index, Scalar, all_of, cast, equal, maximum, select
from .derivatives import Term, call, number
from .rules import Array, Shape, cast_array, require_dtype, require_rank, static_size


def integer_at(x: Operand, at: Index) -> Dim:
    """An element as an index, which is an `int` if it is known. TVM lets floats stand for sizes too."""
    require_dtype(x, NUMBERS)
    value = x[at]
    if isinstance(value, Const):
        return int(cast_array(np.array(value.value, value.dtype), INDEX))
    return let(cast(value, INDEX))


def integers_in(vector: Operand, role: str) -> tuple[Dim, ...]:
    """The elements of a vector that has an entry for each of some axes."""
    require_rank(vector, 1, role)
    length = static_size(vector.shape[0], "{} must have a static length", role)
    require(length <= MAX_RANK, "{} may have at most {} entries, not {}", role, MAX_RANK, length)
    return tuple(integer_at(vector, (position,)) for position in range(length))


def integer_terms(vector: Term) -> list[Term]:
    """What `integers_in` reads, for a derivative."""
    return [call("py.item", vector, [number(position)]).cast(INDEX) for position in range(vector.dims[0])]


def listed(array: Array) -> list:
    """What `integers_in` reads, for a reference."""
    return cast_array(array, INDEX).tolist()


def shape_in(vector: Operand) -> Shape:
    shape = integers_in(vector, "the shape")
    require(all_of(size >= 0 for size in shape), "the shape {} has a negative size", shape)
    return shape


def only_element(x: Operand, role: str) -> Scalar:
    require(equal(x.size, 1), "{} must be one number, but its shape is {}", role, x.shape)
    return x[(0,) * x.rank]


def checked_product(sizes: Iterable[Dim]) -> Dim:
    """The product of sizes that are not negative. It fails where it would pass the size of any tensor."""
    total: Dim = 1
    for size in sizes:
        known, other = (total, size) if isinstance(total, int) else (size, total)
        fits = (known <= MAX_ELEMENTS) & (other <= MAX_ELEMENTS // maximum(known, 1))
        require(fits, "the result is too large")
        total = let(total * size)
    return total


def ravel(at: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    """The position of an index in row-major order."""
    position: Dim = 0
    for index, size in zip(at, shape, strict=True):
        position = index if equal(position, 0) is True else position * size + index
    return position


def unravel(position: Dim, shape: Sequence[Dim]) -> Index:
    """The inverse of `ravel`."""
    index: list[Dim] = []
    for size in [maximum(size, 1) for size in shape[:0:-1]]:
        index.append(let(position % size))
        position = let(position // size)
    return (position, *index[::-1])[: len(shape)]


def split_axes(old: Sequence[Any], new: Sequence[Any]) -> list[list[int]] | None:
    """For each axis of `old` the axes of `new` that it is cut into, or None if the reshape may merge some."""
    pending, parts = [axis for axis, size in enumerate(new) if size != 1], []
    for size in old:
        covered, axes = 1, []
        while covered != size:
            if not pending or (axes and not (isinstance(covered, int) and isinstance(new[pending[0]], int))):
                return None
            covered = covered * new[pending[0]] if axes else new[pending[0]]
            axes.append(pending.pop(0))
        parts.append(axes)
    return None if pending else parts


def size_at(shape: Shape, axis: Dim) -> Dim:
    """The size of an axis that may be known only at run time, or 1 if there is no such axis."""
    found: Dim = 1
    for candidate, size in enumerate(shape):
        found = select(equal(axis, candidate), size, found)
    return let(found)


def dynamic_axis_of(axis: Dim, rank: int) -> Dim:
    """`axis_of` for an axis that comes from data."""
    require((axis >= -rank) & (axis < rank), "axis {} is out of range for rank {}", axis, rank)
    return let(select(axis < 0, axis + rank, axis))
