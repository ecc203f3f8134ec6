"""Give a product or a convolution whose weight is made of constant bytes to the kernel that reads those."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...ir.expr import Apply, Constant, Expr, constant
from ...ir.module import Module
from ...ir.types import TensorType, Type
from ...ops.application import can_fail
from ...ops.folding import derived
from ...ops.images.byte_convolution import ByteConvolution
from ...ops.images.convolution import Convolution
from ...ops.images.depthwise import has_narrow_groups
from ...ops.images.windows import Layout, channels_last, spatial_letters
from ...ops.products.block_products import BlockDense, blocks_of_levels
from ...ops.products.byte_products import BYTE_DTYPES, WIDTH, ByteDense, column_table, in_words, signed_offset
from ...ops.products.matrices import MatrixProduct
from ...ops.products.tiles import is_worth_tiling
from ...ops.quantised.depthwise import ByteDepthwise
from ...ops.rules import Array
from ..graph_patterns import GraphPattern, Where, is_const, op, wildcard
from ..machinery.rewriting import MisfitError, Rule, Site, rewritten

_MAX_SCALED_DEPTH = (1 << 31) // 255**2  # a sum that stands for one of floats must not wrap
_SAFE_SCALES = 2.0**-50, 2.0**40  # neither their products nor those with a sum leave the normal floats


def _holds_bytes(_: Expr, type: Type) -> bool:
    return isinstance(type, TensorType) and type.dtype in BYTE_DTYPES


class _Quantised:
    """The ways to write `(levels - zero) * scale`. A product may also widen its operands by itself."""

    def __init__(self, levels: GraphPattern, parameter: Callable[[], GraphPattern]) -> None:
        self.levels, self.scale, self.zero = levels & Where(_holds_bytes), parameter(), parameter()
        widened = op("astype")(self.levels).has_dtype("int32")
        self.scaled = op("dequantize")(self.levels, self.scale, self.zero).has_dtype("float32")
        self.pattern = self.scaled | widened - self.zero | widened | self.levels

    def require_no_stretching(self, site: Site) -> None:
        whole, levels = site.tensor(site[self.pattern]).shape, site.tensor(site[self.levels]).shape
        if len(whole) != len(levels) or (all(isinstance(size, int) for size in levels) and whole != levels):
            raise MisfitError

    def known(self, site: Site, part: GraphPattern) -> Array:
        """A scale or a zero point, at the rank of the levels."""
        rank = len(site.tensor(site[self.levels]).shape)
        if (array := site.known_value(site[part]) if part in site else np.zeros(())) is None:
            raise MisfitError
        if self.scaled in site:
            array = site.operator(self.scaled).along_axis(array, rank)
        return array.reshape((1,) * (rank - array.ndim) + array.shape)


_DATA, _WEIGHT = _Quantised(wildcard(), wildcard), _Quantised(is_const(), is_const)
_MOVED_DATA = op("permute_dims")(_DATA.pattern)
_HAS_WEIGHT = Where(lambda value, _: isinstance(value, Apply) and value.operator.has_weight)
_OF_BYTES = _HAS_WEIGHT & wildcard()(_MOVED_DATA | _DATA.pattern, _WEIGHT.pattern, allows_more=True)

# ONNX's blocks have their parameters repeated by a lookup, unless that is small enough to be folded.
_LEVELS, _TABLES, _ROWS = is_const() & Where(_holds_bytes), (is_const(), is_const()), (is_const(), is_const())
_REPEATED = [op("take")(table, rows) for table, rows in zip(_TABLES, _ROWS, strict=True)]
_BLOCKS = op("dequantize")(_LEVELS, *[each | table for each, table in zip(_REPEATED, _TABLES, strict=True)])
_OF_FLOATS = _HAS_WEIGHT & wildcard()(wildcard().has_dtype("float32"), _BLOCKS.has_dtype("float32"), allows_more=True)


def with_narrow_products(module: Module) -> Module:
    packer = _Packer()
    return rewritten(module, [Rule(_OF_BYTES, packer.of_bytes), Rule(_OF_FLOATS, packer.of_floats)])


@dataclass(frozen=True)
class _Form:
    """A byte operator but for its weight, and that weight's axes in the order in which it is packed."""

    make: Callable[..., Any]
    order: tuple[int, ...]
    groups: tuple[int, ...] = ()  # the shape of the batch


class _Packer:
    def __init__(self) -> None:
        self._made: dict[Any, Any] = {}  # a weight that is used again is packed once

    def _constants(self, weight: Constant, make: Callable[..., tuple[Array, ...]], *others: Any) -> list[Constant]:
        told = [(each.shape, each.tobytes()) if isinstance(each, np.ndarray) else each for each in others]
        if (key := (id(weight.value), make, *told)) not in self._made:
            arrays = derived(make, weight.value, *others)
            self._made[key] = [Constant(array, span=weight.span) for array in arrays]
        return self._made[key]

    def of_bytes(self, site: Site) -> Expr | None:
        apply, weight, is_scaled = site.application(_OF_BYTES), site.constant(_WEIGHT.levels), _DATA.scaled in site
        if is_scaled != (_WEIGHT.scaled in site) or site.tensor(site.root.var).dtype != (
            "float32" if is_scaled else "int32"
        ):
            return None
        for side in (_DATA, _WEIGHT):
            side.require_no_stretching(site)
        x = site[_DATA.levels]
        x = site.call(site.operator(_MOVED_DATA), x) if _MOVED_DATA in site else x
        if not is_scaled and isinstance(apply.operator, Convolution) and _is_depthwise(apply.operator, weight.value):
            return self._depthwise(site, apply.operator, x, weight)
        form = _form(site, apply, weight.value)
        zeros = _whole(_by_column(_WEIGHT.known(site, _WEIGHT.zero), form.order[0]), weight.type.dtype)
        packed = self._constants(weight, _words_and_table, zeros, form.order, form.groups)
        operator = form.make(is_symmetric=bool((zeros == signed_offset(weight.type.dtype)).all()))
        sums = site.call(operator, x, _data_zero(site), *packed)
        return _biased(site, apply, _rescaled(site, sums, weight.value, form.order[0]) if is_scaled else sums)

    def _depthwise(self, site: Site, plain: Convolution, x: Expr, weight: Constant) -> Expr | None:
        data, zeros = site.tensor(site.application(_OF_BYTES).args[0]), _WEIGHT.known(site, _WEIGHT.zero)
        zero = _whole(_DATA.known(site, _DATA.zero), site.tensor(site[_DATA.levels]).dtype)
        varies_by_tap = math.prod(plain.weight_order.standard(zeros.shape)[2:]) != 1
        if not _has_channels_last(plain) or data.shape[-1] != plain.groups or zero.size != 1 or varies_by_tap:
            return None
        packed = self._constants(weight, _with_filters_last, _whole(zeros, weight.type.dtype), plain.kernel_layout)
        shared = plain.attributes_named("strides", "padding", "dilation", "groups")
        return site.call(ByteDepthwise(**shared, zero=zero.item()), x, *packed)

    def of_floats(self, site: Site) -> Expr | None:
        apply, weight = site.application(_OF_FLOATS), site.constant(_LEVELS)
        if isinstance(apply.operator, Convolution) or site.tensor(site.root.var).dtype != "float32":
            return None
        order = _form(site, apply, weight.value).order
        if site.tensor(site[_BLOCKS]).shape != weight.value.shape:
            return None
        (scales, zeros), depth = [_by_block(site, at, order) for at in range(2)], weight.value.shape[order[1]]
        if len(blocks := {block for _, block in (scales, zeros) if block}) > 1:
            return None
        block = blocks.pop() if blocks else depth + -depth % 8
        if block % 8 or scales[0].dtype != np.float32:
            return None
        least, most = int(weight.value.min()), int(weight.value.max())
        bits = 4 if most - least < 16 else 8
        packed = self._constants(weight, blocks_of_levels, order, scales[0], zeros[0], least, bits, block)
        operator = BlockDense(units=weight.value.shape[order[0]], bits=bits, block=block)
        return _biased(site, apply, site.call(operator, apply.args[0], *packed))


def _words_and_table(levels: Array, zeros: Array, order: tuple[int, ...], groups: tuple[int, ...]) -> tuple[Array, ...]:
    columns = levels.transpose(order)
    return in_words(columns.reshape(*groups, -1, *columns.shape[1:]), len(groups) + 1), column_table(columns, zeros)


def _is_depthwise(plain: Convolution, weight: Array) -> bool:
    if plain.is_transposed or not weight.size:
        return False
    groups, filters, channels, *_ = plain.grouped_filters(plain.weight_order.standard_array(weight)).shape
    return channels == 1 and has_narrow_groups(groups, channels, filters)


def _has_channels_last(plain: Convolution) -> bool:
    return {plain.data_layout, plain.out_layout or plain.data_layout} == {channels_last(plain.rank)}


def _with_filters_last(levels: Array, zeros: Array, layout: str) -> tuple[Array, ...]:
    order = Layout("kernel_layout", layout, "OI" + spatial_letters(levels.ndim - 2))
    standard = order.standard_array(levels)
    by_filter = np.broadcast_to(order.standard_array(zeros), (*standard.shape[:2], *[1] * (levels.ndim - 2)))
    moved = np.moveaxis(standard.reshape(-1, 1, *standard.shape[2:]), (0, 1), (-1, -2))
    return np.ascontiguousarray(moved), by_filter.reshape(-1).astype(levels.dtype)


def _form(site: Site, apply: Apply, weight: Array) -> _Form:
    """A size of `?` must fail in the operator's own words, so it needs the data's depth to be known."""
    plain, data, result = apply.operator, site.tensor(apply.args[0]), site.tensor(site.root.var)
    if not is_worth_tiling((*result.shape[:-1], weight.size), "int32"):
        raise MisfitError
    if isinstance(plain, Convolution):
        return _convolution_form(plain, data, weight)
    if not isinstance(plain, MatrixProduct) or plain.transposes[0] or weight.ndim != 2:
        raise MisfitError
    order = (0, 1) if plain.transposes[1] else (1, 0)
    if data.shape[-1] != weight.shape[order[1]] or (apply.args[2:] and can_fail(apply, site.module)):
        raise MisfitError
    return _Form(lambda **more: ByteDense(units=weight.shape[order[0]], **more), order)


def _convolution_form(plain: Convolution, data: TensorType, weight: Array) -> _Form:
    if plain.is_transposed or not _has_channels_last(plain):
        raise MisfitError
    outputs, inputs, *spatial = plain.weight_order.standard(tuple(range(weight.ndim)))
    order: Any = outputs, *spatial, inputs
    count, *window, channels = [weight.shape[axis] for axis in order]
    is_depthwise = plain.groups > 1 and count < plain.groups * WIDTH // 2  # its vectors run along the groups
    if is_depthwise or plain.channels not in (None, count) or data.shape[-1] != plain.groups * channels:
        raise MisfitError
    shared = plain.attributes_named("strides", "padding", "dilation", "groups")
    shared |= {"kernel_size": tuple(window), "channels": channels, "filters": count // plain.groups}
    return _Form(lambda **more: ByteConvolution(**shared, **more), order, (plain.groups,))


def _by_column(parameter: Array, axis: int) -> Array:
    if parameter.size != parameter.shape[axis]:
        raise MisfitError
    return parameter.reshape(-1)


def _whole(zeros: Array, dtype: str) -> Array:
    """They must be levels of this dtype."""
    if not np.isin(zeros, np.arange(-128, 128) + signed_offset(dtype)).all():
        raise MisfitError
    return derived(_as_int32, zeros)


def _as_int32(array: Array) -> Array:
    return array.astype("int32")


def _data_zero(site: Site) -> Expr:
    if _DATA.zero in site and _DATA.scaled not in site and site.tensor(site[_DATA.zero]).shape == ():
        return site[_DATA.zero]
    if (zero := _DATA.known(site, _DATA.zero)).size != 1:
        raise MisfitError
    return constant(_whole(zero, site.tensor(site[_DATA.levels]).dtype).reshape(()))


def _rescaled(site: Site, sums: Expr, weight: Array, axis: int) -> Expr:
    of_data, of_weight = _DATA.known(site, _DATA.scale), _by_column(_WEIGHT.known(site, _WEIGHT.scale), axis)
    (least, most), sizes = _SAFE_SCALES, np.abs(np.append(of_weight, of_data))
    if (
        of_data.size != 1
        or weight.size > _MAX_SCALED_DEPTH * weight.shape[axis]
        or not least < sizes.min() <= sizes.max() < most
    ):
        raise MisfitError
    factors = constant(derived(_scaled_by, of_weight, of_data.item()))
    return site.call("multiply", site.call("astype", sums, dtype="float32"), factors)


def _scaled_by(scales: Array, factor: float) -> Array:
    return (scales.astype("float64") * factor).astype("float32")


def _biased(site: Site, apply: Apply, product: Expr) -> Expr:
    return site.call("add", product, *apply.args[2:]) if apply.args[2:] else product


def _by_block(site: Site, which: int, order: tuple[int, ...]) -> tuple[Array, int]:
    """The scales or the zero points by column and block, and a block's length: 0 if it is the whole depth."""
    table = site.operator(_BLOCKS).along_axis(site.constant(_TABLES[which]).value, 2)
    table = table.reshape((1,) * (2 - table.ndim) + table.shape).transpose(order)
    if _REPEATED[which] in site:
        rows = site.constant(_ROWS[which]).value
        block = int(np.count_nonzero(rows == 0))
        is_regular = block and np.array_equal(rows, np.arange(rows.size) // block)
        if not is_regular or site.operator(_REPEATED[which]).axis not in (order[1], order[1] - 2):
            raise MisfitError
        return table[:, : math.ceil(rows.size / block)], block
    if table.shape[1] == 1:
        return table, 0
    changes = 1 + np.flatnonzero((table[:, 1:] != table[:, :-1]).any(0))
    block = int(np.gcd.reduce(changes))
    return table[:, :: block or table.shape[1]], block
