"""Apply an operator to tensors. Numbers and scalars may stand for operands, as `topi` allows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...ir.dtypes import FLOATS
from ...ir.expr import Apply, Expr, Tuple, constant
from ...ir.scalar import Const, Scalar
from ...ir.types import TupleType, Type
from ...ops.calls.relax_calls import bind_call
from ...ops.static_types import result_type
from ..relax import kernel_operations as operations
from .scalars import as_scalar, current_place, known_size, typed
from .tensors import Applied, Compute, Tensor, axes_over, element


def op(name: str, /, *args: Any, **named: Any) -> Any:
    """`R.<name>(*args, **named)`: a tensor, or a list of them."""
    tensors: dict[Expr, Tensor] = {}

    def argument(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [argument(item) for item in value]
        if isinstance(value := plain(value), Scalar):
            value = tensor_of(value)
        if isinstance(value, Tensor):
            tensors[value.var] = value
        return value.var if isinstance(value, Tensor) else value

    operator, operands = bind_call(name, argument(args), {key: argument(value) for key, value in named.items()})
    result = result_type(operator, [_type_of(each) for each in operands], operands)
    outputs = Applied(Apply(operator, pvector(operands), span=current_place.get()), tensors, result).outputs
    return list(outputs) if isinstance(result, TupleType) else outputs[0]


def _type_of(operand: Any) -> Type:
    return TupleType(tuple(map(_type_of, operand.fields))) if isinstance(operand, Tuple) else operand.type


def plain(value: Any) -> Any:
    """A number or a symbolic size without a dtype, if `value` is one."""
    if isinstance(value := typed(value), Const):
        return bool(value.value) if value.dtype == "bool" else value.value
    return size if isinstance(value, Scalar) and (size := known_size(value)) is not None else value


def tensor_of(value: Scalar) -> Tensor:
    return Compute("scalar", (), (), [value]).outputs[0]


def copy_of(x: Tensor) -> Tensor:
    axes = axes_over(x.shape, [f"i{at}" for at in range(len(x.shape))])
    stage = Compute("T_identity", x.shape, axes, [element(x, [axis.index for axis in axes])])
    stage.index_dtype = x.stage.index_dtype
    return stage.outputs[0]


def dtype_of(value: Any) -> str:
    return value.dtype if isinstance(value, Tensor) else as_scalar(value).dtype


def as_dtype(value: Any, dtype: str | None) -> Any:
    """An operand of that dtype, for a tensor, a scalar or a number."""
    dtype = operations.checked_dtype(dtype or dtype_of(value))
    if isinstance(value, Tensor):
        return value if value.dtype == dtype else op("astype", value, dtype)
    scalar = operations.converted(typed(value), dtype)
    return constant(np.array(scalar.value, dtype)) if isinstance(scalar, Const) else tensor_of(scalar)


def alike(values: Sequence[Any], is_float: bool = False) -> list[Any]:
    """As operands of their common dtype."""
    dtype = operations.common_dtype(*[Const(0, dtype_of(value)) for value in values])
    return [as_dtype(value, "float32" if is_float and dtype not in FLOATS else dtype) for value in values]
