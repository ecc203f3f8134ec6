"""What values have in common that take one place, in the cases of a choice or the rounds of a loop."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from ...ir.expr import Expr
from ...ir.relations import within
from ...ir.symbolic import Symbol
from ...ir.types import DataType, TensorType, Type, TypeVar
from .blocks import COUNT, atoms_in, placeholder
from .packing import Layout
from .ranks import Ranks, Shapes, joined_shapes, shapes_within
from .tensors import tensor_of
from .values import Maybe, TensorList, Value, common_type, nothing, shapes_of


class Form(NamedTuple):
    """Of a tensor or a sequence, or of an optional that holds one.

    A second variable tells the rank of a tensor that has several. A sequence that is always empty needs no variable.
    """

    type: Any
    shapes: Shapes | None
    is_cut: bool = False  # of a sequence: see `Layout`

    @property
    def types(self) -> list[Type]:
        """Of the variables that hold such a value."""
        if self._is("Option"):
            return [TensorType((), "bool"), *self._content.types]
        if self._is_always_empty:
            return []
        if self._is("List"):
            return self._layout.types
        return [self.type, COUNT] if len(self.shapes or ()) > 1 else [self.type]

    def joined(self, other: Form) -> Form:
        type, shapes = common_type(self.type, other.type), joined_shapes(self.shapes, other.shapes)
        return Form(type, shapes, self.is_cut or other.is_cut)

    def atoms_of(self, value: Any) -> list[Expr]:
        if value is None or self._is_always_empty:
            return list(map(placeholder, self.types))
        if self._is("Option"):
            return [value.is_present.expr(), *self._content.atoms_of(value.content)]
        if self._is("List"):
            return self._layout.atoms_of(value.packed_as(self._layout))
        return [value.expr()] if len(self.types) == 1 else [value.expr(), value.ranks.number.expr()]

    def value_in(self, atoms: Iterator[Expr]) -> Any:
        if self._is("Option"):
            return Maybe(tensor_of(next(atoms)), self._content.value_in(atoms))
        if self._is("List"):
            return TensorList.of([]) if self._is_always_empty else TensorList(self._layout.value_in(atoms))
        if self._is_always_empty:
            return None
        value = tensor_of(next(atoms))
        return value.with_ranks(Ranks(self.shapes, tensor_of(next(atoms)))) if self.shapes and self.types[1:] else value

    def _is(self, container: str) -> bool:
        return isinstance(self.type, DataType) and self.type.name == container

    @property
    def _is_always_empty(self) -> bool:
        return isinstance(self._content.type if self._is("List") else self.type, TypeVar)

    @property
    def _content(self) -> Form:
        return self._replace(type=self.type.parts[0])

    @property
    def _layout(self) -> Layout:
        return Layout(self._content.type.dtype, self.shapes, self.is_cut)


def form_of(value: Value | None, symbols: Collection[Symbol]) -> Form:
    """As it is seen from where only these symbols have values. None is the content of an empty optional."""
    if value is None:
        return Form(nothing(), {})
    if isinstance(value, Maybe):
        content = form_of(value.content, symbols)
        return content._replace(type=DataType("Option", (content.type,)))
    shapes = shapes_of(value)
    is_cut = isinstance(value, TensorList) and value.is_cut
    return Form(within(value.type, symbols), shapes and shapes_within(shapes, symbols), is_cut)


def atoms_of(values: Sequence[Value], forms: Sequence[Form]) -> list[Expr]:
    return [atom for value, form in zip(values, forms, strict=True) for atom in form.atoms_of(value)]


def values_in(atoms: Sequence[Expr], forms: Sequence[Form]) -> list[Any]:
    remaining = iter(atoms)
    return [form.value_in(remaining) for form in forms]


def types_of(forms: Sequence[Form]) -> list[Type]:
    return [type for form in forms for type in form.types]


def unbundled(whole: Expr, forms: Sequence[Form]) -> list[Any]:
    return values_in(atoms_in(whole, len(types_of(forms))), forms)
