"""What Python's `if` makes of an expression.

Scripts write `if bias:` for `if bias is not None:`. But one that tests a value of the program must not take a branch.
"""

from __future__ import annotations

import numpy as np

from ...base.errors import CompileError
from ...ir.types import TensorType, Type
from .objects import here


class NoTruthError(CompileError, ValueError):
    """TVM raises a `ValueError`."""


def no_truth() -> NoTruthError:
    advice = "branch with `If` or choose with `where`; to see whether it was given, write `is not None`"
    return NoTruthError("Python cannot test an expression: it has no value until the program runs", here(), advice)


def truth_of_constant(value: np.ndarray) -> bool:
    """Every constant is true in TVM, which misleads if it is false or zero."""
    if (value.dtype == bool or value.size == 1) and not value.all():
        raise no_truth()
    return True


def truth_by_type(type: Type) -> bool:
    """True, unless a value of `type` may be meant as a condition."""
    if isinstance(type, TensorType) and (type.dtype == "bool" or set(type.shape) <= {1}):
        raise no_truth()
    return True
