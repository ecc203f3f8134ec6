"""A kernel that the user wrote, as a `T.prim_func`."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from pyrsistent.typing import PMap

from ..base.classes import dataclass
from ..base.errors import Span
from .dtypes import INTEGERS
from .limits import deep_recursion
from .loops import Body, Buffer, Store, walk
from .scalar import Dim, Local, Primitive, Scalar
from .scalar_sizes import SizeReader
from .symbolic import Size, Symbol
from .types import PrimType, TensorType, Type


@dataclass(frozen=True, eq=False)
class UserKernel:
    """It is given its outputs and fills them. A size that is a `Local` gets its value where it first stands alone."""

    params: tuple[Buffer | Local, ...]
    body: Body
    places: tuple[Span | None, ...]  # by the `origin` of a statement, counted from 1; origin 0 is the call
    attrs: PMap[str, Any]
    is_private: bool
    span: Span | None

    @cached_property
    def param_names(self) -> tuple[str, ...]:
        return tuple(param.name for param in self.params)

    @cached_property
    def param_types(self) -> tuple[Type, ...]:
        """A `TensorType` for a buffer and a `PrimType` for a scalar, over symbols of the kernel's own."""
        size_of = _OwnSymbols().size
        with deep_recursion():
            return tuple(
                TensorType(tuple(map(size_of, param.shape)), param.dtype)
                if isinstance(param, Buffer)
                else PrimType(param.dtype, size_of(param))
                for param in self.params
            )

    @cached_property
    def written(self) -> frozenset[int]:
        """The positions of the parameters that it stores to."""
        targets = {node.buffer for node in walk(*self.body) if isinstance(node, Store)}
        return frozenset(position for position, param in enumerate(self.params) if param in targets)

    @cached_property
    def structure(self) -> object:
        """Hashable, and equal for kernels that differ only in names and places."""
        tokens: list[Any] = [self.attrs, self.is_private]  # flat, since Python hashes nested tuples on the C stack
        numbers: dict[Buffer | Local, int] = {}
        pending: list[Any] = [self.body, self.params]
        while pending:
            node = pending.pop()
            if isinstance(node, tuple):
                tokens.append(("tuple", len(node)))
                pending += reversed(node)
            elif isinstance(node, str | int | float | None):
                tokens.append(repr(node))  # which tells the zeros apart, and equates NaNs
            elif node in numbers:
                tokens.append(numbers[node])
            else:
                if isinstance(node, Buffer | Local):
                    numbers[node] = len(numbers)
                tokens.append(type(node))
                pending += [getattr(node, field) for field in node.__match_args__ if field not in _hints(node)]
        return tuple(tokens)


def _hints(node: object) -> tuple[str, ...]:
    return ("name",) if isinstance(node, Buffer | Local) else ("origin",)


def standing_alone(size: Dim) -> Local | None:
    """The variable, of whatever width, that is the whole of `size`."""
    match size:
        case (Local() as local) | Primitive("cast", (Local() as local,)) if local.dtype in INTEGERS:
            return local
    return None


class _OwnSymbols(SizeReader):
    def unknown(self, scalar: Scalar) -> Size | None:
        return Symbol(scalar.name) if isinstance(scalar, Local) and scalar.dtype in INTEGERS else None
