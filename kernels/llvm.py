"""Write LLVM IR as text. Every name in it is generated, so nothing of the user's can be read as code."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from ..ir.dtypes import FLOATS, bits

_FLOAT_TYPES: dict[str, str] = dict(zip(FLOATS, ("half", "float", "double"), strict=True))


def value_type(dtype: str) -> str:
    return _FLOAT_TYPES.get(dtype) or f"i{bits(dtype)}"


def literal(value: int | float, dtype: str) -> str:
    if dtype in FLOATS:
        return "0x" + struct.pack(">d", value).hex()  # exact, and the form that every float type takes
    return str(value - (value >= 1 << bits(dtype) - 1) * (1 << bits(dtype)))


class ModuleText:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._declarations: dict[str, None] = {}
        self._metadata: dict[str, str] = {}

    def declare(self, declaration: str) -> None:
        self._declarations[declaration] = None

    def metadata(self, content: str) -> str:
        return self._metadata.setdefault(content, f"!{len(self._metadata)}")

    def __str__(self) -> str:
        metadata = [f"{name} = !{{{content}}}" for content, name in self._metadata.items()]
        return "\n".join([*self._declarations, "", *self.definitions, *metadata, ""])


class FunctionText:
    """One function being written. Values and labels are their names in the text."""

    def __init__(self, module: ModuleText) -> None:
        self.module = module
        self.block = "entry"
        self._stack_slots: list[str] = []
        self._lines: list[str] = []
        self._numbers = count()

    def name(self) -> str:
        return f"%v{next(self._numbers)}"

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def value(self, instruction: str) -> str:
        name = self.name()
        self._lines.append(f"  {name} = {instruction}")
        return name

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def stack_slot(self, type: str) -> str:
        name = self.name()
        self._stack_slots.append(f"  {name} = alloca {type}")
        return name

    def word_address(self, pointer: str, index: int) -> str:
        return self.value(f"getelementptr inbounds i64, ptr {pointer}, i64 {index}")

    def call(self, result: str, function: str, args: Sequence[tuple[str, str]], attributes: str = "") -> str:
        """Call an intrinsic or a C function with (type, value) pairs, and declare it."""
        self.module.declare(f"declare {result} @{function}({', '.join(type for type, _ in args)}) {attributes}")
        return self.value(f"call {result} @{function}({', '.join(f'{type} {value}' for type, value in args)})")

    def branch(self, condition: str) -> tuple[str, str]:
        yes, no = self.label(), self.label()
        self.do(f"br i1 {condition}, label %{yes}, label %{no}")
        return yes, no

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        yes, after = self.branch(condition)
        self.start(yes)
        yield
        self.do(f"br label %{after}")
        self.start(after)

    def forbid_inlining(self) -> None:
        self._lines = [f"{line} noinline" if "call " in line and line.endswith(")") else line for line in self._lines]

    def finish(self, header: str, comment: str = "") -> None:
        """`#0` stands for the attributes that the target gives every function."""
        lines = [f"; {comment!a}", f"define {header} #0 {{", "entry:", *self._stack_slots, *self._lines, "}", ""]
        self.module.definitions.append("\n".join(lines))
