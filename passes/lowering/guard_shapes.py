"""Check an operand's shape wherever its type might not be the truth.

`?` unifies with any size, and passing a tensor checks nothing, so a variable of type `Tensor[(3), T]` may hold four
elements. Kernels trust static sizes. So in a module that has a `?`, an operand that comes from a call, a field or a
parameter is checked before its first use, and the mismatch surfaces at the operator. All executors run this pass.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...base.errors import Span
from ...ir.expr import ATOMS, Apply, Binding, Block, Constant, Expr, Function, Global, Projection, Tuple, Var
from ...ir.module import Module
from ...ir.traversal import binders, children, map_children, nodes_in, walk
from ...ir.types import TensorType, TupleType, Type
from ...ops.pointwise.conversion import CheckShape
from ..machinery.builder import BlockBuilder, evident_type
from ..machinery.forms import CHECKED, compiler_pass


@compiler_pass(needs=CHECKED)
def guard_shapes(module: Module) -> Module:
    if not may_have_false_sizes(module):
        return module
    called = {used.name for used in nodes_in(module, Global)}
    guarded = {}
    for name, function in module.sorted_functions():
        checked_at_entry = () if name in called else function.params
        guarded[name] = _Guard(module, set(checked_at_entry)).visit(function)
    return module.with_functions(guarded)


def may_have_false_sizes(module: Module) -> bool:
    """Relay lets a `?` flow into a static size unchecked. Relax checks a value where it gets a sharper type."""
    return not module.is_relax and has_unknown_dim(module)


def has_unknown_dim(module: Module) -> bool:
    """A `?` enters a program where a type is written, or as the result of an operator."""
    if any(field.has_unknown_dim for constructor in module.constructors() for field in constructor.fields):
        return True
    for node in walk(module, with_variables=False):
        made = [evident_type(node, module)] if isinstance(node, Apply | Function) else []
        if any(type and type.has_unknown_dim for type in [*made, *[var.type for var in binders(node)]]):
            return True
    return False


def _promises_a_size(type: Type) -> bool:
    if isinstance(type, TensorType):
        return any(size is not None for size in type.shape)
    return isinstance(type, TupleType) and any(map(_promises_a_size, type.fields))


class _Guard:
    def __init__(self, module: Module, truthful: set[Var]) -> None:
        self._module, self._truthful = module, truthful
        self._checked: dict[Expr, Expr] = {}  # in the enclosing scopes, innermost last

    def visit(self, node: Any) -> Any:
        if not isinstance(node, Block):
            return node if isinstance(node, ATOMS) else map_children(node, self.visit)
        out, outer = BlockBuilder(self._module), len(self._checked)
        for binding in node.bindings:
            value = self.visit(binding.value)
            if isinstance(value, Apply):
                value = replace(value, args=pvector([self._operand(arg, out, value.span) for arg in value.args]))
            out.bindings.append(Binding(binding.var, value, span=binding.span))
            if self._tells_the_truth(binding.var, value):
                self._truthful.add(binding.var)
        while len(self._checked) > outer:
            self._checked.popitem()
        return out.finish(node.result, node.span)

    def _is_safe(self, atom: Any) -> bool:
        if isinstance(atom, Constant) or atom in self._truthful:
            return True
        type = self._module.type_of(atom)
        return isinstance(type, TensorType) and not _promises_a_size(type)

    def _tells_the_truth(self, var: Var, value: Expr) -> bool:
        if (
            not isinstance(value, (*ATOMS, Apply, Tuple, Projection))
            or evident_type(value, self._module) is not var.type
        ):
            return False
        return isinstance(value, Apply) or all(
            map(self._is_safe, [value] if isinstance(value, ATOMS) else children(value))
        )

    def _operand(self, atom: Expr, out: BlockBuilder, span: Span | None) -> Expr:
        type = self._module.type_of(atom)
        if self._is_safe(atom) or not _promises_a_size(type):
            return atom
        if atom not in self._checked:
            if isinstance(type, TensorType):
                loose = out.emit(atom, TensorType((None,) * len(type.shape), type.dtype))
                shape = tuple(size if isinstance(size, int) else None for size in type.shape)
                checked: Expr = Apply(CheckShape(shape=shape), pvector([loose]), span=span)
            else:
                fields = [out.emit(Projection(atom, index, span=span)) for index in range(len(type.parts))]
                checked = Tuple(pvector([self._operand(field, out, span) for field in fields]), span=span)
            self._checked[atom] = out.emit(checked)
        return self._checked[atom]
