"""Widen a narrow weight as late as possible: after it is rearranged or looked up, or within its product."""

from __future__ import annotations

from ...ir.dtypes import NARROW_FLOATS
from ...ir.expr import Apply, Constant, Expr, constant
from ...ir.module import Module
from ...ir.types import TensorType, Type
from ...ops.folding import folded
from ..graph_patterns import Where, is_const, op, wildcard
from ..machinery.rewriting import MisfitError, Rule, Site, rewritten, with_attributes


def with_widening_delayed(module: Module) -> Module:
    """Each round moves it past one more operator."""
    while (delayed := rewritten(module, _RULES)).functions != module.functions:
        module = delayed
    return module


def _is_narrow(value: Expr, type: Type) -> bool:
    return isinstance(value, Constant) and value.value.itemsize <= 2


_NARROW, _SCALE, _ZERO = Where(_is_narrow), is_const(), is_const()
_CAST = op("astype")(_NARROW)
_WIDENED = _CAST | op("dequantize")(_NARROW, _SCALE, _ZERO)
_MOVES = "permute_dims", "reshape", "relay.reshape", "squeeze", "expand_dims", "flatten", "strided_slice"
_MOVED = op(*_MOVES)(_WIDENED, allows_more=True)
_LOOKED_UP = op("take", "relay.take")(_WIDENED, wildcard())
_PRODUCT = Where(lambda value, _: isinstance(value, Apply) and value.operator.has_weight) & wildcard()(
    wildcard(), _CAST, allows_more=True
)


def _parameters(site: Site) -> list[Constant]:
    return [] if _CAST in site else [site.constant(_SCALE), site.constant(_ZERO)]


def _single(parameter: Constant) -> Constant:
    if parameter.value.size != 1:
        raise MisfitError
    return constant(parameter.value.reshape(()), parameter.span)


def _moved_first(site: Site) -> Expr | None:
    move, levels, parameters = site.application(_MOVED), site.constant(_NARROW), map(_single, _parameters(site))
    arrays = [site.known_value(arg) for arg in move.args[1:]]
    if site.tensor(site[_WIDENED]).shape != levels.value.shape or any(array is None for array in arrays):
        return None
    narrow = TensorType(site.tensor(site.root.var).shape, levels.type.dtype)
    if (moved := folded(move.operator, [levels.value, *arrays], narrow)) is None:
        return None
    return site.call(site.operator(_WIDENED), constant(moved, levels.span), *parameters)


def _looked_up_first(site: Site) -> Expr | None:
    """A scale for each row is looked up too."""
    take, levels, widen = site.application(_LOOKED_UP), site.constant(_NARROW), site.operator(_WIDENED)
    if getattr(take.operator, "mode", "") == "nan" or site.tensor(site[_WIDENED]).shape != levels.value.shape:
        return None

    def taken(parameter: Constant) -> Expr:
        is_by_row = parameter.value.shape == (len(levels.value), *[1] * (levels.value.ndim - 1))
        if is_by_row and widen.axis is None and site.operator(_LOOKED_UP).axis == 0:
            return site.call(take.operator, parameter, take.args[1])
        return _single(parameter)

    return site.call(widen, site.call(take.operator, levels, take.args[1]), *map(taken, _parameters(site)))


def _widened_within(site: Site) -> Expr | None:
    product, weight, result = site.application(_PRODUCT), site.constant(_NARROW), site.tensor(site.root.var)
    if weight.type.dtype not in NARROW_FLOATS or not site.tensor(site[_CAST]).dtype == result.dtype == "float32":
        return None
    return site.call(with_attributes(product.operator, out_dtype="float32"), product.args[0], weight, *product.args[2:])


_RULES = Rule(_MOVED, _moved_first), Rule(_LOOKED_UP, _looked_up_first), Rule(_PRODUCT, _widened_within)
