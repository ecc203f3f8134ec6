"""An operator's loop IR as kernels that are given their outputs, which is what `call_tir` needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyrsistent import pmap

from ..ir import loops
from ..ir.dtypes import INDEX, NAMES
from ..ir.expr import Constant, Expr
from ..ir.loops import Buffer, Kernel, Load, Statement
from ..ir.module import Module
from ..ir.operator import Operator
from ..ir.scalar import Local, as_scalar
from ..ir.types import PrimType, TensorType, Type, held_types
from ..ir.user_kernel import UserKernel
from ..ir.wide_totals import with_wide_totals
from ..kernels.lowering import Literal, Recipe, Step, lower
from ..kernels.prim_funcs.signature import allocation_checks
from ..ops.application import map_tensors, operands_of
from .kernel_guards import guarded
from .kernel_storage import (
    scattered_buffers,
    with_choices_stored,
    with_late_buffers_in_place,
    with_zeroing,
    without_flat_views,
)


@dataclass(frozen=True)
class OperatorKernels:
    args: list[Expr]
    compute: UserKernel
    measure: UserKernel  # writes the sizes of each result to a vector of its own


def operator_kernels(operator: Operator, operands: Sequence[Any], result: Type, module: Module) -> OperatorKernels:
    """An operand is a tensor, a primitive value, or a Python tuple of those."""
    args: dict[Expr, str] = {}

    def step_operand(operand: Any, name: str) -> int | Literal:
        value = (
            operand.as_constant()
            if isinstance(module.type_of(operand), PrimType)
            and hasattr(operand, "as_constant")
            and not operand.type.symbols
            else operand
        )
        if isinstance(value, Constant) and value.value.ndim == 0:
            return Literal(value.value.tobytes(), NAMES[value.value.dtype])
        args.setdefault(operand, name)
        return list(args).index(operand)

    names = [declared.name for declared in operands_of(type(operator))]
    step = Step(
        operator,
        tuple(
            map_tensors(each, lambda x, name=name: step_operand(x, name))
            for each, name in zip(operands, names, strict=False)
        ),
    )
    types = [module.type_of(arg) for arg in args]
    results = held_types(result) or (result,)
    kernel = lower(Recipe(tuple(map(_without_symbols, types)), (step,), tuple(map(_without_symbols, results))))
    params, opening = _parameters(kernel, types, list(args.values()))
    return OperatorKernels(
        list(args), _computing(kernel, params, opening, results), _measuring(kernel, params, opening)
    )


def _without_symbols(type: Any) -> TensorType:
    return TensorType(tuple(size if isinstance(size, int) else None for size in getattr(type, "shape", ())), type.dtype)


def _parameters(kernel: Kernel, types: Sequence[Type], names: Sequence[str]) -> tuple[list[Any], list[Statement]]:
    """With the statements that hand them to the body, which takes a tensor of rank 0 as a scalar."""
    params: list[Any] = []
    opening: list[Statement] = []
    for param, type, name in zip(kernel.params, types, names, strict=True):
        if isinstance(type, PrimType):
            params.append(param)
        else:
            params.append(buffer := Buffer(getattr(param, "shape", ()), param.dtype, name))
            opening.append(
                loops.View(param, buffer)
                if isinstance(param, Buffer)
                else loops.Let(param, Load(buffer, (), param.dtype))
            )
    return params, opening


def _user_kernel(params: Sequence[Any], body: Sequence[Statement]) -> UserKernel:
    body = with_wide_totals(without_flat_views(tuple(body)))
    body = with_choices_stored(guarded(tuple(params), with_zeroing(body, also=scattered_buffers(body)), is_users=False))
    return UserKernel(tuple(params), with_late_buffers_in_place(body, None), (), pmap(), True, None)


def _computing(kernel: Kernel, params: list[Any], opening: list[Statement], types: Sequence[Any]) -> UserKernel:
    outputs = {
        result: Buffer(
            tuple(size if isinstance(size, int) else Local() for size in _without_symbols(type).sizes),
            result.dtype,
            "out",
        )
        for result, type in zip(kernel.results, types, strict=True)
    }
    body = [
        loops.View(each.buffer, outputs[each.buffer])
        if isinstance(each, loops.Allocate) and each.buffer in outputs
        else each
        for each in kernel.body
    ]
    stores = [loops.Store(output, (), result) for result, output in outputs.items() if not isinstance(result, Buffer)]
    return _user_kernel([*params, *outputs.values()], [*opening, *body, *stores])


def _measuring(kernel: Kernel, params: list[Any], opening: list[Statement]) -> UserKernel:
    """The sizes are known by the time that the first result is allocated."""
    buffers = [result for result in kernel.results if isinstance(result, Buffer)]
    allocations = [
        at for at, each in enumerate(kernel.body) if isinstance(each, loops.Allocate) and each.buffer in buffers
    ]
    before = [each for at, each in enumerate(kernel.body[: max(allocations, default=0)]) if at not in allocations]
    vectors = [Buffer((len(buffer.shape),), INDEX, "sizes") for buffer in buffers]
    stores = [
        loops.Store(vector, (as_scalar(axis),), as_scalar(size, INDEX))
        for vector, buffer in zip(vectors, buffers, strict=True)
        for axis, size in enumerate(buffer.shape)
    ]
    checks = [check for buffer in buffers for check in allocation_checks(buffer.shape, 0)]
    return _user_kernel([*params, *vectors], [*opening, *before, *checks, *stores])
