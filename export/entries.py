"""Put a public function behind an entry that converts its arguments and its result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ..base.names import NameSupply
from ..ir.expr import Call, Expr, Function, Global
from ..ir.module import Module
from ..ir.traversal import map_children
from ..ir.types import Type
from ..passes.machinery.builder import BlockBuilder

# Given a value, its type and whether it comes in. If there is nothing to convert, it binds nothing.
Conversion = Callable[[Expr, Type, bool, BlockBuilder], Expr]


def public_functions(module: Module) -> dict[str, Function]:
    return {name: f for name, f in module.sorted_functions() if not f.is_private and not f.is_library}


def with_entries(module: Module, convert: Conversion, names: NameSupply) -> Module:
    """The program's own calls go past the entries."""
    entries: dict[str, Function] = {}
    inner: dict[str, str] = {}
    for name, function in public_functions(module).items():
        out, params = BlockBuilder(module), [replace(param) for param in function.params]
        args = [convert(param, param.type, True, out) for param in params]
        call = Call(Global(names.fresh(f"{name}_inner")), pvector(args), span=function.span)
        result = convert(out.emit(call, function.result_type), function.result_type, False, out)
        if len(out.bindings) > 1:
            entries[name] = replace(function, params=pvector(params), body=out.finish(result, function.span))
            inner[name] = call.callee.name  # type: ignore[attr-defined]

    def redirected(node: Any) -> Any:
        if isinstance(node, Global):
            return replace(node, name=inner.get(node.name, node.name))
        return map_children(node, redirected)

    module = module.map_functions(redirected) if entries else module
    return module.with_functions({new: as_private(module.functions[old]) for old, new in inner.items()} | entries)


def as_private(function: Function) -> Function:
    return replace(function, is_private=True, attrs=function.attrs.discard("global_symbol"))
