"""The kernel of a wide operator, whose length does not depend on the number of parts.

It takes two addresses: of its inputs, a word each, and of as many words as it has results. The two may overlap.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import loops
from ..ir.loop_builder import Stored, allocate, building, emit, grid, rolled_loop
from ..ir.loops import Kernel, Takeover
from ..ir.scalar import Dim, Local, Scalar, select
from ..ir.tables import WORD_BYTES, Table, address_in, common_sizes, looked_up
from ..ops.application import has_many_parts, infer, tensors_of
from .lowering import Literal, Recipe
from .user import UserRecipe


def is_wide(recipe: Recipe | UserRecipe) -> bool:
    """One that is fused or may wait, as in an older saved file, has code for each part."""
    if not isinstance(recipe, Recipe) or len(recipe.steps) != 1 or recipe.waiting or recipe.outputs:
        return False
    step = recipe.steps[0]
    operands = sum(len(tensors_of(operand)) for operand in step.operands)
    return has_many_parts(step.operator, max(operands, len(recipe.results)))


def lower_wide(recipe: Recipe) -> Kernel:
    inputs, results = Local(), Local()
    with building() as builder:
        (_join if recipe.steps[0].operator.infer_table else _cut)(recipe, inputs, results)
    return Kernel(recipe.name, (inputs, results), tuple(builder.bodies[0]), ())


def _table(parts: Sequence[int | Literal], recipe: Recipe, inputs: Local) -> Table:
    literals = [int.from_bytes(x.content, "little", signed=True) if isinstance(x, Literal) else 0 for x in parts]
    numbers = [-1 if isinstance(part, Literal) else part for part in parts]

    def address_of(position: Dim) -> Scalar:
        number = looked_up(numbers, position)
        given = inputs + WORD_BYTES * number
        return select(number < 0, address_in(literals, position), given) if -1 in numbers else given

    shapes = [() if isinstance(part, Literal) else recipe.inputs[part].shape for part in parts]
    return Table(len(parts), common_sizes(shapes), recipe.results[0].dtype, address_of)


def _join(recipe: Recipe, inputs: Local, results: Local) -> None:
    operator, (operand,) = recipe.steps[0].operator, recipe.steps[0].operands
    parts = _table(operand, recipe, inputs)
    spec = operator.infer_table(parts)
    axis = operator.appended_axis(spec.rank)
    may_grow = axis is not None and recipe.may_share and recipe.inputs[operand[0]].shape[axis] is None
    first = parts.fetched(0, is_read=not may_grow)
    out = allocate(spec.shape, spec.dtype, Takeover("append", first.buffer, axis=axis or 0) if may_grow else None)
    operator.compute_table(out, first, parts)
    emit(loops.Deposit(out.buffer, results))


def _cut(recipe: Recipe, inputs: Local, results: Local) -> None:
    operator, whole = recipe.steps[0].operator, _table(recipe.steps[0].operands, recipe, inputs)[0]
    infer(operator, [whole])
    known = common_sizes([type.shape for type in recipe.results])
    with rolled_loop(len(recipe.results)) as position:
        spec, formula = operator.part_at(position, whole)
        shape = [own if size is None else size for own, size in zip(spec.shape, known, strict=True)]
        part: Stored = allocate(shape, spec.dtype)
        with grid(part.shape, parallel=True) as at:
            part[at] = formula(at)
        emit(loops.Deposit(part.buffer, results + WORD_BYTES * position))
