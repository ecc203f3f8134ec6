"""Operators that read or write a tensor at the indices that another holds."""

from __future__ import annotations

from ....ir.dtypes import INDEX
from ..converters import Node, converts
from ..scope import ModelError
from ..sizes import is_equal
from ..tensors import R, Tensor, of_sizes

_REDUCTIONS = {"none": "update", "add": "add", "mul": "mul", "max": "max", "min": "min"}


def _combination(reduction: str) -> str:
    if reduction not in _REDUCTIONS:
        raise ModelError(f"`reduction` must be one of {', '.join(_REDUCTIONS)}")
    return _REDUCTIONS[reduction]


@converts("GatherElements")
def gather_elements(node: Node, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return R("gather_elements", x, indices, axis)


@converts("GatherND")
def gather_by_coordinates(node: Node, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return R("gather_nd", x, indices, batch_dims)


@converts("Scatter", "ScatterElements")
def scatter_elements(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    return R("scatter_elements", x, indices, updates, axis, _combination(reduction))


@converts("ScatterND")
def scatter_by_coordinates(
    node: Node, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    """The ranks tell how many coordinates an index has, even if the indices' shape does not."""
    count = x.rank + indices.rank - 1 - updates.rank
    if indices.rank and count >= 0 and not isinstance(indices.shape[-1], int):
        indices = indices.with_shape([*indices.shape[:-1], count])
    return R("scatter_nd", x, indices, updates, _combination(reduction))


@converts("TensorScatter")
def write_to_cache(
    node: Node, cache: Tensor, update: Tensor, write_indices: Tensor | None, *, axis: int, mode: str
) -> Tensor:
    if mode not in ("linear", "circular"):
        raise ModelError('`mode` must be "linear" or "circular"')
    if (axis := cache.axis(axis)) == 0:
        raise ModelError("`axis` cannot be that of the batch")
    shape = [*cache.shape[:axis], update.shape[update.axis(axis)], *cache.shape[axis + 1 :]]
    if update.rank != cache.rank or False in map(is_equal, update.shape, shape):
        raise ModelError(f"an update of the shape {update.shape} does not fit a cache of the shape {cache.shape}")
    positions = R("arange", 0, shape[axis], 1, INDEX).reshape([shape[axis], *[1] * (cache.rank - 1 - axis)])
    if write_indices is not None:
        positions = write_indices.reshape([shape[0], *[1] * (cache.rank - 1)]) + positions
    if mode == "circular":
        positions = R("floor_mod", positions, of_sizes(cache.shape[axis]))
    return R("scatter_elements", cache, R("broadcast_to", positions, shape), update, axis)


@converts("ReverseSequence")
def reverse_sequence(node: Node, x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    return R("reverse_sequence", x, lengths, time_axis, batch_axis)
