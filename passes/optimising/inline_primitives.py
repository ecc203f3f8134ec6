"""Replace each call of a `Primitive` function by a copy of its operators, so that fusion can group them anew.

The copy has fresh binders, and its arguments are atoms: however often a parameter is used, no argument is copied.
No function is `Primitive` afterwards. One that holds more than operators stays as an ordinary function.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...ir.expr import ATOMS, LITERALS, Apply, Binding, Call, Expr, Function, Global, Projection, Tuple
from ...ir.module import Module
from ...ir.traversal import map_children, walk
from ..machinery.forms import LOWERED, Form, compiler_pass
from ..machinery.inlining import inlined, map_calls


@compiler_pass(needs=LOWERED, leaves=[Form.UNFUSED])
def inline_primitives(module: Module) -> Module:
    known: dict[object, Function] = {name: f for name, f in module.functions.items() if _as_plain(f)}

    def callee_of(value: Expr) -> Function | None:
        return known.get(value.name if isinstance(value, Global) else value)

    def expand(site: Binding, call: Call) -> list[Binding] | None:
        return inlined(callee, site, call, is_traced=False) if (callee := callee_of(call.callee)) else None

    marked = False
    for node in (node for function in module.functions.values() for node in walk(function)):
        marked |= isinstance(node, Function) and "Primitive" in node.attrs
        if isinstance(node, Binding) and (callee := _as_plain(node.value) or callee_of(node.value)):
            known[node.var] = callee
    return module.map_functions(lambda function: _unmarked(map_calls(function, expand))) if marked else module


def _unmarked(node: Any) -> Any:
    node = node if isinstance(node, ATOMS) else map_children(node, _unmarked)
    return replace(node, attrs=node.attrs.discard("Primitive")) if isinstance(node, Function) else node


def _as_plain(value: Expr) -> Function | None:
    if not isinstance(value, Function) or not value.is_primitive or value.type_params:
        return None
    plain = (*ATOMS, *LITERALS, Apply, Tuple, Projection)
    return value if all(isinstance(binding.value, plain) for binding in value.body.bindings) else None
