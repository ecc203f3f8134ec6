"""Attention, and the fused layers that `torch.nn` calls in inference."""

from __future__ import annotations

import math
from typing import Any

from ....base.errors import known_as
from ...writing.sizes import quotient
from ...writing.tensors import R, Tensor, constant, of_sizes
from ...writing.windows import multiples
from ..converters import converts
from .activations import is_all_masked, safe_softmax
from .elementwise import like
from .indexing import repeat_each
from .norms import layer_norm
from .products import linear
from .shapes import transpose

_HEADS_AFTER_POSITIONS = [0, 2, 1, 3]
_PADDING_MASK = 1  # the `mask_type` of one by batch and key


def _bias(mask: Tensor | None, is_causal: bool, query: Tensor, key: Tensor) -> Tensor | None:
    bias = mask
    if mask is not None:
        bias = (
            R("where", mask, like(0, query), like(-math.inf, query))
            if mask.dtype == "bool"
            else mask.astype(query.dtype)
        )
    if is_causal:
        is_seen = multiples(1, key.shape[-2]) <= R("expand_dims", multiples(1, query.shape[-2]), 1)
        bias = R("where", is_seen, like(0, query) if bias is None else bias, like(-math.inf, query))
    return bias


@converts("scaled_dot_product_attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    /,
    attn_mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool = False,
) -> Tensor:
    """A query whose every key is masked gets zeros."""
    if enable_gqa:
        key, value = (repeat_each(each, quotient(query.shape[-3], each.shape[-3]), -3, None) for each in (key, value))
    bias, depth = _bias(attn_mask, is_causal, query, key), query.shape[-1]
    if not _fits_the_kernel(query, key, value, bias):
        factor = R("rsqrt", of_sizes(depth).astype(query.dtype)) if scale is None else constant(scale, query.dtype)
        scores = query @ transpose(key, -1, -2) * factor
        return safe_softmax(scores if bias is None else scores + bias, -1) @ value
    sides = [each.transpose(_HEADS_AFTER_POSITIONS) for each in (query, key, value)]
    heads = R("nn.attention", *sides, bias, scale=1 / math.sqrt(known_as(int, depth)) if scale is None else scale)
    heads = heads.transpose(_HEADS_AFTER_POSITIONS)
    return (
        heads
        if attn_mask is None or bias is None
        else R("where", is_all_masked(bias, bias.rank - 1), like(0, query), heads)
    )


def _fits_the_kernel(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> bool:
    """It stretches only the bias."""
    if not query.rank == key.rank == value.rank == 4 or not query.shape[:2] == key.shape[:2] == value.shape[:2]:
        return False
    is_empty = 0 in (*query.shape, *key.shape)
    return isinstance(query.shape[-1], int) and not is_empty and (bias is None or 1 <= bias.rank <= 4)


@converts("_native_multi_head_attention")
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    /,
    mask: Tensor | None,
    mask_type: int | None,
    need_weights: bool = False,
    average_attn_weights: bool = True,
) -> Any:
    """Whatever is not 0 in the mask hides a key."""
    projections = zip((query, key, value), R("split", weight, 3, 0), R("split", bias, 3, 0), strict=True)
    q, k, v = (
        linear(x, w, b).reshape([*x.shape[:2], heads, width // heads]).transpose(_HEADS_AFTER_POSITIONS)
        for x, w, b in projections
    )
    scores = q @ transpose(k, -1, -2) * (1 / math.sqrt(width // heads))
    if mask is not None:
        mask = (
            mask.reshape([mask.shape[0], 1, 1, mask.shape[1]])
            if mask_type == _PADDING_MASK and mask.rank == 2
            else mask
        )
        scores = scores + R("where", mask.astype("bool"), like(-math.inf, q), like(0, q))
    weights = R("nn.softmax", scores, 3)
    merged = (weights @ v).transpose(_HEADS_AFTER_POSITIONS).reshape(query.shape)
    weights = R("mean", weights, [1]) if average_attn_weights else weights
    return linear(merged, out_weight, out_bias), weights if need_weights else None


@converts("_transformer_encoder_layer_fwd")
def encoder_layer(
    x: Tensor,
    /,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None,
    mask_type: int | None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        return multi_head_attention(
            x, x, x, embed_dim, num_heads, qkv_weight, qkv_bias, proj_weight, proj_bias, mask, mask_type
        )[0]

    def feed_forward(x: Tensor) -> Tensor:
        return linear(
            R("nn.gelu" if use_gelu else "nn.relu", linear(x, ffn_weight_1, ffn_bias_1)), ffn_weight_2, ffn_bias_2
        )

    for layer, *norm in ((attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)):
        if norm_first:
            x = x + layer(layer_norm(x, [embed_dim], norm[0], norm[1], eps))
        else:
            x = layer_norm(x + layer(x), [embed_dim], norm[0], norm[1], eps)
    return x
