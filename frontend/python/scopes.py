"""The code that is being written, and the place in it where the next operation goes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
from pyrsistent import pvector

from ...base.errors import CompileError, Span
from ...ir.expr import Apply, Binding, Block, Constant, Expr, Match, Projection, Tuple, Var, constant
from ...ir.loop_builder import OperatorError
from ...ir.types import TupleType, Type
from ...ops.registry import RELAY_OPERATORS
from ...ops.static_types import result_type

if TYPE_CHECKING:
    from .program import Program

_MAX_BINDINGS = 200_000  # in one round


class UnreachableError(Exception):
    """No run gets past this point, as far as this round knows."""


class FinalError(CompileError):
    """A refusal within a function of the user's, which its callers must not put off until the run."""


class NeedsConstantError(FinalError):
    """It might be compiled for the value of an argument."""

    def __init__(
        self, role: str, help: str = "write a number, a global name or a parameter of the compiled function"
    ) -> None:
        super().__init__(f"{role} must be known before the run", here().span, help)


class Scope:
    """A block. It ends in a result, or forks into arms, or else no run gets to its end.

    The arms of a fork stay open, so where only one goes on, the rest of the code is simply written into it.
    """

    def __init__(self, outer: Scope | None = None) -> None:
        self.outer = outer
        self.bindings: list[Binding] = []
        self.opened: dict[Expr, Any] = dict(outer.opened) if outer else {}  # the fields of each record that is open
        self.result: Expr | None = None
        self.arms: list[Scope] = []
        self._branching: Callable[[list[Block]], Expr] | None = None

    def lies_within(self, other: Scope) -> bool:
        scope: Scope | None = self
        while scope and scope is not other:
            scope = scope.outer
        return scope is other

    def fork(self, count: int, branching: Callable[[list[Block]], Expr]) -> list[Scope]:
        self.arms, self._branching = [Scope(self) for _ in range(count)], branching
        return self.arms

    def emptied(self) -> Scope:
        self.bindings, self.arms, self._branching, self.result = [], [], None, None
        return self

    def close(self, type: Type) -> Var:
        """Bind what the arms give, and go on here."""
        nothing = Match(constant(False), pvector(), complete=False, span=here().span)
        value = self._branching([arm.block(type) for arm in self.arms]) if self._branching else nothing
        self.arms, self._branching = [], None
        self.bindings.append(Binding(var := Var("", type, span=value.span), value, span=value.span))
        return var

    def block(self, type: Type) -> Block:
        result = self.result or self.close(type)
        return Block(pvector(self.bindings), result, span=here().span)


class Reading:
    """One round over a program. `site` tells this place from all others, and is the same in every round."""

    def __init__(self, program: Program, span: Any) -> None:
        self.program, self.scope = program, Scope()
        self.span: Span = span
        self.site: Hashable = ()
        self.is_stale = False  # a fact has changed on which code of this round was built
        self.bindings = self.depth = 0
        self.parts: dict[Expr, tuple[Var, int]] = {}  # for each projection
        self.made: dict[Hashable, Any] = {}  # functions and constructors


current: ContextVar[Reading] = ContextVar("reading")
here = current.get


@contextmanager
def within(label: Hashable) -> Iterator[None]:
    reading = here()
    outer, reading.site = reading.site, (reading.site, label)
    try:
        yield
    finally:
        reading.site = outer


def refusal(message: str, help: str | None = None) -> CompileError:
    return CompileError(message, here().span, help)


def type_of(atom: Any) -> Any:
    return atom.type


def emit(node: type[Any], *parts: Any, type: Type, name: str = "") -> Var:
    """Bind a new node of this class."""
    return bind(node(*parts, span=here().span), type, name)


def bind(value: Expr, type: Type, name: str = "") -> Var:
    reading = here()
    if (count := reading.bindings + 1) > _MAX_BINDINGS:
        raise refusal(f"the compiled function would have more than {_MAX_BINDINGS:,} operations")
    reading.bindings, var = count, Var(name, type, span=reading.span)
    reading.scope.bindings.append(Binding(var, value, span=reading.span))
    return var


def packed(atoms: Sequence[Expr]) -> Var:
    return emit(Tuple, pvector(atoms), type=TupleType(tuple(map(type_of, atoms))))


def bundled(atoms: Sequence[Expr]) -> Expr:
    """One needs no tuple, and neither do the fields of one, which keeps a tail call one."""
    whole, _ = here().parts.get(atoms[0], (None, 0)) if len(atoms) > 1 else (None, 0)
    if whole and [here().parts.get(atom) for atom in atoms] == [(whole, at) for at in range(len(whole.type.parts))]:
        return whole
    return atoms[0] if len(atoms) == 1 else packed(atoms)


def bundled_type(types: Sequence[Type]) -> Type:
    return types[0] if len(types) == 1 else TupleType(tuple(types))


def unbundled(whole: Var, count: int) -> list[Any]:
    return [whole] if count == 1 else fields_of(whole)


def fields_of(whole: Var) -> list[Any]:
    fields = [emit(Projection, whole, at, type=type) for at, type in enumerate(whole.type.parts)]
    here().parts.update({field: (whole, at) for at, field in enumerate(fields)})
    return fields


def scalar(value: Any, dtype: str) -> Constant:
    with np.errstate(all="ignore"):
        return constant(np.array(value, dtype), here().span)


def apply(name: str, *operands: Expr | Sequence[Expr], **attributes: Any) -> Var:
    """An operator of Relay. What its type rule refuses, NumPy would refuse when it got there."""
    operator = RELAY_OPERATORS[name](**attributes)
    args = [each if isinstance(each, Expr) else packed(each) for each in operands]
    try:
        type = result_type(operator, list(map(type_of, args)), args)
    except OperatorError as fault:
        raise failure(ValueError, str(fault)) from None
    return emit(Apply, operator, pvector(args), type=type)


def require_atom(condition: Expr, message: str, values: Sequence[Expr] = ()) -> None:
    args = pvector([condition, packed(values)])
    emit(Apply, RELAY_OPERATORS["py.require"](message=message), args, type=type_of(condition))


def require_that(condition: Expr, error: type[BaseException], message: str, values: Sequence[Expr] = ()) -> None:
    require_atom(condition, f"{here().program.error_name(error)}: {message}", values)


def failure(error: type[BaseException], message: str) -> UnreachableError:
    """The run raises this exception here. Raise what this gives."""
    require_that(scalar(False, "bool"), error, message)
    return UnreachableError()
