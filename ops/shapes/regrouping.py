"""Operators that cut axes into factors and put the factors together in another order, or repeat along new ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from ...base.classes import dataclass
from ...ir.loop_builder import Operand, Stored, TensorSpec, grid, let, require, when
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, all_of, equal
from ..attributes import BoxedInt, Ints
from ..derivatives import Term, call
from ..registry import operator
from ..rules import Array, axes_of, axis_of, replaced, require_rank
from ..sizes import checked_product, integer_terms, integers_in, listed, ravel
from .transposing import suits_blocks, write_in_blocks


@dataclass(eq=False)
class _Factor:
    """A part of an axis, which is one loop of the kernel."""

    size: Dim


_Axes = Sequence[Sequence[_Factor]]  # the factors of each axis, slowest first


def _whole_axes(x: TensorSpec) -> list[list[_Factor]]:
    return [[_Factor(size)] for size in x.shape]


class _Regrouping(Operator):
    """A subclass defines `factors(x, *others)`: the axes of the operand and those of the result.

    The operand is repeated along a factor that only the result has.
    """

    factors: ClassVar[Callable[..., tuple[_Axes, _Axes]]]

    def infer(self, x: Operand, *others: Operand) -> TensorSpec:
        _, new = self.factors(x, *others)
        shape = [axis[0].size if len(axis) == 1 else checked_product(part.size for part in axis) for axis in new]
        return TensorSpec(shape, x.dtype)

    def compute(self, out: Stored, x: Operand, *others: Operand) -> None:
        old, new = self.factors(x, *others)
        factors = [factor for axis in new for factor in axis]
        sizes = [factor.size for factor in factors]
        with when(all_of(size > 0 for size in sizes)), grid(sizes) as at:  # an empty operand may have huge repeats
            counters = dict(zip(factors, at, strict=True))
            out[_index(new, counters)] = x[_index(old, counters)]


def _index(axes: _Axes, counters: dict[_Factor, Dim]) -> Index:
    return tuple(ravel([counters[factor] for factor in axis], [factor.size for factor in axis]) for axis in axes)


@operator(relay="transpose(data, axes=None)", relax="permute_dims(x, axes=None)")
class Transpose(_Regrouping):
    """Without `axes` it reverses their order."""

    reads_once = only_moves = True
    axes: Ints | None = None

    def factors(self, x: Operand) -> tuple[_Axes, _Axes]:
        order, old = self.axes or range(x.rank)[::-1], _whole_axes(x)
        require(len(order) == x.rank, "the axes {} do not fit rank {}", self.axes, x.rank)
        return old, [old[axis] for axis in axes_of(order, x.rank)]

    def reference(self, x: Array) -> Array:
        return np.transpose(x, self.axes or None)

    def formulas(self, out: TensorSpec, x: Operand) -> Callable[[Index], Scalar]:
        old, new = self.factors(x)
        return lambda at: x[_index(old, {factor: index for (factor,), index in zip(new, at, strict=True)})]

    def compute(self, out: Stored, x: Operand, *others: Operand) -> None:
        order = axes_of(self.axes or range(x.rank)[::-1], x.rank)
        write_in_blocks(out, x, order) if suits_blocks(x, order) else super().compute(out, x)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        inverse = np.argsort([axis % x.rank for axis in self.axes]).tolist() if self.axes else None
        return (call("transpose", gradient, axes=inverse),)


def _tiled(x: Operand, reps: Sequence[Dim]) -> tuple[_Axes, _Axes]:
    require(all_of(count >= 0 for count in reps), "the repetitions {} must not be negative", reps)
    old = _whole_axes(x)
    new = [[] for _ in range(len(reps) - x.rank)] + old
    untouched = len(new) - len(reps)
    repeated = [[_Factor(count), *axis] for count, axis in zip(reps, new[untouched:], strict=True)]
    return old, new[:untouched] + repeated


def _summed_over_tiles(gradient: Term, x: Term, reps: Sequence[Any]) -> Term:
    counts, sizes = ([1] * (gradient.rank - len(each)) + list(each) for each in (reps, x.dims))
    tiles = gradient.reshaped([size for pair in zip(counts, sizes, strict=True) for size in pair])
    return call("sum", tiles, axis=list(range(0, tiles.rank, 2))).reshaped(x.sizes)


@operator(relay="tile(data, reps)", relax="tile(data, repeats: reps)")
class Tile(_Regrouping):
    """Repeats the whole tensor. `reps` is aligned with the last axes."""

    reps: Ints

    def factors(self, x: Operand) -> tuple[_Axes, _Axes]:
        return _tiled(x, self.reps)

    def reference(self, x: Array) -> Array:
        return _tiled_by_numpy(x, self.reps)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (_summed_over_tiles(gradient, x, self.reps),)


@operator(relay="dyn.tile")
class DynamicTile(_Regrouping):
    ignored_attributes = ("reps",)

    def factors(self, x: Operand, reps: Operand) -> tuple[_Axes, _Axes]:
        return _tiled(x, integers_in(reps, "the repetitions"))

    def reference(self, x: Array, reps: Array) -> Array:
        return _tiled_by_numpy(x, listed(reps))

    def pullback(self, gradient: Term, result: Term, x: Term, reps: Term) -> tuple[Term]:
        return (_summed_over_tiles(gradient, x, integer_terms(reps)),)


def _tiled_by_numpy(x: Array, reps: Sequence[int]) -> Array:
    if 0 in reps:  # NumPy would first carry out the other repetitions, however many
        x = x.reshape((1,) * (len(reps) - x.ndim) + x.shape)
        x = x[(..., *[slice(None if count else 0) for count in reps])]
    return np.tile(x, reps)


@operator(relay="repeat(data, repeats, axis)", relax="repeat(data, repeats, axis=None)")
class Repeat(_Regrouping):
    """Repeats each element along an axis. Without `axis` the result is flat."""

    repeats: BoxedInt
    axis: BoxedInt | None = None

    def factors(self, x: Operand) -> tuple[_Axes, _Axes]:
        require(self.repeats >= 0, "`repeats` must not be negative, but is {}", self.repeats)
        old, copies = _whole_axes(x), _Factor(self.repeats)
        if self.axis is None:
            return old, [[*(factor for (factor,) in old), copies]]
        axis = axis_of(self.axis, x.rank)
        return old, replaced(old, axis, [*old[axis], copies])

    def reference(self, x: Array) -> Array:
        if x.size == 0 and self.axis is not None:  # NumPy would count through the repeats
            return np.empty(replaced(x.shape, self.axis % x.ndim, x.shape[self.axis] * self.repeats), x.dtype)
        return np.repeat(x, self.repeats, self.axis)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        after = x.rank if self.axis is None else self.axis % x.rank + 1
        return (call("sum", gradient.reshaped([*x.dims[:after], self.repeats, *x.dims[after:]]), axis=after),)


class _Blocks(_Regrouping):
    """Trades square blocks of pixels for channels. In a channel's number, the place in the block varies slowest
    with the mode "DCR", and fastest with "CRD"."""

    block_size: int = 1
    layout: Literal["NCHW", "NHWC"] = "NCHW"
    mode: Literal["DCR", "CRD"] = "DCR"

    def sizes(self, x: Operand) -> list[Dim]:
        """The batch, the channels, the height and the width."""
        require_rank(x, 4, "the operand")
        require(self.block_size > 0, "`block_size` must be positive, not {}", self.block_size)
        checked_product([self.block_size] * 2)
        return [x.shape[self.layout.index(axis)] for axis in "NCHW"]

    def deep_and_wide(self, *sizes: Dim) -> tuple[_Axes, _Axes]:
        """The axes with the blocks among the channels, and with them among the pixels."""
        n, c, h, w, row, column = map(_Factor, (*sizes, self.block_size, self.block_size))
        deep = {"N": [n], "C": [row, column, c] if self.mode == "DCR" else [c, row, column], "H": [h], "W": [w]}
        wide = {"N": [n], "C": [c], "H": [h, row], "W": [w, column]}
        return [deep[axis] for axis in self.layout], [wide[axis] for axis in self.layout]

    def to_nchw(self, x: Array) -> Array:
        return x.transpose(0, 3, 1, 2) if self.layout == "NHWC" else x

    def from_nchw(self, x: Array) -> Array:
        return x.transpose(0, 2, 3, 1) if self.layout == "NHWC" else x


@operator(relay="nn.depth_to_space(data, block_size, layout='NCHW', mode='DCR')")
class DepthToSpace(_Blocks):
    """Spreads channels over square blocks of pixels."""

    def factors(self, x: Operand) -> tuple[_Axes, _Axes]:
        (n, c, h, w), area = self.sizes(x), self.block_size**2
        require(equal(c % area, 0), "{} channels do not divide into blocks of {}", c, area)
        return self.deep_and_wide(n, let(c // area), h, w)

    def reference(self, x: Array) -> Array:
        x, side = self.to_nchw(x), self.block_size
        n, c, h, w = x.shape
        depth = c // side**2
        if x.size and self.mode == "DCR":
            x = x.reshape(n, side, side, depth, h, w).transpose(0, 3, 4, 1, 5, 2)
        elif x.size:
            x = x.reshape(n, depth, side, side, h, w).transpose(0, 1, 4, 2, 5, 3)
        return self.from_nchw(x.reshape(n, depth, h * side, w * side))

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        n, c, h, w = (x.dims[self.layout.index(axis)] for axis in "NCHW")
        side = self.block_size
        sizes = {"N": n, "C": c // side**2, "H": h, "W": w, "r": side, "c": side}
        wide = self.layout.replace("H", "Hr").replace("W", "Wc")
        deep = self.layout.replace("C", "rcC" if self.mode == "DCR" else "Crc")
        blocks = gradient.reshaped([sizes[axis] for axis in wide])
        return (call("transpose", blocks, axes=[wide.index(axis) for axis in deep]).reshaped(x.sizes),)


@operator(relay="nn.space_to_depth(data, block_size, layout='NCHW')")
class SpaceToDepth(_Blocks):
    """Gathers square blocks of pixels into channels."""

    def factors(self, x: Operand) -> tuple[_Axes, _Axes]:
        (n, c, h, w), side = self.sizes(x), self.block_size
        require(self.mode == "DCR", 'the `mode` must be "DCR", not "{}"', self.mode)
        fits = equal(h % side, 0) & equal(w % side, 0)
        require(fits, "{} by {} pixels do not divide into blocks of side {}", h, w, side)
        deep, wide = self.deep_and_wide(n, c, let(h // side), let(w // side))
        return wide, deep

    def reference(self, x: Array) -> Array:
        x, side = self.to_nchw(x), self.block_size
        n, c, h, w = x.shape
        if x.size:
            x = x.reshape(n, c, h // side, side, w // side, side).transpose(0, 3, 5, 1, 2, 4)
        return self.from_nchw(x.reshape(n, c * side**2, h // side, w // side))

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (call("nn.depth_to_space", gradient, **self.attributes),)


@operator(relax="nn.pixel_shuffle(data, upscale_factor)")
class PixelShuffle(_Regrouping):
    """Spreads the third axis from the end over square blocks of the last two."""

    upscale_factor: int

    def factors(self, x: Operand) -> tuple[_Axes, _Axes]:
        side = self.upscale_factor
        require(x.rank >= 3, "the data must have at least three axes, but its shape is {}", x.shape)
        require(side > 0, "`upscale_factor` must be positive, not {}", side)
        area, channels, batch = checked_product([side] * 2), x.shape[-3], _whole_axes(x)[:-3]
        require(equal(channels % area, 0), "{} channels do not divide into blocks of {}", channels, area)
        c, h, w, row, column = map(_Factor, (let(channels // area), *x.shape[-2:], side, side))
        return [*batch, [c, row, column], [h], [w]], [*batch, [c], [h, row], [w, column]]

    def reference(self, x: Array) -> Array:
        images = x.reshape(math.prod(x.shape[:-3]), *x.shape[-3:])
        spread = DepthToSpace(block_size=self.upscale_factor, mode="CRD").reference(images)
        return spread.reshape(x.shape[:-3] + spread.shape[1:])

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        (*batch, c, h, w), side = x.dims, self.upscale_factor
        blocks = gradient.reshaped([math.prod([*batch, c // side**2]), h, side, w, side])
        return (call("transpose", blocks, axes=[0, 2, 4, 1, 3]).reshaped(x.sizes),)
