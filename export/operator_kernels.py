"""An operator's loop IR as kernels that are given their outputs, which is what `call_tir` needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pyrsistent import pmap

from ..ir import loops
from ..ir.dtypes import INDEX, NAMES, UNSIGNED
from ..ir.expr import Constant, Expr
from ..ir.loops import Buffer, Kernel, Load, Statement
from ..ir.module import Module
from ..ir.operator import Operator
from ..ir.scalar import Local, Primitive, Scalar, as_scalar, cast
from ..ir.types import PrimType, TensorType, Type, held_types
from ..ir.user_kernel import UserKernel
from ..kernels.lowering import Literal, Recipe, Step, lower
from ..ops.application import map_tensors, operands_of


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
    types: list[Any] = [module.type_of(arg) for arg in args]
    results: Any = held_types(result) or (result,)
    kernel = lower(Recipe(tuple(map(_without_symbols, types)), (step,), tuple(map(_without_symbols, results))))
    params, opening = _parameters(kernel, types, list(args.values()))
    return OperatorKernels(list(args), _computing(kernel, params, opening), _measuring(kernel, params, opening))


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
    return UserKernel(tuple(params), _with_choices_stored(_with_signed_order(body)), (), pmap(), True, None)


def _with_signed_order(body: Sequence[Statement]) -> Sequence[Statement]:
    """TVM cannot build a branch on the order of two unsigned numbers, since its analysis adds -1 to one."""
    if not any(map(_orders_unsigned, loops.walk(*body))):
        return body
    done: dict[Any, Any] = {}

    def rewritten(node: Any) -> Any:
        if node not in done:
            copy = loops.with_parts(node, rewritten)
            done[node] = replace(copy, args=tuple(map(_signed_rank, copy.args))) if _orders_unsigned(node) else copy
        return done[node]

    return [rewritten(statement) for statement in body]


def _orders_unsigned(node: Any) -> bool:
    return isinstance(node, Primitive) and node.name in ("lt", "le") and node.args[0].dtype in UNSIGNED


def _signed_rank(number: Scalar) -> Scalar:
    """An int64 that sorts as the unsigned number does."""
    return cast(number ^ (1 << 63) if number.dtype == "uint64" else number, INDEX)


def _with_choices_stored(body: Sequence[Statement]) -> tuple[Statement, ...]:
    """TVM substitutes a `let` into its uses, which for a chain of choices takes exponential time. A load it leaves.

    But it moves allocations to the top, so what their sizes need must be substituted.
    """
    buffers = [each.buffer for each in loops.walk(*body) if isinstance(each, loops.Allocate)]
    needed, done = set(loops.walk(*[as_scalar(size) for buffer in buffers for size in buffer.shape])), []
    for statement in reversed(body):
        nodes = list(loops.walk(statement.value)) if isinstance(statement, loops.Let) else []
        if isinstance(statement, loops.Let) and statement.local in needed:
            needed.update(nodes)
        elif isinstance(statement, loops.Let) and any(getattr(node, "name", "") == "select" for node in nodes):
            cell = Buffer((), statement.local.dtype, "chosen")
            done += [loops.Let(statement.local, Load(cell, (), cell.dtype)), loops.Store(cell, (), statement.value)]
            statement = loops.Allocate(cell, 0)
        done.append(statement)
    return tuple(reversed(done))


def _computing(kernel: Kernel, params: list[Any], opening: list[Statement]) -> UserKernel:
    outputs = {
        result: Buffer(
            tuple(size if isinstance(size, int) else Local() for size in getattr(result, "shape", ())),
            result.dtype,
            "out",
        )
        for result in kernel.results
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
    return _user_kernel([*params, *vectors], [*opening, *before, *stores])
