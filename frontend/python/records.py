"""Make records and cells, and read and assign their fields."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...base.classes import dataclass
from ...base.errors import CompileError
from ...ir import expr
from ...ir.types import UNIT
from .instances import Layout, is_foreign, object_layout
from .kinds import BOOL, COUNT, UNBOUND, Cell, Class, List, Number, Record, Slot, Static, Text, general, members_of
from .lists import stored
from .numbers import negation, require
from .program import CHANGED, NUMBER, SMALL
from .scopes import Scope, UnreachableError, apply, bundled, bundled_type, emit, here, refusal, scalar, unbundled
from .values import Pending, Value, atoms_of, is_among, kind_of, narrowed, record_cases, value_in

_NOT_GIVEN = np.int32(0)


@dataclass
class _Plan:
    """What earlier rounds have found out about the initialisers of a class."""

    in_cells: set[str] = field(default_factory=set)  # the fields that are assigned within a branch or a loop
    made_with: set[str] | None = None  # the fields that there are when `self` is first passed on


class Unfinished(Pending):
    """An instance whose `__init__` or `__post_init__` is running.

    Its record is made as late as possible, since a field that is assigned after that costs a reference.
    """

    def __init__(self, python_class: type) -> None:
        self.python_class, self._plan = python_class, here().program.once((_Plan, python_class), _Plan)
        self.fields: dict[str, tuple[Any, Scope]] = {}
        self.record: Value | None = None
        self._scope, self._cells = here().scope, dict[str, Value]()
        for name in sorted(self._plan.in_cells):
            self._cells[name] = new_cell(here().program.slot((here().site, python_class, name)), UNBOUND)
        self._make_if_due()

    def assign(self, name: str, value: Any) -> None:
        if self.record is not None:
            if name not in self.record.kind.of.fields:
                message = f"`{name}` is first assigned after `self` has been passed on"
                raise refusal(message, f"start with `self.{name} = None`")
            return set_field(self.whole(), name, value)
        if name in self._cells:
            write_cell(self._cells[name], value)
        elif name in self.fields and not here().scope.lies_within(self.fields[name][1]):
            self._move_to_cell(name)
        self.fields[name] = None if name in self._cells else stored(value), here().scope
        self._make_if_due()

    def _make_if_due(self) -> None:
        if self._plan.made_with == self.fields.keys():
            self.finished()

    def _move_to_cell(self, name: str) -> None:
        self._plan.in_cells.add(name)
        here().is_stale = True

    def read(self, name: str, error: type[Exception] = AttributeError) -> Any:
        if name in self._cells:
            message = f"this `{self.python_class.__name__}` has no `{name}`: assign it on every path of the initialiser"
            return assigned(read_cell(self._cells[name]), error, message)
        value, scope = self.fields[name]
        if not here().scope.lies_within(scope):
            self._move_to_cell(name)
        return value

    def finished(self) -> Value:
        if self.record is None:
            layout = object_layout(self.python_class, list(self.fields))
            if missing := [name for name in layout.fields if name not in self.fields]:
                advice = "assign it before `self` is passed on or returned"
                raise refusal(f"this `{self.python_class.__name__}` has no `{missing[0]}`", advice)
            values = {name: self.read(name, CompileError) for name in layout.fields}
            self.record, self._scope = new_record(here().program.class_for(layout), values), here().scope
        return self.whole()

    def whole(self) -> Value:
        if self.record is not None and here().scope.lies_within(self._scope):
            return self.record
        if self._plan.made_with is None:
            self._plan.made_with, here().is_stale = set(self.fields), True
        raise refusal("`self` cannot be passed on here", "first assign all its fields, outside any branch or loop")


def as_made(value: Any) -> Any:
    """The record of an instance that has one by now, and any other value as it is."""
    return value.whole() if isinstance(value, Unfinished) and value.record is not None else value


def assigned(value: Any, error: type[Exception], message: str) -> Any:
    """Of a variable or a field that may have no value."""
    if Static(UNBOUND) not in members_of(kind_of(value)):
        return value
    require(negation(is_among(value, Static(UNBOUND).__eq__)), error, message)
    return narrowed(value, Static(UNBOUND).__ne__)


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


def new_record(of: Class, values: Mapping[str, Any], number: Any = _NOT_GIVEN) -> Value:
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


def has_identity(kind: Any) -> bool:
    """Whether `identity_of` takes it."""
    if isinstance(kind, Record):
        is_users = not is_foreign(kind.python_class) and not issubclass(kind.python_class, tuple)
        return (is_users or kind.python_class is dict) and bool(kind.of.fields)
    return isinstance(kind, List) and kind.python_class is list


def identity_of(value: Value) -> expr.Expr:
    """A reference to a small number that only this record or list has.

    To ask for it counts as a write, so an argument goes back as itself, and may not be passed twice.
    """
    if isinstance(value.kind, List):
        value.kind.place.note_write()
        return value.atom
    if not (of := value.kind.of).written:
        of.note_write(min(reversed(of.fields), key=steady_fields(of).__contains__))
    if CHANGED not in (fields := opened(value)):  # this round is stale
        raise UnreachableError
    return fields[CHANGED].atom


def steady_fields(of: Class) -> list[str]:
    """Those that hold numbers or strings and are never assigned, so that the hash of an identity may be theirs."""
    return [
        name
        for name, slot in of.fields.items()
        if name not in of.written and all(isinstance(each, Number | Text) for each in members_of(slot.kind))
    ]


def are_one(a: expr.Expr, b: expr.Expr) -> Value:
    """Of two identities. Relay cannot compare references, but a write to one shows in the other if they are one."""
    ours, theirs = [emit(expr.RefRead, each, type=COUNT) for each in (a, b)]
    emit(expr.RefWrite, a, apply("bitwise_not", ours), type=UNIT)
    has_shown = apply("not_equal", emit(expr.RefRead, b, type=COUNT), theirs)
    emit(expr.RefWrite, a, ours, type=UNIT)
    return Value(BOOL, (has_shown,))


def new_dict(items: Mapping[str, Any]) -> Value:
    return new_record(here().program.class_for(Layout(dict, tuple(items))), items)


def is_record(value: Any, python_class: type = object) -> bool:
    return isinstance(kind := kind_of(value), Record) and issubclass(kind.python_class, python_class)


def as_tuple(value: Any) -> Any:
    """A named tuple as a plain one, and any other value as it is."""
    return all_fields(value) if is_record(value, tuple) else value
