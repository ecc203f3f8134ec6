"""Several patterns that each match a variable of their own, and conditions on which of those reads which."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...base.ordering import reached
from ...ir.expr import Binding, Var
from ...ir.relations import rank_of
from ...ir.traversal import nodes_in
from ...ir.types import TENSOR_TYPES, ShapeType
from ..graph_matching import Matcher
from ..graph_patterns import GraphPattern

Assignment = dict[GraphPattern, Var]


class Use(NamedTuple):
    used: GraphPattern
    user: GraphPattern
    position: int | None  # among the user's operands
    is_only: bool


@dataclass
class Relations:
    uses: list[Use] = field(default_factory=list)
    same_shapes: list[tuple[GraphPattern, ...]] = field(default_factory=list)

    def matches(self, bindings: Sequence[Binding], matcher: Matcher) -> Iterator[Assignment]:
        """In the order of the program."""
        if self.uses:
            yield from _Search(self, bindings, matcher).extensions({})


class _Search:
    def __init__(self, relations: Relations, bindings: Sequence[Binding], matcher: Matcher) -> None:
        self._relations, self._matcher = relations, matcher
        self._operands = {each.var: list(nodes_in(each.value, Var)) for each in bindings}
        self._users: dict[Var, dict[Var, None]] = {}
        for user, operands in self._operands.items():
            for operand in operands:
                self._users.setdefault(operand, {})[user] = None
        self._order = list(reached([use.used for use in relations.uses], self._neighbours))

    def _neighbours(self, pattern: GraphPattern) -> list[GraphPattern]:
        return [use.user if use.used is pattern else use.used for use in self._relations.uses if pattern in use[:2]]

    def extensions(self, chosen: Assignment) -> Iterator[Assignment]:
        if len(chosen) == len(self._order):
            if all(_have_one_shape([chosen.get(each) for each in alike]) for alike in self._relations.same_shapes):
                yield chosen
            return
        pattern = self._order[len(chosen)]
        for var in self._candidates(pattern, chosen):
            trial = {**chosen, pattern: var}
            if var not in chosen.values() and self._keeps_uses(trial) and self._matcher.match(pattern, var) is not None:
                yield from self.extensions(trial)

    def _candidates(self, pattern: GraphPattern, chosen: Assignment) -> list[Var]:
        for use in self._relations.uses:
            if use.user is pattern and use.used in chosen:
                return list(self._users.get(chosen[use.used], ()))
            if use.used is pattern and use.user in chosen:
                return list(dict.fromkeys(self._operands.get(chosen[use.user], ())))
        return list(self._users)

    def _keeps_uses(self, chosen: Assignment) -> bool:
        known = [use for use in self._relations.uses if use.used in chosen and use.user in chosen]
        return all(self._holds(use, chosen[use.used], chosen[use.user]) for use in known)

    def _holds(self, use: Use, used: Var, user: Var) -> bool:
        users = self._users.get(used, {})
        if user not in users or (use.is_only and len(users) > 1):
            return False
        call = self._matcher.call_of(self._matcher.value_of(user))
        lists = [self._operands[user], call[1] if call else ()]  # TVM counts only the variables
        return use.position is None or any(used in each[use.position : use.position + 1] for each in lists)


def _have_one_shape(variables: Sequence[Var | None]) -> bool:
    types = [var and var.type for var in variables]
    shapes = {
        type.sizes if isinstance(type, (*TENSOR_TYPES, ShapeType)) and rank_of(type) is not None else (None,)
        for type in types
    }
    return len(shapes) == 1 and None not in shapes.pop()
