"""What values have in common that take one place, in the cases of a choice or the rounds of a loop."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pyrsistent import pvector

from ...ir.dtypes import INDEX
from ...ir.expr import Expr, Projection, Tuple
from ...ir.relations import within
from ...ir.symbolic import Symbol
from ...ir.types import Type
from .ranks import Ranks, Shapes, joined_shapes, shapes_within
from .scope import current_scope
from .tensors import Tensor, constant, tensor_of
from .values import COUNT, Maybe, Value, common_type, value_of


class Form(NamedTuple):
    """If the tensors have several ranks, a second variable tells which."""

    type: Type
    shapes: Shapes | None

    @property
    def types(self) -> list[Type]:
        """Of the variables that hold such a value."""
        return [self.type, COUNT] if len(self.shapes or ()) > 1 else [self.type]

    def joined(self, other: Form) -> Form:
        return Form(common_type(self.type, other.type), joined_shapes(self.shapes, other.shapes))

    def atoms_of(self, value: Any) -> list[Expr]:
        if len(self.types) == 1:
            return [value.expr()]
        number = value.ranks.number if value.ranks.shapes else constant(min(self.shapes or ()), INDEX)
        return [value.expr(), number.expr()]

    def value_in(self, atoms: Iterator[Expr]) -> Value:
        value = value_of(next(atoms))
        if len(self.types) == 1 or self.shapes is None:
            return value
        ranks = Ranks(self.shapes, tensor_of(next(atoms)))
        return value.with_ranks(ranks) if isinstance(value, Tensor) else replace(value, listed_ranks=ranks)


def form_of(value: Value, symbols: Collection[Symbol]) -> Form:
    """As it is seen from where only these symbols have values."""
    ranks = None if isinstance(value, Maybe) else value.ranks
    return Form(within(value.type, symbols), ranks and shapes_within(ranks.shapes, symbols))


def atoms_of(values: Sequence[Value], forms: Sequence[Form]) -> list[Expr]:
    return [atom for value, form in zip(values, forms, strict=True) for atom in form.atoms_of(value)]


def values_in(atoms: Sequence[Expr], forms: Sequence[Form]) -> list[Any]:
    remaining = iter(atoms)
    return [form.value_in(remaining) for form in forms]


def types_of(forms: Sequence[Form]) -> list[Type]:
    return [type for form in forms for type in form.types]


def bundled(atoms: Sequence[Expr]) -> Expr:
    """One needs no tuple."""
    return atoms[0] if len(atoms) == 1 else Tuple(pvector(atoms))


def atoms_in(whole: Expr, count: int) -> list[Expr]:
    """The inverse of `bundled`."""
    return [whole] if count == 1 else [current_scope().add(Projection(whole, at)) for at in range(count)]


def unbundled(whole: Expr, forms: Sequence[Form]) -> list[Any]:
    return values_in(atoms_in(whole, len(types_of(forms))), forms)
