"""The *form* of a kind: how its values look as arguments and results, where they have no references and no tags.

A list is the prelude's, a dict a list of pairs, and a union a data type. `entry.py` writes the code that converts.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import field
from functools import cached_property
from typing import Any

from ...base.classes import dataclass
from ...base.errors import Span
from ...base.ordering import reached
from ...ir.expr import Constructor
from ...ir.types import UNIT, DataType, TensorType, TupleType, Type
from .instances import Layout
from .kinds import NONE, UNBOUND, Array, Items, Kind, List, Number, Opaque, Record, Static, Text, Union, members_of
from .program import SMALL, kinds_within
from .scopes import here
from .table import is_library, public_class


@dataclass(eq=False)
class Form:
    """It outlives the reading, so it holds all that the boundary asks. Without a kind, there is no such value."""

    kind: Any
    type: Type = UNIT
    parts: list[Form] = field(default_factory=list)  # the items of a tuple, or the element of a collection
    options: list[Option] | None = None  # of a data type
    is_plain: bool = False  # the program holds it just so
    written_at: Span | None = None

    @property
    def python_class(self) -> type:
        return public_class(self.kind.python_class)

    @property
    def is_collection(self) -> bool:
        return self.options is None and isinstance(self.type, DataType)

    @cached_property
    def within(self) -> list[Form]:
        """Itself too."""

        def inner(form: Form) -> list[Form]:
            return [*form.parts, *[part for each in form.options or () for part in each.parts]]

        return list(reached([self], inner))

    @cached_property
    def may_change(self) -> bool:
        return any(form.written_at or any(each.written for each in form.options or ()) for form in self.within)


@dataclass(eq=False)
class Option:
    """One constructor: for a record with its fields, for a constant with none, or for any other value with that."""

    kind: Any  # None for the number of a record that was given
    constructor: Constructor
    parts: list[Form]
    written: dict[str, Span] = field(default_factory=dict)

    @property
    def layout(self) -> Layout | None:
        return self.kind.of.origin if isinstance(self.kind, Record) else None


def is_table(kind: Any) -> bool:
    return isinstance(kind, Items) and is_library(kind.python_class)


def factory_of(kind: Any) -> Any:
    """The function that makes the values of a `defaultdict`, if that is known before the run."""
    match kind.items:
        case [*_, Items(_, [Static(factory)])] if public_class(kind.python_class) is defaultdict:
            return factory


def can_cross(kind: Kind) -> bool:
    """The others are local functions, iterators and the like."""
    if isinstance(kind, Record):
        return isinstance(kind.of.origin, Layout) and kind.of.is_made
    if isinstance(kind, Items):
        is_constant = all(isinstance(each, List | Static) for each in kind.items) or factory_of(kind) is not None
        return kind.python_class is tuple or (is_table(kind) and is_constant)
    return kind != Static(UNBOUND) and not isinstance(kind, Opaque)


class Forms:
    """Those of one round."""

    def __init__(self) -> None:
        self._known: dict[Any, Form] = {}

    def of(self, kind: Any) -> Form:
        key = frozenset(kind.members) if isinstance(kind, Union) and kind.family else kind  # as it has no tag
        if key not in self._known:
            if isinstance(kind, Record | Union) or _holds_itself(kind):
                self._fill_choice(self._known.setdefault(key, Form(kind)))
            else:  # it has no type until its parts have theirs, and a choice among them may lead back to it
                self._known.setdefault(key, self._fill(Form(kind)))
        return self._known[key]

    def _fill(self, form: Form) -> Form:
        match kind := form.kind:
            case Number() | Text():
                form.type, form.is_plain = kind.types()[0], True
            case Array():
                form.type, form.written_at = TensorType((None,) * kind.rank, kind.dtype), kind.place.root.written_at
                form.is_plain = not (kind.is_view or form.written_at)
            case Items(python_class, items) if python_class is tuple:
                form.parts = list(map(self.of, items))
                form.type = TupleType(tuple([part.type for part in form.parts]))
            case Items() | List() if can_cross(kind):
                first: Any = kind.items[0] if isinstance(kind, Items) else kind
                form.parts = [self.of(_element_of(kind))]
                form.type, form.written_at = DataType("List", (form.parts[0].type,)), first.place.root.written_at
        return form

    def _fill_choice(self, form: Form) -> None:
        program, members = here().program, [each for each in members_of(form.kind) if can_cross(each)]
        form.is_plain, form.options = _is_plain(form.kind), []
        names = [each.of.name for each in members if isinstance(each, Record)]
        hint = f"{names[0]}Value" if names and names[0].isidentifier() else "Value"
        own = (
            form.kind.types()[0]
            if form.is_plain
            else program.once((Form, form.kind), lambda: DataType(program.type_names.fresh(hint)))
        )
        form.type = own
        here().made.setdefault(own, {})
        form.options += [self._option(form, member) for member in members]
        if any(each.written and each.layout in program.samples.fields for each in form.options):
            form.options.append(Option(None, program.constructor(own, Form, "Given", SMALL.types()), [self.of(SMALL)]))

    def _option(self, form: Any, kind: Any) -> Option:
        program = here().program
        if isinstance(kind, Record):
            parts, name = [self.of(slot.kind or NONE) for slot in kind.of.fields.values()], kind.of.name
        elif isinstance(kind, Static):
            parts, name = (
                [],
                "None" if kind == NONE else getattr(kind.value, "name", getattr(kind.value, "__name__", "")),
            )
        else:
            parts = [self._fill(Form(kind)) if _holds_itself(kind) else self.of(kind)]
            name = public_class(kind.python_class).__name__
        if form.is_plain:
            shape = program.shape_of(kind.of) if isinstance(kind, Record) else None
            constructor = shape.constructor if shape else program.empty_constructor(form.type)
        else:
            constructor = program.constructor(form.type, kind, str(name), [part.type for part in parts])
        written = (
            {name: kind.of.written[name] for name in kind.of.fields if name in kind.of.written}
            if isinstance(kind, Record)
            else {}
        )
        return Option(kind, constructor, parts, written)


def _element_of(kind: Any) -> Kind | None:
    if isinstance(kind, List):
        return kind.place.element.kind
    first, second = [each.place.element.kind for each in kind.items[:2]]
    if issubclass(kind.python_class, dict):
        return first and second and Items(tuple, (first, second))
    return first or second if not issubclass(kind.python_class, set) else first


def _holds_itself(kind: Any) -> bool:
    """Without a data type on the way, which its form then needs."""

    def parts(each: Any) -> list[Any]:
        is_collection = isinstance(each, List) or is_table(each)
        return [_element_of(each)] if is_collection else list(each.items) if isinstance(each, Items) else []

    return (isinstance(kind, List) or is_table(kind)) and kind in reached(parts(kind), parts)


def _is_plain(kind: Kind) -> bool:
    def is_plain_part(each: Any) -> bool:
        if isinstance(each, Record):
            has_atoms = all(slot.kind and not isinstance(slot.kind, Static) for slot in each.of.fields.values())
            return can_cross(each) and has_atoms and not each.of.written
        if isinstance(each, Array):
            return not (each.is_view or each.place.is_written)
        return bool(each.family) if isinstance(each, Union) else isinstance(each, Number | Text) or each == NONE

    return all(map(is_plain_part, kinds_within([kind])))
