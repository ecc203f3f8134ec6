"""Show a run from inside, on stderr: each instruction with its values, or the variables that are watched."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import numpy as np

from ..base.errors import Span, printable
from ..ir.module import Module
from ..ir.types import TensorType
from ..passes.requested.watch import SHOW, watch
from ..vm.boundary.context import Context
from ..vm.boundary.crossing import Crossing
from ..vm.boundary.host import HOST_FUNCTIONS
from ..vm.bytecode import instructions as op
from ..vm.bytecode.instructions import Instruction, Role
from ..vm.bytecode.layouts import CELL, Layout
from ..vm.bytecode.program import Routine, instruction_text
from ..vm.executors.interpreter import BytecodeExecutor, Interpretation
from .literals import result_text

_SHOWN_ELEMENTS = 8
_SHOWN_LEVELS = 2  # of nested objects
_MAX_INDENT = 30


def watching(module: Module, names: list[str]) -> Module:
    HOST_FUNCTIONS[SHOW] = _show
    return watch(module, {name.removeprefix("%") for name in names})


def _show(label: str, value: Any) -> tuple[()]:
    print(f"{printable(label)} = {result_text(value, elide=True)}", file=sys.stderr)
    return ()


class _Tracing(Interpretation):
    def __init__(self, executor: BytecodeExecutor, crossing: Crossing, context: Context) -> None:
        super().__init__(executor, crossing, context)
        self._own_handlers, self._handlers = self._handlers, dict.fromkeys(self._handlers, self._traced)
        self._line = cache(lambda span: "" if span is None or span.source.is_library else span.line or "")

    def _push(self, number: int, args: list[Any], depth: int) -> None:
        super()._push(number, args, depth)
        frame = self._frames[-1]
        params = [self._register(reg, frame.routine, frame.registers) for reg in range(len(args))]
        self._print(frame.routine.span, depth, f"@{frame.routine.name}({', '.join(params)})")

    def _traced(self, instruction: Any, registers: list[Any]) -> None:
        """One that moves on to other code shows what it reads, and any other what it makes, unless it fails."""
        frame, run = self._frames[-1], self._own_handlers[type(instruction)]
        if isinstance(instruction, op.Call | op.CallClosure | op.If | op.Switch | op.Return | op.Yield):
            is_call = isinstance(instruction, op.Call | op.CallClosure)
            self._show(instruction, frame, [] if is_call else instruction.operands(Role.BORROWS, Role.CONSUMES))
            return run(instruction, registers)
        made = []
        try:
            run(instruction, registers)
            made = instruction.operands(Role.DEFINES, Role.LENDS)
        finally:
            self._show(instruction, frame, made)

    def _show(self, instruction: Instruction, frame: Any, shown: list[int]) -> None:
        routine, text = frame.routine, instruction_text(instruction)
        if isinstance(instruction, op.CallKernel):
            text = text.replace(f"kernel={instruction.kernel}", self._program.kernels[instruction.kernel].name, 1)
        elif isinstance(instruction, op.Call):
            callee = self._program.routines[instruction.function].name
            text = text.replace(f"function={instruction.function}", f"@{callee}", 1)
        values = [self._register(reg, routine, frame.registers) for reg in shown if routine.registers[reg] != CELL]
        self._print(self._place(instruction, routine), frame.depth + 1, "  ; ".join([text, *values]))

    def _place(self, instruction: Instruction, routine: Routine) -> Span | None:
        for reg in instruction.operands(Role.DEFINES, Role.LENDS):
            if reg in routine.origins:
                return routine.origins[reg].span
        return self._program.sites[site] if (site := getattr(instruction, "site", None)) is not None else None

    def _register(self, reg: int, routine: Routine, registers: list[Any]) -> str:
        name = routine.origins[reg].name if reg in routine.origins else ""
        return f"{name or f'r{reg}'} = {self._brief(registers[reg], _SHOWN_LEVELS)}"

    def _brief(self, value: Any, levels: int) -> str:
        if isinstance(array := self.array_in(value), np.ndarray):
            if array.size <= _SHOWN_ELEMENTS:
                return result_text(array)
            first = result_text(array.flat[:_SHOWN_ELEMENTS]).removesuffix("]")
            return f"{TensorType(array.shape, array.dtype.name)} {first}, ...]"
        if isinstance(value, tuple):
            return f"({', '.join(self._brief(field, levels) for field in value)})"
        if isinstance(value, Layout) or not value.fields:
            return str(getattr(value, "layout", value))
        fields = ", ".join(self._brief(field, levels - 1) for field in value.fields) if levels else "..."
        return f"{value.layout}({fields})"

    def _print(self, span: Span | None, depth: int, text: str) -> None:
        print(f"{self._line(span):>4} | {'  ' * min(depth, _MAX_INDENT)}{printable(text)}", file=sys.stderr)


class TracingExecutor(BytecodeExecutor):
    interpretation = _Tracing
