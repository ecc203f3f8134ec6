"""Convert between the forms of arguments and results and the way in which the program holds them.

Each part of the arguments that the program may change is entered in a *register*, after its own parts. The changes
are then one item for each, in that order: its new content, or `Same`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...base.errors import CompileError
from ...ir import expr
from ...ir.expr import Expr, Var
from ...ir.types import UNIT, DataType, RefType, Type
from ..containers import constructors
from . import lists
from .calls import call
from .forms import Form, Forms, Option, can_cross, is_table
from .kinds import BOOL, INT, Array, Items, List, Record, Static
from .numbers import equal, less, minus, negation, require
from .operations import attribute
from .program import CHANGED, NUMBER, SMALL
from .records import all_fields, bit_for, new_record, opened, read_cell, write_cell
from .scopes import apply, bundled_type, emit, failure, fields_of, here, packed, scalar, type_of, unbundled, within
from .table import function_for, public_class
from .values import (
    Parts,
    Value,
    atoms_of,
    cases,
    entering,
    finish,
    forked,
    kind_of,
    matching,
    of_open_size,
    pattern_for,
    tensor_in,
    value_in,
)

_IN_PROGRESS = np.int32(1 << 30)
_MARK = RefType(SMALL.types()[0])


def _construct(constructor: expr.Constructor, args: Sequence[Expr], type: Type) -> Var:
    return emit(expr.Construct, constructor, pvector(args), type=type)


def _list_cases(chain: Expr) -> tuple[Any, Any, Var, Var]:
    """The arms for `Cons` and for `Nil`, and the fields of the first."""
    cons, type = constructors()["Cons"], type_of(chain)
    pattern, (first, rest) = pattern_for(expr.Constructor(cons.name, cons.fields_at(type), type))
    pattern = expr.ConstructorPattern(cons, pattern.fields, span=pattern.span)
    more, ended = matching(chain, [pattern, pattern_for(constructors()["Nil"])[0]])
    return more, ended, first, rest


class Entry:
    def __init__(self) -> None:
        self.forms = Forms()
        self._entered: dict[Any, tuple[expr.Constructor, Form, str]] = {}

    @cached_property
    def register_type(self) -> RefType:
        return RefType(self._named("Register"))

    def _named(self, hint: str) -> DataType:
        program = here().program
        return program.once((Entry, hint), lambda: DataType(program.type_names.fresh(hint)))

    def _helper(self, key: Any, hint: str, args: Sequence[Expr], result: Type, write: Callable[..., None]) -> Var:
        types = list(map(type_of, args))
        return here().program.helper((Entry, key, hint, *types, result), hint, types, result, write)(*args)

    # Inwards

    def inward(self, form: Form, outer: Any, books: Sequence[Expr]) -> Any:
        """`books` are the register, and a reference to its length."""
        kind, books = form.kind, books if form.may_change else ()
        if form.is_plain or isinstance(kind, Static):
            return value_in(kind, iter([outer]))
        if form.options is not None:
            types = kind.types()
            found = self._helper(
                form.kind, "take", [outer, *books], bundled_type(types), partial(self._take_choice, form)
            )
            return value_in(kind, iter(unbundled(found, len(types))))
        if isinstance(kind, Array):
            value = self._taken_array(kind, outer)
        elif form.is_collection:
            value = self._taken_collection(form, outer, books)
        elif isinstance(kind, Items) and kind.python_class is tuple:
            fields = zip(form.parts, fields_of(outer), strict=True)
            return tuple([self.inward(part, field, books) for part, field in fields])
        else:
            raise failure(CompileError, "no argument can hold this")
        if form.written_at:
            self._enter(form, "", atoms_of(value, kind), books)
        return value

    def _taken_array(self, kind: Array, tensor: Expr) -> Value:
        whole = Array(kind.dtype, kind.rank, kind.place)
        if kind.base_type is not whole.base_type and kind.place.is_written:
            raise failure(CompileError, "an argument cannot stand where the program keeps views of a larger array")
        return Value(whole, (emit(expr.RefNew, tensor, type=whole.types()[0]) if kind.place.is_written else tensor,))

    def _taken_collection(self, form: Form, chain: Expr, books: Sequence[Expr]) -> Any:
        kind = form.kind
        if is_table(kind):
            *parts, slots = kind.items[:4]
            made = Parts(
                kind.python_class, (*[lists.filled(part, ()) for part in parts], lists.filled(slots, [-1] * 8 + [0]))
            )
        else:
            made = lists.filled(kind, ())
        if form.parts[0].kind:
            atoms, inner = atoms_of(made, kind), books if form.parts[0].may_change else ()
            self._helper(kind, "take_items", [chain, *atoms, *inner], UNIT, partial(self._take_items, form))
        if form.written_at:
            first = made.parts[0] if isinstance(made, Parts) else made
            here().is_stale |= first.kind.place.root not in here().program.given_places()
            here().program.given.add(first.kind.place)
            lists.mark_unchanged(first)
        return made

    def _take_items(self, form: Form, itself: Callable[..., Var], chain: Var, *others: Var) -> None:
        made, books = value_in(form.kind, iter(others)), others[len(form.kind.types()) :]
        more, here().scope, first, rest = _list_cases(chain)
        finish([])
        here().scope = more
        item = self.inward(form.parts[0], first, books)
        if isinstance(made, Parts):
            call(function_for(dict, "fill"), made, *(item if issubclass(made.python_class, dict) else (item, None)))
        else:
            lists.push(made, item)
        finish([itself(rest, *others)])

    def _take_choice(self, form: Any, _: Any, outer: Var, *books: Var) -> None:
        options = [each for each in form.options if each.kind]
        patterns = [pattern_for(option.constructor) for option in options]
        for arm, option, (_, fields) in zip(
            matching(outer, [each for each, _ in patterns]), options, patterns, strict=True
        ):
            with entering(arm):
                parts = [self.inward(part, field, books) for part, field in zip(option.parts, fields, strict=True)]
                finish(atoms_of(self._taken_option(option, parts, books), form.kind))

    def _taken_option(self, option: Option, parts: Sequence[Any], books: Sequence[Expr]) -> Any:
        if not isinstance(kind := option.kind, Record):
            return parts[0] if parts else kind.value
        fields = dict(zip(kind.of.fields, parts, strict=True))
        if not option.written:
            return new_record(kind.of, fields)
        number = apply("add", emit(expr.RefRead, books[1], type=_MARK.content), scalar(1, SMALL.dtype))
        record = new_record(kind.of, fields, Value(SMALL, (number,)))
        for name, part in zip(kind.of.fields, option.parts, strict=True):
            if name in option.written:
                self._enter(part, name, record.atoms, books, kind)
        return record

    def _enter(self, form: Form, name: str, atoms: Sequence[Expr], books: Sequence[Expr], record: Any = None) -> None:
        """A thing of this form, or the field of a record."""
        (register, count), type, key = books, self.register_type.content, (record or form.kind, name)
        constructor = here().program.constructor(type, key, "Entered", [type, *map(type_of, atoms)])  # type: ignore[arg-type]
        self._entered[key] = constructor, form, name
        emit(
            expr.RefWrite,
            register,
            _construct(constructor, [emit(expr.RefRead, register, type=type), *atoms], type),
            type=UNIT,
        )
        more = apply("add", emit(expr.RefRead, count, type=_MARK.content), scalar(1, SMALL.dtype))
        emit(expr.RefWrite, count, more, type=UNIT)

    def new_count(self) -> Expr:
        return emit(expr.RefNew, scalar(0, SMALL.dtype), type=_MARK)

    # Outwards

    def outward(self, form: Form, value: Any) -> Expr:
        kind = form.kind
        if form.is_plain:
            return atoms_of(value, kind)[0]
        if form.options is not None:
            return self._helper(kind, "give", atoms_of(value, kind), form.type, partial(self._give_choice, form))
        if not can_cross(kind):
            raise _cannot_leave(kind)
        if isinstance(kind, Array):
            return of_open_size(tensor_in(value))
        if form.is_collection:
            return self._given_collection(form, value)
        items = zip(form.parts, value, strict=True) if form.parts else ()
        return packed(
            [self.outward(part, value_in(part.kind, iter(atoms_of(item, part.kind)))) for part, item in items]
        )

    def _given_collection(self, form: Form, value: Any) -> Expr:
        nil = _construct(constructors()["Nil"], [], form.type)
        if not form.parts[0].kind:
            return nil
        if isinstance(value, Parts):
            name = (
                "items"
                if issubclass(value.python_class, dict)
                else "members"
                if issubclass(value.python_class, set)
                else "in_order"
            )
            with within(form.kind):
                value = call(list, call(attribute(value, name)))
        args = [lists.length(value).atom, nil, *value.atoms]
        return self._helper(value.kind, "give_items", args, form.type, partial(self._give_items, form, value.kind))

    def _give_items(
        self, form: Form, kind: List, itself: Callable[..., Var], count: Var, chain: Var, *atoms: Var
    ) -> None:
        (here().scope, _), (more, _) = forked(equal(Value(INT, (count,)), 0))
        finish([chain])
        here().scope, element = more, form.parts[0]
        item = lists.get(Value(kind, atoms), last := minus(Value(INT, (count,)), 1))
        outer = self.outward(element, value_in(element.kind, iter(atoms_of(item, element.kind))))
        finish([itself(last.atom, _construct(constructors()["Cons"], [outer, chain], form.type), *atoms)])

    def _give_choice(self, form: Any, _: Any, *atoms: Var) -> None:
        for arm, member in cases(value_in(form.kind, iter(atoms))):
            with entering(arm):
                sort = kind_of(member).sort
                if (
                    option := next((each for each in form.options if each.kind and each.kind.sort == sort), None)
                ) is None:
                    raise _cannot_leave(kind_of(member))
                if option.written:
                    self._give_changeable(form, option, member)
                else:
                    finish([self._given_option(form, option, member)])

    def _given_option(self, form: Form, option: Option, member: Any) -> Expr:
        if isinstance(option.kind, Record) and option.layout and option.layout.function:
            raise _cannot_leave(option.kind)
        parts = all_fields(member) if isinstance(option.kind, Record) else [member]
        return _construct(option.constructor, list(map(self.outward, option.parts, parts)), form.type)

    def _give_changeable(self, form: Any, option: Option, record: Value) -> None:
        """One that was given goes back by its number. Only such records can form a cycle."""
        number, flags = opened(record)[NUMBER], opened(record)[CHANGED]
        if form.options[-1].kind is None:
            (here().scope, _), (own, _) = forked(less(0, number))
            finish([_construct(form.options[-1].constructor, number.atoms, form.type)])
            here().scope = own
        message = f"the result has a `{option.kind.of.name}` that holds itself, which cannot be returned"
        require(negation(equal(read_cell(flags), int(_IN_PROGRESS))), CompileError, message)
        write_cell(flags, _IN_PROGRESS)
        outer = self._given_option(form, option, record)
        write_cell(flags, np.int32(0))
        finish([outer])

    # Changes

    @cached_property
    def changes(self) -> Form:
        """Once all that is entered is known. Each option but the first stands for its one field."""
        program, type = here().program, self._named("Change")
        options = [Option(Static(Same), program.constructor(type, None, "Same", []), [])]
        for form in dict.fromkeys(form for _, form, _ in self._entered.values()):
            options.append(Option(form.kind, program.constructor(type, form.kind, "Changed", [form.type]), [form]))
        return Form(CHANGES, DataType("List", (type,)), [Form(None, type, options=options)])

    def listed_changes(self, register: Expr) -> Expr:
        args = [
            emit(expr.RefRead, register, type=self.register_type.content),
            _construct(constructors()["Nil"], [], self.changes.type),
        ]
        return self._helper(None, "list_changes", args, self.changes.type, self._list_changes)

    def _list_changes(self, itself: Callable[..., Var], entered: Var, chain: Var) -> None:
        patterns = [pattern_for(constructor) for constructor, _, _ in self._entered.values()]
        ended = pattern_for(here().program.empty_constructor(entered.type))[0]
        *arms, here().scope = matching(entered, [*[each for each, _ in patterns], ended])
        finish([chain])
        for arm, (_, (rest, *atoms)), ((kind, _), (_, form, name)) in zip(
            arms, patterns, self._entered.items(), strict=True
        ):
            with entering(arm):
                change = self._change(form, name, value_in(kind, iter(atoms)))
                finish([itself(rest, _construct(constructors()["Cons"], [change, chain], chain.type))])

    def _change(self, form: Form, name: str, thing: Any) -> Expr:
        change: Any = self.changes.parts[0]
        if name:
            flags = read_cell(opened(thing)[CHANGED]).atom
            has_changed = Value(
                BOOL, (apply("cast", apply("bitwise_and", flags, bit_for(thing.kind.of, name)), dtype="bool"),)
            )
            thing = read_cell(opened(thing)[name])
        else:
            has_changed = isinstance(form.kind, Array) or lists.has_changed(
                thing.parts[0] if isinstance(thing, Parts) else thing
            )
        root = here().scope
        for arm, holds in (arms := forked(has_changed)):
            with entering(arm):
                option = next(each for each in change.options if each.parts == [form] * holds)
                made = _construct(option.constructor, [self.outward(form, thing)] if holds else [], change.type)
                if len(arms) == 1:
                    return made
                finish([made])
        here().scope = root
        return root.close(change.type)


class Same:
    """In the place of a change."""


CHANGES = Items(list, ())  # as the kind of a form, it only tells the class


def _cannot_leave(kind: Any) -> Exception:
    name = public_class(kind.python_class).__name__
    return failure(CompileError, f"a `{name}` cannot leave compiled code: return what it gives, or a list of that")
