"""PyTorch's rules for the dtype in which operands of different dtypes meet."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from ...ir.dtypes import FLOATS, working_dtype
from ..writing.tensors import Tensor
from .converters import Operand
from .library import default_float, name_of_dtype, torch
from .numbers import as_tensor, dtype_of_number


def wider(left: str, right: str) -> str:
    return left if left == right else name_of_dtype(torch.promote_types(getattr(torch, left), getattr(torch, right)))


def promoted(*operands: Operand) -> str:
    """Tensors with axes outweigh those without, and those outweigh numbers, unless the lighter are of a higher kind."""
    classes: dict[int, list[str]] = {}
    for each in operands:
        if isinstance(each, Tensor):
            classes.setdefault(1 if each.type.shape == () else 2, []).append(each.dtype)
        else:
            classes.setdefault(0, []).append(default_float() if (own := dtype_of_number(each)) == "float64" else own)

    def outweighed(lighter: str, heavier: str) -> str:
        is_raised = heavier == "bool" or (lighter in FLOATS and heavier not in FLOATS)
        return wider(heavier, lighter) if is_raised else heavier

    return reduce(outweighed, [reduce(wider, classes[weight]) for weight in sorted(classes)])


def floating(*operands: Operand) -> str:
    return dtype if (dtype := promoted(*operands)) in FLOATS else default_float()


def computed_in(dtype: str, function: Callable[..., Tensor], *operands: Operand) -> Tensor:
    """Halves are computed as float32, and booleans as bytes. A number is not rounded to a half on the way."""
    working = working_dtype(dtype)
    tensors = [
        as_tensor(x.astype(dtype) if isinstance(x, Tensor) and x.type.shape != () else x, working) for x in operands
    ]
    result = function(*tensors)
    return result.astype(dtype) if result.dtype == working else result
