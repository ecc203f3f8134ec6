"""How Relax's types relate. A type may leave things unknown, and what it leaves is checked when the program runs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any

from .expr import Expr, MatchCast
from .symbolic import Size, Symbol, substituted
from .types import ANY, TENSOR_TYPES, DataType, FuncType, PrimType, ShapeType, TupleType, Type, TypeVar, tensor_type


class Fit(IntEnum):
    NEVER = 0
    MAYBE = 1
    ALWAYS = 2


def _are_alike(left: Any, right: Any) -> bool:
    """Whether they are of one kind, and have as many parts."""
    if isinstance(left, TENSOR_TYPES):
        return isinstance(right, TENSOR_TYPES)
    if type(left) is not type(right) or (isinstance(left, DataType) and left.name != right.name):
        return False
    return left.dtype == right.dtype if isinstance(left, PrimType) else len(left.parts) == len(right.parts)


def fit(actual: Any, wanted: Any) -> Fit:
    """Whether a value of type `actual` is one of type `wanted`.

    A `TypeVar` is the type of what an empty list holds. No cast looks into a data value, so there is no maybe for it.
    """
    if wanted is ANY or actual is wanted or isinstance(actual, TypeVar):
        return Fit.ALWAYS
    if actual is ANY:
        return Fit.NEVER if isinstance(wanted, DataType) else Fit.MAYBE
    if isinstance(actual, FuncType) and isinstance(wanted, FuncType):
        return _function_fit(actual, wanted)
    if not _are_alike(actual, wanted):
        return Fit.NEVER
    fits = [fit(ours, theirs) for ours, theirs in zip(actual.parts, wanted.parts, strict=True)]
    if isinstance(wanted, DataType):
        return Fit.ALWAYS if min(fits) == Fit.ALWAYS else Fit.NEVER
    if isinstance(wanted, TENSOR_TYPES):
        fits.append(_known_fit(getattr(actual, "dtype", None), wanted.dtype))
    fits.append(_known_fit(rank_of(actual), rank_of(wanted)))
    fits += [_size_fit(ours, theirs) for ours, theirs in zip(actual.sizes, wanted.sizes, strict=False)]
    return min(fits)


def rank_of(type: Type) -> int | None:
    return None if getattr(type, "shape", ()) is None else len(type.sizes)


def _known_fit(actual: object, wanted: object) -> Fit:
    return Fit.ALWAYS if wanted is None or wanted == actual else Fit.MAYBE if actual is None else Fit.NEVER


def _size_fit(actual: Size | None, wanted: Size | None) -> Fit:
    if actual is None or wanted is None or actual == wanted:
        return _known_fit(actual, wanted)
    return Fit.NEVER if _differ_by_a_number(actual, wanted) else Fit.MAYBE


def _differ_by_a_number(left: Size, right: Size) -> bool:
    return getattr(left, "symbols", None) == getattr(right, "symbols", None) and isinstance(left - right, int)


def _function_fit(actual: FuncType, wanted: FuncType) -> Fit:
    """A call through a function value checks its arguments and its result, so only a contradiction counts."""
    if wanted.is_pure and not actual.is_pure:
        return Fit.NEVER
    if actual.is_variadic or wanted.is_variadic:
        return Fit.ALWAYS if wanted.is_variadic else Fit.MAYBE
    if len(actual.params) != len(wanted.params):
        return Fit.NEVER
    values = symbol_values(actual.params, wanted.params)
    fits = [fit(with_values(ours, values), theirs) for ours, theirs in zip(actual.parts, wanted.parts, strict=True)]
    return Fit.NEVER if Fit.NEVER in fits else Fit.ALWAYS


def join(left: Any, right: Any) -> Type:
    """What both types say."""
    if left is right or isinstance(left, TypeVar) or isinstance(right, TypeVar):
        return right if isinstance(left, TypeVar) else left
    if isinstance(left, FuncType) and isinstance(right, FuncType):
        return _function_join(left, right)
    if not _are_alike(left, right):
        return ANY
    if isinstance(left, TupleType | DataType):
        return left.with_parts([join(ours, theirs) for ours, theirs in zip(left.parts, right.parts, strict=True)])
    sizes = None
    if rank_of(left) == rank_of(right) is not None:
        sizes = tuple(a if a == b else None for a, b in zip(left.sizes, right.sizes, strict=True))
    return _like(left, sizes, getattr(left, "dtype", None) == getattr(right, "dtype", None))


def _function_join(left: FuncType, right: FuncType) -> Type:
    """Each function checks its own arguments, so the parameters are joined as the results are."""
    is_pure = left.is_pure and right.is_pure
    if left.is_variadic or right.is_variadic:
        return FuncType((), join(left.result, right.result), is_pure=is_pure, is_variadic=True)
    if len(left.params) != len(right.params):
        return ANY
    renamed = with_values(right, symbol_values(right.params, left.params))
    is_renaming = with_values(left, symbol_values(left.params, right.params)).parts == right.parts
    parts = left.parts
    if not is_renaming or renamed.parts != parts:
        parts = tuple([join(ours, theirs) for ours, theirs in zip(left.parts, right.parts, strict=True)])
    return FuncType(parts[:-1], parts[-1], is_pure=is_pure)


def meet(first: Any, second: Any) -> Type:
    """What either type says. They must not contradict each other, and `first` prevails where both name a size."""
    if first is ANY or second is ANY or isinstance(first, FuncType | DataType):
        return second if first is ANY or (getattr(first, "is_variadic", False) and second is not ANY) else first
    if isinstance(first, TupleType):
        return TupleType(tuple([meet(ours, theirs) for ours, theirs in zip(first.fields, second.fields, strict=True)]))
    sizes = None if rank_of(first) is None else first.sizes
    if rank_of(second) is not None:
        sizes = tuple(b if a is None else a for a, b in zip(sizes or second.sizes, second.sizes, strict=True))
    return _like(first if getattr(first, "dtype", None) else second, sizes, True)


def refined(declared: Type, actual: Type, scope: Collection[Symbol]) -> Type:
    """A function's result type as callers see it. One that its body contradicts stays: the call fails, as in TVM."""
    return declared if fit(actual, declared) == Fit.NEVER else meet(declared, within(actual, scope))


def _like(type: Type, sizes: tuple[Size | None, ...] | None, keeps_dtype: bool) -> Type:
    if isinstance(type, TENSOR_TYPES):
        return tensor_type(sizes, type.dtype if keeps_dtype else None)
    return ShapeType(sizes) if isinstance(type, ShapeType) else type.with_sizes(sizes or ())


def symbol_values(patterns: Sequence[Type], types: Sequence[Type]) -> dict[Symbol, Size | None]:
    """For each symbol that stands alone in `patterns`, in order, what `types` say of the size in its place."""
    values: dict[Symbol, Size | None] = {}
    waiting = list(zip(patterns, types, strict=True))[::-1]
    while waiting:
        pattern, type = waiting.pop()
        if not pattern.symbols or isinstance(pattern, FuncType):
            continue
        is_told = _are_alike(pattern, type) and len(pattern.sizes) == len(type.sizes)
        for axis, size in enumerate(pattern.sizes):
            if isinstance(size, Symbol) and values.get(size) is None:
                values[size] = type.sizes[axis] if is_told else None
        waiting += list(zip(pattern.parts, type.parts if is_told else [ANY] * len(pattern.parts), strict=True))[::-1]
    return values


def standing_alone(types: Iterable[Type]) -> list[Symbol]:
    patterns = list(types)
    return list(symbol_values(patterns, patterns))


def symbols_defined(value: Expr) -> list[Symbol]:
    """Those that a cast gives a value, unless they have one."""
    return standing_alone([value.type]) if isinstance(value, MatchCast) else []


def with_values(type: Type, values: Mapping[Symbol, Size | None]) -> Type:
    if not any(symbol in values for symbol in type.symbols):
        return type
    type = type.with_sizes([substituted(size, values) for size in type.sizes])
    return type.with_parts([with_values(part, values) for part in type.parts])


def free_symbols(type: Type) -> frozenset[Symbol]:
    """A symbol that stands alone in a parameter of a function type may be the function's own."""
    if not type.symbols or not type.parts:
        return type.symbols
    own = standing_alone(type.params) if isinstance(type, FuncType) else ()
    return frozenset().union(*[free_symbols(part) for part in type.parts]).difference(own)


def within(type: Type, scope: Collection[Symbol]) -> Type:
    """`type` without the sizes that need a symbol from outside `scope`."""
    return with_values(type, {symbol: None for symbol in free_symbols(type) if symbol not in scope})


def outline(type: Type) -> Type:
    """Only the kinds, ranks and dtypes in `type`."""
    if isinstance(type, FuncType | DataType):
        return type if isinstance(type, DataType) else ANY
    return type.with_sizes([None] * len(type.sizes)).with_parts([outline(part) for part in type.parts])
