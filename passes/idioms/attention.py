"""The idiom `softmax(query @ key * scale + bias) @ value`.

The operator reads each operand with its heads before or after its positions, so it absorbs the usual transpositions.
A scale of an operand stays with it: on the product, it might overflow.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pyrsistent import pvector

from ...ir.dtypes import FLOATS, NAMES, NARROW_FLOATS, finite_range
from ...ir.expr import Expr
from ..graph_patterns import GraphPattern, is_number, is_tuple_get_item, op, wildcard
from ..machinery.rewriting import Axis, MisfitError, Rule, Site

_AS_IT_IS, _TURNED = (0, 1, 2, 3), (0, 2, 1, 3)
_BATCH, _HEAD, _POSITION, _FEATURE = _AS_IT_IS
_matmul, _transposed = op("matmul", "relay.nn.batch_matmul"), op("permute_dims")


def _reshaped(x: GraphPattern) -> GraphPattern:
    """Relay multiplies only at rank 3, and adds a mask at rank 4."""
    return op("reshape", "relay.reshape")(x, allows_more=True)


class _Laid(NamedTuple):
    """An operand of rank 4."""

    atom: Expr
    order: Sequence[int]  # where its batch, head, position and feature are

    def axis(self, meaning: int) -> Axis:
        return self.atom, self.order[meaning]


class _Operand:
    def __init__(self) -> None:
        self._source, self._number, self._plain = wildcard(), is_number(), wildcard()
        self._moved = _transposed(self._source)
        self._scaled = [self._moved * self._number, self._moved / self._number]
        self.pattern = self._scaled[0] | self._scaled[1] | self._moved | self._plain

    def laid_out(self, site: Site, has_features_first: bool, lead: Sequence[object]) -> _Laid:
        """`lead` is the shape of the scores, without the queries and keys."""
        x = site[self._source if self._moved in site else self._plain]
        order = list(range(rank := len(site.tensor(x).shape)))
        if self._moved in site:
            order = [axis % rank for axis in site.operator(self._moved).axes or order[::-1]]
        for scaled in [each for each in self._scaled if each in site]:
            x = site.named(replace(site.application(scaled), args=pvector([x, site.constant(self._number)])))
        if rank not in (3, len(lead) + 2) or len(site.tensor(x).shape) != rank:
            raise MisfitError
        if has_features_first:
            order[-2:] = order[:-3:-1]
        if len(lead) == 1:
            x, order = site.named(site.call("expand_dims", x, axis=(0,))), [0, *[axis + 1 for axis in order]]
        if tuple(order) == _TURNED:
            return _Laid(x, order)
        x = x if order == sorted(order) else site.named(site.call("permute_dims", x, axes=tuple(order)))
        return _Laid(x if len(order) == 4 else site.named(_with_shape(site, x, lead)), _AS_IT_IS)


def _with_shape(site: Site, x: Expr, lead: Sequence[object]) -> Expr:
    shape = site.tensor(x).shape
    sizes = [size for size in (*lead, *shape) if isinstance(size, int) and size]
    if len(sizes) < len(lead) + len(shape) or math.prod(sizes[: len(lead)]) != shape[0]:
        raise MisfitError
    return site.call("relay.reshape", x, newshape=(*lead, *shape[1:]))


_QUERY, _KEY, _VALUE, _BIAS, _SCALE = _Operand(), _Operand(), _Operand(), wildcard(), is_number()
_PRODUCTS = _matmul(_QUERY.pattern, _KEY.pattern)
_SCORES = _PRODUCTS | (_SPLIT := _reshaped(_PRODUCTS))
_SCALED = _SCORES | _SCORES * _SCALE | (_DIVIDED := _SCORES / _SCALE)
_SOFTMAX = op("nn.softmax")(_SCALED | _SCALED + _BIAS)
_GUARDED = op("where")(op("isnan")(_SOFTMAX), is_number(0), _SOFTMAX)  # PyTorch's, for a query that sees no key
_WEIGHTS = _SOFTMAX | _GUARDED | is_tuple_get_item(op("nn.dropout")(_SOFTMAX), 0)
_MIXED = _matmul(_WEIGHTS | (_JOINED := _reshaped(_WEIGHTS)), _VALUE.pattern)
_MOVED_BACK = _transposed(_MIXED).has_attr({"axes": _TURNED})


def _attention(site: Site) -> Expr | None:
    products, weights, mixed = (site.tensor(site[part]) for part in (_PRODUCTS, _SOFTMAX, _MIXED))
    rank, lead = len(weights.shape), weights.shape[:-2]
    (flips_query, flips_key), (flips_weights, flips_value) = (site.operator(x).transposes for x in (_PRODUCTS, _MIXED))
    if rank not in (3, 4) or site.operator(_SOFTMAX).axis % rank != rank - 1 or flips_weights:
        return None
    if weights.dtype not in FLOATS or weights.dtype in NARROW_FLOATS or not _has_plain_reshapes(site):
        return None
    query, key = _QUERY.laid_out(site, flips_query, lead), _KEY.laid_out(site, not flips_key, lead)
    value, bias = _VALUE.laid_out(site, flips_value, lead), [site[_BIAS]] if _BIAS in site else []
    _presume_no_stretching(site, query, key, value, bias)
    layouts = [each.order == _AS_IT_IS for each in (query, key, value)] + [_MOVED_BACK not in site]
    attributes = {"scale": _scale(site), "heads_first": tuple(map(int, layouts)), "drops_nan": _GUARDED in site}
    result = site.call("vm.attention", query.atom, key.atom, value.atom, *bias, **attributes)
    if rank == 3:
        return site.call("squeeze", result, axis=(0,))
    return result if len(products.shape) == 4 else site.call("relay.reshape", result, newshape=mixed.shape)


def _has_plain_reshapes(site: Site) -> bool:
    """None, or one that splits the products' first axis in two and one that joins them again."""
    if _SPLIT not in site or _JOINED not in site:
        return _SPLIT not in site and _JOINED not in site and _rank(site, _PRODUCTS) == _rank(site, _SOFTMAX)
    products, split, weights, joined = (site.tensor(site[part]) for part in (_PRODUCTS, _SPLIT, _SOFTMAX, _JOINED))
    is_static = all(isinstance(size, int) for size in split.shape)
    return is_static and (products, split) == (joined, weights) and products.shape[1:] == split.shape[2:]


def _rank(site: Site, part: GraphPattern) -> int:
    return len(site.tensor(site[part]).shape)


def _presume_no_stretching(site: Site, query: _Laid, key: _Laid, value: _Laid, bias: Sequence[Expr]) -> None:
    """The formula broadcasts every operand. The operator stretches only the bias, and one head of keys."""
    site.presume_equal(key.axis(_HEAD), query.axis(_HEAD), or_one=True)
    for meaning in (_BATCH, _FEATURE):
        site.presume_equal(key.axis(meaning), query.axis(meaning))
    for meaning in (_BATCH, _HEAD, _POSITION):
        site.presume_equal(value.axis(meaning), key.axis(meaning))
    scores = [*map(query.axis, (_BATCH, _HEAD, _POSITION)), key.axis(_POSITION)]
    for each in bias:
        for axis in range(-len(site.tensor(each).shape), 0):
            site.presume_equal((each, axis), scores[axis], or_one=True)


def _scale(site: Site) -> float:
    if _SCALE not in site:
        return 1.0
    number = site.constant(_SCALE).value
    scale, (_, largest) = number.item(), finite_range(NAMES[number.dtype])
    scale = 1 / scale if _DIVIDED in site and scale else scale
    if not 4 / largest < abs(scale) <= largest:  # a subnormal one has lost digits
        raise MisfitError
    return scale


ATTENTION = Rule(_MOVED_BACK | _MIXED, _attention, absorbs=_SOFTMAX)
