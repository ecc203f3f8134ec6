"""Replace each call of a `Primitive` function by a copy of its operators, so that fusion can group them anew.

The copy has fresh binders, and its arguments are atoms: however often a parameter is used, no argument is copied.
No function is `Primitive` afterwards. One that holds more than operators stays as an ordinary function.
"""

from __future__ import annotations

from dataclasses import replace

from ...ir.expr import ATOMS, LITERALS, Apply, Binding, Call, Expr, Function, Global, Projection, Tuple
from ...ir.module import Module
from ...ir.traversal import map_nodes, walk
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
    for node in walk(module, with_variables=False):
        marked |= isinstance(node, Function) and "Primitive" in node.attrs
        if isinstance(node, Binding) and (callee := _as_plain(node.value) or callee_of(node.value)):
            known[node.var] = callee
    if not marked:
        return module
    return module.map_functions(lambda function: map_nodes(map_calls(function, expand), Function, _unmarked))


def _unmarked(function: Function) -> Function:
    return replace(function, attrs=function.attrs.discard("Primitive"))


def _as_plain(value: Expr) -> Function | None:
    if not isinstance(value, Function) or not value.is_primitive or value.type_params:
        return None
    plain = (*ATOMS, *LITERALS, Apply, Tuple, Projection)
    return value if all(isinstance(binding.value, plain) for binding in value.body.bindings) else None
