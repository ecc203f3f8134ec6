"""Make records and cells, and read and assign their fields."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...base.errors import CompileError, Span
from ...ir import expr
from ...ir.types import UNIT
from .instances import Layout
from .kinds import Cell, Class, Record, Slot, general
from .lists import stored
from .program import CHANGED, NUMBER, SMALL
from .scopes import Scope, UnreachableError, apply, bundled, bundled_type, emit, here, scalar, unbundled
from .values import Value, atoms_of, kind_of, record_cases, value_in


class Unfinished:
    """An instance whose `__init__` or `__post_init__` is running."""

    def __init__(self, python_class: type) -> None:
        self.python_class = python_class
        self.fields: dict[str, Any] = {}
        self._scopes: dict[Scope, Span] = {}

    def assign(self, name: str, value: Any) -> None:
        self.fields[name], self._scopes[here().scope] = stored(value), here().span

    def finished(self) -> dict[str, Any]:
        """The fields, if each was assigned on every path to here."""
        for scope, span in self._scopes.items():
            if not here().scope.lies_within(scope):
                message = "an initialiser cannot assign a field within a branch or a loop"
                raise CompileError(message, span, "work it out in a variable first")
        return self.fields


def new_cell(content: Slot, value: Any) -> Value:
    held, kind = _held(content, value), Cell(content)
    return Value(kind, (emit(expr.RefNew, held, type=kind.types()[0]),))


def _held(content: Slot, value: Any) -> expr.Expr:
    content.widen(general(kind_of(value := stored(value)), for_the_heap=True))
    return bundled(atoms_of(value, content.kind))


def read_cell(cell: Value) -> Any:
    if (kind := cell.kind.content.kind) is None:
        raise UnreachableError
    types = kind.types()
    return value_in(kind, iter(unbundled(emit(expr.RefRead, cell.atom, type=bundled_type(types)), len(types))))


def write_cell(cell: Value, value: Any) -> None:
    emit(expr.RefWrite, cell.atom, _held(cell.kind.content, value), type=UNIT)


def new_record(of: Class, values: Mapping[str, Any], number: Any = np.int32(0)) -> Value:  # noqa: B008
    """A closure keeps the constants that it has captured."""
    values, of.is_made = {name: stored(values[name]) for name in of.fields}, True
    for name, slot in of.fields.items():
        if name in of.written:
            values[name] = new_cell(slot, values[name])
        else:
            kind = kind_of(values[name])
            slot.widen(general(kind, for_the_heap=True) if isinstance(of.origin, Layout) else kind)
    shape = here().program.shape_of(of)
    if of.written:
        values |= {CHANGED: new_cell(here().program.slot(CHANGED), np.int32(0)), NUMBER: number}
    atoms = [atom for name, kind in shape.fields.items() for atom in atoms_of(values[name], kind)]
    made = emit(expr.Construct, shape.constructor, pvector(atoms), type=of.family.type)
    here().scope.opened[made] = of, values
    return Value(Record(of), (made,))


def opened(record: Value) -> Mapping[str, Any]:
    """Its fields, of which those that are assigned are cells."""
    known = here().scope.opened.get(record.atom)
    if known and known[0] is not record.kind.of:
        raise UnreachableError
    if not known:
        ((here().scope, _),) = record_cases(record)
    return here().scope.opened[record.atom][1]


def field_of(record: Value, name: str) -> Any:
    held = opened(record)[name]
    return read_cell(held) if name in record.kind.of.written and isinstance(kind_of(held), Cell) else held


def all_fields(record: Value) -> tuple[Any, ...]:
    return tuple([field_of(record, name) for name in record.kind.of.fields])


def set_field(record: Value, name: str, value: Any) -> None:
    record.kind.of.note_write(name)
    if isinstance(kind_of(cell := (fields := opened(record))[name]), Cell):  # or else this round is stale
        write_cell(cell, value)
        if record.kind.of.origin in here().program.samples.fields:
            flags = read_cell(fields[CHANGED]).atom
            write_cell(fields[CHANGED], Value(SMALL, (apply("bitwise_or", flags, bit_for(record.kind.of, name)),)))
    else:
        record.kind.of.fields[name].widen(general(kind_of(stored(value)), for_the_heap=True))


def bit_for(of: Class, name: str) -> expr.Expr:
    return scalar(1 << min(list(of.fields).index(name), 29), SMALL.dtype)


def new_dict(items: Mapping[str, Any]) -> Value:
    return new_record(here().program.class_for(Layout(dict, tuple(items))), items)


def is_record(value: Any, python_class: type = object) -> bool:
    return isinstance(kind := kind_of(value), Record) and issubclass(kind.python_class, python_class)


def as_tuple(value: Any) -> Any:
    """A named tuple as a plain one, and any other value as it is."""
    return all_fields(value) if is_record(value, tuple) else value
