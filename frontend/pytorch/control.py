"""Branches and loops of a model. What is decided while it is read leaves no trace in the program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ...ir.dtypes import INDEX, highest
from ...ir.expr import Expr, If, Var
from ...ir.types import TensorType
from ..writing.blocks import COUNT, atoms_in, bundled, when
from ..writing.choices import fail
from ..writing.flow import TooNarrowError, widening_loop
from ..writing.scope import ModelError, current_scope, entered, inner_scope
from ..writing.tensors import constant, tensor_of
from .forms import Meeting, Path
from .library import RaisedError
from .memory import current_memory, now, using
from .numbers import Number, Scalar, as_tensor, calculated, require
from .places import reading

ENDLESS = int(highest(INDEX))  # the number of rounds of a `while`
_MOST_ROUNDS = 4096  # that are written out when no loop fits them
_MOST_ATTEMPTS = 3  # at a loop, each after one more round was written out
Branch = Callable[[], Sequence[Any]]
Body = Callable[[Scalar, Sequence[Any]], tuple[Scalar, Sequence[Any]]]  # gives whether to go on, and the state


@dataclass
class Unrolling:
    """Which loops of a fixed length are written out, so that their counters and their lists stay known."""

    most_rounds: int = 8
    most_copies: int = 64  # of a body, with the loops around it
    copies: int = 1  # of the code that is being read
    has_kept_a_loop: bool = False


unrolling: ContextVar[Unrolling] = ContextVar("unrolling")


def branched(condition: Scalar, then: Branch, otherwise: Branch, must_be_exact: bool = False) -> Sequence[Any]:
    """If it `must_be_exact`, a value that has no one form and rank on both paths is an error, which leaves no trace."""
    if not isinstance(condition, Number):
        return then() if condition else otherwise()
    since, paths = now(), []
    for branch, needed in ((then, calculated("__not__", condition)), (otherwise, condition)):
        try:
            with entered(inner_scope()) as scope, using(current_memory().new_child()) as memory:
                paths.append(Path(scope, memory, branch()))
        except RaisedError as fault:
            with reading("", fault.span):
                require(needed, str(fault))
            if not paths:
                return otherwise()
            current_scope().absorb(paths[0].scope)
            current_memory().update(paths[0].memory.maps[0])
            return paths[0].values
    meeting, blocks = Meeting(paths, since, current_scope().symbols), []
    if must_be_exact and not meeting.is_exact:
        raise ModelError("the branches give values of different kinds")
    for path in paths:
        with path.resumed():
            blocks.append(path.scope.block(bundled(meeting.atoms(path))))
    whole = current_scope().add(If(as_tensor(condition, "bool").expr(), *blocks))
    return meeting.built(atoms_in(whole, len(meeting.types())))


def looped(count: Scalar, goes_on: Scalar, state: Sequence[Any], body: Body) -> Sequence[Any]:
    """At most `count` rounds. The first ones are written out if the state has no one form until after them."""
    number, attempts, plan = 0, 0, unrolling.get()
    while not isinstance(goes_on, Number) and not isinstance(count, Number) and number < _MOST_ROUNDS:
        if not goes_on or number >= count:
            return state
        if count - number > min(plan.most_rounds, plan.most_copies // plan.copies) and attempts < _MOST_ATTEMPTS:
            with suppress(ModelError):
                state = _Loop(count, body, must_be_exact=True).run(number, goes_on, state)
                plan.has_kept_a_loop |= count != ENDLESS
                return state
            attempts += 1
        outer, plan.copies = plan.copies, plan.copies * min(int(count), plan.most_rounds)
        try:
            goes_on, state = body(number, state)
        finally:
            number, plan.copies = number + 1, outer
    return _Loop(count, body, must_be_exact=False).run(number, goes_on, state) if goes_on else state


class _Loop:
    """A tail-recursive function. Its body is read again until it ends in a state of the form that it began with."""

    def __init__(self, count: Scalar, body: Body, must_be_exact: bool) -> None:
        self._count, self._body, self._must_be_exact = count, body, must_be_exact
        self._since, self._outer = now(), current_scope()
        self._paths: list[Path] = []

    def run(self, number: int, goes_on: Scalar, state: Sequence[Any]) -> Sequence[Any]:
        start = Path(self._outer, current_memory().new_child(), state)
        self._meeting = self._meeting_with(start)
        counters = [("round", COUNT), ("goes_on", TensorType((), "bool"))]
        loop = widening_loop("loop", counters, lambda: [("state", type) for type in self._meeting.types()], self._round)
        firsts = constant(number, INDEX).expr(), as_tensor(goes_on, "bool").expr(), *self._meeting.atoms(start)
        return self._meeting.built(atoms_in(loop(*firsts), len(self._meeting.types())))

    def _meeting_with(self, path: Path) -> Meeting:
        self._paths.append(path)
        with entered(self._outer):
            meeting = Meeting(self._paths, self._since, self._outer.symbols)
        if self._must_be_exact and not meeting.is_exact:
            raise ModelError("the state of the loop has no one form")
        return meeting

    def _round(self, again: Callable[..., Expr], *params: Var) -> Expr:
        number, goes_on = map(tensor_of, params[:2])
        is_due = goes_on if self._count == ENDLESS else goes_on & (number < as_tensor(self._count, INDEX))

        def go_on() -> Expr:
            with using(current_memory().new_child()) as memory:
                try:
                    still, state = self._body(Number(number), self._meeting.built(params[2:]))
                except RaisedError as fault:
                    if self._must_be_exact or len(self._paths) > 1:
                        # A plain one, which no branch around the loop takes for its own.
                        raise ModelError(str(fault), fault.span) from None
                    fail(fault)  # in the first round, which the loop may not have
                    return bundled(params[2:])
            path, before = Path(current_scope(), memory, state), self._meeting
            self._meeting = self._meeting_with(path)
            if self._meeting.outline != before.outline:
                raise TooNarrowError
            return again((number + 1).expr(), as_tensor(still, "bool").expr(), *self._meeting.atoms(path))

        return when(is_due, go_on, lambda: bundled(params[2:]))
