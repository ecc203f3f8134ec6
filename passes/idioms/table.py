"""The idioms: formulas that exporters spell out, each with the one operator that computes it."""

from __future__ import annotations

import math

import numpy as np

from ...ir.expr import Expr, constant
from ..graph_patterns import GraphPattern, is_number, op, wildcard
from ..machinery.rewriting import Rule, Site
from .attention import ATTENTION

X = wildcard()


def _times(x: GraphPattern, factor: float) -> GraphPattern:
    return x * factor | x / (1 / factor)


def _square(x: GraphPattern) -> GraphPattern:
    return x * x | x**2 | op("square")(x)


def _gelu(name: str, sigmoid: GraphPattern) -> Rule:
    """`x * (1 + sigmoid) / 2`. Not in 16 bits, where the formula rounds much more than the operator does."""
    total = 1 + sigmoid
    halved_last = _times(X * total, 0.5)
    formula = halved_last | _times(X, 0.5) * total | X * (_times(total, 0.5) | 0.5 + sigmoid * 0.5)

    def build(site: Site) -> Expr:
        value, two = site.call(name, site[X]), constant(np.array(2, site.tensor(site[X]).dtype))
        if halved_last in site:  # it overflows where the formula does
            return site.call("multiply", site.call("multiply", value, two), constant(1 / two.value))
        return value

    return Rule(formula.has_dtype("float32") | formula.has_dtype("float64"), build)


def _norm(name: str, is_centred: bool) -> Rule:
    """`x / sqrt(mean(x * x) + epsilon)` over the last axes. A centred `x` may be computed twice."""
    centres = [op("mean")(X), op("mean")(X)] if is_centred else []
    above, below = [X - centre for centre in centres] or [X, X]
    mean, epsilon = op("mean")(_square(below)), is_number()
    spread = mean + epsilon | mean
    root = op("sqrt")(spread) | spread**0.5

    def build(site: Site) -> Expr | None:
        rank, means = len(site.tensor(site[X]).shape), [site.operator(each) for each in (mean, *centres)]
        last = tuple(range(rank - len(means[0].axes(rank)), rank))
        if not last or any(each.axes(rank) != last or not each.keepdims for each in means):
            return None
        small = float(site.constant(epsilon).value.item()) if epsilon in site else 0.0
        return site.call(name, site[X], last_axes=len(last), epsilon=small)

    return Rule(above / root | above * (op("rsqrt")(spread) | 1 / root | spread**-0.5), build, absorbs=mean)


_CUBIC = X + 0.044715 * (X**3 | _square(X) * X) | X + 0.044715 * X * X * X
_TANH_SCALE = math.sqrt(2 / math.pi)

IDIOMS = [
    ATTENTION,
    _norm("vm.layer_norm", is_centred=True),
    _norm("vm.rms_norm", is_centred=False),
    _gelu("nn.gelu", op("erf")(_times(X, math.sqrt(0.5)))),
    _gelu(
        "nn.gelu_tanh",
        op("tanh")(_TANH_SCALE * _CUBIC | _TANH_SCALE * X * (1 + (0.044715 * X * X | 0.044715 * _square(X)))),
    ),
]
