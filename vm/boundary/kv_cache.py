"""The plain key-value cache of TVM's run time: rows that a program appends, and that outlive the call."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ...base.errors import ExecutionError
from ...ir.types import TensorType
from ..values import HostObject
from .tensor_arguments import described


class KeyValueCache(HostObject):
    """Its room doubles when it is full, so an append costs only its own rows."""

    def __init__(self, first_rows: np.ndarray) -> None:
        self._rows = first_rows.copy()
        self.count = self._cursor = len(first_rows)  # the cursor is where a window writes next

    def __repr__(self) -> str:
        return f"<KV cache of {TensorType(self.filled.shape, self._rows.dtype.name)}>"

    @property
    def filled(self) -> np.ndarray:
        return self._rows[: self.count]

    def checked(self, rows: Any) -> np.ndarray:
        unit, dtype = self._rows.shape[1:], self._rows.dtype
        if not isinstance(rows, np.ndarray) or not rows.ndim or rows.shape[1:] != unit or rows.dtype != dtype:
            raise ExecutionError(f"the cache takes {TensorType((None, *unit), dtype.name)}, not {described(rows)}")
        return rows

    def resize(self, count: int) -> None:
        if count > len(self._rows):
            room = np.zeros((max(count, 2 * len(self._rows)), *self._rows.shape[1:]), self._rows.dtype)
            room[: len(self._rows)], self._rows = self._rows, room
        self.count = count

    def restart_at(self, count: int) -> None:
        self.resize(count)
        self._cursor = count

    def append(self, rows: np.ndarray) -> None:
        start = self.count
        self.restart_at(start + len(rows))
        self._rows[start : self.count] = rows

    def drop(self, count: int) -> None:
        self.count -= count
        self._cursor = min(self._cursor, self.count)

    def write_in_window(self, rows: np.ndarray, window: int, sinks: int) -> None:
        """Past the end of the window, the rows wrap around to the first that is no sink."""
        start = min(self._cursor, window)
        fitting, wrapping = rows[: window - start], rows[window - start :]
        self.resize(min(self.count + len(rows), window))
        self._rows[start : start + len(fitting)] = fitting
        self._rows[sinks : sinks + len(wrapping)] = wrapping
        self._cursor = sinks + len(wrapping) if len(wrapping) else start + len(fitting)


KV_CACHE_FUNCTIONS: dict[str, Callable[..., Any]] = {}


def _builtin(function: Callable[..., Any]) -> Callable[..., Any]:
    name, params = f"vm.builtin.attention_kv_cache{function.__name__}", inspect.signature(function).parameters
    least = sum(param.default is param.empty for param in params.values())

    def call(*args: Any) -> Any:
        if not least <= len(args) <= len(params):
            raise ExecutionError(f"`{name}` takes ({', '.join(params)}), but is given {len(args)} arguments")
        return function(*args)

    KV_CACHE_FUNCTIONS[name] = call
    return function


def _cache(value: Any) -> KeyValueCache:
    if not isinstance(value, KeyValueCache):
        raise ExecutionError(f"expected a KV cache, but got {described(value)}")
    return value


def _caches(values: Any) -> list[KeyValueCache]:
    if not isinstance(values, tuple | list):
        raise ExecutionError(f"expected a tuple of KV caches, but got {described(values)}")
    return list(dict.fromkeys(map(_cache, values)))


def _integer(value: Any, role: str, least: int, most: int | None = None) -> int:
    if not isinstance(value, int | np.integer) or value < least or (most is not None and value > most):
        bounds = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise ExecutionError(f"{role} must be an integer {bounds}, not {described(value)}")
    return int(value)


@_builtin
def _create(first_rows: Any, reserved_shape: Any, count: Any) -> KeyValueCache:
    """A negative count stands for all the rows that are given. Room is taken when it is needed."""
    shape = getattr(first_rows, "shape", ())
    if not shape or not isinstance(reserved_shape, tuple) or not reserved_shape or reserved_shape[1:] != shape[1:]:
        raise ExecutionError(f"a cache of {described(reserved_shape)} cannot start with {described(first_rows)}")
    cache = KeyValueCache(first_rows)
    if not isinstance(count, int | np.integer) or count >= 0:
        cache.restart_at(_integer(count, "the number of filled rows", 0, len(first_rows)))
    return cache


@_builtin
def _append(cache: Any, rows: Any) -> KeyValueCache:
    _cache(cache).append(cache.checked(rows))
    return cache


@_builtin
def _update(cache: Any, rows: Any) -> KeyValueCache:
    if len(_cache(cache).checked(rows)) != cache.count:
        raise ExecutionError(f"the cache holds {cache.count} rows, so {len(rows)} cannot replace them")
    cache.filled[...] = rows
    return cache


@_builtin
def _view(cache: Any, shape: Any = None) -> np.ndarray:
    filled = _cache(cache).filled
    if shape is not None and (not isinstance(shape, tuple) or tuple(shape) != filled.shape):
        raise ExecutionError(f"the cache holds {described(filled)}, and cannot be viewed as {described(shape)}")
    return filled


@_builtin
def _window_override_with_sinks(cache: Any, rows: Any, window: Any, sinks: Any) -> KeyValueCache:
    rows, sinks = _cache(cache).checked(rows), _integer(sinks, "the number of sinks", 0)
    cache.write_in_window(rows, _integer(window, "the size of the window", sinks + len(rows)), sinks)
    return cache


@_builtin
def _window_override(cache: Any, rows: Any, window: Any) -> KeyValueCache:
    return _window_override_with_sinks(cache, rows, window, 0)


@_builtin
def _array_popn(caches: Any, count: Any) -> None:
    listed = _caches(caches)
    count = _integer(count, "the number of rows to drop", 0, min((cache.count for cache in listed), default=None))
    for cache in listed:
        cache.drop(count)


@_builtin
def _array_clear(caches: Any) -> None:
    for cache in _caches(caches):
        cache.restart_at(0)
