"""Read a function for its arguments, in rounds, until one has found out nothing new."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pyrsistent import pvector

from ...base.classes import dataclass
from ...base.contexts import setting
from ...base.errors import CompileError, Span
from ...base.forks import new_lock
from ...base.names import NameSupply
from ...ir import expr
from ...ir.expr import Binding, Global, Var
from ...ir.limits import deep_recursion
from ...ir.module import Module
from .calls import Instance, active, call, lifted
from .entry import Entry
from .forms import Form, can_cross
from .functions.gradients import with_gradients
from .kinds import INT, NONE, Items, Kind, List, Slot, general, members_of
from .lists import stored
from .program import Outside, Program
from .samples import Sample, Samples
from .scopes import Reading, Scope, current, emit, here, packed, refusal
from .statements import Frame
from .table import entries, public_class
from .values import End, atoms_of, entering, finish, kind_of, placeholder, value_in, variables

_MAX_ROUNDS = 100
_lock = new_lock()  # what is known of a function's syntax is shared, and is worked out on demand


class Call(NamedTuple):
    """How a function is called. The position or the keyword of an argument is its root in the samples."""

    function: Any
    span: Span | None
    names: Mapping[Hashable, str]  # of the parameters, by argument
    constants: Mapping[Hashable, Any]  # the arguments that it is compiled for


@dataclass
class Translation:
    """`@main` takes the arguments but for the constants, and then the globals.

    If it may change them, it gives its result with the changes. It is then `@attempt`, which is also given a register,
    and `@changes`, which reads that even after a fault.
    """

    module: Module
    arguments: list[Form]
    result: Form
    changes: Form | None
    outsides: list[Outside]
    watches: dict[Hashable, tuple[Callable[[], Any], Any]]
    errors: dict[str, type[BaseException]]


def read(call: Call, samples: Samples, volatile: Collection[Hashable]) -> Translation:
    """The samples gain those of the globals."""
    with _lock, deep_recursion():
        entries()
        program, needs = Program(samples, set(volatile), Frame, _table_kind), dict[Hashable, Outside]()
        for _ in range(_MAX_ROUNDS):
            with setting(current, Reading(program, call.span)):
                if translation := _Round(call, needs).translation():
                    return translation
        raise CompileError("the kinds of the values in this function do not settle", call.span)


def _table_kind(collection: type, sample: Sample) -> Kind:
    from .library.sets import Set  # these are loaded by now
    from .library.tables import Table

    parts = [List(list, here().program.list_place((sample, collection, at))) for at in range(4)]
    for part in parts[2:]:
        part.place.element.widen(INT)
    if collection is set:
        parts[1].place.element.widen(NONE)
    return Items(Table if collection is dict else Set, tuple(parts))


class _Round:
    def __init__(self, call: Call, needs: dict[Hashable, Outside]) -> None:
        self._call, self._program, self._entry = call, here().program, Entry()
        self._instance = Instance(None, "main", {}, Slot("main"), None, needs)  # type: ignore[arg-type]
        self._span = here().span

    def translation(self) -> Translation | None:
        """None if the program must be read again."""
        try:
            ends = self._read_call()
            found = None if self._needs_another() else self._finished(ends)
        except CompileError:
            if not here().is_stale:
                raise
            return None
        return None if here().is_stale or not found else replace(found, module=with_gradients(found.module))

    def _needs_another(self) -> bool:
        if not here().is_stale and self._program.awaits_settling and not self._program.is_settled:
            self._program.is_settled = here().is_stale = True
        return here().is_stale

    def _read_call(self) -> list[End]:
        call_of, program = self._call, self._program
        roots = [root for root in call_of.names if root not in call_of.constants]
        for root in roots:
            program.once((Call, root), lambda root=root: program.slot((Call, root)).widen(program.kind_of_root(root)))
        self._kinds = {root: program.slot((Call, root)).kind for root in roots}
        self._held = {root: variables(kind, call_of.names[root]) for root, kind in self._kinds.items()}
        values = {
            root: value_in(self._kinds[root], iter(self._held[root]))
            if root in roots
            else lifted(call_of.constants[root])
            for root in call_of.names
        }
        active().append(self._instance)
        self._body = here().scope
        with entering(self._body):
            args = [value for root, value in values.items() if isinstance(root, int)]
            result = call(
                call_of.function, *args, **{root: value for root, value in values.items() if isinstance(root, str)}
            )
            return [End(here().scope, {"": stored(result)})]
        return []

    def _finished(self, ends: Sequence[End]) -> Translation:
        program, entry, needs = self._program, self._entry, list(self._instance.needs.values())
        for span, places in program.copies.items():
            if any(place.is_written for place in places):
                message = "NumPy may make this a view, and the program writes to it or to its source"
                raise CompileError(message, span, "take a `.copy()` of the source first")
        kind = general(kind_of(ends[0].values[""])) if ends else NONE
        if not any(map(can_cross, members_of(kind))):
            name = public_class(members_of(kind)[0].python_class).__name__
            raise refusal(
                f"a `{name}` cannot be returned from compiled code", "return what it gives, or a list of that"
            )
        result = entry.forms.of(kind)
        for end in ends:
            with entering(end.scope):
                finish([entry.outward(result, value_in(kind, iter(atoms_of(end.values[""], kind))))])
        kinds = [*self._kinds.values(), *[program.slot(need.key).kind for need in needs]]
        held = [*self._held.values(), *[self._instance.outsides[need.key] for need in needs]]
        names = [*[self._call.names[root] for root in self._kinds], *[need.name for need in needs]]
        names = list(map(NameSupply().fresh, names))
        forms = list(map(entry.forms.of, kinds))
        params = [Var(name, form.type, span=self._span) for name, form in zip(names, forms, strict=True)]
        may_change = any(form.may_change for form in forms)
        register = [Var("register", entry.register_type, span=self._span)] * may_change
        here().scope = start = Scope()
        books = [*register, entry.new_count()] if may_change else []
        for form, param, own in zip(forms, params, held, strict=True):
            atoms = atoms_of(entry.inward(form, param, books), form.kind)
            start.bindings += [Binding(var, atom, span=self._span) for var, atom in zip(own, atoms, strict=True)]
        self._body.bindings[:0] = start.bindings
        program.define("attempt" if may_change else "main", [*register, *params], self._body, result.type)
        if may_change:
            self._define_main(params, result)
        return Translation(
            program.module(),
            forms,
            result,
            entry.changes if may_change else None,
            needs,
            program.watches,
            program.errors,
        )

    def _define_main(self, given: Sequence[Var], result: Form) -> None:
        program, entry = self._program, self._entry
        here().scope = body = Scope()
        finish([entry.listed_changes(register := Var("register", entry.register_type, span=self._span))])
        program.define("changes", [register], body, entry.changes.type)
        here().scope = body = Scope()
        params = [Var(each.name, each.type, span=each.span) for each in given]
        register = emit(expr.RefNew, placeholder(entry.register_type.content), type=entry.register_type)
        value = emit(expr.Call, Global("attempt"), pvector([register, *params]), type=result.type)
        finish(
            [both := packed([value, emit(expr.Call, Global("changes"), pvector([register]), type=entry.changes.type)])]
        )
        program.define("main", params, body, both.type)
