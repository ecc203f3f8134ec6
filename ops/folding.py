"""Run an operator ahead of the program, on operands that are known. Passes and readers share this."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..ir.dtypes import BYTES
from ..ir.loop_builder import OperatorError
from ..ir.operator import Operator
from ..ir.types import TensorType, Type
from .application import evaluate, tensors_of

_MAX_GROWTH = 1 << 16  # elements by which a result may outgrow its operands
_MAX_WIDENED = 1 << 12  # elements. A larger constant stays as narrow as it is


def elements_in(type: Type) -> int:
    if isinstance(type, TensorType):
        return math.prod(size if isinstance(size, int) else 0 for size in type.shape)
    return sum(map(elements_in, type.parts))


def _widens_a_weight(operands: Sequence[Any], result: Type) -> bool:
    arrays = [array for operand in operands for array in tensors_of(operand)]
    if not arrays or not isinstance(result, TensorType) or elements_in(result) <= _MAX_WIDENED:
        return False
    return BYTES[result.dtype] > max(arrays, key=lambda array: array.size).itemsize


def derived(make: Callable[..., Any], *operands: Any) -> Any:
    """A weight that is made of others. `make` is a function of a module, and an operand an array or a plain value."""
    return make(*operands)


def folded(operator: Operator, operands: Sequence[Any], result: Type) -> Any:
    """An array, a tuple of them, or None if it is left to the run. An operand is an array or a tuple of them too."""
    given = sum(array.size for operand in operands for array in tensors_of(operand))
    if operator.runs_in_python or result.has_unknown_dim or result.symbols or elements_in(result) > given + _MAX_GROWTH:
        return None
    if _widens_a_weight(operands, result):
        return None
    try:
        value = evaluate(operator, operands)
    except (OperatorError, MemoryError):
        return None  # it fails when it runs, if it does
    promised = [part.sizes for part in result.parts or [result]]  # perhaps by an annotation
    return value if [array.shape for array in tensors_of(value)] == promised else None
