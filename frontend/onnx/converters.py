"""The table of ONNX's operators. A converter is a function whose signature declares all that it supports.

Its first parameter is the `Node`, and the other positional ones are the inputs, with `| None` for an optional one.
An input that older opsets give as an attribute has that attribute's name, and arrives as a constant. Keyword-only
parameters are attributes, with the defaults of the node's opset where that has any. A node that sets another
attribute is refused. `**others: Unpack[Table]` declares the keys of a `TypedDict` as attributes. The result is a value,
or a list of at least as many as the node names.

An operator of another domain has that before its name: `@converts("com.microsoft.BiasGelu")`. ONNX knows nothing of it,
so its attributes have the types and the defaults of the signature, and one without a default is required.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, get_args, get_type_hints

from ...base.discovery import import_all
from ..writing.tensors import Tensor
from . import operators

_F = TypeVar("_F", bound=Callable[..., Any])
_CONVERTERS: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class Node:
    op_type: str  # without its domain
    opset: int  # of ONNX's own domain
    outputs: tuple[str, ...]  # empty where the model does not ask for one
    path: tuple[str, ...]  # the outputs of the nodes whose graphs or functions it is in
    seed_of_call: Callable[[], Tensor]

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


@cache
def parameters_of(converter: Callable[..., Any]) -> list[inspect.Parameter]:
    """Its inputs and attributes."""
    _, *own = inspect.signature(converter).parameters.values()
    if own and own[-1].kind is inspect.Parameter.VAR_KEYWORD:
        (table,) = get_args(get_type_hints(converter)[own.pop().name])
        own += [_attribute(name, annotation, table) for name, annotation in table.__annotations__.items()]
    return own


def _attribute(name: str, annotation: Any, table: Any) -> inspect.Parameter:
    default = inspect.Parameter.empty if name in table.__required_keys__ else None
    text = getattr(annotation, "__forward_arg__", annotation)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=text)
