"""Unique names from hints."""

from __future__ import annotations

from collections.abc import Iterable


class NameSupply:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._last_suffix = dict.fromkeys(taken, 0)

    def fresh(self, hint: str) -> str:
        """`hint` if it is free, else `hint` with the next free number."""
        name = hint
        while name in self._last_suffix:
            self._last_suffix[hint] += 1
            name = f"{hint}_{self._last_suffix[hint]}"
        self._last_suffix[name] = 0
        return name
