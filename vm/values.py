"""Values other than tensors, tuples and data, as Python holds them between calls."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ..base.memory import own_copy
from ..ir.types import Type


class Shape(tuple[int, ...]):
    """A shape as a value of its own, as Relax has them. In Relay a shape is a tensor of integers."""

    __slots__ = ()

    def __new__(cls, dims: Iterable[int] = ()) -> Shape:
        return super().__new__(cls, map(operator.index, dims))

    def __repr__(self) -> str:
        return f"Shape({list(self)})"


@dataclass(slots=True, eq=False, repr=False)
class Record:
    """Any value but a tensor, apart from every heap. A field is an array, a `Record` or a `Reference`."""

    head: Any
    fields: Sequence[Any]


@dataclass(eq=False, repr=False)
class Closure:
    """A function value that a call returned. Call it, or pass it back to the executable that made it."""

    record: Record
    type: Type | None
    owner: Any
    is_generic: bool = True  # whether each call may fill the holes in its type anew

    def __call__(self, *args: Any) -> Any:
        return self.owner.call_closure(self, args)

    def __repr__(self) -> str:
        return f"<{self.type or 'fn'}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"the closure {self} cannot be pickled: it belongs to the process that made it")


@dataclass(eq=False, repr=False)
class Reference:
    """A mutable cell that a call returned. A later call that is given it, or a closure over it, sees it and sets it."""

    owner: Any
    read: Callable[[Reference], Any]
    content: Any = None
    type: Type | None = None

    @property
    def value(self) -> Any:
        return self.read(self)

    def __repr__(self) -> str:
        return "<ref>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a reference cannot be pickled: it belongs to the process that made it")


def met_again(part: Any, lent: Collection[int]) -> Any:
    """What stands for a part of a result in its second place. `lent` has the ids of arrays that stay themselves.

    The compiler lets equal computations share one tensor, or one tuple of them, and a write to one result must not show
    in another. Other values stay shared, since copies of those could multiply without bound.
    """
    if type(part) is tuple and all(type(field) is np.ndarray for field in part):
        return tuple([met_again(field, lent) for field in part])
    return own_copy(part) if type(part) is np.ndarray and id(part) not in lent else part
