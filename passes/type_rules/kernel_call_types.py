"""Check a call of a user's kernel against the kernel's signature, and give its type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...base.errors import CompileError, counted
from ...ir.dtypes import FLOATS, INDEX
from ...ir.expr import CallKernel
from ...ir.module import Module
from ...ir.relations import Fit, fit, symbol_values, with_values
from ...ir.script_text import script_type
from ...ir.types import ANY, PrimType, ShapeType, TensorType, TupleType, Type
from ...ir.user_kernel import UserKernel
from .kernel_calls import argument_types, in_kernel_order, result_types

CAST_FIRST = "give an R.Any value its type with R.match_cast first"


def kernel_call_type(call: CallKernel, module: Module) -> Type:
    args, results = argument_types(call, module), result_types(call, module)
    _check_inplace(call, args, results)
    if call.kernel in module.kernels:  # else it is a function that Python registers
        sizes = [each for size in call.sizes for each in _as_scalars(module.type_of(size))]
        _check_signature(call, module.kernels[call.kernel], in_kernel_order(call, args, results, sizes))
    return written_type(call, module)


def written_type(call: CallKernel, module: Module) -> Type:
    results = result_types(call, module)
    return results[0] if len(results) == 1 else TupleType(tuple(results))


def _as_scalars(type: Type) -> list[Type]:
    return [PrimType(INDEX, size) for size in type.sizes] if isinstance(type, ShapeType) else [type]


def _check_inplace(call: CallKernel, args: Sequence[Type], results: Sequence[Type]) -> None:
    for number, index in enumerate(call.inplace):
        if not -1 <= index < len(args):
            message = f"inplace_indices names argument {index}, but the call has {counted(len(args), 'argument')}"
            raise CompileError(message, call.span, "arguments count from 0, and -1 stands for a new tensor")
        if index >= 0 and index in call.inplace[:number]:
            raise CompileError(f"inplace_indices names argument {index} twice", call.span)
        if index >= 0 and fit(args[index], results[number]) == Fit.NEVER:
            needed = f"argument {index} is updated in place, so it must be {script_type(results[number])}"
            raise CompileError(f"{needed}, but it is {script_type(args[index])}", call.span)


def _check_signature(call: CallKernel, kernel: UserKernel, given: Sequence[Type]) -> None:
    names, params = kernel.param_names, kernel.param_types
    if len(given) != len(params):
        takes = f"the kernel `{call.kernel}` takes {counted(len(params), 'parameter')} ({', '.join(names)})"
        advice = "a kernel is given the arguments, then each new result, and then tir_vars"
        raise CompileError(f"{takes}, but is given {len(given)}", call.span, advice)
    given = [_as_parameter(type, param) for type, param in zip(given, params, strict=True)]
    values = symbol_values(params, given)
    for name, param, type in zip(names, params, given, strict=True):
        if fit(type, wanted := with_values(param, values)) == Fit.NEVER or type is ANY:
            needed = f"`{name}` of the kernel `{call.kernel}` is {script_type(wanted)}"
            raise CompileError(
                f"{needed}, but the call gives it {script_type(type)}", call.span, CAST_FIRST if type is ANY else None
            )


def _as_parameter(type: Any, param: Type) -> Type:
    """A scalar parameter takes a number of any width, and a tensor of rank 0 too."""
    is_number = isinstance(type, PrimType) or (isinstance(type, TensorType) and not type.shape)
    if isinstance(param, PrimType) and is_number and (type.dtype in FLOATS) == (param.dtype in FLOATS):
        return PrimType(param.dtype, getattr(type, "value", None))
    return type
