"""The primitives of the loop IR in Python. An integer or a bool is an `int`, and a float a NumPy number."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.dtypes import EMULATED_FLOATS, FLOATS, bits, highest, lowest
from ...ir.scalar import Primitive
from ...ir.symbolic import ARITHMETIC, COMPARISONS, FUNCTIONS

Function = Callable[..., Any]


def _truncated_quotient(left: int, right: int) -> int:
    return left // right if (left < 0) == (right < 0) else -(-left // right)


_ON_INTEGERS: dict[str, Function] = FUNCTIONS | {
    "neg": operator.neg,
    "div": _truncated_quotient,
    "rem": lambda left, right: left - right * _truncated_quotient(left, right),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
_ON_FLOATS: dict[str, Function] = ARITHMETIC | {
    "neg": operator.neg,
    "div": operator.truediv,
    "rem": np.fmod,
    "min": lambda left, right: left if left < right or left != left else right,
    "max": lambda left, right: left if left > right or left != left else right,
    "fmuladd": lambda left, right, term: left * right + term,
    "nextafter": np.nextafter,
}
_ON_DOUBLES: dict[str, Function] = {
    "erf": math.erf,
    "roundeven": np.rint,
    "pow": np.float_power,  # `np.power` takes a square root for 0.5, which differs at -inf
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}


def number(value: Any, dtype: str) -> Any:
    return np.dtype(dtype).type(value) if dtype in FLOATS else int(value)


def function_of(primitive: Primitive) -> Function:
    """What computes `primitive` from its arguments. An integer result is still to be wrapped."""
    name, dtype = primitive.name, primitive.args[0].dtype
    if name == "cast":
        return _conversion(dtype, primitive.dtype)
    if name == "bitcast":
        return lambda value: number(np.array(value, dtype).view(primitive.dtype)[()], primitive.dtype)
    if name in COMPARISONS:
        compare = FUNCTIONS[name]
        return (lambda left, right: bool(compare(left, right))) if dtype in FLOATS else compare
    if dtype not in FLOATS:
        return _ON_INTEGERS.get(name) or _on_bits(name, bits(dtype))
    if name in _ON_FLOATS:
        return _ON_FLOATS[name]
    function, rounded = _ON_DOUBLES.get(name) or getattr(np, name), np.dtype(dtype).type
    return lambda *args: rounded(function(*map(float, args)))


def _on_bits(name: str, width: int) -> Function:
    return {
        "shl": lambda value, count: value << count % width,
        "shr": lambda value, count: value >> count % width,
        "popcount": lambda value: (value % (1 << width)).bit_count(),
        "clz": lambda value: width - (value % (1 << width)).bit_length(),
    }[name]


def _conversion(source: str, target: str) -> Function:
    if target == "bool":
        return bool
    if target in FLOATS:
        exact, rounded = np.dtype(source).type, np.dtype(target).type
        between = np.float32 if target in EMULATED_FLOATS else exact
        return lambda value: rounded(between(exact(value)))  # from a Python integer, NumPy would round twice
    if source not in FLOATS:
        return int
    low, high = lowest(target), highest(target)
    return lambda value: int(min(max(float(value), low), high)) if value == value else 0
