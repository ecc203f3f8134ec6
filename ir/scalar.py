"""The expressions of the loop IR.

Python numbers stand for constants and take the dtype of what they meet, and the functions here compute on them
directly. So one formula serves a static dimension, which is an `int`, and a dynamic one, which is a `Scalar`.
A `Scalar` is code, and is kept as it is written; `scalar_sizes.py` reads it for reasoning.
`==` is identity: write `equal`. No primitive traps: integers wrap, and division by zero gives some integer.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from ..base.errors import InternalError
from ..base.immutable import immutable
from .dtypes import FLOATS, INDEX, INTEGERS, wrapped
from .symbolic import COMPARISONS, FUNCTIONS

_RIGHT_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}


def _infix(name: str, swapped: bool = False) -> Callable[[Scalar, Value], Any]:
    def method(self: Scalar, other: Value) -> Any:
        return _binary(name, other, self) if swapped else _binary(name, self, other)

    return method


class Scalar:
    """One number in a kernel. `/` truncates on integers; `//` and `%` round down and are for integers only."""

    __slots__ = ()
    __array_ufunc__ = None  # a NumPy number on the left defers to the methods here
    dtype: str

    __add__, __radd__ = _infix("add"), _infix("add", swapped=True)
    __sub__, __rsub__ = _infix("sub"), _infix("sub", swapped=True)
    __mul__, __rmul__ = _infix("mul"), _infix("mul", swapped=True)
    __truediv__, __rtruediv__ = _infix("div"), _infix("div", swapped=True)
    __floordiv__, __rfloordiv__ = _infix("floordiv"), _infix("floordiv", swapped=True)
    __mod__, __rmod__ = _infix("floormod"), _infix("floormod", swapped=True)
    __and__, __rand__ = _infix("and"), _infix("and", swapped=True)
    __or__, __ror__ = _infix("or"), _infix("or", swapped=True)
    __xor__, __rxor__ = _infix("xor"), _infix("xor", swapped=True)
    __lshift__, __rshift__ = _infix("shl"), _infix("shr")  # the count is taken modulo the width
    __lt__, __gt__ = _infix("lt"), _infix("lt", swapped=True)
    __le__, __ge__ = _infix("le"), _infix("le", swapped=True)

    def __neg__(self) -> Scalar:
        return primitive("neg", self)

    def __bool__(self) -> bool:
        raise InternalError("a kernel's value is not known while the kernel is built: use `select` or `when`")


Value: TypeAlias = Scalar | int | float
Dim: TypeAlias = Scalar | int
Condition: TypeAlias = Scalar | bool
Index: TypeAlias = tuple[Dim, ...]


@immutable
class Const(Scalar):
    value: int | float
    dtype: str


@immutable
class Local(Scalar):
    """A value that is set once: a parameter, a dimension, a loop counter or the result of `let`."""

    dtype: str = INDEX
    name: str = ""  # a hint


@immutable
class Primitive(Scalar):
    """An operation that `kernels/primitives.py` knows by name."""

    name: str
    args: tuple[Scalar, ...]
    dtype: str


@immutable
class Choice(Scalar):
    """Evaluates only the side that is chosen, so a side may load from an index that is otherwise out of bounds."""

    condition: Scalar
    then: Scalar
    otherwise: Scalar
    dtype: str


def const(value: Any, dtype: str) -> Const:
    if dtype not in FLOATS:
        return Const(int(bool(value)) if dtype == "bool" else wrapped(int(value), dtype), dtype)
    with np.errstate(all="ignore"):
        return Const(float(np.array(value, dtype)), dtype)


def as_scalar(value: Value, dtype: str | None = None) -> Scalar:
    """`value` as an expression, which must be of `dtype` if that is given."""
    if not isinstance(value, Scalar):
        natural = "bool" if isinstance(value, bool) else "float64" if isinstance(value, float) else INDEX
        return const(value, dtype or natural)
    if dtype not in (None, value.dtype):
        raise InternalError(f"a {value.dtype} stands where a {dtype} is needed")
    return value


def _alike(*values: Value) -> tuple[Scalar, ...]:
    typed = next((value for value in values if isinstance(value, Scalar)), None)
    dtype = as_scalar(values[0]).dtype if typed is None else typed.dtype
    return tuple(as_scalar(value, dtype) for value in values)


def primitive(name: str, *args: Value, dtype: str | None = None) -> Scalar:
    """Apply a primitive to arguments of one dtype, which the result has unless `dtype` says otherwise."""
    scalars = _alike(*args)
    return Primitive(name, scalars, dtype or scalars[0].dtype)


def _binary(name: str, left: Value, right: Value) -> Any:
    if name in COMPARISONS:
        return _compare(name, left, right)
    if isinstance(left, int) and name in ("add", "mul", "and", "or"):
        left, right = right, left
    if isinstance(left, Scalar) and isinstance(right, int):
        if left.dtype == "bool" and name in ("and", "or"):
            return left if bool(right) == (name == "and") else bool(right)
        if left.dtype in INTEGERS and _RIGHT_IDENTITIES.get(name) == right:
            return left
    return primitive(name, left, right)


def _compare(name: str, left: Value, right: Value) -> Condition:
    if not isinstance(left, Scalar) and not isinstance(right, Scalar):
        return bool(FUNCTIONS[name](left, right))
    left, right = _alike(left, right)
    if isinstance(left, Const) and isinstance(right, Const):
        return FUNCTIONS[name](left.value, right.value)
    if left is right and left.dtype not in FLOATS:
        return name in ("le", "eq")
    return primitive(name, left, right, dtype="bool")


def equal(left: Value, right: Value) -> Condition:
    return _compare("eq", left, right)


def not_equal(left: Value, right: Value) -> Condition:
    return _compare("ne", left, right)


def negate(condition: Condition) -> Condition:
    return condition ^ True


def all_of(conditions: Iterable[Condition]) -> Condition:
    return reduce(operator.and_, conditions, True)


def any_of(conditions: Iterable[Condition]) -> Condition:
    return reduce(operator.or_, conditions, False)


def select(condition: Condition, then: Value, otherwise: Value) -> Any:
    """Choose without a branch: both sides are evaluated."""
    if not isinstance(condition, Scalar):
        return then if condition else otherwise
    then, otherwise = _alike(then, otherwise)
    return Primitive("select", (as_scalar(condition, "bool"), then, otherwise), then.dtype)


def choose(condition: Condition, then: Value, otherwise: Value) -> Any:
    """Choose with a branch: only one side is evaluated."""
    if not isinstance(condition, Scalar):
        return then if condition else otherwise
    then, otherwise = _alike(then, otherwise)
    return Choice(as_scalar(condition, "bool"), then, otherwise, then.dtype)


def minimum(left: Value, right: Value) -> Any:
    """The smaller value, or NaN if there is one."""
    return primitive("min", left, right) if isinstance(left, Scalar) or isinstance(right, Scalar) else min(left, right)


def maximum(left: Value, right: Value) -> Any:
    """The larger value, or NaN if there is one."""
    return primitive("max", left, right) if isinstance(left, Scalar) or isinstance(right, Scalar) else max(left, right)


def clamp(value: Value, low: Value, high: Value) -> Any:
    return minimum(maximum(value, low), high)


def accumulate(total: Scalar, term: Value, factor: Value | None = None) -> Scalar:
    """`total + term * factor`, with leave to reorder the sum, which lets a reduction be vectorised."""
    return primitive("accumulate", total, term if factor is None else primitive("factor", term, factor))


def cast(value: Value, dtype: str) -> Scalar:
    """Integers wrap; floats truncate to integers, saturate at the ends and take NaN to 0; bool is `!= 0`."""
    value = as_scalar(value)
    if value.dtype == dtype:
        return value
    if isinstance(value, Const) and (dtype == "bool" or (value.dtype not in FLOATS and dtype not in FLOATS)):
        return const(value.value, dtype)
    return primitive("cast", value, dtype=dtype)


def as_dim(value: Value) -> Dim:
    """An element of a tensor as a size or an index: an `int` if it is known."""
    if isinstance(value, Const) and np.isfinite(value.value):
        return wrapped(int(value.value), INDEX)
    return cast(value, INDEX) if isinstance(value, Scalar) else int(value)


def product(dims: Iterable[Dim]) -> Dim:
    return reduce(operator.mul, dims, 1)
