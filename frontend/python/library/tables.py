"""Dicts whose keys only the run gives, and `functools.cache`, which is one."""

from __future__ import annotations

import collections
import functools
import operator
from functools import partial
from typing import Any

from ..functions.builtin import at_run_time, made_of, parts_of, refuse
from ..functions.sequences import may_have_changed
from ..iteration import ITEMS, KEYS, VALUES, item_at
from ..table import ABSENT, implements, stands_for
from .hashing import (
    FREE,
    GONE,
    Keyed,
    entry_of,
    fail_to_find,
    new_parts,
    rebuild,
    remove_entry,
    set_entry,
)
from .structures import dict_text, dicts_equal, update

_DICT: Any = dict  # as a base whose methods need not keep the signatures of Python's own


@stands_for(dict)
class Table(Keyed, _DICT):
    __eq__: Any = dicts_equal
    __repr__: Any = dict_text
    update: Any = update

    def __getitem__(self, key: Any) -> Any:
        entry = entry_of(self, key)
        return self.__missing__(key) if entry == FREE else item_at(parts_of(self)[1], entry)

    def __missing__(self, key: Any) -> Any:
        return fail_to_find(at_run_time(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        set_entry(self, key, value)

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def __or__(self, other: Any) -> Any:
        if not isinstance(other, dict):
            return NotImplemented
        merged = self.copy()
        merged.update(other)
        return merged

    def get(self, key: Any, default: Any = None, /) -> Any:
        entry = entry_of(self, key)
        return default if entry == FREE else item_at(parts_of(self)[1], entry)

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: Any, default: Any = ABSENT, /) -> Any:
        if (entry := entry_of(self, key)) == FREE:
            return fail_to_find(key) if default is ABSENT else default
        remove_entry(self, entry)
        return item_at(parts_of(self)[1], entry)

    def popitem(self) -> Any:
        keys, values, hashes = parts_of(self)[:3]
        if not self:
            raise KeyError("popitem(): dictionary is empty")
        entry = len(keys) - 1
        while hashes[entry] == GONE:
            entry -= 1
        remove_entry(self, entry)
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
        rebuild(*parts_of(table)[:4])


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
    table = made_of(Table, *new_parts())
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
    table = made_of(DefaultTable, *new_parts(), (default_factory,))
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
    counts = made_of(Counts, *new_parts())
    counts.update(items)
    return counts


class _Cached:
    """A local function, and a table of its results."""

    def __call__(self, *args: Any) -> Any:
        function, results = parts_of(self)
        # Python keeps a lone int apart from a float or a bool that equals it.
        key = (type(args[0]) is int, *args) if len(args) == 1 else args
        if (entry := entry_of(results, key)) != FREE:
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
