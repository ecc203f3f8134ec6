"""The vocabulary of native functions: Python's syntax over 64-bit words, which `dialect_compiler.py` turns into LLVM.

Python never runs such a function. Every value is a word, arithmetic wraps, comparisons are signed, `>>` shifts in
zeros, and `and`, `or` and `not` give 0 or 1. A global name stands for its integer, or for another native function.
A string stands for the address of its bytes and a zero.
The statements are assignments, `if`, `while`, `for` over a `range`, `break`, `continue` and `return`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

# As annotations, these give a parameter or a result another type in LLVM. Within a function it is a word all the same.
Pointer: TypeAlias = int
Int32: TypeAlias = int
Double: TypeAlias = int  # its bits
Flag: TypeAlias = int  # of one bit
Text: TypeAlias = Any  # a word that may be written as a string

_F = TypeVar("_F", bound=Callable[..., Any])


class Linkage(NamedTuple):
    is_public: bool = False  # other libraries call it by its name. Of any other function, each library has a copy
    is_external: bool = False  # it is defined in C or in a `.ll` file
    attributes: str = ""
    convention: str = ""


LINKAGES: dict[Callable[..., Any], Linkage] = {}


def linked(linkage: Linkage) -> Callable[[_F], _F]:
    def declare(function: _F) -> _F:
        LINKAGES[function] = linkage
        return function

    return declare


native = linked(Linkage())
inlined = linked(Linkage(attributes="alwaysinline"))
public = linked(Linkage(is_public=True, attributes="noinline"))
provided = linked(Linkage(is_public=True))  # for a module that has declared it as external
external = linked(Linkage(is_external=True))
RARE = "preserve_mostcc"  # a convention under which the caller saves no registers


class Memory:
    """`word[address, index]` is the word at `address + 8 * index`, and `word[address]` the one at `address`."""

    def __init__(self, bits: int) -> None:
        self.bits = bits

    def __getitem__(self, place: int | tuple[int, int]) -> int: ...

    def __setitem__(self, place: int | tuple[int, int], value: int) -> None: ...


word, half, quarter, byte = Memory(64), Memory(32), Memory(16), Memory(8)  # the narrow ones are read with their sign


class Storage(int):
    """Words that last as long as the library, and start as zeros. A name for it stands for their address."""


def scratch(words: int) -> int:
    """The address of so many words, which last until the function returns."""
    ...


def address_of(function: Callable[..., Any]) -> int: ...


def call_at(address: int, *args: int) -> int: ...


def exchange(address: int, expected: int, new: int) -> bool:
    """Atomically store `new` if the word is `expected`, and say whether it was."""
    ...


def as_float32(double: Double) -> int:
    """The bits of the nearest float32."""
    ...
