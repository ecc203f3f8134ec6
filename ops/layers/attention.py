"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from ...ir.dtypes import FLOATS, working_dtype
from ...ir.expr import Expr
from ...ir.loop_builder import (
    Operand,
    Stored,
    TensorSpec,
    Variable,
    allocate,
    grid,
    let,
    loop,
    require,
    room_of,
    shared_loop,
    when,
)
from ...ir.operator import Operator
from ...ir.scalar import (
    Dim,
    Index,
    Scalar,
    accumulate,
    all_of,
    cast,
    equal,
    maximum,
    minimum,
    negate,
    primitive,
    product,
    select,
)
from ..attributes import Ints
from ..derivatives import Term, call, number
from ..products.matrices import add_scaled_rows, dot_products
from ..products.product_loops import write_product
from ..products.tiles import Lines, Product, divided_up, extent, in_memory, ravelled, unravelled, uses_tiles
from ..reductions.keys import Extreme
from ..registry import operator
from ..rules import Array, common_dtype, require_dtype, require_rank
from ..shapes.broadcasting import require_stretches
from ..usage import Usage
from ..views import View
from .along_axis import Softmax
from .axis_terms import permuted, positions, sum_over, widened

_BLOCK_QUERIES = 192
_SOFTMAX_WORK = 8  # for each score, in accesses to memory
_Score = Callable[[Index, Scalar], Scalar]  # of a batch, a head, a query and a key, from their product
_PARAMETERS = "(query, key, value, bias=None, scale=None, causal_mask=None, window_size=None)"


def _swapped(at: Index, has_heads_first: int) -> Index:
    return (at[0], at[2], at[1], at[3]) if has_heads_first else at


class _ByPosition(View):
    """A tensor with the axes batch, position, head and feature, whose memory may have the heads first."""

    def __init__(self, x: Operand, has_heads_first: int) -> None:
        super().__init__(x, _swapped(x.shape, has_heads_first), lambda at: _swapped(at, has_heads_first))
        self._has_heads_first = has_heads_first

    def in_memory(self) -> _ByPosition:
        return _ByPosition(in_memory(self._base, self.dtype), self._has_heads_first)

    def lines(self, start: Callable[[Index, Dim], Index], runs_down: bool = False) -> Lines:
        """Each runs along the features, or down the positions."""
        shape = (room := room_of(self._base)).shape
        step = product(shape[2 + self._has_heads_first :]) if runs_down else 1
        return Lines(room, lambda at, line: ravelled(self._place(start(at, line)), shape), step, runs_down)


@operator(relax="nn.attention" + _PARAMETERS)
class Attention(Operator):
    """The axes are batch, position, head and feature, and neighbouring heads may share one of the keys and values.

    `bias` broadcasts to (batch, head, query, key). A window, which needs a causal mask, keeps the latest keys.
    """

    scale: float | None = None
    causal_mask: Literal["TopLeft", "BottomRight"] | None = None
    window_size: int | None = None
    heads_first = (0, 0, 0, 0)  # these two are attributes only of `vm.attention`
    drops_nan = False

    def infer(self, query: Operand, key: Operand, value: Operand, bias: Operand | None = None) -> TensorSpec:
        for operand, role in ((query, "the query"), (key, "the key"), (value, "the value")):
            require_rank(operand, 4, role)
        require_dtype(query, FLOATS)
        require(len(self.heads_first) == 4 and set(self.heads_first) <= {0, 1}, "`heads_first` must be four bits")
        query, key, value = map(_ByPosition, (query, key, value), self.heads_first)
        (batch, queries, heads, depth), (_, keys, groups, _) = query.shape, key.shape
        fits = all_of(map(equal, key.shape, (batch, *value.shape[1:3], depth))) & equal(value.shape[0], batch)
        require(fits, "the query {}, the key {} and the value {} do not fit", query.shape, key.shape, value.shape)
        divides = ((groups > 0) | equal(heads, 0)) & equal(heads % maximum(groups, 1), 0)
        require(divides, "{} heads of the query do not divide among {} of the key", heads, groups)
        if self.window_size is not None:
            require(self.causal_mask is not None, "`window_size` needs a `causal_mask`")
            require(self.window_size > 0, "`window_size` must be positive, not {}", self.window_size)
        if bias is not None:
            common_dtype(query, bias)
            require_stretches(bias.shape, (batch, heads, queries, keys))
        return TensorSpec(
            _swapped((batch, queries, heads, value.shape[3]), self.heads_first[3]), common_dtype(query, key, value)
        )

    def reference(self, query: Array, key: Array, value: Array, bias: Array | None = None) -> Array:
        q, k, v = (
            x.astype("float64").swapaxes(1, 2 - first)
            for x, first in zip((query, key, value), self.heads_first, strict=False)
        )
        k, v = (x.repeat(q.shape[1] // max(x.shape[1], 1), 1) for x in (k, v))
        scores = q @ k.swapaxes(2, 3) * (1 / np.sqrt(q.shape[3]) if self.scale is None else self.scale)
        scores = scores if bias is None else scores + bias
        (queries, keys), result = scores.shape[2:], np.zeros((*q.shape[:3], v.shape[3]))
        for row in range(queries if result.size else 0):
            end = {None: keys, "TopLeft": row + 1, "BottomRight": row + 1 + abs(keys - queries)}[self.causal_mask]
            seen = slice(max(end - (self.window_size or end), 0), end)
            weights = Softmax().reference(scores[:, :, row, np.newaxis, seen])
            weights = np.where(np.isnan(weights) & self.drops_nan, 0, weights)
            result[:, :, row] = (weights @ v[:, :, seen])[:, :, 0]
        return result.swapaxes(1, 2 - self.heads_first[3]).astype(query.dtype)

    def _seen(self, row: Dim, queries: Dim, keys: Dim) -> tuple[Dim, Dim]:
        """The first key that a query attends to, and how many."""
        if self.causal_mask is None:
            return 0, keys
        end = row + 1 + (maximum(keys - queries, queries - keys) if self.causal_mask == "BottomRight" else 0)
        first = 0 if self.window_size is None else let(maximum(end - self.window_size, 0))
        return first, let(maximum(minimum(end, keys) - first, 0))

    def compute(self, out: Stored, query: Operand, key: Operand, value: Operand, bias: Operand | None = None) -> None:
        query, key, value, out = map(_ByPosition, (query, key, value, out), self.heads_first)
        wide = working_dtype(out.dtype)
        scale = let(1 / primitive("sqrt", cast(query.shape[3], wide))) if self.scale is None else self.scale

        def score(at: Index, total: Scalar) -> Scalar:
            return total * scale + (0.0 if bias is None else cast(bias.broadcast(at), wide))

        with when(out.size > 0):
            if not uses_tiles((*query.shape, *value.shape[1::2]), out.dtype):
                return self._write_by_rows(out, query, key, value, score)
            operands = [x.in_memory() for x in (query, key, value)]
            if self.causal_mask is None:
                return self._write_by_blocks(out, *operands, score=score)
            is_finite = _is_finite(operands[2])  # or a weight of 0 would not hide a masked value
            with when(is_finite):
                self._write_by_blocks(out, *operands, score=score)
            with when(negate(is_finite)):
                self._write_by_rows(out, query, key, value, score)

    def _write_by_rows(self, out: Stored, query: Operand, key: Operand, value: Operand, score: _Score) -> None:
        """One query at a time, so that the scores take one row of memory and masked keys take no time."""
        (batch, queries, heads, depth), (_, keys, groups, _) = query.shape, key.shape
        wide = working_dtype(out.dtype)
        scores, totals = allocate([keys], wide), allocate(out.shape[3:], wide)
        with grid((batch, heads, queries)) as (item, head, row):
            group, (first, count) = let(head // maximum(heads // maximum(groups, 1), 1)), self._seen(row, queries, keys)
            products = dot_products(
                lambda k: query[item, row, head, k], lambda j, k: key[item, first + j, group, k], count, depth, wide
            )
            for j, total in products:
                scores[j] = score((item, head, row, first + j), total)
            _softmax_in_place(scores, count, self.drops_nan)
            add_scaled_rows(totals, scores.__getitem__, lambda k, j: value[item, first + j, group, k], count, wide)
            with loop(totals.size) as k:
                out[item, row, head, k] = cast(totals[k], out.dtype)

    def _write_by_blocks(self, out: Stored, *operands: _ByPosition, score: _Score) -> None:
        """Two tiled products for each block of queries, over the keys that any of them sees."""
        query, key, value = operands
        (batch, queries, heads, depth), (_, keys, groups, width) = query.shape, value.shape
        height = let(minimum(queries, _BLOCK_QUERIES))
        scores, sharing = allocate((heads, height, keys), query.dtype), let(maximum(heads // maximum(groups, 1), 1))
        with grid((batch, divided_up(queries, _BLOCK_QUERIES))) as (item, block):
            top = let(block * _BLOCK_QUERIES)
            rows = extent(top, height, queries)
            start, end = self._seen(top, queries, keys)[0], sum(self._seen(top + rows - 1, queries, keys))
            span = let(maximum(minimum(end, keys) - start, 0))

            def store_score(at: Index, row: Dim) -> Callable[[Dim, Scalar], None]:
                return lambda j, total: scores.__setitem__(
                    (*at, row, j), score((item, *at, top + row, start + j), total)
                )

            def store_result(at: Index, row: Dim) -> Callable[[Dim, Scalar], None]:
                return lambda k, total: out.__setitem__((item, top + row, *at, k), cast(total, out.dtype))

            asked = query.lines(lambda at, row: (item, top + row, *at, 0))
            offered = key.lines(lambda at, j: (item, start + j, at[0] // sharing, 0))
            write_product(Product((heads,), rows, span, depth, asked, offered, store_score))
            with shared_loop(heads * rows, heads * rows * span * _SOFTMAX_WORK) as line:
                head, row = unravelled(line, (heads, rows))
                first, count = self._seen(top + row, queries, keys)
                seen = View(scores, [span], lambda at: (head, row, *at))
                _weigh(seen, let(minimum(first - start, span)), count, self.drops_nan)
            weights = Lines(scores, lambda at, row: ravelled((*at, row, 0), scores.shape))
            values = value.lines(lambda at, k: (item, start, at[0] // sharing, k), runs_down=True)
            write_product(Product((heads,), rows, width, span, weights, values, store_result))

    def pullback(self, gradient: Term, result: Term, *operands: Term) -> tuple[Term, ...]:
        """The weights are computed again, which takes less than keeping them would."""
        orders = [(0, 1, 2, 3) if first else (0, 2, 1, 3) for first in self.heads_first]
        query, key, value, gradient = map(permuted, map(widened, (*operands[:3], gradient)), orders)
        scale = 1 / call("sqrt", query.sizes[3].cast(query.dtype)) if self.scale is None else self.scale
        heads = _SharedHeads(query, key)
        scores = heads.apart(_products(heads.joined(query), key)) * scale
        weights = self._weights(scores + widened(operands[3]) if operands[3:] else scores)
        mean = sum_over(gradient * permuted(widened(result), orders[3]), [3])
        of_scores = weights * (heads.apart(_products(heads.joined(gradient), value)) - mean)
        of_query = heads.apart(call("relax.matmul", heads.joined(of_scores), key)) * scale
        of_key = _products_down(heads.joined(of_scores), heads.joined(query)) * scale
        of_value = _products_down(heads.joined(weights), heads.joined(gradient))
        found = [*map(permuted, (of_query, of_key, of_value), orders), *map(of_scores.summed_to, operands[3:])]
        return tuple(each.cast(result.dtype) for each in found)

    def _weights(self, scores: Term) -> Term:
        if self.causal_mask is not None:
            surplus = call("abs", scores.sizes[3] - scores.sizes[2]) if self.causal_mask == "BottomRight" else 0
            age = positions(scores, 2) + surplus - positions(scores, 3)
            is_seen = age >= 0 if self.window_size is None else call("logical_and", age >= 0, age < self.window_size)
            masked = call("where", is_seen, scores, number(-math.inf, scores.dtype))
            weights = call("nn.softmax", masked).only_if(is_seen)
        else:
            weights = call("nn.softmax", scores)
        return weights.only_if(weights.equals(weights)) if self.drops_nan else weights

    def spelt_out(self, use: Usage, *operands: Expr) -> Expr | None:
        is_misnamed = len(operands) == 4 and self.name == "nn.attention"
        return use.call("nn.attention_bias", *operands, **self.attributes) if is_misnamed else None


class _SharedHeads:
    """The heads that share a key count as one with more queries. Tensors have their heads first."""

    def __init__(self, query: Term, key: Term) -> None:
        self._are_shared = query.shape[1] is None or query.shape[1] != key.shape[1]
        self._query, self._groups = query.sizes[:3], key.sizes[1]

    def joined(self, x: Term) -> Term:
        batch, heads, queries = self._query
        rows = heads // call("maximum", self._groups, number(1)) * queries
        return x.reshaped([batch, self._groups, rows, x.sizes[3]]) if self._are_shared else x

    def apart(self, x: Term) -> Term:
        return x.reshaped([*self._query, x.sizes[3]]) if self._are_shared else x


def _products(left: Term, right: Term) -> Term:
    """Of each row with each."""
    return call("relax.matmul", left, permuted(right, (0, 1, 3, 2)))


def _products_down(left: Term, right: Term) -> Term:
    """Of each column with each. The result is what is transposed, as the left operand is the large one."""
    return permuted(call("relax.matmul", permuted(right, (0, 1, 3, 2)), left), (0, 1, 3, 2))


def _is_finite(x: Stored) -> Scalar:
    zero = Variable(0, x.dtype)
    with grid(x.shape) as at:
        zero.value = accumulate(zero.value, x[at], 0)
    return let(equal(zero.value, 0))


def _weigh(scores: Stored, first: Dim, count: Dim, drops_nan: bool) -> None:
    """The softmax of the scores that are seen, and zeros for the others."""
    _softmax_in_place(View(scores, [count], lambda at: (first + at[0],)), count, drops_nan)
    for start, stop in ((0, first), (first + count, scores.size)):
        with loop(stop, start) as j:
            scores[j] = 0


@operator(relax="nn.attention_bias" + _PARAMETERS)
class AttentionWithBias(Attention):
    """The same as `nn.attention`."""


@operator(relax="vm.attention")
class SpeltOutAttention(Attention):
    """Made by the compiler. `heads_first` is 1 for each of query, key, value and result that has its heads first."""

    heads_first: Ints = (0, 0, 0, 0)
    drops_nan: bool = False  # a weight that is NaN counts as 0


def _softmax_in_place(scores: Stored, count: Dim, drops_nan: bool) -> None:
    largest = Extreme("max", scores.dtype)
    found, total = Variable(largest.start, largest.dtype), Variable(0.0)
    with loop(count) as j:
        found.value = largest.combined(found.value, scores[j])
    peak = let(largest.value(found.value))
    with loop(count) as j:
        scores[j] = primitive("exp", scores[j] - peak)
    with loop(count) as j:
        total.value = accumulate(total.value, cast(scores[j], "float64"))
    factor = let(cast(1 / total.value, scores.dtype))
    with loop(count) as j:
        weight = let(scores[j] * factor)
        scores[j] = select(equal(weight, weight), weight, 0) if drops_nan else weight
