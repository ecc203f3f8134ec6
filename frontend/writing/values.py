"""Sequences and optionals beside tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, TypeAlias

from ...base.classes import dataclass
from ...ir.dtypes import INDEX
from ...ir.expr import Expr
from ...ir.relations import join, within
from ...ir.types import ANY, DataType, Type, TypeVar
from ..containers import constructors
from .blocks import construct
from .packing import Layout, Packed
from .ranks import Shapes, joined_shapes
from .scope import ModelError
from .tensors import Tensor, constant


def nothing() -> Type:
    """The type of what an empty sequence or optional holds."""
    return constructors()["Nil"].result.args[0]


@dataclass(frozen=True)
class TensorList:
    """A sequence. While its tensors are known one by one, they are not packed until that is needed."""

    held: tuple[Tensor, ...] | Packed
    given: Expr | None = None  # the `List` that it was made of
    why_empty: ModelError | None = None  # the fault of the loop that should have filled it

    @classmethod
    def of(cls, items: Sequence[Tensor]) -> TensorList:
        return cls(tuple(items))

    @property
    def items(self) -> tuple[Tensor, ...] | None:
        return None if isinstance(self.held, Packed) else self.held

    @property
    def count(self) -> Tensor:
        return self.held.rows.count if isinstance(self.held, Packed) else constant(len(self.held), INDEX)

    @property
    def is_cut(self) -> bool:
        return isinstance(self.held, Packed) and self.held.layout.is_cut

    @property
    def element(self) -> Any:
        """The type that fits each tensor, without symbols. A `TypeVar` if the sequence is always empty."""
        if isinstance(self.held, Packed):
            return self.held.layout.element
        return reduce(join, [within(item.type, ()) for item in self.held], nothing())

    @property
    def type(self) -> Type:
        return DataType("List", (self.element,))

    def packed_as(self, layout: Layout) -> Packed:
        """The layout has at least the shapes of its tensors."""
        if isinstance(self.held, Packed):
            return self.held.widened(layout)
        if len(self.held) > 1:
            return layout.from_list(self.as_list())
        return layout.single(self.held[0]) if self.held else layout.empty()

    def packed(self, *others: TensorList) -> Packed:
        """With room for the shapes of the others too. One of them all must be able to hold a tensor."""
        dtype, *rest = [each.element.dtype for each in (self, *others) if not isinstance(each.element, TypeVar)]
        if set(rest) - {dtype}:
            raise _misfit(dtype, rest[-1])
        return self.packed_as(Layout(dtype, reduce(joined_shapes, map(shapes_of, (self, *others)))))

    def as_list(self) -> Expr:
        if isinstance(self.held, Packed):
            return self.given or self.held.as_list()
        return reduce(lambda rest, item: construct("Cons", item.expr(), rest), self.held[::-1], construct("Nil"))

    def extended(self, more: TensorList) -> TensorList:
        if more.items == () or self.items == ():
            return self if more.items == () else more
        if self.items is None or more.items is None:
            return TensorList((packed := self.packed(more)).extended(more.packed_as(packed.layout)))
        if self.items[0].dtype != more.items[0].dtype:
            raise _misfit(self.items[0].dtype, more.items[0].dtype)
        return TensorList(self.items + more.items)

    def appended(self, item: Tensor) -> TensorList:
        return self.extended(TensorList.of([item]))


def _misfit(dtype: str, other: str) -> ModelError:
    return ModelError(f"a sequence of {dtype} cannot take a tensor of {other}")


@dataclass(frozen=True)
class Maybe:
    """An optional. While it is empty, its content is a placeholder, or None if it always is."""

    is_present: Tensor
    content: Tensor | TensorList | None


Value: TypeAlias = Tensor | TensorList | Maybe
KIND_NAMES = {Tensor: "a tensor", TensorList: "a sequence", Maybe: "an optional"}


def shapes_of(value: Tensor | TensorList) -> Shapes | None:
    """Those that the tensor may have, or the tensors of the sequence. None is any."""
    if isinstance(value, Tensor):
        return value.ranks.shapes if value.ranks else None
    if isinstance(value.held, Packed):
        return value.held.layout.shapes
    return reduce(joined_shapes, map(shapes_of, value.held), {})


def common_type(left: Type, right: Type) -> Type:
    """For two values that take the same place, in two branches or two rounds of a loop."""
    if not _is_one_kind(joined := join(left, right)):
        raise ModelError(f"one of its values is {left} on one path and {right} on another")
    return joined


def _is_one_kind(type: Type) -> bool:
    return type is not ANY and getattr(type, "dtype", "") is not None and all(map(_is_one_kind, type.parts))
