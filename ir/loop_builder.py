"""Write loop IR as Python statements. Each function adds to the body that `building` has opened."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import field
from typing import Any

from ..base.classes import dataclass
from ..base.errors import InternalError, UnplacedError
from . import loops
from .dtypes import DTYPES, INDEX
from .limits import MAX_ELEMENTS, MAX_RANK
from .loops import Buffer, Load, Statement
from .scalar import (
    Condition,
    Const,
    Dim,
    Index,
    Local,
    Scalar,
    Value,
    all_of,
    as_scalar,
    cast,
    const,
    maximum,
    product,
)


class OperatorError(UnplacedError):
    """An operator cannot work on these operands. The caller knows where it stands and whether it has run."""

    check: loops.Check | None = None  # says the same at run time, with the sizes that are not known before


@dataclass
class Builder:
    bodies: list[list[Statement]] = field(default_factory=lambda: [[]])  # the open ones, innermost last
    origin: int = 0  # the operator being written, counted within its kernel
    checks: int = 0
    broadcasts: dict[Dim, frozenset[Dim]] = field(default_factory=dict)  # the unknown sizes that met in each


_current: ContextVar[Builder] = ContextVar("loop builder")
current_builder = _current.get


@contextmanager
def building() -> Iterator[Builder]:
    token = _current.set(Builder())
    try:
        yield _current.get()
    finally:
        _current.reset(token)


def emit(statement: Statement) -> None:
    _current.get().bodies[-1].append(statement)


@contextmanager
def _nested(statement_class: type[Any], *header: Scalar, **options: Any) -> Iterator[None]:
    bodies = _current.get().bodies
    bodies.append([])
    try:
        yield
    finally:
        body = tuple(bodies.pop())
    emit(statement_class(*header, body, **options))


def let(value: Any) -> Any:
    """Evaluate now. An expression is otherwise evaluated anew by each statement that uses it."""
    if not isinstance(value, Scalar) or isinstance(value, Const | Local):
        return value
    local = Local(value.dtype)
    emit(loops.Let(local, value))
    return local


@contextmanager
def loop(stop: Dim, start: Dim = 0, *, parallel: bool = False) -> Iterator[Dim]:
    """See `grid` for `parallel`."""
    counter = Local()
    with _nested(loops.For, counter, as_scalar(start, INDEX), as_scalar(stop, INDEX), is_parallel=parallel):
        yield counter


@contextmanager
def rolled_loop(count: Dim) -> Iterator[Dim]:
    """A loop around much code, which is never unrolled."""
    if is_one(count):
        yield 0
        return
    with _nested(loops.For, counter := Local(), as_scalar(0, INDEX), as_scalar(count, INDEX), is_rolled=True):
        yield counter


@contextmanager
def shared_loop(count: Dim, work: Dim, is_sweep: bool = False) -> Iterator[Dim]:
    """A parallel loop whose rounds are planned as tasks. `work` is their time in all, in accesses to memory."""
    counter, bounds = Local(), (as_scalar(0, INDEX), as_scalar(count, INDEX))
    with _nested(loops.For, counter, *bounds, is_parallel=True, work=as_scalar(work, INDEX), is_sweep=is_sweep):
        yield counter


@contextmanager
def grid(shape: Sequence[Dim], *, parallel: bool = False) -> Iterator[Index]:
    """Loop over every index of `shape`, in row-major order.

    Threads share a large loop whose rounds are plainly independent. `parallel` vouches that they are, where that is
    not plain. What the body allocates is a round's own, and goes on its thread's stack. The loop stays on one thread
    if it holds a `require`, or allocates anything but static shapes within MAX_SCRATCH_BYTES.
    """
    with ExitStack() as nest:
        if (has_elements := all_of(size > 0 for size in shape[1:])) is not True:
            nest.enter_context(when(has_elements))  # or the outer loops of an empty tensor could run for ages
        yield tuple(0 if is_one(size) else nest.enter_context(loop(size, parallel=parallel)) for size in shape)


@contextmanager
def when(condition: Condition) -> Iterator[None]:
    with _nested(loops.When, as_scalar(condition, "bool")):
        yield


@contextmanager
def while_(condition: Condition) -> Iterator[None]:
    """The condition, with the loads in it, is evaluated before each round."""
    with _nested(loops.While, as_scalar(condition, "bool")):
        yield


def require(condition: Condition, message: str, *values: Any) -> None:
    """Refuse the operands if `condition` is known to be false, and check at run time if it is not known.

    Each value fills a `{}` of the message. It is an integer, a shape or a string. A reference may call this too.
    A refusal that reports a dtype is a `TypeError` to whoever catches it, and any other a `ValueError`.
    """
    if condition is True:
        return
    builder = _current.get(None) or Builder()
    dynamic: list[Scalar] = []
    message = message.format(*[_placeholder(value, dynamic) for value in values])
    check = loops.Check(as_scalar(condition, "bool"), message, tuple(dynamic), builder.origin)
    if not isinstance(condition, Scalar) and not condition and len(builder.bodies) == 1:
        is_of_dtypes = any(isinstance(value, str) and value in DTYPES for value in values)
        fault = OperatorError(message.format(*"?" * len(dynamic))).of_kind(TypeError if is_of_dtypes else ValueError)
        fault.check = check
        raise fault
    builder.checks += 1
    emit(check)


def _placeholder(value: Any, dynamic: list[Scalar]) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(_placeholder(item, dynamic) for item in value)})"
    if isinstance(value, Scalar) and not isinstance(value, Const):
        dynamic.append(cast(value, INDEX))
        return "{}"
    return str(value.value if isinstance(value, Const) else value).replace("{", "{{").replace("}", "}}")


def is_one(size: Dim) -> bool:
    return isinstance(size, int) and size == 1


def require_valid_shape(shape: Sequence[Dim]) -> None:
    """Refuse what is known to be no tensor's shape. Allocation checks the rest."""
    known = [size for size in shape if isinstance(size, int)]
    require(len(shape) <= MAX_RANK, "a tensor may have at most {} dimensions, not {}", MAX_RANK, len(shape))
    require(all_of(size >= 0 for size in known), "the shape {} has a negative size", shape)
    require(product(maximum(size, 1) for size in known) <= MAX_ELEMENTS, "a tensor of shape {} is too large", shape)


class TensorSpec:
    """The shape and dtype of a tensor, as a kernel knows them."""

    def __init__(self, shape: Sequence[Dim], dtype: str) -> None:
        self.shape: tuple[Dim, ...] = tuple(shape)
        self.dtype = dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)


class Operand(TensorSpec):
    """A tensor whose elements can be read, be it from memory or by computing them."""

    def element(self, at: Index) -> Scalar:
        raise NotImplementedError

    def __getitem__(self, at: Sequence[Dim] | Dim) -> Scalar:
        return self.element(self._full_index(at))

    def broadcast(self, at: Index) -> Scalar:
        """The element at `at` when this tensor is stretched to a shape of at least its rank."""
        return self.element(self.stretched(at))

    def stretched(self, at: Index) -> Index:
        own = at[len(at) - self.rank :]
        return tuple(_stretched(index, size) for index, size in zip(own, self.shape, strict=True))

    def _full_index(self, at: Sequence[Dim] | Dim) -> Index:
        index = tuple(at) if isinstance(at, Sequence) else (at,)
        if len(index) != self.rank:
            raise InternalError(f"a tensor of rank {self.rank} is given {len(index)} indices")
        return index


def _stretched(index: Dim, size: Dim) -> Dim:
    if isinstance(size, int):
        return 0 if size == 1 else index
    return index * cast(size > 1, INDEX)  # as a stride, for which LLVM makes a vector loop


class ScalarOperand(Operand):
    def __init__(self, value: Scalar) -> None:
        super().__init__((), value.dtype)
        self.value = value

    def element(self, at: Index) -> Scalar:
        return self.value


class Stored(Operand):
    """A tensor in memory."""

    starts_filled = False  # with the first operand

    def __init__(self, shape: Sequence[Dim], dtype: str) -> None:
        super().__init__(shape, dtype)
        self.buffer = Buffer(self.shape, dtype)

    def element(self, at: Index) -> Scalar:
        return Load(self.buffer, tuple(as_scalar(index, INDEX) for index in at), self.dtype)

    def __setitem__(self, at: Sequence[Dim] | Dim, value: Value) -> None:
        index = tuple(as_scalar(index, INDEX) for index in self._full_index(at))
        emit(loops.Store(self.buffer, index, as_scalar(value, self.dtype)))


class Known(Stored):
    """A tensor whose content is at hand, so that a shape which depends on it is known too."""

    def __init__(self, array: Any, dtype: str) -> None:
        super().__init__(array.shape, dtype)
        self.array = array

    def element(self, at: Index) -> Scalar:
        if all(isinstance(i, int) and 0 <= i < size for i, size in zip(at, self.array.shape, strict=True)):
            return const(self.array[at].item(), self.dtype)
        return super().element(at)


def seen_as(param: Stored, shape: Sequence[Dim]) -> Stored:
    """A parameter of the kernel, for reading under another shape of as many elements."""
    tensor = Stored(shape, param.dtype)
    emit(loops.View(tensor.buffer, param.buffer))
    return tensor


def room_of(tensor: Stored) -> Stored:
    """For offsets into a tensor that may have grown. Offsets by its own shape need a copy without its gaps."""
    if all(isinstance(size, int) for size in tensor.shape[1:]):
        return tensor
    room = Stored([*tensor.shape[:1], *[s if isinstance(s, int) else Local() for s in tensor.shape[1:]]], tensor.dtype)
    emit(loops.Room(room.buffer, tensor.buffer))
    return room


def allocate(shape: Sequence[Dim], dtype: str, takeover: loops.Takeover | None = None) -> Stored:
    """New memory with no particular content, or a result that takes over a parameter's."""
    tensor = Stored([let(size) for size in shape], dtype)
    tensor.starts_filled = takeover is not None and takeover.source is not None
    emit(loops.Allocate(tensor.buffer, _current.get().origin, shares=takeover))
    return tensor


def start_with(out: Stored, first: Operand) -> None:
    """Copy an operator's first operand to the start of its result, unless it is there already."""
    if not out.starts_filled:
        with grid(first.shape) as at:
            out[at] = first[at]


class Variable:
    """A mutable scalar. Reading `value` gives a load: it sees the content at the statement that uses it."""

    def __init__(self, initial: Value, dtype: str | None = None) -> None:
        self._cell = allocate((), as_scalar(initial, dtype).dtype)
        self.value = initial

    @property
    def value(self) -> Scalar:
        return self._cell[()]

    @value.setter
    def value(self, value: Value) -> None:
        self._cell[()] = value
