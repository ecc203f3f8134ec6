"""Use the tensor that a reference holds where it is: read it without a count, and update it in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from ...kernels.lowering import Recipe
from . import instructions as op
from .instructions import Code, Instruction, Reg, Role
from .layouts import Kind
from .program import Program, Routine

_HORIZON = 64  # instructions in which the uses of what is read are looked for
_MAY_WRITE = op.WriteRef, op.Unshare, op.Call, op.CallClosure, op.CallHost, op.If, op.Switch


def with_direct_references(routine: Routine, program: Program, number_of: Callable[[Recipe], int]) -> Routine:
    """Takes code without counts. `number_of` adds a kernel."""
    if not any(isinstance(each, op.ReadRef) for each in routine.instructions()):
        return routine
    return replace(routine, code=_Rewriter(routine, program, number_of).code(routine.code))


class _Rewriter:
    def __init__(self, routine: Routine, program: Program, number_of: Callable[[Recipe], int]) -> None:
        self._kernels, self._number_of, self._cell = program.kernels, number_of, program.layouts.of(Kind.REFERENCE, 1)
        self._uses = Counter([reg for each in routine.instructions() for reg in _read_by(each)])

    def code(self, code: Code) -> Code:
        done = [each.with_branches(map(self.code, each.operands(Role.BRANCHES))) for each in code]
        for rewritten in (self._update, self._lent):
            for at in range(len(done)):
                if isinstance(read := done[at], op.ReadRef) and (end := self._last_use(read, done, at)):
                    done[at : end + 2] = rewritten(read, done[at + 1 : end + 1], done[end + 1])
        return tuple(done)

    def _last_use(self, read: op.ReadRef, code: list[Instruction], start: int) -> int | None:
        """If only kernels use it, before anything can change the reference."""
        left = self._uses[read.dst]
        for at, each in enumerate(code[start + 1 : start + _HORIZON], start + 1):
            uses = _read_by(each).count(read.dst)
            if isinstance(each, _MAY_WRITE) or (uses and not isinstance(each, op.CallKernel | op.Unbox)):
                return None
            if uses and not (left := left - uses):
                return at
        return None

    def _lent(self, read: op.ReadRef, between: list[Instruction], following: Instruction) -> list[Instruction]:
        return [op.GetField(read.dst, read.ref, self._cell, 0), *between, following]

    def _update(self, read: op.ReadRef, between: list[Instruction], write: Instruction) -> list[Instruction]:
        """As many instructions as there were."""
        *others, call = between
        is_put_back = isinstance(write, op.WriteRef) and write.ref == read.ref and self._uses[write.src] == 1
        if is_put_back and isinstance(call, op.CallKernel) and call.dsts == (write.src,) and self._uses[read.dst] == 1:  # type: ignore[attr-defined]
            recipe = self._kernels[call.kernel]
            if isinstance(recipe, Recipe) and recipe.updated is not None and call.args[recipe.updated] == read.dst:
                in_place = replace(call, dsts=(), kernel=self._number_of(recipe.in_place()))
                return [
                    *others,
                    op.Unshare(read.ref, call.site),
                    op.GetField(read.dst, read.ref, self._cell, 0),
                    in_place,
                ]
        return [read, *between, write]


def _read_by(instruction: Instruction) -> list[Reg]:
    return instruction.operands(Role.BORROWS, Role.CONSUMES, Role.PASSES)
