"""The instructions of the register bytecode.

Each is declared once, with the role of each operand; reference counting and the disassembler read the roles. A
register is set once. Code is structured: a branch holds its code, and loops are tail calls. A `site` is the number
of a source span, for errors.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto
from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from ...base.immutable import immutable
from ...ir.operator import Operator
from ...ir.types import Type
from .layouts import Layout


class Role(Enum):
    DEFINES = auto()  # a register that then owns its value
    LENDS = auto()  # a register whose value is kept alive by something else
    BORROWS = auto()
    CONSUMES = auto()  # takes over a reference
    PASSES = auto()  # consumes, but for the positions in `borrowed`
    BRANCHES = auto()
    IMMEDIATE = auto()


Reg: TypeAlias = int
Regs: TypeAlias = tuple[int, ...]
Code: TypeAlias = tuple["Instruction", ...]

INSTRUCTIONS: list[type[Instruction]] = []
_T = TypeVar("_T", bound="Instruction")


class Instruction:
    __slots__ = ()
    mnemonic: ClassVar[str]
    roles: ClassVar[dict[str, Role]]

    def operands(self, *roles: Role) -> list[Any]:
        """The registers, or the branches, that play one of these roles."""
        found: list[Any] = []
        for name, role in self.roles.items():
            if role in roles and (value := getattr(self, name)) is not None:
                found += value if isinstance(value, tuple) else (value,)
        return found

    def with_branches(self, branches: Iterable[Code]) -> Instruction:
        """Unchanged, it is shared."""
        if isinstance(self, If | Switch) and (new := tuple(branches)) != self.branches:
            return replace(self, branches=new)
        return self


def _role_in(annotation: str) -> Role:
    """From its text, which would be slow to evaluate."""
    return Role[annotation.partition(", Role.")[2].removesuffix("]") or "IMMEDIATE"]


@dataclass_transform(frozen_default=True, eq_default=False)
def instruction(declared: type[_T]) -> type[_T]:
    declared = immutable(declared)
    declared.mnemonic = re.sub(r"(?<=.)(?=[A-Z])", "_", declared.__name__).lower()
    declared.roles = {name: _role_in(hint) for name, hint in inspect.get_annotations(declared).items()}
    INSTRUCTIONS.append(declared)
    return declared


@instruction
class LoadScalar(Instruction):
    """dst := value"""

    dst: Annotated[Reg, Role.DEFINES]
    value: np.ndarray


@instruction
class LoadConstant(Instruction):
    """dst := the tensor number `constant`, which is never freed"""

    dst: Annotated[Reg, Role.LENDS]
    constant: int


@instruction
class Box(Instruction):
    """dst := the scalar or enum in src, as an object"""

    dst: Annotated[Reg, Role.DEFINES]
    src: Annotated[Reg, Role.BORROWS]
    site: int


@instruction
class Unbox(Instruction):
    """dst := the scalar or enum that the object in src holds"""

    dst: Annotated[Reg, Role.DEFINES]
    src: Annotated[Reg, Role.BORROWS]


@instruction
class Make(Instruction):
    """dst := a new tuple, data value, closure or reference, in `cell` if that holds one"""

    dst: Annotated[Reg, Role.DEFINES]
    layout: Layout
    fields: Annotated[Regs, Role.CONSUMES]
    site: int
    cell: Annotated[Reg | None, Role.CONSUMES] = None


@instruction
class GetField(Instruction):
    """dst := field `index` of obj, for as long as obj lives and that field stays"""

    dst: Annotated[Reg, Role.LENDS]
    obj: Annotated[Reg, Role.BORROWS]
    layout: Layout
    index: int


@instruction
class Pack(Instruction):
    """dst := these values, as the result of a branch or a function that is no object"""

    dst: Annotated[Reg, Role.DEFINES]
    fields: Annotated[Regs, Role.CONSUMES]


@instruction
class Unpack(Instruction):
    """dsts := the values that src packs"""

    dsts: Annotated[Regs, Role.DEFINES]
    src: Annotated[Reg, Role.CONSUMES]


@instruction
class ReadRef(Instruction):
    """dst := a new reference to the content of ref"""

    dst: Annotated[Reg, Role.DEFINES]
    ref: Annotated[Reg, Role.BORROWS]


@instruction
class WriteRef(Instruction):
    """The content of ref := src, and the old content is released. If that `may_cycle`, the collector is told"""

    ref: Annotated[Reg, Role.BORROWS]
    src: Annotated[Reg, Role.CONSUMES]
    may_cycle: bool = True
    site: int = 0


@instruction
class Unshare(Instruction):
    """The tensor in ref := a copy of it, unless nothing else holds it and a kernel may overwrite it"""

    ref: Annotated[Reg, Role.BORROWS]
    site: int


@instruction
class CallKernel(Instruction):
    """dsts := kernel(args); its operators are at the sites from `site` on. A result may take the memory of `spent`"""

    dsts: Annotated[Regs, Role.DEFINES]
    kernel: int
    args: Annotated[Regs, Role.BORROWS]
    site: int
    spent: Annotated[Reg | None, Role.BORROWS] = None  # an argument that is released next


@instruction
class MayWait(Instruction):
    """dst := whether the product of these tensors should wait for a batch"""

    dst: Annotated[Reg, Role.DEFINES]
    rows: Annotated[Reg, Role.BORROWS]
    weight: Annotated[Reg, Role.BORROWS]
    least_bytes: int


@instruction
class Await(Instruction):
    """Run the kernels that wait for a batch, if one of them is still to give one of these values"""

    objs: Annotated[Regs, Role.BORROWS]
    site: int


@instruction
class CallHost(Instruction):
    """dst := what Python gives for these objects: a registered function, or an operator that is compiled only now"""

    dst: Annotated[Reg, Role.DEFINES]
    callee: str | Operator
    args: Annotated[Regs, Role.BORROWS]
    result: Type
    site: int


@instruction
class Expect(Instruction):
    """End the whole call unless obj has the outline `form`"""

    obj: Annotated[Reg, Role.BORROWS]
    form: Type
    site: int


@instruction
class Writable(Instruction):
    """dst := a new reference to the tensor in src, or a copy if that is read-only"""

    dst: Annotated[Reg, Role.DEFINES]
    src: Annotated[Reg, Role.BORROWS]
    site: int


@instruction
class Call(Instruction):
    """dst := function(args); without dst, a tail call"""

    dst: Annotated[Reg | None, Role.DEFINES]
    function: int
    args: Annotated[Regs, Role.PASSES]
    borrowed: tuple[int, ...]
    site: int


@instruction
class CallClosure(Instruction):
    """dst := closure(args), all objects; without dst, a tail call"""

    dst: Annotated[Reg | None, Role.DEFINES]
    closure: Annotated[Reg, Role.CONSUMES]
    args: Annotated[Regs, Role.CONSUMES]
    site: int


@instruction
class If(Instruction):
    """dst := the first branch if condition, else the second; without dst, the branches leave the function"""

    dst: Annotated[Reg | None, Role.DEFINES]
    condition: Annotated[Reg, Role.BORROWS]
    branches: Annotated[tuple[Code, ...], Role.BRANCHES]


@instruction
class Switch(Instruction):
    """dst := the branch whose case lists the layout of obj; without dst, the branches leave the function"""

    dst: Annotated[Reg | None, Role.DEFINES]
    obj: Annotated[Reg, Role.BORROWS]
    cases: tuple[tuple[Layout, ...], ...]
    branches: Annotated[tuple[Code, ...], Role.BRANCHES]


@instruction
class Yield(Instruction):
    """End a branch with the value src"""

    src: Annotated[Reg, Role.CONSUMES]


@instruction
class Return(Instruction):
    """End the function with the value src"""

    src: Annotated[Reg, Role.CONSUMES]


@instruction
class FailMatch(Instruction):
    """End the whole call: no clause fits"""

    site: int


@instruction
class Blame(Instruction):
    """From now on, report a fault in the prelude at this site"""

    site: int


@instruction
class Retain(Instruction):
    """Add a reference to obj"""

    obj: Annotated[Reg, Role.BORROWS]


@instruction
class Release(Instruction):
    """Drop a reference to obj, and free it with the last"""

    obj: Annotated[Reg, Role.CONSUMES]


@instruction
class Dismantle(Instruction):
    """Retain the fields at `kept` and release obj. If that frees obj, they need no count, and `cell` gets it"""

    obj: Annotated[Reg, Role.CONSUMES]
    layout: Layout
    kept: tuple[int, ...]
    cell: Annotated[Reg | None, Role.DEFINES] = None


@instruction
class FreeCell(Instruction):
    """Free the cell, if there is one"""

    cell: Annotated[Reg, Role.CONSUMES]
    layout: Layout


@instruction
class Mark(Instruction):
    """Log `mark` for the profiler"""

    mark: int
    site: int
