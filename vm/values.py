"""Values other than tensors, tuples and data, as Python holds them between calls."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ..base.errors import Span
from ..ir.types import FuncType, TensorType, Type
from ..passes.type_rules.unification import Solver


class Shape(tuple[int, ...]):
    """A shape as a value of its own, as Relax has them. In Relay a shape is a tensor of integers."""

    __slots__ = ()

    def __new__(cls, dims: Iterable[int] = ()) -> Shape:
        return super().__new__(cls, map(operator.index, dims))

    def __repr__(self) -> str:
        return f"Shape({list(self)})"


class HostObject:
    """An object of Python's that Relax may hold as an `R.Any`. The program passes it on, and never copies it."""


@dataclass(slots=True, eq=False, repr=False)
class Record:
    """Any value but a tensor, apart from every heap. A field is an array, a handle, a `Record` or a `Reference`."""

    head: Any
    fields: Sequence[Any]


@dataclass(frozen=True, eq=False, repr=False)
class KeptTensor:
    """A tensor that stays on the machine's side. Any call takes it as it is, and `numpy.asarray` makes a copy."""

    handle: Any
    shape: tuple[int, ...]
    dtype: np.dtype
    _read: Callable[[], np.ndarray]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a kept tensor never changes, so it does not share its memory")
        return np.asarray(self._read(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._read().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return np.empty(0).__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self._read(),)

    def __repr__(self) -> str:
        return f"<kept {TensorType(self.shape, self.dtype.name)}>"


@dataclass(eq=False, repr=False)
class Closure:
    """A function value that a call returned. Call it, or pass it back to the executable that made it."""

    head: Any
    content: Any  # a handle, or a `Record` if it cannot be kept
    type: Type | None
    owner: Any

    @property
    def is_generic(self) -> bool:
        """Whether each call may fill the holes in its type anew: what is kept can hold no reference."""
        return not isinstance(self.content, Record) or not self.content.fields

    def __call__(self, *args: Any) -> Any:
        return self.owner.call_closure(self, args)

    def keep(self, *args: Any) -> Any:
        return self.owner.call_closure(self, args, keeps=True)

    def __repr__(self) -> str:
        return f"<{self.type or 'fn'}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"the closure {self} cannot be pickled: it belongs to the process that made it")


@dataclass(eq=False, repr=False)
class Reference:
    """A mutable cell that a call returned. A later call that is given it, or a closure over it, sees it and sets it."""

    owner: Any
    content: Any = None
    type: Type | None = None
    is_live: bool = True  # or else it is a copy that Python was given in the middle of a call

    @property
    def value(self) -> Any:
        return self.owner.content_of(self)

    def __repr__(self) -> str:
        return "<ref>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a reference cannot be pickled: it belongs to the process that made it")


@dataclass(frozen=True, eq=False)
class PythonFunction:
    """One that stands for a parameter. `solver` knows what the holes in its type have become."""

    function: Callable[..., Any]
    type: FuncType
    solver: Solver
    span: Span | None  # of the parameter that it came in by
