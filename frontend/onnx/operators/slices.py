"""Operators that cut, join and pick along an axis."""

from __future__ import annotations

from itertools import accumulate, pairwise

from ....ir.dtypes import INDEX, highest
from ....ir.symbolic import Size
from ...writing.flow import checked
from ...writing.known_sizes import MAX_SYMBOLIC
from ...writing.scope import ModelError
from ...writing.sizes import is_less, is_natural, larger, quotient
from ...writing.slices import from_either_end, slice_length, sliced
from ...writing.tensors import R, Tensor, constant, of_sizes
from ..converters import Node, converts


@converts("Concat")
def concatenate(node: Node, first: Tensor, *others: Tensor, axis: int) -> Tensor:
    parts = [first, *others]
    if _is_a_partly_known_shape(parts):
        parts = [of_sizes(part.sizes("size")) for part in parts]
    full = [part for part in parts if part.type.shape != (0,)] or parts  # PyTorch lets these stand beside any rank
    return _sized_as_computed(R("concat", full, axis), full, axis) if len(full) > 1 else full[0]


def _sized_as_computed(whole: Tensor, parts: list[Tensor], axis: int) -> Tensor:
    """The parts' other sizes are equal. Those of a computed part are the ones that later nodes meet again."""
    if any(part.type.is_open for part in parts):
        return whole
    model = next((part for part in parts if part.origin), parts[0])
    stays = [at == whole.axis(axis) or isinstance(size, int) for at, size in enumerate(whole.shape)]
    return whole.with_shape([None if each else size for each, size in zip(stays, model.shape, strict=True)])


def _is_a_partly_known_shape(parts: list[Tensor]) -> bool:
    """Its known sizes would be lost to whoever reads it."""
    lengths = [size for part in parts if len(part.type.sizes) == 1 and isinstance(size := part.type.sizes[0], int)]
    is_short = len(lengths) == len(parts) and sum(lengths) <= MAX_SYMBOLIC // 4
    return is_short and all(part.dtype == INDEX for part in parts) and any(part.known is not None for part in parts)


@converts("Slice")
def slice_(node: Node, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor | None) -> Tensor:
    if axes is not None and axes.array is None:
        bounds = (starts, 0), (ends, int(highest(INDEX))), (steps, 1)
        starts, ends, steps = (_on_every_axis(x, axes, *each) for each in bounds)
        axes = None
    firsts = starts.sizes("starts", None if axes is None else len(axes.integers("axes")))
    lasts = ends.sizes("ends", len(firsts))
    named = [x.axis(axis) for axis in (range(len(firsts)) if axes is None else axes.integers("axes"))]
    strides = [1] * len(firsts) if steps is None else steps.sizes("steps", len(firsts))
    if not len(firsts) == len(lasts) == len(named) == len(strides):
        raise ModelError("`starts`, `ends`, `axes` and `steps` must be of one length")
    lengths: list[Size | None] = [None] * x.rank
    for at, axis in enumerate(named):
        if strides[at] == 1:
            lengths[axis] = slice_length(x.shape[axis], firsts[at], lasts[at])
        elif not is_natural(strides[at]) and not is_natural(firsts[at]):
            firsts[at] = larger(firsts[at], -x.shape[axis])  # a start before the first element is that element
    return R("strided_slice", x, named, firsts, lasts, strides).with_shape(lengths)


def _on_every_axis(x: Tensor, axes: Tensor, given: Tensor | None, default: int) -> Tensor:
    defaults = constant([default] * x.rank, INDEX)
    if given is None:
        return defaults
    return R("scatter_elements", defaults, *[R("flatten", each).astype(INDEX) for each in (axes, given)], 0)


def split_into(x: Tensor, axis: int, lengths: list[Size]) -> list[Tensor]:
    edges, size = [0, *accumulate(lengths)], x.shape[axis]
    if any(is_less(length, 0) for length in lengths) or is_less(edges[-1], size) or is_less(size, edges[-1]):
        raise ModelError(f"the lengths {lengths} do not add up to the size {size}")
    if edges[-1] != size:
        fits = R("equal", of_sizes(edges[-1]), of_sizes(size))
        last = checked(of_sizes(edges[-1]), fits, "the lengths add up to {}, which is not the size").sizes("size")[0]
        x = x.with_shape([last if at == axis else None for at in range(x.rank)])
    if len(lengths) > 1 and all(isinstance(edge, int) for edge in (*edges, size)):
        return R("split", x, edges[1:-1], axis)
    return [sliced(x, axis, start, end) for start, end in pairwise(edges)]


@converts("Split")
def split_(node: Node, x: Tensor, split: Tensor | None, *, axis: int, num_outputs: int = 0) -> list[Tensor]:
    axis, count = x.axis(axis), len(node.outputs)
    if split is not None and (lengths := split.sizes("split", count)):
        return split_into(x, axis, lengths)
    each = quotient(x.shape[axis] + (count - 1), count)
    return split_into(x, axis, [each] * (count - 1) + [x.shape[axis] - each * (count - 1)])


@converts("Gather")
def gather(node: Node, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    if indices.dtype not in ("int32", INDEX):
        raise ModelError(f"the indices must be int32 or int64, not {indices.dtype}")
    return R("take", x, from_either_end(indices, x.shape[x.axis(axis)]), axis)
