"""Check the rules that every pass may rely on, and must keep.

Each variable is bound once in the whole module and used only in its scope. Each global and constructor is defined.
Operands are atoms, and a block stands only where a scope opens. `relax_rules` adds those of Relax.
"""

from __future__ import annotations

from ...base.errors import CompileError, Span
from ...ir.expr import (
    ATOMS,
    Binding,
    Block,
    Clause,
    Construct,
    ConstructorPattern,
    Expr,
    Function,
    Global,
    If,
    Node,
    Var,
)
from ...ir.module import Module
from ...ir.traversal import binders, children


def check_scopes(module: Module, operands: tuple[type[Expr], ...]) -> None:
    checker = _Checker(module, operands)
    for _, function in module.sorted_functions():
        checker.check(function, function.span)


class _Checker:
    def __init__(self, module: Module, operands: tuple[type[Expr], ...]) -> None:
        self._functions = set(module.functions)
        self._constructors = set(module.constructors())
        self._operands = operands
        self._ever_bound: set[Var] = set()
        self._in_scope: dict[Var, None] = {}  # innermost last

    def check(self, node: Node, place: Span | None) -> None:
        if isinstance(node, ATOMS):
            return self._check_atom(node, place)
        place, outer = node.span or place, len(self._in_scope)
        if isinstance(node, Construct | ConstructorPattern) and node.constructor not in self._constructors:
            raise CompileError(f"the constructor `{node.constructor.name}` is not one of this module's", place)
        binds_after = isinstance(node, Binding) and not isinstance(node.value, Function)
        self._bind([] if binds_after else binders(node), place)
        if unnamed := unnamed_operand(node, self._operands):
            raise CompileError(f"a {type(node).__name__} holds a {type(unnamed).__name__} that has no name", place)
        for child in children(node):
            self.check(child, place)
        self._bind(binders(node) if binds_after else [], place)
        while isinstance(node, Block | Clause | Function) and len(self._in_scope) > outer:
            self._in_scope.popitem()

    def _check_atom(self, atom: Node, place: Span | None) -> None:
        if isinstance(atom, Var) and atom not in self._in_scope:
            raise CompileError(f"{_described(atom)} is used outside its scope", place)
        if isinstance(atom, Global) and atom.name not in self._functions:
            raise CompileError(f"`@{atom.name}` is not defined", atom.span or place)

    def _bind(self, variables: list[Var], place: Span | None) -> None:
        for var in variables:
            if var in self._ever_bound:
                raise CompileError(f"{_described(var)} is bound twice", var.span or place)
            self._ever_bound.add(var)
            self._in_scope[var] = None


def unnamed_operand(node: Node, operands: tuple[type[Expr], ...]) -> Expr | None:
    for child in children(node):
        if isinstance(child, Expr) and not _may_hold(node, child, operands):
            return child
    return None


def _may_hold(parent: Node, child: Expr, operands: tuple[type, ...]) -> bool:
    if isinstance(parent, Binding):
        return not isinstance(child, Block)
    if isinstance(parent, Clause | Function) or (isinstance(parent, If) and child is not parent.condition):
        return isinstance(child, Block)
    return isinstance(child, operands)


def _described(var: Var) -> str:
    return f"`%{var.name}`" if var.name else "a temporary"
