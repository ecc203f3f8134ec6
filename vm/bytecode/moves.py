"""Let a tuple or a reference give up its content early, so that a kernel can find that content with no other holder."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from . import instructions as op
from .instructions import Code, Instruction, Reg, Role
from .layouts import OBJECT, Kind, Layouts
from .program import Routine

_HORIZON = 64  # instructions in which the write to a reference is looked for
# After one of these, other code may have looked at a reference.
_LOOKS = op.ReadRef, op.WriteRef, op.Unshare, op.Call, op.CallClosure, op.CallHost, op.If, op.Switch


def with_early_moves(routine: Routine, layouts: Layouts, empties_references: bool) -> Routine:
    """Takes code without counts."""
    registers, later = list(routine.registers), _projections(routine)

    def rewritten(code: Code, hoisted: dict[Reg, list[op.GetField]]) -> Code:
        done: list[Instruction] = []
        for at, instruction in enumerate(code):
            if branches := instruction.operands(Role.BRANCHES):
                done.append(instruction.with_branches([rewritten(branch, hoisted) for branch in branches]))
            elif isinstance(instruction, op.GetField) and instruction.obj in later:
                done += [] if instruction.obj in hoisted else later[instruction.obj]
                hoisted[instruction.obj] = later[instruction.obj]
            else:
                done.append(instruction)
            if (
                empties_references
                and isinstance(instruction, op.ReadRef)
                and _is_replaced_unseen(instruction, code[at + 1 : at + _HORIZON])
            ):
                done.append(op.Make(unit := len(registers), layouts.of(Kind.TUPLE, 0), (), 0))
                done.append(op.WriteRef(instruction.ref, unit, may_cycle=False))
                registers.append(OBJECT)
        return tuple(done)

    code = rewritten(routine.code, {})
    return replace(routine, code=code, registers=tuple(registers))


def _projections(routine: Routine) -> dict[Reg, list[op.GetField]]:
    """For a tuple whose first projection comes before all the others on every path: all of them."""
    found: defaultdict[Reg, list[op.GetField]] = defaultdict(list)
    scattered: set[Reg] = set()

    def visit(code: Code, in_scope: set[Reg]) -> None:
        opened: list[Reg] = []
        for instruction in code:
            if isinstance(instruction, op.GetField) and instruction.layout.head is Kind.TUPLE:
                if instruction.obj not in in_scope:
                    scattered.update([instruction.obj] * (instruction.obj in found))
                    in_scope.add(instruction.obj)
                    opened.append(instruction.obj)
                found[instruction.obj].append(instruction)
            for branch in instruction.operands(Role.BRANCHES):
                visit(branch, in_scope)
        in_scope.difference_update(opened)

    visit(routine.code, set())
    scattered.update(reg for reg, gets in found.items() if len({get.layout for get in gets}) > 1)  # a cast will fail
    return {reg: gets for reg, gets in found.items() if reg not in scattered}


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
