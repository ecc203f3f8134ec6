"""Check attribute values against the annotations that declare them.

An annotation is `int`, `float`, `bool`, `str`, `DType`, a `Literal`, a `tuple[..., ...]` of these, or a union.
"""

from __future__ import annotations

import types
import typing
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, TypeAlias

from ..base.errors import FaultKind, nearest
from ..ir.dtypes import DTYPES, advice_on, is_available
from ..ir.loop_builder import OperatorError
from ..ir.operator import REQUIRED, Operator

DType: TypeAlias = Annotated[str, "dtype"]
Ints: TypeAlias = tuple[int, ...]
# An integer that TVM holds as an object (`Integer`, `IndexExpr`). Its JSON gives a node's position, not the number.
BoxedInt: TypeAlias = Annotated[int, "boxed"]

_NO_FIT: Any = object()
_NO_DTYPE = ("", "void")


@cache
def annotations_of(declared: type[Operator]) -> dict[str, Any]:
    hints = typing.get_type_hints(declared, include_extras=True)
    return {name: hints[name] for name in declared.defaults}


def instantiate(declared: type[Operator], given: Mapping[str, Any]) -> Operator:
    """The operator with the given attributes, which are Python numbers, strings, lists and None."""
    attributes = {}
    for name, value in given.items():
        if name not in declared.defaults:
            raise OperatorError(f"there is no attribute `{name}`; {_known_attributes(declared, name)}")
        annotation = annotations_of(declared)[name]
        attributes[name] = _converted(value, annotation)
        if attributes[name] is _NO_FIT:
            advice = f"; {advice_on(value)}" if value in DTYPES and not is_available(value) else ""
            fault = OperatorError(f"the attribute `{name}` must be {describe(annotation)}, not {value!r}{advice}")
            raise fault.of_kind(kind_of_misfit(value, annotation))
    for name, default in declared.defaults.items():
        if default is REQUIRED and name not in attributes:
            raise OperatorError(f"the attribute `{name}` is missing")
    return declared(**attributes)


def _known_attributes(declared: type[Operator], misspelt: str) -> str:
    return nearest(misspelt, declared.defaults) or f"it has {', '.join(declared.defaults) or 'none'}"


def alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def fits(value: Any, annotation: Any) -> bool:
    return _converted(value, annotation) is not _NO_FIT


def kind_of_misfit(value: Any, annotation: Any) -> FaultKind:
    """A word that is none of the choices is a wrong value, and no wrong type."""
    has_choices = any(typing.get_origin(each) is Literal or each == DType for each in alternatives(annotation))
    return ValueError if has_choices and isinstance(value, str) else TypeError


def _converted(value: Any, annotation: Any) -> Any:
    results = (_converted_to(value, alternative) for alternative in alternatives(annotation))
    return next((fit for fit in results if fit is not _NO_FIT), _NO_FIT)


def _converted_to(value: Any, annotation: Any) -> Any:
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is tuple:
        items = [_converted(item, args[0]) for item in value] if isinstance(value, list | tuple) else [_NO_FIT]
        return _NO_FIT if _NO_FIT in items else tuple(items)
    if origin is Literal or annotation == DType:
        return value if (value in args if origin is Literal else value in DTYPES and is_available(value)) else _NO_FIT
    if annotation is type(None):
        return None if value is None or value in _NO_DTYPE else _NO_FIT
    if annotation is bool:
        return bool(value) if value in (0, 1) else _NO_FIT
    if annotation in (int, BoxedInt):
        return int(value) if isinstance(value, int) and -(2**63) <= value < 2**63 else _NO_FIT
    if annotation is float:
        return (
            float(value) if isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**1023) else _NO_FIT
        )
    return value if isinstance(value, annotation) else _NO_FIT


def describe(annotation: Any) -> str:
    """The values that an annotation admits, in words."""
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if len(options := alternatives(annotation)) > 1:
        return " or ".join(describe(option) for option in options)
    if origin is tuple:
        return f"a list (each item {describe(args[0])})"
    if origin is Literal:
        return " or ".join(f'"{arg}"' if isinstance(arg, str) else str(arg) for arg in args)
    words = {DType: "a dtype", BoxedInt: "an integer", int: "an integer", float: "a number", str: "a string"}
    return words.get(annotation, "True or False" if annotation is bool else "None")
