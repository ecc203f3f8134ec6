"""TVM's operations on a kernel's scalars, with its rules for mixing dtypes and Python's numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...ir.dtypes import (
    DTYPES,
    FLOATS,
    INTEGERS,
    NARROW_FLOATS,
    SIGNED,
    UNSIGNED,
    advice_on,
    bits,
    finite_range,
    highest,
    is_available,
    lowest,
)
from ...ir.limits import MAX_NESTING
from ...ir.loops import Divisor, parts
from ...ir.scalar import Choice, Const, Primitive, Scalar, cast, const, primitive

TRUE, FALSE = Const(1, "bool"), Const(0, "bool")
MAX_PARTS = 50_000  # of one expression when written out; `T.abs` and others use an operand twice

# Functions of floats, by their names in TVM, with the primitives that they are.
ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "nearbyint": "roundeven"}
_TRIGONOMETRY = [f"{arc}{name}{h}" for name in ("sin", "cos", "tan") for arc in ("", "a") for h in ("", "h")]
UNARY_FUNCTIONS = ("exp", "exp2", "log", "log2", "log10", "log1p", "sqrt", "erf", *_TRIGONOMETRY)
BINARY_FUNCTIONS = ("pow", "atan2", "hypot", "copysign", "nextafter")


class OperandError(Exception):
    """The reader adds the place."""

    def __init__(self, message: str, help: str | None = None) -> None:
        super().__init__(message)
        self.message, self.help = message, help


class Measures:
    def __init__(self) -> None:
        self._known: dict[Scalar, tuple[int, int]] = {}  # parts when written out, and depth

    def is_too_large(self, value: Scalar) -> bool:
        size, depth = self._measure(value)
        return size > MAX_PARTS or depth > MAX_NESTING

    def _measure(self, value: Scalar) -> tuple[int, int]:
        if value not in self._known:
            sizes, depths = zip((0, 0), *[self._measure(part) for part in parts(value)], strict=True)
            self._known[value] = 1 + sum(sizes), 1 + max(depths)
        return self._known[value]


def is_number(value: Any) -> bool:
    """Whether it is one of Python's own, which has no dtype yet."""
    return isinstance(value, int | float)


def fits(value: int | float, dtype: str) -> bool:
    return lowest(dtype) <= value <= highest(dtype)


def checked_dtype(name: Any) -> str:
    if not isinstance(name, str):
        raise OperandError('a dtype is needed here, such as "float32"')
    if not is_available(name):
        what = "vector lanes are" if name.rpartition("x")[0] in DTYPES else "this dtype is"
        raise OperandError(f"`{name}`: {what} not supported", advice_on(name))
    return name


def scalar(value: Any) -> Scalar:
    if isinstance(value, Scalar):
        return value
    if not is_number(value):
        raise OperandError("a number is needed here")
    if isinstance(value, bool | float):
        return const(value, "bool" if isinstance(value, bool) else "float32")
    for dtype in ("int32", "int64", "uint64"):
        if fits(value, dtype):
            return Const(value, dtype)
    raise OperandError("this integer does not fit in 64 bits")


def converted(value: Any, dtype: str) -> Scalar:
    """A Python float keeps all the digits that `dtype` can hold."""
    typed = scalar(value)
    if not isinstance(typed, Const):
        return cast(typed, dtype)
    number = value if isinstance(value, float) else typed.value
    if isinstance(number, float) and dtype in INTEGERS:
        number = 0 if math.isnan(number) else min(max(number, lowest(dtype)), highest(dtype))
    return const(number, dtype)


def literal(dtype: str, value: Any) -> Scalar:
    """`T.float32(value)` and the like."""
    if dtype in FLOATS and value in ("inf", "-inf", "nan"):
        value = float(value)
    if isinstance(value, int) and dtype in INTEGERS and not fits(value, dtype):
        raise OperandError(f"this integer does not fit in {dtype}")
    return converted(value, dtype)


def common_dtype(*values: Any) -> str:
    """A float wins over an integer, then the wider dtype, then the unsigned one."""
    return max((scalar(value).dtype for value in values), key=lambda d: (d in FLOATS, bits(d), d in UNSIGNED))


def alike(*values: Any) -> list[Scalar]:
    dtype = common_dtype(*values)
    return [converted(value, dtype) for value in values]


def integer(value: Any, role: str) -> Scalar:
    if (typed := scalar(value)).dtype not in INTEGERS:
        raise OperandError(f"{role} must be an integer, but this is {typed.dtype}")
    return typed


def condition(value: Any) -> Scalar:
    if (typed := scalar(value)).dtype in FLOATS:
        raise OperandError(f"a condition must be a bool, but this is {typed.dtype}")
    return converted(typed, "bool")


def arithmetic(name: str, left: Any, right: Any) -> Scalar:
    left, right = alike(left, right)
    if left.dtype != "bool":
        return primitive(name, left, right)
    if name in ("add", "sub"):
        raise OperandError("bools cannot be added or subtracted", "cast them to an integer dtype first")
    return primitive("or" if name == "max" else "and", left, right)


def negative(value: Any) -> Scalar:
    value = scalar(value)
    return primitive("neg", value) if value.dtype in FLOATS else arithmetic("sub", const(0, value.dtype), value)


def division(name: str, origin: int, left: Any, right: Any) -> Scalar:
    left, right = alike(left, right)
    if left.dtype in FLOATS and name in ("div", "rem"):
        return primitive(name, left, right)
    integer(left, "an operand of this division")
    is_safe = isinstance(right, Const) and right.value != 0
    return primitive(name, left, right if is_safe else Divisor(right, right.dtype, origin))


def true_division(left: Any, right: Any) -> Scalar:
    if common_dtype(left, right) not in FLOATS:
        raise OperandError("`/` on integers is ambiguous", "write `//` to round down, or `T.truncdiv` to truncate")
    return primitive("div", *alike(left, right))


def _ceildiv(origin: int, left: Any, right: Any) -> Scalar:
    left, right = alike(left, right)
    return division("floordiv", origin, arithmetic("sub", arithmetic("add", left, right), const(1, left.dtype)), right)


def _adapted(value: Any, other: Any) -> Any:
    """In a comparison or a bit operation, a Python number takes the other operand's dtype if it can."""
    if not is_number(value) or not isinstance(other, Scalar):
        return value
    can = other.dtype in FLOATS or (isinstance(value, int) and fits(value, other.dtype))
    return converted(value, other.dtype) if can else value


def comparison(name: str, left: Any, right: Any) -> Scalar:
    if name in ("gt", "ge"):
        return comparison("l" + name[1], right, left)
    operands = alike(_adapted(left, right), _adapted(right, left))
    if operands[0].dtype == "bool" and name in ("lt", "le"):
        operands = [converted(operand, "int32") for operand in operands]
    return primitive(name, *operands, dtype="bool")


def bitwise(name: str, left: Any, right: Any) -> Scalar:
    left, right = alike(_adapted(left, right), _adapted(right, left))
    if left.dtype != "bool" or name in ("shl", "shr"):
        integer(left, "an operand of a bit operation")
    return primitive(name, left, right)


def inverted(value: Any) -> Scalar:
    return bitwise("xor", value, const(-1, scalar(value).dtype))


def negation(value: Any) -> Scalar:
    return inverted(condition(value))


def choice(test: Any, then: Any, otherwise: Any) -> Scalar:
    then, otherwise = alike(then, otherwise)
    return Choice(condition(test), then, otherwise, then.dtype)


def both(left: Any, right: Any) -> Scalar:
    return choice(left, condition(right), FALSE)


def either(left: Any, right: Any) -> Scalar:
    return choice(left, TRUE, condition(right))


def _floats(*values: Any) -> list[Scalar]:
    dtype = common_dtype(*values)
    return [converted(value, dtype if dtype in FLOATS else "float32") for value in values]


def float_function(name: str, *values: Any) -> Scalar:
    """The C library has no narrow floats, so those go by way of float32."""
    args = _floats(*values)
    if (dtype := args[0].dtype) not in NARROW_FLOATS:
        return primitive(name, *args)
    if name == "nextafter":
        raise OperandError(f"`T.nextafter` is not supported on {dtype}")
    return cast(primitive(name, *[converted(arg, "float32") for arg in args]), dtype)


def _rounded(name: str, value: Any) -> Scalar:
    value = scalar(value)
    return primitive(name, value) if value.dtype in FLOATS else value


def rounded_away(value: Any) -> Scalar:
    """Halves go away from zero. With a whole half added, the float just below one would round up too."""
    value = scalar(value)
    if value.dtype not in FLOATS:
        return value
    almost_half = const(np.nextafter(*np.array([0.5, 0], value.dtype)), value.dtype)
    return primitive("trunc", value + float_function("copysign", almost_half, value))


def _absolute(value: Any) -> Scalar:
    value = scalar(value)
    if value.dtype in SIGNED:
        return arithmetic("max", value, negative(value))
    return primitive("fabs", value) if value.dtype in FLOATS else value


def _reciprocal(value: Scalar) -> Scalar:
    return true_division(1, value)


def _sigmoid(value: Any) -> Scalar:
    return _reciprocal(arithmetic("add", 1, float_function("exp", negative(*_floats(value)))))


def _logaddexp(left: Any, right: Any) -> Scalar:
    return float_function("log", arithmetic("add", float_function("exp", left), float_function("exp", right)))


def _reinterpret(dtype: Any, value: Any) -> Scalar:
    dtype, value = checked_dtype(dtype), scalar(value)
    if bits(dtype) != bits(value.dtype):
        raise OperandError(f"{value.dtype} cannot be reinterpreted as {dtype}, whose width is different")
    return (
        converted(value, dtype)
        if (dtype in FLOATS) == (value.dtype in FLOATS)
        else Primitive("bitcast", (value,), dtype)
    )


def _extreme(end: str, dtype: Any) -> Scalar:
    """For floats it is finite."""
    if checked_dtype(dtype) == "bool":
        return const(end == "max", dtype)
    return const(finite_range(dtype)[end == "max"], dtype)


def _infinity(dtype: Any) -> Scalar:
    if checked_dtype(dtype) not in FLOATS:
        raise OperandError(f"{dtype} has no infinity")
    return const(math.inf, dtype)


def _bit_count(name: str, value: Any) -> Scalar:
    return primitive(name, integer(value, "the operand"))


_Entry = tuple[tuple[str, ...], Callable[..., Any]]
_ONE, _TWO = ("x",), ("a", "b")
_BIT_OPERATIONS = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor"}
_BIT_OPERATIONS |= {"shift_left": "shl", "shift_right": "shr"}

# For each name after `T.`: its parameters, and what builds it.
FUNCTIONS: dict[str, _Entry] = {
    **{dtype: (("expr",), partial(literal, dtype)) for dtype in DTYPES},
    **{name: (_ONE, partial(float_function, name)) for name in UNARY_FUNCTIONS},
    **{name: (("x", "y"), partial(float_function, name)) for name in BINARY_FUNCTIONS},
    **{name: (_ONE, partial(_rounded, rounding)) for name, rounding in ROUNDINGS.items()},
    **{name: (_TWO, partial(arithmetic, name.lower())) for name in ("Add", "Sub", "Mul", "Min", "Max", "min", "max")},
    **{name: (_TWO, partial(comparison, name.lower())) for name in ("EQ", "NE", "LT", "LE", "GT", "GE")},
    **{name: (("x", "y"), partial(bitwise, operation)) for name, operation in _BIT_OPERATIONS.items()},
    "bitwise_not": (_ONE, inverted),
    "popcount": (_ONE, partial(_bit_count, "popcount")),
    "clz": (_ONE, lambda x: cast(_bit_count("clz", x), "int32")),
    "And": (_TWO, both),
    "Or": (_TWO, either),
    "Not": (("a",), negation),
    "if_then_else": (("cond", "t", "f"), choice),
    "Select": (("condition", "true_value", "false_value"), choice),
    "likely": (("cond",), condition),
    "meta_var": (("value",), lambda value: value),
    "Cast": (("dtype", "value"), lambda dtype, value: converted(value, checked_dtype(dtype))),
    "cast": (("value", "dtype"), lambda value, dtype: converted(value, checked_dtype(dtype))),
    "IntImm": (("dtype", "value"), lambda dtype, value: literal(checked_dtype(dtype), value)),
    "FloatImm": (("dtype", "value"), lambda dtype, value: literal(checked_dtype(dtype), value)),
    "reinterpret": (("dtype", "value"), _reinterpret),
    "min_value": (("dtype",), partial(_extreme, "min")),
    "max_value": (("dtype",), partial(_extreme, "max")),
    "infinity": (("dtype",), _infinity),
    "abs": (_ONE, _absolute),
    "fabs": (_ONE, _absolute),
    "round": (_ONE, rounded_away),
    "power": (("x", "y"), partial(float_function, "pow")),
    "exp10": (_ONE, lambda x: float_function("pow", 10, x)),
    "ldexp": (("x1", "x2"), lambda x, n: arithmetic("mul", x, float_function("exp2", _floats(x, n)[1]))),
    "rsqrt": (_ONE, lambda x: _reciprocal(float_function("sqrt", x))),
    "sigmoid": (_ONE, _sigmoid),
    "logaddexp": (_TWO, _logaddexp),
    "fma": (("x", "y", "z"), lambda x, y, z: arithmetic("add", arithmetic("mul", x, y), z)),
    "fmod": (("x", "y"), lambda x, y: primitive("rem", *_floats(x, y))),
    "isnan": (_ONE, lambda x: comparison("ne", x, x)),
    "isinf": (_ONE, lambda x: comparison("eq", _absolute(*_floats(x)), math.inf)),
    "isfinite": (_ONE, lambda x: comparison("lt", _absolute(*_floats(x)), math.inf)),
}

# These may fail, so they take an origin before their two operands.
DIVISIONS: dict[str, Callable[[int, Any, Any], Scalar]] = {
    **dict.fromkeys(("Div", "div", "truncdiv"), partial(division, "div")),
    **dict.fromkeys(("Mod", "truncmod"), partial(division, "rem")),
    **dict.fromkeys(("FloorDiv", "floordiv", "indexdiv"), partial(division, "floordiv")),
    **dict.fromkeys(("FloorMod", "floormod", "indexmod"), partial(division, "floormod")),
    "ceildiv": _ceildiv,
}
