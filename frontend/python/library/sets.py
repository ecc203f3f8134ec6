"""Sets."""

from __future__ import annotations

from typing import Any

from ..functions.builtin import made_of, refuse
from ..iteration import ITEMS, KEYS
from ..table import implements, stands_for
from .hashing import (
    FREE,
    Keyed,
    entry_of,
    fail_to_find,
    live_entries,
    new_parts,
    remove_entry,
    set_entry,
)

_SET: Any = set  # as a base whose methods need not keep the signatures of Python's own


@stands_for(set)
class Set(Keyed, _SET):
    def members(self) -> list[Any]:
        """In an order that nothing may depend on."""
        return live_entries(self, 0)

    def in_order(self) -> Any:
        return refuse("the order of a set is Python's own", "loop over `sorted(...)` of it")

    def add(self, item: Any, /) -> None:
        set_entry(self, item, None)

    def discard(self, item: Any, /) -> None:
        if (entry := entry_of(self, item)) != FREE:
            remove_entry(self, entry)

    def remove(self, item: Any, /) -> None:
        if item not in self:
            fail_to_find(item)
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
    return live_entries(items, 0) if isinstance(items, set) else items


@implements(set)
def _new_set(items: Any = (), /) -> Any:
    made = made_of(Set, *new_parts())
    made.update(items)
    return made
