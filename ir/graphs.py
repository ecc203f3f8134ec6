"""Variables in expressions that still nest and share nodes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..base.ordering import reached
from .expr import Expr, Node, Var
from .traversal import binders, children, map_children, postorder


def bound_variables(root: Node) -> list[Var]:
    """Outermost first."""
    return list(dict.fromkeys(var for node in reached([root], children) for var in binders(node)))


def free_variables(root: Node) -> list[Var]:
    """Those that nothing in `root` binds, in the order of their first use."""
    nodes = postorder(root)
    bound = {var for node in nodes for var in binders(node)}
    return [node for node in nodes if isinstance(node, Var) and node not in bound]


def with_replacements(root: Node, replacements: Mapping[Var, Expr]) -> Any:
    """What is shared stays shared."""
    done: dict[Node, Any] = {}
    for node in postorder(root):
        done[node] = replacements.get(node, node) if isinstance(node, Var) else map_children(node, done.__getitem__)
    return done[root]


def with_variables(root: Node, renamed: Mapping[Var, Var]) -> Any:
    """Unlike `with_replacements`, also where they are bound."""

    def rename(var: Var) -> Var:
        return renamed.get(var, var)

    done: dict[Node, Any] = {}
    for node in postorder(root):
        done[node] = rename(node) if isinstance(node, Var) else map_children(node, done.__getitem__, rename)
    return done[root]
