"""Pieces that the type rules and kernels of many operators share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from ..ir.dtypes import EMULATED_FLOATS, FLOATS, INTEGERS, NUMBERS, finite_range, is_float, working_dtype
from ..ir.loop_builder import OperatorError, TensorSpec, current_builder, is_one, let, require
from ..ir.scalar import Dim, Scalar, all_of, cast, equal, select

Array = np.ndarray
Shape = tuple[Dim, ...]
Sizes = tuple[Array, ...]  # marks the parameter of a reference that takes a Relax shape
_T = TypeVar("_T")

_KIND_NAMES = {FLOATS: "a float", INTEGERS: "an integer", NUMBERS: "a number", ("bool",): "bool"}


class UnknownSizeError(OperatorError):
    """The rule could go on if this size were a number."""

    size: Dim


def static_size(size: Dim, message: str, *values: object) -> int:
    """Require a size to be known before the run, as it must be if a rank depends on it."""
    try:
        require(isinstance(size, int), message, *values)
    except OperatorError as refusal:
        fault = UnknownSizeError(str(refusal)).of_kind(ValueError)
        fault.size, fault.check = size, refusal.check
        raise fault from None
    assert isinstance(size, int)
    return size


def require_dtype(x: TensorSpec, allowed: tuple[str, ...]) -> None:
    require(x.dtype in allowed, "the dtype must be {}, not {}", _KIND_NAMES.get(allowed, " or ".join(allowed)), x.dtype)


def require_rank(x: TensorSpec, rank: int, role: str) -> None:
    require(x.rank == rank, "{} must have rank {}, but its shape is {}", role, rank, x.shape)


def common_dtype(first: TensorSpec, *others: TensorSpec) -> str:
    for other in others:
        message = "the operands are {} and {}, and nothing is promoted: convert one"
        require(other.dtype == first.dtype, message, first.dtype, other.dtype)
    return first.dtype


def common_dim(left: Dim, right: Dim, message: str, *values: object) -> Dim:
    """Require two sizes to be equal, and give the better known one."""
    require(equal(left, right), message, *values)
    return left if isinstance(left, int) else right


def common_shape(left: Shape, right: Shape) -> Shape:
    same = len(left) == len(right) and all_of(equal(a, b) for a, b in zip(left, right, strict=True))
    require(same, "the shapes {} and {} differ", left, right)
    return tuple(a if isinstance(a, int) else b for a, b in zip(left, right, strict=True))


def broadcast_shapes(first: Shape, *others: Shape) -> Shape:
    for other in others:
        rank = max(len(first), len(other))
        pairs = list(zip(*[(1,) * (rank - len(shape)) + shape for shape in (first, other)], strict=True))
        fit = all_of(equal(a, b) | equal(a, 1) | equal(b, 1) for a, b in pairs)
        require(fit, "the shapes {} and {} do not broadcast", first, other)
        first = tuple(_broadcast_dim(a, b) for a, b in pairs)
    return first


def _broadcast_dim(left: Dim, right: Dim) -> Dim:
    if left is right or is_one(left) or (isinstance(right, int) and right != 1):
        return right
    return left if is_one(right) or isinstance(left, int) else _broadcast_of_unknowns(left, right)


def _broadcast_of_unknowns(left: Dim, right: Dim) -> Dim:
    """The same sizes give the same variable in any order, so that a kernel sees which results can share a loop."""
    builder = current_builder()
    known = builder.broadcasts if len(builder.bodies) == 1 else {}  # a variable of an inner body ends with it
    sources = known.get(left, frozenset([left])) | known.get(right, frozenset([right]))
    size = next((size for size, its in known.items() if its == sources), None)
    if size is None:
        known[size := let(select(equal(left, 1), right, left))] = sources
    return size


def axis_of(axis: int, rank: int) -> int:
    """An axis that may count from the end, as one that counts from the start."""
    require(-rank <= axis < rank, "axis {} is out of range for rank {}", axis, rank)
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    found = tuple(axis_of(axis, rank) for axis in axes)
    require(len(set(found)) == len(found), "the axes {} name one axis twice", axes)
    return found


def replaced(items: Sequence[_T], position: int, *new: _T) -> tuple[_T, ...]:
    """A shape or an index with one entry replaced by any number of others."""
    return (*items[:position], *new, *items[position + 1 :])


@np.errstate(all="ignore")
def cast_array(x: Array, dtype: str) -> Array:
    """NumPy leaves a float outside an integer dtype's range to the CPU. Here it saturates, and NaN gives 0."""
    if dtype in EMULATED_FLOATS:
        return x.astype("float32").astype(dtype)  # as a kernel rounds
    if not is_float(x) or dtype not in INTEGERS:
        return x.astype(dtype)
    wide, (low, high) = np.nan_to_num(x.astype("float64")), np.array(finite_range(dtype), dtype)
    return np.where(wide <= float(low), low, np.where(wide >= float(high), high, wide.astype(dtype)))


def working(value: Scalar) -> Scalar:
    """In the dtype in which it is computed with."""
    return cast(value, working_dtype(value.dtype))
