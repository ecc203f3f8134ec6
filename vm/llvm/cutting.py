"""Cut a long routine into pieces of bounded length, since LLVM's time on a function grows faster than its length.

Length is counted as *weight*: 1 for an instruction, and more for one with many operands.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, TypeVar

from ...base.immutable import immutable
from ..bytecode import instructions as op
from ..bytecode.instructions import Code, Instruction, Reg, Role
from ..bytecode.layouts import OBJECT
from ..bytecode.program import Routine

_MAX_INSTRUCTIONS = 1_000  # of a routine that stays whole
_MAX_INSTRUCTIONS_OF_A_LOOP = 6_000  # one that may call itself is worth more effort
_MAX_WIDTH = 256  # parameters of such a routine, and registers of one of its instructions
_MAX_TENSORS_IN_A_ROW = 64  # that its kernels make. Its time then goes into those, so it gains nothing as a whole
_PIECE_WEIGHT = 128  # a piece has at most twice as much
_LIGHT_WEIGHT = 8  # of a branch that is not worth a call
MAX_LISTED = 64  # registers or fields of one instruction. More are handled by a loop

USES = Role.BORROWS, Role.CONSUMES, Role.PASSES
DEFINITIONS = Role.DEFINES, Role.LENDS
_T = TypeVar("_T")


@immutable
class Piece(Instruction):
    """Stands for its code, which is a function of its own. That either `leaves` the routine, or just ends."""

    mnemonic: ClassVar[str] = "piece"
    roles: ClassVar[dict[str, Role]] = {}
    code: Code
    leaves: bool


def is_long(routine: Routine, unchecked: set[int]) -> bool:
    """`unchecked` are the routines that it calls without a stack check."""
    code = list(routine.instructions())
    if len(routine.registers) > _MAX_WIDTH and max(routine.params, *map(width, code)) > _MAX_WIDTH:
        return True
    rows = [routine.code, *[branch for each in code for branch in each.operands(Role.BRANCHES)]]
    if any(len(row) > _MAX_TENSORS_IN_A_ROW and _tensors_made(row, routine) > _MAX_TENSORS_IN_A_ROW for row in rows):
        return True
    may_loop = any(isinstance(each, op.Call) and each.function not in unchecked for each in code)
    return len(code) > (_MAX_INSTRUCTIONS_OF_A_LOOP if may_loop else _MAX_INSTRUCTIONS)


def _tensors_made(code: Code, routine: Routine) -> int:
    return sum(
        routine.registers[reg] == OBJECT for each in code if isinstance(each, op.CallKernel) for reg in each.dsts
    )


def width(instruction: Instruction) -> int:
    return len(instruction.operands(*USES, *DEFINITIONS))


class Cutter:
    """`holes` are the calls that must stay with the instructions after them."""

    def __init__(self, routine: Routine, holes: Collection[Instruction]) -> None:
        self.registers, self._holes = list(routine.registers), holes
        self._weights: dict[Instruction, int] = {}

    def cut(self, code: Code) -> Code:
        """The same, with pieces in the place of most of it."""
        fitted = [self._fitted(each) for each in code]
        end = next((at for at, each in enumerate(fitted) if each in self._holes), len(fitted) - 1)
        body = fitted[:end]
        while len(runs := _runs(body, self._weight)) > 1:
            body = [Piece(tuple(run), leaves=False) for run in runs]
        return (*body, *fitted[end:])

    def _weight(self, instruction: Instruction) -> int:
        if instruction not in self._weights:
            inner = sum(map(self._total, instruction.operands(Role.BRANCHES)))
            self._weights[instruction] = 1 + min(width(instruction), MAX_LISTED) // 4 + inner
        return self._weights[instruction]

    def _total(self, code: Code) -> int:
        return sum([self._weight(each) for each in code])

    def _fitted(self, instruction: Instruction) -> Instruction:
        if not isinstance(instruction, op.If | op.Switch):
            return instruction
        branching: Any = instruction.with_branches([self.cut(branch) for branch in instruction.branches])
        if isinstance(instruction, op.If) and self._weight(branching) > _PIECE_WEIGHT:
            return branching.with_branches(
                [each if self._total(each) <= _LIGHT_WEIGHT else _as_piece(each) for each in branching.branches]
            )
        while self._weight(branching) > _PIECE_WEIGHT:
            branching = self._regrouped(branching)
        return branching

    def _regrouped(self, switch: op.Switch) -> op.Switch:
        """One that chooses a piece, which chooses among its share of the branches."""
        runs = _runs(range(len(switch.cases)), lambda at: self._total(switch.branches[at]))
        cases = [tuple([layout for at in run for layout in switch.cases[at]]) for run in runs]
        branches = [_as_piece(self._among(switch, run)) for run in runs]
        return op.Switch(switch.dst, switch.obj, tuple(cases), tuple(branches))

    def _among(self, switch: op.Switch, run: Sequence[int]) -> Code:
        cases, branches = [tuple([items[at] for at in run]) for items in (switch.cases, switch.branches)]
        if switch.dst is None:
            return (op.Switch(None, switch.obj, cases, branches),)  # type: ignore[arg-type]
        dst: Reg = len(self.registers)
        self.registers.append(self.registers[switch.dst])
        return op.Switch(dst, switch.obj, cases, branches), op.Yield(dst)  # type: ignore[arg-type]


def _as_piece(branch: Code) -> Code:
    if len(branch) == 1 and not branch[0].operands(Role.BRANCHES):
        return branch
    if isinstance(branch[-1], op.Yield):
        return Piece(branch[:-1], leaves=False), branch[-1]
    return (Piece(branch, leaves=True),)


def _runs(items: Sequence[_T], weight: Callable[[_T], int]) -> list[list[_T]]:
    runs, room = list[list[_T]](), 0
    for item in items:
        if weight(item) > room:
            runs.append([])
            room = _PIECE_WEIGHT
        runs[-1].append(item)
        room -= weight(item)
    return runs
