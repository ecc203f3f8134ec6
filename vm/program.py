"""A compiled program: bytecode functions and the tables that they refer to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ..ir.errors import Span, printable
from ..ir.limits import deep_recursion
from ..kernels.lowering import Recipe
from ..kernels.user import UserRecipe
from .instructions import CallHost, Code, Expect, Instruction, Mark, Role
from .layouts import ClosureCode, Layout, Layouts, Rep


@dataclass(frozen=True, eq=False)
class Routine:
    """The parameters are the first registers. A closure's routine takes the closure first, and only objects."""

    name: str
    params: int
    borrowed: tuple[int, ...]
    result: Rep
    registers: tuple[Rep, ...]
    code: Code
    span: Span | None = field(default=None, kw_only=True)

    def instructions(self) -> Iterator[Instruction]:
        waiting = [self.code]
        while waiting:
            for instruction in waiting.pop():
                yield instruction
                waiting += instruction.operands(Role.BRANCHES)


@dataclass(eq=False)
class Program:
    layouts: Layouts
    routines: list[Routine] = field(default_factory=list)
    entries: dict[str, int] = field(default_factory=dict)  # the routines that Python may call by name
    kernels: list[Recipe | UserRecipe] = field(default_factory=list)
    constants: list[np.ndarray] = field(default_factory=list)
    sites: list[Span | None] = field(default_factory=list)

    def requests(self) -> list[Instruction]:
        """The instructions that may ask something of Python. The machine code knows them by number."""
        return [each for each in self.instructions() if isinstance(each, CallHost | Expect | Mark)]

    def closure_routines(self) -> list[int]:
        return [layout.head.function for layout in self.layouts.all if isinstance(layout.head, ClosureCode)]

    def instructions(self) -> Iterator[Instruction]:
        for routine in self.routines:
            yield from routine.instructions()


def disassemble(program: Program) -> str:
    lines = [f"kernel {number}: {recipe.name} {recipe.inputs}" for number, recipe in enumerate(program.kernels)]
    for number, routine in enumerate(program.routines):
        params = [f"r{i}: {'borrowed ' * (i in routine.borrowed)}{routine.registers[i]}" for i in range(routine.params)]
        lines += ["", f"function {number} @{routine.name}({', '.join(params)}) -> {routine.result}"]
        with deep_recursion():
            _list_code(routine.code, 1, lines)
    return "\n".join(map(printable, lines)).lstrip()


def _list_code(code: Code, depth: int, lines: list[str]) -> None:
    indent = "  " * min(depth, 40)
    for instruction in code:
        results = ", ".join(f"r{reg}" for reg in instruction.operands(Role.DEFINES, Role.LENDS))
        operands = [
            _operand_text(name, role, getattr(instruction, name))
            for name, role in instruction.roles.items()
            if role not in (Role.DEFINES, Role.LENDS, Role.BRANCHES)
            and name != "site"
            and getattr(instruction, name) is not None
        ]
        is_tail = "dst" in instruction.roles and not results
        opening = f"{results} = " if results else "tail " * is_tail
        lines.append(f"{indent}{opening}{instruction.mnemonic} {', '.join(operands)}".rstrip())
        for number, branch in enumerate(instruction.operands(Role.BRANCHES)):
            lines.append(f"{indent}branch {number}:")
            _list_code(branch, depth + 1, lines)


def _operand_text(name: str, role: Role, value: object) -> str:
    def shown(item: object) -> str:
        if isinstance(item, tuple):
            return f"({', '.join(map(shown, item))})"
        return str(item) if role is Role.IMMEDIATE else f"r{item}"

    return f"{name}={shown(value)}" if role is Role.IMMEDIATE and not isinstance(value, Layout) else shown(value)
