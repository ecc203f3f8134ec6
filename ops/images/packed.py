"""Products and convolutions whose weights the compiler has laid out for the tiles of `tiles.py`."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ...base.errors import known_as
from ...ir.dtypes import NARROW_FLOATS
from ...ir.loop_builder import Operand, Stored, TensorSpec, let, require
from ...ir.operator import Batching, Operator
from ...ir.scalar import Index, Scalar, all_of, cast, equal, maximum, product
from ...ir.vectors import vector_unit
from ..attributes import Ints
from ..products.matrices import Dense, write_rows_times
from ..products.strips import unpacked
from ..products.tiles import (
    TILED_DTYPES,
    Strips,
    divided_up,
    in_memory,
    ravelled,
    strip_dtypes,
    strip_width,
    uses_tiles,
)
from ..registry import RELAY_OPERATORS, operator
from ..rules import Array, common_dtype, common_shape, require_dtype, require_rank
from ..views import View
from . import winograd
from .convolution import Convolution, TransposedConvolution
from .convolution_tiles import suits_tiles, write_tiled, write_transposed
from .phases import Phases
from .windows import channels_last, checked_extents, spatial_letters

_RANKS = (1, 2, 3)


def _require_strips(x: Operand, strips: Operand, rank: int, columns: int) -> None:
    require_dtype(x, (*TILED_DTYPES, *NARROW_FLOATS))
    require_dtype(strips, strip_dtypes(x.dtype))
    require_rank(strips, rank, "the packed weight")
    width = strip_width(strips.dtype)
    fits = all_of([columns >= 0, equal(strips.shape[-3], divided_up(columns, width)), equal(strips.shape[-1], width)])
    require(fits, "a packed weight of shape {} does not hold {} columns in strips of {}", strips.shape, columns, width)


class _Widened(View):
    """Strips of 16-bit floats may meet wider data."""

    def __init__(self, weight: Operand, x: Operand) -> None:
        super().__init__(weight, weight.shape, lambda at: at)
        self.dtype = x.dtype

    def element(self, at: Index) -> Scalar:
        return cast(super().element(at), self.dtype)


def _in_memory(strips: Operand) -> Stored:
    return strips if type(strips) is Stored else in_memory(strips, strips.dtype)


@operator(relay="vm.packed_dense", relax="vm.packed_dense")
class PackedDense(Operator):
    """Made by the compiler: `nn.dense` with a weight by strip, depth and unit. A strip's sums fill 64 bytes."""

    writes_once = True
    units: int

    def _weight(self, strips: Operand) -> Operand:
        width = strip_width(strips.dtype)
        return View(strips, (self.units, strips.shape[1]), lambda at: (at[0] // width, at[1], at[0] % width))

    def batching(self, *ranks: int) -> Batching:
        return Batching(0, packed_columns=self.units)

    def infer(self, x: Operand, strips: Operand) -> TensorSpec:
        _require_strips(x, strips, 3, self.units)
        return Dense().infer(x, _Widened(self._weight(strips), x))

    def reference(self, x: Array, strips: Array) -> Array:
        return Dense().reference(x, unpacked(strips, self.units).astype(x.dtype))

    def compute(self, out: Stored, x: Operand, strips: Operand) -> None:
        if not uses_tiles((*out.shape, x.shape[-1]), out.dtype):
            return Dense().compute(out, x, _Widened(self._weight(strips), x))
        write_rows_times(out, x, Strips(_in_memory(strips)))


@operator(relay="vm.packed_conv", relax="vm.packed_conv")
class PackedConvolution(Operator):
    """Made by the compiler: a convolution with the channels last, and a weight by group, strip, depth and filter."""

    writes_once = True
    _plain_name: ClassVar[str] = "nn.conv{}d"
    kernel_size: Ints
    strides: Ints
    padding: Ints
    dilation: Ints
    groups: int = 1
    filters: int  # in each group

    @cached_property
    def _plain(self) -> Convolution:
        rank = len(checked_extents("kernel_size", self.kernel_size, _RANKS, least=1))
        plain: Any = RELAY_OPERATORS[self._plain_name.format(rank)]
        shared = self.attributes_named(*[name for name in self.defaults if name in plain.defaults])
        return plain(**shared, data_layout=channels_last(rank), kernel_layout=f"O{spatial_letters(rank)}I")

    def _weight(self, strips: Operand) -> Operand:
        width, inputs = strip_width(strips.dtype), (*self.kernel_size, strips.shape[2] // product(self.kernel_size))

        def place(at: Index) -> Index:
            each = at[0] % max(self.filters, 1)
            return at[0] // max(self.filters, 1), each // width, ravelled(at[1:], inputs), each % width

        return View(strips, (self.groups * self.filters, *inputs), place)

    def _layout(self) -> tuple[int, int]:
        """How many matrices the weight has, and how many taps make up the depth of each."""
        return self.groups, math.prod(self.kernel_size)

    def infer(self, x: Operand, strips: Operand) -> TensorSpec:
        plain = self._plain
        _require_strips(x, strips, 4, self.filters)
        matrices, taps = self._layout()
        fits = equal(strips.shape[0], matrices) & equal(strips.shape[2] % taps, 0)
        require(fits, "a packed weight of shape {} does not fit the groups and the window", strips.shape)
        return plain.infer(x, _Widened(self._weight(strips), x))

    def reference(self, x: Array, strips: Array) -> Array:
        shape = (self.groups * self.filters, *self.kernel_size, x.shape[-1] // self.groups)
        return self._plain.reference(x, unpacked(strips, self.filters).reshape(shape))

    def compute(self, out: Stored, x: Operand, strips: Operand) -> None:
        sizes, access = self._plain.described(out, x, _Widened(self._weight(strips), x))
        if vector_unit() is None or not suits_tiles(sizes, self._plain.slides, out.dtype):
            return self._plain.write_loops(sizes, access)
        write_tiled(sizes, access, self._plain.slides, _in_memory(strips))


@operator(relay="vm.winograd_conv", relax="vm.winograd_conv")
class WinogradConvolution(PackedConvolution):
    """Made by the compiler: `vm.packed_conv`, given the weight also as transformed for squares of `side` results."""

    side: int

    def infer(self, x: Operand, strips: Operand, transformed: Operand) -> TensorSpec:  # type: ignore[override]
        result = super().infer(x, strips)
        fits = winograd.fits_squares(self.kernel_size, self._plain.slides, self.groups, common_dtype(x, transformed))
        require(fits and self.side in winograd.POINTS, "Winograd's method does not fit this convolution")
        channels = x.shape[-1]
        require(isinstance(channels, int) and min(channels, self.filters) > 0, "the channels must be fixed, and not 0")
        common_shape(transformed.shape, winograd.Cuts.of(self.side, known_as(int, channels), self.filters).shape)
        return result

    def reference(self, x: Array, strips: Array, transformed: Array) -> Array:  # type: ignore[override]
        return super().reference(x, strips)

    def compute(self, out: Stored, x: Operand, strips: Operand, transformed: Operand) -> None:  # type: ignore[override]
        if (unit := vector_unit()) is None:
            return super().compute(out, x, strips)
        sizes, access = self._plain.described(out, x, _Widened(self._weight(strips), x))
        squares = winograd.Squares(sizes, access, self._plain.slides, self.side, unit)
        squares.write(*[in_memory(each, out.dtype) for each in (x, strips, transformed)])


@operator(relay="vm.packed_conv_transpose", relax="vm.packed_conv_transpose")
class PackedTransposedConvolution(PackedConvolution):
    """Made by the compiler: as `vm.packed_conv`, with a group's taps sorted by the remainders at which they land."""

    _plain_name = "nn.conv{}d_transpose"
    output_padding: Ints

    @cached_property
    def _phases(self) -> Phases:
        return known_as(TransposedConvolution, self._plain).phases(self.kernel_size)

    def _weight(self, strips: Operand) -> Operand:
        width, channels = strip_width(strips.dtype), let(strips.shape[2] // self._phases.most_taps)

        def place(at: Index) -> Index:
            (each, *tap, channel), divisor = at, maximum(channels, 1)
            phase, number = self._phases.place(tuple(tap))
            depth = number * channels + channel % divisor
            return channel // divisor * self._phases.count + phase, each // width, depth, each % width

        return View(strips, (self.filters, *self.kernel_size, self.groups * channels), place)

    def _layout(self) -> tuple[int, int]:
        return self.groups * self._phases.count, self._phases.most_taps

    def reference(self, x: Array, strips: Array) -> Array:
        channels, phases = x.shape[-1] // self.groups, self._phases
        shape = (self.groups, phases.count, self.filters, phases.most_taps, channels)
        by_phase = unpacked(strips, self.filters).reshape(shape).transpose(1, 3, 2, 0, 4)
        taps = np.stack([by_phase[phases.place(tap)] for tap in np.ndindex(*self.kernel_size)], axis=1)
        return self._plain.reference(x, taps.reshape(self.filters, *self.kernel_size, x.shape[-1]))

    def compute(self, out: Stored, x: Operand, strips: Operand) -> None:
        sizes, access = self._plain.described(out, x, _Widened(self._weight(strips), x))
        if not known_as(TransposedConvolution, self._plain).tiled_phases(sizes, out.dtype):
            return self._plain.write_loops(sizes, access)
        write_transposed(sizes, access, self._phases, _in_memory(strips))
