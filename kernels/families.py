"""Let a *family* of recipes, which differ only in some integers, share a kernel that takes those as further inputs.

An unrolled loop has such a recipe for each round, as in `take(%x, 17)`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..ir.dtypes import INDEX, INTEGERS
from ..ir.loops import Check, Kernel
from ..ir.operator import Operator
from ..ir.scalar import Const
from ..ir.types import TensorType
from ..ops.application import checks_scalars, map_tensors, tensors_of
from .lowering import Literal, Recipe, Step, lower
from .user import UserRecipe
from .wide import is_wide

_MAX_APART = 8  # a smaller family keeps the integers compiled in


class Member(NamedTuple):
    head: int  # the number of the recipe whose kernel serves the family
    literals: tuple[Literal, ...]  # its further inputs


class Families:
    def __init__(self, recipes: Sequence[Recipe | UserRecipe]) -> None:
        self.members: dict[int, Member] = {}
        self.kernels: dict[int, Kernel] = {}  # by head
        alike: defaultdict[Recipe, dict[int, list[Literal]]] = defaultdict(dict)
        for number, recipe in enumerate(recipes if len(recipes) > _MAX_APART else ()):
            if isinstance(recipe, Recipe) and not is_wide(recipe):
                blank, literals = _blanked(recipe)
                alike[blank][number] = literals
        for blank, family in alike.items():
            if len(family) > _MAX_APART:
                self._add(blank, family)

    def _add(self, blank: Recipe, family: dict[int, list[Literal]]) -> None:
        head, columns = min(family), list[tuple[Literal, ...]](zip(*family.values(), strict=True))
        varying = [at for at, column in enumerate(columns) if len(set(column)) > 1]
        numbers = {at: len(blank.inputs) + position for position, at in enumerate(varying)}
        steps = _filled(blank, iter([numbers.get(at, column[0]) for at, column in enumerate(columns)]))
        inputs = (*blank.inputs, *[TensorType((), columns[at][0].dtype) for at in varying])
        if not _always_fails(kernel := lower(replace(blank, inputs=inputs, steps=steps))):
            self.kernels[head] = kernel
            self.members |= {n: Member(head, tuple([own[at] for at in varying])) for n, own in family.items()}


def _always_fails(kernel: Kernel) -> bool:
    """As it does if an operator needs one of the integers to be known."""
    return any(isinstance(each, Check) and isinstance(each.condition, Const) for each in kernel.body)


def _blanked(recipe: Recipe) -> tuple[Recipe, list[Literal]]:
    """With no content in the literals that could be inputs, and those literals."""
    literals: list[Literal] = []

    def blank(operand: Any) -> Any:
        if not _is_integer(operand):
            return operand
        literals.append(operand)
        return Literal(b"", operand.dtype)

    steps = [
        Step(step.operator, tuple([map_tensors(operand, blank) for operand in step.operands]))
        if _may_vary(step)
        else step
        for step in map(_with_attributes_as_operands, recipe.steps)
    ]
    return replace(recipe, steps=tuple(steps)), literals


def _filled(blank: Recipe, operands: Iterator[int | Literal]) -> tuple[Step, ...]:
    def fill(operand: Any) -> Any:
        return next(operands) if isinstance(operand, Literal) and not operand.content else operand

    return tuple([Step(step.operator, tuple([map_tensors(x, fill) for x in step.operands])) for step in blank.steps])


def _is_integer(operand: Any) -> bool:
    return isinstance(operand, Literal) and operand.dtype in INTEGERS


def _may_vary(step: Step) -> bool:
    """Not where the loops are tuned to an integer, or where it spares them a check, as a divisor does."""
    operator: Operator = step.operator
    integers = [each for operand in step.operands for each in tensors_of(operand) if _is_integer(each)]
    if not integers or operator.writes_once:
        return False
    return not (operator.is_elementwise and checks_scalars(operator, integers[0].dtype, len(step.operands)))


def _with_attributes_as_operands(step: Step) -> Step:
    if (changed := step.operator.with_attributes_as_operands()) is None:
        return step
    operator, *vectors = changed
    more = [tuple([Literal(np.int64(number).tobytes(), INDEX) for number in vector]) for vector in vectors]
    return Step(operator, (*step.operands, *more))
