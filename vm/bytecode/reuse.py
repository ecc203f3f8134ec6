"""Build a new object in the cell of one that has just died, where the two are of one size.

`Dismantle` then gives the cell instead of freeing it, or nothing if the object is still shared. Likewise a kernel is
told of an operand that is released after it. The idea is that of Reinking, Xie, de Moura and Leijen, "Perceus:
Garbage Free Reference Counting with Reuse".
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from ...kernels.lowering import Recipe
from ...kernels.user import UserRecipe
from . import instructions as op
from .instructions import Code, Instruction, Reg, Role
from .layouts import CELL, Layout
from .program import Routine

_HORIZON = 64  # instructions in which a new object is looked for


def with_reuse(routine: Routine, kernels: Sequence[Recipe | UserRecipe]) -> Routine:
    if not routine.holds_objects:
        return routine
    registers = list(routine.registers)

    def rewritten(code: Code) -> Code:
        done = list(code)
        for at in range(len(done)):
            instruction = done[at]
            if branches := instruction.operands(Role.BRANCHES):
                done[at] = instruction.with_branches([rewritten(branch) for branch in branches])
            elif isinstance(instruction, op.CallKernel) and isinstance(recipe := kernels[instruction.kernel], Recipe):
                done[at] = _with_spent(instruction, recipe, map(done.__getitem__, range(at + 1, len(done))))
            elif isinstance(instruction, op.Dismantle) and not instruction.layout.is_immediate:
                rest = _reusing(tuple(done[at + 1 : at + _HORIZON]), len(registers), instruction.layout, _HORIZON)
                if rest is not None:
                    done[at : at + _HORIZON] = replace(instruction, cell=len(registers)), *rest
                    registers.append(CELL)
        return tuple(done)

    code = rewritten(routine.code)
    return replace(routine, code=code, registers=tuple(registers))


def _with_spent(call: op.CallKernel, recipe: Recipe, following: Iterable[Instruction]) -> op.CallKernel:
    releases = takewhile(lambda each: isinstance(each, op.Release | op.Dismantle), following)
    released = [each.obj for each in releases if isinstance(each, op.Release)] if recipe.reusable else []
    spent = [reg for at in recipe.reusable if (reg := call.args[at]) in released and call.args.count(reg) == 1]
    return replace(call, spent=spent[0]) if spent else call


def _reusing(code: Code, cell: Reg, layout: Layout, horizon: int) -> Code | None:
    """The same instructions, with each path either filling the cell or freeing it. None if no path can fill it."""
    for at, instruction in enumerate(code[:horizon]):
        if isinstance(instruction, op.Make) and _can_fill(instruction, layout):
            return (*code[:at], replace(instruction, cell=cell), *code[at + 1 :])
        branches = instruction.operands(Role.BRANCHES)
        reusing = [_reusing(branch, cell, layout, (horizon - at) // 2) for branch in branches]
        if any(reusing):
            changed = [new or (op.FreeCell(cell, layout), *old) for new, old in zip(reusing, branches, strict=True)]
            return (*code[:at], instruction.with_branches(changed), *code[at + 1 :])
    return None


def _can_fill(make: op.Make, cell: Layout) -> bool:
    return make.cell is None and not make.layout.is_immediate and make.layout.bytes == cell.bytes
