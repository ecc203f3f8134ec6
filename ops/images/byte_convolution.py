"""Exact convolutions of 8-bit integers, with the arithmetic of `products/byte_products.py`."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, let, loop, require, when
from ...ir.scalar import Dim, Index, Scalar, all_of, cast, choose, equal
from ...ir.vectors import vector_unit
from ..attributes import Ints
from ..products.byte_products import (
    WIDTH,
    WORD_BYTES,
    ByteWeighted,
    byte_arithmetic,
    byte_at,
    in_bytes,
    wrapped,
)
from ..products.tiles import divided_up, ravelled
from ..registry import RELAY_OPERATORS, operator
from ..rules import Array, require_rank
from .convolution import Convolution
from .convolution_loops import Access, Sizes, TiledProduct
from .convolution_tiles import suits_tiles, write_tiled
from .windows import channels_last, checked_extents, spatial_letters


@operator(relay="vm.byte_conv", relax="vm.byte_conv")
class ByteConvolution(ByteWeighted):
    """Made by the compiler: a convolution of 8-bit levels less their zero points, with the channels last.

    The words are by group, strip, depth and filter. The channels of each tap start a new word.
    """

    kernel_size: Ints
    strides: Ints
    padding: Ints
    dilation: Ints
    groups: int = 1
    channels: int  # these two in each group
    filters: int

    @cached_property
    def _plain(self) -> Convolution:
        rank = len(checked_extents("kernel_size", self.kernel_size, (1, 2, 3), least=1))
        plain: Any = RELAY_OPERATORS[f"nn.conv{rank}d"]
        shared = self.attributes_named("kernel_size", "strides", "padding", "dilation", "groups")
        return plain(**shared, data_layout=channels_last(rank), kernel_layout=f"O{spatial_letters(rank)}I")

    @property
    def _weight_shape(self) -> tuple[int, ...]:
        return self.groups * self.filters, *self.kernel_size, self.channels

    @property
    def _tap_words(self) -> int:
        return divided_up(self.channels, WORD_BYTES)

    def infer(self, x: Operand, zero: Operand, words: Operand, table: Operand) -> TensorSpec:
        plain = self._plain
        require(self.channels > 0 and self.filters > 0, "a group needs channels and filters")
        self.require_operands(x, zero, words, table, self.groups * self.filters)
        require_rank(words, 4, "the packed weight")
        wanted = self.groups, divided_up(self.filters, WIDTH), math.prod(self.kernel_size) * self._tap_words, WIDTH
        require(all_of(map(equal, words.shape, wanted)), "words of shape {} do not fit the window", words.shape)
        return TensorSpec(plain.infer(x, Operand(self._weight_shape, x.dtype)).shape, "int32")

    def reference(self, x: Array, zero: Array, words: Array, table: Array) -> Array:
        weight = in_bytes(words, self.filters).reshape(*self._weight_shape[:-1], -1)[..., : self.channels]
        return wrapped(self._plain.reference(*self.centred_arrays(x, zero, weight, table)))

    def compute(self, out: Stored, x: Operand, zero: Operand, words: Stored, table: Operand) -> None:
        sizes, access = self._plain.described(out, x, Operand(self._weight_shape, "int32"))
        if vector_unit() is not None and suits_tiles(sizes, self._plain.slides, out.dtype):
            return self._write_tiled(sizes, access, x, let(zero[()]), words, table)

        def weight(group: Dim, each: Dim, channel: Dim, tap: Index) -> Scalar:
            depth = ravelled(tap, sizes.window) * self._tap_words + channel // WORD_BYTES
            level = byte_at(words[group, each // WIDTH, depth, each % WIDTH], channel)
            return level if self.is_symmetric else level - table[0, group * self.filters + each]

        TiledProduct(sizes, replace(access, data=lambda at: access.data(at) - zero[()], weight=weight)).write()

    def _write_tiled(
        self, sizes: Sizes, plain: Access, x: Operand, zero: Scalar, words: Stored, table: Operand
    ) -> None:
        arithmetic, channels = byte_arithmetic(x.dtype), self._tap_words * WORD_BYTES
        dtype, own_zero = arithmetic.left_dtype, let(arithmetic.level(zero, x.dtype))
        window_sums = None if self.is_symmetric else _window_sums(sizes, plain, zero)

        def level(at: Index) -> Scalar:
            return cast(arithmetic.level(plain.data(at), x.dtype), dtype)

        def level_or_filling(at: Index) -> Scalar:
            group, channel = at[1] // channels, at[1] % channels
            return choose(channel < self.channels, level((at[0], group * self.channels + channel, *at[2:])), 0)

        def store(at: Index, total: Scalar) -> None:
            group = at[1] // self.filters if self.groups > 1 else 0
            row_sum = None if window_sums is None else window_sums[at[0], *at[2:], group]
            plain.store(at, self.centred_sum(total, own_zero, table, at[1], row_sum))

        is_whole = channels == self.channels
        memory = x if is_whole and x.dtype == dtype and type(x) is Stored else None
        data, border = level if is_whole else level_or_filling, cast(own_zero, dtype)
        access = replace(plain, dtype=dtype, data=data, store=store, channels_last=memory, border=border)
        write_tiled(replace(sizes, channels=channels), access, self._plain.slides, words, arithmetic)


def _window_sums(sizes: Sizes, access: Access, zero: Scalar) -> Stored:
    """Of the centred data, by image, position and group."""
    sums = allocate((sizes.images, *sizes.result, sizes.groups), "int32")
    with grid(sums.shape, parallel=True) as (image, *position, group):
        total = Variable(0, "int32")
        with grid(sizes.window) as tap:
            source = [let(access.source(axis, *pair)[0]) for axis, pair in enumerate(zip(position, tap, strict=True))]
            is_inside = all_of((index >= 0) & (index < size) for index, size in zip(source, sizes.data, strict=True))
            with when(is_inside), loop(sizes.channels) as channel:
                total.value += access.data((image, group * sizes.channels + channel, *source)) - zero
        sums[image, *position, group] = total.value
    return sums
