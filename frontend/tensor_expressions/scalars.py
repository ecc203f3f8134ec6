"""The scalars of tensor expressions: those of the loop IR, with a few more kinds that lowering replaces.

An operand is a scalar, a symbolic size or a number. A number that has a `dtype` keeps it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from ...base.errors import Span
from ...base.immutable import immutable
from ...ir.dtypes import DTYPES, INDEX
from ...ir.scalar import Const, Local, Primitive, Scalar, const
from ...ir.scalar_sizes import SizeReader
from ...ir.symbolic import Size, Symbolic, combine, is_condition
from ..relax import kernel_operations as operations
from ..relax.kernel_operations import DIVISIONS, FUNCTIONS, OperandError

COUNTING_DTYPES = ("int32", INDEX)
current_place: ContextVar[Span | None] = ContextVar("the line that makes a tensor expression", default=None)


@immutable
class Count(Scalar):
    """A symbolic size, or the counter of an axis. It is held in 64 bits, whatever dtype its user sees."""

    value: Symbolic | Local
    dtype: str


@immutable
class Placed(Scalar):
    """`value`, whose division is blamed on `span`."""

    value: Scalar
    span: Span | None
    dtype: str


def typed(value: Any) -> Any:
    """A scalar, or else one of Python's own numbers. What is neither stays as it is."""
    if isinstance(value, Symbolic):
        return Count(value, "bool" if is_condition(value) else INDEX)
    if isinstance(value, int | float) and hasattr(value, "dtype"):
        return const(value, operations.checked_dtype(str(getattr(value, "dtype", ""))))
    return value


def as_scalar(value: Any) -> Scalar:
    return operations.scalar(typed(value))


def known_size(value: Any) -> Size | None:
    match value := typed(value):
        case int():
            return int(value)
        case Const(number, dtype) if dtype not in operations.FLOATS:
            return int(number)
        case Count(Symbolic() as size):
            return size
    return None


def _division(name: str, left: Any, right: Any) -> Scalar:
    quotient = DIVISIONS[name](0, left, right)
    return Placed(quotient, current_place.get(), quotient.dtype)


# For each function of `te` and `tir`: its parameters, and what builds it.
SCALAR_FUNCTIONS: dict[str, tuple[tuple[str, ...], Callable[..., Any]]] = {
    **{name: row for name, row in FUNCTIONS.items() if name not in (*DTYPES, "IntImm", "FloatImm", "meta_var")},
    **{name: (("a", "b"), partial(_division, name)) for name in DIVISIONS},
}
_PYTHONS_OPERATORS = {"truediv": operations.true_division, "neg": operations.negative}
_CONNECTIVES = {"And": "both", "Or": "either"}


def applied(name: str, *args: Any) -> Scalar:
    """A function of the table, `truediv` or `neg`. Of sizes it gives a size if it can, so that shapes may use it."""
    operands = [typed(arg) for arg in args]
    result = (_PYTHONS_OPERATORS.get(name) or SCALAR_FUNCTIONS[name][1])(*operands)
    sizes = [known_size(each) for each in operands if not isinstance(each, str)]
    if any(size is None for size in sizes) or result.dtype not in _Sizes.dtypes:
        return result
    joins_conditions = name in _CONNECTIVES and all(as_scalar(each).dtype == "bool" for each in operands)
    size = combine(_CONNECTIVES[name], *sizes) if joins_conditions else _Sizes().size(result)  # type: ignore[arg-type]
    if isinstance(size, int):
        return const(size, result.dtype)
    return result if size is None or is_condition(size) != (result.dtype == "bool") else Count(size, result.dtype)


class _Sizes(SizeReader):
    dtypes = (*COUNTING_DTYPES, "bool")

    def _read(self, scalar: Scalar) -> Size | None:
        match scalar:
            case Count(Symbolic() as size):
                return size
            case Placed(value) | Primitive("cast", (value,), "int32"):
                return self.size(value)
        return super()._read(scalar)


def as_extent(value: Any, role: str) -> tuple[Size, str]:
    """A size, and the dtype of an index that runs up to it."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if (size := known_size(value)) is None or is_condition(size):
        raise OperandError(f"{role} must be an integer, or an expression over symbolic sizes")
    return size, INDEX if operations.bits(as_scalar(value).dtype) > 32 else "int32"
