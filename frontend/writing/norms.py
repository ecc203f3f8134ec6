"""Layer norm with weights of any shape."""

from __future__ import annotations

from .tensors import R, Tensor, full


def layer_norm(x: Tensor, axis: int, epsilon: float, scale: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    """Over the axes from `axis` on. `scale` and `bias` may be of any shapes that broadcast."""
    sizes = x.shape[axis:]

    def fitting(given: Tensor | None, default: int) -> Tensor:
        return given if given is not None and given.type.shape == sizes else full(sizes, default, x.dtype)

    gamma = fitting(scale, 1)
    beta = fitting(bias if scale is None or gamma is scale else None, 0)
    result = R("nn.layer_norm", x, gamma, beta, list(range(axis, x.rank)), epsilon)
    result = result if scale is None or gamma is scale else result * scale
    result = result if bias is None or beta is bias else result + bias
    return result.ranked([x.rank])
