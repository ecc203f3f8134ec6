"""The variables of a function that is being read, and the closures that capture them."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from .calls import Closure, lifted, outside, watch
from .iteration import holds_iterator, lasting
from .kinds import UNBOUND, Cell, Class, Kind, members_of
from .lists import stored
from .names import FunctionNode
from .records import assigned, new_cell, new_record, opened, read_cell, write_cell
from .scopes import failure, here, refusal
from .table import is_library
from .values import kind_of, narrowed

Environment = dict[str, Any]
_MISSING: Any = object()


class Narrowed(NamedTuple):
    """A variable of which a test has told more, on this path."""

    value: Any
    whole: Any


def whole_value(held: Any) -> Any:
    return held.whole if isinstance(held, Narrowed) else held


def present_value(held: Any) -> Any:
    return held.value if isinstance(held, Narrowed) else held


class Variables:
    def __init__(self, closure: Closure, values: Mapping[str, Any]) -> None:
        self.closure, self.definition = closure, closure.definition
        self.names, self.is_library = closure.definition.names.with_liveness(), is_library(closure.function)
        self.env: Environment = dict(values)

    def start(self) -> None:
        if (record := self.env.pop("", None)) is not None:
            self.env = {
                **opened(record),
                **({self.closure.own_name: record} if self.closure.own_name else {}),
                **self.env,
            }
        for name in sorted(self.names.cells):
            if name in self.names.params or not self.names.starts_bound(name):
                self._make_cell(name, self.env[name] if name in self.names.params else UNBOUND)

    def _make_cell(self, name: str, value: Any) -> None:
        self.env[name] = new_cell(here().program.slot((self.definition, name)), value)

    def at(self, node: ast.AST) -> None:
        """A fault in the library is the call's."""
        if not self.is_library:
            here().span = self.definition.file.span(node)

    def look_up(self, name: str) -> Any:
        if name not in self.env and name not in self.names.locals:
            return self.global_value(name)
        value = present_value(self.env.get(name, UNBOUND))
        error, role = (UnboundLocalError, "local") if name in self.names.locals else (NameError, "free")
        message = f"cannot access {role} variable '{name}' where it is not associated with a value"
        return assigned(read_cell(value) if isinstance(kind_of(value), Cell) else value, error, message)

    def global_value(self, name: str) -> Any:
        function = self.closure.function
        if name in function.__code__.co_freevars:
            cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
            get, key = partial(_content_of, cell), (id(cell), name)
        else:
            get, key = partial(function.__globals__.get, name, _MISSING), (id(function.__globals__), name)
        if get() is not _MISSING:
            return lifted(get()) if self.is_library else outside(key, name, get)
        if not self.is_library:
            watch(key, get)
        if not hasattr(builtins, name):
            raise failure(NameError, f"name '{name}' is not defined")
        return getattr(builtins, name)

    def assign(self, name: str, value: Any, statement: ast.AST | None = None) -> None:
        value = stored(value)
        if not self.is_library and holds_iterator(kind_of(value)) and not self.names.is_read_once(name, statement):
            value = lasting(value)
        held: Any = self.env.get(name)
        if isinstance(kind_of(held), Cell) and (name in self.names.cells or name in self.names.nonlocals):
            write_cell(held, value)
        elif name in self.names.nonlocals:
            raise refusal(
                f"`{name}` belongs to a function that is not compiled, and cannot be assigned", "return the new value"
            )
        elif name in self.names.cells:
            self._make_cell(name, value)
        else:
            self.env[name] = value

    def narrow(self, name: str, holds: Callable[[Kind], bool]) -> None:
        held = self.env.get(name)
        if len(members_of(kind_of(present_value(held)))) > 1:
            self.env[name] = Narrowed(narrowed(present_value(held), holds), whole_value(held))

    def captured(self, names: Iterable[str]) -> Environment:
        """Those of the names that are variables here, as they are held."""
        own = [name for name in sorted(names) if name in self.env or name in self.names.locals]
        return {name: present_value(self.env.get(name, UNBOUND)) for name in own}

    def new_closure(self, node: FunctionNode, defaults: Iterable[Any]) -> Any:
        definition = self.definition.inner(node)
        is_own = (
            definition.name in definition.names.free and definition.name not in self.names.cells | self.names.nonlocals
        )
        own_name = definition.name if is_own and isinstance(node, ast.FunctionDef) else ""
        values = self.captured(definition.names.free - {own_name}) | {
            f"={at}": value for at, value in enumerate(defaults)
        }
        closure, classes = Closure(definition, self.closure.function, own_name), here().program.classes
        if closure not in classes:
            classes[closure] = Class(definition.name, FunctionType, list(values), closure)
        return new_record(classes[closure], values)


def _content_of(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING
