"""Find what a loop without calls can do once, ahead of its rounds.

LLVM cannot move the loads of a tensor's header, which may lie behind a check or be changed by any store. Without them,
and with a poll only now and then, it vectorises a loop over elements as it would in C.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..bytecode import instructions as op
from ..bytecode.instructions import Code, Instruction, Reg, Role
from ..bytecode.layouts import OBJECT, Kind
from ..bytecode.program import Routine

ROUNDS_BETWEEN_POLLS = 1 << 14
_LEAVES_THE_LOOP = op.Call, op.CallClosure, op.CallHost, op.Expect, op.Mark


class TightLoop(NamedTuple):
    fixed: set[Reg]  # the parameters that each round passes on as they are, and what `ahead` defines
    ahead: list[Instruction]
    kernels: list[op.CallKernel]


def tight_loop(routine: Routine, number: int, may_wait: Callable[[int], bool]) -> TightLoop | None:
    """`may_wait` tells the kernels that can leave work for later, which may hold or write to any tensor."""

    def repeats(instruction: Instruction) -> bool:
        return isinstance(instruction, op.Call) and instruction.function == number and instruction.dst is None

    def within(code: Code, goes_on: bool) -> Iterator[Instruction]:
        """Those after which there may be another round. `goes_on` is for a branch that yields."""
        last = code[-1]
        inner = [each for branch in last.operands(Role.BRANCHES) for each in within(branch, False)]
        if inner or repeats(last) or (goes_on and isinstance(last, op.Yield)):
            for instruction in code[:-1]:
                yield instruction
                yield from [each for branch in instruction.operands(Role.BRANCHES) for each in within(branch, True)]
            yield from (*inner, last)

    if number not in routine.callees():
        return None
    body = list(within(routine.code, False))
    if not body or any(isinstance(each, _LEAVES_THE_LOOP) and not repeats(each) for each in body):
        return None
    if any(isinstance(each, op.CallKernel) and may_wait(each.kernel) for each in body):
        return None
    calls = [each for each in routine.instructions() if isinstance(each, op.Call) and repeats(each)]
    fixed = {reg for reg in range(routine.params) if all(call.args[reg] == reg for call in calls)}
    ahead = _steady_references(routine, body, fixed)
    fixed.update(each.dst for each in ahead if isinstance(each, op.GetField))
    return TightLoop(fixed, ahead, [each for each in body if isinstance(each, op.CallKernel)])


def _steady_references(routine: Routine, body: list[Instruction], fixed: set[Reg]) -> list[Instruction]:
    """Where no round can give a reference another tensor, or that tensor another holder."""
    kernels = [each for each in body if isinstance(each, op.CallKernel)]
    operands = {reg for each in kernels for reg in each.args}
    reads = [each for each in body if isinstance(each, op.GetField) and each.layout.head is Kind.REFERENCE]
    unshares, boxes = (
        [each for each in body if isinstance(each, op.Unshare)],
        {each.dst for each in body if isinstance(each, op.Box)},
    )
    if any(isinstance(each, op.WriteRef) and each.src not in boxes for each in body):
        return []
    lent = {each.dst for each in reads}
    may_share = any(
        lent.intersection(each.args) and OBJECT in [routine.registers[reg] for reg in each.dsts] for each in kernels
    ) or any(isinstance(each, op.ReadRef) or (isinstance(each, op.Retain) and each.obj in lent) for each in body)
    if unshares and (may_share or any(each.ref not in fixed for each in unshares)):
        return []
    return [*unshares, *[each for each in reads if each.obj in fixed and each.dst in operands]]
