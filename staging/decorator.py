"""The decorator. The reader of Python is loaded when it is first used, to keep start-up short."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .jitted import Jitted


def jit(function: Callable[..., Any]) -> Jitted:
    """Compile a plain Python function when it is called. It gives what it would give undecorated, or is refused."""
    from .jitted import Jitted

    if not isinstance(function, FunctionType | Jitted):
        raise TypeError(f"jit takes a function that is written in Python, not a {type(function).__name__}")
    return function if isinstance(function, Jitted) else Jitted(function)
