"""Turn a graph of the compiler's objects into a flat table of JSON and a list of arrays, and back.

Only the kinds that are listed here can be written or read, and nothing recurses. Saved files hold these names and
those of the fields, so a change to either needs a migration: `docs/executables.md` says how.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from pyrsistent import pmap, pvector

from ...base.errors import CompileError, Source, Span
from ...ir import expr, loops, symbolic, types
from ...ir.module import Module, TypeDefinition
from ...ir.operator import Operator
from ...ir.scalar import Choice, Const, Local, Primitive
from ...ir.user_kernel import UserKernel
from ...kernels.lowering import Literal, Recipe, Result, Step, Waiting
from ...kernels.user import Passing, UserRecipe
from ...ops.registry import RELAX_OPERATORS, RELAY_OPERATORS
from ..bytecode import layouts
from ..bytecode.instructions import Instruction, Role
from ..bytecode.program import Compiled, Origin, Program, Routine

# A record is saved as "group.Class". A group is only a word of the format, wherever its classes are declared.
_GROUPS: dict[str, Iterable[type]] = {
    "errors": [Source, Span],
    "types": [types.Type],
    "expr": [expr.Node, expr.Constructor, expr.Flow],
    "module": [TypeDefinition, Module],
    "scalar": [Const, Local, Primitive, Choice],
    "loops": [
        *[loops.Kernel, loops.Buffer, loops.Statement],
        *[loops.Load, loops.Divisor, loops.InBounds, loops.Overlap, loops.Read, loops.OnVectors],
    ],
    "user_kernel": [UserKernel],
    "lowering": [Literal, Result, Step, Waiting, Recipe],
    "user": [Passing, UserRecipe],
    "layouts": [layouts.Kind, layouts.ClosureCode, layouts.Primitive, layouts.Text, layouts.Layout],
    "instructions": [Role, Instruction],
    "program": [Origin, Routine, Program, Compiled],
}


class Kind(NamedTuple):
    name: str
    fields: tuple[str, ...] | None  # None for a collection
    parts: Callable[[Any], Iterable[Any]]
    build: Callable[..., Any]  # takes the fields by name, or a list of the items


def _record(name: str, fields: Sequence[str], build: Callable[..., Any]) -> Kind:
    return Kind(name, tuple(fields), lambda value: [getattr(value, field) for field in fields], build)


def _mapping(name: str, build: Callable[..., Any], order: Callable[..., Any]) -> Kind:
    return Kind(
        name,
        None,
        lambda value: [part for key in order(value) for part in (key, value[key])],
        lambda items: build(dict(zip(items[::2], items[1::2], strict=True))),
    )


def _with_subclasses(group: str, declared: type) -> Iterator[tuple[type, Kind]]:
    name = f"{group}.{declared.__name__}"
    if dataclasses.is_dataclass(declared):
        yield declared, _record(name, [field.name for field in dataclasses.fields(declared)], declared)
    elif issubclass(declared, Enum):
        yield declared, _record(name, ["name"], lambda name: declared[name])
    for subclass in type.__subclasses__(declared):
        if getattr(sys.modules[subclass.__module__], subclass.__name__, None) is subclass:  # `slots=True` makes a copy
            yield from _with_subclasses(group, subclass)


def _operator_parts(operator: Operator) -> list[Any]:
    in_relay = RELAY_OPERATORS.loaded.get(operator.name) is type(operator)
    attributes = {name: getattr(operator, name) for name in operator.defaults}  # all, as a default may change
    return ["relay" if in_relay else "relax", operator.name if in_relay else operator.relax_name, attributes]


def _operator(language: str, name: str, attributes: dict[str, Any]) -> Operator:
    if (declared := (RELAY_OPERATORS if language == "relay" else RELAX_OPERATORS).get(name)) is None:
        raise CompileError(f"it needs the operator `{name}`, which is not declared here")
    return declared(**attributes)


@cache
def kinds() -> dict[type, Kind]:
    listed = [(group, declared) for group, classes in _GROUPS.items() for declared in classes]
    return dict(pair for each in listed for pair in _with_subclasses(*each)) | {
        tuple: Kind("tuple", None, iter, tuple),
        list: Kind("list", None, iter, list),
        frozenset: Kind("set", None, lambda items: sorted(items, key=repr), frozenset),
        type(pvector()): Kind("vector", None, iter, pvector),
        dict: _mapping("dict", dict, list),
        type(pmap()): _mapping("map", pmap, sorted),
        float: Kind("float", ("hex",), lambda value: [value.hex()], lambda hex: float.fromhex(hex)),
        bytes: Kind("bytes", ("hex",), lambda value: [value.hex()], lambda hex: bytes.fromhex(hex)),
        Operator: Kind("operator", ("language", "name", "attributes"), _operator_parts, _operator),
        expr.AttachedTensor: _record("expr.AttachedTensor", ["array"], lambda array: expr.AttachedTensor(array.copy())),
        types.TypeVar: _record("types.TypeVar", ["name"], types.TypeVar),
        types.Hole: _record("types.Hole", [], types.Hole),
        symbolic.Symbol: _record("symbolic.Symbol", ["name"], symbolic.Symbol),
        symbolic.Sum: _record("symbolic.Sum", ["terms"], symbolic.Sum),
        symbolic.Operation: _record(
            "symbolic.Operation", ["name", "args"], lambda name, args: symbolic.Operation(name, *args)
        ),
        layouts.Layouts: _record(
            "layouts.Layouts", ["all", "stored_scalars", "waiting_scalars"], layouts.Layouts.restored
        ),
    }


def _is_plain(value: Any) -> bool:
    return value is None or (isinstance(value, int | str) and type(value) is not expr.AttachedTensor)


class Table:
    """Each object that `root` reaches, once, after its parts."""

    def __init__(self, root: Any) -> None:
        self.objects: list[Any] = []
        self._parts: dict[int, list[Any]] = {}
        path = [(root, self._opened(root))]
        while path:
            for part in path[-1][1]:
                if not _is_plain(part) and id(part) not in self._parts:
                    path.append((part, self._opened(part)))
                    break
            else:
                self.objects.append(path.pop()[0])

    def _opened(self, value: Any) -> Iterator[Any]:
        self._parts[id(value)] = [] if isinstance(value, np.ndarray) else list(_kind_of(value).parts(value))
        return iter(self._parts[id(value)])

    def replace(self, value: Any, **fields: Any) -> None:
        """Write these plain values in place of some of an object's own."""
        for name, new in fields.items():
            self._parts[id(value)][(_kind_of(value).fields or ()).index(name)] = new

    def written(self) -> tuple[dict[str, Any], list[np.ndarray]]:
        """A row is a kind's name and its parts, in which `[n]` stands for row n. The root is the last."""
        numbers = {id(value): number for number, value in enumerate(self.objects)}
        rows, arrays, fields = [], [], {}
        for value in self.objects:
            if isinstance(value, np.ndarray):
                rows.append(["array", len(arrays)])
                arrays.append(value)
            else:
                kind = _kind_of(value)
                fields[kind.name] = kind.fields
                rows.append([kind.name, *[p if _is_plain(p) else [numbers[id(p)]] for p in self._parts[id(value)]]])
        return {"fields": fields, "rows": rows}, arrays


def _kind_of(value: Any) -> Kind:
    if (kind := kinds().get(Operator if isinstance(value, Operator) else type(value))) is None:
        raise CompileError(f"the module holds a Python {type(value).__name__}, which cannot be saved")
    return kind


def read_table(table: Mapping[str, Any], arrays: Sequence[np.ndarray]) -> Any:
    builders = {kind.name: kind.build for kind in kinds().values()}
    objects: list[Any] = []
    for name, *written in table["rows"]:
        parts = [objects[part[0]] if type(part) is list else part for part in written]
        if name == "array":
            objects.append(arrays[parts[0]])
        elif (fields := table["fields"][name]) is None:
            objects.append(builders[name](parts))
        else:
            objects.append(builders[name](**dict(zip(fields, parts, strict=True))))
    return objects[-1]
