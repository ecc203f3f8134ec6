"""The table of ONNX's operators. A converter is a function whose signature declares all that it supports.

Its first parameter is the `Node`, and the other positional ones are the inputs, with `= None` for an optional one.
An input that older opsets give as an attribute has that attribute's name, and arrives as a constant. Keyword-only
parameters are attributes, with the defaults of the node's opset where that has any. A node that sets another
attribute is refused. `**others: Unpack[Table]` declares the keys of a `TypedDict` as attributes. The result is a value,
or a list of at least as many as the node names.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from ...base.discovery import import_all
from . import operators

_F = TypeVar("_F", bound=Callable[..., Any])
_CONVERTERS: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class Node:
    op_type: str
    opset: int
    outputs: tuple[str, ...]  # empty where the model does not ask for one

    def wants(self, index: int) -> bool:
        return index < len(self.outputs) and bool(self.outputs[index])


def converts(*op_types: str) -> Callable[[_F], _F]:
    def register(converter: _F) -> _F:
        _CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register


@cache
def converters() -> dict[str, Callable[..., Any]]:
    import_all(operators.__name__)
    return _CONVERTERS
