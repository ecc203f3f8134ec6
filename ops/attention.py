"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from ..ir.dtypes import FLOATS
from ..ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, let, loop, require, when
from ..ir.operator import Operator
from ..ir.scalar import Dim, accumulate, all_of, cast, equal, maximum, minimum, primitive
from .broadcasting import require_stretches
from .normalization import Softmax
from .products import add_scaled_rows, dot_products
from .registry import operator
from .rules import Array, common_dtype, require_dtype, require_rank, working_dtype

_PARAMETERS = "(query, key, value, bias=None, scale=None, causal_mask=None, window_size=None)"


@operator(relax="nn.attention" + _PARAMETERS)
class Attention(Operator):
    """The axes are batch, position, head and feature, and neighbouring heads may share one of the keys and values.

    `bias` broadcasts to (batch, head, query, key). A window, which needs a causal mask, keeps the latest keys.
    """

    scale: float | None = None
    causal_mask: Literal["TopLeft", "BottomRight"] | None = None
    window_size: int | None = None

    def infer(self, query: Operand, key: Operand, value: Operand, bias: Operand | None = None) -> TensorSpec:
        for operand, role in ((query, "the query"), (key, "the key"), (value, "the value")):
            require_rank(operand, 4, role)
        require_dtype(query, FLOATS)
        (batch, queries, heads, depth), (_, keys, groups, _) = query.shape, key.shape
        fits = all_of(map(equal, key.shape, (batch, *value.shape[1:3], depth))) & equal(value.shape[0], batch)
        require(fits, "the query {}, the key {} and the value {} do not fit", query.shape, key.shape, value.shape)
        divides = (groups > 0) & equal(heads % maximum(groups, 1), 0)
        require(divides, "{} heads of the query do not divide among {} of the key", heads, groups)
        if self.window_size is not None:
            require(self.causal_mask is not None, "`window_size` needs a `causal_mask`")
            require(self.window_size > 0, "`window_size` must be positive, not {}", self.window_size)
        if bias is not None:
            common_dtype(query, bias)
            require_stretches(bias.shape, (batch, heads, queries, keys))
        return TensorSpec((batch, queries, heads, value.shape[3]), common_dtype(query, key, value))

    def reference(self, query: Array, key: Array, value: Array, bias: Array | None = None) -> Array:
        q, k, v = (x.astype("float64").swapaxes(1, 2) for x in (query, key, value))
        k, v = (x.repeat(q.shape[1] // x.shape[1], 1) for x in (k, v))
        scores = q @ k.swapaxes(2, 3) * (1 / np.sqrt(q.shape[3]) if self.scale is None else self.scale)
        scores = scores if bias is None else scores + bias
        (queries, keys), result = scores.shape[2:], np.zeros((*q.shape[:3], v.shape[3]))
        for row in range(queries if result.size else 0):
            end = {None: keys, "TopLeft": row + 1, "BottomRight": row + 1 + abs(keys - queries)}[self.causal_mask]
            seen = slice(max(end - (self.window_size or end), 0), end)
            weights = Softmax().reference(scores[:, :, row, np.newaxis, seen])
            result[:, :, row] = (weights @ v[:, :, seen])[:, :, 0]
        return result.swapaxes(1, 2).astype(query.dtype)

    def _seen(self, row: Dim, queries: Dim, keys: Dim) -> tuple[Dim, Dim]:
        """The first key that a query attends to, and how many."""
        if self.causal_mask is None:
            return 0, keys
        end = row + 1 + (maximum(keys - queries, queries - keys) if self.causal_mask == "BottomRight" else 0)
        first = 0 if self.window_size is None else let(maximum(end - self.window_size, 0))
        return first, let(maximum(minimum(end, keys) - first, 0))

    def compute(self, out: Stored, query: Operand, key: Operand, value: Operand, bias: Operand | None = None) -> None:
        """One query at a time, so that the scores take one row of memory and masked keys take no time."""
        (batch, queries, heads, depth), (_, keys, groups, _) = query.shape, key.shape
        wide = working_dtype(out.dtype)
        scale = let(1 / primitive("sqrt", cast(depth, wide))) if self.scale is None else self.scale
        scores, totals = allocate([keys], wide), allocate(out.shape[3:], wide)
        with when(out.size > 0), grid((batch, heads, queries)) as (item, head, row):
            group, (first, count) = let(head // maximum(heads // groups, 1)), self._seen(row, queries, keys)
            products = dot_products(
                lambda k: query[item, row, head, k], lambda j, k: key[item, first + j, group, k], count, depth, wide
            )
            for j, total in products:
                extra = 0.0 if bias is None else cast(bias.broadcast((item, head, row, first + j)), wide)
                scores[j] = total * scale + extra
            _softmax_in_place(scores, count)
            add_scaled_rows(totals, scores.__getitem__, lambda k, j: value[item, first + j, group, k], count, wide)
            with loop(totals.size) as k:
                out[item, row, head, k] = cast(totals[k], out.dtype)


@operator(relax="nn.attention_bias" + _PARAMETERS)
class AttentionWithBias(Attention):
    """The same as `nn.attention`."""


def _softmax_in_place(scores: Stored, count: Dim) -> None:
    peak, total = Variable(-math.inf, scores.dtype), Variable(0.0)
    with loop(count) as j:
        peak.value = primitive("running_max", peak.value, scores[j])
    with loop(count) as j:
        scores[j] = primitive("exp", scores[j] - peak.value)
    with loop(count) as j:
        total.value = accumulate(total.value, cast(scores[j], "float64"))
    factor = let(cast(1 / total.value, scores.dtype))
    with loop(count) as j:
        scores[j] *= factor
