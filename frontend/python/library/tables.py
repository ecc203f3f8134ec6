"""Dicts whose keys only the run gives, and sets.

A table is four lists. Three have the keys, the values and the hashes in the order of insertion, with a hash of -1 for
an entry that has gone. The fourth has the position of an entry at or after its hash, and last the number of live ones.
"""

from __future__ import annotations

import collections
import enum
import functools
import operator
from functools import partial
from typing import Any

import numpy as np

from ..functions.builtin import at_run_time, made_of, parts_of, refuse
from ..functions.maths import bits_of
from ..functions.objects import hashed_fields
from ..functions.sequences import add, changing, may_have_changed, push, put, set_length
from ..functions.texts import code_at
from ..iteration import ITEMS, KEYS, VALUES, item_at
from ..table import ABSENT, implements, outlined, stands_for
from .structures import dict_text, dicts_equal, update

_GONE = _FREE = -1
_DICT: Any = dict  # as bases whose methods need not keep the signatures of Python's own
_SET: Any = set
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
    return _look_up(keys, hashes, slots, at_run_time(key))


@outlined
def _look_up(keys: Any, hashes: Any, slots: Any, key: Any) -> int:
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


@outlined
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
    keys, values, hashes, slots = parts_of(table)[:4]
    _store(keys, values, hashes, slots, at_run_time(key), at_run_time(value))


def _set(table: Any, key: Any, value: Any) -> None:
    changing(parts_of(table)[0])
    _fill(table, key, value)


def _remove(table: Any, entry: int) -> None:
    keys, _, hashes, slots = parts_of(table)[:4]
    changing(keys)
    put(changing(hashes), entry, _GONE)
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
class Table(_Keyed, _DICT):
    __eq__: Any = dicts_equal
    __repr__: Any = dict_text
    update: Any = update

    def __getitem__(self, key: Any) -> Any:
        entry = _entry_of(self, key)
        return self.__missing__(key) if entry == _FREE else item_at(parts_of(self)[1], entry)

    def __missing__(self, key: Any) -> Any:
        return _fail_to_find(at_run_time(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        _set(self, key, value)

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def __or__(self, other: Any) -> Any:
        if not isinstance(other, dict):
            return NotImplemented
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

    def popitem(self) -> Any:
        keys, values, hashes = parts_of(self)[:3]
        if not self:
            raise KeyError("popitem(): dictionary is empty")
        entry = len(keys) - 1
        while hashes[entry] == _GONE:
            entry -= 1
        _remove(self, entry)
        return keys[entry], values[entry]

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self

    def keys(self) -> Any:
        return made_of(KEYS, self)

    def values(self) -> Any:
        return made_of(VALUES, self)

    def items(self) -> Any:
        return made_of(ITEMS, self)

    def copy(self) -> Any:
        return _table(self.items())


@implements((dict, "close_gaps"))
def _close_gaps(table: Any) -> None:
    """So that a loop can take the entries by their positions."""
    if may_have_changed(parts_of(table)[2]) and len(parts_of(table)[0]) != len(table):
        _rebuild(*parts_of(table)[:4])


@implements(dict.fromkeys, takes_unions=True)
def _from_keys(keys: Any, value: Any = None, /) -> Any:
    shared = value
    return {key: shared for key in keys}


@implements(*[(view, "__len__") for view in (KEYS, VALUES, ITEMS)])
def _length_of_view(view: Any) -> int:
    return len(parts_of(view)[0])


@implements(*[(view, "__repr__") for view in (KEYS, VALUES, ITEMS)])
def _text_of_view(view: Any) -> str:
    return f"{type(view).__name__}({list(view)})"


@implements((KEYS, "__contains__"), takes_unions=True)
def _has_key(view: Any, key: Any) -> bool:
    return key in parts_of(view)[0]


@implements((ITEMS, "__contains__"), takes_unions=True)
def _has_pair(view: Any, pair: Any) -> bool:
    return pair in list(view)


def _as_sets(operation: Any, view: Any, other: Any) -> Any:
    if operation is operator.eq and not isinstance(other, (set, KEYS, ITEMS)):
        return False
    return operation(set(view), set(other))


for _name in ("eq", "le", "ge", "and", "or", "sub", "xor"):
    _method = partial(_as_sets, getattr(operator, f"__{_name}__"))
    implements((KEYS, f"__{_name}__"), (ITEMS, f"__{_name}__"))(_method)


@implements((dict, "table"))
def _table(pairs: Any, more: Any = ()) -> Any:
    table = made_of(Table, *_new_parts())
    for part in (pairs, more):
        for key, value in part:
            table[key] = value
    return table


@stands_for(collections.defaultdict)
class DefaultTable(Table):
    """Its fifth part is a tuple of the function that makes a value."""

    def __missing__(self, key: Any) -> Any:
        value = parts_of(self)[4][0]()
        self[key] = value
        return value

    def __repr__(self) -> str:
        return f"defaultdict({parts_of(self)[4][0]!r}, {dict_text(self)})"

    def copy(self) -> Any:
        return refuse("a `defaultdict` cannot be copied in compiled code", "write `dict(...)`")


@implements(collections.defaultdict)
def _default_table(default_factory: Any, source: Any = (), /) -> Any:
    table = made_of(DefaultTable, *_new_parts(), (default_factory,))
    table.update(source)
    return table


@stands_for(collections.Counter)
class Counts(Table):
    def __missing__(self, key: Any) -> int:
        return 0

    def update(self, items: Any = (), /) -> None:
        for key, count in items.items() if isinstance(items, dict) else [(item, 1) for item in items]:
            self[key] += count

    def subtract(self, items: Any = (), /) -> None:
        for key, count in items.items() if isinstance(items, dict) else [(item, 1) for item in items]:
            self[key] -= count

    def total(self) -> Any:
        return sum(self.values())

    def __delitem__(self, key: Any) -> None:
        self.pop(key, None)

    def __repr__(self) -> str:
        return f"Counter({dict_text(dict(self.most_common()))})" if self else "Counter()"

    def __eq__(self, other: Any) -> Any:
        if not isinstance(other, collections.Counter):
            return dicts_equal(self, other)
        return all(self[key] == other[key] for counts in (self, other) for key in counts)

    def __add__(self, other: Any) -> Any:
        return _combined(operator.add, self, other)

    def __sub__(self, other: Any) -> Any:
        return _combined(operator.sub, self, other)

    def __or__(self, other: Any) -> Any:
        return _combined(max, self, other)

    def __and__(self, other: Any) -> Any:
        return _combined(min, self, other)

    def __iadd__(self, other: Any) -> Any:
        return refuse(
            "a `Counter` cannot be changed by an operator", "call `update` or `subtract`, or write `a = a + b`"
        )

    __isub__ = __ior__ = __iand__ = __iadd__

    def most_common(self, n: Any = None) -> list[Any]:
        return sorted(self.items(), key=_second, reverse=True)[: None if n is None else max(n, 0)]

    def copy(self) -> Any:
        return collections.Counter(self)


def _combined(operation: Any, ours: Any, theirs: Any) -> Any:
    if not isinstance(theirs, collections.Counter):
        return NotImplemented
    counts = collections.Counter()
    for key in [*ours, *[each for each in theirs if each not in ours]]:
        if (count := operation(ours[key], theirs[key])) > 0:
            counts[key] = count
    return counts


def _second(pair: Any) -> Any:
    return pair[1]


@implements(collections.Counter)
def _counter(items: Any = (), /) -> Any:
    counts = made_of(Counts, *_new_parts())
    counts.update(items)
    return counts


@stands_for(set)
class Set(_Keyed, _SET):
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

    def pop(self) -> Any:
        return refuse("which item `pop` takes from a set is Python's own choice", "take `min(...)` and remove that")

    def __repr__(self) -> str:
        return self.in_order()

    def update(self, *others: Any) -> None:
        for other in others:
            for item in in_any_order(other):
                self.add(item)

    def difference_update(self, *others: Any) -> None:
        for other in others:
            for item in in_any_order(other):
                self.discard(item)

    def copy(self) -> Any:
        return set(self)

    def union(self, *others: Any) -> Any:
        made = set(self)
        made.update(*others)
        return made

    def intersection(self, *others: Any) -> Any:
        kept = self
        for other in others:
            wanted = _as_set(other)
            kept = {item for item in in_any_order(kept) if item in wanted}
        return kept if others else set(self)

    def difference(self, *others: Any) -> Any:
        made = set(self)
        made.difference_update(*others)
        return made

    def symmetric_difference(self, other: Any, /) -> Any:
        theirs = _as_set(other)
        return self.difference(theirs).union(theirs.difference(self))

    def issubset(self, other: Any, /) -> bool:
        wanted = _as_set(other)
        return all(item in wanted for item in self.members())

    def issuperset(self, other: Any, /) -> bool:
        return all(item in self for item in in_any_order(other))

    def isdisjoint(self, other: Any, /) -> bool:
        return not any(item in self for item in in_any_order(other))

    def __or__(self, other: Any) -> Any:
        return self.union(other) if _is_set(other) else NotImplemented

    def __and__(self, other: Any) -> Any:
        return self.intersection(other) if _is_set(other) else NotImplemented

    def __sub__(self, other: Any) -> Any:
        return self.difference(other) if _is_set(other) else NotImplemented

    def __xor__(self, other: Any) -> Any:
        return self.symmetric_difference(other) if _is_set(other) else NotImplemented

    def __le__(self, other: Any) -> bool:
        return self.issubset(other) if _is_set(other) else NotImplemented

    def __ge__(self, other: Any) -> bool:
        return self.issuperset(other) if _is_set(other) else NotImplemented

    def __lt__(self, other: Any) -> bool:
        return self <= other and len(self) < len(other)

    def __gt__(self, other: Any) -> bool:
        return self >= other and len(self) > len(other)

    def __eq__(self, other: Any) -> bool:
        return _is_set(other) and len(self) == len(other) and self <= other

    def __ior__(self, other: Any) -> Any:
        self.update(_operand(other))
        return self

    def __isub__(self, other: Any) -> Any:
        self.difference_update(_operand(other))
        return self

    def __iand__(self, other: Any) -> Any:
        self.difference_update(self - other)
        return self

    def __ixor__(self, other: Any) -> Any:
        shared = self & other
        self.update(other)
        self.difference_update(shared)
        return self


def _is_set(value: Any) -> bool:
    return isinstance(value, (set, KEYS, ITEMS))


def _operand(value: Any) -> Any:
    if not _is_set(value):
        raise TypeError(f"unsupported operand types: 'set' and '{type(value).__name__}'")
    return value


def _as_set(items: Any) -> Any:
    return items if isinstance(items, set) else set(items)


def in_any_order(items: Any) -> Any:
    return _live(items, 0) if isinstance(items, set) else items


@implements(set)
def _new_set(items: Any = (), /) -> Any:
    made = made_of(Set, *_new_parts())
    made.update(items)
    return made


class _Cached:
    """A local function, and a table of its results."""

    def __call__(self, *args: Any) -> Any:
        function, results = parts_of(self)
        # Python keeps a lone int apart from a float or a bool that equals it.
        key = (type(args[0]) is int, *args) if len(args) == 1 else args
        if (entry := _entry_of(results, key)) != _FREE:
            return item_at(parts_of(results)[1], entry)
        results[key] = result = function(*args)
        return result


@implements(functools.cache)
def _cache(function: Any, /) -> Any:
    return made_of(_Cached, function, {})


@implements(functools.lru_cache)
def _recent_cache(maxsize: Any = 128) -> Any:
    if maxsize is not None:
        refuse("a cache that forgets is not supported", "write `@functools.cache`")
    return functools.cache
