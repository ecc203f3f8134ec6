"""The machine code of a routine that `cutting.py` has cut: a *head*, and a function for each piece.

The head holds the *frame*, a word for each value that passes between pieces. A piece that leaves the routine returns an
`_Exit`, and the head does what that says. So a tail call leaves nothing on the stack.
"""

from __future__ import annotations

from collections import UserDict
from collections.abc import Iterator, Sequence
from enum import IntEnum

from ...kernels.llvm import FunctionText
from ..bytecode import instructions as op
from ..bytecode.instructions import Code, Instruction, Reg, Role
from ..bytecode.layouts import CELL, OBJECT, Rep, packed_reps
from ..runtime.fields import Field
from .conventions import REGISTER_ARGUMENTS, packed, result_type, unpacked
from .cutting import DEFINITIONS, MAX_LISTED, USES, Cutter, Piece, width
from .native_module import load_words, move_words, rep_type, store_word
from .routines import RoutineWriter
from .survey import Survey


class _Exit(IntEnum):
    """The arguments of the last two are in `Field.ARGUMENTS`."""

    RETURN = 0
    REPEAT = 1
    TAIL_CALL = 2


def write_in_pieces(survey: Survey, number: int) -> None:
    frame = _Frame(survey, number)
    for piece in frame.symbols:
        _PieceWriter(frame).write_piece(piece)
    _HeadWriter(frame).write()


def _own_instructions(code: Code) -> Iterator[Instruction]:
    waiting = [code]
    while waiting:
        for instruction in waiting.pop():
            yield instruction
            waiting += instruction.operands(Role.BRANCHES)


class _Frame:
    """It starts with the parameters."""

    def __init__(self, survey: Survey, number: int) -> None:
        self.survey, self.number, routine = survey, number, survey.program.routines[number]
        self.holes, self.params, self.words = survey.holes(number), routine.params, routine.params
        self.registers = (cutter := Cutter(routine, self.holes)).registers
        self.slots = {reg: reg for reg in range(routine.params)}
        self.result, self.callee = self._reserved(routine.result), self._reserved(OBJECT)
        self.hole_state, self.words = self.words, self.words + 5 * bool(self.holes)
        self.first = Piece(cutter.cut(routine.code), leaves=True)
        self.symbols: dict[Piece, str] = {}
        waiting = [self.first]
        while waiting:
            self.symbols[piece := waiting.pop()] = f"@routine{number}_piece{len(self.symbols)}"
            code = list(_own_instructions(piece.code))
            waiting += [each for each in code if isinstance(each, Piece)]
            self._add_slots(code)

    def _reserved(self, rep: Rep) -> int:
        slot, self.words = self.words, self.words + max(len(packed_reps(rep)), 1)
        return slot

    def _add_slots(self, code: list[Instruction]) -> None:
        """For what a piece gets from others, and for what it moves by a loop."""
        defined = {reg for each in code for reg in each.operands(*DEFINITIONS)}
        for each in code:
            is_wide = width(each) > MAX_LISTED
            for reg in each.operands(*USES, *DEFINITIONS):
                if reg not in self.slots and (is_wide or reg not in defined):
                    self.slots[reg] = self._reserved(self.registers[reg])


def _load(out: FunctionText, slot: int, rep: Rep) -> str:
    if rep == CELL:
        return out.value(f"load ptr, ptr {out.word_address('%frame', slot)}")
    values = load_words(out, "%frame", packed_reps(rep) or [rep], slot)
    return packed(out, rep, values) if packed_reps(rep) else values[0]


def _store(out: FunctionText, slot: int, value: str, rep: Rep) -> None:
    if rep == CELL:
        return out.do(f"store ptr {value}, ptr {out.word_address('%frame', slot)}")
    fields = zip(unpacked(out, rep, value), packed_reps(rep), strict=True) if packed_reps(rep) else [(value, rep)]
    for position, (field, own) in enumerate(fields, slot):
        store_word(out, "%frame", position, field, own)


class _Values(UserDict[Reg, str]):
    """One with a slot is stored there when it is set. Others load it wherever they read it, and a parameter once."""

    def __init__(self, out: FunctionText, frame: _Frame) -> None:
        super().__init__()
        self._out, self._frame = out, frame

    def __missing__(self, reg: Reg) -> str:
        slot, rep = self._frame.slots[reg], self._frame.registers[reg]
        if reg >= self._frame.params:
            return _load(self._out, slot, rep)
        with self._out.at_start():
            return self.data.setdefault(reg, _load(self._out, slot, rep))

    def __setitem__(self, reg: Reg, value: str) -> None:
        self.data[reg] = value
        if reg in self._frame.slots:
            _store(self._out, self._frame.slots[reg], value, self._frame.registers[reg])


class _FramedWriter(RoutineWriter):
    def __init__(self, frame: _Frame) -> None:
        super().__init__(frame.survey, frame.number, frame.holes)
        self._frame, self._registers, self._next_hole_word = frame, frame.registers, frame.hole_state

    def _hole_words(self, count: int) -> str:
        self._next_hole_word += count
        return self._out.word_address("%frame", self._next_hole_word - count)

    def _call_of(self, piece: Piece) -> str:
        return f"call {'i32' if piece.leaves else 'void'} {self._frame.symbols[piece]}(ptr %context, ptr %frame)"


class _HeadWriter(_FramedWriter):
    def write(self) -> None:
        out, frame, routine, near = self._out, self._frame, self._routine, self._param_reps[:REGISTER_ARGUMENTS]
        out.do(f"%frame = alloca [{frame.words} x i64]")
        params, args = self._survey.conventions.received(out, self._number, near)
        for position, (arg, rep) in enumerate(zip(args, near, strict=True)):
            store_word(out, "%context", Field.ARGUMENTS + position, arg, rep)
        if self._holes:
            self._place_holes(self._hole_words)
            self._start_without_holes()
        out.do(f"br label %{_Exit.REPEAT.name}")
        out.start(_Exit.REPEAT.name)
        move_words(out, "%frame", out.word_address("%context", Field.ARGUMENTS), routine.params)
        exits = [_Exit.REPEAT, *[_Exit.TAIL_CALL] * self._survey.conventions.is_uniform(self._number)]
        cases = " ".join([f"i32 {each}, label %{each.name}" for each in exits])
        out.do(f"switch i32 {out.value(self._call_of(frame.first))}, label %{_Exit.RETURN.name} [{cases}]")
        out.start(_Exit.RETURN.name)
        self._give(_load(out, frame.result, routine.result))
        if _Exit.TAIL_CALL in exits:
            self._write_tail_call()
        signature = f"internal {result_type(routine.result)} @routine{self._number}({params}) noinline"
        out.finish(signature, routine.name, is_streaming=True)

    def _write_tail_call(self) -> None:
        out, reps, type = self._out, [OBJECT] * REGISTER_ARGUMENTS, result_type(self._routine.result)
        out.start(_Exit.TAIL_CALL.name)
        code = out.value(f"load ptr, ptr {out.word_address('%frame', self._frame.callee)}")
        passed = self._survey.conventions.passed(
            out, self._number, load_words(out, "%context", reps, Field.ARGUMENTS), reps
        )
        out.do(f"ret {type} {out.value(f'musttail call {type} {code}({passed})')}")


class _PieceWriter(_FramedWriter):
    def write_piece(self, piece: Piece) -> None:
        self._values, self._leaves = _Values(self._out, self._frame), piece.leaves
        self._results: list[str] = []  # each with its block
        if self._holes:
            self._place_holes(self._hole_words)
        self._code(piece.code)
        if not piece.leaves:
            self._call_stack.mend()  # its link is about to go
            self._out.do("ret void")
        if self._results:
            self._write_return()
        header = f"internal {self._call_of(piece).removeprefix('call ')} noinline"
        is_optimised = not all(map(self._is_plain, piece.code))
        self._out.finish(header, self._routine.name, is_streaming=True, is_optimised=is_optimised)

    def _is_plain(self, instruction: Instruction) -> bool:
        """A list of calls that make tensors, as in an unrolled model, has nothing to optimise."""
        if isinstance(instruction, op.CallKernel):
            return all(self._registers[reg] == OBJECT for reg in instruction.dsts)
        return isinstance(instruction, op.LoadConstant | op.LoadScalar | op.Release)

    def _piece(self, piece: Piece) -> None:
        self._call_stack.mend()
        if not piece.leaves:
            return self._out.do(self._call_of(piece))
        exit = self._out.value(self._call_of(piece))
        self._out.do(f"ret i32 {exit}" if self._leaves else "unreachable")  # there it can only fail

    def _give(self, result: str) -> None:
        self._results.append(f"[{result}, %{self._out.block}]")
        self._out.do(f"br label %{_Exit.RETURN.name}")

    def _write_return(self) -> None:
        """With one store for all branches, LLVM can turn a choice among numbers into a table."""
        out, rep = self._out, self._routine.result
        out.start(_Exit.RETURN.name)
        _store(out, self._frame.result, out.value(f"phi {rep_type(rep)} {', '.join(self._results)}"), rep)
        out.do(f"ret i32 {_Exit.RETURN}")

    def _repeat_with(self, args: Sequence[Reg]) -> None:
        self._call_stack.mend()
        self._store_words("%context", Field.ARGUMENTS, args)
        self._out.do(f"ret i32 {_Exit.REPEAT}")

    def _tail_call(self, call: str, code: str, near: Sequence[Reg]) -> None:
        self._store_words("%context", Field.ARGUMENTS, near)
        self._out.do(f"store ptr {code}, ptr {self._out.word_address('%frame', self._frame.callee)}")
        self._out.do(f"ret i32 {_Exit.TAIL_CALL}")

    def _release_word(self, word: str) -> None:
        """A call takes LLVM a fraction of the time that the branches of a release do."""
        self._out.do(f"call void @release_object(ptr %context, i64 {word})")

    def _store_words(self, pointer: str, first: int, regs: Sequence[Reg]) -> None:
        if len(regs) <= MAX_LISTED:
            return super()._store_words(pointer, first, regs)
        self._move("gather_words", self._out.word_address(pointer, first), regs)

    def _move(self, function: str, words: str, regs: Sequence[Reg]) -> None:
        self._over_slots(function, [words, "%frame"], [self._frame.slots[reg] for reg in regs])

    def _call_kernel(self, call: op.CallKernel) -> None:
        if call.kernel not in self._native.wide or width(call) <= MAX_LISTED:
            return super()._call_kernel(call)
        self._call_stack.mend()
        table = self._out.stack_slot(f"[{max(len(call.args), len(call.dsts))} x i64]")
        self._store_words(table, 0, call.args)
        self._native.call_wide(self._out, call.kernel, str(call.site), table, table)
        self._move("scatter_words", table, call.dsts)
