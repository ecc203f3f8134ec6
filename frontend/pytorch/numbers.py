"""Python's numbers in a model. One that is known while the model is read is simply an int, a float or a bool."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, wrapped
from ...ir.symbolic import Size, Symbolic, symbols_in
from ..writing import tensors
from ..writing.scope import ModelError, current_scope
from ..writing.tensors import R, Tensor, constant, of_sizes
from .library import RaisedError


class Number:
    """A number that only the run gives, as a scalar of int64, float64 or bool."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self._size: Size | None = None

    def as_size(self, role: str) -> Size:
        """Always the same symbol while that is in scope, so that the shapes made from it are seen to agree."""
        if self._size is None or not symbols_in(self._size) <= current_scope().symbols:
            self._size = self.tensor.astype(INDEX).sizes(role)[0]
        return self._size


Scalar: TypeAlias = Number | int | float | bool


def number_of(value: Tensor | Size) -> Any:
    """Of a size, or of a tensor with one element."""
    if not isinstance(value, Tensor):
        return Number(of_sizes(value)) if isinstance(value, Symbolic) else value
    if (known := value.scalar().array) is not None:
        return known.item()
    return Number(
        value.scalar().astype("float64" if value.dtype in FLOATS else "bool" if value.dtype == "bool" else INDEX)
    )


def dtype_of_number(number: Scalar) -> str:
    if isinstance(number, Number):
        return number.tensor.dtype
    if not isinstance(number, int | float):
        raise ModelError(f"a {type(number).__name__} is not supported in place of a real number")
    return "bool" if isinstance(number, bool) else INDEX if isinstance(number, int) else "float64"


def as_tensor(value: Tensor | Scalar, dtype: str | None = None) -> Tensor:
    if isinstance(value, Tensor | Number):
        tensor = value.tensor if isinstance(value, Number) else value
        return tensor.astype(dtype or tensor.dtype)
    own = dtype_of_number(value)
    with np.errstate(all="ignore"):
        return constant(np.asarray(wrapped(int(value), INDEX) if own == INDEX else value, own).astype(dtype or own))


def require(condition: Tensor | Scalar, message: str) -> None:
    """Fail here unless it holds."""
    if (holds := as_tensor(condition, "bool")).array is None:
        tensors.require(holds.scalar(), constant(0, INDEX), message.replace("{}", "{ }"))
    elif not holds.array.item():
        raise RaisedError(message)


def require_none(is_wrong: Tensor, message: str) -> None:
    require(R("sum", is_wrong.astype(INDEX)) < 1, message)


def floor_quotient(a: Tensor, b: Tensor) -> Tensor:
    """Python's `//`, which for floats is not the floor of the rounded quotient: `1 // 0.1` is 9."""
    if a.dtype not in FLOATS:
        return R("floor_divide", a, b)
    rest = R("mod", a, b)
    is_stepped = R("not_equal", rest, constant(0, a.dtype)) & R("not_equal", b < 0, rest < 0)
    quotient = (a - rest) / b - is_stepped.astype(a.dtype)
    whole = R("floor", quotient)
    whole = R("where", quotient - whole > 0.5, whole + 1, whole)
    signed_zero = a / b * 0
    return R("where", _is_true(b), R("where", _is_true(whole), whole, signed_zero), a / b)


def _in_floats(name: str) -> Callable[..., Tensor]:
    return lambda *operands: R(name, *[each.astype("float64") for each in operands])


def _to_integer(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: (R(name, x) if x.dtype in FLOATS else x).astype(INDEX)


def _is_true(x: Tensor) -> Tensor:
    return x if x.dtype == "bool" else R("not_equal", x, constant(0, x.dtype))


COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_PLAIN = {"add": "add", "sub": "subtract", "mul": "multiply", "neg": "negative", "abs": "abs", "remainder": "floor_mod"}
_PLAIN |= {"min": "minimum", "max": "maximum", "__lshift__": "left_shift", "__rshift__": "right_shift"}
_SAME_NAME = ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "sinh", "cosh", "asin", "acos", "atan", "erf")
FLOAT_FUNCTIONS = {name: name for name in _SAME_NAME}  # of one number or one tensor
FLOAT_FUNCTIONS |= {"log1p": "onnx.log1p", "expm1": "onnx.expm1", "log2": "relay.log2", "log10": "relay.log10"}
_KEEP_BOOLEANS = ("__and__", "__or__", "__xor__", "__not__", "Bool", "eq", "ne")
CALCULATIONS: dict[str, Callable[..., Tensor]] = {  # by TorchScript's names
    **{name: partial(R, ours) for name, ours in (_PLAIN | COMPARISONS).items()},
    **{name: _in_floats(ours) for name, ours in FLOAT_FUNCTIONS.items()},
    **{name: _in_floats(name) for name in ("atan2", "isnan", "isinf", "isfinite", "round")},
    **{f"__{name}__": partial(R, f"bitwise_{name}") for name in ("and", "or", "xor")},
    "div": _in_floats("divide"),
    "pow": _in_floats("power"),
    "fmod": _in_floats("mod"),
    "fabs": _in_floats("abs"),
    "integer_power": partial(R, "power"),
    "floordiv": floor_quotient,
    "floor": _to_integer("floor"),
    "ceil": _to_integer("ceil"),
    "Int": _to_integer("trunc"),
    "Float": lambda x: x.astype("float64"),
    "__derive_index": lambda index, start, step: start + index * step,
    "__range_length": lambda start, end, step: R("maximum", -floor_quotient(start - end, step), constant(0, INDEX)),
    "Bool": _is_true,
    "__not__": lambda x: R("logical_not", _is_true(x)),
}


def calculated(name: str, *numbers: Scalar) -> Any:
    """One of `CALCULATIONS`, in the widest dtype of the numbers."""
    dtypes = set(map(dtype_of_number, numbers))
    dtype = "float64" if "float64" in dtypes else "bool" if dtypes == {"bool"} and name in _KEEP_BOOLEANS else INDEX
    return number_of(CALCULATIONS[name](*[as_tensor(number, dtype) for number in numbers]))


def chosen(condition: Scalar, then: Scalar, otherwise: Scalar) -> Any:
    if not isinstance(condition, Number):
        return then if condition else otherwise
    return number_of(R("where", condition.tensor, as_tensor(then), as_tensor(otherwise)))
