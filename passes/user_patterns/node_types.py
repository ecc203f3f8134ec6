"""The types of the nodes of nested Relay, which inference itself gives only to a copy in normal form."""

from __future__ import annotations

from dataclasses import replace

from ...ir.expr import Constant, Function, Node, Var
from ...ir.module import Module
from ...ir.traversal import binders_in, postorder, used_by
from ...ir.types import Type
from ..checking.checks import infer_types, normalize
from ..checking.normalize_relay import normal_function_and_atoms

_NAME = ""  # which no function of a module has


def node_types(function: Function, module: Module) -> dict[Node, Type]:
    """`module` has the functions and types that it names."""
    normal, atoms = normal_function_and_atoms(function)
    others = used_by([_NAME], module.with_functions({_NAME: function}))
    others = normalize(replace(others, functions=others.functions.discard(_NAME)))
    typed = infer_types(others.with_functions({_NAME: normal})).functions[_NAME]
    of_variable = {old: new.type for old, new in zip(binders_in(normal), binders_in(typed), strict=True)}
    types: dict[Node, Type] = {function: typed.type}
    for node in [*postorder(function), *function.params]:
        if isinstance(atom := atoms.get(node, node), Constant):
            types[node] = atom.type
        elif isinstance(atom, Var) and atom in of_variable:
            types[node] = of_variable[atom]
    return types
