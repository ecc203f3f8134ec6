"""The statements of the loop IR, and the kernels made of them.

A kernel is a whole function from tensors to tensors: it checks shapes, allocates its results and fills them.
"""

from __future__ import annotations

from dataclasses import dataclass

from .scalar import Dim, Local, Scalar


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """Row-major memory. One of rank 0 is a mutable variable, and lives in a register."""

    shape: tuple[Dim, ...]
    dtype: str


@dataclass(frozen=True, slots=True, eq=False)
class Load(Scalar):
    """Reads memory when the statement that holds it runs."""

    buffer: Buffer
    index: tuple[Scalar, ...]
    dtype: str


class Statement:
    __slots__ = ()


Body = tuple[Statement, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Let(Statement):
    local: Local
    value: Scalar


@dataclass(frozen=True, slots=True, eq=False)
class Allocate(Statement):
    """The buffer starts with no particular content. Unless it is a result, it ends with the enclosing body."""

    buffer: Buffer
    origin: int


@dataclass(frozen=True, slots=True, eq=False)
class Store(Statement):
    buffer: Buffer
    index: tuple[Scalar, ...]
    value: Scalar


@dataclass(frozen=True, slots=True, eq=False)
class For(Statement):
    counter: Local
    start: Scalar
    stop: Scalar
    body: Body


@dataclass(frozen=True, slots=True, eq=False)
class While(Statement):
    condition: Scalar
    body: Body


@dataclass(frozen=True, slots=True, eq=False)
class When(Statement):
    condition: Scalar
    body: Body


@dataclass(frozen=True, slots=True, eq=False)
class Check(Statement):
    """Unless the condition holds, the call fails with `message`, whose `{}`s are filled with `values`."""

    condition: Scalar
    message: str
    values: tuple[Scalar, ...]
    origin: int  # which of the kernel's operators is to blame


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    """Rank-0 parameters and results are scalars. A `Local` in a parameter's shape is bound by the argument."""

    name: str
    params: tuple[Buffer | Local, ...]
    body: Body
    results: tuple[Buffer | Scalar, ...]
