"""Describe an operator call, or a call of a `Primitive` function, as the recipe of a kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..ir.dtypes import NAMES
from ..ir.errors import Span
from ..ir.expr import Binding, Constant, Expr
from ..ir.module import Module
from ..ir.types import TupleType
from ..kernels.lowering import Literal, Recipe, Step

Input = tuple[Expr, int | None]  # an atom, or a field of an atom that is a tuple


@dataclass(frozen=True)
class KernelCall:
    recipe: Recipe
    inputs: list[Input]
    spans: list[Span | None]


def kernel_call(bindings: Sequence[Binding], arguments: Mapping[Expr, Expr], module: Module) -> KernelCall:
    """`bindings` apply operators, and `arguments` stand for their free variables."""
    results = {binding.var: number for number, binding in enumerate(bindings)}
    inputs: dict[Input, int] = {}
    types: list[Any] = []

    def as_input(atom: Expr, index: int | None) -> int:
        if (atom, index) not in inputs:
            inputs[atom, index] = len(inputs)
            types.append(module.type_of(atom) if index is None else module.type_of(atom).parts[index])
        return inputs[atom, index]

    def operand(atom: Any) -> Any:
        atom = arguments.get(atom, atom)
        if atom in results:
            return results[atom] - len(bindings)
        if isinstance(atom, Constant) and atom.value.ndim == 0:
            return Literal(atom.value.tobytes(), NAMES[atom.value.dtype])
        if isinstance(type := module.type_of(atom), TupleType):
            return tuple(as_input(atom, index) for index in range(len(type.fields)))
        return as_input(atom, None)

    applications: list[Any] = [binding.value for binding in bindings]
    steps = tuple(Step(apply.operator, tuple(map(operand, apply.args))) for apply in applications)
    result = bindings[-1].var.type
    outputs: Any = result.fields if isinstance(result, TupleType) else (result,)
    return KernelCall(Recipe(tuple(types), steps, outputs), list(inputs), [apply.span for apply in applications])
