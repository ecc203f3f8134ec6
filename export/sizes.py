"""Symbolic sizes that TVM would compute or allocate blindly: negative ones, and those that divide by zero.

It computes every size of a function as soon as the symbols are known, even for a branch that does not run. So a
divisor is made harmless in the size itself, and is checked where the original would use it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cache
from typing import Any, TypeVar

from pyrsistent import pmap

from ..base.errors import known_as
from ..ir import loops
from ..ir.bounds import Bounds, Interval
from ..ir.dtypes import INDEX
from ..ir.limits import MAX_ELEMENTS
from ..ir.operator import Operator
from ..ir.scalar import Local, as_scalar, not_equal
from ..ir.symbolic import CONNECTIVES, Operation, Size, Symbol, Symbolic, combine, fold, is_condition
from ..ir.types import PrimType, TensorType, Type
from ..ir.user_kernel import UserKernel
from ..ops.shapes.reshaping import ReshapeTo

_T = TypeVar("_T", bound=Type)
_DIVISIONS = ("floordiv", "floormod")


def with_computable_sizes(type: _T) -> _T:
    """No divisor is 0, and no condition stands for a number, as TVM would take it for a bool."""

    def apply(name: str, *args: Size) -> Size:
        conditions = 2 if name in CONNECTIVES else name == "select"
        args = (*args[:conditions], *map(_as_number, args[conditions:]))
        if name in _DIVISIONS and may_be_zero(args[1]):
            return combine(name, args[0], combine("select", combine("eq", args[1], 0), 1, args[1]))
        return combine(name, *args)

    if not type.symbols:
        return type
    sizes = [fold(size, lambda leaf: leaf, apply) if isinstance(size, Symbolic) else size for size in type.sizes]
    is_bool = isinstance(type, PrimType) and type.dtype == "bool"
    computable = type.with_sizes(sizes if is_bool else list(map(_as_number, sizes)))
    return known_as(type.__class__, computable.with_parts([with_computable_sizes(part) for part in type.parts]))


def _as_number(size: Any) -> Any:
    return combine("select", size, 1, 0) if is_condition(size) else size


def doubtful_divisors(types: Iterable[Type]) -> list[Size]:
    found: list[Size] = []

    def apply(name: str, *args: Size) -> Size:
        found.extend([args[1]] if name in _DIVISIONS and may_be_zero(args[1]) else [])
        return combine(name, *args)

    for size in _symbolic_sizes(types, Type):
        fold(size, lambda leaf: leaf, apply)
    return found


def cancelled_divisors(operator: Operator, result: Type) -> list[Size]:
    """The -1 of a reshape stands for a quotient, even where the result's type shows none."""
    if not (isinstance(operator, ReshapeTo) and operator.inferred):
        return []
    others: Any = [size for axis, size in enumerate(result.sizes) if axis not in operator.inferred]
    return [math.prod(others)] if may_be_zero(math.prod(others)) else []


def doubtful_sizes(result: Type, operands: Iterable[Type]) -> list[Size]:
    """Those of a result's tensors that may be negative."""
    existing = _symbolic_sizes(operands, TensorType)
    return [size for size in _symbolic_sizes([result], TensorType) if size not in existing and _bounds_of(size)[0] < 0]


def formulas(types: Iterable[Type]) -> set[Symbolic]:
    """The sizes that are computed from symbols."""
    return {size for size in _symbolic_sizes(types, Type) if not isinstance(size, Symbol)}


def _symbolic_sizes(types: Iterable[Type], kind: type) -> list[Symbolic]:
    found: list[Symbolic] = []
    for type in types:
        found += [size for size in type.sizes if isinstance(size, Symbolic) and isinstance(type, kind)]
        found += _symbolic_sizes(type.parts, kind)
    return found


def is_always_empty(type: TensorType) -> bool:
    return any(_bounds_of(size)[1] <= 0 for size in type.sizes if size is not None)


def may_be_zero(size: Size) -> bool:
    if isinstance(size, Operation) and size.name == "select" and size.args[0] == combine("eq", size.args[2], 0):
        return size.args[1] == 0
    low, high = _bounds_of(size)
    return low <= 0 <= high


def _bounds_of(size: Size) -> Interval[int]:
    return Bounds(usual=Interval(0, MAX_ELEMENTS)).of(size)


@cache
def checking_kernel(name: str) -> UserKernel:
    """`require_divisor` or `require_size`. Only a kernel can fail with a message and stay pure."""
    value, fits = Local(INDEX, "value"), loops.Buffer((), "bool", "fits")
    holds, message = (
        (value >= 0, "a size is negative") if name == "require_size" else (not_equal(value, 0), loops.BY_ZERO)
    )
    body = loops.Check(as_scalar(holds), message, (), 0), loops.Store(fits, (), as_scalar(True))
    return UserKernel((value, fits), body, (), pmap(), True, None)
