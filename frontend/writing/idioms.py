"""Recognise layers that exporters spell out, and use their own kernels: attention, layer norm and GELU.

Each rule looks back from a tensor that was just made. What it replaces is dropped if nothing else reads it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from ...ir.dtypes import FLOATS
from ...ir.expr import Projection
from ...ir.symbolic import Size
from .flow import tupled, when
from .scope import ModelError, current_scope
from .tensors import R, Tensor, constant, of_sizes

_SAME = 1e-6  # relative difference within which a constant is the one that a formula has
_SAME_IN_DOUBLES = 1e-15


def recognised(result: Any) -> Any:
    if (
        not isinstance(result, Tensor)
        or result.known is not None
        or result.dtype not in FLOATS
        or not result.type.shape
    ):
        return result
    for rule in (_attention, _layer_norm, _scaled_or_shifted_norm, _gelu):
        with suppress(ModelError):  # the kernel takes less than the formula
            if (better := rule(result)) is not None and better.shape == result.shape:
                return better
    return result


def _operands(x: Tensor, name: str) -> list[Any]:
    """Empty unless this operator made `x`."""
    return x.origin.operands if x.origin and x.origin.operator.relax_name == name else []


def _either_way(x: Tensor, name: str) -> Iterator[list[Tensor]]:
    if operands := _operands(x, name):
        yield from (operands, operands[::-1])


def _number(x: Tensor) -> float | None:
    return None if x.array is None or x.array.size != 1 else x.array.item()


def _is_near(value: float, wanted: float, dtype: str) -> bool:
    return math.isclose(value, wanted, rel_tol=_SAME if dtype != "float64" else _SAME_IN_DOUBLES)


def _scalings(x: Tensor) -> Iterator[tuple[Tensor, str, Tensor]]:
    """`x` as a tensor of the same shape, an operator and one number."""
    products = [(rest, "multiply", by) for rest, by in _either_way(x, "multiply")]
    quotients = [(each[0], "divide", each[1]) for each in [_operands(x, "divide")] if each]
    return ((rest, name, by) for rest, name, by in products + quotients if _number(by) and rest.type is x.type)


def _unscaled(x: Tensor) -> tuple[Tensor, float]:
    """`x` as a tensor of the same shape times a normal number. Only factors that cannot overflow are merged."""
    limits = np.finfo(x.dtype)
    for rest, name, number in _scalings(x):
        by: Any = _number(number)
        by = by if name == "multiply" else 1 / by
        if float(limits.tiny) <= abs(by) <= float(limits.max):
            inner, further = _unscaled(rest)
            merges = max(abs(by), abs(further)) <= 1 and abs(by * further) >= float(limits.tiny)
            return (inner, by * further) if merges else (rest, by)
    return x, 1.0


def _gelu(result: Tensor) -> Tensor | None:
    """`x * (1 + erf(x / sqrt(2))) / 2`, with the half anywhere."""
    product, factor = _unscaled(result)
    for left, right in _either_way(product, "multiply"):
        (x, of_x), (total, of_total) = _unscaled(left), _unscaled(right)
        if sorted([factor, of_x, of_total]) != [0.5, 1, 1]:
            continue
        for error, one in _either_way(total, "add"):
            if _number(one) == 1 and (inner := _operands(error, "erf")):
                argument, by = _unscaled(inner[0])
                if argument is x and _is_near(by, math.sqrt(0.5), x.dtype):
                    return R("nn.gelu", x)
    return None


def _last_axes(mean: Tensor, of: Tensor | None = None) -> list[int] | None:
    """Those that `mean` is over, if they are the last ones and it keeps them."""
    if not (operands := _operands(mean, "mean")) or of not in (None, operands[0]) or not mean.origin.operator.keepdims:  # type: ignore[union-attr]
        return None
    axes = list(mean.origin.operator.axes(mean.rank))  # type: ignore[union-attr]
    return axes if axes and axes == list(range(axes[0], mean.rank)) else None


def _centred(x: Tensor) -> tuple[Tensor, list[int]] | None:
    if (operands := _operands(x, "subtract")) and (axes := _last_axes(operands[1], operands[0])):
        return operands[0], axes
    return None


def _layer_norm(result: Tensor) -> Tensor | None:
    """`(x - mean) / sqrt(mean((x - mean) ** 2) + epsilon)`"""
    if not (quotient := _operands(result, "divide")) or not (root := _operands(quotient[1], "sqrt")):
        return None
    if (centred := _centred(quotient[0])) is None:
        return None
    x, axes = centred
    for variance, epsilon in _either_way(root[0], "add"):
        squared = _last_axes(variance) == axes and _operands(_operands(variance, "mean")[0], "multiply")
        if squared and _number(epsilon) is not None and all(_centred(each) == (x, axes) for each in squared):
            ones, zeros = (R("broadcast_to", constant(n, x.dtype), x.shape[axes[0] :]) for n in (1, -0.0))
            return R("nn.layer_norm", x, ones, zeros, axes, _number(epsilon))
    return None


def _scaled_or_shifted_norm(result: Tensor) -> Tensor | None:
    """The weights that follow a layer norm become its own."""
    for name in ("multiply", "add"):
        for norm, weight in _either_way(result, name):
            if not (operands := _operands(norm, "nn.layer_norm")) or weight.shape != operands[1].shape:
                continue
            (x, gamma, beta), operator = operands, norm.origin.operator  # type: ignore[union-attr]
            if _is_all(beta, 0) and (name == "add" or _is_all(gamma, 1)):
                weights = (gamma, weight) if name == "add" else (weight, beta)
                return R("nn.layer_norm", x, *weights, operator.named_axes, operator.epsilon)
    return None


def _is_all(x: Tensor, value: int) -> bool:
    return x.array is not None and bool((x.array == value).all())


def _attention(result: Tensor) -> Tensor | None:
    """`softmax(query @ key * scale + bias) @ value`, on the axes batch, head, position and feature."""
    if result.rank != 4 or not (product := _operands(result, "matmul")):
        return None
    weights, value = _before_nan_guard(product[0]), product[1]
    if not (scores := _operands(weights, "nn.softmax")) or weights.origin.operator.axis % 4 != 3:  # type: ignore[union-attr]
        return None
    for scaled, *bias in [scores, *_either_way(scores[0], "add")]:
        products, scale = _unscaled(scaled)
        if not (sides := _operands(products, "matmul")) or any(x.rank != 4 for x in (*sides, value, weights)):
            continue
        operands = [_moved(sides[0], [0, 2, 1, 3]), _moved(sides[1], [0, 3, 1, 2]), _moved(value, [0, 2, 1, 3])]
        batch, heads, queries, width = result.shape
        lengths = queries, value.shape[2], value.shape[2]
        shapes = [(batch, length, heads, x.shape[3]) for length, x in zip(lengths, operands, strict=True)]
        if stretched := _stretched(operands, shapes):
            mixed = R("nn.attention", *stretched, *bias, scale=scale).with_shape([batch, queries, heads, width])
            if weights is not product[0]:  # a row of weights is NaN as a whole, and zeros still pass on a value's NaN
                mixed = R("where", R("isnan", mixed), R("sum", operands[2] * 0, [1], True), mixed)
            return mixed.transpose([0, 2, 1, 3])
    return None


def _moved(x: Tensor, axes: list[int]) -> Tensor:
    """Transposed before it is scaled, so that two transpositions cancel. A scale must not move past the product."""
    for rest, name, by in _scalings(x):
        return R(name, rest.transpose(axes), by.scalar())
    return x.transpose(axes)


def _stretched(operands: list[Tensor], shapes: Sequence[Sequence[Size]]) -> list[Tensor] | None:
    """The kernel stretches only the bias, so the others are copied in a run where a size differs. None if all do."""
    given = list(zip(operands, shapes, strict=True))
    pairs = {pair: None for x, shape in given for pair in zip(x.shape, shape, strict=True) if pair[0] != pair[1]}
    if not pairs or any(own == 1 for own, _ in pairs):
        return None if pairs else operands
    fits = reduce(Tensor.__and__, [R("equal", of_sizes(own), of_sizes(size)) for own, size in pairs])
    whole = when(fits, lambda: tupled(operands), lambda: tupled([R("broadcast_to", *each) for each in given]))
    fields = [current_scope().add(Projection(whole, at)) for at in range(len(operands))]
    return [Tensor(field.type, field) for field in fields]  # with no casts, which would be checked in every run


def _before_nan_guard(weights: Tensor) -> Tensor:
    """PyTorch writes `where(isnan(w), 0, w)`, for a query whose every key is masked."""
    match _operands(weights, "where"):
        case [test, zero, plain] if _operands(test, "isnan") == [plain] and _number(zero) == 0:
            return plain if plain.shape == weights.shape else weights
    return weights
