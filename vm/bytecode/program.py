"""A compiled program: bytecode functions and the tables that they refer to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace

import numpy as np

from ...base.classes import dataclass
from ...base.errors import Span, printable
from ...ir.limits import deep_recursion
from ...kernels.lowering import Recipe
from ...kernels.user import UserRecipe
from .instructions import Call, CallHost, Code, Expect, Instruction, Mark, Role, WriteRef
from .layouts import OBJECT, ClosureCode, Layout, Layouts, Rep


@dataclass(frozen=True, slots=True)
class Origin:
    """The binding that a register was made for."""

    name: str
    span: Span | None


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
    origins: dict[int, Origin] = field(default_factory=dict, kw_only=True)  # by register

    def instructions(self) -> Iterator[Instruction]:
        waiting = [self.code]
        while waiting:
            for instruction in waiting.pop():
                yield instruction
                waiting += instruction.operands(Role.BRANCHES)

    @property
    def holds_objects(self) -> bool:
        """If not, it has nothing to count, to move or to reuse."""
        return OBJECT in self.registers

    def callees(self) -> list[int]:
        return [each.function for each in self.instructions() if isinstance(each, Call)]


@dataclass(eq=False)
class Program:
    layouts: Layouts
    routines: list[Routine] = field(default_factory=list)
    entries: dict[str, int] = field(default_factory=dict)  # the routines that Python may call by name
    kernels: list[Recipe | UserRecipe] = field(default_factory=list)
    constants: list[np.ndarray] = field(default_factory=list)
    sites: list[Span | None] = field(default_factory=list)
    python_callers: dict[int, Layout] = field(default_factory=dict)  # by arity: the closure around a Python function
    # Whether a static size may be false, and so is checked where a kernel needs it. None if that is not known.
    guards_sizes: bool | None = None

    def rewrite(self, change: Callable[[Instruction, Routine], Sequence[Instruction]]) -> None:
        """Put what `change` gives in the place of each instruction."""

        def rewritten(code: Code, routine: Routine) -> Code:
            changed: list[Instruction] = []
            for instruction in code:
                branches = [rewritten(branch, routine) for branch in instruction.operands(Role.BRANCHES)]
                changed += change(instruction.with_branches(branches), routine)
            return tuple(changed)

        with deep_recursion():
            self.routines = [replace(each, code=rewritten(each.code, each)) for each in self.routines]

    def requests(self) -> list[CallHost | Expect | Mark]:
        """The instructions that may ask something of Python. The machine code knows them by number."""
        return [each for each in self.instructions() if isinstance(each, CallHost | Expect | Mark)]

    @property
    def has_batches(self) -> bool:
        return any(isinstance(recipe, Recipe) and recipe.waiting for recipe in self.kernels)

    @property
    def may_cycle(self) -> bool:
        return any(isinstance(each, WriteRef) and each.may_cycle for each in self.instructions())

    def closure_routines(self) -> list[int]:
        return [layout.head.function for layout in self.layouts.all if isinstance(layout.head, ClosureCode)]

    def instructions(self) -> Iterator[Instruction]:
        for routine in self.routines:
            yield from routine.instructions()


@dataclass(frozen=True, eq=False)
class Compiled:
    """A program with its machine code, which serves only the compiler and the CPU that `made_for` stands for."""

    program: Program
    made_for: str = ""
    machine_code: tuple[np.ndarray, ...] = ()  # each of bytes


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
        lines.append(indent + instruction_text(instruction))
        for number, branch in enumerate(instruction.operands(Role.BRANCHES)):
            lines.append(f"{indent}branch {number}:")
            _list_code(branch, depth + 1, lines)


def instruction_text(instruction: Instruction) -> str:
    """Without the code of its branches."""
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
    return f"{opening}{instruction.mnemonic} {', '.join(operands)}".rstrip()


def _operand_text(name: str, role: Role, value: object) -> str:
    def shown(item: object) -> str:
        if isinstance(item, tuple):
            return f"({', '.join(map(shown, item))})"
        return str(item) if role is Role.IMMEDIATE else f"r{item}"

    return f"{name}={shown(value)}" if role is Role.IMMEDIATE and not isinstance(value, Layout) else shown(value)
