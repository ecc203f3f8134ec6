"""Turn Relay's graphs of nested, shared expressions into flat blocks.

A node is bound once, in the innermost scope that encloses all its uses, at the point where left-to-right
evaluation first needs it. After this pass a value is shared by name only, so no pass can copy one by accident.
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import field, replace
from typing import Any

from pyrsistent import pvector

from ...base.classes import dataclass
from ...base.errors import CompileError, known_as
from ...ir.expr import ATOMS, Binding, Block, Clause, Expr, Function, If, Node, Var, as_block
from ...ir.limits import MAX_NESTING
from ...ir.traversal import binders, children, map_children, postorder
from ...ir.types import Hole, Type, substitute

_Task = Generator[Any, Any, Any]  # yields the tasks whose results it needs


def normal_function(function: Function) -> Function:
    return _run(_Flattener(function).rebuilt(function))


def normal_function_and_atoms(function: Function) -> tuple[Function, dict[Node, Expr]]:
    """Also what stands for each of its nodes and variables."""
    flattener = _Flattener(function)
    return _run(flattener.rebuilt(function)), flattener.first_atoms | flattener.atoms_of_values()


@dataclass(eq=False)
class _Scope:
    parent: _Scope | None
    depth: int
    bindings: list[Binding] = field(default_factory=list)

    def common_ancestor(self, other: _Scope) -> _Scope:
        ours, theirs = self, other
        while ours is not theirs:
            deeper, theirs = (ours, theirs) if ours.depth > theirs.depth else (theirs, ours)
            ours = known_as(_Scope, deeper.parent)
        return ours


def _scopes_opened(node: Node) -> tuple[Block, ...]:
    if isinstance(node, If):
        return node.then, node.otherwise
    return (node.body,) if isinstance(node, Clause | Function) else ()


def _homes(function: Function) -> dict[Node, _Scope]:
    """The scope of each node. Users come before what they use, so a node's scope is final when it is reached."""
    homes: dict[Node, _Scope] = {function: _Scope(None, 0)}
    for node in reversed(postorder(function)):
        home, opened = homes[node], _scopes_opened(node)
        if home.depth > MAX_NESTING:
            raise CompileError(f"scopes nest more than {MAX_NESTING:,} deep", node.span)
        for child in children(node):
            used_in = _Scope(home, home.depth + 1) if child in opened else home
            is_shared = child in homes and not isinstance(child, ATOMS)
            homes[child] = used_in.common_ancestor(homes[child]) if is_shared else used_in
    return homes


def shares_across_scopes(root: Expr) -> bool:
    """Whether a node is bound in another scope than one that uses it."""
    homes = _homes(Function(pvector(), as_block(root), Hole()))
    uses = [(node, part) for node in homes for part in children(node) if part not in _scopes_opened(node)]
    return any(homes[part] is not homes[node] for node, part in uses if not isinstance(part, (*ATOMS, Function)))


def _run(task: _Task) -> Any:
    """Run nested tasks on a list, since a graph is as deep as the program is long."""
    stack, result = [task], None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as done:
            stack.pop()
            result = done.value
    return result


def _with_new_holes(type: Type) -> Type:
    """Two global functions may share a node, and each infers its own types for it."""
    return substitute(type, {hole: Hole() for hole in type.variables if isinstance(hole, Hole)})


def _renewed(var: Var) -> Var:
    return Var(var.name, _with_new_holes(var.type), span=var.span)


class _Flattener:
    def __init__(self, function: Function) -> None:
        self._homes = _homes(function)
        self._atoms: dict[Node, Expr] = {}  # for the nodes that are bound, and for variables their new identity
        self.first_atoms: dict[Node, Expr] = {}  # of the variables of `let`, which outlast their scope here

    def atoms_of_values(self) -> dict[Node, Expr]:
        return {node: atom for node, atom in self._atoms.items() if atom is not node}

    def rebuilt(self, node: Node) -> _Task:
        """`node` with atoms for operands, flat blocks for scopes, and new binders."""
        fresh = {var: _renewed(var) for var in binders(node)}
        self._atoms.update(fresh.items())
        opened, parts = _scopes_opened(node), {}
        for child in children(node):
            if isinstance(child, ATOMS):
                parts[child] = self._atoms.get(child, child)
            elif child in opened:
                parts[child] = yield self._scope(child)
            else:
                parts[child] = yield self._atom(child) if isinstance(child, Expr) else self.rebuilt(child)
        node = map_children(node, parts.__getitem__, fresh.__getitem__)
        return replace(node, result_type=_with_new_holes(node.result_type)) if isinstance(node, Function) else node

    def _scope(self, block: Any) -> _Task:
        result = yield self._atom(block)
        return Block(pvector(self._homes[block].bindings), result, span=block.span)

    def _atom(self, expr: Expr, var: Var | None = None) -> _Task:
        """Bind `expr`, to `var` if that is given, unless it is an atom or has been bound."""
        if isinstance(expr, Block) and expr not in self._atoms:
            self._atoms[expr] = yield self._lets(expr, var)
        elif not isinstance(expr, ATOMS) and expr not in self._atoms:
            value = yield self.rebuilt(expr)
            self._atoms[expr] = var = var or Var("", Hole(), span=expr.span)
            self._homes[expr].bindings.append(Binding(var, value, span=expr.span))
        return self._atoms.get(expr, expr)

    def _lets(self, block: Block, result_var: Var | None) -> _Task:
        home, shadowed = self._homes[block], {}
        for binding in block.bindings:
            var, value = _renewed(binding.var), binding.value
            shadowed.setdefault(binding.var, self._atoms.get(binding.var, binding.var))
            if isinstance(value, Function):
                self._atoms[binding.var] = var
            atom = yield self._atom(value, var if self._homes[value] is home else None)
            if atom is not var:
                home.bindings.append(Binding(var, atom, span=binding.span))
            self._atoms[binding.var] = self.first_atoms[binding.var] = var
        result = yield self._atom(block.result, result_var if self._homes[block.result] is home else None)
        self._atoms.update(shadowed)
        return result
