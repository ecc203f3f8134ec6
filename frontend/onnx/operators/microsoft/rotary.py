"""Rotary position embeddings."""

from __future__ import annotations

from .....ir.dtypes import INDEX
from ....writing.tensors import R, Tensor
from ...converters import Node, converts
from .heads import head_size, joined_heads, parts_of, positions, split_heads
from .options import require_unset


def rotated(
    x: Tensor, places: Tensor, cos_cache: Tensor, sin_cache: Tensor, interleaved: int, heads_axis: int
) -> Tensor:
    """The first features of each head turn in pairs, as many as a cache has columns. `places` has a row of positions
    for each item of the batch, or one for all.
    """
    half = cos_cache.ranked([2]).shape[1]
    cos, sin = (R("expand_dims", R("take", cache, places, 0), [heads_axis]) for cache in (cos_cache, sin_cache))
    turning, rest = parts_of(x, [2 * half, x.shape[3] - 2 * half]) if x.shape[3] != 2 * half else (x, None)
    pair_axis = 4 if interleaved else 3
    pairs = turning.reshape([*x.shape[:3], *([half, 2] if interleaved else [2, half])])
    cosines, signed_sines = R("expand_dims", cos, [pair_axis]), R("stack", [-sin, sin], pair_axis)
    result = (pairs * cosines + R("flip", pairs, pair_axis) * signed_sines).reshape(turning.shape)
    return result if rest is None else R("concat", [result, rest], 3)


@converts("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    node: Node,
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """A single number in `position_ids` is the first position."""
    require_unset(is_packed_batching=is_packed_batching, scale=scale != 1)
    x, places = x.ranked([3, 4]), position_ids.astype(INDEX)
    places = places if places.rank == 2 else places.reshape([1, 1]) + positions(x.shape[-2])
    if rotary_embedding_dim:
        cos_cache = cos_cache.with_shape([None, rotary_embedding_dim // 2])
    if x.rank == 4:
        return rotated(x, places, cos_cache, sin_cache, interleaved, heads_axis=1)
    heads = split_heads(x, num_heads or head_size(x.shape[2], 2 * cos_cache.shape[-1]))
    return joined_heads(rotated(heads, places, cos_cache, sin_cache, interleaved, heads_axis=2))
