"""The tables of operators by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..ir.operator import Operator
from .signatures import Signature

RELAY_OPERATORS: dict[str, type[Operator]] = {}
RELAX_OPERATORS: dict[str, type[Operator]] = {}
RELAY_SIGNATURES: dict[str, Signature] = {}
RELAX_SIGNATURES: dict[str, Signature] = {}

_Declared = TypeVar("_Declared", bound=type[Operator])


def operator(*, relay: str = "", relax: str = "") -> Callable[[_Declared], _Declared]:
    """Declare a subclass of `Operator` under its `Signature` in each language.

    A bare name in Relay has no Python function, or else one that `relay_functions.py` writes out.
    """

    def register(declared: _Declared) -> _Declared:
        in_relay, in_relax = Signature(relay, declared), Signature(relax, declared)
        for table, name in ((RELAY_OPERATORS, in_relay.name), (RELAX_OPERATORS, in_relax.name)):
            if name and table.setdefault(name, declared) is not declared:
                raise ValueError(f"two operators are called {name}")
        if relay != in_relay.name:
            RELAY_SIGNATURES[in_relay.name] = in_relay
        if relax:
            RELAX_SIGNATURES[in_relax.name] = in_relax
        declared.name, declared.relax_name = in_relay.name or in_relax.name, in_relax.name
        return declared

    return register
