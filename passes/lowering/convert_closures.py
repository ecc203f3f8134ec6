"""Lift every local function to a global that takes what it captured as further parameters.

A call of a known function becomes a direct call. Where a function is needed as a value, it is a closure of the one
form `fn (%a) { @lifted(%a, %captured) }`, and no other local function remains. No closure captures itself.
"""

from __future__ import annotations

from dataclasses import field, replace
from typing import Any

from pyrsistent import pvector

from ...base.classes import dataclass
from ...base.errors import Span
from ...ir.expr import ATOMS, Block, Call, Expr, Function, Global, MakeClosure, Var
from ...ir.module import Module
from ...ir.traversal import FreeVariables, map_children
from ...ir.types import FuncType, TypeVar
from ..machinery.builder import BlockBuilder
from ..machinery.forms import CHECKED, Form, compiler_pass

# A function that uses a neighbour captures what that captured, and calls it directly. Past this many variables it
# captures the neighbour's closure instead, or a chain of neighbours would take quadratic space.
_MAX_INHERITED = 12


@dataclass(frozen=True)
class _Lifted:
    name: str
    type: FuncType
    captured: list[Var]


@dataclass
class _Frame:
    """The global function being written."""

    name: str
    type_params: tuple[TypeVar, ...]
    params: dict[Expr, Var] = field(default_factory=dict)  # for each captured variable


@compiler_pass(needs=CHECKED, leaves=[Form.CLOSED])
def convert_closures(module: Module) -> Module:
    converter = _Converter(module)
    for name, function in module.sorted_functions():
        converter.functions[name] = replace(
            function, body=converter.block(function.body, _Frame(name, function.type_params))
        )
    return module.with_functions(converter.functions)


class _Converter:
    def __init__(self, module: Module) -> None:
        self.functions: dict[str, Function] = {}
        self._module, self._free, self._names = module, FreeVariables(), module.name_supply()
        self._lifted: dict[Expr, _Lifted] = {}

    def block(self, block: Block, frame: _Frame) -> Block:
        out = BlockBuilder(self._module)
        for binding in block.bindings:
            if isinstance(binding.value, Function):
                self._lift(binding.var, binding.value, frame)
            else:
                out.rebind(binding, self._value(binding.value, frame, out))
        result = self._value(block.result, frame, out)
        return block.with_bindings(out.bindings, result)

    def _value(self, node: Any, frame: _Frame, out: BlockBuilder) -> Any:
        if isinstance(node, Block):
            return self.block(node, frame)
        if isinstance(node, ATOMS):
            known = self._known(node, frame)
            return out.emit(self._closure(known, node.span, frame, out)) if known else frame.params.get(node, node)
        if isinstance(node, MakeClosure):
            return replace(node, captured=pvector([self._value(each, frame, out) for each in node.captured]))
        if isinstance(node, Call) and (known := self._known(node.callee, frame)):
            args = [self._value(arg, frame, out) for arg in [*node.args, *known.captured]]
            return Call(Global(known.name, span=node.callee.span), pvector(args), span=node.span)
        return map_children(node, lambda child: self._value(child, frame, out))

    def _known(self, atom: Expr, frame: _Frame) -> _Lifted | None:
        if isinstance(atom, Global):
            return _Lifted(atom.name, self._module.functions[atom.name].type, [])
        return None if atom in frame.params else self._lifted.get(atom)

    def _closure(self, known: _Lifted, span: Span | None, frame: _Frame, out: BlockBuilder) -> Function:
        params = [Var("", type) for type in known.type.params]
        args = [*params, *[self._value(var, frame, out) for var in known.captured]]
        body = BlockBuilder(self._module)
        result = body.emit(Call(Global(known.name), pvector(args), span=span), known.type.result)
        return Function(
            pvector(params),
            body.finish(result, span),
            result.type,
            known.type.type_params,
            is_pure=known.type.is_pure,
            span=span,
        )

    def _lift(self, var: Var, function: Function, outer: _Frame) -> None:
        captured: dict[Var, None] = {}
        for used in self._free.of(function):
            neighbour = self._lifted.get(used)
            is_inherited = neighbour and len(neighbour.captured) <= _MAX_INHERITED
            captured.update(dict.fromkeys(neighbour.captured if neighbour and is_inherited else [used]))
        captured.pop(var, None)
        name = self._names.fresh(f"{outer.name.partition('.')[0]}.{var.name or 'fn'}")
        self._lifted[var] = _Lifted(name, function.type, list(captured))
        type_params = tuple(dict.fromkeys(outer.type_params + function.type_params))
        frame = _Frame(name, type_params, {used: replace(used) for used in captured})
        params = function.params.extend(frame.params.values())
        lifted = replace(function, params=params, body=self.block(function.body, frame), type_params=type_params)
        self.functions[name] = self._module.as_helper(lifted)
