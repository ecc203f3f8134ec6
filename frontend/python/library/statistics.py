"""NumPy's statistics, searches and linear algebra, as far as they are made of other functions."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ..functions.builtin import index, is_constant, refuse
from ..functions.reductions import count_along
from ..functions.shapes import part_of
from ..table import implements, outlined

_TOTALS = (np.add, np.sum), (np.multiply, np.prod), (np.maximum, np.max), (np.minimum, np.min)


@implements(np.var, (np.ndarray, "var"))
def _variance(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    array = np.asarray(a)
    distances = array - array.mean(axis, keepdims=True)
    return (distances * distances).sum(axis, keepdims=keepdims) / max(count_along(array, axis) - ddof, 0)


@implements(np.std, (np.ndarray, "std"))
def _deviation(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(np.var(a, axis, ddof=ddof, keepdims=keepdims))


@implements(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a, axis)
    array, weights = np.asarray(a), np.asarray(weights)
    if weights.ndim != array.ndim:
        array, axis = np.moveaxis(array, axis, -1), -1
    if np.any((total := weights.sum(axis)) == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return (array * weights).sum(axis) / total


@implements(np.median)
def _median(a: Any, axis: Any = None) -> Any:
    ordered, along = np.sort(a, axis), axis or 0
    count = ordered.shape[along]
    middle = part_of(ordered, along, slice((count - 1) // 2, count // 2 + 1)).mean(along)
    return np.where(np.isnan(ordered).any(along), np.nan, middle)[()]


@implements(np.ptp)
def _spread(a: Any, axis: Any = None) -> Any:
    return np.max(a, axis) - np.min(a, axis)


@implements(np.nansum)
def _sum_of_numbers(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.where(np.isnan(a), 0, a).sum(axis, keepdims=keepdims)


@implements(np.nanmean)
def _mean_of_numbers(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    total = np.nansum(a, axis, keepdims=keepdims) * 1.0
    return total / (~np.isnan(a)).sum(axis, total.dtype, keepdims=keepdims)


@implements((np.ufunc, "reduce"))
def _reduce(ufunc: Any, array: Any, axis: Any = 0) -> Any:
    for own, total in _TOTALS:
        if ufunc is own:
            return total(array, axis)
    rows = np.ravel(array) if axis is None else np.moveaxis(array, axis, 0)
    if not len(rows):
        raise ValueError("in compiled code, `reduce` needs at least one element")
    total = rows[0].copy()
    for row in rows[1:]:
        total = ufunc(total, row)
    return total


@implements((np.ufunc, "accumulate"))
def _accumulate(ufunc: Any, array: Any, axis: int = 0) -> Any:
    if ufunc is np.add or ufunc is np.multiply:
        return (np.cumsum if ufunc is np.add else np.cumprod)(array, axis)
    totals = np.array(array, ufunc(array, array).dtype)
    rows = np.moveaxis(totals, axis, 0)
    for at in range(1, len(rows)):
        rows[at] = ufunc(rows[at - 1], rows[at])
    return totals


# Searching and counting


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None) -> Any:
    return (np.asarray(a) != 0).sum(axis)


@implements(np.flatnonzero)
def _flat_nonzero(a: Any) -> Any:
    return np.nonzero(np.asarray(a).flatten())[0]


@implements(np.argwhere)
def _arg_where(a: Any) -> Any:
    return np.stack(np.nonzero(a), 1)


@implements(np.bincount)
def _bin_count(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    bins = np.asarray(x)
    if bins.dtype.kind == "f" and len(bins):
        raise TypeError("Cannot cast array data to dtype('int64') according to the rule 'safe'")
    if bins.min(initial=0) < 0 or (weights is not None and len(weights) != len(bins)):
        raise ValueError("the bins must not be negative, and must be as many as the weights")
    counts = np.zeros(max(int(bins.max()) + 1 if len(bins) else 0, index(minlength)), int if weights is None else float)
    np.add.at(counts, bins.astype(int), 1 if weights is None else weights)
    return counts


def _partitioned(sort: Any, a: Any, kth: Any, axis: Any = -1) -> Any:
    """NumPy leaves the order within each part open."""
    ordered = sort(a, axis)
    if not -(size := ordered.shape[axis or 0]) <= kth < size:
        raise ValueError("kth is out of bounds")
    return ordered


implements(np.partition)(partial(_partitioned, np.sort))
implements(np.argpartition, (np.ndarray, "argpartition"))(partial(_partitioned, np.argsort))


# Products


@implements(np.dot, (np.ndarray, "dot"))
def _dot(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else np.tensordot(a, b, (-1, -2))


@implements(np.inner)
def _inner(a: Any, b: Any, /) -> Any:
    return np.tensordot(a, b, (-1, -1))[()] if np.ndim(a) and np.ndim(b) else np.dot(a, b)


@implements(np.vdot)
def _flat_dot(a: Any, b: Any, /) -> Any:
    return np.asarray(a).flatten() @ np.asarray(b).flatten()


@implements(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return np.asarray(a).flatten()[:, None] * np.asarray(b).flatten()


@implements(np.cross)
def _cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError("in compiled code, a cross product needs vectors of 3")
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


@implements(np.trace, (np.ndarray, "trace"))
def _trace(a: Any, offset: int = 0) -> Any:
    return np.diagonal(a, offset).sum()


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = np.asarray(a), np.asarray(v)
    if not len(a) or not len(v):
        raise ValueError("a and v cannot be empty")
    full = np.zeros(len(a) + len(v) - 1, np.result_type(a, v))
    for at, weight in enumerate(v):
        full[at : at + len(a)] += weight * a
    short, long = min(len(a), len(v)), max(len(a), len(v))
    return full if mode == "full" else full[short - 1 : long] if mode == "valid" else full[(short - 1) // 2 :][:long]


def _as_real(a: Any) -> Any:
    return array if (array := np.asarray(a)).dtype.kind == "f" else array.astype(float)


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    array = _as_real(x)
    is_matrix = isinstance(axis, tuple) or (axis is None and array.ndim != 1)
    if ord is None or ord == "fro" or (ord == 2 and not is_matrix):
        return np.sqrt((array * array).sum(axis, keepdims=keepdims))
    sizes = np.abs(array)
    if is_matrix:
        if not is_constant(ord) or ord not in (1, np.inf) or axis is not None or keepdims:
            refuse("of a matrix, `norm` only has the orders None, 1 and `np.inf` in compiled code")
        return sizes.sum(0 if ord == 1 else 1).max()
    if abs(ord) == np.inf:
        return sizes.max(axis, keepdims=keepdims, initial=0) if ord > 0 else sizes.min(axis, keepdims=keepdims)
    if ord == 0:
        return (sizes != 0).sum(axis, array.dtype, keepdims=keepdims)
    return (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    a, b = _as_real(a), _as_real(b)
    if a.ndim != 2 or b.ndim > 2:
        refuse("`solve` and `inv` take one matrix in compiled code")
    if a.shape[0] != a.shape[1]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    solved = _eliminated(np.column_stack((a, b)).astype(float)).astype(np.result_type(a, b))
    return solved if b.ndim == 2 else solved[:, 0].copy()


@outlined
def _eliminated(rows: Any) -> Any:
    """Gauss's method with the largest pivots, on a matrix beside its right-hand sides."""
    size, width = rows.shape
    for at in range(size):
        pivot = at
        for row in range(at + 1, size):
            pivot = row if abs(rows[row, at]) > abs(rows[pivot, at]) else pivot
        if rows[pivot, at] == 0:
            raise np.linalg.LinAlgError("Singular matrix")
        for column in range(at, width):
            rows[at, column], rows[pivot, column] = rows[pivot, column], rows[at, column]
        for row in range(at + 1, size):
            _subtract_row(rows, row, at, rows[row, at] / rows[at, at], at)
    for at in reversed(range(size)):
        rows[at, size:] /= rows[at, at]
        for row in range(at):
            _subtract_row(rows, row, at, rows[row, at], size)
    return rows[:, size:]


def _subtract_row(rows: Any, row: int, other: int, factor: Any, start: int) -> None:
    for column in range(start, rows.shape[1]):
        rows[row, column] -= factor * rows[other, column]


@implements(np.linalg.inv)
def _inverse(a: Any) -> Any:
    return np.linalg.solve(a, np.eye(len(a), dtype=_as_real(a).dtype))
