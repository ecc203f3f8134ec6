"""Operators that put the elements of windows back into an image."""

from __future__ import annotations

from typing import Unpack

from .....ir.dtypes import INDEX
from .....ir.symbolic import Size
from ....writing.counts import at_least
from ....writing.padding import padded
from ....writing.scope import ModelError
from ....writing.sizes import product, quotient
from ....writing.tensors import R, Tensor, constant, full, of_sizes
from ....writing.windows import Windows, multiples
from ...converters import Node, converts
from .windows import Steps, listed, stepped


def _sizes(vector: Tensor, role: str, least: int, count: int | None = None) -> list[Size]:
    return [at_least(least, size, role) for size in vector.sizes(role, count)]


@converts("MaxUnpool")
def max_unpool(
    node: Node,
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None,
    *,
    kernel_shape: list[int],
    strides: list[int] | None = None,
    pads: list[int] | None = None,
) -> Tensor:
    rank = x.rank - 2
    taps, steps = listed("kernel_shape", kernel_shape, rank, 1), listed("strides", strides, rank, 1)
    cuts = listed("pads", pads, 2 * rank, 0)
    sizes = [(x.shape[2 + at] - 1) * steps[at] + taps[at] - cuts[at] - cuts[rank + at] for at in range(rank)]
    shape = [*x.shape[:2], *sizes] if output_shape is None else _sizes(output_shape, "output_shape", 0, x.rank)
    flat = R("scatter_elements", full([product(shape)], 0, x.dtype), R("flatten", indices), R("flatten", x), 0)
    return flat.reshape(shape)


def _positions(windows: Windows, sizes: list[Size]) -> Tensor:
    """In a flat image of these sizes, for each tap and each window."""
    taps = starts = constant([0], INDEX)
    for size, count, span, stride, dilation in zip(
        sizes, windows.taps, windows.spans, windows.strides, windows.dilations, strict=True
    ):
        fitting = at_least(1, quotient(size - span, stride) + 1, "blocks")
        taps = R("flatten", R("expand_dims", taps, [1]) * of_sizes(size) + multiples(dilation, count))
        starts = R("flatten", R("expand_dims", starts, [1]) * of_sizes(size) + multiples(stride, fitting))
    return R("expand_dims", taps, [1]) + starts


@converts("Col2Im")
def columns_to_image(node: Node, x: Tensor, image_shape: Tensor, block_shape: Tensor, **steps: Unpack[Steps]) -> Tensor:
    image = _sizes(image_shape, "image_shape", 0)
    block = _sizes(block_shape, "block_shape", 1, len(image))
    if x.rank != 3 or (rank := len(image)) != len(block):
        raise ModelError(f"columns of the shape {x.shape} cannot be blocks of {block} in an image of {image}")
    windows = stepped(block, steps)
    sizes = [size + windows.pads[at] + windows.pads[rank + at] for at, size in enumerate(image)]
    positions, planes = _positions(windows, sizes), [x.shape[0], quotient(x.shape[1], product(block))]
    columns = x.with_shape([None, None, positions.shape[1]]).reshape([*planes, product(positions.shape)])
    places = R("broadcast_to", R("flatten", positions), columns.shape)
    sums = R("scatter_elements", full([*planes, product(sizes)], 0, x.dtype), places, columns, 2, "add")
    cuts = [(-windows.pads[at], -windows.pads[rank + at]) for at in range(rank)]
    return padded(sums.reshape([*planes, *sizes]), [(0, 0), (0, 0), *cuts])
