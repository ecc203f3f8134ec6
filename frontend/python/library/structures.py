"""What follows the structure of a value: comparing it, writing it as text, and copying it."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..functions.builtin import refuse
from ..functions.objects import are_alike, field_names, fields_with, holds_fields, with_fields
from ..functions.sequences import is_fixed, plain_tuple
from ..table import implements, outlined

_ORDERS = {"__lt__": operator.lt, "__le__": operator.le, "__gt__": operator.gt, "__ge__": operator.ge}

# Equality


@implements((dataclasses.dataclass, "__eq__"), takes_unions=True)
@outlined
def _records_equal(a: Any, b: Any) -> bool:
    return are_alike(a, b, _have_equal_fields)


def _have_equal_fields(a: Any, b: Any) -> bool:
    return a is None or _items_equal(fields_with(a, "compare"), fields_with(b, "compare"))


@implements((list, "__eq__"), (tuple, "__eq__"))
def _sequences_equal(a: Any, b: Any) -> Any:
    if not isinstance(b, list if isinstance(a, list) else tuple):
        return NotImplemented
    return _items_equal(plain_tuple(a), plain_tuple(b)) if _is_flat(a, b) else _nested_equal(plain_tuple(a), b)


def _is_flat(a: Any, b: Any) -> bool:
    """Then comparing them cannot lead back here for ever."""
    return is_fixed(a) and is_fixed(b) and not holds_fields(b)


@outlined
def _nested_equal(a: Any, b: Any) -> bool:
    return _items_equal(a, plain_tuple(b))


def _items_equal(a: Any, b: Any) -> bool:
    if len(a) != len(b):
        return False
    for ours, theirs in zip(a, b):  # noqa: B905, SIM110
        if not ours == theirs:  # noqa: SIM201
            return False
    return True


@implements((dict, "__eq__"))
def dicts_equal(a: Any, b: Any) -> Any:
    return _entries_equal(a, b) if isinstance(b, dict) else NotImplemented


@outlined
def _entries_equal(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(key in b and value == b[key] for key, value in a.items())


# Order


def _sequences_ordered(compare: Any, a: Any, b: Any) -> Any:
    if not isinstance(b, list if isinstance(a, list) else tuple):
        return NotImplemented
    return (_items_ordered if _is_flat(a, b) else _nested_ordered)(compare, plain_tuple(a), b)


@outlined
def _nested_ordered(compare: Any, a: Any, b: Any) -> Any:
    return _items_ordered(compare, a, b)


def _items_ordered(compare: Any, a: Any, b: Any) -> Any:
    for ours, theirs in zip(a, b):  # noqa: B905
        if not ours == theirs:  # noqa: SIM201
            return compare(ours, theirs)
    return compare(len(a), len(b))


def _records_ordered(compare: Any, a: Any, b: Any) -> Any:
    if type(a) is not type(b):
        return NotImplemented
    return _nested_ordered(compare, fields_with(a, "compare"), fields_with(b, "compare"))


for _name, _compare in _ORDERS.items():
    implements((list, _name), (tuple, _name))(partial(_sequences_ordered, _compare))
    implements((dataclasses.dataclass, _name))(partial(_records_ordered, _compare))


# Text


@implements((dataclasses.dataclass, "__repr__"))
@outlined
def _record_text(record: Any) -> str:
    text = ""
    for name, value in zip(field_names(record, "repr"), fields_with(record, "repr")):  # noqa: B905
        text += f", {name}={value!r}"
    return f"{type(record).__name__ if isinstance(record, tuple) else type(record).__qualname__}({text[2:]})"


@implements((list, "__repr__"), (tuple, "__repr__"))
@outlined
def _sequence_text(items: Any) -> str:
    text = ""
    for item in items:
        text += f", {item!r}"
    return f"[{text[2:]}]" if isinstance(items, list) else f"({text[2:]}{',' if len(items) == 1 else ''})"


@implements((dict, "__repr__"))
@outlined
def dict_text(table: Any) -> str:
    text = ""
    for key, value in table.items():
        text += f", {key!r}: {value!r}"
    return "{" + text[2:] + "}"


# Copies


def _cannot_change(value: Any) -> bool:
    return (
        value is None
        or isinstance(value, (int, float, str, np.generic))
        or (callable(value) and not holds_fields(value))
    )


@implements(copy.copy)
def _copy(x: Any) -> Any:
    if _cannot_change(x) or isinstance(x, tuple):
        return x
    if isinstance(x, Iterator):
        return refuse("an iterator cannot be copied in compiled code", "keep `list(...)` of it")
    if hasattr(x, "__copy__") and holds_fields(x):
        return x.__copy__()
    return with_fields(x, _same) if holds_fields(x) else x.copy()


def _same(value: Any) -> Any:
    return value


@implements(copy.deepcopy)
def _deep_copy(x: Any) -> Any:
    return refuse(
        "`copy.deepcopy` is not supported, since it keeps shared parts shared",
        "copy each part, as in `[row[:] for row in grid]`",
    )


@implements((dataclasses.dataclass, "_asdict"))
def _as_dict(record: Any) -> Any:
    return dict(zip(field_names(record), fields_with(record)))  # noqa: B905


@implements((dict, "pairs"))
def _pairs(table: Any) -> Any:
    return table.items()


@implements((dict, "update"))
def update(table: Any, source: Any = (), /, **named: Any) -> None:
    for key, value in source.items() if isinstance(source, dict) else source:
        table[key] = value
    for key, value in named.items():
        table[key] = value


@implements((range, "__eq__"))
def _ranges_equal(a: Any, b: Any) -> bool:
    return isinstance(b, range) and len(a) == len(b) and all(a[at] == b[at] for at in range(min(len(a), 2)))


@implements((range, "__repr__"))
def _range_text(whole: range) -> str:
    return f"range({whole.start}, {whole.stop}{'' if whole.step == 1 else f', {whole.step}'})"
