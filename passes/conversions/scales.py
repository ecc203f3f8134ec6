"""Move a factor for each channel, before or after a product, into its weight."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.dtypes import FLOATS
from ...ir.expr import Apply, Expr
from ...ir.module import Module
from ..graph_patterns import GraphPattern, Is, op, wildcard
from ..machinery.rewriting import MisfitError, Rule, Site, repeatedly_rewritten
from ..requested.tidying import tidied
from .building import Channels, channels_of, laid_along, reshaped, static_shape

_X, _WEIGHT, _SCALE, _BIAS = (wildcard() for _ in range(4))
_HAS_WEIGHT = Is(lambda value: isinstance(value, Apply) and value.operator.has_weight)
_CALL = wildcard()(_X, _WEIGHT)
_PRODUCT = _HAS_WEIGHT & _CALL
_BIASED = _PRODUCT + _BIAS | op("relay.nn.bias_add")(_PRODUCT, _BIAS)
_RECTIFIED = op("nn.relu", "nn.leakyrelu")(_BIASED | _PRODUCT)
_SCALED = _X * _SCALE
_OF_SCALED = _HAS_WEIGHT & wildcard()(_SCALED, _WEIGHT)


def _channels(site: Site, product: GraphPattern) -> Channels:
    channels, dtypes = (
        channels_of(site.application(product), site.module),
        [site.tensor(site[each]).dtype for each in (_WEIGHT, _SCALE)],
    )
    if channels is None or dtypes[0] not in FLOATS or dtypes[0] != dtypes[1]:
        raise MisfitError
    return channels


def _scale_as(site: Site, axis: int, scaled: Expr, other_axis: int) -> Expr:
    """The factors that `scaled` has along `axis`, for another tensor's."""
    shape, whole = static_shape(site, site[_SCALE]), site.tensor(scaled).shape
    varying = [at - len(shape) for at, size in enumerate(shape) if size != 1]
    if len(shape) > len(whole) or varying not in ([], [axis]) or (varying and shape[axis] != whole[axis]):
        raise MisfitError
    return reshaped(site, site[_SCALE], [shape[axis] if varying else 1, *[1] * (-1 - other_axis)])


def _into_outputs(site: Site) -> Expr | None:
    channels, factors = _channels(site, _PRODUCT), site.known_value(site[_SCALE])
    if _RECTIFIED in site and (factors is None or not (factors > 0).all()):
        return None
    weight = site.call("multiply", site[_WEIGHT], _scale_as(site, channels.result, site[_PRODUCT], channels.weight_out))
    result = site.call(site.operator(_PRODUCT), site[_X], weight)
    if _BIASED in site:
        bias, axis = site[_BIAS], getattr(site.operator(_BIASED), "axis", None)
        bias = bias if axis is None else laid_along(site, bias, axis, len(site.tensor(site[_PRODUCT]).shape))
        result = site.call("add", result, site.call("multiply", bias, site[_SCALE]))
    return site.call(site.operator(_RECTIFIED), result) if _RECTIFIED in site else result


def _into_inputs(site: Site) -> Expr | None:
    channels = _channels(site, _OF_SCALED)
    if channels.weight_in is None or site.tensor(site[_X]) is not site.tensor(site[_SCALED]):
        return None
    weight = site.call("multiply", site[_WEIGHT], _scale_as(site, channels.data, site[_X], channels.weight_in))
    return site.call(site.operator(_OF_SCALED), site[_X], weight)


def _into_inputs_either_way(site: Site) -> Expr | None:
    """The matcher tries only one order of a product of two wildcards."""
    if (
        len(site.tensor(site[_X]).shape) < len(site.tensor(site[_SCALE]).shape)
        or site.known_value(site[_X]) is not None
    ):
        site.found = {**site.found, _X: site[_SCALE], _SCALE: site[_X]}
    return _into_inputs(site)


BACKWARD = [Rule((_RECTIFIED | _BIASED | _PRODUCT) * _SCALE, _into_outputs, absorbs=_CALL)]
FORWARD = [Rule(_OF_SCALED, _into_inputs_either_way)]


def fold_scales(module: Module, rules: Sequence[Rule]) -> Module:
    return repeatedly_rewritten(module, rules, tidied)
