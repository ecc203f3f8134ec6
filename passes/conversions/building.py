"""What the conversions write in the module's own language, and what they ask of a product."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyrsistent import pvector

from ...ir.expr import Apply, Expr, ShapeExpr
from ...ir.module import Module
from ...ir.types import ShapeType, TensorType
from ...ops.images.convolution import Convolution
from ...ops.products.matrices import MatrixProduct
from ...ops.registry import RELAX_OPERATORS
from ..machinery.rewriting import MisfitError, Site


def static_shape(site: Site, atom: Expr) -> tuple[int, ...]:
    shape: Any = site.tensor(atom).shape
    if not all(isinstance(size, int) for size in shape):
        raise MisfitError
    return shape


def reshaped(site: Site, x: Expr, shape: Sequence[int]) -> Apply:
    if site.module.is_relax:
        return site.call("reshape", x, ShapeExpr(ShapeType(tuple(shape))))
    return site.call("relay.reshape", x, newshape=tuple(shape), allowzero=0 in shape)


def with_unit_axes(module: Module, x: Expr, axis: int, count: int) -> Expr:
    if module.is_relax:
        operator = RELAX_OPERATORS["expand_dims"](axis=tuple(range(axis, axis + count)))
    else:
        operator = RELAX_OPERATORS["relay.expand_dims"](axis=axis, num_newaxis=count)
    return Apply(operator, pvector([x]), span=x.span) if count else x


def laid_along(site: Site, vector: Expr, axis: int, rank: int) -> Expr:
    """So that it broadcasts along that axis."""
    return with_unit_axes(site.module, vector, 1, rank - 1 - axis % rank)


class Channels(NamedTuple):
    """The axes of a product or a convolution, counted from the end."""

    data: int  # which is summed over
    result: int
    weight_in: int | None  # None if there are groups
    weight_out: int


def channels_of(apply: Apply, module: Module) -> Channels | None:
    """If each entry along one axis of the weight makes one channel of the result, and there is no bias."""
    operator, types = apply.operator, [module.type_of(arg) for arg in apply.args]
    if len(types) != 2 or not all(isinstance(type, TensorType) and len(type.shape) >= 2 for type in types):
        return None
    if isinstance(operator, MatrixProduct):
        of_data, of_weight = operator.transposes
        return Channels(-2 if of_data else -1, -1, *((-1, -2) if of_weight else (-2, -1)))
    if not isinstance(operator, Convolution) or not (operator.data_layout + operator.kernel_layout).isalpha():
        return None
    data, result, weight_in, weight_out = [
        layout.index(letter) - len(layout)
        for layout, letter in zip(
            (operator.data_layout, operator.out_layout or operator.data_layout, *[operator.kernel_layout] * 2),
            "CCIO",
            strict=True,
        )
    ]
    if operator.groups > 1 and (operator.is_transposed or operator.channels not in (None, types[1].sizes[weight_out])):
        return None
    return Channels(data, result, weight_in if operator.groups == 1 else None, weight_out)
