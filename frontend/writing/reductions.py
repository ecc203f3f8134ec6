"""Reductions that take more than one of Relax's operators."""

from __future__ import annotations

from collections.abc import Callable

from ...ir.dtypes import highest, lowest
from .sizes import product
from .tensors import R, Tensor, constant, full


def log_sum_exp(x: Tensor, axes: list[int] | None, keepdims: bool) -> Tensor:
    """Shifted by the largest, unless that is infinite."""
    peak = extreme("max", x, axes, True)
    shift = R("where", R("isfinite", peak), peak, constant(0, x.dtype))
    kept = R("log", R("sum", R("exp", x - shift), axes, True)) + shift
    return kept if keepdims or axes == [] else R("squeeze", kept, axes or list(range(x.rank))) if x.rank else kept


def extreme(name: str, x: Tensor, axes: list[int] | None, keepdims: bool) -> Tensor:
    """Of no elements it is the value that any other would beat."""
    named = range(x.rank) if axes is None else [x.axis(axis) for axis in axes]
    if product(x.shape[axis] for axis in named) != 0:
        return R(name, x, axes, keepdims)
    shape = [1 if axis in named else size for axis, size in enumerate(x.shape) if keepdims or axis not in named]
    return full(shape, (lowest if name == "max" else highest)(x.dtype), x.dtype)


def p_norm(x: Tensor, p: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    """`total` adds up the elements of each part whose norm is wanted."""
    if p in (1, 2):
        return total(R("abs", x)) if p == 1 else R("sqrt", total(x * x))
    return R("power", total(R("power", R("abs", x), constant(p, x.dtype))), constant(1 / p, x.dtype))
