"""What an operator's `pullback` is written with. It gives code, in Relay, for the gradients of the operands.

`pullback(gradient, result, *operands)` is given `Term`s, or tuples of them. For each operand it gives one of:

    a `Term`      the operand's gradient. That of one that `is_elementwise` may still have the result's shape
    `Added`       for a gradient that is zero but for a few elements
    `RowProducts` for that of a weight
    `Refused`     if there is no rule for this operand
    None          if the result does not vary with the operand, as for an index, or only in steps
    a tuple       of those, for a tuple

Those at the end that are None may be left out. Code that gives a gradient which nobody needs is dropped.
All that it uses must have a `pullback` in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from itertools import zip_longest
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..base.classes import dataclass
from ..ir.dtypes import INDEX
from ..ir.expr import Constant, Expr, constant


class Writer(Protocol):
    def call(self, name: str, operands: Sequence[Any], attributes: dict[str, Any]) -> Any: ...

    def size_of(self, x: Term, axis: int) -> Term: ...


writer: ContextVar[Writer] = ContextVar("writer of derivatives")


def call(name: str, /, *operands: Any, **attributes: Any) -> Any:
    """An operator by its name in Relay. An operand is a `Term`, or a list of them for a tuple or a shape."""
    return writer.get().call(name, operands, attributes)


def number(value: Any, dtype: str = INDEX) -> Term:
    """A constant, which may also be an array. A `Term` stays as it is."""
    return value if isinstance(value, Term) else Term(atom := constant(np.array(value, dtype)), atom.type)


def _infix(name: str, is_swapped: bool = False) -> Callable[[Term, Any], Term]:
    def method(self: Term, other: Any) -> Term:
        operands = self, number(other, self.dtype)
        return call(name, *(operands[::-1] if is_swapped else operands))

    return method


@dataclass(frozen=True, eq=False)
class Term:
    """A tensor of the program."""

    atom: Expr
    type: Any

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def shape(self) -> tuple[int | None, ...]:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def known(self) -> np.ndarray | None:
        return self.atom.value if isinstance(self.atom, Constant) else None

    @property
    def sizes(self) -> list[Term]:
        """As int64 scalars. To ask for those of an operand does not keep its elements in memory."""
        return [writer.get().size_of(self, at) if size is None else number(size) for at, size in enumerate(self.shape)]

    @property
    def dims(self) -> list[Any]:
        """The sizes, with the static ones as `int`s, so that arithmetic on them stays static."""
        return [writer.get().size_of(self, at) if size is None else size for at, size in enumerate(self.shape)]

    __add__, __radd__ = _infix("add"), _infix("add", True)
    __sub__, __rsub__ = _infix("subtract"), _infix("subtract", True)
    __mul__, __rmul__ = _infix("multiply"), _infix("multiply", True)
    __truediv__, __rtruediv__ = _infix("divide"), _infix("divide", True)
    __floordiv__, __mod__ = _infix("floor_divide"), _infix("floor_mod")
    __lt__, __le__ = _infix("less"), _infix("less_equal")
    __gt__, __ge__ = _infix("greater"), _infix("greater_equal")
    equals = _infix("equal")

    def __neg__(self) -> Term:
        return call("negative", self)

    def cast(self, dtype: str) -> Term:
        return self if dtype == self.dtype else call("cast", self, dtype=dtype)

    def only_if(self, condition: Term) -> Term:
        """Zero elsewhere, even where it is not finite."""
        return call("where", condition, self, number(0, self.dtype))

    def reshaped(self, sizes: Sequence[Any]) -> Term:
        if (shape := _static(sizes)) is not None:
            return self if shape == self.shape else call("reshape", self, newshape=shape, allowzero=0 in shape)
        return call("relax.reshape", self, list(map(number, sizes)))

    def stretched(self, sizes: Sequence[Any]) -> Term:
        if (shape := _static(sizes)) is not None:
            return self if shape == self.shape else call("broadcast_to", self, shape=shape)
        return call("relax.broadcast_to", self, list(map(number, sizes)))

    def with_axes(self, axes: Iterable[int]) -> Term:
        """New ones of size 1, as the result counts them."""
        return call("relax.expand_dims", self, axis=new) if (new := tuple(axes)) else self

    def sliced(self, axis: int, start: Any, length: Any) -> Term:
        if (bounds := _static([start, length])) is not None and self.shape[axis] is not None:
            return call("strided_slice", self, begin=bounds[:1], end=[sum(bounds)], axes=[axis])
        return call("py.slice", self, number(start), number(length), number(1), axis=axis)

    def summed_to(self, operand: Term) -> Term:
        """Over the axes along which the operand was stretched to this shape."""
        if self.shape == operand.shape and None not in self.shape:
            return self
        return call("relax.collapse_sum_to", self, operand.sizes) if operand.rank else call("sum", self)


def _static(sizes: Sequence[Any]) -> tuple[int, ...] | None:
    known: list[Any] = [size.known if isinstance(size, Term) else size for size in sizes]
    return None if any(size is None for size in known) else tuple(map(int, known))


def counting(size: Any, later_axes: int = 0) -> Term:
    """0, 1, 2 and so on, followed by axes of size 1."""
    return call("arange", number(0), number(size), number(1), dtype=INDEX).with_axes(range(1, later_axes + 1))


def zeros(sizes: Sequence[Any], dtype: str) -> Term:
    if (shape := _static(sizes)) is not None:
        return call("zeros", shape=shape, dtype=dtype)
    return call("relax.zeros", list(map(number, sizes)), dtype=dtype)


class Added(NamedTuple):
    """`to(total)` gives the total with this gradient added. Its last operator should start with that total."""

    to: Callable[[Term], Term]


def added_at(keys: Sequence[Term], gradient: Term) -> Added:
    """The gradient of `x` in NumPy's `x[*keys]`."""
    if not keys:
        return Added(lambda total: total + gradient.summed_to(total))
    return Added(lambda total: call("relax.index_put", total, keys, gradient, accumulate=True))


def added_to_slice(gradient: Term, axes: Sequence[int], begin: Sequence[Any], strides: Sequence[Any]) -> Added:
    """The gradient of what is sliced. A begin of None is the default, and so is all that a short list lacks."""
    steps = [*strides, *[1] * len(axes)][: len(axes)]
    starts = [default_begin(step) if at is None else at for at, step in zip_longest(begin[: len(axes)], steps)]
    bounds = [list(map(number, each)) for each in (starts, steps)]
    return Added(lambda total: call("add_to_slice", total, gradient, *bounds, axes=list(axes)))


def default_begin(stride: Any) -> Term:
    return -(number(stride) < 0).cast(INDEX)


def counters(sizes: Sequence[Any], rank: int) -> list[Term]:
    """The position on each of the first axes, among `rank` of them."""
    return [counting(size, rank - 1 - axis) for axis, size in enumerate(sizes)]


class RowProducts(NamedTuple):
    """`left.T @ right`, of two matrices. The rows of all the uses of a weight are collected for one product."""

    left: Term
    right: Term

    def whole(self) -> Term:
        return call("nn.matmul", self.left, self.right, transpose_a=True)


class Refused(NamedTuple):
    """It is an error only if the gradient is needed."""

    reason: str


def is_flat(self: Any, gradient: Any, result: Any, *operands: Any) -> tuple[None, ...]:
    """The `pullback` of an operator whose result changes in steps, or with sizes alone."""
    return (None,) * len(operands)
