"""Replace each call of a `Primitive` function by a copy of its operators, so that fusion can group them anew.

The copy has fresh binders, and its arguments are atoms: however often a parameter is used, no argument is copied.
No function is `Primitive` afterwards. One that holds more than operators stays as an ordinary function.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...ir.expr import ATOMS, LITERALS, Apply, Block, Call, Expr, Function, Global, Projection, Tuple
from ...ir.module import Module
from ...ir.traversal import map_children
from ..machinery.builder import BlockBuilder
from ..machinery.dedup import fresh_copy
from ..machinery.forms import LOWERED, Form, compiler_pass


@compiler_pass(needs=LOWERED, leaves=[Form.UNFUSED])
def inline_primitives(module: Module) -> Module:
    known: dict[object, Function] = {name: f for name, f in module.functions.items() if f.is_primitive and _is_plain(f)}

    def callee_of(atom: object) -> Function | None:
        return known.get(atom.name if isinstance(atom, Global) else atom)

    def visit(node: Any) -> Any:
        if isinstance(node, Block):
            return inline_in(node)
        node = node if isinstance(node, ATOMS) else map_children(node, visit)
        is_marked = isinstance(node, Function) and "Primitive" in node.attrs
        return replace(node, attrs=node.attrs.remove("Primitive")) if is_marked else node

    def inline_in(block: Block) -> Block:
        out = BlockBuilder(module)
        for binding in block.bindings:
            value = visit(binding.value)
            if isinstance(value, Call) and (callee := callee_of(value.callee)):
                copy = fresh_copy(callee)
                for param, arg in zip(copy.params, value.args, strict=True):
                    out.bind(param, arg)
                value = out.splice(copy.body)
            elif isinstance(value, Function) and _was_primitive(binding.value) and _is_plain(value):
                known[binding.var] = value
            elif callee := callee_of(value):
                known[binding.var] = callee
            out.bind(binding.var, value)
        return out.finish(block.result, block.span)

    return module.map_functions(visit)


def _was_primitive(value: Expr) -> bool:
    return isinstance(value, Function) and value.is_primitive


def _is_plain(function: Function) -> bool:
    plain = (*ATOMS, *LITERALS, Apply, Tuple, Projection)
    is_plain = all(isinstance(binding.value, plain) for binding in function.body.bindings)
    return is_plain and not function.type_params
