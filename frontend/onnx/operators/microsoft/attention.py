"""`Attention`, which projects its input itself, and `MultiHeadAttention`."""

from __future__ import annotations

import math

from .....ir.dtypes import INDEX
from .....ir.symbolic import Size
from ....writing.scope import ModelError
from ....writing.slices import sliced
from ....writing.tensors import R, Tensor, constant, full, of_sizes, require
from ...converters import Node, converts
from ..products import matmul
from .gelus import plus
from .heads import appended, attended, head_size, parts_of, penalties, positions, split_heads, turned
from .options import require_unset

_MASKED = -10000.0  # what a mask adds to a score, unless the node says otherwise


def _between_bounds(bounds: Tensor, batch: Size, keys: Size) -> Tensor:
    """`bounds` has the end of each item's keys, and then perhaps the start of each. Only the run may tell which."""
    count = of_sizes(bounds.shape[0])
    fits = R("equal", count, of_sizes(batch)) | R("equal", count, of_sizes(2 * batch))
    require(fits, count, "a mask of rank 1 must have one or two numbers for each item of the batch, but has {}")
    padded = R("concat", [bounds.astype(INDEX), full([batch], 0, INDEX)], 0)
    ends, starts = (sliced(padded, 0, first, first + batch).reshape([batch, 1]) for first in (0, batch))
    return (positions(keys) < ends) & (positions(keys) >= starts)


def _with_mask(bias: Tensor | None, mask: Tensor | None, penalty: float, key: Tensor) -> Tensor | None:
    if mask is None:
        return bias
    if mask.rank not in (1, 2, 3):
        raise ModelError(f"a mask of rank {mask.rank} is not supported")
    is_seen = _between_bounds(mask, key.shape[0], key.shape[2]) if mask.rank == 1 else mask > 0
    return plus(R("expand_dims", penalties(is_seen, penalty, key.dtype), [1, 2] if is_seen.rank == 2 else [1]), bias)


def _causal_mask(queries: Size, past: Size, key: Tensor) -> Tensor:
    """For new keys that are not as many as the queries. As in ONNX Runtime, the last query sees them all."""
    rows = positions(queries).reshape([queries, 1])
    is_seen = (positions(key.shape[2]) <= rows + of_sizes(past)) | (rows >= of_sizes(queries - 1))
    return penalties(is_seen, -math.inf, key.dtype)


def _unstacked(x: Tensor, axis: int, count: int) -> list[Tensor]:
    x = x.with_shape([count if at == axis else None for at in range(x.rank)])
    return [R("take", x, constant(at, INDEX), axis) for at in range(count)]


@converts("com.microsoft.Attention")
def attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    mask_index: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None,
    past_sequence_length: Tensor | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> list[Tensor | None]:
    """Three products in the place of one, so that the kernel reads each result where it is."""
    require_unset(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    require_unset(past_sequence_length=past_sequence_length)
    widths = qkv_hidden_sizes or [head_size(weights.ranked([2]).shape[1], 3)] * 3
    x, biases = x.with_shape([None, None, weights.shape[0]]), [None] * 3 if bias is None else parts_of(bias, widths)
    projected = [plus(matmul(node, x, w), b) for w, b in zip(parts_of(weights, widths), biases, strict=True)]
    query, *new = (split_heads(each, num_heads) for each in projected)
    key, value = map(appended, [None] * 2 if past is None else _unstacked(past.ranked([5]), 0, 2), map(turned, new))
    added = _with_mask(attention_bias, mask_index, mask_filter_value, key)
    result = attended(query, key, value, added, scale, "BottomRight" if unidirectional else None)
    return [result, R("stack", [key, value], 0) if node.wants(1) else None]


def _by_heads(query: Tensor, key: Tensor | None, value: Tensor | None, heads: int) -> list[Tensor]:
    """All three with their positions before their heads, from any of the layouts."""
    if key is None:
        return _unstacked(query.ranked([5]), 3, 3)
    if value is None:
        return [split_heads(query, heads), *_unstacked(key.ranked([5]), 3, 2)]
    return [split_heads(query, heads), *[turned(x) if x.rank == 4 else split_heads(x, heads) for x in (key, value)]]


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    bias: Tensor | None,
    key_padding_mask: Tensor | None,
    attention_bias: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    past_sequence_length: Tensor | None,
    cache_indirection: Tensor | None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _MASKED,
) -> list[Tensor]:
    """A key and a value of rank 4 come from a cache, and have had their bias."""
    require_unset(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection, qk=node.wants(3))
    operands = _by_heads(query, key, value, num_heads)
    if bias is not None:
        terms = parts_of(bias, [x.shape[2] * x.shape[3] for x in operands])
        for at in range(1 if key is not None and key.rank == 4 else 3):
            operands[at] += terms[at].reshape(operands[at].shape[2:])
    key, value = map(appended, (past_key, past_value), map(turned, operands[1:]))
    added = _with_mask(attention_bias, key_padding_mask, mask_filter_value, key)
    queries, new_keys = (x.shape[1] for x in operands[:2])
    if unidirectional and queries != new_keys:
        added = plus(_causal_mask(queries, key.shape[2] - new_keys, key), added)
    causal_mask = "BottomRight" if unidirectional and queries == new_keys else None
    return [attended(operands[0], key, value, added, scale, causal_mask), key, value]
