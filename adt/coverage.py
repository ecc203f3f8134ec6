"""Find a value that a match misses."""

from __future__ import annotations

from ..ir.expr import Constructor, Match
from ..ir.module import Module
from .decision import Decision, Missed, Place, Test, decide


def missed_value(match: Match, module: Module) -> str | None:
    """A pattern, as text, whose values fit no clause. None if the match covers its type."""
    root = Place()
    decision = decide([clause.pattern for clause in match.clauses], root, module, match.span)
    choices: dict[Place, Constructor] = {}
    return _show(root, choices) if _reaches_miss(decision, module, choices, set()) else None


def _reaches_miss(decision: Decision, module: Module, choices: dict[Place, Constructor], seen: set[Decision]) -> bool:
    """On success, `choices` holds the constructors that lead to the miss."""
    if not isinstance(decision, Test) or decision in seen:
        return isinstance(decision, Missed)
    seen.add(decision)
    for constructor in module.types[next(iter(decision.cases)).result.name].constructors:
        following = decision.cases.get(constructor, decision.default)
        if following and _reaches_miss(following, module, choices, seen):
            choices[decision.place] = constructor
            return True
    return False


def _show(place: Place, choices: dict[Place, Constructor]) -> str:
    if constructor := choices.get(place):
        fields = [_show(place.step(constructor, index), choices) for index in range(len(constructor.fields))]
        return f"{constructor.name}({', '.join(fields)})" if fields else constructor.name
    fields = [_show(inner, choices) for (owner, _), inner in place.steps.items() if owner is None]
    return f"({', '.join(fields)}{',' if len(fields) == 1 else ''})" if fields else "_"
