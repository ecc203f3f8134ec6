"""What a call passes to a user's kernel, and which tensors such calls overwrite."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from ...base.errors import CompileError, known_as
from ...ir.expr import CallKernel
from ...ir.module import Module
from ...ir.script_text import script_type
from ...ir.traversal import nodes_in
from ...ir.types import ShapeType, TensorType, TupleType, Type, tensor_type
from ...ir.user_kernel import UserKernel

_T = TypeVar("_T")


def argument_types(call: CallKernel, module: Module) -> tuple[Type, ...]:
    type = module.type_of(call.args)
    return type.fields if isinstance(type, TupleType) else (type,)


def result_types(call: CallKernel, module: Module) -> list[Type]:
    shapes = [module.type_of(shape) for shape in call.shapes]
    for shape in shapes:
        if not isinstance(shape, ShapeType) or shape.shape is None:
            raise CompileError(f"a result's shape must be a shape of known length, not {script_type(shape)}", call.span)
    return [tensor_type(shape.sizes, dtype) for shape, dtype in zip(shapes, call.dtypes, strict=True)]


def in_kernel_order(call: CallKernel, args: Sequence[_T], results: Sequence[_T], sizes: Sequence[_T]) -> list[_T]:
    """What stands for each parameter of the kernel, given what stands for the parts of the call."""
    return [*args, *[result for result, index in zip(results, call.inplace, strict=True) if index < 0], *sizes]


def needs_copy(call: CallKernel, kernel: UserKernel, position: int) -> bool:
    """Whether the kernel writes to an argument that the call promises to leave as it is."""
    return position in kernel.written and bool(call.shapes) and position not in call.inplace


def overwritten_kinds(module: Module) -> frozenset[tuple[str, int]]:
    """The dtype and the rank of each tensor that a kernel may write after it was made."""
    if not any(kernel.written for kernel in module.kernels.values()):
        return frozenset()
    forms = set(module.overwritten)
    for call in nodes_in(module, CallKernel):
        if kernel := module.kernels.get(call.kernel):
            given = enumerate(kernel.param_types[: len(argument_types(call, module))])
            written = [known_as(TensorType, type) for at, type in given if at in kernel.written]
            forms.update((type.dtype, len(type.shape)) for type in written)
    return frozenset(forms)
