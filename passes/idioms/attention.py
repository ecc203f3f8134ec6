"""The idiom `softmax(query @ key * scale + bias) @ value`.

The operator reads each operand with its heads before or after its positions, so it absorbs the usual transpositions,
and the copies of keys and values that several heads share.
A scale of an operand stays with it: on the product, it might overflow.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...base.errors import known_as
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


class _Sharing:
    """A tensor, perhaps one in which each head is repeated for the queries that share it."""

    def __init__(self) -> None:
        self._shared = wildcard()
        self._spread = op("broadcast_to")(unit := op("expand_dims")(self._shared), allows_more=True)
        self._unit, self._repeated = unit, op("repeat")(self._shared)
        self.pattern = _reshaped(self._spread) | self._repeated | wildcard()

    def heads(self, site: Site, axis: int) -> int | None:
        """How many there were, if this is the axis that is repeated."""
        if self._shared not in site:
            return None
        few, many = site.tensor(site[self._shared]).shape, site.tensor(site[self.pattern]).shape
        if not len(few) == len(many) == 4 or None in many or not isinstance(count := few[axis], int):
            return None
        if not isinstance(whole := many[axis], int) or not 0 < count < whole or whole % count:
            return None
        if self._repeated in site:
            return count if site.operator(self._repeated).axis in (axis, axis - 4) else None
        unit, spread = [(*few[: axis + 1], size, *few[axis + 1 :]) for size in (1, whole // count)]
        is_plain = (site.tensor(site[self._unit]).shape, site.tensor(site[self._spread]).shape) == (unit, spread)
        return count if is_plain and None not in few else None

    def unrepeated(self, site: Site, axis: int) -> tuple[Expr, list[Extent]]:
        """The extents are those of the repeated one."""
        x, many = site[self._shared], site.tensor(site[self.pattern]).shape
        sizes: Any = zip(site.tensor(x).shape, many, strict=True)
        for at, (before, after) in enumerate(sizes):
            if at != axis:
                site.presume_equal(before, after)
        return x, [known_as(int, many[at]) if at == axis else (x, at) for at in range(4)]


class _Operand:
    def __init__(self) -> None:
        self._source, self._plain = _Sharing(), _Sharing()
        self._moved = _transposed(self._source.pattern)
        self._scaling = _Scaling(self._moved)
        self.pattern = self._scaling.pattern | self._moved | self._plain.pattern

    def _origin(self, site: Site) -> tuple[_Sharing, list[int]]:
        """The tensor that is read, and the order of its axes."""
        origin = self._source if self._moved in site else self._plain
        order = list(range(rank := _rank(site, origin.pattern)))
        if self._moved in site:
            order = [axis % rank for axis in site.operator(self._moved).axes or order[::-1]]
        return origin, order

    def shared_heads(self, site: Site) -> int | None:
        origin, order = self._origin(site)
        return origin.heads(site, order[_HEAD]) if len(order) == 4 else None

    def laid_out(self, site: Site, has_features_first: bool, lead: Sequence[object], shares: bool = False) -> _Laid:
        """`lead` is the shape of the scores, without the queries and keys."""
        origin, order = self._origin(site)
        rank = len(shape := site.tensor(x := site[origin.pattern]).shape)
        if rank not in (3, len(lead) + 2) or _rank(site, self.pattern) != rank:
            raise MisfitError
        if has_features_first:
            order[-2:] = order[:-3:-1]
        x, own = origin.unrepeated(site, order[_HEAD]) if shares else (x, [(x, axis) for axis in range(rank)])
        extents: list[Extent] = [own[axis] for axis in order]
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
    shares = (groups := _KEY.shared_heads(site)) is not None and groups == _VALUE.shared_heads(site)
    query, key = _QUERY.laid_out(site, flips_query, lead), _KEY.laid_out(site, not flips_key, lead, shares)
    value, bias = _VALUE.laid_out(site, flips_value, lead, shares), [site[_BIAS]] if _BIAS in site else []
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
