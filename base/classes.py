"""Dataclasses whose methods are compiled on first use. Python's own would take a fifth of a short run to declare."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, fields
from functools import partial
from reprlib import recursive_repr
from typing import TYPE_CHECKING, Any

_Method = Callable[..., Any]


class _OnFirstUse:
    """Stands in a class for a method, and puts that in its own place."""

    def __init__(self, home: type, write: Callable[[Any], _Method]) -> None:
        self._home, self._write = home, write

    def __get__(self, instance: Any, owner: type | None = None) -> _Method:
        method = self._write(self._home)
        setattr(self._home, method.__name__, method)
        return method.__get__(instance, owner)


def _compiled(home: type, name: str, params: list[str], lines: list[str], names: dict[str, Any]) -> _Method:
    exec(f"def {name}({', '.join(['self', *params])}):\n {'; '.join(lines) or 'pass'}", names)
    names[name].__qualname__ = f"{home.__qualname__}.{name}"
    return names[name]


def _initialiser(home: Any, is_frozen: bool) -> _Method:
    names: dict[str, Any] = {"_set": object.__setattr__, "_MISSING": MISSING}
    positional, by_name, lines = [], [], []
    for each in fields(home):
        name, has_factory = each.name, each.default_factory is not MISSING
        names[f"_default_{name}"], names[f"_make_{name}"] = each.default, each.default_factory
        is_optional = has_factory or each.default is not MISSING
        (by_name if each.kw_only else positional).append(name + f"=_default_{name}" * is_optional)
        value = f"_make_{name}() if {name} is _MISSING else {name}" if has_factory else name
        lines.append(f"_set(self, {name!r}, {value})" if is_frozen else f"self.{name} = {value}")
    lines += ["self.__post_init__()"] * hasattr(home, "__post_init__")
    return _compiled(home, "__init__", [*positional, *["*"] * bool(by_name), *by_name], lines, names)


def _compared(home: Any, instance: str) -> str:
    return f"({''.join(f'{instance}.{each.name},' for each in fields(home) if each.compare)})"


def _equality(home: type) -> _Method:
    test = f"{_compared(home, 'self')} == {_compared(home, 'other')}"
    line = f"return {test} if other.__class__ is self.__class__ else NotImplemented"
    return _compiled(home, "__eq__", ["other"], [line], {})


def _hash(home: type) -> _Method:
    return _compiled(home, "__hash__", [], [f"return hash({_compared(home, 'self')})"], {})


@recursive_repr()
def _text(self: Any) -> str:
    shown = [f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr]
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse_change(self: Any, name: str, value: Any = None) -> None:
    raise FrozenInstanceError(f"cannot change the field {name!r}")


def _state(self: Any) -> list[Any]:
    return [getattr(self, each.name) for each in fields(self)]


def _restore(self: Any, state: list[Any]) -> None:
    for each, value in zip(fields(self), state, strict=True):
        object.__setattr__(self, each.name, value)


def _declared(given: type, frozen: bool = False, eq: bool = True, repr: bool = True, **layout: bool) -> type:
    given.__doc__ = given.__doc__ or given.__name__  # or Python works one out
    home = dataclasses.dataclass(given, init=False, repr=False, eq=False, **layout)
    methods: dict[str, Any] = {"__init__": _OnFirstUse(home, partial(_initialiser, is_frozen=frozen))}
    if repr:
        methods["__repr__"] = _text
    if eq:
        methods |= {"__eq__": _OnFirstUse(home, _equality), "__hash__": _OnFirstUse(home, _hash) if frozen else None}
    if frozen:
        methods |= {"__setattr__": _refuse_change, "__delattr__": _refuse_change}
    if frozen and layout.get("slots"):
        methods |= {"__getstate__": _state, "__setstate__": _restore}
    for name, method in methods.items():
        if vars(home).get(name) is None:
            setattr(home, name, method)
    return home


if TYPE_CHECKING:
    from dataclasses import dataclass as dataclass
else:

    def dataclass(given: type | None = None, /, **options: bool) -> Any:
        """As Python's, with `frozen`, `eq`, `repr`, `slots` and `weakref_slot`. Subclasses must use this one too."""
        return partial(_declared, **options) if given is None else _declared(given, **options)
