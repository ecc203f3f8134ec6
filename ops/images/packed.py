"""Products and convolutions whose weights the compiler has laid out for the tiles of `tiles.py`."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from ...ir.loop_builder import Operand, Stored, TensorSpec, require
from ...ir.operator import Batching, Operator
from ...ir.scalar import Index, all_of, equal, product
from ...ir.vectors import vector_unit
from ..attributes import Ints
from ..products.matrices import Dense, write_rows_times
from ..products.strips import unpacked
from ..products.tiles import TILED_DTYPES, Strips, divided_up, in_memory, ravelled, strip_width, uses_tiles
from ..registry import operator
from ..rules import Array, common_dtype, require_dtype, require_rank
from ..views import View
from .convolution import Conv1D, Conv2D, Conv3D, Convolution
from .convolution_tiles import suits_tiles, write_tiled
from .windows import channels_last, checked_extents, spatial_letters

_CONVOLUTIONS = {1: Conv1D, 2: Conv2D, 3: Conv3D}


def _require_strips(x: Operand, strips: Operand, rank: int, columns: int) -> None:
    require_dtype(strips, TILED_DTYPES)
    require_rank(strips, rank, "the packed weight")
    width = strip_width(common_dtype(x, strips))
    fits = all_of([columns >= 0, equal(strips.shape[-3], divided_up(columns, width)), equal(strips.shape[-1], width)])
    require(fits, "a packed weight of shape {} does not hold {} columns in strips of {}", strips.shape, columns, width)


@operator(relay="vm.packed_dense", relax="vm.packed_dense")
class PackedDense(Operator):
    """Made by the compiler: `nn.dense` with a weight by strip, depth and unit. A strip is 64 bytes wide."""

    writes_once = True
    units: int

    def _weight(self, strips: Operand) -> Operand:
        width = strip_width(strips.dtype)
        return View(strips, (self.units, strips.shape[1]), lambda at: (at[0] // width, at[1], at[0] % width))

    def batching(self, *ranks: int) -> Batching:
        return Batching(0, packed_columns=self.units)

    def infer(self, x: Operand, strips: Operand) -> TensorSpec:
        _require_strips(x, strips, 3, self.units)
        return Dense().infer(x, self._weight(strips))

    def reference(self, x: Array, strips: Array) -> Array:
        return Dense().reference(x, unpacked(strips, self.units))

    def compute(self, out: Stored, x: Operand, strips: Operand) -> None:
        if not uses_tiles((*out.shape, x.shape[-1]), out.dtype):
            return Dense().compute(out, x, self._weight(strips))
        write_rows_times(out, x, Strips(in_memory(strips, out.dtype)))


@operator(relay="vm.packed_conv", relax="vm.packed_conv")
class PackedConvolution(Operator):
    """Made by the compiler: a convolution with the channels last, and a weight by group, strip, depth and filter."""

    writes_once = True
    kernel_size: Ints
    strides: Ints
    padding: Ints
    dilation: Ints
    groups: int = 1
    filters: int  # in each group

    @cached_property
    def _plain(self) -> Convolution:
        rank = len(checked_extents("kernel_size", self.kernel_size, list(_CONVOLUTIONS), least=1))
        shared = {name: getattr(self, name) for name in ("kernel_size", "strides", "padding", "dilation", "groups")}
        return _CONVOLUTIONS[rank](
            **shared, data_layout=channels_last(rank), kernel_layout=f"O{spatial_letters(rank)}I"
        )

    def _weight(self, strips: Operand) -> Operand:
        width, inputs = strip_width(strips.dtype), (*self.kernel_size, strips.shape[2] // product(self.kernel_size))

        def place(at: Index) -> Index:
            each = at[0] % max(self.filters, 1)
            return at[0] // max(self.filters, 1), each // width, ravelled(at[1:], inputs), each % width

        return View(strips, (self.groups * self.filters, *inputs), place)

    def infer(self, x: Operand, strips: Operand) -> TensorSpec:
        plain = self._plain
        _require_strips(x, strips, 4, self.filters)
        fits = equal(strips.shape[0], self.groups) & equal(strips.shape[2] % product(self.kernel_size), 0)
        require(fits, "a packed weight of shape {} does not fit the groups and the window", strips.shape)
        return plain.infer(x, self._weight(strips))

    def reference(self, x: Array, strips: Array) -> Array:
        shape = (self.groups * self.filters, *self.kernel_size, x.shape[-1] // self.groups)
        return self._plain.reference(x, unpacked(strips, self.filters).reshape(shape))

    def compute(self, out: Stored, x: Operand, strips: Operand) -> None:
        sizes, access = self._plain.described(out, x, self._weight(strips))
        if vector_unit() is None or not suits_tiles(sizes, self._plain.slides, out.dtype):
            return self._plain.write_loops(sizes, access)
        write_tiled(sizes, access, self._plain.slides, in_memory(strips, out.dtype))
