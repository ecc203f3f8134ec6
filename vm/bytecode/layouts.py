"""How values are represented.

A register or a field has a *representation*: a dtype for an unboxed scalar, `ENUM` for a data type whose
constructors have no fields, or `OBJECT`. An `OBJECT` is a 64-bit word that describes itself. If its low bit is set
it is an immediate, `payload << 32 | layout << 1 | 1`. Otherwise it is the address of `layout << 32 | count`,
followed by the fields. A count of 0 or less is never changed: it marks a constant or a kept object.
Generic code sees only `OBJECT`s.
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias

from ...base.classes import dataclass
from ...base.forks import new_lock
from ...ir.dtypes import BYTES, DTYPES
from ...ir.expr import Constructor
from ...ir.limits import MAX_RANK
from ...ir.module import Module
from ...ir.types import TensorType, Type
from ...passes.lowering.ownership import is_counted

Rep: TypeAlias = str
OBJECT: Rep = "object"
ENUM: Rep = "enum"
CELL: Rep = "cell"  # the address of a dead object that is to be used again, or 0


class Kind(Enum):
    TENSOR = "tensor"
    TUPLE = "tuple"
    REFERENCE = "ref"
    SHAPE = "shape"


@dataclass(frozen=True, slots=True)
class ClosureCode:
    function: int
    arity: int


@dataclass(frozen=True, slots=True)
class Primitive:
    """Of a primitive value of Relax, whose one field is a scalar."""

    dtype: str


@dataclass(frozen=True, slots=True)
class Text:
    """A string, None, or what else Python gives a program to pass on."""

    value: Any


GUEST = Text(None)  # as the head of an immediate, its payload may tell which of Python's objects it is
_COMMON_TUPLES = 9  # lengths that have the same layouts in all programs, so that kept values pass between them


# What an object is. A string is the dtype of a boxed scalar.
Head: TypeAlias = Kind | Constructor | ClosureCode | Primitive | Text | str


def rep_of(type: Type, module: Module) -> Rep:
    return OBJECT if is_counted(type, module) else type.dtype if isinstance(type, TensorType) else ENUM


def pack_of(reps: Iterable[Rep]) -> Rep:
    """For a register that holds the fields of a tuple, and has no count of its own."""
    return f"({' '.join(reps)})"


def packed_reps(rep: Rep) -> list[Rep]:
    return rep[1:-1].split() if rep.startswith("(") else []


def kernel_rep(type: Type) -> Rep:
    """A kernel takes and gives a scalar as itself."""
    return type.dtype if isinstance(type, TensorType) and not type.shape else OBJECT


def _is_payload(reps: tuple[Rep, ...]) -> bool:
    return len(reps) == 1 and reps[0] in DTYPES and BYTES[reps[0]] <= 4


@dataclass(frozen=True, eq=False)
class Layout:
    number: int
    head: Head
    reps: tuple[Rep, ...]
    has_payload: bool = False  # of a constructor: its one field is in the immediate

    @cached_property
    def slots(self) -> tuple[int, ...]:
        """The word of each field. The counted fields come first, so that freeing needs only their number.

        The slot of a payload is 0.
        """
        order = sorted(range(len(self.reps)), key=lambda index: self.reps[index] != OBJECT)
        return tuple(slot + (not self.is_immediate) for slot in sorted(range(len(order)), key=order.__getitem__))

    @cached_property
    def holds_array(self) -> bool:
        """Whether it is that of a tensor or of a boxed scalar."""
        return self.head is Kind.TENSOR or isinstance(self.head, str)

    @property
    def is_immediate(self) -> bool:
        return _is_payload(self.reps) if isinstance(self.head, str) else self.has_payload or not self.reps

    @property
    def immediate(self) -> int:
        return self.number << 1 | 1

    @property
    def header(self) -> int:
        """Without a count or a payload."""
        return self.immediate if self.is_immediate else self.number << 32

    @property
    def bytes(self) -> int:
        return 8 * (1 + len(self.reps))

    def __str__(self) -> str:
        head = self.head
        if isinstance(head, ClosureCode):
            return f"closure{head.function}"
        if isinstance(head, Primitive | Text):
            return f"prim_{head.dtype}" if isinstance(head, Primitive) else repr(head.value)
        return head.name if isinstance(head, Constructor) else head.value if isinstance(head, Kind) else head


class Layouts:
    """A program's layouts, by number. An argument may add one later."""

    def __init__(self, module: Module) -> None:
        self.all: list[Layout] = []
        self._by_key: dict[tuple[Any, int], Layout] = {}
        self._lock = new_lock()
        self.add(Kind.TENSOR, ())
        for dtype in DTYPES:
            self.add(dtype, (dtype,))
        # A kernel may overwrite such a scalar, so as an object it is a tensor with a header.
        self.stored_scalars = frozenset(dtype for dtype, rank in module.overwritten if rank == 0)
        self.waiting_scalars = frozenset[str]()  # such a float may be boxed, or be a tensor that waits for a batch
        for fields in range(_COMMON_TUPLES):
            self.of(Kind.TUPLE, fields)
        if module.is_relax:  # a cast must know every layout that can pass it
            for head, fields in [*[(Kind.SHAPE, n) for n in range(MAX_RANK + 1)], *[(Primitive(d), 1) for d in DTYPES]]:
                self.of(head, fields)
        for constructor in module.constructors():
            self.add(constructor, tuple(rep_of(field, module) for field in constructor.fields))

    @classmethod
    def restored(
        cls, all: list[Layout], stored_scalars: frozenset[str], waiting_scalars: frozenset[str] = frozenset()
    ) -> Layouts:
        layouts = cls(Module())
        layouts.all, layouts.stored_scalars, layouts.waiting_scalars = all, stored_scalars, waiting_scalars
        layouts._by_key = {(layout.head, len(layout.reps)): layout for layout in all}
        return layouts

    def add(self, head: Head, reps: tuple[Rep, ...]) -> Layout:
        with self._lock:
            if (head, len(reps)) not in self._by_key:
                self.all.append(Layout(len(self.all), head, reps, isinstance(head, Constructor) and _is_payload(reps)))
                self._by_key[head, len(reps)] = self.all[-1]
            return self._by_key[head, len(reps)]

    def header_of(self, head: Head, fields: int) -> int | None:
        return layout.header if (layout := self._by_key.get((head, fields))) else None

    def of(self, head: Head, fields: int) -> Layout:
        """Tuples and references can be seen through a generic type, so all their fields are `OBJECT`s."""
        return self._by_key.get((head, fields)) or self.add(head, (OBJECT,) * fields)
