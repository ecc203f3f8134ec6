"""Translate bytecode to LLVM."""

from __future__ import annotations

from ...ir.vectors import VectorUnit
from ...kernels.llvm import FunctionText
from ..bytecode.layouts import ClosureCode, Layout
from ..bytecode.program import Program
from ..runtime.fields import Field
from .conventions import (
    REGISTER_ARGUMENTS,
)
from .cutting import is_long
from .native_module import NativeModule, load_words, move_words, rep_type, store_word
from .routines import RoutineWriter
from .survey import Survey


def translate(program: Program, unit: VectorUnit | None = None) -> NativeModule:
    """Exports `enter<N>` for each routine that Python may call. Imports the table `constants`."""
    native = NativeModule(program, has_batches=program.has_batches, unit=unit)
    codes = [f"ptr {_code_of(layout)}" for layout in program.layouts.all]
    native.text.tables["closure_code"] = f"[{len(codes)} x ptr]", f"[{', '.join(codes)}]"
    native.text.declare("@constants = external constant i64")
    survey = Survey(native, program)
    native.text.has_checked_loops = survey.has_checked_loops
    for number, routine in enumerate(program.routines):
        if is_long(routine, survey.unchecked[number]):
            from .pieces import write_in_pieces  # on first use, to keep start-up short

            write_in_pieces(survey, number)
        else:
            RoutineWriter(survey, number, survey.holes(number)).write()
    for number in callable_routines(program):
        _write_entry(survey, number)
    return native


def callable_routines(program: Program) -> list[int]:
    return [*program.entries.values(), *program.closure_routines()]


def _code_of(layout: Layout) -> str:
    return f"@routine{layout.head.function}" if isinstance(layout.head, ClosureCode) else "null"


def _write_entry(survey: Survey, number: int) -> None:
    """The frame holds the result and then the arguments, a word each."""
    out, routine = FunctionText(survey.native.text), survey.program.routines[number]
    near = routine.registers[: min(routine.params, REGISTER_ARGUMENTS)]
    args = survey.conventions.passed(out, number, load_words(out, "%frame", near, first=1), near)
    if far := routine.params - len(near):
        target = out.word_address("%context", Field.ARGUMENTS + len(near))
        move_words(out, target, out.word_address("%frame", 1 + len(near)), far)
    result = out.value(f"call {rep_type(routine.result)} @routine{number}({args}) noinline")
    store_word(out, "%frame", 0, result, routine.result)
    if survey.native.patience:
        out.do("call void @await_all(ptr %context, i32 -1)")
    out.do("ret void")
    out.finish(f"void @enter{number}(ptr %context, ptr %frame)", routine.name)
