"""The functions of NumPy that are made of others."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ....base.errors import CompileError
from ..functions.builtin import index, is_constant, refuse
from ..functions.creation import holds_sequences, may_nest_without_end, vector_of
from ..functions.indexing import positions_in
from ..functions.sequences import mapped
from ..functions.shapes import part_of, picked_along, stretched, with_size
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
    return _stacked([np.asarray(_of_bounded_depth(item), dtype) for item in items], 0, dtype)


@implements()
def _of_bounded_depth(item: Any) -> Any:
    if may_nest_without_end(item):
        raise CompileError("the rank of an array of these lists is not known before the run: use `np.stack` on arrays")
    return item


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
    if not arrays[0].ndim:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    shape = with_size(arrays[0].shape, along, sum(np.size(array, along) for array in arrays))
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


implements((np.array, "of a rank"))(_at_least)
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
    stays = np.ones(np.size(array, axis), bool)
    stays[obj] = False
    return np.take(array, np.flatnonzero(stays), axis)


@implements(*_both("take"))
def _take(a: Any, indices: Any, axis: Any = None) -> Any:
    array, axis = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis)
    keys = np.asarray(indices) if isinstance(indices, np.ndarray) else np.asarray(indices, np.int64)
    if keys.dtype.kind == "f":
        raise TypeError("Cannot cast array data to dtype('int64') according to the rule 'same_kind'")
    return picked_along(array, axis, keys.astype(np.int64, copy=False))


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    return np.ravel(arr)[indices] if axis is None else arr[_keys_along(arr, indices, axis)]


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    arr[_keys_along(arr, indices, axis)] = values


def _keys_along(array: Any, indices: Any, axis: int) -> Any:
    if indices.ndim != array.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return with_size(tuple(mapped(partial(_counting, array), tuple(range(array.ndim)))), axis, indices)


def _counting(array: Any, axis: int) -> Any:
    return _on_axis(np.arange(array.shape[axis]), axis, array.ndim)


@implements(*_both("repeat"))
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    array, axis = (np.ravel(a), 0) if axis is None else (np.asarray(a), axis)
    if np.any(np.asarray(repeats) < 0):
        raise ValueError("repeats may not contain negative values.")
    if isinstance(repeats, int):
        return np.take(array, np.arange(np.size(array, axis) * repeats) // repeats, axis)
    ends = np.cumsum(stretched(repeats, array.shape[axis]), dtype=np.int64)
    return np.take(array, np.searchsorted(ends, np.arange(ends[-1] if len(ends) else 0), side="right"), axis)


@implements(np.tile)
def _tile(a: Any, reps: Any, /) -> Any:
    counts = tuple(reps) if isinstance(reps, (tuple, list)) else (reps,)
    array = _at_least(len(counts), a)
    for axis, count in enumerate(counts, array.ndim - len(counts)):
        if count < 0:
            raise ValueError("negative dimensions are not allowed")
        array = np.take(array, np.arange(array.shape[axis] * count) % max(array.shape[axis], 1), axis)
    return array if counts else array.copy()


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    array = np.asarray(a)
    if axis is None:
        return np.roll(array.flatten(), shift, 0).reshape(array.shape)
    if isinstance(axis, (tuple, list)):
        shifts = stretched(shift, len(axis))
        for at, each in enumerate(axis):
            array = np.roll(array, shifts[at], each)
        return array
    cut = -int(np.sum(shift)) % max(np.size(array, axis), 1)
    return np.concatenate((part_of(array, axis, slice(cut, None)), part_of(array, axis, slice(cut))), axis)


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    if not is_constant(mode) or mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        refuse("`np.pad` does not have this mode in compiled code", "write constant, edge, wrap, reflect or symmetric")
    array, widths = np.asarray(array), stretched(pad_width, (np.ndim(array), 2))
    values = stretched(constant_values, (array.ndim, 2))
    for axis in tuple(range(array.ndim)):
        array = _padded_along(array, axis, index(widths[axis, 0]), index(widths[axis, 1]), mode, values[axis])
    return array


def _padded_along(array: Any, axis: int, before: int, after: int, mode: str, values: Any) -> Any:
    if before < 0 or after < 0:
        raise ValueError("index can't contain negative values")
    if mode == "constant":
        early = np.full(with_size(array.shape, axis, before), values[0], array.dtype)
        late = np.full(with_size(array.shape, axis, after), values[1], array.dtype)
        return np.concatenate((early, array, late), axis)
    if not (size := array.shape[axis]) and before + after:
        raise ValueError("can't extend an empty axis using modes other than 'constant'")
    return np.take(array, _folded(np.arange(-before, size + after), size, mode), axis)


def _folded(places: Any, size: int, mode: str) -> Any:
    if mode == "edge":
        return np.clip(places, 0, size - 1)
    if mode == "wrap":
        return places % size
    turn = 2 * size - (2 if mode == "reflect" else 1)  # the place that mirrors the first
    places = places % (turn + (mode == "symmetric"))
    return np.minimum(places, turn - places)


@implements(np.diag)
def _diag(v: Any, k: int = 0) -> Any:
    if (array := np.asarray(v)).ndim == 2:
        return array.diagonal(k)
    if array.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    made = np.zeros((size := len(array) + abs(k), size), array.dtype)
    made.diagonal(k)[:] = array
    return made


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    diagonal = a.diagonal()
    diagonal[:] = np.resize(val, len(diagonal)) if np.ndim(val) else val


@implements(np.meshgrid)
def _meshgrid(*xi: Any, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    if indexing == "xy" and len(xi) > 1:
        grids = _grids((xi[1], xi[0], *xi[2:]))
        return grids[1], grids[0], *grids[2:]
    return _grids(xi)


def _grids(vectors: Any) -> Any:
    shape = tuple(np.size(vector) for vector in vectors)
    return tuple(stretched(_on_axis(vector, axis, len(shape)), shape) for axis, vector in enumerate(vectors))


def _on_axis(vector: Any, axis: int, rank: int) -> Any:
    return np.reshape(vector, with_size((1,) * rank, axis, np.size(vector)))


@implements(np.indices)
def _indices(dimensions: Any, dtype: Any = int) -> Any:
    return np.stack(_grids(tuple(np.arange(size, dtype=dtype) for size in dimensions)))


@implements(np.ix_)
def _crossed(*args: Any) -> Any:
    return tuple(_on_axis(_as_positions(each), axis, len(args)) for axis, each in enumerate(args))


def _as_positions(key: Any) -> Any:
    array = np.asarray(key) if isinstance(key, np.ndarray) else positions_in(key)
    return np.flatnonzero(array) if array.dtype == bool else array


@implements(np.linspace)
def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, dtype: Any = None) -> Any:
    if index(num) < 0:
        raise ValueError("Number of samples must be non-negative.")
    real = np.result_type(start, stop, 1.0)
    first, last = np.asarray(start, real), np.asarray(stop, real)
    step = (last - first) / max(index(num) - bool(endpoint), 1)
    points = np.multiply.outer(np.arange(index(num)).astype(real), step) + first
    if endpoint and num > 1:
        points[-1] = stop
    return points if dtype is None else (np.floor(points) if np.issubdtype(dtype, np.integer) else points).astype(dtype)


@implements(np.logspace)
def _logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: float = 10.0) -> Any:
    return np.power(base, np.linspace(start, stop, num, endpoint))


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    if np.asarray(indices).dtype.kind == "f":
        raise TypeError("only int indices permitted")
    rest, found = np.asarray(indices, np.int64)[()], ()
    if np.any((rest < 0) | (rest >= np.prod(shape))):
        raise ValueError("index is out of bounds for array of this shape")
    for size in reversed(shape):
        rest, found = rest // size, (rest % size, *found)
    return found


# Elementwise


@implements(*_both("clip"))
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None, out: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    array = np.asarray(a)
    raised = array if low is None else np.maximum(array, _within_dtype(low, array.dtype, is_low=True))
    return np.minimum(raised, raised if high is None else _within_dtype(high, array.dtype, is_low=False), out=out)


def _within_dtype(bound: Any, dtype: Any, is_low: bool) -> Any:
    """An int that no element can pass is no error."""
    if type(bound) is not int or dtype.kind not in "iu" or (dtype.itemsize == 8 and not is_low):
        return bound
    return max(bound, np.iinfo(dtype).min) if is_low else min(bound, np.iinfo(dtype).max)


@implements(*_both("round"), np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    array, scale = np.asarray(a), 10.0 ** abs(decimals)
    if array.dtype.kind == "b":
        return np.rint(array)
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
    array, known = np.asarray(element), np.sort(test_elements, None)
    if not len(known):
        return np.zeros(array.shape, bool)
    return np.asarray(known[np.searchsorted(known[:-1], array)] == array)


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    array = np.asarray(a)
    if n < 0 or not array.ndim:
        raise ValueError("diff needs an order that is not negative, and at least one axis")
    if n and prepend is not None:
        array = np.concatenate((_as_edge(prepend, array, axis), array), axis)
    if n and append is not None:
        array = np.concatenate((array, _as_edge(append, array, axis)), axis)
    for _ in range(n):
        late, early = part_of(array, axis, slice(1, None)), part_of(array, axis, slice(-1))
        array = late != early if array.dtype == bool else late - early
    return array


def _as_edge(values: Any, array: Any, axis: int) -> Any:
    return values if np.ndim(values) else np.full(with_size(array.shape, axis, 1), values)


@implements(np.interp)
def _interpolate(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, places, values = np.asarray(x, float), np.asarray(xp, float), np.asarray(fp, float)
    if not len(places) or len(places) != len(values):
        raise ValueError("fp and xp must have the same length, which is not 0")
    at = np.clip(np.searchsorted(places, x, side="right") - 1, 0, len(places) - 1)
    after = np.minimum(at + 1, len(places) - 1)
    between = (values[after] - values[at]) / (places[after] - places[at]) * (x - places[at]) + values[at]
    found = np.where((x <= places[at]) | (x >= places[-1]), values[at], between)
    found = found if left is None else np.where(x < places[0], left, found)
    return (found if right is None else np.where(x > places[-1], right, found))[()]


@implements(np.sinc)
def _sinc(x: Any) -> Any:
    angle = np.pi * np.asarray(x)
    return np.where(angle == 0, 1, np.sin(angle) / angle)[()]


@implements(np.divmod)
def _divmod(x1: Any, x2: Any, /) -> Any:
    return np.floor_divide(x1, x2), np.remainder(x1, x2)


@implements(np.gcd)
def _common_divisor(x1: Any, x2: Any, /) -> Any:
    zeros = np.asarray(np.bitwise_and(x1, x2) * 0)
    a, b = np.abs(zeros + x1), np.abs(zeros + x2)
    while b.any():
        a, b = np.where(b == 0, a, b)[()], a % b
    return a


@implements(np.lcm)
def _common_multiple(x1: Any, x2: Any, /) -> Any:
    return np.abs(x1 // np.gcd(x1, x2) * x2)


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if not len(condlist) or len(condlist) != len(choicelist):
        raise ValueError("there must be as many cases as conditions, and at least one")
    chosen = default
    for condition, choice in reversed(tuple(zip(condlist, choicelist, strict=True))):
        chosen = np.where(condition, choice, chosen)
    return chosen


@implements(np.polyval)
def _polynomial(p: Any, x: Any) -> Any:
    coefficients, x = np.asarray(p), np.asarray(x)
    total = np.zeros(x.shape, np.result_type(coefficients, x))[()]
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@implements(np.isscalar)
def _is_scalar(element: Any) -> bool:
    return isinstance(element, (int, float, str, np.generic))
