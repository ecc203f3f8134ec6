"""Where the arrays of constants come from: a file, or a function of the compiler applied to other arrays.

It is the memory that has a source, so a slice, a transpose or a reshape of such an array has a provenance too. A source
holds no weights, and tells how to make them again. An array without one is as good a constant as any.
"""

from __future__ import annotations

import hashlib
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import aligned_copy, owner_of
from ..base.classes import dataclass
from ..base.snapshots import Snapshot, release
from .operator import Operator

PACKAGE = __name__.partition(".")[0]
MAX_LITERAL = 32  # elements of an array that needs no source: sizes, axes, a scale
_LEAST_LEFT_STRIDED = 1 << 16
_PLAIN = (type(None), bool, int, float, str, bytes)


class UnknownProvenanceError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Source:
    """Sources with one `key` and `part` give the same bytes. Without `make` it is a file, whose digest the key is."""

    key: bytes
    size: int  # in bytes
    make: Callable[..., Any] | None = None
    operands: tuple[Any, ...] = ()  # as `described` gives them
    part: int | None = None  # if `make` gives a tuple

    def __repr__(self) -> str:
        return f"{self.key.hex()}.{self.part}"


class Place(NamedTuple):
    """How an array lies in the bytes that a source gives."""

    source: Source
    offset: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


_sources: dict[int, tuple[Source, int]] = {}  # by the id of the array that owns the memory, with the first address
_made_before: dict[bytes, Any] = {}  # by key, as weak references


def _note(array: np.ndarray, source: Source) -> None:
    owner = owner_of(array)
    array.flags.writeable = owner.flags.writeable = False
    _sources[id(owner)] = source, array.ctypes.data
    weakref.finalize(owner, _sources.pop, id(owner), None).atexit = False


def note_file(snapshot: Snapshot) -> None:
    _note(snapshot.content, Source(snapshot.digest, snapshot.content.size))


def place_of(array: np.ndarray) -> Place | None:
    if (found := _sources.get(id(owner_of(array)))) is None or not array.size or not array.dtype.isnative:
        return None
    source, start = found
    return Place(source, array.ctypes.data - start, array.dtype.name, array.shape, array.strides)


def described(value: Any) -> Any:
    """An array as its `Place`, or as a copy if it is small and has none. A plain value stays."""
    if isinstance(value, np.ndarray):
        if place := place_of(value):
            return place
        if value.size <= MAX_LITERAL and not value.dtype.hasobject:
            return value.copy()
    elif type(value) in _PLAIN or isinstance(value, Operator):
        return value
    raise UnknownProvenanceError


def leaves(value: Any) -> Iterator[Any]:
    """Of operands, which tuples and lists may group."""
    if type(value) in (tuple, list):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    return type(value)([map_leaves(item, change) for item in value]) if type(value) in (tuple, list) else change(value)


def derived(make: Callable[..., Any], *operands: Any) -> Any:
    """A weight that is made of others, or a tuple of them. It is read-only, and shared with whoever made it before.

    `make` is a function of one of the package's modules, whose result depends on nothing but its operands. Those are
    arrays, operators, Python's own numbers and strings, None, and tuples and lists of these.
    """
    try:
        key, recipe = _recipe(make, operands)
    except UnknownProvenanceError:
        return _made(make, operands)
    if (earlier := _recalled(key)) is not None:
        return earlier
    result = _sourced(_made(make, operands), Source(key, 0, make, recipe))
    _remember(key, result)
    return result


def _recalled(key: bytes) -> Any:
    result = map_leaves(_made_before.get(key), lambda reference: reference and reference())
    return None if any(each is None for each in leaves(result)) else result


def _remember(key: bytes, result: Any) -> None:
    """For as long as all of it lives."""
    if all(isinstance(each, np.ndarray) and place_of(each) for each in leaves(result)):
        _made_before[key] = map_leaves(result, lambda array: weakref.ref(array, partial(_made_before.pop, key)))


def _recipe(make: Callable[..., Any], operands: tuple[Any, ...]) -> tuple[bytes, tuple[Any, ...]]:
    module, name = getattr(make, "__module__", None) or "", getattr(make, "__name__", "")
    if module.partition(".")[0] != PACKAGE or getattr(sys.modules.get(module), name, None) is not make:
        raise UnknownProvenanceError
    recipe = map_leaves(operands, described)
    return hashlib.sha256(repr((module, name, map_leaves(recipe, _in_full))).encode()).digest(), recipe


def _in_full(leaf: Any) -> Any:
    """Its `repr` tells it from all others."""
    if isinstance(leaf, np.ndarray):
        return {leaf.dtype: (leaf.shape, leaf.tobytes())}
    return {type(leaf): leaf} if isinstance(leaf, Operator) else leaf


def _made(make: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    result = make(*operands)
    for each in leaves(operands):
        if isinstance(each, np.ndarray) and each.size > MAX_LITERAL:
            release(each)
    return result


def _sourced(result: Any, call: Source) -> Any:
    """Each array gets a source, and for that one run of bytes which nothing else owns."""
    parts = list(result) if isinstance(result, tuple) else [result]
    has_weights = any(isinstance(each, Place) for each in leaves(call.operands))
    new = {at: each for at, each in enumerate(parts) if _needs_source(each, has_weights)}
    owners = Counter(id(owner_of(array)) for array in new.values())
    for at, array in new.items():
        if owners[id(owner_of(array))] > 1 or not array.flags.c_contiguous or array.size <= MAX_LITERAL:
            parts[at] = aligned_copy(array)  # a small one may be its operand
        _note(parts[at], replace(call, size=array.nbytes, part=at if isinstance(result, tuple) else None))
    return tuple(parts) if isinstance(result, tuple) else parts[0]


def _needs_source(value: Any, is_of_weights: bool) -> bool:
    return isinstance(value, np.ndarray) and value.size > (0 if is_of_weights else MAX_LITERAL) and not place_of(value)


def in_order(array: np.ndarray) -> np.ndarray:
    """In C order, but for a large view with a provenance. That is packed where it lies, so it needs no copy."""
    if array.flags.c_contiguous or (array.size >= _LEAST_LEFT_STRIDED and place_of(array)):
        return array
    return derived(aligned_copy, array)


def for_kernels(array: np.ndarray) -> np.ndarray:
    """In C order and in memory, and no part of a larger weight or of a file, which it would keep alive."""
    place = place_of(array)
    if place is None or (place.source.make and place.source.size == array.nbytes and array.flags.c_contiguous):
        return array
    return derived(aligned_copy, array)
