"""Exact depthwise convolutions of 8-bit integers, which read the bytes where they lie."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

from ...ir.dtypes import highest, lowest
from ...ir.loop_builder import Operand, Stored, TensorSpec, require
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, cast, equal
from ...ir.vectors import converted, lanewise, sum_of_halves, vector_unit
from ..attributes import Ints
from ..images.convolution import Convolution
from ..images.depthwise import Patches, suits_patches
from ..images.windows import channels_last, checked_extents, spatial_letters
from ..products.byte_products import BYTE_DTYPES, wrapped
from ..registry import RELAY_OPERATORS, operator
from ..rules import Array, common_dtype, require_dtype


@operator(relay="vm.byte_depthwise")
class ByteDepthwise(Operator):
    """Made by the compiler: a convolution of 8-bit levels less their zero points, with a channel in each group.

    The data has its channels last, and the weight its filters. `zeros` has a level for each of those.
    """

    writes_once = True
    strides: Ints
    padding: Ints
    dilation: Ints
    groups: int
    zero: int

    @cached_property
    def _plain(self) -> Convolution:
        rank = len(checked_extents("strides", self.strides, (1, 2, 3), least=1))
        plain: Any = RELAY_OPERATORS[f"nn.conv{rank}d"]
        shared = self.attributes_named("strides", "padding", "dilation", "groups")
        layouts = {"data_layout": channels_last(rank), "kernel_layout": f"{spatial_letters(rank)}IO"}
        return plain(**shared, **layouts, out_dtype="int32")

    def infer(self, x: Operand, weight: Operand, zeros: Operand) -> TensorSpec:
        require_dtype(x, BYTE_DTYPES)
        require_dtype(TensorSpec((), common_dtype(weight, zeros)), BYTE_DTYPES)
        require(lowest(x.dtype) <= self.zero <= highest(x.dtype), "{} is no level of {}", self.zero, x.dtype)
        result = self._plain.infer(x, weight)
        fits = zeros.rank == 1 and equal(zeros.size, weight.shape[-1]) & equal(weight.shape[-2], 1)
        require(fits, "zero points of shape {} do not fit a depthwise weight of shape {}", zeros.shape, weight.shape)
        return result

    def reference(self, x: Array, weight: Array, zeros: Array) -> Array:
        attributes: dict[str, Any] = self._plain.attributes | {"out_dtype": None}
        in_floats = type(self._plain)(**attributes)
        return wrapped(in_floats.reference(x.astype("float64") - self.zero, weight.astype("float64") - zeros))

    def compute(self, out: Stored, x: Operand, weight: Operand, zeros: Operand) -> None:
        sizes, plain = self._plain.described(out, x, weight)

        def centred(group: Dim, each: Dim, channel: Dim, tap: Index) -> Scalar:
            return plain.weight(group, each, channel, tap) - cast(zeros[group * sizes.filters + each], "int32")

        unit, slides = vector_unit(), self._plain.slides
        if unit and type(x) is Stored and suits_patches(sizes, slides, "int32"):
            kind = _BytePatches if unit.is_neon else _HalfPatches
            access = replace(plain, weight=lambda *at: centred(*at) & kind.weight_mask, channels_last=x)
            patches = kind(sizes, access, slides, unit)
            patches.zero = self.zero
            return patches.write()
        self._plain.write_loops(sizes, replace(plain, data=lambda at: plain.data(at) - self.zero, weight=centred))


class _BytePatches(Patches):
    zero: int
    weight_mask = -1

    def widened(self, vector: Scalar) -> Scalar:
        return lanewise("add", converted(vector, "int32"), -self.zero)


class _HalfPatches(_BytePatches):
    """Both factors fit the low half of a lane, and the weight's high half is 0. On x86 that is quicker to multiply."""

    weight_mask = 0xFFFF

    def multiply_add(self, value: Scalar, factor: Scalar, total: Scalar) -> Scalar:
        return lanewise("add", total, sum_of_halves(value, factor))
