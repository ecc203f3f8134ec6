"""A bounded table of things that are dear to make, such as compiled code."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

from .forks import new_lock

_T = TypeVar("_T")


class Recent(Generic[_T]):
    """Keeps the values that were used last. Threads make each once, and only those that must make one wait."""

    def __init__(self, capacity: int) -> None:
        self.kept: OrderedDict[Hashable, _T] = OrderedDict()
        self._capacity, self._making = capacity, new_lock()

    def get(self, key: Hashable, make: Callable[[], _T]) -> _T:
        with suppress(KeyError):
            self.kept.move_to_end(key)
            return self.kept[key]
        with self._making:
            if key not in self.kept:
                self.kept[key] = make()
            value = self.kept[key]
            if len(self.kept) > self._capacity:
                self.kept.popitem(last=False)
            return value
