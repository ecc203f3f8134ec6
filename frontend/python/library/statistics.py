"""NumPy's statistics and searches, as far as they are made of other functions."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ....base.errors import CompileError
from ..functions.builtin import index, refuse
from ..functions.indexing import positions_in
from ..functions.reductions import count_along
from ..table import implements

_TOTALS = (np.add, np.sum), (np.multiply, np.prod), (np.maximum, np.max), (np.minimum, np.min)


@implements(np.var, (np.ndarray, "var"))
def _variance(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    array = np.asarray(a)
    distances = array - array.mean(axis, keepdims=True)
    return (distances * distances).sum(axis, keepdims=keepdims) / float(max(count_along(array, axis) - ddof, 0))


@implements(np.std, (np.ndarray, "std"))
def _deviation(a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(np.var(a, axis, ddof=ddof, keepdims=keepdims))


@implements(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(a, axis)
    array, weights = np.asarray(a), np.asarray(weights)
    if weights.shape != array.shape and axis is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    if weights.shape != array.shape and weights.shape != (array.shape[axis],):
        raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
    weights = weights.astype(np.result_type(array, weights, np.float16 if array.dtype.kind == "f" else np.float64))
    if axis is not None and weights.ndim != array.ndim:
        array, axis = np.moveaxis(array, axis, -1), -1
    if np.any((total := weights.sum(axis)) == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    return (array * weights).sum(axis) / total


def _sorted_along(a: Any, axis: Any) -> Any:
    """That axis comes first."""
    if isinstance(axis, tuple):
        return refuse("this function takes one axis in compiled code", "reshape the array first")
    return np.sort(a, None) if axis is None else np.moveaxis(np.sort(a, axis), axis, 0)


@implements(np.quantile)
def _quantile(a: Any, q: Any, axis: Any = None) -> Any:
    ordered, shares = _sorted_along(a, axis), np.asarray(q, float)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError("Quantiles must be in the range [0, 1], and percentiles in [0, 100]")
    places = shares * (len(ordered) - 1)
    below = places.astype(int)
    low, high = ordered[below], ordered[np.minimum(below + 1, len(ordered) - 1)]
    if np.asarray(q).dtype.kind != "f":
        return np.where(np.isnan(ordered[-1]), ordered[-1], low)[()]
    dtype = np.result_type(ordered, q if type(q) in (int, float) else np.asarray(q), 1.0)
    weights = np.reshape(places - below, shares.shape + (1,) * (ordered.ndim - 1)).astype(dtype)
    between = np.where(weights < 0.5, low + (high - low) * weights, high - (high - low) * (1 - weights))
    return np.where(np.isnan(ordered[-1]), np.nan, between)[()]


@implements(np.percentile)
def _percentile(a: Any, q: Any, axis: Any = None) -> Any:
    return np.quantile(a, q / 100 if type(q) in (int, float) else np.divide(q, 100), axis)


@implements(np.cov)
def _covariance(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    rows = _variables(m, rowvar) if y is None else np.concatenate((_variables(m, rowvar), _variables(y, rowvar)))
    rows = rows - rows.mean(1, keepdims=True)
    products = rows @ rows.T / max(rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    if y is None and np.ndim(m) < 2:
        return products.reshape(())
    if len(products) == 1:
        raise CompileError("a covariance of one variable has no axes: pass that variable as a vector")
    return products


def _variables(m: Any, are_rows: bool) -> Any:
    array = np.asarray(m, float)
    return np.atleast_2d(array if are_rows else array.T)


@implements(np.corrcoef)
def _correlation(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    if not (products := np.cov(x, y, rowvar)).ndim:
        return products / products
    deviations = np.sqrt(products.diagonal())
    return np.clip(products / deviations[:, None] / deviations, -1, 1)


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: float = 1.0, axis: int = -1) -> Any:
    heights = np.moveaxis(y, axis, -1)
    widths = dx if x is None else np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    return (widths * (heights[..., 1:] + heights[..., :-1]) / 2.0).sum(-1)


@implements(np.gradient)
def _gradient(f: Any, spacing: Any = 1.0, /, *, axis: Any = None) -> Any:
    if np.ndim(spacing) or isinstance(axis, tuple):
        refuse("`np.gradient` takes one number as its spacing, and one axis", "write the differences with slices")
    if axis is None and np.ndim(f) > 1:
        return tuple(np.gradient(f, spacing, axis=each) for each in range(np.ndim(f)))
    rows = np.moveaxis(f, axis or 0, 0) * 1.0
    if len(rows) < 2:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    steps = np.concatenate((rows[1:2] - rows[:1], (rows[2:] - rows[:-2]) / 2, rows[-1:] - rows[-2:-1]))
    return np.moveaxis(steps / float(spacing), 0, axis or 0)


@implements(np.median)
def _median(a: Any, axis: Any = None) -> Any:
    ordered = _sorted_along(a, axis)
    middle = ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1].mean(0)
    return np.where(np.isnan(ordered).any(0), np.nan, middle)[()]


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


def _extreme_of_numbers(extreme: Any, worst: float, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if (array := np.asarray(a)).dtype.kind != "f":
        return extreme(array, axis, keepdims=keepdims)
    found = extreme(np.where(np.isnan(array), worst, array), axis, keepdims=keepdims)
    return np.where(np.isnan(array).all(axis, keepdims=keepdims), np.nan, found)[()]


implements(np.nanmax)(partial(_extreme_of_numbers, np.max, -np.inf))
implements(np.nanmin)(partial(_extreme_of_numbers, np.min, np.inf))


@implements((np.ufunc, "reduce"))
def _reduce(ufunc: Any, array: Any, axis: Any = 0) -> Any:
    for own, total in _TOTALS:
        if ufunc is own:
            return total(array, axis)
    rows = np.ravel(array) if axis is None else np.moveaxis(array, axis, 0)
    dtype = ufunc(rows[:0], rows[:0]).dtype
    if not len(rows) and ufunc.identity is None:
        raise ValueError("zero-size array to a reduction that has no identity")
    total = rows[0].astype(dtype) if len(rows) else np.full(rows.shape[1:], ufunc.identity or 0).astype(dtype)[()]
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
    bins = np.asarray(positions_in(x))
    if bins.ndim != 1:
        raise ValueError("the bins must be a vector")
    if bins.dtype.kind == "f":
        raise TypeError("Cannot cast array data to dtype('int64') according to the rule 'safe'")
    if bins.min(initial=0) < 0 or (weights is not None and len(weights) != len(bins)):
        raise ValueError("the bins must not be negative, and must be as many as the weights")
    counts = np.zeros(max(int(bins.max()) + 1 if len(bins) else 0, index(minlength)), int if weights is None else float)
    np.add.at(counts, bins.astype(int), 1 if weights is None else weights)
    return counts


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges, side = np.asarray(bins), "left" if right else "right"
    if (edges[1:] >= edges[:-1]).all():
        return np.searchsorted(edges, x, side)
    if not (edges[1:] <= edges[:-1]).all():
        raise ValueError("bins must be monotonically increasing or decreasing")
    return len(edges) - np.searchsorted(edges[::-1], x, side)


@implements(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str):
        refuse("`np.histogram` does not choose its bins in compiled code", "give their number, or their edges")
    values = np.ravel(a)
    edges = np.array(bins) if np.ndim(bins) else _even_edges(values, index(bins), range)
    if (edges[1:] < edges[:-1]).any():
        raise ValueError("`bins` must increase monotonically, when an array")
    is_inside = (values >= edges[0]) & (values <= edges[-1])
    at = np.searchsorted(edges[1:-1], values[is_inside], "right")
    counts = np.zeros(len(edges) - 1, int if weights is None else np.asarray(weights).dtype)
    np.add.at(counts, at, 1 if weights is None else np.ravel(weights)[is_inside])
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


def _even_edges(values: Any, count: int, bounds: Any) -> Any:
    if bounds is not None:
        low, high = bounds
    else:
        low, high = (values.min(), values.max()) if len(values) else (values.dtype.type(0), values.dtype.type(1))
    if count < 1 or not (np.isfinite(low) and np.isfinite(high) and low <= high):
        raise ValueError("there must be at least one bin, and a finite range")
    margin = 0.5 if low == high else 0.0
    return np.linspace(low - margin, high + margin, count + 1, dtype=np.result_type(low, high, values, 1.0))


@implements(np.lexsort)
def _lexical_order(keys: Any) -> Any:
    if np.ndim(keys[0]) != 1:
        refuse("`np.lexsort` takes vectors in compiled code", "sort each row by itself")
    order = np.arange(len(keys[0]))
    for key in keys:
        if len(key) != len(order):
            raise ValueError("all keys need to be the same shape")
        order = order[np.argsort(np.asarray(key)[order], stable=True)]
    return order


@implements(np.union1d)
def _union(ar1: Any, ar2: Any) -> Any:
    return np.unique(np.concatenate((ar1, ar2), None))


@implements(np.intersect1d)
def _intersection(ar1: Any, ar2: Any) -> Any:
    both = np.sort(np.concatenate((np.unique(ar1), np.unique(ar2))))
    return both[1:][both[1:] == both[:-1]]


@implements(np.setdiff1d)
def _difference(ar1: Any, ar2: Any) -> Any:
    distinct = np.unique(ar1)
    return distinct[~np.isin(distinct, ar2)]


def _partitioned(sort: Any, a: Any, kth: Any, axis: Any = -1) -> Any:
    """NumPy leaves the order within each part open."""
    ordered = sort(a, axis)
    size = ordered.shape[axis or 0]
    if size and np.any((np.asarray(kth) < -size) | (np.asarray(kth) >= size)):
        raise ValueError("kth is out of bounds")
    return ordered


implements(np.partition)(partial(_partitioned, np.sort))
implements(np.argpartition, (np.ndarray, "argpartition"))(partial(_partitioned, np.argsort))
