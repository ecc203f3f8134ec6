"""The tables of operators by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..ir.operator import Operator

RELAY_OPERATORS: dict[str, type[Operator]] = {}
RELAX_OPERATORS: dict[str, type[Operator]] = {}

_Declared = TypeVar("_Declared", bound=type[Operator])


def operator(*, relay: str = "", relax: str = "") -> Callable[[_Declared], _Declared]:
    """Declare a subclass of `Operator` under its names in Relay and in Relax."""

    def register(declared: _Declared) -> _Declared:
        for table, name in ((RELAY_OPERATORS, relay), (RELAX_OPERATORS, relax)):
            if name and table.setdefault(name, declared) is not declared:
                raise ValueError(f"two operators are called {name}")
        declared.name, declared.relax_name = relay or relax, relax
        return declared

    return register
