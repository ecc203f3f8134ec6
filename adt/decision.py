"""Compile the patterns of a match into tests that each look at one constructor, once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import field

from ..base.classes import dataclass
from ..base.errors import CompileError, Span
from ..ir.expr import Constructor, ConstructorPattern, Pattern, TuplePattern, Var, VarPattern
from ..ir.limits import MAX_NESTING
from ..ir.module import Module

MAX_DECISIONS = 50_000


@dataclass(eq=False)
class Place:
    """The matched value, or field `index` of its `parent`, which is a tuple if there is no `constructor`."""

    parent: Place | None = None
    constructor: Constructor | None = None
    index: int = 0
    steps: dict[tuple[Constructor | None, int], Place] = field(default_factory=dict)

    def step(self, constructor: Constructor | None, index: int) -> Place:
        return self.steps.setdefault((constructor, index), Place(self, constructor, index))


@dataclass(frozen=True, eq=False)
class Chosen:
    clause: int


@dataclass(frozen=True, eq=False)
class Missed:
    pass


@dataclass(frozen=True, eq=False)
class Test:
    place: Place
    cases: dict[Constructor, Decision]
    default: Decision | None  # None if the cases are all the constructors


Decision = Chosen | Missed | Test
_Demands = tuple[tuple[Place, ConstructorPattern], ...]
_Row = tuple[int, _Demands]  # a clause, and what it still demands of the value


def decide(patterns: Sequence[Pattern], root: Place, module: Module, span: Span | None) -> Decision:
    """The decisions form a graph: where two paths leave the same demands open, they share what follows."""
    known: dict[tuple[_Row, ...], Decision] = {}

    def decision_for(rows: Sequence[_Row], depth: int) -> Decision:
        rows = tuple(_up_to_first_certain(rows))
        if rows not in known:
            if len(known) > MAX_DECISIONS or depth > MAX_NESTING:
                limits = f"more than {MAX_DECISIONS:,} tests, or more than {MAX_NESTING:,} in a row"
                raise CompileError(f"this match needs {limits}", span, help="split it into nested matches")
            known[rows] = Missed() if not rows else test_for(rows, depth) if rows[0][1] else Chosen(rows[0][0])
        return known[rows]

    def test_for(rows: Sequence[_Row], depth: int) -> Test:
        place = rows[0][1][0][0]  # the first clause cannot be settled without it
        by_constructor, others = _split(rows, place)
        cases = {case: decision_for(fitting, depth + 1) for case, fitting in by_constructor.items()}
        is_exhaustive = len(cases) == len(module.types[next(iter(cases)).result.name].constructors)
        return Test(place, cases, None if is_exhaustive else decision_for(others, depth + 1))

    return decision_for([(number, _demands(pattern, root)) for number, pattern in enumerate(patterns)], 0)


def _up_to_first_certain(rows: Sequence[_Row]) -> Iterator[_Row]:
    for row in rows:
        yield row
        if not row[1]:
            return


def _split(rows: Sequence[_Row], place: Place) -> tuple[dict[Constructor, list[_Row]], list[_Row]]:
    """The rows that remain for each constructor named at `place`, and those that remain for any other."""
    by_constructor: dict[Constructor, list[_Row]] = {}
    others: list[_Row] = []
    for row in rows:
        clause, demands = row
        position = next((i for i, (where, _) in enumerate(demands) if where is place), None)
        if position is None:
            for remaining in (others, *by_constructor.values()):
                remaining.append(row)
            continue
        pattern = demands[position][1]
        opened = (*demands[:position], *_field_demands(pattern, place), *demands[position + 1 :])
        by_constructor.setdefault(pattern.constructor, list(others)).append((clause, opened))
    return by_constructor, others


def subpatterns(pattern: Pattern, place: Place) -> list[tuple[Pattern, Place]]:
    if not isinstance(pattern, TuplePattern | ConstructorPattern):
        return []
    constructor = pattern.constructor if isinstance(pattern, ConstructorPattern) else None
    return [(inner, place.step(constructor, index)) for index, inner in enumerate(pattern.fields)]


def _demands(pattern: Pattern, place: Place) -> _Demands:
    return ((place, pattern),) if isinstance(pattern, ConstructorPattern) else _field_demands(pattern, place)


def _field_demands(pattern: Pattern, place: Place) -> _Demands:
    return tuple([demand for inner, where in subpatterns(pattern, place) for demand in _demands(inner, where)])


def variables_of(pattern: Pattern, place: Place) -> list[tuple[Var, Place]]:
    if isinstance(pattern, VarPattern):
        return [(pattern.var, place)]
    return [bound for inner, where in subpatterns(pattern, place) for bound in variables_of(inner, where)]
