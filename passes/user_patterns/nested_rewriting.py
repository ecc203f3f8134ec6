"""Replace the matches of a pattern in nested Relay, or move each into a function of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pyrsistent import pmap, pvector

from ...base.ordering import finishing_order, reached
from ...ir import expr
from ...ir.expr import Expr, Function, Node, Var
from ...ir.graphs import free_variables
from ...ir.traversal import binders, children, map_children, postorder
from ...ir.types import Hole
from ..graph_matching import Found
from ..graph_patterns import CallOf, FieldOf, GraphPattern, Is, Parted, TupleOf
from .nested_matching import NestedMatcher, all_matches, without_scope

PARTITIONED = "PartitionedFromPattern"  # an attribute of a function: the kinds of node that it holds


@dataclass(frozen=True)
class Group:
    """One match. `members` are the nodes that it computes, operands first, and `inputs` those that they read."""

    found: Found
    members: list[Node]
    inputs: list[Expr]

    @property
    def root(self) -> Any:
        return self.members[-1]


Replacer = Callable[[Group, Mapping[Node, Any]], Expr]  # it is also shown what each earlier node has become


def with_matches_replaced(root: Node, pattern: GraphPattern, matcher: NestedMatcher, replace: Replacer) -> Any:
    """Later nodes are tried first, and no node belongs to two matches."""
    groups, done = _groups(pattern, matcher), dict[Node, Any]()
    for node in matcher.positions if groups else ():
        done[node] = node if isinstance(node, expr.ATOMS) else map_children(node, done.__getitem__)
        if node in groups:
            done[node] = replace(groups[node], done)
    return done.get(root, root)


def _groups(pattern: GraphPattern, matcher: NestedMatcher) -> dict[Node, Group]:
    groups: dict[Node, Group] = {}
    taken: set[Node] = set()
    for node in reversed(matcher.positions):
        if isinstance(node, Function) and PARTITIONED in node.attrs:
            taken.update(postorder(node))
        if node in taken or not isinstance(node, Expr) or isinstance(node, Var) or without_scope(node) is not node:
            continue
        if (found := matcher.match(pattern, node)) is None:
            continue
        group = _group(node, found)
        computed = [each for each in group.members if not isinstance(each, (*expr.ATOMS, Function))]
        if taken.isdisjoint(computed) and _is_used_only_through(node, computed, matcher):
            groups[node] = group
            taken.update(computed)
    return groups


def _group(root: Expr, found: Found) -> Group:
    matches = all_matches(found)
    inner: set[Node] = {
        root,
        *[node for part, node in matches if isinstance(part, CallOf | TupleOf | FieldOf | Parted)],
    }
    inner |= {node for part, node in matches if isinstance(part, Is) and isinstance(node, expr.Constant)}
    scoped = [node for each in inner if not isinstance(each, Function) for node in (each, *children(each))]
    bound = {var for node in scoped for var in binders(node)}

    def belongs(node: Node) -> bool:
        is_part = not isinstance(node, Expr) or without_scope(node) is not node
        is_bound = bool(bound) and not bound.isdisjoint(free_variables(node))
        return node in inner or is_part or is_bound or isinstance(node, Function | expr.Global)

    def own_parts(node: Node) -> list[Node]:
        return [] if isinstance(node, Function) else list(filter(belongs, children(node)))

    members = finishing_order([root], own_parts, set())
    read = [part for node in members if not isinstance(node, Function) for part in children(node) if not belongs(part)]
    named = [each for part, node in matches for each in (children(node) if _takes_any(part) else [node])]
    in_order = dict.fromkeys([*[node for node in named if node in read], *read])
    return Group(found, members, [node for node in in_order if isinstance(node, Expr)])


def _takes_any(part: GraphPattern) -> bool:
    """Whether it has no patterns for its operands."""
    return (isinstance(part, CallOf) and not part.args) or (isinstance(part, Parted) and not part.parts)


def _is_used_only_through(root: Node, members: list[Node], matcher: NestedMatcher) -> bool:
    """Whatever else reads a member must itself end in the root."""
    last = matcher.positions[root]

    def users(node: Node) -> list[Node]:
        return matcher.users[node] if matcher.positions[node] < last else []

    return all(matcher.positions[node] <= last for node in reached(members, users))


def as_call_of_function(group: Group, done: Mapping[Node, Any], attrs: Mapping[str, Any]) -> Expr:
    span = group.root.span
    params = [Var(f"FunctionVar_{position}", Hole(), span=span) for position in range(len(group.inputs))]
    inner: dict[Node, Node] = dict(zip(group.inputs, params, strict=True))
    for node in group.members:
        inner[node] = done[node] if isinstance(node, Function) else map_children(node, inner.__getitem__)
    body: Any = inner[group.root]
    marks = pmap({PARTITIONED: "".join(map(_word_for, postorder(body))), **attrs})
    function = Function(pvector(params), expr.as_block(body), Hole(), attrs=marks, span=span)
    return expr.Call(function, pvector([done[node] for node in group.inputs]), span=span)


_WORDS = {expr.Tuple: "Tuple_", Function: "Function", expr.Binding: "Let_", expr.If: "If_", expr.Match: "Match_"}


def _word_for(node: Node) -> str:
    if isinstance(node, expr.Apply):
        return f"{node.operator.relay_name}_"
    if isinstance(node, expr.Projection):
        return f"TupleGetItem{node.index}_"
    return "Call_" if isinstance(node, expr.Call | expr.Construct) else _WORDS.get(type(node), "")
