"""`GroupQueryAttention`, whose cache may hold another number of positions for each item of the batch."""

from __future__ import annotations

import math
from typing import NamedTuple

from .....ir.dtypes import INDEX
from .....ir.expr import Expr
from .....ir.symbolic import Size
from ....writing.blocks import when
from ....writing.counts import count_in
from ....writing.flow import unless_any
from ....writing.padding import padded
from ....writing.scope import ModelError
from ....writing.sizes import larger, named
from ....writing.slices import sliced
from ....writing.tensors import R, Tensor, constant, full, of_sizes, tensor_of
from ...converters import Node, converts
from .heads import appended, attended, head_size, joined_heads, parts_of, penalties, positions, split_heads, turned
from .options import require_unset
from .rotary import rotated


class _Cache(NamedTuple):
    """Where the new positions go. `starts` and `ends` are columns, with a row for each item."""

    old_room: Size
    room: Size
    new: Size
    is_first: Tensor  # whether the new positions are a prompt with no past
    starts: Tensor
    ends: Tensor  # of what is no padding

    @property
    def places(self) -> Tensor:
        return self.starts + positions(self.new)

    def named_places(self, position_ids: Tensor) -> Tensor:
        """A first prompt counts on from the first of them."""
        given = position_ids.astype(INDEX)
        return R("where", self.is_first, sliced(R("flatten", given), 0, 0, 1) + positions(self.new), given)

    def extended(self, past: Tensor | None, new: Tensor) -> Tensor:
        """Usually the past is full, and then it only grows."""
        joined = appended(None if past is None else past.with_shape([None, None, self.old_room, None]), turned(new))
        shape = [*joined.shape[:2], self.room, joined.shape[3]]

        def closed_up() -> Expr:
            targets = positions(self.room)
            sources = R("where", targets < self.starts, targets, targets - self.starts + of_sizes(self.old_room))
            is_held = sources < of_sizes(joined.shape[2])
            indices = R("expand_dims", R("where", is_held, sources, constant(0, INDEX)), [1, 3])
            moved = R("gather_elements", joined, R("broadcast_to", indices, shape), 2)
            return R("where", R("expand_dims", is_held, [1, 3]), moved, constant(0, joined.dtype)).expr()

        gaps = R("sum", of_sizes(self.old_room) - self.starts)
        only_grows = (gaps < 1) & R("equal", of_sizes(self.room), of_sizes(joined.shape[2]))
        return tensor_of(when(only_grows, joined.expr, closed_up), shape)

    def mask(self, is_causal: int, window: int, dtype: str) -> Tensor:
        """To add to the scores."""
        ends = R("minimum", self.places + 1, self.ends) if is_causal else self.ends
        ends, keys = R("expand_dims", ends, [1, 3]), positions(self.room)
        is_seen = (keys < ends) & (keys >= ends - window) if window > 0 else keys < ends
        return penalties(is_seen, -math.inf, dtype)


def _cache_for(query: Tensor, past: Tensor | None, seqlens_k: Tensor, total_sequence_length: Tensor) -> _Cache:
    """A first prompt starts at 0, and is padded at its end. Any other input ends at `seqlens_k`."""
    (batch, new), old_room = query.shape[:2], 0 if past is None else past.ranked([4]).shape[2]
    total = count_in(total_sequence_length, "total_sequence_length")
    ends = seqlens_k.astype(INDEX).reshape([batch, 1]) + 1
    is_first = R("equal", of_sizes(total), of_sizes(new))
    starts = R("where", is_first, constant(0, INDEX), ends - of_sizes(new))
    is_wrong = (starts < 0) | (starts > of_sizes(old_room)) | (ends < 1) | (ends > of_sizes(total))
    message = "{} of `seqlens_k` do not fit the past, the query and `total_sequence_length`"
    room = named(larger(total, old_room))
    return _Cache(old_room, room, new, is_first, unless_any(is_wrong, starts, message), ends)


def _by_heads(query: Tensor, key: Tensor | None, value: Tensor | None, counts: list[int]) -> list[Tensor]:
    if key is not None and value is not None:
        operands = [query, *[x.with_shape([*query.shape[:2], None]) for x in (key, value)]]
    elif key is None and value is None:
        operands = parts_of(query, [count * head_size(query.shape[-1], sum(counts)) for count in counts])
    else:
        raise ModelError("`key` and `value` must be given together")
    return list(map(split_heads, operands, counts))


def _normed(x: Tensor, weight: Tensor | None, epsilon: float) -> Tensor:
    return x if weight is None else R("nn.rms_norm", x, weight, [3], epsilon)


def _spelt_out(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float, softcap: float, sinks: Tensor | None
) -> Tensor:
    """For what the kernel lacks: a cap on the scores, and for each head a further score that has no value."""
    (batch, queries, heads, depth), (_, groups, keys, _) = query.shape, key.shape
    rows = head_size(heads, groups) * queries
    products = turned(query).reshape([batch, groups, rows, depth]) @ key.transpose([0, 1, 3, 2])
    scores = products.reshape([batch, heads, queries, keys]) * (scale or R("rsqrt", of_sizes(depth).astype(key.dtype)))
    scores = (R("tanh", scores / softcap) * softcap if softcap > 0 else scores) + bias
    if sinks is not None:
        scores = R("concat", [scores, R("broadcast_to", sinks.reshape([heads, 1, 1]), [batch, heads, queries, 1])], 3)
    weights = sliced(R("nn.softmax", scores, 3), 3, 0, keys).reshape([batch, groups, rows, keys])
    return joined_heads(turned((weights @ value).reshape([batch, heads, queries, value.shape[3]])))


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos_cache: Tensor | None,
    sin_cache: Tensor | None,
    position_ids: Tensor | None,
    attention_bias: Tensor | None,
    head_sink: Tensor | None,
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    q_norm_weight: Tensor | None,
    k_norm_weight: Tensor | None,
    query_seqlens: Tensor | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    softcap: float = 0.0,
    smooth_softmax: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
) -> list[Tensor]:
    """The mask says all. Telling the kernel that it is causal only spares it the later keys."""
    require_unset(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    require_unset(qk_output=qk_output, sliding_window_cache=sliding_window_cache)
    query, key, value = _by_heads(query.ranked([3]), key, value, [num_heads, kv_num_heads, kv_num_heads])
    cache = _cache_for(query, past_key, seqlens_k, total_sequence_length)
    query, key = _normed(query, q_norm_weight, qk_norm_epsilon), _normed(key, k_norm_weight, qk_norm_epsilon)
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ModelError("`do_rotary` needs `cos_cache` and `sin_cache`")
        places = cache.places if position_ids is None else cache.named_places(position_ids)
        query, key = [rotated(x, places, cos_cache, sin_cache, rotary_interleaved, heads_axis=2) for x in (query, key)]
    key, value = cache.extended(past_key, key), cache.extended(past_value, value)
    bias = cache.mask(causal, local_window_size, query.dtype)
    if attention_bias is not None:  # it need not cover the room that is left
        bias += padded(attention_bias.ranked([4]), [(0, 0)] * 3 + [(0, cache.room - attention_bias.shape[3])])
    sinks = full([num_heads], 0, query.dtype) if head_sink is None and smooth_softmax == 1 else head_sink
    if softcap > 0 or sinks is not None:
        return [_spelt_out(query, key, value, bias, scale, softcap, sinks), key, value]
    return [attended(query, key, value, bias, scale, "BottomRight" if causal else None), key, value]
