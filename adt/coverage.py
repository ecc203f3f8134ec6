"""Find the values that a match misses."""

from __future__ import annotations

from pyrsistent import pvector

from ..ir.expr import Constructor, ConstructorPattern, Match, Pattern, TuplePattern, Wildcard
from ..ir.module import Module
from ..ir.script_text import tuple_text
from .decision import Decision, Missed, Place, Test, decide


def missed_patterns(match: Match, module: Module, limit: int = 10_000) -> list[Pattern]:
    """Up to `limit` patterns whose values fit no clause."""
    root, missed = Place(), []
    choices: dict[Place, Constructor] = {}
    covered: set[Decision] = set()

    def search(decision: Decision) -> None:
        before = len(missed)
        if isinstance(decision, Missed):
            missed.append(_pattern(root, choices))
        elif isinstance(decision, Test) and decision not in covered:
            for constructor in module.types[next(iter(decision.cases)).result.name].constructors:
                if len(missed) < limit and (following := decision.cases.get(constructor, decision.default)):
                    choices[decision.place] = constructor
                    search(following)
            choices.pop(decision.place, None)
        if len(missed) == before:
            covered.add(decision)

    search(decide([clause.pattern for clause in match.clauses], root, module, match.span))
    return missed


def _pattern(place: Place, choices: dict[Place, Constructor]) -> Pattern:
    if constructor := choices.get(place):
        fields = [_pattern(place.step(constructor, index), choices) for index in range(len(constructor.fields))]
        return ConstructorPattern(constructor, pvector(fields))
    fields = [_pattern(inner, choices) for (owner, _), inner in place.steps.items() if owner is None]
    return TuplePattern(pvector(fields)) if fields else Wildcard()


def pattern_text(pattern: Pattern) -> str:
    if not isinstance(pattern, ConstructorPattern | TuplePattern):
        return "_"
    fields = [pattern_text(field) for field in pattern.fields]
    if isinstance(pattern, TuplePattern):
        return tuple_text(fields)
    return f"{pattern.constructor.name}({', '.join(fields)})" if fields else pattern.constructor.name
