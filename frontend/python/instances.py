"""How Python's objects look as records: which fields each has, how to read them, and how to make one anew."""

from __future__ import annotations

import dataclasses
import enum
import sys
from collections.abc import Callable, Sequence
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from .kinds import is_number_class

MAX_FIXED_KEYS = 64
_MAX_STATIC_ITEMS = 256
_IS_WRITTEN_IN_PYTHON = 1 << 9  # of a class: Py_TPFLAGS_HEAPTYPE
_STATIC_CLASSES = (type, ModuleType, BuiltinFunctionType, np.ufunc, np.dtype, enum.Enum, np.finfo, np.iinfo)


class Layout(NamedTuple):
    """Objects with one layout are records of one class."""

    python_class: type
    fields: tuple[str, ...]
    function: Any = None  # of a closure: its code, and the identity of its globals


def is_foreign(definition: Any) -> bool:
    """Whether a class or a function is Python's or NumPy's, as opposed to the user's."""
    home = getattr(definition, "__module__", None) or "builtins"
    if home == "builtins" and (
        isinstance(definition, FunctionType) or getattr(definition, "__flags__", 0) & _IS_WRITTEN_IN_PYTHON
    ):
        return False  # it was run with no module around it
    module = sys.modules.get(home)
    top = getattr(module, "__name__", "").partition(".")[0]
    is_standard = top in sys.stdlib_module_names and getattr(module, "__file__", sys.base_prefix).startswith(
        sys.base_prefix
    )
    return is_standard or top in ("numpy", "scipy", "torch", "batonvm")


def is_opaque(value: Any) -> bool:
    """Whether the program can only tell it from others, call it, or look up its attributes."""
    is_routine = callable(value) and is_foreign(value if isinstance(value, FunctionType | MethodType) else type(value))
    is_marker = value is None or value is Ellipsis or type(value) is object
    return is_marker or isinstance(value, _STATIC_CLASSES) or is_routine or is_executable(value)


def is_executable(value: Any) -> bool:
    return hasattr(type(value), "has_compiled_callees")


def is_constant(value: Any) -> bool:
    """Whether it cannot change while its name is bound to it."""
    if type(value) is tuple:
        return len(value) <= _MAX_STATIC_ITEMS and all(map(is_constant, value))
    return type(value) in (str, range, FunctionType) or is_number_class(type(value)) or is_opaque(value)


def is_generator(kind: type) -> bool:
    return kind.__name__ == "Generator" and kind is np.random.Generator  # which is not imported in vain


def layout_of(value: Any) -> Layout | None:
    kind = type(value)
    if kind is dict:
        is_fixed = 0 < len(value) <= MAX_FIXED_KEYS and all(type(key) is str for key in value)
        return Layout(dict, tuple(value)) if is_fixed else None
    if kind is FunctionType:
        return Layout(kind, tuple(_captured_by(value)), (value.__code__, id(value.__globals__)))
    if kind is MethodType:
        return Layout(kind, ("__func__", "__self__"))
    if is_generator(kind):
        return Layout(kind, ("words",)) if type(value.bit_generator) is np.random.PCG64 else None
    if isinstance(value, tuple):
        return Layout(kind, kind._fields) if hasattr(kind, "_fields") else None  # type: ignore[attr-defined]
    if any(is_foreign(base) and base.__module__ not in ("abc", "typing") for base in kind.__mro__[:-1]):
        return None
    return object_layout(kind, list(getattr(value, "__dict__", ())))


def object_layout(kind: type, assigned: Sequence[str]) -> Layout:
    if dataclasses.is_dataclass(kind):
        declared = [each.name for each in dataclasses.fields(kind)]
    else:
        declared = [
            name for base in kind.__mro__ for name in vars(base).get("__slots__", ()) if not name.startswith("__")
        ]
    return Layout(kind, (*declared, *sorted(set(assigned).difference(declared))))


def _captured_by(function: FunctionType) -> dict[str, Any]:
    """With its defaults, by their positions."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    found = {name: cell.cell_contents for name, cell in cells.items() if cell.cell_contents is not function}
    return found | {f"={at}": value for at, value in enumerate(defaults_of(function))}


def defaults_of(function: FunctionType) -> list[Any]:
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def fields_of(value: Any, layout: Layout) -> tuple[Any, ...]:
    if layout.python_class is dict:
        return tuple(value.values())
    if layout.function:
        return tuple(_captured_by(value).values())
    if is_generator(layout.python_class):
        state = value.bit_generator.state
        halves = [half for name in ("state", "inc") for half in divmod(state["state"][name], 1 << 64)]
        return (np.array([*halves, state["has_uint32"], state["uinteger"]], np.uint64),)
    return tuple(value) if isinstance(value, tuple) else tuple([getattr(value, name) for name in layout.fields])


def builder_of(layout: Layout) -> Callable[..., Any]:
    """It takes the fields. No `__init__` runs, since the program has run that."""
    kind, names = layout.python_class, layout.fields
    if kind is dict:
        return lambda *fields: dict(zip(names, fields))  # noqa: B905
    if is_generator(kind):
        return lambda words: set_state(np.random.default_rng(0), words)
    if kind is MethodType:
        return MethodType
    return (lambda *fields: tuple.__new__(kind, fields)) if issubclass(kind, tuple) else partial(_object, kind, names)


def _object(kind: type, names: Sequence[str], *fields: Any) -> Any:
    made = object.__new__(kind)
    for name, field in zip(names, fields):  # noqa: B905
        object.__setattr__(made, name, field)
    return made


def set_state(generator: Any, words: np.ndarray) -> Any:
    high, low, step_high, step_low, has_half, half = words.tolist()
    numbers = {"state": high << 64 | low, "inc": step_high << 64 | step_low}
    generator.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": numbers,
        "has_uint32": has_half,
        "uinteger": half,
    }
    return generator


def set_field(instance: Any, name: str, value: Any) -> None:
    (dict.__setitem__ if type(instance) is dict else object.__setattr__)(instance, name, value)
