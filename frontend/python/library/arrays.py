"""The functions of NumPy that are made of others."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ....base.errors import CompileError
from ..functions.builtin import index, refuse
from ..functions.creation import holds_sequences, vector_of
from ..functions.sequences import mapped
from ..functions.shapes import part_of, with_size
from ..table import implements


def _both(name: str) -> tuple[Any, Any]:
    """The function and the method."""
    return getattr(np, name), (np.ndarray, name)


# From and to lists


@implements((np.array, "of a list"))
def _of_list(items: Any, dtype: Any) -> Any:
    if (vector := vector_of(items, dtype)) is not None:
        return vector if dtype is not None or vector.dtype == np.float64 or items else np.zeros(0)
    if not items:
        return _of_no_items(items, dtype)
    return _stacked([np.asarray(item, dtype) for item in items], 0, dtype)


def _of_no_items(items: Any, dtype: Any) -> Any:
    """It is a vector. Were that possible beside a matrix, all that follows would be compiled for both."""
    if holds_sequences(items):
        raise CompileError("an array of an empty list of rows is not supported: test for that first")
    return np.zeros(0, dtype)


def _widest(arrays: Any, dtype: Any) -> Any:
    """A scalar of the dtype that they have in common."""
    if dtype is not None:
        return np.dtype(dtype).type(0)
    zero = arrays[0].dtype.type(0)
    for array in arrays:
        zero = zero + array.dtype.type(0)
    return zero


@implements((np.stack, "of a list"))
def _stacked(items: Any, axis: int, dtype: Any) -> Any:
    if not len(items):
        raise ValueError("need at least one array to stack")
    arrays = [np.asarray(item) for item in items]
    made = np.empty((len(arrays), *arrays[0].shape), _widest(arrays, dtype).dtype)
    for at, array in enumerate(arrays):
        if array.shape != made.shape[1:]:
            raise ValueError("all input arrays must have the same shape")
        made[at] = array
    return made if axis == 0 else np.moveaxis(made, 0, axis).copy()


@implements((np.concatenate, "of a list"))
def _concatenated(items: Any, axis: Any, dtype: Any) -> Any:
    if not len(items):
        raise ValueError("need at least one array to concatenate")
    arrays, along, start = [np.ravel(item) if axis is None else np.asarray(item) for item in items], axis or 0, 0
    shape = with_size(arrays[0].shape, along, sum(array.shape[along] for array in arrays))
    made = np.empty(shape, _widest(arrays, dtype).dtype)
    for array in arrays:
        if with_size(array.shape, along) != with_size(shape, along):
            raise ValueError("all the input array dimensions except for the concatenation axis must match exactly")
        part_of(made, along, slice(start, start + array.shape[along]))[...] = array
        start += array.shape[along]
    return made


@implements((np.split, "at"))
def _split_at(array: Any, cuts: Any, axis: int) -> list[Any]:
    bounds = [0, *[index(cut) for cut in cuts], array.shape[axis]]
    return [part_of(array, axis, slice(bounds[at], bounds[at + 1])) for at in range(len(bounds) - 1)]


@implements((np.split, "evenly"))
def _split_evenly(array: Any, count: int, axis: int) -> list[Any]:
    length, rest = divmod(array.shape[axis], count)
    return _split_at(array, [at * length + min(at, rest) for at in range(1, count)], axis)


@implements((np.ndarray, "tolist"))
def _to_list(array: Any) -> Any:
    return [each.tolist() for each in array] if array.ndim else array.item()


@implements((np.ndarray, "__contains__"))
def _contains(array: Any, item: Any) -> Any:
    return (array == item).any()


# Shapes


def _at_least(rank: int, a: Any) -> Any:
    array = np.asarray(a)
    return array if array.ndim >= rank else _at_least(rank, array[None])


implements(np.atleast_1d)(partial(_at_least, 1))
implements(np.atleast_2d)(partial(_at_least, 2))


@implements(np.vstack)
def _vstack(arrays: Any, /) -> Any:
    return np.concatenate(mapped(np.atleast_2d, arrays))


@implements(np.hstack)
def _hstack(arrays: Any, /) -> Any:
    arrays = mapped(np.atleast_1d, arrays)
    return np.concatenate(arrays, min(arrays[0].ndim - 1, 1))


@implements(np.column_stack)
def _column_stack(arrays: Any, /) -> Any:
    return np.concatenate(mapped(_as_columns, arrays), 1)


def _as_columns(a: Any) -> Any:
    return np.atleast_2d(a).T if np.ndim(a) < 2 else np.asarray(a)


@implements(np.append)
def _append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((arr, values), axis)


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    array, axis = (np.ravel(arr), 0) if axis is None else (np.asarray(arr), axis)
    stays = np.ones(array.shape[axis], bool)
    stays[obj] = False
    return np.take(array, np.flatnonzero(stays), axis)


@implements(*_both("take"))
def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    array, axis = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis)
    return array[(*[slice(None)] * (axis % array.ndim), np.asarray(indices))]


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Any:
    return arr[with_size(tuple(mapped(partial(_counting, arr), tuple(range(arr.ndim)))), axis, indices)]


def _counting(array: Any, axis: int) -> Any:
    return np.arange(array.shape[axis]).reshape(with_size((1,) * array.ndim, axis, -1))


@implements(*_both("repeat"))
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    array, axis = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis)
    if np.any(np.asarray(repeats) < 0):
        raise ValueError("repeats may not contain negative values.")
    ends = np.cumsum(np.broadcast_to(repeats, array.shape[axis]))
    return np.take(array, np.searchsorted(ends, np.arange(ends[-1] if len(ends) else 0), side="right"), axis)


@implements(np.tile)
def _tile(a: Any, reps: Any, /) -> Any:
    counts = tuple(reps) if isinstance(reps, (tuple, list)) else (reps,)
    array = _at_least(len(counts), a)
    for axis, count in enumerate((1,) * (array.ndim - len(counts)) + counts):
        size = array.shape[axis]
        array = np.take(array, np.arange(size * count) % max(size, 1), axis)
    return array


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    array = np.asarray(a)
    if axis is None:
        return np.roll(array.flatten(), shift, 0).reshape(array.shape)
    if isinstance(axis, tuple):
        for at, each in enumerate(axis):
            array = np.roll(array, shift[at] if isinstance(shift, tuple) else shift, each)
        return array
    cut = -index(shift) % max(array.shape[axis], 1)
    return np.concatenate((part_of(array, axis, slice(cut, None)), part_of(array, axis, slice(cut))), axis)


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    if mode not in ("constant", "edge", "wrap"):
        refuse("`np.pad` only has the modes `constant`, `edge` and `wrap` in compiled code")
    array, widths = np.asarray(array), np.broadcast_to(pad_width, (np.ndim(array), 2))
    for axis in tuple(range(array.ndim)):
        array = _padded_along(array, axis, index(widths[axis, 0]), index(widths[axis, 1]), mode, constant_values)
    return array


def _padded_along(array: Any, axis: int, before: int, after: int, mode: str, value: Any) -> Any:
    if before < 0 or after < 0:
        raise ValueError("index can't contain negative values")
    if mode == "constant":
        early, late = [np.full(with_size(array.shape, axis, width), value, array.dtype) for width in (before, after)]
        return np.concatenate((early, array, late), axis)
    places = np.arange(-before, (size := array.shape[axis]) + after)
    return np.take(array, places % size if mode == "wrap" else np.clip(places, 0, size - 1), axis)


@implements(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    if (array := np.asarray(v)).ndim == 2:
        return array.diagonal(k)
    made = np.zeros((size := len(array) + abs(k), size), array.dtype)
    made.diagonal(k)[:] = array
    return made


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    a.diagonal()[:] = val


@implements(np.meshgrid)
def _meshgrid(x: Any, y: Any, /, *, indexing: str = "xy") -> Any:
    if indexing == "xy":
        return np.meshgrid(y, x, indexing="ij")[::-1]
    shape = np.size(x), np.size(y)
    return np.broadcast_to(np.ravel(x)[:, None], shape).copy(), np.broadcast_to(np.ravel(y), shape).copy()


@implements(np.linspace)
def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None) -> Any:
    if num < 0:
        raise ValueError("Number of samples must be non-negative.")
    real = np.result_type(start, stop, 1.0).type
    points = np.arange(num).astype(real) * ((real(stop) - real(start)) / max(num - bool(endpoint), 1)) + real(start)
    if endpoint and num > 1:
        points[-1] = stop
    return points if dtype is None else (np.floor(points) if np.issubdtype(dtype, np.integer) else points).astype(dtype)


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    rest, found = np.asarray(indices)[()], ()
    if np.any((rest < 0) | (rest >= np.prod(shape))):
        raise ValueError("index is out of bounds for array of this shape")
    for size in reversed(shape):
        rest, found = rest // size, (rest % size, *found)
    return found


# Elementwise


@implements(*_both("clip"))
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None, out: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    raised = a if low is None else np.maximum(a, low)
    return np.positive(raised, out=out) if high is None else np.minimum(raised, high, out=out)


@implements(*_both("round"), np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    array, scale = np.asarray(a), 10.0 ** abs(decimals)
    if array.dtype.kind != "f":
        return (array if decimals >= 0 else (np.rint(array / scale) * scale).astype(array.dtype)).copy()[()]
    return np.rint(array * scale) / scale if decimals >= 0 else np.rint(array / scale) * scale


@implements(np.isclose)
def _is_close(a: Any, b: Any, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Any:
    near = (np.abs(np.subtract(a, np.multiply(b, 1.0))) <= atol + rtol * np.abs(b)) & np.isfinite(b) | np.equal(a, b)
    return near | np.isnan(a) & np.isnan(b) if equal_nan else near


@implements(np.allclose)
def _all_close(a: Any, b: Any, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> bool:
    return bool(np.isclose(a, b, rtol, atol, equal_nan).all())


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any) -> bool:
    a1, a2 = np.asarray(a1), np.asarray(a2)
    return a1.shape == a2.shape and bool((a1 == a2).all())


@implements(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if (array := np.asarray(x)).dtype.kind != "f":
        return array.copy()[()]
    real, most = array.dtype.type, np.finfo(array.dtype).max
    made = np.where(
        array == np.inf, real(most if posinf is None else posinf), np.where(np.isnan(array), real(nan), array)
    )
    return np.where(array == -np.inf, real(-most if neginf is None else neginf), made)[()]


@implements(np.isin)
def _is_in(element: Any, test_elements: Any) -> Any:
    return np.asarray((np.asarray(element)[..., None] == np.ravel(test_elements)).any(-1))


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    array = np.asarray(a)
    for _ in range(n):
        late, early = part_of(array, axis, slice(1, None)), part_of(array, axis, slice(-1))
        array = late != early if array.dtype == bool else late - early
    return array


@implements(np.interp)
def _interpolate(x: Any, xp: Any, fp: Any) -> Any:
    places, values = np.asarray(xp, float), np.asarray(fp, float)
    if not len(places) or len(places) != len(values):
        raise ValueError("fp and xp must have the same length, which is not 0")
    at = np.clip(np.searchsorted(places, x, side="right") - 1, 0, len(places) - 1)
    after = np.minimum(at + 1, len(places) - 1)
    between = (values[after] - values[at]) / (places[after] - places[at]) * (x - places[at]) + values[at]
    return np.where((x <= places[at]) | (x >= places[-1]), values[at], between)[()]
