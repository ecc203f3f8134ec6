"""The functions of `math` on floats, which raise where NumPy's would warn."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from ....ir.expr import Expr
from ..calls import call
from ..kinds import BOOL, FLOAT, Number
from ..numbers import as_int, atom_of, is_integer, is_number
from ..operations import is_array, type_name
from ..scopes import apply, failure, require_that
from ..table import converts
from ..values import Value

_MAY_OVERFLOW = ("exp", "expm1", "exp2", "sinh", "cosh", "hypot", "pow")
_TOTAL = ("tanh", "atan", "asinh", "fabs", "atan2", "copysign", "cbrt", "degrees", "radians", "erf")
_PARTIAL = ("sqrt", "log2", "log10", "log1p", "sin", "cos", "tan", "asin", "acos", "acosh", "atanh", "fmod", "log")


def _real(value: Any) -> Expr:
    if not is_number(value) and not is_array(value):
        raise failure(TypeError, f"must be real number, not {type_name(value)}")
    return atom_of(call(float, value), "float64")


@converts()
def checked(name: str, /, *values: Any) -> Any:
    atoms, ufunc = list(map(_real, values)), getattr(np, name, None)
    result = call(ufunc, *[Value(FLOAT, (atom,)) for atom in atoms]).atom if ufunc else apply(name, *atoms)
    if name not in _TOTAL:
        _forbid([apply("isnan", result), *[apply("equal", x, x) for x in atoms]], ValueError, "math domain error")
        error = (OverflowError, "math range error") if name in _MAY_OVERFLOW else (ValueError, "math domain error")
        _forbid([apply("isinf", result), *[apply("isfinite", x) for x in atoms]], *error)
    return Value(FLOAT, (result,))


def _forbid(together: list[Expr], error: type[Exception], message: str) -> None:
    require_that(apply("logical_not", reduce(partial(apply, "logical_and"), together)), error, message)


def _tested(name: str, x: Any, /) -> Value:
    return Value(BOOL, (apply(name, _real(x)),))


def _rounded(name: str, x: Any, /) -> Any:
    return as_int(x if is_integer(x) else Value(FLOAT, (apply(name, _real(x)),)))


for _convert, _names in (
    (checked, {*_MAY_OVERFLOW, *_TOTAL, *_PARTIAL} - {"log", "pow", "hypot"}),  # the library has those
    (_tested, ("isnan", "isinf", "isfinite")),
    (_rounded, ("floor", "ceil", "trunc")),
):
    for _name in _names:
        converts(getattr(math, _name))(partial(_convert, _name))


@converts()
def bits_of(x: Any) -> Any:
    """Of a float, as an int64 of NumPy's."""
    return Value(Number(np.int64), (apply("reinterpret", atom_of(x, "float64"), dtype="int64"),))
