"""The functions and methods of Python and NumPy that compiled code may call.

A *converter* (`functions/`) runs while the program is read. It is given values, and writes the code for the call. A
*library function* (`library/`) is written in the Python that the reader takes, and is read in the place of each call.
The signature of either declares the arguments that it supports. A method is named by its class and its name.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple, TypeVar

from ...base.discovery import import_all

_F = TypeVar("_F", bound=Callable[..., Any])
ABSENT: Any = object()  # the default of a parameter that may be given None


class Entry(NamedTuple):
    function: Any
    is_converter: bool
    takes_unions: bool = False  # or else it is applied to each member
    is_attribute: bool = False


_ENTRIES: dict[Hashable, Entry] = {}
_PUBLIC_CLASSES: dict[type, type] = {}


def _declaring(is_converter: bool) -> Any:
    def declare(*names: Hashable, **options: bool) -> Callable[[_F], _F]:
        def register(function: _F) -> _F:
            _ENTRIES.update(dict.fromkeys((*names, function), Entry(function, is_converter, **options)))
            return function

        return register

    return declare


converts, implements = _declaring(is_converter=True), _declaring(is_converter=False)


@cache
def entries() -> dict[Hashable, Entry]:
    for folder in ("functions", "library"):
        import_all(f"{__package__}.{folder}")
    return _ENTRIES


def function_for(owner: Any, name: str) -> Any:
    """For the code that the converters and the library themselves are built on, and so cannot import them."""
    return entries()[owner, name].function


def is_library(definition: Any) -> bool:
    return (getattr(definition, "__module__", None) or "").startswith(f"{__package__}.library.")


def outlined(function: _F) -> _F:
    """For a library function that is compiled as one of its own, since it is large or may lead back to itself."""
    vars(function)["is_outlined"] = True
    return function


def stands_for(public: type) -> Callable[[_F], _F]:
    """For a class of the library."""

    def declare(own: Any) -> Any:
        _PUBLIC_CLASSES[own] = public
        return own

    return declare


def public_class(python_class: type) -> type:
    return _PUBLIC_CLASSES.get(python_class, python_class)
