"""Lay out the constant weights of products and convolutions in the order in which their kernels read them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pyrsistent import pvector

from ...base.arrays import Twins
from ...base.errors import known_as
from ...ir.expr import Apply, Constant, Expr
from ...ir.module import Module
from ...ir.types import TensorType, Type
from ...ops.application import can_fail
from ...ops.folding import derived
from ...ops.images.convolution import Convolution
from ...ops.images.packed import PackedDense
from ...ops.pointwise.arithmetic import Add
from ...ops.products.matrices import MatrixProduct
from ...ops.products.strips import packed
from ...ops.products.tiles import is_worth_tiling, strip_dtypes, strip_width
from ...ops.rules import Array
from ..graph_patterns import Where
from ..machinery.rewriting import Rule, Site, rewritten
from .convolution_weights import packed_call
from .tied_rows import with_tied_rows


def with_packed_weights(module: Module) -> Module:
    packer = _Packer(module)
    return with_tied_rows(rewritten(module, [Rule(_PRODUCT, packer.build)]), packer.strips_of)


def _has_constant_weight(value: Expr, _: Type) -> bool:
    if not isinstance(value, Apply):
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
        if data.dtype != result.dtype or weight.dtype not in strip_dtypes(data.dtype):
            return None
        if isinstance(apply.operator, Convolution):
            return self._convolution(apply, apply.operator, data, result)
        return self._product(apply, known_as(MatrixProduct, apply.operator), data)

    def _packed(self, weight: Constant, columns: Array) -> Constant:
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
        strips = self._packed(weight, columns)
        product = Apply(PackedDense(units=len(columns)), pvector([x, strips]), span=apply.span)
        return Apply(Add(), pvector([product, *bias]), span=apply.span) if bias else product

    def _convolution(self, apply: Apply, plain: Convolution, data: TensorType, result: TensorType) -> Expr | None:
        x, weight = apply.args[0], known_as(Constant, apply.args[1])
        if not (call := packed_call(plain, weight.value, data, result, partial(self._derived, weight))):
            return None
        return replace(apply, operator=call[0], args=pvector([x, *call[1]]))

    def _derived(self, weight: Constant, make: Callable[..., Array], *form: Any) -> Constant:
        if (key := (id(weight.value), (make, *form))) not in self._strips:
            self._strips[key] = Constant(derived(make, weight.value, *form), span=weight.span)
        return self._strips[key]
