"""The hash table of dicts and sets.

A table is four lists. Three have the keys, the values and the hashes in the order of insertion, with a hash of -1 for
an entry that has gone. The fourth has the position of an entry at or after its hash, and last the number of live ones.
"""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from ..functions.builtin import at_run_time, parts_of
from ..functions.maths import bits_of
from ..functions.objects import hashed_fields
from ..functions.sequences import add, changing, push, put, set_length
from ..functions.texts import code_at
from ..iteration import item_at
from ..table import implements, outlined

GONE = FREE = -1
_MIXER = np.int64(0x2545F4914F6CDD1D)


def _hash_of(key: Any) -> int:
    raw = _raw_hash(key)
    return int((raw ^ raw >> 32) * _MIXER >> 33 & 0x7FFFFFFF)


def _raw_hash(key: Any) -> Any:
    """Equal numbers have one hash, whatever their classes."""
    if isinstance(key, (int, float, np.generic)):
        return bits_of(float(key) + 0.0)
    if isinstance(key, enum.Enum) and isinstance(key, str):
        return _hash_of_parts(key.value)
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
        for part in key if isinstance(key, tuple) else hashed_fields(key):
            total = (total ^ total >> 29) * _MIXER + _raw_hash(part)
    return total


def new_parts() -> tuple[Any, ...]:
    keys = []
    values = []
    hashes = []
    slots = _no_slots()
    return keys, values, hashes, slots


@implements((dict, "slots"))
def _no_slots() -> list[int]:
    return [FREE, FREE, FREE, FREE, FREE, FREE, FREE, FREE, 0]


@outlined
def _search(keys: Any, hashes: Any, slots: Any, key: Any, code: int) -> int:
    """The slot of the key, or else the free one for it."""
    mask = add(len(slots), -2)
    slot = code & mask
    while (entry := item_at(slots, slot)) != FREE:
        if item_at(hashes, entry) == code and item_at(keys, entry) == key:
            break
        slot = add(slot, 1) & mask
    return slot


def entry_of(table: Any, key: Any) -> int:
    keys, _, hashes, slots = parts_of(table)[:4]
    return _look_up(keys, hashes, slots, at_run_time(key))


@outlined
def _look_up(keys: Any, hashes: Any, slots: Any, key: Any) -> int:
    return item_at(slots, _search(keys, hashes, slots, key, _hash_of(key)))


@outlined
def _store(keys: Any, values: Any, hashes: Any, slots: Any, key: Any, value: Any) -> None:
    slot = _search(keys, hashes, slots, key, code := _hash_of(key))
    if (entry := item_at(slots, slot)) != FREE:
        return put(values, entry, value)
    put(slots, slot, len(keys))
    _count_up(slots, 1)
    push(keys, key)
    push(values, value)
    push(hashes, code)
    if 2 * len(keys) > len(slots):
        rebuild(keys, values, hashes, slots)


def _count_up(slots: Any, step: int) -> None:
    put(slots, last := add(len(slots), -1), add(item_at(slots, last), step))


@outlined
def rebuild(keys: Any, values: Any, hashes: Any, slots: Any) -> None:
    """Without the entries that have gone, and with room for as many again."""
    size, count = 8, 0
    while size < 4 * slots[-1]:
        size *= 2
    set_length(slots, 0)
    for _ in range(size + 1):
        push(slots, FREE)
    for entry, code in enumerate(hashes):
        if code != GONE:
            slot = code & size - 1
            while item_at(slots, slot) != FREE:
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
    keys, values, hashes, slots = parts_of(table)[:4]
    _store(keys, values, hashes, slots, at_run_time(key), at_run_time(value))


def set_entry(table: Any, key: Any, value: Any) -> None:
    changing(parts_of(table)[0])
    _fill(table, key, value)


def remove_entry(table: Any, entry: int) -> None:
    keys, _, hashes, slots = parts_of(table)[:4]
    changing(keys)
    put(changing(hashes), entry, GONE)
    _count_up(slots, -1)


def live_entries(table: Any, part: int) -> list[Any]:
    parts = parts_of(table)
    return [item for item, code in zip(parts[part], parts[2]) if code != GONE]  # noqa: B905


@outlined
def fail_to_find(key: Any) -> Any:
    raise KeyError(key)


class Keyed:
    def __len__(self) -> int:
        return parts_of(self)[3][-1]

    def __contains__(self, key: Any) -> bool:
        return entry_of(self, key) != FREE

    def clear(self) -> None:
        for entry, code in enumerate(parts_of(self)[2]):
            if code != GONE:
                remove_entry(self, entry)
