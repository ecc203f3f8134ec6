"""Write LLVM IR as text. Every name in it is generated, so nothing of the user's can be read as code."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import numpy as np

from ..ir.dtypes import EMULATED_FLOATS, FLOATS, TABLE, bits
from ..ir.vectors import lanes_of

_SYMBOL = re.compile(r"@(\w+)")
_SHARE_CHARACTERS = 100_000  # a third of a second for LLVM


def value_type(dtype: str) -> str:
    element, lanes = lanes_of(dtype)
    type = TABLE[element].llvm_type or f"i{bits(element)}"
    return type if lanes == 1 else f"<{lanes} x {type}>"


def literal(value: int | float, dtype: str) -> str:
    if dtype in EMULATED_FLOATS:
        return str(np.array(value, dtype).view(f"int{bits(dtype)}"))
    if dtype in FLOATS:
        return "0x" + struct.pack(">d", value).hex()  # exact, and the form that every float type takes
    return str(value - (value >= 1 << bits(dtype) - 1) * (1 << bits(dtype)))


def c_string(text: str) -> str:
    """The type and the value of its bytes and a zero. All but letters and digits are escaped."""
    content = text.encode(errors="backslashreplace") + b"\0"
    escaped = re.sub(rb"[^A-Za-z0-9]", lambda found: b"\\%02X" % found[0][0], content)
    return f'[{len(content)} x i8] c"{escaped.decode()}"'


class Unit(NamedTuple):
    """The text of one LLVM module."""

    text: str
    is_optimised: bool = True
    has_checked_loops: bool = False  # LLVM takes the checks that do not vary out of a loop only at its highest level


class _Definition(NamedTuple):
    symbol: str
    header: str
    body: str
    attributes: int
    is_optimised: bool


class ModuleText:
    def __init__(self) -> None:
        self.definitions: list[_Definition] = []
        self.tables: dict[str, tuple[str, str]] = {}  # the type and the value of each global constant
        self.has_checked_loops = False
        self._declarations: dict[str, None] = {}
        self._constants: dict[bytes, str] = {}
        self._metadata: dict[str, str] = {}

    def declare(self, declaration: str) -> None:
        self._declarations[declaration] = None

    def constant(self, content: bytes) -> str:
        """The address of these bytes, of which each unit that reads them has a copy."""
        if content not in self._constants:
            self._constants[content] = symbol = f"@words{len(self._constants)}"
            escaped = "".join([f"\\{byte:02X}" for byte in content])
            self.declare(f'{symbol} = private unnamed_addr constant [{len(content)} x i8] c"{escaped}", align 8')
        return self._constants[content]

    def metadata(self, content: str) -> str:
        return self._metadata.setdefault(content, f"!{len(self._metadata)}")

    def loop_hint(self, name: str, *values: str) -> str:
        """What follows a loop's closing branch. Its metadata must refer to itself."""
        hint = self.metadata(", ".join([f'!"llvm.loop.{name}"', *values]))
        return f", !llvm.loop {self.metadata(f'!{len(self._metadata)}, {hint}')}"

    def units(self) -> list[Unit]:
        """The first has the routines. What is not to be optimised comes last, for LLVM's quick code generator."""
        plain = [each for each in self.definitions if not each.is_optimised]
        apart = _shares(self.definitions) + [plain] * bool(plain)
        moved = {each.symbol for share in apart for each in share}
        first = [each for each in self.definitions if each.symbol not in moved]
        shared = {name for share in apart for each in share for name in _SYMBOL.findall(each.header + each.body)}
        return [self._unit(share, shared, has_tables=share is first) for share in [first, *apart]]

    def _unit(self, own: Sequence[_Definition], shared: set[str], has_tables: bool) -> Unit:
        lines, symbols = list(self._declarations), {each.symbol for each in own}
        for symbol, (type, value) in self.tables.items():
            lines.append(
                f"@{symbol} = constant {type} {value}" if has_tables else f"@{symbol} = external constant {type}"
            )
        for each in self.definitions:
            header = each.header.removeprefix("internal ") if each.symbol in shared else each.header
            if each.symbol in symbols:
                lines.append(f"define {header} #{each.attributes} {each.body}")
            elif each.symbol in shared:
                lines.append(f"declare {header} #0")
        lines += [f"{name} = !{{{content}}}" for content, name in self._metadata.items()]
        return Unit("\n".join([*lines, ""]), all(each.is_optimised for each in own), self.has_checked_loops)


def _shares(definitions: Sequence[_Definition]) -> list[list[_Definition]]:
    """The kernels that have tasks, if there are enough to compile in parallel. They need not see their callers."""
    with_tasks = {each.symbol.partition("_")[0] for each in definitions if "_task" in each.symbol}
    movable = [
        each
        for each in definitions
        if each.symbol.partition("_")[0] in with_tasks and "alwaysinline" not in each.header
    ]
    count = sum(len(each.body) for each in movable) // _SHARE_CHARACTERS
    shares: list[list[_Definition]] = [[] for _ in range(min(count, len(movable)))]
    for each in sorted(movable, key=lambda each: -len(each.body)) if shares else ():
        min(shares, key=lambda share: sum(len(other.body) for other in share)).append(each)
    return shares


class FunctionText:
    """One function being written. Values and labels are their names in the text."""

    def __init__(self, module: ModuleText) -> None:
        self.module = module
        self.block = "entry"
        self._prologue: list[str] = []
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
        self._prologue.append(f"  {name} = alloca {type}")
        return name

    @contextmanager
    def at_start(self) -> Iterator[None]:
        """For instructions without branches, whose values all blocks may then use."""
        lines, self._lines = self._lines, self._prologue
        yield
        self._lines = lines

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

    def finish(self, header: str, comment: str, is_streaming: bool = False, is_optimised: bool = True) -> None:
        """The target defines its attributes: `#0`, or `#1` if it does little but move memory."""
        body = "\n".join([f"{{ ; {comment!a}", "entry:", *self._prologue, *self._lines, "}", ""])
        symbol = header.partition("@")[2].partition("(")[0]
        self.module.definitions.append(_Definition(symbol, header, body, int(is_streaming), is_optimised))
