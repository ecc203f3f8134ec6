"""The tables of operators by name."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TypeVar

from ..base.discovery import import_all, modules_in
from ..ir.operator import Operator
from .signatures import Signature

_T = TypeVar("_T")
_PACKAGE = __name__.rpartition(".")[0]
_BORROWED = re.compile(r"^rela[xy]\.")
_DECLARED = re.compile(rb'rela[xy]=f?"([\w.]+)')


class _Table(Mapping[str, _T]):
    """Loads families of operators only until it has the name that is asked for, which keeps start-up short.

    An operator of only the other language is found too, under that language's prefix, but it is not listed.
    """

    def __init__(self) -> None:
        self.loaded: dict[str, _T] = {}

    def __getitem__(self, name: str) -> _T:
        if name not in self.loaded and name[:1].islower():  # a constructor, which the parser asks about, seldom is
            for family in _families(_BORROWED.sub("", name)):
                importlib.import_module(family)
                if name in self.loaded:
                    break
        return self.loaded[name]

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.with_borrowed() if not _BORROWED.match(name))

    def with_borrowed(self) -> list[str]:
        import_all(_PACKAGE)
        return list(self.loaded)

    def __len__(self) -> int:
        return len(list(iter(self)))


def _families(name: str) -> Iterator[str]:
    """First those of arithmetic and comparisons, since a small program needs no others."""
    yield from _families_in(f"{_PACKAGE}.pointwise")
    yield from (family for family, names in _declared_names().items() if name in names)
    yield from _families_in(_PACKAGE)


@cache
def _families_in(package: str) -> list[str]:
    return list(modules_in(package))


@cache
def _declared_names() -> dict[str, set[str]]:
    """Those that each family's source spells out. To read them all is quicker than to import a few."""
    return {
        f"{_PACKAGE}.{file.parent.name}.{file.stem}": set(map(bytes.decode, _DECLARED.findall(file.read_bytes())))
        for file in sorted(Path(__file__).parent.glob("*/*.py"))
    }


RELAY_OPERATORS: _Table[type[Operator]] = _Table()
RELAX_OPERATORS: _Table[type[Operator]] = _Table()
RELAY_SIGNATURES: _Table[Signature] = _Table()
RELAX_SIGNATURES: _Table[Signature] = _Table()

_Declared = TypeVar("_Declared", bound=type[Operator])


def operator(*, relay: str = "", relax: str = "") -> Callable[[_Declared], _Declared]:
    """Declare a subclass of `Operator` under its `Signature` in each language.

    A bare name in Relay has no Python function, or else one that `relay_functions.py` writes out. A language that
    lacks the operator borrows it: Relay writes `relax.nn.gelu(%x)`, and Relax `R.relay.nn.lrn(x)`.
    """

    def register(declared: _Declared) -> _Declared:
        in_relay = Signature(relay or f"relax.{relax.partition('(')[0]}", declared)
        in_relax = Signature(relax or f"relay.{in_relay.name}", declared)
        for table, name in ((RELAY_OPERATORS, in_relay.name), (RELAX_OPERATORS, in_relax.name)):
            if table.loaded.setdefault(name, declared) is not declared:
                raise ValueError(f"two operators are called {name}")
        if "(" in relay:
            RELAY_SIGNATURES.loaded[in_relay.name] = in_relay
        RELAX_SIGNATURES.loaded[in_relax.name] = in_relax
        declared.relay_name, declared.relax_name = in_relay.name, in_relax.name
        declared.name = in_relay.name if relay else in_relax.name
        return declared

    return register
