"""What the translation of a routine must know of the whole program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ...base.ordering import dependencies_first
from ..bytecode import instructions as op
from ..bytecode.layouts import OBJECT
from ..bytecode.program import Program, Routine
from . import drops
from .conventions import ANY_CLOSURE, Conventions
from .holes import Hole, holes_of
from .native_module import NativeModule
from .tight_loops import TightLoop, tight_loop

_MAX_INLINED_LOOP = 24
_MAX_UNCHECKED_FRAMES = 16


class Survey:
    def __init__(self, native: NativeModule, program: Program) -> None:
        self.native, self.program, self.conventions = native, program, Conventions(program)
        self.requests: dict[op.Instruction, int] = {each: number for number, each in enumerate(program.requests())}
        self.fallible = _fallible_callees(program, native.checking_kernels)
        self.unchecked = _unchecked_callees(program)
        self.loops = [tight_loop(routine, number, native.may_wait) for number, routine in enumerate(program.routines)]
        self.kept_apart = _kept_apart(program, self.loops)
        self.has_checked_loops = any(map(_indexes_tensors, program.routines, self.loops))
        self.has_drop = drops.write_drop(native.text, program)
        self.sites_that_may_wait = {
            each.site
            for each in (program.instructions() if native.patience else ())
            if isinstance(each, op.CallKernel) and native.may_wait(each.kernel)
        }

    def holes(self, number: int) -> dict[op.Instruction, Hole]:
        holes = holes_of(self.program.routines[number], number, self.native.checking_kernels)
        # One link of the call stack can stand for many calls, but only at one site.
        return {} if number in self.fallible and len(holes) > 1 else holes


def _unchecked_callees(program: Program) -> list[set[int]]:
    """For each routine, those that it calls without a stack check. Every cycle and every long chain has one."""
    calls = {number: routine.callees() for number, routine in enumerate(program.routines)}
    heights: dict[int, int] = {}
    unchecked: list[set[int]] = [set() for _ in calls]
    for number in dependencies_first(calls, calls):
        below = {callee: heights[callee] for callee in calls[number] if callee in heights}
        heights[number] = 1 + max(below.values(), default=0)
        band = heights[number] // _MAX_UNCHECKED_FRAMES
        unchecked[number] = {callee for callee, height in below.items() if height // _MAX_UNCHECKED_FRAMES == band}
    return unchecked


def _kept_apart(program: Program, loops: Sequence[TightLoop | None]) -> set[int]:
    """Loops that are not inlined: a call costs them little, and LLVM is slow on a long function."""

    def is_apart(number: int, routine: Routine) -> bool:
        is_small = sum(1 for _ in routine.instructions()) <= _MAX_INLINED_LOOP
        return number in routine.callees() and not is_small and not _indexes_tensors(routine, loops[number])

    return {number for number, routine in enumerate(program.routines) if is_apart(number, routine)}


def _indexes_tensors(routine: Routine, loop: TightLoop | None) -> bool:
    return loop is not None and any(
        reg in loop.fixed and routine.registers[reg] == OBJECT for call in loop.kernels for reg in call.args
    )


def _fallible_callees(program: Program, checking_kernels: set[int]) -> set[int]:
    """The routines that can end in a fault of the program's own. Only calls of these go on the call stack."""
    callers: defaultdict[int, list[int]] = defaultdict(list, {n: [ANY_CLOSURE] for n in program.closure_routines()})
    waiting: list[int] = []
    for number, routine in enumerate(program.routines):
        for each in routine.instructions():
            if isinstance(each, op.Call | op.CallClosure):
                callers[each.function if isinstance(each, op.Call) else ANY_CLOSURE].append(number)
            elif isinstance(each, op.FailMatch | op.Expect | op.CallHost) or (
                isinstance(each, op.CallKernel) and each.kernel in checking_kernels
            ):
                waiting.append(number)
    return set(dependencies_first(waiting, callers))
