"""The table of operators by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..ir.operator import Operator

RELAY_OPERATORS: dict[str, type[Operator]] = {}

_Declared = TypeVar("_Declared", bound=type[Operator])


def operator(*, relay: str) -> Callable[[_Declared], _Declared]:
    """Declare a subclass of `Operator` under its name in Relay."""

    def register(declared: _Declared) -> _Declared:
        if RELAY_OPERATORS.setdefault(relay, declared) is not declared:
            raise ValueError(f"two operators are called {relay}")
        declared.name = relay
        return declared

    return register
