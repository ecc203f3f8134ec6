"""The idiom `softmax(query @ key * scale + bias) @ value`.

The operator reads each operand with its heads before or after its positions, so it absorbs the usual transpositions.
A scale of an operand stays with it: on the product, it might overflow.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...ir.dtypes import FLOATS, NARROW_FLOATS, finite_range
from ...ir.expr import Expr
from ..graph_patterns import GraphPattern, is_number, is_tuple_get_item, op, wildcard
from ..machinery.rewriting import Extent, MisfitError, Rule, Site

_TURNED = (0, 2, 1, 3)
_BATCH, _HEAD, _POSITION, _FEATURE = range(4)
_matmul, _transposed = op("matmul", "relay.nn.batch_matmul"), op("permute_dims")


def _reshaped(x: GraphPattern) -> GraphPattern:
    """Relay multiplies only at rank 3, and adds a mask at rank 4."""
    return op("reshape", "relay.reshape")(x, allows_more=True)


class _Laid(NamedTuple):
    """An operand of rank 4."""

    value: Expr
    has_heads_first: bool
    extents: Sequence[Extent]  # of its batch, head, position and feature


class _Scaling:
    def __init__(self, x: GraphPattern) -> None:
        self.number = is_number()
        self._quotient = x / self.number
        self.pattern = x * self.number | self._quotient

    def factor(self, site: Site) -> float:
        number = site.constant(self.number).value.item() if self.pattern in site else 1.0
        return 1 / number if self._quotient in site and number else number

    def applied(self, site: Site, x: Expr) -> Expr:
        return site.call(site.operator(self.pattern), x, site.constant(self.number)) if self.pattern in site else x


class _Operand:
    def __init__(self) -> None:
        self._source, self._plain = wildcard(), wildcard()
        self._moved = _transposed(self._source)
        self._scaling = _Scaling(self._moved)
        self.pattern = self._scaling.pattern | self._moved | self._plain

    def laid_out(self, site: Site, has_features_first: bool, lead: Sequence[object]) -> _Laid:
        """`lead` is the shape of the scores, without the queries and keys."""
        x = site[self._source if self._moved in site else self._plain]
        order = list(range(rank := len(shape := site.tensor(x).shape)))
        if self._moved in site:
            order = [axis % rank for axis in site.operator(self._moved).axes or order[::-1]]
        if rank not in (3, len(lead) + 2) or _rank(site, self.pattern) != rank:
            raise MisfitError
        if has_features_first:
            order[-2:] = order[:-3:-1]
        extents: list[Extent] = [(x, axis) for axis in order]
        x = self._scaling.applied(site, x)
        if len(lead) == 1:
            x, order, extents = site.call("expand_dims", x, axis=(0,)), [0, *[n + 1 for n in order]], [1, *extents]
        if tuple(order) == _TURNED:
            return _Laid(x, False, extents)
        x = x if order == sorted(order) else site.call("permute_dims", x, axes=tuple(order))
        return _Laid(x, True, extents) if len(order) == 4 else _split(site, x, [shape[axis] for axis in order], lead)


def _split(site: Site, x: Expr, shape: Sequence[object], lead: Sequence[object]) -> _Laid:
    """Its first axis into the batch and the heads."""
    sizes = [size for size in (*lead, *shape[1:]) if isinstance(size, int) and size]
    if len(sizes) < 4 or math.prod(sizes[:2]) != shape[0]:
        raise MisfitError
    return _Laid(site.call("relay.reshape", x, newshape=tuple(sizes)), True, sizes)


_QUERY, _KEY, _VALUE, _BIAS = _Operand(), _Operand(), _Operand(), wildcard()
_PRODUCTS = _matmul(_QUERY.pattern, _KEY.pattern)
_SCORES = _PRODUCTS | (_SPLIT := _reshaped(_PRODUCTS))
_ONCE = _Scaling(_SCORES)
_TWICE = _Scaling(_ONCE.pattern)
_SCALED = _SCORES | _ONCE.pattern | _TWICE.pattern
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
    layouts = [each.has_heads_first for each in (query, key, value)] + [_MOVED_BACK not in site]
    attributes = {
        "scale": _scale(site, weights.dtype),
        "heads_first": tuple(map(int, layouts)),
        "drops_nan": _GUARDED in site,
    }
    result = site.call("vm.attention", query.value, key.value, value.value, *bias, **attributes)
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
    site.presume_equal(key.extents[_HEAD], query.extents[_HEAD], or_one=True)
    for meaning in (_BATCH, _FEATURE):
        site.presume_equal(key.extents[meaning], query.extents[meaning])
    for meaning in (_BATCH, _HEAD, _POSITION):
        site.presume_equal(value.extents[meaning], key.extents[meaning])
    scores = [*query.extents[:_FEATURE], key.extents[_POSITION]]
    for each in bias:
        for axis in range(-len(site.tensor(each).shape), 0):
            site.presume_equal((each, axis), scores[axis], or_one=True)


def _scale(site: Site, dtype: str) -> float:
    """Two factors are merged only if neither can overflow. A subnormal one would have lost digits."""
    factors, (_, largest) = [_ONCE.factor(site), _TWICE.factor(site)], finite_range(dtype)
    scale = math.prod(factors)
    if not 4 / largest < abs(scale) <= largest or (_TWICE.pattern in site and max(map(abs, factors)) > 1):
        raise MisfitError
    return scale


ATTENTION = Rule(_MOVED_BACK | _MIXED, _attention, absorbs=_SOFTMAX)
