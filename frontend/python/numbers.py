"""Python's own numbers, and the unchecked arithmetic with which the reader works out sizes and positions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...ir.dtypes import INDEX, finite_range
from ...ir.expr import Expr
from .kinds import BOOL, FLOAT, INT, PYTHON_DTYPES, Number, is_number_class
from .scopes import NeedsConstantError, apply, failure, require_that, scalar, type_of
from .values import Parts, Value, class_of, kind_of, literal, tensor_in


def is_number(value: Any) -> bool:
    return is_number_class(class_of(value))


def is_python_number(value: Any) -> bool:
    return class_of(value) in PYTHON_DTYPES


def dtype_of(number: Any) -> str:
    return Number(class_of(number)).dtype


def cast(atom: Expr, dtype: str) -> Expr:
    return atom if type_of(atom).dtype == dtype else apply("cast", atom, dtype=dtype)


def atom_of(number: Any, dtype: str) -> Expr:
    """As a cast gives it, with no check."""
    if isinstance(number, Value):
        return cast(number.atom, dtype)
    if np.dtype(dtype).kind == "f" and abs(number) < 2**1023:
        return scalar(number, dtype)
    return cast(literal(number), dtype) if dtype_of(number) != dtype else literal(number)


def converted(number: Any, dtype: str) -> Expr:
    """As NumPy takes a number for an element. It checks Python's own, and casts others."""
    if np.dtype(dtype).kind in "iu" and is_python_number(number):
        if not isinstance(number, Value) and class_of(number) is int and dtype == "uint64" and 0 <= number < 2**64:
            return scalar(number, dtype)
        number, (low, high) = as_int(number), finite_range(dtype)
        is_inside = both(at_most(max(int(low), -(2**63)), number), at_most(number, min(int(high), 2**63 - 1)))
        require(dtype == INDEX or is_inside, OverflowError, f"Python integer {{}} out of bounds for {dtype}", number)
        return atom_of(number, dtype) if isinstance(number, Value) else scalar(number, dtype)
    return atom_of(number, dtype)


def require(condition: Any, error: type[BaseException], message: str, *values: Any) -> None:
    """Each `{}` in the message stands for an integer."""
    if condition is True:
        return
    require_that(atom_of(condition, "bool"), error, message, [atom_of(each, INDEX) for each in values])
    if condition is False:
        raise failure(error, message)


def _unchecked(name: str, fold: Callable[..., Any], a: Any, b: Any, neutral: Any = None) -> Any:
    if not isinstance(a, Value) and not isinstance(b, Value):
        return fold(a, b)
    if not isinstance(b, Value) and b == neutral:
        return a
    if not isinstance(a, Value) and a == neutral and fold in (operator.add, operator.mul):
        return b
    atom = apply(name, atom_of(a, INDEX), atom_of(b, INDEX))
    return Value(BOOL if atom.type is BOOL.types()[0] else INT, (atom,))


plus = partial(_unchecked, "add", operator.add, neutral=0)
minus = partial(_unchecked, "subtract", operator.sub, neutral=0)
times = partial(_unchecked, "multiply", operator.mul, neutral=1)
quotient = partial(_unchecked, "floor_divide", operator.floordiv, neutral=1)
least = partial(_unchecked, "minimum", min)
greatest = partial(_unchecked, "maximum", max)
less = partial(_unchecked, "less", operator.lt)
at_most = partial(_unchecked, "less_equal", operator.le)
equal = partial(_unchecked, "equal", operator.eq)


def both(a: Any, b: Any) -> Any:
    if isinstance(a, Value) and isinstance(b, Value):
        return Value(BOOL, (apply("logical_and", a.atom, b.atom),))
    return (a if b else False) if isinstance(a, Value) else (b if a else False)


def negation(a: Any) -> Any:
    return Value(BOOL, (apply("logical_not", a.atom),)) if isinstance(a, Value) else not a


def select(condition: Any, a: Any, b: Any) -> Any:
    if not isinstance(condition, Value):
        return a if condition else b
    return Value(INT, (apply("where", condition.atom, atom_of(a, INDEX), atom_of(b, INDEX)),))


def is_integer(value: Any) -> bool:
    kind = kind_of(value)
    is_array = class_of(value) is np.ndarray and kind.rank == 0 and np.dtype(kind.dtype).kind in "iu"
    return is_array or issubclass(class_of(value), int | np.integer)


def as_index(value: Any, message: str = "'{}' object cannot be interpreted as an integer") -> Any:
    """An int, of whatever may stand for one."""
    if not is_integer(value):
        raise failure(TypeError, message.format(class_of(value).__name__))
    if not isinstance(value, Value):
        return int(value)
    return Value(INT, (cast(value.atom if is_number(value) else tensor_in(value), INDEX),))


def constant_index(value: Any, role: str) -> int:
    if isinstance(value := as_index(value), Value):
        raise NeedsConstantError(role)
    return value


def as_int(number: Any) -> Any:
    """`int(number)`"""
    if not isinstance(number, Value):
        return evaluated(int, number)
    if np.dtype(dtype_of(number)).kind == "f":
        real = atom_of(number, "float64")
        require_that(apply("equal", real, real), ValueError, "cannot convert float NaN to integer")
        is_inside = apply("less", apply("abs", real), scalar(2.0**63, "float64"))
        require_that(is_inside, OverflowError, "cannot convert a float beyond 64 bits to integer")
    elif dtype_of(number) == "uint64":
        require(at_most(0, Value(INT, (atom_of(number, INDEX),))), OverflowError, "an int has left 64 bits")
    return Value(INT, (atom_of(number, INDEX),))


def as_float(number: Any) -> Any:
    return Value(FLOAT, (atom_of(number, "float64"),)) if isinstance(number, Value) else evaluated(float, number)


def evaluated(function: Callable[..., Any], *args: Any, **named: Any) -> Any:
    """Python runs it now. If it raises, so does the run that gets here."""
    try:
        with np.errstate(all="ignore"):
            return function(*args, **named)
    except Exception as error:
        kind = next(each for each in type(error).__mro__ if not each.__name__.startswith(("_", "UFunc")))
        raise failure(kind, str(error)) from None


_CHECKED = {np.add: "add", np.subtract: "subtract", np.multiply: "multiply"}
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_BY_ZERO = {  # of ints and of floats
    np.true_divide: ("division by zero", "float division by zero"),
    np.floor_divide: ("integer division or modulo by zero", "float floor division by zero"),
    np.remainder: ("integer modulo by zero", "float modulo"),
}
COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


def arithmetic(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """On two of Python's numbers. Powers and shifts are in the library."""
    is_float = float in (class_of(a), class_of(b))
    if ufunc in _BITWISE and is_float:
        return NotImplemented
    if ufunc in COMPARISONS and not is_float and (_is_wide(a) or _is_wide(b)):
        return bool(ufunc(*[(1 if each > 0 else -1) if _is_wide(each) else 0 for each in (a, b)]))
    if ufunc in COMPARISONS and is_float and (_may_round(a) or _may_round(b)):
        return _compared_exactly(ufunc, a, b)
    dtype = "float64" if is_float else "bool" if ufunc in _BITWISE and class_of(a) is class_of(b) is bool else INDEX
    x, y = atom_of(a, dtype), atom_of(b, dtype)
    if ufunc in _BY_ZERO:
        is_nonzero = Value(BOOL, (apply("not_equal", y, scalar(0, dtype)),)) if isinstance(b, Value) else b != 0
        require(is_nonzero, ZeroDivisionError, _BY_ZERO[ufunc][is_float])
    if ufunc is np.true_divide:
        return Value(FLOAT, (apply("divide", cast(x, "float64"), cast(y, "float64")),))
    if ufunc is np.floor_divide and not is_float:
        require(negation(both(equal(b, -1), equal(a, -(2**63)))), OverflowError, "an int has left 64 bits")
    if ufunc in _CHECKED and not is_float:
        return Value(INT, (apply("py.checked", x, y, operation=_CHECKED[ufunc]),))
    names = {np.floor_divide: "py.floor_divide" if is_float else "floor_divide", np.remainder: "floor_mod"}
    atom = apply(names.get(ufunc, ufunc.__name__), x, y)
    return Value({"bool": BOOL, INDEX: INT, "float64": FLOAT}[type_of(atom).dtype], (atom,))


def _is_wide(number: Any) -> bool:
    """Whether it is a constant beyond 64 bits, so that all ints of the run lie to one side of it."""
    return isinstance(number, int) and not -(2**63) <= number < 2**63


def _may_round(number: Any) -> bool:
    """Whether it is an int that a float may not hold."""
    return class_of(number) is int and (isinstance(number, Value) or 2**53 < abs(number) < 2**63)


def _compared_exactly(ufunc: np.ufunc, a: Any, b: Any) -> Value:
    """The int's high bits are taken from both sides. Floats hold both its parts, and a close difference is exact."""
    whole, real = (a, b) if class_of(a) is int else (b, a)
    low = apply("mod", whole := atom_of(whole, INDEX), scalar(2048, INDEX))
    rest = apply("subtract", atom_of(real, "float64"), cast(apply("subtract", whole, low), "float64"))
    sides = (cast(low, "float64"), rest) if class_of(a) is int else (rest, cast(low, "float64"))
    return Value(BOOL, (apply(ufunc.__name__, *sides),))


class Stretch(NamedTuple):
    """The positions that a slice or a range stands for."""

    start: Any
    length: Any
    step: Any


def length_between(start: Any, stop: Any, step: Any) -> Any:
    is_backwards = less(step, 0)
    distance, stride = (
        select(is_backwards, minus(start, stop), minus(stop, start)),
        select(is_backwards, minus(0, step), step),
    )
    if not isinstance(stride, Value) and stride == 1:
        return greatest(distance, 0)
    return select(less(0, distance), plus(quotient(minus(distance, 1), stride), 1), 0)


def stretch_of(bounds: Parts, length: Any) -> Stretch:
    """As `slice.indices` has it. No bound is a union."""
    message = "slice indices must be integers or None or have an __index__ method"
    start, stop, step = [None if each is None else as_index(each, message) for each in bounds.parts]
    step = 1 if step is None else step
    require(negation(equal(step, 0)), ValueError, "slice step cannot be zero")
    is_backwards = less(step, 0)
    low, high = select(is_backwards, -1, 0), minus(length, select(is_backwards, 1, 0))

    def within(bound: Any) -> Any:
        return select(less(bound, 0), greatest(plus(bound, length), low), least(bound, high))

    first = select(is_backwards, high, low) if start is None else within(start)
    if start is None and stop is None and not isinstance(step, Value) and abs(step) == 1:
        return Stretch(first, length, step)
    last = select(is_backwards, low, high) if stop is None else within(stop)
    return Stretch(first, length_between(first, last, step), step)


def position_in(index: Any, length: Any, message: str, *values: Any) -> Any:
    """A checked index, counted from the start."""
    position = select(less(index, 0), plus(index, length), index)
    require(both(at_most(0, position), less(position, length)), IndexError, message, *values)
    return position
