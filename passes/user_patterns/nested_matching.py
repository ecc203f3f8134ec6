"""Match in Relay as a script holds it: a graph of nested, shared nodes, which need not have types yet.

Operators go by their names in Relay here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from ...base.immutable import immutable
from ...ir import expr
from ...ir.expr import Expr, Node
from ...ir.module import Module
from ...ir.traversal import children, postorder
from ...ir.types import ANY, Type
from ..graph_matching import Found, Goals, Matcher, operator_named
from ..graph_patterns import GraphPattern


@immutable
class Dominating(GraphPattern):
    """A `child` from which every path back leads through `path` to one `parent`, and that alone uses all those."""

    parent: GraphPattern
    path: GraphPattern
    child: GraphPattern


@immutable
class Deferred(GraphPattern):
    """Stands for a pattern that may hold this one, or else for anything. The parts are matched afresh each time."""

    target: Callable[[], GraphPattern | None]


@immutable
class Again(GraphPattern):
    """Notes one of the several values that `part` has matched."""

    part: GraphPattern


def all_matches(found: Found) -> list[tuple[GraphPattern, Expr]]:
    return [(part.part if isinstance(part, Again) else part, source) for part, source in found.items()]


def without_scope(node: Expr) -> Expr:
    while isinstance(node, expr.Block) and not node.bindings:
        node = node.result
    return node


class NestedMatcher(Matcher):
    """`types` gives None for a node that cannot be typed."""

    def __init__(self, root: Node, types: Callable[[Expr], Type | None]) -> None:
        super().__init__(Module(), {})
        self._root, self._types = root, types

    @cached_property
    def positions(self) -> dict[Node, int]:
        """Operands come before their users."""
        return {node: position for position, node in enumerate(postorder(self._root))}

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        users: dict[Node, list[Node]] = {node: [] for node in self.positions}
        for node in self.positions:
            for operand in children(node):
                users[operand].append(node)
        return users

    def source_of(self, subject: Expr) -> Expr:
        return without_scope(subject)

    def type_of(self, source: Expr) -> Type:
        return (source in self.positions and self._types(source)) or ANY

    def call_of(self, value: Expr) -> tuple[Expr, Sequence[Expr]] | None:
        if isinstance(value, expr.Apply):
            return operator_named(value.operator.relay_name), value.args
        return (value.callee, value.args) if isinstance(value, expr.Call) else None

    def ways(self, pattern: GraphPattern, source: Expr, found: Found) -> list[Goals]:
        match pattern:
            case Again():
                return [[]]
            case Deferred(target):
                inner = {} if (wanted := target()) is None else self.match(wanted, source)
                return [] if inner is None else [[(Again(part), each) for part, each in all_matches(inner)]]
            case Dominating() if self.match(pattern.child, source) is not None:
                between = self._between(pattern, source)
                return [] if between is None else [[*between, (pattern.child, source)]]
        return super().ways(pattern, source, found)

    def _between(self, pattern: Dominating, child: Expr) -> Goals | None:
        """The parent and the steps of the paths."""
        parent, steps, waiting = None, dict[Expr, Found](), _computed_operands(child)
        while waiting:
            if (node := waiting.pop(0)) is parent or node in steps:
                continue
            if parent is None and self.match(pattern.parent, node) is not None:
                parent = node
            elif (step := self.match(pattern.path, node)) is not None and _computed_operands(node):
                steps[node] = step
                waiting += _computed_operands(node)
            else:
                return None
        if parent is None or any(user not in (child, *steps) for node in (parent, *steps) for user in self.users[node]):
            return None
        noted = [(Again(part), each) for step in steps.values() for part, each in all_matches(step)]
        return [(pattern.parent, parent), *noted]


def _computed_operands(node: Expr) -> list[Expr]:
    operands = node.args if isinstance(node, expr.Call) else children(node)
    return [each for each in operands if isinstance(each, Expr) and not isinstance(each, expr.ATOMS)]
