"""Place `Retain`, `Release` and `Dismantle`, from the operand roles and from where each register is last used.

An owned object is released at its last use, or handed over if that use consumes it. A field is on loan from its
object and costs nothing, until the object goes while the field is still needed; only then does it become owned.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from ...base.errors import InternalError
from . import instructions as op
from .instructions import Code, Instruction, Reg, Role
from .layouts import OBJECT
from .program import Routine

_Loans = dict[Reg, list[op.GetField]]  # of each register that is owned here, or on loan from one that is
# Chooses how a call passes its objects, given the positions that can be lent, and those that are shared for sure.
_Redirect = Callable[[op.Call, Sequence[int], Sequence[int]], op.Call]


def with_counts(routine: Routine, redirected: _Redirect, lingering: Collection[Reg]) -> Code:
    """The parameters `lingering` are probably shared. They stay for as long as a field is read, to save counts."""
    if not routine.holds_objects:
        return routine.code
    registers = _Registers(routine, redirected, lingering)
    owned = [reg for reg in registers.counted(list(range(routine.params))) if reg not in routine.borrowed]
    return _Counter(registers, routine.code, owned, {reg: [] for reg in owned}).run()


class _Registers:
    def __init__(self, routine: Routine, redirected: _Redirect, lingering: Collection[Reg]) -> None:
        self._reps, self.redirected = routine.registers, redirected
        self._used: dict[Instruction, list[Reg]] = {}
        self._roots = {reg: reg for reg in lingering}  # also for their fields
        for each in routine.instructions() if lingering else ():
            if isinstance(each, op.GetField) and each.obj in self._roots:
                self._roots[each.dst] = self._roots[each.obj]

    def counted(self, registers: list[Reg]) -> list[Reg]:
        return [reg for reg in registers if self._reps[reg] == OBJECT]

    def used_by(self, instruction: Instruction) -> list[Reg]:
        """The counted registers that it reads, its branches included."""
        if instruction not in self._used:
            used = set(self.counted(instruction.operands(Role.BORROWS, Role.CONSUMES, Role.PASSES)))
            used.update([self._roots[reg] for reg in used if reg in self._roots])
            for branch in instruction.operands(Role.BRANCHES):
                for inner in reversed(branch):
                    used.difference_update(inner.operands(Role.DEFINES, Role.LENDS))
                    used.update(self.used_by(inner))
            self._used[instruction] = sorted(used)
        return self._used[instruction]


class _Counter:
    """Counts in one sequence of instructions, which must release or hand over all that it owns."""

    def __init__(self, registers: _Registers, code: Code, owned: list[Reg], loans: _Loans) -> None:
        self._registers, self._code, self._owned, self._loans = registers, code, set(owned), loans
        self._last_use = {reg: index for index, each in enumerate(code) for reg in registers.used_by(each)}
        self._now = 0  # a register is live if the instruction of this index, or a later one, uses it
        self._out: list[Instruction] = []

    def run(self) -> Code:
        self._drop_dead(sorted(self._owned))
        for index, instruction in enumerate(self._code):
            self._now = index
            if not (branches := instruction.operands(Role.BRANCHES)) and index + 1 == len(self._code):
                self._drop_all_but(instruction.operands(Role.CONSUMES, Role.PASSES))
            self._out.append(self._with_branches(instruction, branches) if branches else self._handed_over(instruction))
            self._now = index + 1
            defined = self._define(instruction)
            if self._now == len(self._code) and self._owned:
                raise InternalError(f"{instruction.mnemonic} ends its code while r{min(self._owned)} is owned")
            self._drop_dead([*self._registers.used_by(instruction), *defined])
        return tuple(self._out)

    def _is_live(self, reg: Reg) -> bool:
        return self._last_use.get(reg, -1) >= self._now

    def _dies_here(self, reg: Reg) -> bool:
        return reg in self._owned and self._last_use[reg] == self._now

    def _define(self, instruction: Instruction) -> list[Reg]:
        defined = self._registers.counted(instruction.operands(Role.DEFINES))
        self._owned.update(defined)
        self._loans.update((reg, []) for reg in defined)
        if isinstance(instruction, op.GetField) and instruction.obj in self._loans:
            self._loans[instruction.obj].append(instruction)
            self._loans[instruction.dst] = []
        return defined

    def _handed_over(self, instruction: Instruction) -> Instruction:
        """Give the instruction a reference for each operand that it consumes."""
        if isinstance(instruction, op.Call):
            instruction = self._with_convention(instruction)
        passed, lent = instruction.operands(Role.PASSES), getattr(instruction, "borrowed", ())
        consumed = instruction.operands(Role.CONSUMES) + [reg for i, reg in enumerate(passed) if i not in lent]
        borrowed = {*instruction.operands(Role.BORROWS), *[passed[i] for i in lent]}
        for reg in sorted(self._registers.counted(consumed)):  # an object comes before its fields
            if self._dies_here(reg) and reg not in borrowed:
                self._secure_fields(reg)
                self._owned.remove(reg)
            else:
                self._out.append(op.Retain(reg))
        return instruction

    def _with_convention(self, call: op.Call) -> op.Call:
        objects = [(at, reg) for at, reg in enumerate(call.args) if self._registers.counted([reg])]
        lendable = [at for at, reg in objects if call.dst is not None or reg not in self._loans]
        return self._registers.redirected(call, lendable, [at for at, reg in objects if not self._dies_here(reg)])

    def _with_branches(self, instruction: Instruction, branches: list[Code]) -> Instruction:
        """Each branch takes over what is not needed after them."""
        dying = [reg for reg in self._registers.used_by(instruction) if self._dies_here(reg)]
        self._owned.difference_update(dying)
        self._now += 1
        for reg in dying:
            self._secure_fields(reg)
        counted = [_Counter(self._registers, code, dying, self._loans_under(dying)).run() for code in branches]
        return instruction.with_branches(counted)

    def _loans_under(self, roots: list[Reg]) -> _Loans:
        loans, waiting = {}, list(roots)
        while waiting:
            reg = waiting.pop()
            loans[reg] = list(self._loans[reg])
            waiting += [loan.dst for loan in loans[reg]]
        return loans

    def _secure_fields(self, reg: Reg) -> None:
        """Retain the live fields, however deep, of an object that is about to leave."""
        remaining = []
        for loan in self._loans[reg]:
            if self._is_live(loan.dst):
                self._out.append(op.Retain(loan.dst))
                self._owned.add(loan.dst)
            else:
                self._secure_fields(loan.dst)
                remaining.append(loan)
        self._loans[reg] = remaining

    def _is_needed(self, reg: Reg) -> bool:
        return self._is_live(reg) or True in [self._is_needed(loan.dst) for loan in self._loans[reg]]

    def _drop_all_but(self, operands: list[Reg]) -> None:
        """Nothing can follow the last instruction, so what has lingered goes before it."""
        for reg in sorted(self._owned.difference(operands)):
            self._last_use[reg] = -1
            self._drop_dead([reg])

    def _drop_dead(self, candidates: list[Reg]) -> None:
        for reg in candidates:
            if reg in self._owned and not self._is_live(reg):
                self._drop(reg)

    def _drop(self, reg: Reg) -> None:
        self._owned.remove(reg)
        loans = self._loans[reg]
        if any(loan.layout is not loans[0].layout for loan in loans):  # in a clause that an outer match rules out
            self._secure_fields(reg)
            loans = []
        needed = [loan for loan in loans if self._is_needed(loan.dst)]
        kept = {loan.index: loan for loan in needed}
        self._out += [op.Retain(loan.dst) for loan in needed if kept[loan.index] is not loan]
        self._out.append(op.Dismantle(reg, loans[0].layout, tuple(kept)) if loans else op.Release(reg))
        self._owned.update(loan.dst for loan in needed)
        self._drop_dead([loan.dst for loan in needed])
