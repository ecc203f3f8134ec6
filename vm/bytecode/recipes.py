"""Describe an operator call, or a call of a `Primitive` function, as the recipe of a kernel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...base.classes import dataclass
from ...base.errors import Span
from ...ir.dtypes import INDEX, NAMES, is_float
from ...ir.expr import Apply, Binding, Constant, Expr, Projection, Tuple, Var
from ...ir.module import Module
from ...ir.operator import Operator
from ...ir.types import ShapeType, TupleType, held_tensors, held_types
from ...kernels.lowering import Literal, Recipe, Result, Step, reusable_inputs
from ...kernels.user import UserRecipe
from ...passes.machinery.aliases import Aliases
from .layouts import OBJECT, Rep, kernel_rep

Input = tuple[Expr, int | None]  # an atom, or a field of an atom that is a tuple


@dataclass(frozen=True)
class KernelCall:
    recipe: Recipe
    inputs: list[Input]
    spans: list[Span | None]


def _is_compiled_in(constant: Constant, operator: Operator) -> bool:
    """Passing a float lets `x * 2f` and `x * 3f` share a kernel. Where all calls agree, LLVM compiles it in anyway."""
    return constant.value.ndim == 0 and not (operator.is_elementwise and is_float(constant.value))


def kernel_call(
    var: Var, bindings: Sequence[Binding], arguments: Mapping[Expr, Expr], module: Module, aliases: Aliases
) -> KernelCall:
    """`bindings` give `var`, with operators and tuples. `arguments` stand for their free variables."""
    results: dict[Expr, Any] = {}
    inputs: dict[Input, int] = {}
    types: list[Any] = []

    def as_input(atom: Expr, index: int | None) -> int:
        if (atom, index) not in inputs:
            inputs[atom, index] = len(inputs)
            types.append(module.type_of(atom) if index is None else (held_types(module.type_of(atom)) or ())[index])
        return inputs[atom, index]

    def operand(atom: Any, operator: Operator) -> Any:
        if isinstance(whole := results.get(atom := arguments.get(atom, atom)), Tuple):
            return tuple(plain_operand(arguments.get(field, field), operator) for field in whole.fields)
        return plain_operand(atom, operator)

    def plain_operand(atom: Any, operator: Operator) -> Any:
        if atom in results:
            return results[atom]
        if isinstance(atom, Constant) and _is_compiled_in(atom, operator):
            return Literal(atom.value.tobytes(), NAMES[atom.value.dtype])
        if isinstance(type := module.type_of(atom), TupleType):
            return tuple(as_input(atom, index) for index in range(len(type.fields)))
        if isinstance(type, ShapeType):
            return tuple(
                Literal(np.int64(size).tobytes(), INDEX) if isinstance(size, int) else as_input(atom, index)
                for index, size in enumerate(type.sizes)
            )
        return as_input(atom, None)

    steps: list[Step] = []
    spans: list[Span | None] = []
    for binding in bindings:
        match value := binding.value:
            case Apply(operator, args):
                results[binding.var] = Result(len(steps))
                steps.append(Step(operator, tuple([operand(arg, operator) for arg in args])))
                spans.append(value.span)
            case Projection(whole, index):
                results[binding.var] = Result(results[whole].step, index)
            case _:
                results[binding.var] = value
    last = bindings[-1]
    returned = last.value.fields if isinstance(last.value, Tuple) else [last.var]
    outputs = () if isinstance(last.value, Apply) else tuple(results[var] for var in returned)
    result_types = held_tensors(last.var.type)
    may_share = all(type.shape for type in result_types) and aliases.may_share(var, *_first_input(steps[-1], inputs))
    recipe = Recipe(tuple(types), tuple(steps), result_types, outputs, may_share)
    if reusable := reusable_inputs(recipe):
        recipe = replace(recipe, reusable=reusable)
    return KernelCall(recipe, list(inputs), spans)


def operand_reps(recipe: Recipe | UserRecipe) -> list[Rep]:
    """How its kernel takes each operand."""
    if isinstance(recipe, Recipe):
        return list(map(kernel_rep, recipe.inputs))
    return [OBJECT if is_in_place else kernel_rep(type) for type, is_in_place in recipe.operands]


def _first_input(step: Step, inputs: Iterable[Input]) -> tuple[Expr | None, int | None]:
    """Its first operand, or the first field of that, if the kernel is given it."""
    first = step.operands
    while type(first) is tuple and first:
        first = first[0]
    return list(inputs)[first] if isinstance(first, int) else (None, None)
