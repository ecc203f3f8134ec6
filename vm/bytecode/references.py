"""Use the tensor that a reference holds where it is: read it without a count, and update it in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from ...kernels.lowering import Recipe
from . import instructions as op
from .instructions import Code, Instruction, Reg, Role
from .layouts import Kind
from .program import Program, Routine

_HORIZON = 64  # instructions in which the uses of what is read are looked for
_ONLY_READ = op.CallKernel, op.Unbox, op.Await, op.MayWait
_MAY_WRITE = op.WriteRef, op.Unshare, op.Call, op.CallClosure, op.CallHost, op.If, op.Switch


def with_updates_in_place(routine: Routine, program: Program, number_of: Callable[[Recipe], int]) -> Routine:
    """Takes code without counts. `number_of` adds a kernel."""
    return _Rewriter(routine).each_read(partial(_update, program, number_of))


def with_lent_contents(routine: Routine, program: Program) -> Routine:
    return _Rewriter(routine).each_read(lambda read, code, _: [_lending(read, program), *code])


def _lending(read: op.ReadRef, program: Program) -> op.GetField:
    return op.GetField(read.dst, read.ref, program.layouts.of(Kind.REFERENCE, 1), 0)


def _update(
    program: Program, number_of: Callable[[Recipe], int], read: op.ReadRef, code: list[Any], uses: Mapping[Reg, int]
) -> list[Instruction]:
    *others, call, write = code
    is_put_back = isinstance(write, op.WriteRef) and write.ref == read.ref and uses[write.src] == uses[read.dst] == 1
    if is_put_back and isinstance(call, op.CallKernel) and call.dsts == (write.src,):
        recipe = program.kernels[call.kernel]
        if isinstance(recipe, Recipe) and recipe.updated is not None and call.args[recipe.updated] == read.dst:
            in_place = replace(call, dsts=(), kernel=number_of(recipe.in_place()))
            return [*others, op.Unshare(read.ref, call.site), _lending(read, program), in_place]
    return [read, *code]


class _Rewriter:
    def __init__(self, routine: Routine) -> None:
        self._routine = routine

    @cached_property
    def _uses(self) -> Counter[Reg]:
        return Counter([reg for each in self._routine.instructions() for reg in _read_by(each)])

    def each_read(self, change: Callable[[op.ReadRef, list[Any], Mapping[Reg, int]], list[Instruction]]) -> Routine:
        """`change` also gets what follows, to one past the last use. It gives as many instructions in their place."""

        def rewritten(code: Code) -> Code:
            done = [each.with_branches(map(rewritten, each.operands(Role.BRANCHES))) for each in code]
            for at in range(len(done)):
                if isinstance(read := done[at], op.ReadRef) and (end := self._last_use(read, done, at)):
                    done[at : end + 2] = change(read, done[at + 1 : end + 2], self._uses)
            return tuple(done)

        has_reads = any(isinstance(each, op.ReadRef) for each in self._routine.instructions())
        return replace(self._routine, code=rewritten(self._routine.code)) if has_reads else self._routine

    def _last_use(self, read: op.ReadRef, code: list[Instruction], start: int) -> int | None:
        """If only kernels use it, before anything can change the reference."""
        left = self._uses[read.dst]
        for at, each in enumerate(code[start + 1 : start + _HORIZON], start + 1):
            uses = _read_by(each).count(read.dst)
            if isinstance(each, _MAY_WRITE) or (uses and not isinstance(each, _ONLY_READ)):
                return None
            if uses and not (left := left - uses):
                return at
        return None


def _read_by(instruction: Instruction) -> list[Reg]:
    return instruction.operands(Role.BORROWS, Role.CONSUMES, Role.PASSES)
