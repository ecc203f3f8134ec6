"""What an operator is shown when it writes itself with other operators. `ir/operator.py` lists those methods."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from pyrsistent import pvector

from ..ir.dtypes import INDEX
from ..ir.expr import Apply, Constant, Expr, Tuple, constant
from ..ir.module import Module
from ..ir.operator import Operator
from ..ir.types import TensorType, Type

Scalars = list[Expr]  # int64 scalars, as which `in_relay` is given a shape
Binder = Callable[[str, Sequence[Any], Mapping[str, Any]], tuple[Operator, list[Expr]]]


class Usage:
    """One application. `bind` reads a call in the language that is written, and `emit` gives a value a variable."""

    def __init__(
        self,
        apply: Apply,
        type: Type,
        module: Module,
        bind: Binder,
        emit: Callable[[Expr], Expr] = lambda value: value,
        constants: Mapping[Expr, Expr] | None = None,
    ) -> None:
        self._span, self._module, self._bind, self._emit = apply.span, module, bind, emit
        self._constants = constants or {}  # of the variables that name one
        self.result = cast(TensorType, type)
        self.results = cast(tuple[TensorType, ...], type.parts)  # if it is a tuple

    def type_of(self, x: Expr) -> TensorType:
        return cast(TensorType, self._module.type_of(x))

    def shape_of(self, x: Expr) -> tuple[int | None, ...]:
        return cast(tuple[int | None, ...], self.type_of(x).shape)

    def rank_of(self, x: Expr) -> int:
        return len(self.shape_of(x))

    def are_static(self, *operands: Expr) -> bool:
        return not any(self.type_of(x).has_unknown_dim for x in operands)

    def number(self, x: Expr) -> int | float | None:
        """The operand, if it is a constant of one element."""
        value = self._constants.get(x, x)
        return value.value.item() if isinstance(value, Constant) and value.value.size == 1 else None

    def numbers(self, operands: Sequence[Expr]) -> list[int | float] | None:
        known = [number for x in operands if (number := self.number(x)) is not None]
        return known if len(known) == len(operands) else None

    def call(self, name: str, /, *args: Any, **named: Any) -> Expr:
        """Relax takes the arguments of `R.<name>`. Relay takes operands, and attributes by name."""
        operator, operands = self._bind(name, args, named)
        return self._emit(Apply(operator, pvector(operands), span=self._span))

    def tuple_of(self, fields: Iterable[Expr]) -> Expr:
        return self._emit(Tuple(pvector(fields), span=self._span))

    def vector(self, sizes: Scalars) -> Expr:
        known = self.numbers(sizes)
        return self.call("stack", self.tuple_of(sizes)) if known is None else constant(np.array(known, INDEX))


def index(number: int) -> Constant:
    return constant(np.array(number, INDEX))


def renamed(name: str) -> Callable[..., Expr]:
    """The method of an operator that is `name` in the other language, with the same operands and attributes."""

    def spelling(self: Operator, use: Usage, *operands: Expr) -> Expr:
        return use.call(name, *operands, **self.attributes_named(*self.defaults))

    return spelling
