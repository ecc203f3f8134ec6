"""Write a Python value as the bindings that build it. Nothing here recurses, and what is shared is bound once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pyrsistent import pvector

from ...adt.value import ADT, converted
from ...base.errors import CompileError, Span, known_as
from ...ir.expr import Construct, Constructor, Expr, PrimValue, ShapeExpr, Text, Tuple, Var, constant
from ...ir.module import Module
from ...ir.types import (
    ANY,
    DataType,
    Hole,
    PrimType,
    ShapeType,
    TupleType,
    Type,
    TypeTooLargeError,
    TypeVar,
    substitute,
)
from ...ops.literals import prim_value
from ..machinery.builder import BlockBuilder

# Gives a value as an entry would take it for a parameter of that type, or raises the `CompileError` that says why not.
Checker = Callable[[Any, Type], Any]

_OPEN = TypeVar("A")  # stands for whatever a parameter's type leaves to inference
_STEPS_SHOWN = 8  # at either end of a long path


class _Part(NamedTuple):
    value: Any
    type: Type
    step: str  # from the whole to it, as Python writes that
    whole: _Part | None = None

    @property
    def path(self) -> str:
        steps, part = [], self
        while part:
            steps.append(part.step)
            part = part.whole
        if len(steps) > 2 * _STEPS_SHOWN:
            steps[_STEPS_SHOWN:-_STEPS_SHOWN] = [f" ({len(steps) - 2 * _STEPS_SHOWN:,} more steps) "]
        return "".join(reversed(steps))

    def parts(self, values: Iterable[Any], types: Iterable[Type], prefix: str = "") -> list[_Part]:
        return [_Part(*pair, f"{prefix}[{at}]", self) for at, pair in enumerate(zip(values, types, strict=True))]


_Build = Callable[[list[Expr]], Expr]


def checked_weight(param: Var, value: Any, origin: str, checker: Checker) -> Any:
    return _checked(_whole(param, value), origin, param.span, checker)


def _whole(param: Var, value: Any) -> _Part:
    return _Part(value, substitute(param.type, dict.fromkeys(param.type.variables, _OPEN)), param.name)


def _checked(part: _Part, origin: str, span: Span | None, checker: Checker) -> Any:
    try:
        return checker(part.value, part.type)
    except CompileError as misfit:
        raise CompileError(f"`{part.path}` in {origin}: {misfit.message}", span) from None


def _item_type(type: DataType, constructors: dict[str, Constructor]) -> Type | None:
    """Of a data type that has the form of `List`."""
    if constructors.keys() != {"Cons", "Nil"} or constructors["Nil"].fields:
        return None
    fields = constructors["Cons"].fields_at(type)
    return fields[0] if fields[1:] == (type,) else None


class ValueWriter:
    """It takes apart what has the form of its type. The rest goes to the checker: the leaves, and all that is wrong."""

    def __init__(self, module: Module, origin: str, checker: Checker) -> None:
        self.out = BlockBuilder(module)
        self._module, self._origin, self._checker = module, origin, checker
        self._span: Span | None = None
        self._written: dict[tuple[int, Type], tuple[Expr | None, Any]] = {}  # holding a value keeps its id in use

    def write(self, param: Var, value: Any) -> Expr:
        self._span = param.span
        try:
            return converted(_whole(param, value), self._opened)
        except TypeTooLargeError as error:
            raise CompileError(f"`{param.name}` in {self._origin}: {error}", param.span) from None

    def _opened(self, part: _Part) -> tuple[Any, list[_Part] | None]:
        if (key := (id(part.value), part.type)) in self._written:
            if (known := self._written[key][0]) is None:
                raise CompileError(f"`{part.path}` in {self._origin} contains itself", self._span)
            return known, None
        self._written[key], given = (None, part.value), part.value
        if not (compound := self._taken_apart(part)):
            part = part._replace(value=_checked(part, self._origin, self._span, self._checker))
        build, inner = compound or self._taken_apart(part) or (lambda _: self._leaf(part), [])

        def finish(fields: list[Expr]) -> Expr:
            self._written[key] = (atom := build(fields)), given
            if part.type.variables and isinstance(given, ADT) and not fields:  # it may have another type each time
                del self._written[key]
            return atom

        return finish, inner

    def _taken_apart(self, part: _Part) -> tuple[_Build, list[_Part]] | None:
        value, wanted = part.value, self._type_shown_by(part.value) if part.type in (_OPEN, ANY) else part.type
        if isinstance(wanted, DataType):
            return self._data(part, wanted)
        is_tuple = isinstance(value, tuple) or (self._module.is_relax and isinstance(value, list))
        if not isinstance(wanted, TupleType) or not is_tuple or len(value) != len(wanted.fields):
            return None
        return partial(self._tuple, wanted), part.parts(value, wanted.fields)

    def _type_shown_by(self, value: Any) -> Type | None:
        if type(value) is tuple:
            return TupleType((ANY if self._module.is_relax else _OPEN,) * len(value))
        if not isinstance(value, ADT) or self._module.is_relax:
            return None
        types = [each.result for each in self._module.constructors() if each.name == value.constructor]
        return types[0].with_parts([_OPEN] * len(types[0].args)) if len(types) == 1 else None

    def _data(self, part: _Part, type: DataType) -> tuple[_Build, list[_Part]] | None:
        value, known = part.value, {each.name: each for each in self._module.types[type.name].constructors}
        if self._module.is_relax and type.name == "Option" and getattr(value, "constructor", None) not in known:
            content = [] if value is None else [_Part(value, type.args[0], "", part)]
            return partial(self._construct, type, known["Some" if content else "None"]), content
        if isinstance(value, list) and (item := _item_type(type, known)):
            return partial(self._list, type, known), part.parts(value, [item] * len(value))
        if not isinstance(value, ADT) or not (constructor := known.get(str(value.constructor))):
            return None
        if len(constructor.fields) != len(value.fields):
            return None
        fields = part.parts(value.fields, constructor.fields_at(type), ".fields")
        return partial(self._construct, type, constructor), fields

    def _tuple(self, type: Type, fields: Sequence[Expr]) -> Expr:
        return self._named(Tuple(pvector(fields), span=self._span), type)

    def _construct(self, type: Type, constructor: Constructor, fields: Sequence[Expr]) -> Expr:
        return self._named(Construct(constructor, pvector(fields), span=self._span), type)

    def _list(self, type: Type, constructors: dict[str, Constructor], items: Sequence[Expr]) -> Expr:
        rest = self._construct(type, constructors["Nil"], [])
        for item in reversed(items):
            rest = self._construct(type, constructors["Cons"], [item, rest])
        return rest

    def _leaf(self, part: _Part) -> Expr:
        """A tensor has a name, so that it is printed once."""
        if isinstance(part.value, np.ndarray):
            return self._named(constant(part.value, self._span), part.type)
        if isinstance(part.value, tuple):
            return ShapeExpr(ShapeType(tuple(part.value)), span=self._span)
        if isinstance(part.value, str | None):
            return Text(part.value, span=self._span)
        number = part.value
        dtype = (
            part.type.dtype if isinstance(part.type, PrimType) else known_as(PrimValue, prim_value(number)).type.dtype
        )
        return (
            PrimValue(PrimType(dtype), number) if isinstance(number, float) else PrimValue(PrimType(dtype, int(number)))
        )

    def _named(self, value: Expr, declared: Type) -> Var:
        """In Relay the items of a list agree on a size of `?` only if each is declared so."""
        if self._module.is_relax:
            return self.out.assign(value)
        return self.out.emit(value, Hole() if declared.variables else declared)
