"""Follow the arithmetic of shapes while the model is read, so that they reach an operator as symbolic sizes.

A known tensor is an array. If any element is symbolic it has the dtype `object`, and holds sizes.
Sizes are simplified as whole numbers, so arithmetic that may wrap at 64 bits is left to the run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...ir.dtypes import INDEX, lowest, wrapped
from ...ir.loop_builder import OperatorError
from ...ir.operator import Operator
from ...ir.symbolic import Operation, Size, SizeTooLargeError, combine
from ...ir.types import Type
from ...ops.application import evaluate, map_tensors, tensors_of
from ...ops.folding import elements_in, folded
from . import sizes

MAX_SYMBOLIC = 32  # elements of a tensor that holds sizes
_MOVERS = ("concat", "stack", "take")  # besides those that say that they only move


def _unless(decided: bool | None) -> bool | None:
    return None if decided is None else not decided


def _on_naturals(name: str) -> Callable[[Size, Size], Size | None]:
    """Rounding towards zero is rounding down only for these."""
    return lambda a, b: _divided(name, a, b) if sizes.is_natural(a) and sizes.is_natural(b) else None


def _divided(name: str, dividend: Size, divisor: Size) -> Size | None:
    """A divisor that may be 0 must not cancel."""
    result = combine(name, dividend, divisor)
    stays = sizes.is_natural(divisor) and divisor != 0 and result == Operation(name, dividend, divisor)
    return result if stays or sizes.is_less(0, divisor) else None


def _in_dtype(size: Any, dtype: str) -> Size | None:
    if size is None or dtype == "bool":
        return size
    if isinstance(size, int):
        return wrapped(size, dtype)
    if not sizes.may_wrap(size, dtype):
        return size
    least = int(lowest(dtype))
    if dtype == INDEX or sizes.may_wrap(size) or sizes.may_wrap(size - least):
        return None
    return combine("floormod", size - least, -2 * least) + least


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: combine("add", a, b),
    "subtract": lambda a, b: combine("sub", a, b),
    "multiply": lambda a, b: combine("mul", a, b),
    "divide": _on_naturals("floordiv"),
    "mod": _on_naturals("floormod"),
    "floor_divide": partial(_divided, "floordiv"),
    "floor_mod": partial(_divided, "floormod"),
    "negative": lambda a: -a,
    "abs": lambda a: None if sizes.may_wrap(-a) else sizes.larger(a, -a),
    "minimum": sizes.smaller,
    "maximum": sizes.larger,
    "equal": sizes.is_equal,
    "less": sizes.is_less,
    "greater": lambda a, b: sizes.is_less(b, a),
    "less_equal": lambda a, b: _unless(sizes.is_less(b, a)),
    "greater_equal": lambda a, b: _unless(sizes.is_less(a, b)),
    "where": lambda condition, a, b: a if condition else b,
    "astype": lambda a: a,
}


def array_of(items: Any, dtype: str) -> np.ndarray:
    array = np.array(items, object)
    return array.astype(dtype) if all(isinstance(item, int | np.integer) for item in array.flat) else array


def known_result(operator: Operator, operands: Sequence[Any], result: Type) -> Any:
    """As `folded`, for operands that may hold sizes."""
    if not any(array.dtype == object for operand in operands for array in tensors_of(operand)):
        return folded(operator, operands, result)
    types = result.parts or [result]
    try:
        is_small = not result.symbols and elements_in(result) <= MAX_SYMBOLIC
        return _with_symbols(operator, operands, types[0]) if is_small else None
    except (OperatorError, SizeTooLargeError):
        return None  # it fails when it runs, if it does


def _with_symbols(operator: Any, operands: Sequence[Any], type: Any) -> Any:
    if (dtype := type.dtype) not in ("int32", "int64", "bool") or (operator.relax_name == "astype" and dtype == "bool"):
        return None
    if rule := _ON_SIZES.get(operator.relax_name):
        return _held_as(dtype, np.frompyfunc(rule, len(operands), 1)(*[x.astype(object) for x in operands]))
    if operator.relax_name == "prod" and all(size == 1 for size in type.sizes):
        return _held_as(dtype, np.full(type.sizes, sizes.product(operands[0].ravel().tolist()), object))
    is_move = operator.only_moves or operator.relax_name in _MOVERS
    if is_move and not any(array.dtype == object for operand in operands[1:] for array in tensors_of(operand)):
        return _moved(operator, operands, dtype)
    return None


def _held_as(dtype: str, exact: Any) -> np.ndarray | None:
    items = np.array(np.frompyfunc(partial(_in_dtype, dtype=dtype), 1, 1)(np.array(exact, object)), object)
    return None if any(item is None for item in items.flat) else array_of(items, dtype)


def _moved(operator: Operator, operands: Sequence[Any], dtype: str) -> Any:
    """The operator moves the numbers of the elements, which are then looked up."""
    pool: list[Any] = []

    def numbered(array: np.ndarray) -> np.ndarray:
        pool.extend(array.ravel().tolist())
        return np.arange(len(pool) - array.size, len(pool)).reshape(array.shape)

    numbers = evaluate(operator, [map_tensors(operands[0], numbered), *operands[1:]])
    return map_tensors(numbers, lambda at: array_of([pool[n] for n in at.flat], dtype).reshape(at.shape))
