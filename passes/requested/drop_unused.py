"""Remove what Relax calls dead: pure bindings that nothing reads, and private definitions that nothing reaches.

Unlike `drop_dead_code` this may remove a failure, so no executor runs it.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

from pyrsistent import pmap

from ...base.errors import CompileError
from ...ir.expr import CallKernel, Expr, MatchCast, branches_of
from ...ir.module import Module
from ...ir.traversal import nodes_in, reachable
from ..machinery.liveness import without_dead_bindings
from ..machinery.relax_rules import impurity

_Root = TypeVar("_Root", bound=Expr)


def drop_unused(module: Module, entries: Iterable[str] = ()) -> Module:
    """`entries` stay even if they are private. So does everything, if nothing is public."""
    for name in (entries := list(entries)):
        if name not in module.functions and name not in module.kernels:
            raise CompileError(f"`{name}` is not a function of this module")
    return drop_unreachable(module.map_functions(lambda function: without_unused_bindings(function, module)), entries)


def drop_unreachable(module: Module, entries: Iterable[str] = ()) -> Module:
    public = [name for name, each in [*module.functions.items(), *module.kernels.items()] if not each.is_private]
    if not (roots := [*entries, *public]):
        return module
    functions = reachable(roots, module.functions)
    called = {node.kernel for each in functions.values() for node in nodes_in(each, CallKernel)}
    kernels = {name: kernel for name, kernel in module.kernels.items() if name in called or name in roots}
    return replace(module, functions=pmap(functions), kernels=pmap(kernels))


def without_unused_bindings(function: _Root, module: Module) -> _Root:
    return without_dead_bindings(function, lambda value: _must_stay(value, module))


def _must_stay(value: Expr, module: Module) -> bool:
    if branches := branches_of(value):
        return True in [_must_stay(each.value, module) for branch in branches for each in branch.bindings]
    writes = isinstance(value, CallKernel) and value.is_inplace
    return writes or (isinstance(value, MatchCast) and bool(value.type.symbols)) or bool(impurity(value, module))
