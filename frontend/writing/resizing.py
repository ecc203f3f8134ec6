"""Resize along one axis. The tables of what each position reads fold if the sizes are known."""

from __future__ import annotations

from functools import partial

from ...ir.dtypes import INDEX
from ...ir.symbolic import Size
from ...ops.images.sampling import coordinate, cubic_weights
from .counts import count_in
from .tensors import R, Tensor, constant, of_sizes
from .windows import multiples

RADII = {"linear": 1, "cubic": 2}  # of the filters, in elements to each side


def places_of(
    mode: str, size: Size, target: Size, spacing: tuple[Tensor, Tensor], crop: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """The `coordinate` of each new position."""
    steps, old, new = (x.astype(spacing[0].dtype) for x in (multiples(1, target), of_sizes(size), of_sizes(target)))
    return coordinate(mode, steps, (old, new), spacing, crop or (0, 1), partial(R, "where"))


def blended(
    x: Tensor, axis: int, places: Tensor, method: str, alpha: float, excludes_outside: bool, scale: Tensor | None
) -> Tensor:
    """With a `scale`, the filter widens as the axis shrinks."""
    count, narrowing, reach = places.shape[0], constant(1, x.dtype), RADII[method]
    if scale is not None:
        shrinks = (scale < 1) & (of_sizes(count) > 0)  # an empty result may have any small scale
        narrowing = R("where", shrinks, scale, constant(1, scale.dtype))
        reach = count_in(R("ceil", reach / narrowing), "reach")
    column = places.reshape([count, 1]).astype(x.dtype)
    sources = R("floor", column).astype(INDEX) + (multiples(1, 2 * reach) + of_sizes(1 - reach))
    weights = _weights(method, alpha, R("abs", sources.astype(x.dtype) - column) * narrowing.astype(x.dtype))
    if excludes_outside:
        weights = weights * ((sources >= 0) & (sources < of_sizes(x.shape[axis]))).astype(x.dtype)
    if excludes_outside or scale is not None:
        weights = weights / R("sum", weights, [1], True)
    return R("onnx.blend", x, sources, weights, axis)


def _weights(method: str, alpha: float, distances: Tensor) -> Tensor:
    """Exactly 0 at the whole distances other than 0."""
    d = R("minimum", distances, constant(RADII[method], distances.dtype))
    if method == "linear":
        return 1 - d
    fraction = R("where", is_near := d < 1, d, d - 1)
    return R("where", is_near, *cubic_weights(alpha, fraction, 1 - fraction))
