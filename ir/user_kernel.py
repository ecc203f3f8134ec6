"""A kernel that the user wrote, as a `T.prim_func`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pyrsistent.typing import PMap

from .errors import Span
from .loops import Body, Buffer
from .scalar import Local
from .types import Type


@dataclass(frozen=True, eq=False)
class UserKernel:
    """It is given its outputs and fills them. A size that is a `Local` gets its value where it first stands alone."""

    params: tuple[Buffer | Local, ...]
    body: Body
    places: tuple[Span | None, ...]  # by the `origin` of a statement, counted from 1; origin 0 is the call
    attrs: PMap[str, Any]
    is_private: bool
    span: Span | None

    @property
    def param_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    @property
    def param_types(self) -> tuple[Type, ...]:
        """A `TensorType` for a buffer and a `PrimType` for a scalar, over symbols of the kernel's own."""
        raise NotImplementedError

    @property
    def written(self) -> frozenset[int]:
        """The positions of the parameters that it stores to."""
        raise NotImplementedError

    @property
    def structure(self) -> object:
        """Hashable, and equal for kernels that differ only in names and places."""
        raise NotImplementedError
