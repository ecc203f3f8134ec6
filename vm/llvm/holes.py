"""Find the calls whose result only fills a field of the routine's own result, as in `Cons(x, @itself(rest))`.

Machine code builds that object first, with a *hole* for the field, and then loops. The idea is known as tail recursion
modulo cons.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from ..bytecode import instructions as op
from ..bytecode.instructions import Code, Instruction, Role
from ..bytecode.layouts import OBJECT
from ..bytecode.program import Routine

_HORIZON = 16  # instructions between the call and the constructor


class Hole(NamedTuple):
    preparation: Code  # of the other fields. It can as well run before the call
    make: op.Make


def holes_of(routine: Routine, number: int, checking_kernels: Collection[int]) -> dict[Instruction, Hole]:
    """By the call."""

    def can_run_earlier(instruction: Instruction) -> bool:
        if isinstance(instruction, op.CallKernel):
            is_scalar = all(routine.registers[reg] != OBJECT for reg in (*instruction.dsts, *instruction.args))
            return is_scalar and instruction.kernel not in checking_kernels
        return isinstance(instruction, op.Box | op.Unbox | op.LoadScalar | op.Make | op.GetField | op.Retain)

    def hole_in(code: Code) -> dict[Instruction, Hole]:
        match code[-2:]:
            case op.Make() as make, op.Return(src) if src == make.dst and not make.layout.is_immediate:
                between = list(code[-2 - _HORIZON : -2])
            case _:
                return {}
        preparation: list[Instruction] = []
        while between and can_run_earlier(between[-1]):
            preparation.insert(0, between.pop())
        if not between or not isinstance(call := between[-1], op.Call) or call.function != number:
            return {}
        read = [reg for each in preparation for reg in each.operands(Role.BORROWS, Role.CONSUMES)]
        is_only_a_field = call.dst not in read and make.fields.count(call.dst) == 1
        return {call: Hole(tuple(preparation), make)} if is_only_a_field else {}

    codes = [routine.code, *[code for each in routine.instructions() for code in each.operands(Role.BRANCHES)]]
    return {call: hole for code in codes for call, hole in hole_in(code).items()}
