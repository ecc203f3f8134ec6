"""NumPy's functions that place elements, or tell where they are, and the attributes that are made of others."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ..functions.builtin import index, made_of, parts_of, refuse
from ..functions.indexing import positions_in
from ..functions.shapes import part_of, picked_along, stretched, with_size
from ..table import implements, stands_for


@implements((np.ndarray, "itemsize"), is_attribute=True)
def _item_size(a: Any) -> int:
    return a.dtype.itemsize


@implements((np.ndarray, "nbytes"), is_attribute=True)
def _byte_count(a: Any) -> int:
    return a.size * a.dtype.itemsize


@implements((np.ndarray, "real"), np.real, is_attribute=True)
def _real_part(val: Any) -> Any:
    return np.asarray(val) if isinstance(val, (list, tuple)) else val


@implements((np.ndarray, "mT"), np.matrix_transpose, is_attribute=True)
def _matrices_transposed(x: Any, /) -> Any:
    if np.ndim(x) < 2:
        raise ValueError("matrix transpose with ndim < 2 is undefined")
    return np.swapaxes(x, -1, -2)


@stands_for(np.flatiter)
class Flat:
    """It is made of its array."""

    def __len__(self) -> int:
        return parts_of(self)[0].size

    def in_order(self) -> Any:
        return parts_of(self)[0].reshape(-1)

    def __getitem__(self, key: Any) -> Any:
        return parts_of(self)[0][_keys_for(parts_of(self)[0], key)]

    def __setitem__(self, key: Any, values: Any) -> None:
        keys = _keys_for(array := parts_of(self)[0], key)
        array[keys] = np.resize(values, keys[0].shape) if np.ndim(values) and keys[0].ndim else values


def _keys_for(array: Any, key: Any) -> Any:
    if not isinstance(key, (int, np.integer)):
        return np.unravel_index(np.arange(array.size)[key], array.shape)
    if not -array.size <= key < array.size:
        raise IndexError("index is out of bounds for the size of the array")
    return np.unravel_index(index(key) % array.size, array.shape)


@implements((np.ndarray, "flat"), is_attribute=True)
def _flat(a: Any) -> Any:
    return made_of(Flat, np.atleast_1d(a))


@implements(np.put, (np.ndarray, "put"))
def _put(a: Any, ind: Any, v: Any) -> None:
    a.flat[positions_in(ind)] = v


@implements(np.copyto)
def _copy_to(dst: Any, src: Any, *, where: Any = True) -> None:
    if not np.can_cast(np.result_type(dst, np.asarray(src) if np.ndim(src) else src), dst.dtype, "same_kind"):
        raise TypeError("Cannot cast array data according to the rule 'same_kind'")
    dst[...] = src if where is True else np.where(where, src, dst)


@implements((np.ufunc, "at, one by one"))
def _at(ufunc: Any, a: Any, key: Any, b: Any) -> None:
    positions, flat = np.arange(a.size).reshape(a.shape)[key], a.flatten()
    for at, value in zip(np.ravel(positions), stretched(b, positions.shape).ravel(), strict=True):
        flat[at] = ufunc(flat[at], value).astype(a.dtype)
    a[...] = flat.reshape(a.shape)


@implements(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    flat, made = np.ravel(a), np.zeros(new_shape, np.asarray(a).dtype)
    return flat[np.arange(made.size) % len(flat)].reshape(new_shape) if len(flat) else made


@implements(np.fromiter)
def _from_iterable(iter: Any, dtype: Any, count: int = -1) -> Any:
    array = np.array(list(iter), dtype)
    if count > len(array):
        raise ValueError("iterator too short")
    return array[: count if count >= 0 else len(array)].copy()


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    array, axis = (np.ravel(arr), 0) if axis is None else (np.asarray(arr), axis)
    size, places, new = array.shape[axis], np.asarray(positions_in(obj)), np.asarray(values, array.dtype)
    if places.dtype == bool or (array.ndim > 1 and places.ndim):
        refuse("`np.insert` takes one integer, or for a vector several", "insert them one by one")
    if ((places < -size) | (places > size)).any():
        raise IndexError("index is out of bounds for the axis")
    if places.ndim and len(places) != 1:
        keys = np.concatenate((np.where(places < 0, places + size, places), np.arange(size)))
        return np.concatenate((stretched(new, len(places)), array))[np.argsort(keys)]
    at, new = places.item(), np.moveaxis(np.array(new, ndmin=array.ndim), 0, axis)
    new = stretched(new, with_size(array.shape, axis, new.shape[axis]))
    return np.concatenate((part_of(array, axis, slice(at)), new, part_of(array, axis, slice(at, None))), axis)


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None) -> Any:
    return picked_along(np.ravel(a) if axis is None else np.asarray(a), axis or 0, np.flatnonzero(condition))


def _flipped(axis: int, m: Any) -> Any:
    if np.ndim(m) <= axis:
        raise ValueError("the array has too few axes")
    return np.flip(m, axis)


implements(np.flipud)(partial(_flipped, 0))
implements(np.fliplr)(partial(_flipped, 1))


@implements(np.rot90)
def _turned(m: Any, k: int = 1) -> Any:
    array = np.asarray(m)
    for _ in range(k % 4):
        array = np.fliplr(array).swapaxes(0, 1)
    return array


@implements(np.tri)
def _triangle(N: int, M: Any = None, k: int = 0, dtype: Any = float) -> Any:
    return (np.arange(N)[:, None] + k >= np.arange(N if M is None else M)).astype(dtype)


@implements(np.tril_indices)
def _lower_indices(n: int, k: int = 0, m: Any = None) -> Any:
    return np.nonzero(np.tri(n, m, k, bool))


@implements(np.triu_indices)
def _upper_indices(n: int, k: int = 0, m: Any = None) -> Any:
    return np.nonzero(~np.tri(n, m, k - 1, bool))


@implements(np.diag_indices)
def _diagonal_indices(n: int) -> Any:
    return (np.arange(n),) * 2


@implements(np.ravel_multi_index)
def _flat_index(multi_index: Any, dims: Any) -> Any:
    flat = np.int64(0)
    for key, size in zip(multi_index, dims, strict=True):
        if np.any((np.asarray(key) < 0) | (np.asarray(key) >= size)):
            raise ValueError("invalid entry in coordinates array")
        flat = flat * size + key
    return flat


@implements(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any) -> Any:
    rows = np.moveaxis(arr, axis, -1)
    results = np.stack([func1d(row, *args) for row in rows.reshape(-1, rows.shape[-1])])
    if results.ndim > 2:
        refuse("the function must give a number or a vector in compiled code", "write a loop")
    results = results.reshape(rows.shape[:-1] + results.shape[1:])
    return np.moveaxis(results, -1, axis) if results.ndim == rows.ndim else results


@implements(np.ndindex)
def _all_indices(*shape: Any) -> Any:
    sizes, count = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape, 1
    for size in sizes:
        if size < 0:
            raise ValueError("negative dimensions are not allowed")
        count *= index(size)
    return map(partial(_coordinates, sizes), range(count))


def _coordinates(sizes: Any, at: int) -> Any:
    if not sizes:
        return ()
    return *_coordinates(sizes[:-1], at // index(sizes[-1])), at % index(sizes[-1])


@implements(np.ndenumerate)
def _all_elements(arr: Any) -> Any:
    return map(partial(_with_element, array := np.asarray(arr)), np.ndindex(array.shape))


def _with_element(array: Any, at: Any) -> Any:
    return at, array[at]


@implements((type(np.r_), "__getitem__"))
def _joined_rows(_: Any, key: Any) -> Any:
    return np.concatenate(_pieces(np.atleast_1d, key))


@implements((type(np.c_), "__getitem__"))
def _joined_columns(_: Any, key: Any) -> Any:
    return np.concatenate(_pieces(_as_columns, key), -1)


def _as_columns(piece: Any) -> Any:
    return np.column_stack([piece])


def _pieces(shaped: Any, key: Any) -> Any:
    """Python's numbers give way to the dtypes of the others."""
    parts = tuple(_spelt_out(part) for part in (key if isinstance(key, tuple) else (key,)))
    dtype = np.result_type(*parts)
    return tuple(shaped(np.asarray(part, dtype)) for part in parts)


def _spelt_out(part: Any) -> Any:
    if isinstance(part, str):
        refuse("`np.r_` and `np.c_` take no string in compiled code", "call `np.concatenate`")
    if isinstance(part, slice):
        return np.arange(0 if part.start is None else part.start, part.stop, part.step)
    return part if isinstance(part, (int, float)) else np.asarray(part)
