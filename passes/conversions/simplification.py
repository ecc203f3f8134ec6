"""Rules that give a model fewer or plainer operators. They may change its rounding, and drop a check of sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...ir.dtypes import FLOATS
from ...ir.expr import Apply, Expr, Tuple, constant
from ...ir.module import Module
from ...ops.images.layouts import LayoutTransform
from ...ops.images.pool_parts import Pool
from ..graph_patterns import Is, is_const, is_number, op, wildcard
from ..machinery.rewriting import MisfitError, Rule, Site, repeatedly_rewritten, rewritten, with_attributes
from ..requested.tidying import tidied
from .building import laid_along, reshaped, static_shape

X, Y = wildcard(), wildcard()


def _call_of(test: Callable[[Any], bool], *operands: Any) -> Any:
    return Is(lambda value: isinstance(value, Apply) and test(value.operator)) & wildcard()(*operands, allows_more=True)


def _pass(rules: Sequence[Rule]) -> Callable[[Module], Module]:
    return lambda module: repeatedly_rewritten(module, rules, tidied)


def _itself_if_alike(site: Site) -> Expr | None:
    type = site.tensor(site[X])
    return site[X] if type is site.root.var.type and not type.has_unknown_dim else None


# Shapes

_RESHAPE = _call_of(lambda operator: operator.keeps_order, X)
_RESHAPES = _call_of(lambda operator: operator.keeps_order, _RESHAPE)
_RESHAPE_RULES = [
    Rule(_RESHAPE, _itself_if_alike),
    Rule(_RESHAPES, lambda site: reshaped(site, site[X], static_shape(site, site.root.var))),
]
_TRANSPOSE = op("permute_dims", "relay.layout_transform")(X)
_TRANSPOSES = op("permute_dims", "relay.layout_transform")(_TRANSPOSE)


def _order_of(operator: Any, rank: int) -> list[int]:
    if not isinstance(operator, LayoutTransform):
        return [axis % rank for axis in (range(rank)[::-1] if operator.axes is None else operator.axes)]
    if not (operator.src_layout + operator.dst_layout).isalpha():
        raise MisfitError
    return [operator.src_layout.index(letter) for letter in operator.dst_layout]


def _one_transpose(site: Site) -> Expr | None:
    rank = len(site.tensor(site[X]).shape)
    order = _order_of(site.operator(_TRANSPOSE), rank)
    if _TRANSPOSES in site:
        order = [order[axis] for axis in _order_of(site.operator(_TRANSPOSES), rank)]
    if order == list(range(rank)):
        return site[X]
    return site.call("permute_dims", site[X], axes=tuple(order)) if _TRANSPOSES in site else None


TRANSPOSE_RULES = [Rule(_TRANSPOSES, _one_transpose), Rule(_TRANSPOSE, _one_transpose)]


def _with_shape(name: str) -> Callable[[Site], Expr]:
    """For an operator that takes its shape from another tensor."""

    def build(site: Site) -> Expr:
        typed = {"dtype": site.tensor(site.root.var).dtype} if name in ("zeros", "ones", "full") else {}
        operands = [site[Y]] if Y in site else []
        return site.call(f"relay.{name}", *operands, shape=static_shape(site, site.root.var), **typed)

    return build


_LIKE_RULES = [
    Rule(op("zeros_like")(X), _with_shape("zeros")),
    Rule(op("ones_like")(X), _with_shape("ones")),
    Rule(op("full_like")(X, Y), _with_shape("full")),
    Rule(op("relay.broadcast_to_like")(Y, X), _with_shape("broadcast_to")),
    Rule(op("collapse_sum_like")(Y, X), _with_shape("collapse_sum_to")),
    Rule(op("relay.reshape_like")(X, Y), lambda site: reshaped(site, site[X], static_shape(site, site.root.var))),
    Rule(op("relay.cast_like")(X, Y), lambda site: site.call("astype", site[X], dtype=site.tensor(site[Y]).dtype)),
]

# Numbers

_CAST = op("astype")(X)
_CLIP = op("relay.clip")(X)
_CLIPS = op("relay.clip")(_CLIP)
_FILLED = op("relay.zeros", "relay.ones")() | op("relay.full")(Y)
_WITH_FILLED = op("add", "multiply")(X, _FILLED)


def _one_cast(site: Site) -> Expr | None:
    """Where the first loses nothing."""
    old, between, new = (site.tensor(each).dtype for each in (site[X], site[_CAST], site.root.var))
    is_exact = (old in FLOATS) == (between in FLOATS) and np.can_cast(old, between)
    return site.call("astype", site[X], dtype=new) if is_exact else None


def _one_clip(site: Site) -> Expr:
    inner, outer = site.operator(_CLIP), site.operator(_CLIPS)
    low, high = (min(max(bound, outer.a_min), outer.a_max) for bound in (inner.a_min, inner.a_max))
    return site.call("relay.clip", site[X], a_min=min(low, high), a_max=high)


def _with_one_number(site: Site) -> Expr | None:
    dtype, filled = site.tensor(site[_FILLED]).dtype, site.operator(_FILLED)
    if _itself_if_alike(site) is None or (Y in site and site.tensor(site[Y]).dtype != dtype):
        return None
    number = site[Y] if Y in site else constant(np.array(filled.name == "ones", dtype))
    return site.call(site.operator(_WITH_FILLED), site[X], number)


_ZERO, _ONE = is_number(0), is_number(1)
_NUMBER_RULES = [
    Rule(_CAST | X + _ZERO | X - _ZERO | X * _ONE | X / _ONE, _itself_if_alike),
    Rule(op("astype")(_CAST), _one_cast),
    Rule(_CLIPS, _one_clip),
    Rule(_WITH_FILLED, _with_one_number),
    Rule(Y / op("sqrt")(X), lambda site: site.call("multiply", site[Y], site.call("rsqrt", site[X]))),
]

simplify_expressions = _pass([*_RESHAPE_RULES, *TRANSPOSE_RULES, *_LIKE_RULES, *_NUMBER_RULES])
drop_redundant_reshapes = _pass(_RESHAPE_RULES)
merge_transposes = _pass(TRANSPOSE_RULES)

# Layers

_GAMMA, _BETA, _MEAN, _VARIANCE = (wildcard() for _ in range(4))
_BATCH_NORM = op("nn.batch_norm", "relay.nn.batch_norm")(X, _GAMMA, _BETA, _MEAN, _VARIANCE)
_LAYER_NORM = op("relay.nn.layer_norm")(X, _GAMMA, _BETA)
_BIAS = op("relay.nn.bias_add")(X, Y)


def _inverse_deviation(site: Site, variance: Expr, epsilon: float) -> Expr:
    return site.call("rsqrt", site.call("add", variance, constant(np.array(epsilon, site.tensor(site[X]).dtype))))


def _batch_norm_as_arithmetic(site: Site) -> Expr | None:
    norm, rank = site.operator(_BATCH_NORM), len(site.tensor(site[X]).shape)
    if getattr(norm, "training", False):
        return None
    scale = _inverse_deviation(site, site[_VARIANCE], norm.epsilon)
    scale = site.named(site.call("multiply", scale, site[_GAMMA]) if norm.scale else scale)
    shift = site.call("multiply", site.call("negative", site[_MEAN]), scale)
    shift = site.call("add", shift, site[_BETA]) if norm.center else shift
    scaled = site.call("multiply", site[X], laid_along(site, scale, norm.axis, rank))
    return Tuple(
        pvector([site.call("add", scaled, laid_along(site, shift, norm.axis, rank)), site[_MEAN], site[_VARIANCE]])
    )


def _layer_norm_as_arithmetic(site: Site) -> Expr:
    norm, rank = site.operator(_LAYER_NORM), len(site.tensor(site[X]).shape)
    over = {"axis": (norm.axis,), "keepdims": True}
    mean = site.named(site.call("mean", site[X], **over))
    factor = _inverse_deviation(site, site.call("relay.variance", site[X], mean, **over), norm.epsilon)
    result = site.call("multiply", site.call("subtract", site[X], mean), factor)
    for name, vector, is_used in (("multiply", _GAMMA, norm.scale), ("add", _BETA, norm.center)):
        result = site.call(name, result, laid_along(site, site[vector], norm.axis, rank)) if is_used else result
    return result


def _without_dropout(site: Site) -> Expr:
    return Tuple(pvector([site[X], site.call("ones_like", site[X])]))


def _bias_as_sum(site: Site) -> Expr:
    return site.call(
        "add", site[X], laid_along(site, site[Y], site.operator(_BIAS).axis, len(site.tensor(site[X]).shape))
    )


spell_out_batch_norms = _pass([Rule(_BATCH_NORM, _batch_norm_as_arithmetic)])
simplify_inference = _pass(
    [
        Rule(_BATCH_NORM, _batch_norm_as_arithmetic),
        Rule(_LAYER_NORM, _layer_norm_as_arithmetic),
        Rule(op("nn.dropout")(X), _without_dropout),
    ]
)
spell_out_biases = _pass([Rule(_BIAS, _bias_as_sum)])

_APPROXIMATED = op("exp", "erf", "tanh", "nn.softmax")(X)


def _fast_form(site: Site) -> Expr:
    exact = site.operator(_APPROXIMATED)
    family, dot, name = exact.relay_name.rpartition(".")
    return site.call(f"relay.{family}{dot}fast_{name}", site[X], **exact.attributes)


use_fast_forms = _pass([Rule(_APPROXIMATED, _fast_form)])

_DIVISOR = is_const()


def _by_inverse(site: Site) -> Expr | None:
    divisor = site.constant(_DIVISOR)
    if divisor.type.dtype not in FLOATS or not divisor.value.all():
        return None
    return site.call("multiply", site[X], constant(np.reciprocal(divisor.value), divisor.span))


multiply_by_inverses = _pass([Rule(X / _DIVISOR, _by_inverse)])

# Padding

_PAD = op("relay.nn.pad")(X, allows_more=True)
_OF_PADDED = _call_of(lambda operator: operator.relay_name.startswith(("nn.conv", "nn.avg_pool", "nn.max_pool")), _PAD)


def _padding_value(site: Site) -> Any:
    pad = site.application(_PAD)
    value = site.known_value(pad.args[1]) if pad.args[1:] else site.operator(_PAD).pad_value
    if value is None or site.operator(_PAD).pad_mode != "constant":
        raise MisfitError
    return np.asarray(value).item()


def _with_own_padding(site: Site) -> Expr | None:
    apply, widths = site.application(_OF_PADDED), site.operator(_PAD).pad_width
    window: Any = apply.operator
    layout = window.layout if isinstance(apply.operator, Pool) else getattr(window, "data_layout", "")
    if (
        not _pads_with(window, _padding_value(site))
        or len(layout) != len(widths)
        or getattr(window, "is_transposed", 0)
    ):
        return None
    extra = dict(zip(layout, widths, strict=True))
    if any(extra["N"]) or any(extra["C"]) or min(map(min, widths)) < 0:
        return None
    pairs = [(slide, extra[letter]) for slide, letter in zip(window.slides, "DHW"[-window.rank :], strict=True)]
    padding = (*[slide.before + more[0] for slide, more in pairs], *[slide.after + more[1] for slide, more in pairs])
    counted = {"count_include_pad": True} if "avg" in window.name else {}
    return site.call(with_attributes(window, padding=padding, **counted), site[X], *apply.args[1:])


def _pads_with(window: Any, value: float) -> bool:
    if "pool" not in window.name:
        return value == 0 and window.has_weight
    if getattr(window, "ceil_mode", True):
        return False
    return (
        value == -np.inf
        if "max" in window.name
        else value == 0 and (window.count_include_pad or not any(window.padding))
    )


def fold_padding(module: Module) -> Module:
    return tidied(rewritten(module, [Rule(_OF_PADDED, _with_own_padding)]))
