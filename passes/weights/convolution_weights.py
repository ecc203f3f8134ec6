"""Choose the kernel for a convolution with a constant weight, and lay the weight out for it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.expr import Constant, constant
from ...ir.operator import Operator
from ...ir.types import TensorType
from ...ops.images import winograd
from ...ops.images.convolution import Convolution, TransposedConvolution
from ...ops.images.depthwise import has_narrow_groups
from ...ops.images.layouts import layout_or_blocks
from ...ops.images.packed import PackedConvolution, PackedTransposedConvolution, WinogradConvolution
from ...ops.images.phases import Phases
from ...ops.images.windows import Slide, channels_last, spatial_letters
from ...ops.products.strips import packed
from ...ops.products.tiles import is_worth_tiling
from ...ops.rules import Array
from ..machinery.rewriting import with_attributes

Derive = Callable[..., Constant]  # from a function of the weight, and its further arguments


def packed_call(
    plain: Convolution, weight: Array, data: TensorType, result: TensorType, derive: Derive
) -> tuple[Operator, list[Constant]] | None:
    """An operator, and its operands after the data."""
    if {plain.data_layout, plain.out_layout or plain.data_layout} != {channels_last(plain.rank)}:
        return None
    groups, filters, channels, *window = shape = plain.grouped_filters(plain.weight_order.standard_array(weight)).shape
    if data.shape[-1] != groups * channels or not is_worth_tiling((*result.shape[:-1], *shape), data.dtype):
        return None
    form = plain.kernel_layout, groups, filters
    shared = plain.attributes_named("strides", "padding", "dilation", "groups")
    shared |= {"kernel_size": tuple(window), "filters": filters}
    if isinstance(plain, TransposedConvolution):
        if not plain.phases(window).suit_tiles:
            return None
        strips = derive(_strips_by_phase, *form, tuple(map(tuple, plain.slides)))
        return PackedTransposedConvolution(**shared, output_padding=plain.output_padding), [strips]
    if has_narrow_groups(groups, channels, filters):
        moved = with_attributes(plain, kernel_layout=f"{spatial_letters(plain.rank)}IO")
        return moved, [derive(_with_filters_last, *form)]
    fits = winograd.fits_squares(window, plain.slides, groups, weight.dtype.name)
    if fits and (side := winograd.best_side(channels, filters, result.shape[:-1])):
        return WinogradConvolution(**shared, side=side), [derive(_strips, *form), derive(_transformed, *form, side)]
    return PackedConvolution(**shared), [derive(_strips, *form)]


def _standard(weight: Array, layout: str) -> Array:
    standard = "OI" + spatial_letters(sum(map(str.isupper, layout)) - 2)
    return layout_or_blocks("kernel_layout", layout, standard).standard_array(weight)


def _by_tap(weight: Array, layout: str, groups: int, filters: int) -> Array:
    """By group, filter, the axes of the window, and channel."""
    standard = _standard(weight, layout)
    return np.moveaxis(standard.reshape(groups, filters, -1, *standard.shape[2:]), 2, -1)


def _strips(weight: Array, layout: str, groups: int, filters: int) -> Array:
    return packed(_by_tap(weight, layout, groups, filters).reshape(groups, filters, -1))


def _with_filters_last(weight: Array, *form: Any) -> Array:
    by_tap = _by_tap(weight, *form)
    return constant(np.moveaxis(by_tap.reshape(-1, *by_tap.shape[2:]), 0, -1)).value


def _transformed(weight: Array, layout: str, groups: int, filters: int, side: int) -> Array:
    by_tap = _by_tap(weight, layout, groups, filters).reshape(filters, math.prod(winograd.WINDOW), -1)
    return packed(winograd.transformed_columns(by_tap, side))


def _strips_by_phase(weight: Array, layout: str, groups: int, filters: int, slides: tuple[Any, ...]) -> Array:
    standard = _standard(weight, layout)
    window = standard.shape[2:]
    phases = Phases([Slide(*each) for each in slides], window, [0] * len(window))
    columns = np.zeros((groups, phases.count, filters, phases.most_taps, standard.shape[1] // groups), weight.dtype)
    for tap in np.ndindex(*window):
        phase, number = phases.place(tap)
        columns[:, phase, :, number] = standard[..., *tap].reshape(filters, groups, -1).swapaxes(0, 1)
    return packed(columns.reshape(groups * phases.count, filters, -1))
