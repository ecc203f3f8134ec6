"""Use the tensor that a reference holds where it is: read it without a count, and update it in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from ...kernels.lowering import Recipe
from . import instructions as op
from .instructions import Code, Instruction, Reg, Role
from .layouts import OBJECT, Kind
from .program import Program, Routine

_HORIZON = 64  # instructions in which the uses of what is read are looked for
_ONLY_READ = op.CallKernel, op.Unbox, op.Await, op.MayWait
_MAY_WRITE = op.WriteRef, op.Unshare, op.Call, op.CallClosure, op.CallHost, op.If, op.Switch


def with_updates_in_place(routine: Routine, program: Program, number_of: Callable[[Recipe], int]) -> Routine:
    """Takes code without counts. `number_of` adds a kernel."""
    rewriter = _Rewriter(routine)
    return rewriter.each_read(partial(_update, program, number_of, rewriter))


def with_lent_contents(routine: Routine, program: Program) -> Routine:
    return _Rewriter(routine).each_read(lambda read, code: [_lending(read.dst, read.ref, program), *code])


def _lending(dst: Reg, ref: Reg, program: Program) -> op.GetField:
    return op.GetField(dst, ref, program.layouts.of(Kind.REFERENCE, 1), 0)


def _update(
    program: Program, number_of: Callable[[Recipe], int], rewriter: _Rewriter, read: op.ReadRef, code: list[Any]
) -> list[Instruction]:
    *others, call, write = code
    is_put_back = isinstance(write, op.WriteRef) and write.ref == read.ref and rewriter.uses[write.src] == 1
    if not (is_put_back and isinstance(call, op.CallKernel) and call.dsts == (write.src,)):
        return [read, *code]
    recipe, args = program.kernels[call.kernel], list(call.args)
    if not isinstance(recipe, Recipe) or [at for at, reg in enumerate(args) if reg == read.dst] != [recipe.updated]:
        return [read, *code]
    own = args[args.index(read.dst)] = rewriter.new_register()
    in_place = replace(call, dsts=(), kernel=number_of(recipe.in_place()), args=tuple(args))
    earlier = [_lending(read.dst, read.ref, program)] * (rewriter.uses[read.dst] > 1)
    return [*earlier, *others, op.Unshare(read.ref, call.site), _lending(own, read.ref, program), in_place]


class _Rewriter:
    def __init__(self, routine: Routine) -> None:
        self._routine, self._registers = routine, list(routine.registers)

    @cached_property
    def uses(self) -> Counter[Reg]:
        return Counter([reg for each in self._routine.instructions() for reg in _read_by(each)])

    def new_register(self) -> Reg:
        self._registers.append(OBJECT)
        return len(self._registers) - 1

    def each_read(self, change: Callable[[op.ReadRef, list[Any]], list[Instruction]]) -> Routine:
        """`change` also gets what follows, to one past the last use. It gives the instructions for all of those."""

        def rewritten(code: Code) -> Code:
            done = [each.with_branches([rewritten(arm) for arm in each.operands(Role.BRANCHES)]) for each in code]
            at = 0
            while at < len(done):
                if isinstance(read := done[at], op.ReadRef) and (end := self._last_use(read, done, at)):
                    done[at : end + 2] = change(read, done[at + 1 : end + 2])
                at += done[at] is read or not isinstance(done[at], op.ReadRef)
            return tuple(done)

        if not any(isinstance(each, op.ReadRef) for each in self._routine.instructions()):
            return self._routine
        code = rewritten(self._routine.code)
        return replace(self._routine, code=code, registers=tuple(self._registers))

    def _last_use(self, read: op.ReadRef, code: list[Instruction], start: int) -> int | None:
        """If only kernels use it, before anything can change the reference."""
        left = self.uses[read.dst]
        for at, each in enumerate(code[start + 1 : start + _HORIZON], start + 1):
            uses = _read_by(each).count(read.dst)
            if isinstance(each, _MAY_WRITE) or (uses and not isinstance(each, _ONLY_READ)):
                return None
            if uses and not (left := left - uses):
                return at
        return None


def _read_by(instruction: Instruction) -> list[Reg]:
    return instruction.operands(Role.BORROWS, Role.CONSUMES, Role.PASSES)
