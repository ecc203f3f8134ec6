"""Python's own syntax: its parser, for text that is never run, and its way to write plain values."""

from __future__ import annotations

import ast
import json
import math
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from ...base.errors import known_as
from ...ir.limits import recursion_in_c

_FILE_NAME = "<TVMScript>"
_QUIET = ("ignore", None, Warning, re.compile(f"{_FILE_NAME}$"), 0)  # a filter for that file alone


def python_module(text: str) -> ast.Module:
    return known_as(ast.Module, _parsed(text, "exec"))


def python_expression(text: str) -> ast.expr:
    return known_as(ast.Expression, _parsed(text.strip(), "eval")).body


def _parsed(text: str, mode: str) -> ast.AST:
    """Python warns of odd escapes. `catch_warnings` would silence other threads too, and undo their filters."""
    filters = known_as(list, warnings.filters)
    filters.insert(0, _QUIET)
    try:
        with recursion_in_c():
            return ast.parse(text, _FILE_NAME, mode)
    finally:
        with suppress(ValueError):  # the filters were reset meanwhile
            filters.remove(_QUIET)


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines]


def literal_text(value: Any, float_word: str = "float") -> str:
    """`float_word` is the function that makes an infinity or a NaN of its name."""
    if isinstance(value, Mapping):
        pairs = [f"{literal_text(key)}: {literal_text(value[key], float_word)}" for key in sorted(value)]
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join([literal_text(item, float_word) for item in value])}]"
    if isinstance(value, str):
        return json.dumps(value) if value.isascii() else ascii(value)
    return f'{float_word}("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)
