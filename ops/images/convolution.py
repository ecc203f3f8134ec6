"""Convolutions and their transposes, over one to three spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from ...ir.dtypes import FLOATS, NUMBERS, working_dtype
from ...ir.expr import Expr
from ...ir.loop_builder import Operand, Stored, TensorSpec, let, require
from ...ir.scalar import Condition, Dim, Index, Scalar, all_of, cast, equal, select
from ...ir.vectors import vector_unit
from ..attributes import BoxedInt, DType, Ints
from ..derivatives import Term
from ..registry import RELAY_OPERATORS, operator
from ..rules import Array, Shape, cast_array, common_dtype, require_dtype
from ..usage import Usage
from .convolution_gradients import DataGradient, WeightGradient
from .convolution_loops import Access, Sizes, TiledProduct, suits_depthwise, write_depthwise
from .convolution_tiles import (
    packed_filters,
    suits_tiles,
    write_tiled,
    write_transposed,
)
from .depthwise import Patches, suits_patches
from .layouts import layout_or_blocks
from .phases import Phases
from .windows import (
    MAX_EXTENT,
    Layout,
    Slide,
    Windowed,
    channels_last,
    checked_extents,
    in_phase,
    require_modest_sizes,
    slides_of,
    spatial_letters,
)

_MISFIT = "data of shape {} does not fit a weight of shape {} with groups={}"
_IN_RELAY = (
    "data, weight, strides=..., padding=0, dilation=..., groups=1, channels=None, kernel_size=None, data_layout=..., "
    "kernel_layout=..., out_layout=''"
)


def _in_layout(use: Usage, x: Expr, old: str, new: str) -> Expr:
    return x if old == new else use.call("permute_dims", x, [old.index(letter) for letter in new])


class Convolution(Windowed):
    """In the standard order, the weight's axes are O, I and the spatial ones. Operands are cast to `out_dtype`."""

    writes_once = has_weight = True
    is_transposed: ClassVar[bool] = False
    strides: Ints
    padding: Ints
    dilation: Ints
    groups: int = 1
    channels: BoxedInt | None = None
    kernel_size: Ints | None = None
    data_layout: str
    kernel_layout: str
    out_layout: str = ""
    out_dtype: DType | None = None
    implied_attributes = ("channels", "kernel_size")

    @cached_property
    def slides(self) -> list[Slide]:
        return slides_of(self.rank, self.strides, self.dilation, self.padding)

    @cached_property
    def data_order(self) -> Layout:
        return layout_or_blocks("data_layout", self.data_layout, "NC" + spatial_letters(self.rank))

    @cached_property
    def weight_order(self) -> Layout:
        return layout_or_blocks("kernel_layout", self.kernel_layout, "OI" + spatial_letters(self.rank))

    @cached_property
    def result_order(self) -> Layout:
        return layout_or_blocks("out_layout", self.out_layout or self.data_layout, "NC" + spatial_letters(self.rank))

    def infer(self, x: Operand, weight: Operand) -> TensorSpec:
        require_dtype(x, NUMBERS)
        require_dtype(weight, NUMBERS)
        self._check_attributes()
        images, channels, *data = self.data_order.standard_shape(x)
        outputs, inputs, *window = self.weight_order.standard_shape(weight)
        require_modest_sizes(weight.shape)
        fits, produced = self.channel_rule(channels, outputs, inputs)
        require(fits, _MISFIT, x.shape, weight.shape, self.groups)
        if self.channels is not None:
            message = "channels is {}, but the weight has shape {}"
            require(equal(produced, self.channels), message, self.channels, weight.shape)
            produced = self.channels
        window = self._checked_window(tuple(window), weight)
        result = [self.result_size(axis, data[axis], window[axis]) for axis in range(self.rank)]
        shape = self.result_order.stored_shape((images, produced, *result))
        return TensorSpec(shape, self.out_dtype or common_dtype(x, weight))

    def _check_attributes(self) -> None:
        require(1 <= self.groups <= MAX_EXTENT, "groups must be from 1 to {}, not {}", MAX_EXTENT, self.groups)
        if self.channels is not None:
            divides = self.channels >= 0 and self.channels % self.groups == 0
            require(divides, "{} channels do not divide into {} groups", self.channels, self.groups)
        if self.kernel_size is not None:
            checked_extents("kernel_size", self.kernel_size, [self.rank], least=1)

    def _checked_window(self, window: Shape, weight: Operand) -> Shape:
        if self.kernel_size is None:
            require(all_of(size > 0 for size in window), "a weight of shape {} has an empty window", weight.shape)
            return window
        agree = all_of(equal(*pair) for pair in zip(window, self.kernel_size, strict=True))
        require(agree, "kernel_size is {}, but the weight has shape {}", self.kernel_size, weight.shape)
        return self.kernel_size

    def deduce(self, x: Operand | None, weight: Operand | None) -> dict[int, TensorSpec]:
        if x is None or self.channels is None or self.kernel_size is None:
            return {}
        self._check_attributes()
        leading = self.weight_channels(self.data_order.standard_shape(x)[1], self.channels)
        return {1: TensorSpec(self.weight_order.stored_shape((*leading, *self.kernel_size)), x.dtype)}

    def reference(self, x: Array, weight: Array) -> Array:
        dtype = self.out_dtype or x.dtype.name
        wide = "float64" if dtype in FLOATS else dtype
        x = cast_array(self.data_order.standard_array(x), dtype).astype(wide)
        filters = self.grouped_filters(cast_array(self.weight_order.standard_array(weight), dtype))
        groups, count, depth, *window = filters.shape
        result = [self.reference_size(axis, x.shape[2 + axis], window[axis]) for axis in range(self.rank)]
        total = np.zeros((len(x), groups * count, *result), wide)
        if total.size and x.shape[1]:
            x = np.pad(x, [(0, 0), (0, 0)] + [(0, 1)] * self.rank)  # what lies outside the data is read from here
            for tap in np.ndindex(*window):
                patch = self._under_tap(x, tap, result).reshape(len(x), groups, depth, -1)
                terms = np.matmul(filters[..., *tap].astype(wide), patch).reshape(total.shape)
                np.add(total, terms, out=total, where=not self.is_transposed or in_phase(self.slides, tap, result))
        return self.result_order.stored_array(total.astype(dtype))

    def _under_tap(self, x: Array, tap: tuple[int, ...], result: list[int]) -> Array:
        for axis, offset in enumerate(tap):
            sources = self.reference_sources(self.slides[axis], offset, result[axis], x.shape[2 + axis] - 1)
            x = x.take(sources, 2 + axis)
        return x

    def compute(self, out: Stored, x: Operand, weight: Operand) -> None:
        self.write_loops(*self.described(out, x, weight))

    def pullback(self, gradient: Term, result: Term, x: Term, weight: Term) -> tuple[Term, Term]:
        return DataGradient.of(self, gradient, x, weight), WeightGradient.of(self, gradient, x, weight)

    def in_relax(self, use: Usage, x: Expr, weight: Expr, *others: Expr) -> Expr | None:
        """In layouts that TVM builds, and with a filter for each entry of the axis O."""
        old_data, old_kernel, spatial = self.data_layout, self.kernel_layout, spatial_letters(self.rank)
        if not self.is_of_relax or not (old_data + old_kernel + self.out_layout).isalpha():
            return None
        data = old_data if old_data == channels_last(self.rank) and not self.is_transposed else f"NC{spatial}"
        kernel, sizes = old_kernel, dict(zip(old_kernel, use.shape_of(weight), strict=True))
        if self.is_transposed:
            weight = _in_layout(use, weight, old_kernel, kernel := f"IO{spatial}")
        elif self.channels not in (None, sizes["O"]):
            shape, kernel = [*[sizes[letter] for letter in spatial], 1, self.channels], f"{spatial}IO"
            weight = use.call("reshape", _in_layout(use, weight, old_kernel, f"{spatial}OI"), shape)
        named = self.attributes_named(
            "strides", "dilation", "groups", "out_dtype", *["output_padding"] * self.is_transposed
        )
        named["padding"] = [*[slide.before for slide in self.slides], *[slide.after for slide in self.slides]]
        result = use.call(
            self.relax_name, _in_layout(use, x, old_data, data), weight, data_layout=data, kernel_layout=kernel, **named
        )
        return _in_layout(use, result, data, self.out_layout or old_data)

    def described(self, out: Stored, x: Operand, weight: Operand) -> tuple[Sizes, Access]:
        images, channels, *data = self.data_order.standard(x.shape)
        _, produced, *result = self.result_order.standard(out.shape)
        outputs, _, *window = self.weight_order.standard(weight.shape)
        per_group = let(channels // self.groups), let(produced // self.groups)
        sizes = Sizes(images, self.groups, *per_group, tuple(data), self.kernel_size or tuple(window), tuple(result))
        wide = working_dtype(out.dtype)

        def read_data(at: Index) -> Scalar:
            return cast(cast(x[self.data_order.stored(at)], out.dtype), wide)

        def read_weight(group: Dim, each: Dim, channel: Dim, tap: Index) -> Scalar:
            at = (*self.weight_index(sizes, outputs, group, each, channel), *tap)
            return cast(cast(weight[self.weight_order.stored(at)], out.dtype), wide)

        def store(at: Index, value: Scalar) -> None:
            out[self.result_order.stored(at)] = cast(value, out.dtype)

        is_ready = self.data_layout == channels_last(self.rank) and x.dtype == out.dtype == wide
        memory = x if is_ready and type(x) is Stored else None
        return sizes, Access(wide, read_data, read_weight, store, self.source, memory)

    # What a transposed convolution does differently.

    def has_multiplier_axis(self, outputs: Dim) -> Condition:
        """Whether the weight has the depthwise form, where O counts the groups and I the filters of each."""
        return self.groups > 1 and self.channels not in (None, self.groups) and equal(outputs, self.groups)

    def channel_rule(self, channels: Dim, outputs: Dim, inputs: Dim) -> tuple[Condition, Dim]:
        """Whether the data's channels fit the weight's O and I, and how many channels the result has."""
        is_depthwise = self.has_multiplier_axis(outputs)
        fits = equal(channels, select(is_depthwise, 1, inputs) * self.groups) & equal(outputs % self.groups, 0)
        return fits, select(is_depthwise, outputs * inputs, outputs)

    def weight_channels(self, consumed: Dim, produced: int) -> tuple[Dim, Dim]:
        return produced, consumed // self.groups

    def weight_index(self, sizes: Sizes, outputs: Dim, group: Dim, each: Dim, channel: Dim) -> tuple[Dim, Dim]:
        is_depthwise = self.has_multiplier_axis(outputs)
        return select(is_depthwise, group, group * sizes.filters + each), select(is_depthwise, each, channel)

    def result_size(self, axis: int, size: Dim, taps: Dim) -> Dim:
        return self.slides[axis].window_count(size, taps)

    def source(self, axis: int, position: Dim, tap: Dim) -> tuple[Dim, Condition]:
        return self.slides[axis].start(position) + tap * self.slides[axis].dilation, True

    def write_loops(self, sizes: Sizes, access: Access) -> None:
        unit = vector_unit()
        if unit and access.channels_last is not None and suits_patches(sizes, self.slides, access.dtype):
            return Patches(sizes, access, self.slides, unit).write()
        if suits_depthwise(sizes, self.slides):
            return write_depthwise(sizes, access, self.slides)
        if unit and suits_tiles(sizes, self.slides, access.dtype):
            return write_tiled(sizes, access, self.slides, packed_filters(sizes, access))
        TiledProduct(sizes, access).write()

    def grouped_filters(self, weight: Array) -> Array:
        """The weight by group, filter, channel and tap."""
        outputs, inputs, *window = weight.shape
        if self.channels not in (None, outputs):
            return weight[:, :, np.newaxis]
        return weight.reshape(self.groups, outputs // self.groups, inputs, *window)

    def reference_size(self, axis: int, size: int, taps: int) -> int:
        stride, dilation, before, after = self.slides[axis]
        return len(range(-before, size + after - (taps - 1) * dilation, stride))

    def reference_sources(self, slide: Slide, tap: int, count: int, size: int) -> Array:
        """For each of `count` positions in the result, the index of the data that `tap` meets, or else `size`."""
        sources = np.arange(count) * slide.stride + (tap * slide.dilation - slide.before)
        return np.where((sources >= 0) & (sources < size), sources, size)


class TransposedConvolution(Convolution):
    """Each element of the data adds a window to the result. `padding` crops that, and `output_padding` extends it."""

    is_transposed = True
    output_padding: Ints

    @cached_property
    def extensions(self) -> Ints:
        values = checked_extents("output_padding", self.output_padding, [1, self.rank], least=0)
        return values * (self.rank // len(values))

    def channel_rule(self, channels: Dim, outputs: Dim, inputs: Dim) -> tuple[Condition, Dim]:
        return equal(channels, inputs) & equal(inputs % self.groups, 0), outputs * self.groups

    def weight_channels(self, consumed: Dim, produced: int) -> tuple[Dim, Dim]:
        return produced // self.groups, consumed

    def weight_index(self, sizes: Sizes, outputs: Dim, group: Dim, each: Dim, channel: Dim) -> tuple[Dim, Dim]:
        return each, group * sizes.channels + channel

    def result_size(self, axis: int, size: Dim, taps: Dim) -> Dim:
        slide = self.slides[axis]
        require_modest_sizes([size])
        whole = let((size - 1) * slide.stride + slide.span(taps) + self.extensions[axis])
        cropped = slide.before + slide.after
        require(whole >= cropped, "the padding takes {} from a size of {}", cropped, whole)
        return whole - cropped

    def source(self, axis: int, position: Dim, tap: Dim) -> tuple[Dim, Condition]:
        slide = self.slides[axis]
        spread = let(position + slide.before - tap * slide.dilation)
        return spread // slide.stride, equal(spread % slide.stride, 0)

    def phases(self, window: Sequence[int]) -> Phases:
        return Phases(self.slides, window, self.extensions)

    def tiled_phases(self, sizes: Sizes, dtype: str) -> Phases | None:
        window = [taps for taps in sizes.window if isinstance(taps, int)]
        if len(window) < self.rank or vector_unit() is None or not suits_tiles(sizes, [], dtype):
            return None
        return phases if (phases := self.phases(window)).suit_tiles else None

    def write_loops(self, sizes: Sizes, access: Access) -> None:
        if phases := self.tiled_phases(sizes, access.dtype):
            return write_transposed(sizes, access, phases, packed_filters(sizes, access, phases))
        is_strided = any(slide.stride > 1 for slide in self.slides)
        TiledProduct(sizes, access, skips_taps=is_strided and access.dtype in FLOATS).write()

    def grouped_filters(self, weight: Array) -> Array:
        outputs, inputs, *window = weight.shape
        return weight.reshape(outputs, self.groups, inputs // self.groups, *window).swapaxes(0, 1)

    def reference_size(self, axis: int, size: int, taps: int) -> int:
        stride, dilation, before, after = self.slides[axis]
        last = (size - 1) * stride + (taps - 1) * dilation
        return len(range(before, last + 1 + self.extensions[axis] - after))

    def reference_sources(self, slide: Slide, tap: int, count: int, size: int) -> Array:
        targets = np.arange(size) * slide.stride + (tap * slide.dilation - slide.before)
        lands = (targets >= 0) & (targets < count)
        sources = np.full(count, size)
        sources[targets[lands]] = np.flatnonzero(lands)
        return sources


def _signature(rank: int, is_transposed: bool = False) -> str:
    suffix, extension, channels = ("_transpose", "output_padding=0, ", "IO") if is_transposed else ("", "", "OI")
    return (
        f"nn.conv{rank}d{suffix}(data, weight, strides=1, padding=0, {extension}dilation=1, groups=1, "
        f"data_layout='NC{spatial_letters(rank)}', kernel_layout='{channels}{spatial_letters(rank)}', "
        "out_layout=None, out_dtype=None)"
    )


@operator(relay=f"nn.conv1d({_IN_RELAY}, out_dtype='')", relax=_signature(1))
class Conv1D(Convolution):
    """Cross-correlation, with zeros as padding."""

    rank = 1
    strides = dilation = (1,)
    padding = (0, 0)
    data_layout, kernel_layout = "NCW", "OIW"


@operator(relay=f"nn.conv2d({_IN_RELAY}, out_dtype='')", relax=_signature(2))
class Conv2D(Convolution):
    """Cross-correlation. Given `channels`, a depthwise weight may also have the groups as O and the multiplier as I.

    The layouts of every convolution may have blocks, as NCHW16c and OIHW8i8o do, with at most one for each axis.
    """

    rank = 2
    strides = dilation = (1, 1)
    padding = (0, 0)
    data_layout, kernel_layout = "NCHW", "OIHW"


@operator(relay=f"nn.conv3d({_IN_RELAY}, out_dtype='')", relax=_signature(3))
class Conv3D(Convolution):
    """Cross-correlation, with zeros as padding."""

    rank = 3
    strides = dilation = (1, 1, 1)
    padding = (0, 0, 0)
    data_layout, kernel_layout = "NCDHW", "OIDHW"


def _declare_transposed(axes: int) -> None:
    in_relay = f"nn.conv{axes}d_transpose({_IN_RELAY}, output_padding=..., out_dtype='')"

    @operator(relay=in_relay, relax=_signature(axes, is_transposed=True))
    class ConvTranspose(TransposedConvolution):
        __doc__ = f"The gradient of `nn.conv{axes}d` with respect to its data."

        rank = axes
        strides = dilation = (1,) * axes
        padding = output_padding = (0,) * axes
        data_layout, kernel_layout = f"NC{spatial_letters(axes)}", f"IO{spatial_letters(axes)}"


for _axes in (1, 2, 3):
    _declare_transposed(_axes)
    for _name in (f"conv{_axes}d", f"conv{_axes}d_transpose"):
        DataGradient.declare(RELAY_OPERATORS[f"nn.{_name}"], relax=f"vm.{_name}_data_gradient")
        WeightGradient.declare(RELAY_OPERATORS[f"nn.{_name}"], relax=f"vm.{_name}_weight_gradient")
