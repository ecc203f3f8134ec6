"""Solve equations between types, and hold the constraints that must wait for a hole to be filled."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable

from ...base.classes import dataclass
from ...base.errors import Span
from ...ir.types import UNIT, FuncType, Hole, TensorType, Type, substitute


class MismatchError(Exception):
    pass


@dataclass(eq=False)
class Constraint:
    """`attempt` returns the holes that it waits for, or none once it holds."""

    attempt: Callable[[], list[Type]]
    span: Span | None
    subject: str  # what cannot be typed while it waits
    last_resort: Callable[[], None] | None = None


def holes_in(type: Type) -> list[Type]:
    return [variable for variable in type.variables if isinstance(variable, Hole)]


class Solver:
    def __init__(self, exact: bool = False, ignores_sizes: bool = False) -> None:
        """With `exact`, a `?` equals only another."""
        self._exact, self._ignores_sizes = exact, ignores_sizes
        self._widened: set[Type | None] = set()
        self.open: dict[Constraint, None] = {}
        self._solution: dict[Type, Type] = {}
        self._watchers: defaultdict[Type, list[Constraint]] = defaultdict(list)
        self._woken: deque[Constraint] = deque()

    def head(self, type: Type) -> Type:
        """`type`, or what fills it if it is a hole."""
        last = self._last_filled(type)
        return type if last is None else self._solution[last]

    def _last_filled(self, type: Type) -> Type | None:
        chain = []
        while type in self._solution:
            chain.append(type)
            type = self._solution[type]
        self._solution.update((hole, chain[-1]) for hole in chain[:-1])
        return chain[-1] if chain else None

    def resolve(self, type: Type) -> Type:
        """`type` with every hole filled as far as is known."""
        return self._resolved(type, {}) if type.variables else type

    def settled(self, type: Type) -> Type:
        """The same, with `()` in each hole that nothing has filled."""
        type = self.resolve(type)
        return substitute(type, dict.fromkeys(holes_in(type), UNIT))

    def _resolved(self, type: Type, done: dict[Type, Type]) -> Type:
        type = self.head(type)
        if type not in done:
            is_final = not any(variable in self._solution for variable in type.variables)
            done[type] = type if is_final else type.with_parts([self._resolved(part, done) for part in type.parts])
        return done[type]

    def unify(self, expected: Type, actual: Type) -> None:
        """Let a value of type `actual` stand where `expected` is needed. `?` fits any size, either way round.

        A hole that is expected to hold both a known size and `?` is widened to `?`.
        """
        filled = self._last_filled(expected)
        expected, actual = self.head(expected), self.head(actual)
        if expected is actual:
            return
        if isinstance(expected, Hole) or isinstance(actual, Hole):
            return self._fill(*((expected, actual) if isinstance(expected, Hole) else (actual, expected)))
        self._unify_parts(expected, actual)
        if filled and (wider := self.resolve(actual)).has_unknown_dim:
            narrow = self.resolve(expected)
            self._solution[filled] = _widened(narrow, wider)
            if self._solution[filled] is not narrow:
                self._widened.add(filled)

    def was_widened(self, hole: Type) -> bool:
        return self._last_filled(hole) in self._widened

    def _unify_parts(self, expected: Type, actual: Type) -> None:
        if isinstance(expected, TensorType) and isinstance(actual, TensorType):
            sizes = () if self._ignores_sizes else zip(expected.shape, actual.shape, strict=False)
            alike = expected.dtype == actual.dtype and len(expected.shape) == len(actual.shape)
            if self._exact or not alike or any(a != b and None not in (a, b) for a, b in sizes):
                raise MismatchError
            return
        if isinstance(expected, FuncType) and isinstance(actual, FuncType):
            return self._unify_functions(expected, actual)
        parts = expected.parts
        if type(expected) is not type(actual) or len(parts) != len(actual.parts):
            raise MismatchError
        if actual.with_parts(parts) is not expected:
            raise MismatchError
        for index, part in enumerate(parts):
            self.unify(part, actual.parts[index])

    def _unify_functions(self, expected: FuncType, actual: FuncType) -> None:
        if (len(expected.params), len(expected.type_params)) != (len(actual.params), len(actual.type_params)):
            raise MismatchError
        renaming = dict(zip(actual.type_params, expected.type_params, strict=True))
        *params, result = [substitute(self.resolve(part), renaming) if renaming else part for part in actual.parts]
        for index, param in enumerate(params):
            self.unify(param, expected.params[index])
        self.unify(expected.result, result)

    def _fill(self, hole: Type, type: Type) -> None:
        type = self.resolve(type)
        if hole in type.variables:
            raise MismatchError
        self._solution[hole] = type
        self._woken += self._watchers.pop(hole, ())

    def require(self, constraint: Constraint) -> None:
        self.open[constraint] = None
        self._woken.append(constraint)
        self.propagate()

    def propagate(self) -> None:
        while self._woken:
            constraint = self._woken.popleft()
            if constraint in self.open:
                self._watch(constraint, constraint.attempt())

    def _watch(self, constraint: Constraint, holes: Iterable[Type]) -> None:
        if not holes:
            del self.open[constraint]
        for hole in holes:
            self._watchers[hole].append(constraint)

    def take_last_resorts(self) -> None:
        for constraint in list(self.open):
            if constraint in self.open and constraint.last_resort:
                constraint.last_resort()
                self.propagate()


def _widened(narrow: Type, other: Type) -> Type:
    if isinstance(narrow, TensorType) and isinstance(other, TensorType):
        sizes = zip(narrow.shape, other.shape, strict=True)
        return TensorType(tuple(a if a == b else None for a, b in sizes), narrow.dtype)
    if not other.has_unknown_dim:
        return narrow
    return narrow.with_parts([_widened(a, b) for a, b in zip(narrow.parts, other.parts, strict=True)])
