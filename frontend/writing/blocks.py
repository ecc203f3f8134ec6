"""Branches, matches and local functions over plain atoms. The Python functions given are called to fill each block."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pyrsistent import pvector

from ...ir.dtypes import INDEX
from ...ir.expr import Block, Call, Clause, Construct, Expr, Function, If, Match, Projection, Tuple, Var
from ...ir.traversal import binders
from ...ir.types import DataType, FuncType, TensorType, TupleType, Type
from ...passes.type_rules.data_values import flat_pattern
from ..containers import constructors
from .scope import current_scope, entered, inner_scope
from .tensors import Tensor, full

COUNT = TensorType((), INDEX)
Params = Sequence[tuple[str, Type]]


def construct(name: str, *fields: Expr) -> Expr:
    return current_scope().add(Construct(constructors()[name], pvector(fields)))


def placeholder(type: Any) -> Expr:
    """An empty value of this type, as far as the type allows."""
    if isinstance(type, DataType):
        return construct("Nil")
    return full([size or 0 for size in type.sizes], 0, type.dtype).expr()


def bundled(atoms: Sequence[Expr]) -> Expr:
    """One needs no tuple."""
    return atoms[0] if len(atoms) == 1 else Tuple(pvector(atoms))


def bundled_type(types: Sequence[Type]) -> Type:
    return types[0] if len(types) == 1 else TupleType(tuple(types))


def atoms_in(whole: Expr, count: int) -> list[Expr]:
    """The inverse of `bundled`."""
    return [whole] if count == 1 else [current_scope().add(Projection(whole, at)) for at in range(count)]


def block(write: Callable[[], Expr]) -> Block:
    with entered(inner_scope()) as scope:
        return scope.block(write())


def when(condition: Tensor, then: Callable[[], Expr], otherwise: Callable[[], Expr]) -> Expr:
    if (known := condition.array) is not None:
        return then() if known.item() else otherwise()
    return current_scope().add(If(condition.scalar().expr(), block(then), block(otherwise)))


def switch(number: Tensor, options: Sequence[int], write: Callable[[int], Expr]) -> Expr:
    """A branch for each of the options, which rise. The caller vouches that the number is one of them."""
    if not (half := len(options) // 2):
        return write(options[0])
    lower, upper = [partial(switch, number, part, write) for part in (options[:half], options[half:])]
    return when(number < options[half], lower, upper)


def cases(matched: Expr, **bodies: Callable[..., Expr]) -> Expr:
    """A body, under the name of its constructor, is given the fields."""
    scope, clauses = current_scope(), []
    for name, body in bodies.items():
        constructor = constructors()[name.rstrip("_")]
        names = ["first", "rest"][: len(constructor.fields)]
        pattern = flat_pattern(constructor, names, scope.module.type_of(matched), scope.span)
        fields = [var for field in pattern.fields for var in binders(field)]
        clauses.append(Clause(pattern, block(partial(body, *fields)), span=scope.span))
    return scope.add(Match(matched, pvector(clauses)))


def recursive(name: str, params: Params, result: Type, body: Callable[..., Expr]) -> Callable[..., Expr]:
    """A local function. `body` is given a way to call it, and then its parameters."""
    scope = current_scope()
    itself = Var(name, FuncType(tuple(type for _, type in params), result), span=scope.span)
    variables = [Var(hint, type, span=scope.span) for hint, type in params]

    def call(*args: Expr) -> Expr:
        return current_scope().add(Call(itself, pvector(args)))

    scope.define(itself, Function(pvector(variables), block(lambda: body(call, *variables)), result, span=scope.span))
    return call
