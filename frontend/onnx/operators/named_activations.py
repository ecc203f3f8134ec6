"""The activations that an attribute names, in a recurrent layer or a fused product."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ...writing.scope import ModelError
from ...writing.tensors import R, Tensor, constant

Activation = Callable[[Tensor], Tensor]


def clipped(x: Tensor, low: float, high: float) -> Tensor:
    return R("minimum", R("maximum", x, constant(low, x.dtype)), constant(high, x.dtype))


# Each takes the tensor, and then its alpha and beta, whose defaults follow.
_ACTIVATIONS: dict[str, tuple[Any, ...]] = {
    "relu": (lambda x: R("nn.relu", x),),
    "tanh": (lambda x: R("tanh", x),),
    "sigmoid": (lambda x: R("sigmoid", x),),
    "softsign": (lambda x: x / (1 + R("abs", x)),),
    "softplus": (lambda x: R("log_add_exp", x, constant(0, x.dtype)),),
    "affine": (lambda x, alpha, beta: x * alpha + beta, 1.0, 0.0),
    "scaledtanh": (lambda x, alpha, beta: R("tanh", x * beta) * alpha, 1.0, 1.0),
    "hardsigmoid": (lambda x, alpha, beta: clipped(x * alpha + beta, 0, 1), 0.2, 0.5),
    "leakyrelu": (lambda x, alpha: R("nn.leakyrelu", x, alpha), 0.01),
    "thresholdedrelu": (lambda x, alpha: R("where", x > alpha, x, constant(0, x.dtype)), 1.0),
    "elu": (lambda x, alpha: R("where", x < 0, R("onnx.expm1", x) * alpha, x), 1.0),
}


def named_activation(name: str, alphas: Iterator[float], betas: Iterator[float]) -> Activation:
    """Only those that have an alpha or a beta take the next one."""
    if name.lower() not in _ACTIVATIONS:
        raise ModelError(f"the activation `{name}` is not supported")
    function, *defaults = _ACTIVATIONS[name.lower()]
    values = [next(given, default) for given, default in zip((alphas, betas), defaults, strict=False)]
    return lambda x: function(x, *values)
