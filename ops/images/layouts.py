"""Operators that move elements between axes, and pad or crop where the sizes do not match."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.loop_builder import Operand, Stored, TensorSpec, grid, let, require, when
from ...ir.operator import Operator
from ...ir.scalar import Condition, Dim, Index, Scalar, all_of, choose, const, equal
from ..attributes import Ints
from ..derivatives import Term, call
from ..registry import operator
from ..rules import Array, cast_array
from ..shapes.padding import number_as, require_pairs
from ..sizes import checked_product, ravel
from .windows import Layout, layout_axes


class _Layout:
    """A capital letter names an axis. `4c` is an inner axis of size 4, split off the axis `C`."""

    def __init__(self, text: str) -> None:
        parts = layout_axes(text)
        self.axes: list[str] = [part[-1] for part in parts]
        self.whole = sorted(axis for axis in self.axes if axis.isupper())
        self.splits: dict[str, int] = {part[-1].upper(): int(part[:-1]) for part in parts if len(part) > 1}
        is_valid = "".join(parts) == text and len(set(self.axes)) == len(parts) and set(self.splits) <= set(self.whole)
        require(is_valid, '"{}" is not a layout', text)

    def split(self, axis: str) -> int:
        return self.splits.get(axis, 1)

    def named(self, entries: Index) -> dict[str, Dim]:
        return dict(zip(self.axes, entries, strict=True))

    def describes(self, shape: Index) -> Condition:
        blocks = self.splits.items()
        return len(shape) == len(self.axes) and all_of(equal(self.named(shape)[a.lower()], size) for a, size in blocks)

    def whole_sizes(self, shape: Index) -> dict[str, Dim]:
        sizes = self.named(shape)
        return {axis: sizes[axis] * self.split(axis) for axis in self.whole}

    def index_of(self, whole: dict[str, Dim]) -> Index:
        """From an index for each whole axis."""
        outer = {axis: index // self.split(axis) for axis, index in whole.items()}
        inner = {axis.lower(): whole[axis] % size for axis, size in self.splits.items()}
        return tuple((outer | inner)[axis] for axis in self.axes)


@operator(relay="layout_transform(data, src_layout, dst_layout)")
class LayoutTransform(Operator):
    """Between layouts such as NCHW, NHWC and NCHW4c. An axis that does not split evenly is padded with zeros."""

    src_layout: str
    dst_layout: str

    def infer(self, x: Operand) -> TensorSpec:
        old, new = _Layout(self.src_layout), _Layout(self.dst_layout)
        require(old.whole == new.whole, "the layouts {} and {} differ in their axes", self.src_layout, self.dst_layout)
        require(old.describes(x.shape), "the shape {} does not have the layout {}", x.shape, self.src_layout)
        sizes = {axis.lower(): size for axis, size in new.splits.items()}
        outer = {a: let((size + (new.split(a) - 1)) // new.split(a)) for a, size in old.whole_sizes(x.shape).items()}
        return TensorSpec([outer[axis] if axis in outer else sizes[axis] for axis in new.axes], x.dtype)

    def reference(self, x: Array) -> Array:
        old, new = _Layout(self.src_layout), _Layout(self.dst_layout)
        sizes = dict(zip(old.axes, x.shape, strict=True))
        x = x.transpose([old.axes.index(axis) for axis in sorted(old.axes, key=lambda axis: (axis.upper(), axis))])
        x = x.reshape([sizes[axis] * sizes.get(axis.lower(), 1) for axis in old.whole])
        names = list(old.whole)
        for axis, inner in new.splits.items():
            position = names.index(axis)
            x = np.pad(x, [(0, -size % inner if i == position else 0) for i, size in enumerate(x.shape)])
            x = x.reshape(*x.shape[:position], x.shape[position] // inner, inner, *x.shape[position + 1 :])
            names.insert(position + 1, axis.lower())
        return x.transpose([names.index(axis) for axis in new.axes])

    def element(self, at: Index, x: Operand) -> Scalar:
        old, new = _Layout(self.src_layout), _Layout(self.dst_layout)
        indices, sizes = new.named(at), old.whole_sizes(x.shape)
        whole = {axis: indices[axis] * new.split(axis) + indices.get(axis.lower(), 0) for axis in new.whole}
        source = old.index_of(whole)
        uneven = [axis for axis, inner in new.splits.items() if equal(sizes[axis] % inner, 0) is not True]
        return choose(all_of(whole[axis] < sizes[axis] for axis in uneven), x[source], const(0, x.dtype))

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        back = call(self.name, gradient, src_layout=self.dst_layout, dst_layout=self.src_layout)
        return (call("slice_like", back, x) if _Layout(self.dst_layout).splits else back,)


class _BlockedLayout(Layout):
    """One such as NCHW4c, whose standard order has whole axes. So `standard` takes a shape, and `stored` an index."""

    def __init__(self, attribute: str, text: str, standard: str) -> None:
        self._parts, self._text, self._standard = _Layout(text), text, standard
        self._description = f'{attribute} is "{text}"'
        require(self._parts.whole == sorted(standard), "{}, but must have the axes {}", self._description, standard)

    def standard(self, stored: Sequence[Any]) -> tuple[Any, ...]:
        sizes = self._parts.whole_sizes(tuple(stored))
        return tuple(sizes[axis] for axis in self._standard)

    def stored(self, standard: Sequence[Any]) -> tuple[Any, ...]:
        return self._parts.index_of(dict(zip(self._standard, standard, strict=True)))

    def stored_shape(self, standard: Sequence[Dim]) -> Index:
        sizes = dict(zip(self._standard, standard, strict=True))
        for axis, inner in self._parts.splits.items():
            message = "{}, but a size of {} does not divide into blocks of {}"
            require(equal(sizes[axis] % inner, 0), message, self._description, sizes[axis], inner)
            sizes |= {axis: let(sizes[axis] // inner), axis.lower(): inner}
        return tuple(sizes[axis] for axis in self._parts.axes)

    def standard_shape(self, x: TensorSpec) -> Index:
        require(self._parts.describes(x.shape), "{}, but the shape is {}", self._description, x.shape)
        blocks = {axis.lower(): inner for axis, inner in self._parts.splits.items()}
        return self.standard([blocks.get(axis, size) for axis, size in self._parts.named(x.shape).items()])

    def standard_array(self, stored: Array) -> Array:
        return LayoutTransform(src_layout=self._text, dst_layout=self._standard).reference(stored)

    def stored_array(self, standard: Array) -> Array:
        return LayoutTransform(src_layout=self._standard, dst_layout=self._text).reference(standard)


def layout_or_blocks(attribute: str, text: str, standard: str) -> Layout:
    is_blocked = any(letter.isdigit() for letter in text)
    return (_BlockedLayout if is_blocked else Layout)(attribute, text, standard)


class _BatchBlocks(Operator):
    """The axes after the first are cut into blocks. In the batch, the place in the block varies slowest."""

    block_shape: Ints = (1, 1)

    def require_blocks(self, x: Operand, margins: tuple[Ints, ...], role: str) -> None:
        blocks = self.block_shape
        require(all(block > 0 for block in blocks), "the sizes of the block {} must be positive", blocks)
        require(len(blocks) < x.rank, "the block {} does not fit rank {}", blocks, x.rank)
        require_pairs(margins, len(blocks), role)
        require(all(min(pair) >= 0 for pair in margins), "{} {} must not be negative", role, margins)
        checked_product(blocks)


@operator(relay="nn.space_to_batch_nd(data, block_shape, paddings, pad_value=0)")
class SpaceToBatch(_BatchBlocks):
    """Pads the axes after the first, and makes a batch for each place in a block."""

    paddings: tuple[Ints, ...]
    pad_value: float = 0.0

    def infer(self, x: Operand) -> TensorSpec:
        self.require_blocks(x, self.paddings, "the paddings")
        shape = [checked_product([*self.block_shape, x.shape[0]])]
        for size, block, pair in zip(x.shape[1:], self.block_shape, self.paddings, strict=False):
            padded = let(size + sum(pair))
            require(equal(padded % block, 0), "a padded size of {} does not divide into blocks of {}", padded, block)
            shape.append(let(padded // block))
        return TensorSpec((*shape, *x.shape[len(shape) :]), x.dtype)

    def reference(self, x: Array) -> Array:
        value = cast_array(np.array(self.pad_value), x.dtype.name)
        x = np.pad(x, [(0, 0), *self.paddings, *[(0, 0)] * (x.ndim - 1 - len(self.paddings))], constant_values=value)
        for axis, block in reversed(list(enumerate(self.block_shape, 1))):
            before, count, after = x.shape[1:axis], x.shape[axis] // block, x.shape[axis + 1 :]
            blocks = np.moveaxis(x.reshape(len(x), *before, count, block, *after), axis + 1, 0)
            x = blocks.reshape(block * len(x), *before, count, *after)
        return x

    def compute(self, out: Stored, x: Operand) -> None:
        count, value = len(self.block_shape), let(number_as(self.pad_value, x.dtype))
        with when(out.size > 0), grid((*self.block_shape, x.shape[0])) as outer, grid(out.shape[1:]) as at:
            steps = zip(at, self.block_shape, outer, self.paddings, strict=False)
            source = [index * block + place - before for index, block, place, (before, _) in steps]
            inside = all_of((index >= 0) & (index < size) for index, size in zip(source, x.shape[1:], strict=False))
            batch = ravel(outer, (*self.block_shape, x.shape[0]))
            out[(batch, *at)] = choose(inside, x[(outer[-1], *source, *at[count:])], value)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (call("nn.batch_to_space_nd", gradient, block_shape=self.block_shape, crops=self.paddings),)


@operator(relay="nn.batch_to_space_nd(data, block_shape, crops)")
class BatchToSpace(_BatchBlocks):
    """Undoes `nn.space_to_batch_nd`, with `crops` for its paddings."""

    crops: tuple[Ints, ...]

    def infer(self, x: Operand) -> TensorSpec:
        self.require_blocks(x, self.crops, "the crops")
        places = math.prod(self.block_shape)
        require(equal(x.shape[0] % places, 0), "a batch of {} does not divide into blocks of {}", x.shape[0], places)
        shape = [let(x.shape[0] // places)]
        for size, block, pair in zip(x.shape[1:], self.block_shape, self.crops, strict=False):
            whole = checked_product([block, size])
            require(whole >= sum(pair), "the crops {} cut more than the {} elements of an axis", pair, whole)
            shape.append(let(whole - sum(pair)))
        return TensorSpec((*shape, *x.shape[len(shape) :]), x.dtype)

    def reference(self, x: Array) -> Array:
        for axis, (block, (first, last)) in enumerate(zip(self.block_shape, self.crops, strict=True), 1):
            batch, whole = len(x) // block, x.shape[axis] * block
            blocks = np.moveaxis(x.reshape(block, batch, *x.shape[1:]), 0, axis + 1)
            x = blocks.reshape(batch, *x.shape[1:axis], whole, *x.shape[axis + 1 :])
            x = x[(*[slice(None)] * axis, slice(first, whole - last))]
        return x

    def element(self, at: Index, x: Operand) -> Scalar:
        blocks = self.block_shape
        uncropped = [index + first for index, (first, _) in zip(at[1:], self.crops, strict=False)]
        places = [index % block for index, block in zip(uncropped, blocks, strict=True)]
        source = [index // block for index, block in zip(uncropped, blocks, strict=True)]
        batch = ravel((*places, at[0]), (*blocks, x.shape[0] // math.prod(blocks)))
        return x[(batch, *source, *at[len(blocks) + 1 :])]

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (call("nn.space_to_batch_nd", gradient, block_shape=self.block_shape, paddings=self.crops),)
