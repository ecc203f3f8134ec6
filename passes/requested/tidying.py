"""The compiler's own clean-ups, for a module that is not lowered and that goes back to the user."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...ir import expr
from ...ir.expr import Apply, Binding, Expr, Function, Var
from ...ir.graphs import with_variables
from ...ir.module import Module
from ...ir.traversal import globals_used, nodes_in
from ...ir.types import Hole, TensorType, Type
from ..checking.checks import infer_types
from ..machinery.builder import BlockBuilder
from ..machinery.dataflow import with_sound_dataflow
from ..machinery.definitions import symbols_used
from ..machinery.liveness import without_dead_bindings
from ..machinery.relax_rules import impurity
from ..optimising.fold_constants import Folder
from ..optimising.propagate_copies import Propagator
from ..optimising.share_subexpressions import Sharer
from .drop_unused import without_unused_bindings

ValueTest = Callable[[Expr], bool]
KernelRunner = Callable[[expr.CallKernel, Type], Any]

_READ_ONLY_SHAPES = ("shape_of", "ndarray_size")
_MAX_COMPARED_BYTES = 4096  # larger constants are the same only if they are one object


def tidied(module: Module) -> Module:
    """Without the copies and the unread temporaries that a rewrite leaves."""
    return module.map_functions(lambda function: tidied_function(function, module))


def tidied_function(function: Function, module: Module) -> Function:
    function = Propagator(module).visit(function)
    if module.is_relax:
        return with_sound_dataflow(without_unused_bindings(function, module))
    return without_dead_bindings(function, lambda value: not isinstance(value, _WITHOUT_EFFECT))


_WITHOUT_EFFECT = (*expr.ATOMS, Apply, expr.Tuple, expr.Projection)


def with_constants_folded(module: Module, skips: ValueTest, run_kernel: KernelRunner | None = None) -> Module:
    """`run_kernel` gives the result of a call whose arguments are constants, or None."""
    return tidied(module.map_functions(_UsersFolder(module, skips, run_kernel).visit))


class _UsersFolder(Folder):
    def __init__(self, module: Module, skips: ValueTest, run_kernel: KernelRunner | None) -> None:
        super().__init__(module, evaluates=True)
        self._skips, self._run_kernel = skips, run_kernel

    def simplified(self, binding: Binding, out: BlockBuilder) -> Expr:
        out.flow = expr.Flow.ORDINARY if binding.flow is expr.Flow.ORDINARY else expr.Flow.LOCAL
        value = super().simplified(binding, out)
        if not isinstance(value, expr.CallKernel) or not self._run_kernel or not self.may_be_constant(binding.var):
            return value
        is_known = value.shapes and not value.is_inplace and not any(nodes_in(value, Var))
        if not is_known or symbols_used([binding]):
            return value
        return self._run_kernel(value, binding.var.type) or value

    def evaluated(self, apply: Apply, var: Var) -> Expr | None:
        if self._skips(apply):
            return None
        if apply.operator.relay_name in _READ_ONLY_SHAPES and _is_static(type := self.module.type_of(apply.args[0])):
            stand_in = np.broadcast_to(np.zeros((), "int8"), [int(size) for size in type.sizes])  # type: ignore
            return expr.constant(apply.operator.reference(stand_in), apply.span)
        return super().evaluated(apply, var)


def _is_static(type: Type) -> bool:
    return isinstance(type, TensorType) and all(isinstance(size, int) for size in type.shape)


def without_repeats(module: Module, skips: ValueTest = lambda value: False) -> Module:
    return module.map_functions(lambda function: function_without_repeats(function, module, skips))


def function_without_repeats(function: Function, module: Module, skips: ValueTest = lambda value: False) -> Function:
    return with_sound_dataflow(_UsersSharer(module.with_functions({"": function}), skips).visit(function))


class _UsersSharer(Sharer):
    """It also removes repeated tuples, fields, and the calls that Relax knows to be pure."""

    removed = (Expr,)

    def __init__(self, module: Module, skips: ValueTest) -> None:
        super().__init__(module)
        self._module, self._skips = module, skips

    def key(self, value: Expr, type: Type) -> Any:
        if self._skips(value):
            return None
        if not self._module.is_relax or impurity(value, self._module):
            return super().key(value, type)
        match value:
            case expr.Call(callee, args):
                return expr.Call, type, *map(self.name, [callee, *args])
            case expr.CallKernel(kernel, args, _, sizes) if not value.is_inplace:
                return expr.CallKernel, kernel, type, *map(self.name, [args, *sizes])
        return super().key(value, type)

    def name(self, atom: Expr) -> Any:
        match atom:
            case expr.Constant(array) if array.nbytes <= _MAX_COMPARED_BYTES:
                return atom.type, array.tobytes()
            case expr.Tuple(fields):
                return tuple(map(self.name, fields))
            case expr.PrimValue(type, real):
                return type, repr(real)
            case expr.Global(name):
                return expr.Global, name
        return super().name(atom)


def with_types_inferred_again(module: Module) -> Module:
    """For Relay, after operators have come to know more of their sizes. Only a `?` is open to change."""
    called = {name for function in module.functions.values() for name in globals_used(function)}

    def opened(name: str, function: Function) -> Function:
        bindings = [each for each in nodes_in(function, Binding) if isinstance(each.value, _WITHOUT_EFFECT)]
        vague = {each.var: replace(each.var, type=Hole()) for each in bindings if each.var.type.has_unknown_dim}
        function = with_variables(function, vague)
        is_open = name not in called and function.result_type.has_unknown_dim
        return replace(function, result_type=Hole()) if is_open else function

    return infer_types(module.with_functions({name: opened(name, each) for name, each in module.functions.items()}))


def as_constants(arrays: Any, like: Expr) -> Expr:
    if isinstance(arrays, np.ndarray):
        return expr.constant(arrays, like.span)
    return expr.Tuple(pvector([expr.constant(array, like.span) for array in arrays]), span=like.span)
