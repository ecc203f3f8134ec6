"""Carry the values of one call between Python and its heap. Native functions do the work, and ask here for help."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ...base.errors import Span
from ...ir.types import RefType, Type
from ...passes.type_rules.unification import Solver
from ..bytecode.layouts import GUEST, Kind, Text
from ..runtime.words import word_at, write_words
from ..values import Record, Reference
from .adapting import Adapted, adapted
from .context import Context
from .paths import located
from .plans import Case, Plan, Plans, Use
from .tensor_arguments import MisfitError


class Reader:
    """What the kept parts of one result need in order to be read later."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner  # of its closures

    @cached_property
    def shared(self) -> WeakValueDictionary[Any, Any]:
        return WeakValueDictionary()

    def leaf(self, case: Case, word: int) -> Any:
        """A string of the program's own."""
        head: Any = case.layout.head
        return Record(head, ()) if case.plan.use is Use.HIDDEN else head.value


class Crossing:
    """A reference lives in Python between calls. It has a cell in the heap of each call that it takes part in."""

    use = Use.HIDDEN  # of the content of references
    has_cells = False
    takes_copies = False  # of references
    is_running = False  # then Python gets copies, and the program too
    role: Callable[[int], Any] | None = None  # of each argument, by its position
    asked_at: Span | None = None  # of the latest call of Python

    def __init__(self, owner: Any, context: Context, plans: Plans) -> None:
        self.owner, self.context, self.plans = owner, context, plans
        self.held: list[Any] = []  # Python's objects that the heap refers to

    @cached_property
    def solver(self) -> Solver:
        return Solver(exact=True)

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.owner if self.owner.may_give_closures else None)

    @cached_property
    def guests(self) -> list[Text]:
        """Strings and functions of Python's, which the program knows by their numbers from 1."""
        return []

    @cached_property
    def handles(self) -> dict[int, Any]:
        """Of the kept objects that the call can reach."""
        return {}

    @cached_property
    def returned(self) -> dict[int, np.ndarray]:
        """The arguments that may be overwritten, and so come back as themselves."""
        return {}

    @cached_property
    def stand_ins(self) -> dict[int, tuple[np.ndarray, np.ndarray, bytes]]:
        """For those that are no plain memory: the argument, a copy for the kernels, and its bytes before."""
        return {}

    @cached_property
    def adaptations(self) -> dict[tuple[int, Plan], tuple[Any, Adapted]]:
        """So that what is shared stays shared."""
        return {}

    # Into the heap

    def send(self, case: Case, values: tuple[Any, ...], target: int) -> None:
        """They go to the words after `target`, which itself tells the position of one that is refused."""
        context = self.context
        context.bridge.send(self, context.address, case.address, values, target, self.held, self.is_running)
        if self.has_cells:
            self._fill_cells()

    def send_one(self, plan: Plan | Case, value: Any) -> int:
        frame = array("q", [0, 0])
        self.held.append(value)
        self.send(plan.plans.single(plan), (value,), frame.buffer_info()[0])
        return frame[1]

    def answer(self, value: Any, type: Type) -> int:
        """The word for what Python gives in the middle of a call. A loop of such calls holds on to nothing."""
        held, self.held, self.is_running = self.held, [], True
        try:
            return self.send_one(self.plans.of(type), value)
        finally:
            self.held, self.is_running = held, False
            self.adaptations.clear()

    def origin(self) -> Span | None:
        """Where in the program the value that is being sent comes in."""
        return self.asked_at if self.is_running or not self.role else self.role(word_at(self.context.frame)).span

    def adapt(self, plan: Plan | Case, value: Any, frames: int) -> tuple[Any, int]:
        try:
            if isinstance(plan, Case):
                raise MisfitError("the value holds itself")
            if (known := self.adaptations.get((id(value), plan))) is None:
                known = value, plan.adapted(value) or adapted(self, value, plan)
                if isinstance(known[1][0], tuple | list):
                    self.adaptations[id(value), plan] = known
            return known[1][0], known[1][1].address
        except MisfitError as misfit:
            raise located(misfit, frames) from None

    def guest(self, text: Text) -> int:
        self.guests.append(text)
        layout = self.plans.conventions.layouts.of(GUEST, 0)
        self.plans.conventions.describe_layouts()
        return len(self.guests) << 32 | layout.immediate

    def opened(self, value: Any) -> Any:
        """A value that came out as an array, a handle, or its head and fields."""
        if isinstance(value, Reference):
            return Kind.REFERENCE, ()
        return (value.head, value.fields) if isinstance(value, Record) else value

    def cell_of(self, reference: Any) -> int:
        """The call keeps it alive."""
        if not getattr(reference, "is_live", True) and not self.takes_copies:
            raise MisfitError("a reference that a function of Python was given is a copy, which no call can take")
        self._start_cells()
        if reference not in self._cells:
            was_filling, self._is_filling = self._is_filling, True
            cell = self.plans.of(None, self.use).case(self.plans.conventions.layouts.of(Kind.REFERENCE, 1))
            self._add_cell(reference, self.send_one(cell, (self._unit(),)))
            self._unfilled.append(reference)
            self._is_filling = was_filling
        return self._cells[reference]

    def _start_cells(self) -> None:
        if not self.has_cells:
            self.has_cells, self._is_filling = True, False
            self._cells: dict[Any, int] = {}
            self._references: dict[int, Any] = {}
            self._unfilled: list[Any] = []
            self._unread: list[Any] = []

    def _add_cell(self, reference: Any, cell: int) -> None:
        self._cells[reference], self._references[cell] = cell, reference

    def _unit(self) -> Any:
        return Record(Kind.TUPLE, ())

    def _content_of(self, reference: Any) -> Any:
        return reference.content

    def _fill_cells(self) -> None:
        if self._is_filling:
            return
        self._is_filling = True
        while self._unfilled:
            cell = self._cells[reference := self._unfilled.pop()]
            content = self.send_one(self.plans.of(None, self.use), self._content_of(reference))
            self.context.runtime.release(self.context.address, word_at(cell + 8))
            write_words(cell + 8, [content])
        self._is_filling = False

    # Out of the heap

    def receive(self, plan: Plan, place: int) -> Any:
        """The value of the word at `place`."""
        context = self.context
        return context.bridge.receive(self, 0 if self.is_running else context.address, plan.address, place)

    def leaf(self, case: Case, word: int) -> Any:
        head: Any = case.layout.head
        if head is not Kind.REFERENCE:
            return self._text(self.guests[(word >> 32) - 1] if word >> 32 else head, case.plan.use)
        self._start_cells()
        if word not in self._references:
            self._add_cell(self._new_reference(), word)
            self._unread.append(self._references[word])
        reference = self._references[word]
        if isinstance(case.plan.type, RefType):
            reference.type = reference.type or case.plan.type
        return reference

    def _text(self, text: Text, use: Use) -> Any:
        return Record(text, ()) if use is Use.HIDDEN else text.value

    def _new_reference(self) -> Any:
        return Reference(self.owner, is_live=not self.is_running)

    def new_contents(self, also_of: Sequence[Any] = ()) -> dict[Any, Any]:
        """Of the references that have come out, of those that they hold in turn, and of these."""
        contents: dict[Any, Any] = {}
        self._unread += also_of
        while self._unread:
            if (reference := self._unread.pop()) not in contents:
                contents[reference] = self.receive(self.plans.of(None, self.use), self._cells[reference] + 8)
        return contents

    def commit(self) -> None:
        """Give each reference its new content, once nothing can fail any more."""
        if self.has_cells:
            for reference, content in self.new_contents(list(self._cells)).items():
                reference.content = content

    def drop_cells(self) -> None:
        for cell in self._references if self.has_cells else ():
            self.context.runtime.release(self.context.address, cell)

    def write_back(self) -> None:
        """Whether or not the call succeeded."""
        for own, stand_in, before in self.stand_ins.values():
            if stand_in.tobytes() != before:
                own[...] = stand_in

    def for_host_call(self) -> Crossing:
        """What Python gets in the middle of a call. Its references are copies."""
        copying = Crossing(self.owner, self.context, self.plans)
        copying.is_running, copying.guests = True, self.guests
        return copying
