"""Dicts whose keys only the run gives, and sets.

A table is four lists. Three have the keys, the values and the hashes in the order of insertion, with a hash of -1 for
an entry that has gone. The fourth has the position of an entry at or after its hash, and last the number of live ones.
"""

from __future__ import annotations

import collections
import enum
from typing import Any

import numpy as np

from ..functions.builtin import made_of, parts_of, refuse
from ..functions.maths import bits_of
from ..functions.objects import fields_with
from ..functions.sequences import add, changing, push, put, set_length
from ..functions.texts import code_at
from ..iteration import item_at
from ..table import ABSENT, implements, outlined, stands_for
from .structures import dict_text, dicts_equal, update

_GONE = _FREE = -1
_MIXER = np.int64(0x2545F4914F6CDD1D)


def _hash_of(key: Any) -> int:
    raw = _raw_hash(key)
    return int((raw ^ raw >> 32) * _MIXER >> 33 & 0x7FFFFFFF)


def _raw_hash(key: Any) -> Any:
    """Equal numbers have one hash, whatever their classes."""
    if isinstance(key, (int, float, np.generic)):
        return bits_of(float(key) + 0.0)
    if key is None or isinstance(key, (enum.Enum, type)):
        return np.int64(0)
    if isinstance(key, (list, dict, set, np.ndarray)):
        raise TypeError(f"unhashable type: '{type(key).__name__}'")
    return _hash_of_parts(key)


@outlined
def _hash_of_parts(key: Any) -> Any:
    total = np.int64(0)
    if isinstance(key, str):
        for at in range(len(key)):
            total = total * 1_000_003 + code_at(key, at)
    else:
        for part in key if isinstance(key, tuple) else _hashed_fields(key):
            total = (total ^ total >> 29) * _MIXER + _raw_hash(part)
    return total


def _hashed_fields(record: Any) -> Any:
    kind = type(record)
    if not (
        hasattr(kind, "__dataclass_params__") and kind.__dataclass_params__.eq and kind.__dataclass_params__.frozen
    ):
        refuse("a key must be a number, a string, a tuple or a frozen dataclass")
    return fields_with(record, "compare")


def _new_parts() -> tuple[Any, ...]:
    keys = []
    values = []
    hashes = []
    slots = _no_slots()
    return keys, values, hashes, slots


@implements((dict, "slots"))
def _no_slots() -> list[int]:
    return [_FREE, _FREE, _FREE, _FREE, _FREE, _FREE, _FREE, _FREE, 0]


@outlined
def _search(keys: Any, hashes: Any, slots: Any, key: Any, code: int) -> int:
    """The slot of the key, or else the free one for it."""
    mask = add(len(slots), -2)
    slot = code & mask
    while (entry := item_at(slots, slot)) != _FREE:
        if item_at(hashes, entry) == code and item_at(keys, entry) == key:
            break
        slot = add(slot, 1) & mask
    return slot


def _entry_of(table: Any, key: Any) -> int:
    keys, _, hashes, slots = parts_of(table)[:4]
    return item_at(slots, _search(keys, hashes, slots, key, _hash_of(key)))


@outlined
def _store(keys: Any, values: Any, hashes: Any, slots: Any, key: Any, value: Any) -> None:
    slot = _search(keys, hashes, slots, key, code := _hash_of(key))
    if (entry := item_at(slots, slot)) != _FREE:
        return put(values, entry, value)
    put(slots, slot, len(keys))
    _count_up(slots, 1)
    push(keys, key)
    push(values, value)
    push(hashes, code)
    if 2 * len(keys) > len(slots):
        _rebuild(keys, values, hashes, slots)


def _count_up(slots: Any, step: int) -> None:
    put(slots, last := add(len(slots), -1), add(item_at(slots, last), step))


def _rebuild(keys: Any, values: Any, hashes: Any, slots: Any) -> None:
    """Without the entries that have gone, and with room for as many again."""
    size, count = 8, 0
    while size < 4 * slots[-1]:
        size *= 2
    set_length(slots, 0)
    for _ in range(size + 1):
        push(slots, _FREE)
    for entry, code in enumerate(hashes):
        if code != _GONE:
            slot = code & size - 1
            while item_at(slots, slot) != _FREE:
                slot = add(slot, 1) & size - 1
            put(slots, slot, count)
            put(keys, count, item_at(keys, entry))
            put(values, count, item_at(values, entry))
            put(hashes, count, code)
            count += 1
    put(slots, size, count)
    for part in (keys, values, hashes):
        set_length(part, count)


@implements((dict, "fill"), takes_unions=True)
def _fill(table: Any, key: Any, value: Any) -> None:
    """This is no change of the user's."""
    _store(*parts_of(table)[:4], key, value)


def _set(table: Any, key: Any, value: Any) -> None:
    changing(parts_of(table)[0])
    _fill(table, key, value)


def _remove(table: Any, entry: int) -> None:
    keys, _, hashes, slots = parts_of(table)[:4]
    changing(keys)
    put(hashes, entry, _GONE)
    _count_up(slots, -1)


def _live(table: Any, part: int) -> list[Any]:
    parts = parts_of(table)
    return [item for item, code in zip(parts[part], parts[2]) if code != _GONE]  # noqa: B905


@outlined
def _fail_to_find(key: Any) -> Any:
    raise KeyError(key)


class _Keyed:
    def __len__(self) -> int:
        return parts_of(self)[3][-1]

    def __contains__(self, key: Any) -> bool:
        return _entry_of(self, key) != _FREE

    def clear(self) -> None:
        for entry, code in enumerate(parts_of(self)[2]):
            if code != _GONE:
                _remove(self, entry)


@stands_for(dict)
class Table(_Keyed, dict[Any, Any]):
    __eq__, __repr__, update = dicts_equal, dict_text, update  # type: ignore[assignment]

    def __getitem__(self, key: Any) -> Any:
        entry = _entry_of(self, key)
        return self.__missing__(key) if entry == _FREE else item_at(parts_of(self)[1], entry)

    def __missing__(self, key: Any) -> Any:
        return _fail_to_find(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _set(self, key, value)

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def __or__(self, other: Any) -> Any:  # type: ignore[override]
        merged = self.copy()
        merged.update(other)
        return merged

    def get(self, key: Any, default: Any = None, /) -> Any:
        entry = _entry_of(self, key)
        return default if entry == _FREE else item_at(parts_of(self)[1], entry)

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: Any, default: Any = ABSENT, /) -> Any:
        if (entry := _entry_of(self, key)) == _FREE:
            return _fail_to_find(key) if default is ABSENT else default
        _remove(self, entry)
        return item_at(parts_of(self)[1], entry)

    def keys(self) -> Any:
        return _live(self, 0)

    in_order = keys

    def values(self) -> Any:
        return _live(self, 1)

    def items(self) -> Any:
        keys, values, hashes = parts_of(self)[:3]
        return [(key, value) for key, value, code in zip(keys, values, hashes) if code != _GONE]  # noqa: B905

    def copy(self) -> Any:
        return _table(self.items())


@implements((dict, "table"))
def _table(pairs: Any, more: Any = ()) -> Any:
    table = made_of(Table, *_new_parts())
    for part in (pairs, more):
        for key, value in part:
            table[key] = value
    return table


@stands_for(collections.defaultdict)
class DefaultTable(Table):
    """Its fifth part makes a value."""

    def __missing__(self, key: Any) -> Any:
        value = parts_of(self)[4]()
        self[key] = value
        return self[key]

    def copy(self) -> Any:
        return refuse("a `defaultdict` cannot be copied in compiled code", "write `dict(...)`")


@implements(collections.defaultdict)
def _default_table(default_factory: Any, /) -> Any:
    return made_of(DefaultTable, *_new_parts(), default_factory)


@stands_for(collections.Counter)
class Counts(Table):
    def __missing__(self, key: Any) -> int:
        return 0

    def update(self, items: Any = (), /) -> None:  # type: ignore[override]
        for key, count in items.items() if isinstance(items, dict) else [(item, 1) for item in items]:
            self[key] += count

    def most_common(self, n: Any = None) -> list[Any]:
        return sorted(self.items(), key=_second, reverse=True)[: None if n is None else max(n, 0)]

    def copy(self) -> Any:
        return collections.Counter(self)


def _second(pair: Any) -> Any:
    return pair[1]


@implements(collections.Counter)
def _counter(items: Any = (), /) -> Any:
    counts = made_of(Counts, *_new_parts())
    counts.update(items)
    return counts


@stands_for(set)
class Set(_Keyed, set[Any]):
    def members(self) -> list[Any]:
        """In an order that nothing may depend on."""
        return _live(self, 0)

    def in_order(self) -> Any:
        return refuse("the order of a set is Python's own", "loop over `sorted(...)` of it")

    def add(self, item: Any, /) -> None:
        _set(self, item, None)

    def discard(self, item: Any, /) -> None:
        if (entry := _entry_of(self, item)) != _FREE:
            _remove(self, entry)

    def remove(self, item: Any, /) -> None:
        if item not in self:
            _fail_to_find(item)
        self.discard(item)

    def update(self, items: Any, /) -> None:  # type: ignore[override]
        for item in items.members() if isinstance(items, set) else items:  # type: ignore[attr-defined]
            self.add(item)

    def copy(self) -> Any:
        return set(self)

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self

    def __or__(self, other: Any) -> Any:
        return self.copy().__ior__(other)

    def __and__(self, other: Any) -> Any:
        return {item for item in self.members() if item in other}

    def __sub__(self, other: Any) -> Any:
        return {item for item in self.members() if item not in other}

    def __le__(self, other: Any) -> bool:
        return all(item in other for item in self.members())

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, set) and len(self) == len(other) and self <= other

    union, intersection, difference, issubset = __or__, __and__, __sub__, __le__  # type: ignore[assignment]


@implements(set)
def _new_set(items: Any = (), /) -> Any:
    made = made_of(Set, *_new_parts())
    made.update(items)
    return made
