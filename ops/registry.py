"""The tables of operators by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..ir.operator import Operator
from .signatures import Signature

RELAY_OPERATORS: dict[str, type[Operator]] = {}
RELAX_OPERATORS: dict[str, type[Operator]] = {}
RELAX_SIGNATURES: dict[str, Signature] = {}

_Declared = TypeVar("_Declared", bound=type[Operator])


def operator(*, relay: str = "", relax: str = "") -> Callable[[_Declared], _Declared]:
    """Declare a subclass of `Operator` under its name in Relay and its `Signature` in Relax."""

    def register(declared: _Declared) -> _Declared:
        signature = Signature(relax, declared)
        for table, name in ((RELAY_OPERATORS, relay), (RELAX_OPERATORS, signature.name)):
            if name and table.setdefault(name, declared) is not declared:
                raise ValueError(f"two operators are called {name}")
        if relax:
            RELAX_SIGNATURES[signature.name] = signature
        declared.name, declared.relax_name = relay or signature.name, signature.name
        return declared

    return register
