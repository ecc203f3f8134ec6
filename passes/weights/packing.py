"""Lay out the constant weights of products and convolutions in the order in which their kernels read them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...base.arrays import Twins
from ...base.errors import known_as
from ...ir.expr import Apply, Constant, Expr, constant
from ...ir.module import Module
from ...ir.types import TensorType, Type
from ...ops.application import can_fail
from ...ops.folding import derived
from ...ops.images.convolution import Convolution, TransposedConvolution
from ...ops.images.packed import PackedConvolution, PackedDense
from ...ops.images.windows import channels_last, spatial_letters
from ...ops.pointwise.arithmetic import Add
from ...ops.products.matrices import MatrixProduct
from ...ops.products.strips import packed
from ...ops.products.tiles import TILED_DTYPES, is_worth_tiling, strip_width
from ...ops.rules import Array
from ..graph_patterns import Where
from ..machinery.rewriting import Rule, Site, rewritten, with_attributes
from .tied_rows import with_tied_rows


def with_packed_weights(module: Module) -> Module:
    packer = _Packer(module)
    return with_tied_rows(rewritten(module, [Rule(_PRODUCT, packer.build)]), packer.strips_of)


def _has_constant_weight(value: Expr, _: Type) -> bool:
    if not isinstance(value, Apply) or isinstance(value.operator, TransposedConvolution):
        return False
    return value.operator.has_weight and isinstance(value.args[1], Constant)


_PRODUCT = Where(_has_constant_weight)


class _Packer:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._twins = Twins()  # a weight that is used or stored again is packed once
        self._strips: dict[Any, Constant] = {}

    def build(self, site: Site) -> Expr | None:
        apply = site.application(_PRODUCT)
        data, weight, result = map(site.tensor, (*apply.args[:2], site.root.var))
        if not data.dtype == weight.dtype == result.dtype in TILED_DTYPES:
            return None
        if isinstance(apply.operator, Convolution):
            return self._convolution(apply, apply.operator, data, result)
        return self._product(apply, known_as(MatrixProduct, apply.operator), data)

    def _packed(self, weight: Constant, columns: Array, *form: Any) -> Constant:
        if (key := id(self._twins.first(columns))) not in self._strips:
            self._strips[key] = Constant(derived(packed, columns), span=weight.span)
        return self._strips[key]

    def strips_of(self, columns: Array) -> Constant | None:
        """If a product has packed the same."""
        return self._strips.get(id(self._twins.first(columns)))

    def _product(self, apply: Apply, plain: MatrixProduct, data: TensorType) -> Expr | None:
        x, weight, bias = apply.args[0], known_as(Constant, apply.args[1]), apply.args[2:]
        transposes_data, transposes_weight = plain.transposes
        if transposes_data or weight.value.ndim != 2:
            return None
        columns = weight.value if transposes_weight else weight.value.T
        sizes = (*data.shape[:-1], *columns.shape)
        if data.shape[-1] != columns.shape[1] or len(columns) < strip_width(data.dtype) // 2:
            return None  # a size of `?` must fail in the operator's own words
        if not is_worth_tiling(sizes, data.dtype) or (bias and can_fail(apply, self._module)):
            return None
        strips = self._packed(weight, columns, transposes_weight)
        product = Apply(PackedDense(units=len(columns)), pvector([x, strips]), span=apply.span)
        return Apply(Add(), pvector([product, *bias]), span=apply.span) if bias else product

    def _convolution(self, apply: Apply, plain: Convolution, data: TensorType, result: TensorType) -> Expr | None:
        x, weight = apply.args[0], known_as(Constant, apply.args[1])
        if {plain.data_layout, plain.out_layout or plain.data_layout} != {channels_last(plain.rank)}:
            return None
        filters = plain.grouped_filters(plain.weight_order.standard_array(weight.value))
        groups, count, channels, *window = filters.shape
        sizes = (*result.shape[:-1], *filters.shape)
        if data.shape[-1] != groups * channels or not is_worth_tiling(sizes, data.dtype):
            return None
        by_tap = filters.transpose(0, 1, *range(3, filters.ndim), 2)
        if groups > 1 and channels == 1:  # depthwise, where the vectors run along the groups
            layout = f"{spatial_letters(plain.rank)}IO"
            moved = by_tap.reshape(-1, *window, 1).transpose(*range(1, plain.rank + 2), 0)
            operator = with_attributes(plain, kernel_layout=layout)
            return replace(apply, operator=operator, args=pvector([x, constant(moved, weight.span)]))
        strips = self._packed(weight, by_tap.reshape(groups, count, -1), plain.kernel_layout, groups)
        shared = {name: getattr(plain, name) for name in ("strides", "padding", "dilation", "groups")}
        operator = PackedConvolution(**shared, kernel_size=tuple(window), filters=count)
        return replace(apply, operator=operator, args=pvector([x, strips]))
