"""Let a tuple or a reference give up its content early, so that a kernel can find that content with no other holder."""

from __future__ import annotations

from dataclasses import replace

from ...base.errors import known_as
from . import instructions as op
from .instructions import Code, Instruction, Reg, Role
from .layouts import OBJECT, Kind, Layout, Layouts
from .program import Routine

_HORIZON = 64  # instructions in which the write to a reference is looked for
# After one of these, other code may have looked at a reference.
_LOOKS = op.ReadRef, op.WriteRef, op.Unshare, op.Call, op.CallClosure, op.CallHost, op.If, op.Switch


def with_early_moves(routine: Routine, layouts: Layouts, empties_references: bool) -> Routine:
    """Takes code without counts."""
    if not routine.holds_objects:
        return routine
    registers, groups = list(routine.registers), _projections(routine)

    def rewritten(code: Code) -> Code:
        done: list[Instruction] = []
        for at, instruction in enumerate(code):
            if branches := instruction.operands(Role.BRANCHES):
                done.append(instruction.with_branches([rewritten(branch) for branch in branches]))
            else:
                done += groups.get(instruction, [instruction])
            is_read = empties_references and isinstance(instruction, op.ReadRef)
            if is_read and _is_replaced_unseen(read := known_as(op.ReadRef, instruction), code[at + 1 : at + _HORIZON]):
                done.append(op.Make(unit := len(registers), layouts.of(Kind.TUPLE, 0), (), 0))
                done.append(op.WriteRef(read.ref, unit, may_cycle=False))
                registers.append(OBJECT)
        return tuple(done)

    code = rewritten(routine.code)
    return replace(routine, code=code, registers=tuple(registers))


def _projections(routine: Routine) -> dict[Instruction, list[Instruction]]:
    """What takes the place of each. The first on a path stands for all that follow it there."""
    groups: dict[Instruction, list[Instruction]] = {}

    def visit(code: Code, firsts: dict[tuple[Reg, Layout], Instruction]) -> None:
        opened = len(firsts)
        for instruction in code:
            if isinstance(instruction, op.GetField) and instruction.layout.head is Kind.TUPLE:
                groups[instruction] = []  # one of another layout is behind a cast that will fail
                groups[firsts.setdefault((instruction.obj, instruction.layout), instruction)].append(instruction)
            for branch in instruction.operands(Role.BRANCHES):
                visit(branch, firsts)
        while len(firsts) > opened:
            firsts.popitem()

    visit(routine.code, {})
    return groups


def _is_replaced_unseen(read: op.ReadRef, following: Code) -> bool:
    """If a kernel fails in between, the call ends, and what it wrote to references is forgotten."""
    at = next((at for at, each in enumerate(following) if _looks(each)), None)
    if at is None or not (isinstance(write := following[at], op.WriteRef) and write.ref == read.ref):
        return False
    parts = {read.dst}
    for each in following[:at]:
        if isinstance(each, op.GetField) and each.obj in parts:
            parts.add(each.dst)
    return any(isinstance(each, op.CallKernel) and parts.intersection(each.args) for each in following[:at])


def _looks(instruction: Instruction) -> bool:
    return isinstance(instruction, _LOOKS) or (
        isinstance(instruction, op.GetField) and instruction.layout.head is Kind.REFERENCE
    )
