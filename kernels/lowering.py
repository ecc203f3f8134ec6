"""Turn a group of operators into one kernel in loop IR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.loop_builder import (
    Operand,
    OperatorError,
    ScalarOperand,
    Stored,
    TensorSpec,
    allocate,
    building,
    current_builder,
    let,
)
from ..ir.loops import Buffer, Kernel
from ..ir.operator import Operator
from ..ir.scalar import Index, Local, Scalar, const
from ..ir.types import TensorType
from ..ops.application import infer, map_tensors, operand_of_type, tensors_of, write_kernel
from .user import UserRecipe, lower_user_kernel


@dataclass(frozen=True, slots=True)
class Literal:
    """A scalar constant, compiled into the kernel. Held as bytes, so that equal literals have equal bits."""

    content: bytes
    dtype: str


@dataclass(frozen=True, slots=True)
class Step:
    """An operand is a literal, an input's number, a step's position counted from the end (so negative), or a tuple."""

    operator: Operator
    operands: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Recipe:
    """All that decides a kernel's code, so equal recipes share one kernel. The last step gives the results."""

    inputs: tuple[TensorType, ...]
    steps: tuple[Step, ...]
    results: tuple[TensorType, ...]

    @property
    def name(self) -> str:
        return "+".join(step.operator.name for step in self.steps)


def lower(recipe: Recipe | UserRecipe) -> Kernel:
    if isinstance(recipe, UserRecipe):
        return lower_user_kernel(recipe)
    with building() as builder:
        inputs = [operand_of_type(type) if type.shape else ScalarOperand(Local(type.dtype)) for type in recipe.inputs]
        try:
            results = tuple(map(_in_kernel, tensors_of(_write_steps(recipe.steps, inputs))))
        except OperatorError as fault:  # a literal can reveal a fault that the types did not
            if fault.check is None:
                raise
            builder.bodies[0].append(fault.check)
            results = tuple(_in_kernel(allocate([0] * len(t.shape), t.dtype)) for t in recipe.results)
    params: Any = tuple(x.value if isinstance(x, ScalarOperand) else x.buffer for x in inputs)
    return Kernel(recipe.name, params, tuple(builder.bodies[0]), results)


def _in_kernel(result: Operand) -> Buffer | Scalar:
    return result.buffer if result.rank and isinstance(result, Stored) else result[()]


def _write_steps(steps: Sequence[Step], inputs: Sequence[Operand]) -> Any:
    results: list[Any] = []

    def resolve(operand: int | Literal) -> Operand:
        if isinstance(operand, int):
            return inputs[operand] if operand >= 0 else results[operand + len(steps)]
        return ScalarOperand(const(np.frombuffer(operand.content, operand.dtype)[0].item(), operand.dtype))

    for number, step in enumerate(steps):
        current_builder().origin = number
        operands = [map_tensors(operand, resolve) for operand in step.operands]
        results.append(_write_step(step.operator, operands, is_last=number == len(steps) - 1))
    return results[-1]


def _write_step(operator: Operator, operands: Sequence[Any], is_last: bool) -> Any:
    if operator.is_elementwise and all(x.rank == 0 for x in operands):
        infer(operator, operands)
        return ScalarOperand(let(operator.element((), *operands)))
    if operator.is_elementwise and not is_last:
        return _Fused(operator, operands, infer(operator, operands))
    return write_kernel(operator, operands)


class _Fused(Operand):
    """An elementwise result that is never stored: each element is computed where it is read."""

    def __init__(self, operator: Operator, operands: Sequence[Operand], spec: TensorSpec) -> None:
        super().__init__(spec.shape, spec.dtype)
        self._operator, self._operands = operator, operands
        self._last_read: tuple[Index, object, Scalar] | None = None

    def element(self, at: Index) -> Scalar:
        # A whole chain reads at one index, so remembering the last read computes a shared value once.
        body = current_builder().bodies[-1]
        if self._last_read is None or self._last_read[0] is not at or self._last_read[1] is not body:
            self._last_read = at, body, let(self._operator.element(at, *self._operands))
        return self._last_read[2]

    def broadcast(self, at: Index) -> Scalar:
        return self.element(at)  # the operands stretch to the reader's shape just as they do to this one
