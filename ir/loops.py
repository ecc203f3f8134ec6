"""The statements of the loop IR, and the kernels made of them.

A kernel is a whole function from tensors to tensors: it checks shapes, allocates its results and fills them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, replace
from typing import Any, Literal

from ..base.immutable import immutable
from ..base.ordering import reached
from .dtypes import INDEX
from .scalar import Dim, Local, Scalar

BY_ZERO = "integer division by zero"


@immutable
class Buffer:
    """Row-major memory. One of rank 0 is a mutable variable, and lives in a register unless it is a parameter."""

    shape: tuple[Dim, ...]
    dtype: str
    name: str = ""  # a hint

    def out_of_bounds(self, axis: int) -> str:
        """The message for a wrong index, with a `{}` for the index and one for the size."""
        return f"the index {{}} is out of bounds for axis {axis} of `{self.name}`, whose size is {{}}"


@immutable
class Load(Scalar):
    """Reads memory when the statement that holds it runs."""

    buffer: Buffer
    index: tuple[Scalar, ...]
    dtype: str
    origin: int = 0  # in a user's kernel, what to blame for a wrong index


@immutable
class Divisor(Scalar):
    """`value`, and a fault if that is 0."""

    value: Scalar
    dtype: str
    origin: int


@immutable
class InBounds(Scalar):
    """`value`, and a fault if that is no index along `axis` of the buffer."""

    value: Scalar
    buffer: Buffer
    axis: int
    origin: int
    dtype: str = INDEX


@immutable
class Overlap(Scalar):
    """Whether two buffers share memory."""

    one: Buffer
    other: Buffer
    dtype: str = "bool"


@immutable
class Read(Scalar):
    """Adjacent elements, as many as `dtype` has lanes or else `count`. See `vectors.py`."""

    buffer: Buffer
    offset: Scalar
    count: Scalar | None
    dtype: str


@immutable
class OnVectors(Scalar):
    """An operation that `kernels/vectors.py` knows by name."""

    name: str
    args: tuple[Scalar, ...]
    dtype: str
    order: bytes = b""  # the lanes that a shuffle takes


@immutable
class Words(Scalar):
    """The address of a constant. This and the next two serve `tables.py`."""

    content: bytes
    dtype: str = INDEX


@immutable
class Word(Scalar):
    """The int64 at an address."""

    address: Scalar
    dtype: str = INDEX


@immutable
class SizeAt(Scalar):
    """Of the tensor that the word at an address holds."""

    address: Scalar
    axis: int
    dtype: str = INDEX


class Statement:
    __slots__ = ()


Body = tuple[Statement, ...]


@immutable
class Let(Statement):
    local: Local
    value: Scalar


@immutable
class Takeover:
    """How a result gets memory that a parameter has. `spent` is a tensor that the caller is about to release, or 0.

    view: it is `source` under another shape.
    update: it starts equal to `source`, and is that very tensor if that is spent and has no other holder.
    append: it starts with `source`, is longer along `axis`, and shares its memory if there is room.
    reuse: it has no particular content, and is the spent tensor if that has its shape and no other holder.
    """

    kind: Literal["view", "update", "append", "reuse"]
    source: Buffer | None = None
    spent: Local | None = None
    axis: int = 0


@immutable
class Allocate(Statement):
    """Unless the buffer is a result, it ends with the enclosing body."""

    buffer: Buffer
    origin: int
    is_zeroed: bool = False  # or else it starts with no particular content
    _: KW_ONLY
    shares: Takeover | None = None


@immutable
class View(Statement):
    """The buffer is the memory of `param`, which has been found to have as many elements."""

    buffer: Buffer
    param: Buffer


@immutable
class Room(Statement):
    """The buffer is the memory in which `tensor` lies, with any gaps that it has. Its sizes are bound here."""

    buffer: Buffer
    tensor: Buffer


@immutable
class Fetch(Statement):
    """Until the enclosing body ends, the buffer is the tensor or the scalar that the word at `address` holds."""

    buffer: Buffer
    address: Scalar
    is_read: bool = True  # or else only taken over, so it may keep its gaps


@immutable
class Deposit(Statement):
    """The word at `address` gets a reference to the buffer, which the kernel has allocated."""

    buffer: Buffer
    address: Scalar


@immutable
class Store(Statement):
    """Evaluates the value before the index."""

    buffer: Buffer
    index: tuple[Scalar, ...]
    value: Scalar
    origin: int = 0


@immutable
class Write(Statement):
    """The counterpart of `Read`."""

    buffer: Buffer
    offset: Scalar
    value: Scalar


@immutable
class Prefetch(Statement):
    """A hint to bring memory into the cache. It is no access, so any offset will do."""

    buffer: Buffer
    offset: Scalar


@immutable
class For(Statement):
    """The bounds have the counter's dtype, which is signed. They are evaluated once, `start` first."""

    counter: Local
    start: Scalar
    stop: Scalar
    body: Body
    kind: str = "serial"  # TVM's hint, which proves nothing
    is_parallel: bool = False  # its writer vouches that no round touches what another writes
    work: Scalar | None = None  # of all rounds, if its writer has planned them as tasks
    is_rolled: bool = False  # unrolling it would only cost time to compile
    may_be_short: bool = False  # so it takes one vector at a time, which leaves fewer elements to the scalar loop
    is_sweep: bool = False  # such tasks wait for memory, which is likely the same the next time


@immutable
class Tasks(Statement):
    """Runs the body for each number below `count`, which is at least 1, on any threads. `kernels/tasks.py` makes it."""

    number: Local
    count: Scalar
    body: Body
    is_streaming: bool  # it does little but move memory
    alternates: bool = False  # every other time the order is reversed, to start with what is still in the cache


@immutable
class Later(Statement):
    """The body runs at once if no tensor that it touches is waiting, and else in its turn. See `kernels/waiting.py`."""

    body: Body
    writes: tuple[Buffer, ...]
    reads: tuple[Buffer, ...]
    batch: tuple[int, ...] = ()  # of a product, whose first read is of its rows: the kernels that serve for the body


@immutable
class While(Statement):
    condition: Scalar
    body: Body


@immutable
class When(Statement):
    condition: Scalar
    body: Body
    otherwise: Body = ()


@immutable
class Check(Statement):
    """Unless the condition holds, the call fails with `message`, whose `{}`s are filled with `values`."""

    condition: Scalar
    message: str
    values: tuple[Scalar, ...]
    origin: int  # which of the kernel's operators is to blame


@immutable
class Poll(Statement):
    """Give the host its turn if it wants one, so that a loop which never ends can be interrupted."""


@immutable
class Finish(Statement):
    """If the condition holds, the kernel gives its results as they are. It stands only in the outermost body."""

    condition: Scalar


@immutable
class Kernel:
    """Rank-0 results are scalars. A `Local` in a parameter's shape is bound by the argument."""

    name: str
    params: tuple[Buffer | Local, ...]
    body: Body
    results: tuple[Buffer | Scalar, ...]


_PARTS = (Scalar, Statement)


def _is_part(field: Any) -> bool:
    return isinstance(field, _PARTS)


def parts(node: Any) -> list[Any]:
    """The statements and expressions right inside a statement or an expression. A buffer's sizes are not among them."""
    found = []
    for name in node.__match_args__:
        if isinstance(field := getattr(node, name), _PARTS):
            found.append(field)
        elif isinstance(field, tuple):
            found += [item for item in field if isinstance(item, _PARTS)]
    return found


def with_parts(node: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of `node` with each of its parts changed. A leaf stays itself."""
    if not parts(node):
        return node
    fields = [getattr(node, name) for name in node.__match_args__]
    for position, field in enumerate(fields):
        if isinstance(field, tuple):
            fields[position] = tuple([change(item) for item in field])
        elif _is_part(field):
            fields[position] = change(field)
    return type(node)(*fields)


def with_bodies(statement: Any, change: Callable[[Body], Body]) -> Statement:
    """A copy of a loop or a branch with each of its bodies changed. Any other statement stays itself."""
    bodies = {name: change(getattr(statement, name)) for name in ("body", "otherwise") if hasattr(statement, name)}
    return replace(statement, **bodies) if bodies else statement


def walk(*roots: Scalar | Statement) -> Iterator[Any]:
    """Each statement and expression in `roots`, once."""
    return reached(roots, parts)


Loop = For | While | Tasks


def is_planned(node: object) -> bool:
    """Whether it is a loop whose writer has planned its rounds as tasks."""
    return isinstance(node, For) and node.work is not None


def outer_loops(body: Body) -> list[Loop]:
    found: list[Loop] = []
    pending = list(body)
    while pending:
        if isinstance(statement := pending.pop(), When):
            pending += statement.body + statement.otherwise
        elif isinstance(statement, Loop):
            found.append(statement)
    return found


def set_within(*roots: Statement) -> set[Scalar]:
    """The variables and the counters that get their values in `roots`."""
    return {parts(node)[0] for node in walk(*roots) if isinstance(node, Let | For)}
