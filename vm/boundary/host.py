"""The functions in Python that a program can call by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...adt.value import nested_text
from ...base.errors import ExecutionError, nearest, printable
from ...ir.expr import ASSERT, FILL, PRINT
from .builtins import BUILTINS
from .kv_cache import KV_CACHE_FUNCTIONS


class FailedAssertionError(ExecutionError, AssertionError):
    """Scripts that were written for TVM catch the latter."""


def host_function(name: str) -> Callable[..., Any]:
    if name not in HOST_FUNCTIONS:
        raise ExecutionError(f"no function of Python is registered as `{name}`", help=nearest(name, HOST_FUNCTIONS))
    return HOST_FUNCTIONS[name]


def _formatted(format: str, values: tuple[Any, ...], separator: str) -> str:
    texts = [nested_text(value, str, lambda data: ("", "")) for value in values]
    return format.format(*texts) if format else separator.join(texts)


def _print(format: str, *values: Any) -> tuple[()]:
    lines = _formatted(format, values, " ").split("\n")
    print(*["\t".join(map(printable, line.split("\t"))) for line in lines], sep="\n")
    return ()


def _assert(format: str, condition: Any, *values: Any) -> tuple[()]:
    if not condition:
        raise FailedAssertionError(_formatted(format, values, ", ") or "Assertion Failed")
    return ()


def _fill(name: str, args: tuple[Any, ...], *shapes_and_dtypes: Any) -> Any:
    count = len(shapes_and_dtypes) // 2
    shapes, dtypes = shapes_and_dtypes[:count], shapes_and_dtypes[count:]
    try:
        results = tuple(np.zeros(shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True))
    except ValueError:
        raise ExecutionError(f"the results of `{name}` cannot have the shapes {[list(s) for s in shapes]}") from None
    host_function(name)(*args, *results)
    return results[0] if len(results) == 1 else results


HOST_FUNCTIONS: dict[str, Callable[..., Any]] = {
    PRINT: _print,
    ASSERT: _assert,
    FILL: _fill,
    **BUILTINS,
    **KV_CACHE_FUNCTIONS,
}
