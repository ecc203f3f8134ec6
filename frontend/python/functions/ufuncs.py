"""NumPy's elementwise functions, with its own rules for their dtypes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....ir.dtypes import FLOATS, INDEX, NAMES, SIGNED, TABLE
from ....ir.expr import Constant, Expr
from ..calls import call
from ..numbers import COMPARISONS, atom_of, cast, evaluated, is_number
from ..operations import is_array
from ..scopes import apply, failure, refusal, require_that, scalar, type_of
from ..table import converts
from ..values import each
from .arrays import (
    ArrayLike,
    as_operand,
    as_operands,
    common_dtype,
    dtype_in,
    named_dtype,
    new_array,
    numpy_function,
    rank_of,
    result_of,
    tensor_of,
    weak_dtype,
    write,
)


def _like(value: float, x: Expr) -> Expr:
    return scalar(value, type_of(x).dtype)


def _is_float(x: Expr) -> bool:
    return type_of(x).dtype in FLOATS


def _dividing(name: str, of_floats: str, a: Expr, b: Expr) -> Expr:
    """An integer that is divided by zero gives zero."""
    if _is_float(a) or (isinstance(b, Constant) and b.value.all()):
        return apply(of_floats if _is_float(a) else name, a, b)
    is_zero = apply("equal", b, _like(0, b))
    return apply("where", is_zero, _like(0, a), apply(name, a, apply("where", is_zero, _like(1, b), b)))


def _power(base: Expr, exponent: Expr) -> Expr:
    known = exponent.value.item() if isinstance(exponent, Constant) and not exponent.value.ndim else None
    if known in (2, 3):
        square = apply("multiply", base, base)
        return square if known == 2 else apply("multiply", square, base)
    if type_of(base).dtype in SIGNED and (known is None or known < 0):
        is_allowed = apply("all", apply("greater_equal", exponent, _like(0, exponent)))
        require_that(is_allowed, ValueError, "Integers to negative integer powers are not allowed.")
    return apply("sqrt", base) if known == 0.5 and type_of(base).shape else apply("power", base, exponent)


def _is_negative(x: Expr) -> Expr:
    signed = f"int{TABLE[type_of(x).dtype].bits}"
    return apply("less", apply("reinterpret", x, dtype=signed), scalar(0, signed))


def _with_sign(a: Expr, b: Expr) -> Expr:
    return apply("where", _is_negative(b), apply("negative", size := apply("abs", a)), size)


def _hypotenuse(a: Expr, b: Expr) -> Expr:
    """Scaled, so that no square overflows."""
    a, b = apply("abs", a), apply("abs", b)
    large, small = apply("maximum", a, b), apply("minimum", a, b)
    ratio = apply("where", apply("equal", large, small), _like(1, a), apply("divide", small, large))
    length = apply("multiply", large, apply("sqrt", apply("add", _like(1, a), apply("multiply", ratio, ratio))))
    return apply("where", apply("logical_or", apply("isinf", a), apply("isinf", b)), _like(np.inf, a), length)


def _ignoring_nan(name: str, a: Expr, b: Expr) -> Expr:
    return apply("where", apply("not_equal", a, a), b, apply("where", apply("not_equal", b, b), a, apply(name, a, b)))


def _logical(name: str, *operands: Expr) -> Expr:
    return apply(name, *[cast(x, "bool") for x in operands])


def _product(a: Expr, b: Expr) -> Expr:
    """The operator takes no bools, so their matches are counted."""
    return apply("relax.matmul", *[cast(x, "float32") if type_of(x).dtype == "bool" else x for x in (a, b)])


def _step(x: Expr, at_zero: Expr) -> Expr:
    beside = apply("maximum", apply("sign", x), _like(0, x))
    return apply("where", apply("equal", x, _like(0, x)), at_zero, beside)


def _compared_exactly(ufunc: np.ufunc, a: Expr, b: Expr) -> Expr:
    """An int64 and a uint64, in either order."""
    signed, of_negative = (a, ufunc(-1, 0)) if type_of(a).dtype == INDEX else (b, ufunc(0, -1))
    unsigned = apply(ufunc.__name__, cast(a, "uint64"), cast(b, "uint64"))
    return apply("where", _is_negative(signed), scalar(of_negative, "bool"), unsigned)


def _of_floats(name: str, x: Expr) -> Expr:
    return apply(name, x if _is_float(x) else cast(x, "float32"))


_SAME_NAMES = (
    *("add", "subtract", "multiply", "divide", "negative", "maximum", "minimum", "sign", "floor", "ceil", "trunc"),
    *("exp", "log", "log2", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "left_shift", "right_shift"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", *[ufunc.__name__ for ufunc in COMPARISONS]),
)
_OTHER_NAMES = {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")} | {
    "absolute": "abs",
    "fabs": "abs",
    "positive": "copy",
    "invert": "bitwise_not",
    "rint": "relax.round",
    "square": "relax.square",
    "arctan2": "relax.atan2",
    "logaddexp": "relax.log_add_exp",
    "log1p": "relax.onnx.log1p",
    "expm1": "relax.onnx.expm1",
    "float_power": "power",
}
# Each takes its operands in the dtypes that NumPy has chosen.
_FORMULAS: dict[str, Callable[..., Expr]] = {
    **{name: partial(apply, name) for name in _SAME_NAMES},
    **{name: partial(apply, ours) for name, ours in _OTHER_NAMES.items()},
    **{name: partial(_logical, name) for name in ("logical_and", "logical_or", "logical_xor", "logical_not")},
    **{name: partial(_of_floats, name) for name in ("isnan", "isinf", "isfinite")},
    "floor_divide": partial(_dividing, "floor_divide", "py.floor_divide"),
    "remainder": partial(_dividing, "floor_mod", "floor_mod"),
    "fmod": partial(_dividing, "mod", "mod"),
    "reciprocal": lambda x: _dividing("divide", "divide", _like(1, x), x),
    "power": _power,
    "matmul": _product,
    "heaviside": _step,
    "exp2": lambda x: apply("power", _like(2, x), x),
    "cbrt": lambda x: _with_sign(apply("power", apply("abs", x), _like(1 / 3, x)), x),
    "signbit": _is_negative,
    "copysign": _with_sign,
    "hypot": _hypotenuse,
    "fmax": partial(_ignoring_nan, "maximum"),
    "fmin": partial(_ignoring_nan, "minimum"),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: apply("multiply", x, _like(np.pi / 180, x))),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: apply("multiply", x, _like(180 / np.pi, x))),
}


@converts(np.ufunc, takes_unions=True)
def _ufunc(ufunc: np.ufunc, /, *operands: Any, out: Any = None, where: Any = True, dtype: Any = None) -> Any:
    if ufunc.__name__ not in _FORMULAS or getattr(np, ufunc.__name__) is not ufunc:
        raise refusal(f"the ufunc `{ufunc.__name__}` is not supported in compiled code", "write it with others")
    if len(operands) not in (ufunc.nin, ufunc.nin + 1):
        raise failure(TypeError, f"{ufunc.__name__}() takes {ufunc.nin} operands, but is given {len(operands)}")
    out = operands[-1] if len(operands) > ufunc.nin else out
    if where is not True and out is None:
        raise refusal("`where` needs `out`, whose other elements stay", "pass `out`, or use `np.where`")
    out = out[0] if type(out) is tuple and len(out) == 1 else out
    return each(partial(_applied, ufunc, dtype), out, *as_operands([where, *operands[: ufunc.nin]]))


def _applied(ufunc: np.ufunc, dtype: Any, out: Any, where: Any, *operands: Any) -> Any:
    if out is not None and not is_array(out):
        raise failure(TypeError, "return arrays must be of ArrayType")
    dtypes = _loop_dtypes(ufunc, operands, dtype, out)
    formula = _FORMULAS[ufunc.__name__] if len(set(dtypes[:-1])) == 1 else partial(_compared_exactly, ufunc)
    result = cast(formula(*map(tensor_of, operands, dtypes)), dtypes[-1])
    if out is None:
        return result_of(result)
    if len(type_of(result).shape) > rank_of(out):
        raise failure(ValueError, "non-broadcastable output operand")
    result = cast(result, dtype_in(out))
    write(out, result if where is True else apply("where", tensor_of(where, "bool"), result, tensor_of(out)))
    return out


def _loop_dtypes(ufunc: np.ufunc, operands: tuple[Any, ...], dtype: Any, out: Any) -> list[str]:
    """Those of the operands and of the result. NumPy compares any int exactly with an integer of its own."""
    given = list(map(weak_dtype, operands))
    if ufunc in COMPARISONS and any(each is int for each in given) and all(np.dtype(x).kind in "biu" for x in given):
        given = [np.dtype("uint64" if _needs_uint64(each) else INDEX) for each in operands]
    elif all(isinstance(each, type) for each in given):
        given = list(map(np.dtype, given))
    wanted = {} if dtype is None else {"signature": (*[None] * ufunc.nin, np.dtype(named_dtype(dtype, "")))}
    found = evaluated(ufunc.resolve_dtypes, (*given, None if out is None else np.dtype(dtype_in(out))), **wanted)
    if len(set(found[:-1])) > 1 and ufunc not in COMPARISONS:
        raise refusal(f"`{ufunc.__name__}` of {found[0]} and {found[1]} is not supported", "give them one dtype")
    return [NAMES[each] for each in found]


def _needs_uint64(operand: Any) -> bool:
    return dtype_in(operand) == "uint64" or (isinstance(operand, int) and operand >= 2**63)


@converts(np.generic)
def _scalar(python_class: type, value: Any = 0, /) -> Any:
    dtype = named_dtype(python_class, "")
    return each(lambda one: result_of(tensor_of(one, dtype)), as_operand(value))


@numpy_function(np.where)
def _where(condition: ArrayLike, x: ArrayLike = None, y: ArrayLike = None, /) -> Any:
    if x is None and y is None:
        return call(np.nonzero, condition)
    if x is None or y is None:
        raise failure(ValueError, "either both or neither of x and y should be given")
    dtype = common_dtype(x, y)
    sides = [atom_of(side, dtype) if is_number(side) else tensor_of(side, dtype) for side in (x, y)]
    return new_array(apply("where", tensor_of(condition, "bool"), *sides))


@numpy_function((np.ufunc, "outer"))
def _outer(ufunc: np.ufunc, a: ArrayLike, b: ArrayLike, /) -> Any:
    widened = call(np.expand_dims, a, tuple(range(rank_of(a), rank_of(a) + rank_of(b))))
    return call(ufunc, widened, call(np.asarray, b))
