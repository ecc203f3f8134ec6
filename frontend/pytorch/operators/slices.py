"""Parts of a tensor by their positions, and tensors in which such a part is replaced or that are padded."""

from __future__ import annotations

from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from ....ir.dtypes import INDEX
from ....ir.limits import MAX_ELEMENTS
from ....ir.symbolic import Size, combine
from ...writing.counts import at_least
from ...writing.flow import repeat
from ...writing.padding import padded
from ...writing.scope import ModelError
from ...writing.sizes import is_less, is_natural, larger, quotient, smaller
from ...writing.slices import from_either_end, sliced
from ...writing.tensors import R, Tensor, constant, of_sizes
from ...writing.values import TensorList
from ...writing.windows import multiples
from ..converters import converts
from ..numbers import Scalar, as_tensor, calculated, number_of, require
from ..views import scattered
from .shapes import axis_of


def _from_the_start(index: Size, size: Size) -> Size:
    if is_natural(index) or is_less(index, 0):
        return index if is_natural(index) else index + size
    return index + size * larger(smaller(-index, 1), 0)


def _bounds(size: Size, start: Size | None, end: Size | None) -> tuple[Size, Size]:
    """In order and within the axis."""

    def position(index: Size) -> Size:
        if isinstance(index, int) and abs(index) > MAX_ELEMENTS:
            return size if index > 0 else 0
        return larger(index + size, 0) if is_less(index, 0) else smaller(larger(_from_the_start(index, size), 0), size)

    first = position(start or 0)
    return first, size if end is None or position(end) == size else larger(position(end), first)


def _count(first: Size, last: Size, step: Size) -> Size:
    return last - first if step == 1 else quotient(last - first + (step - 1), step)


@converts("slice")
def slice_(x: Tensor, /, dim: int, start: Size | None, end: Size | None, step: Size) -> Tensor:
    axis, step = x.axis(dim), at_least(1, step, "step")
    first, last = _bounds(x.shape[axis], start, end)
    if step == 1:
        return sliced(x, axis, first, last)
    part = R("strided_slice", x, [axis], [first], [last], [step])
    return part.with_shape([_count(first, last, step) if at == axis else None for at in range(x.rank)])


@converts("slice_scatter")
def slice_scatter(x: Tensor, part: Tensor, /, dim: int, start: Size | None, end: Size | None, step: Size) -> Tensor:
    axis, part = x.axis(dim), part.astype(x.dtype)
    first, last = _bounds(x.shape[axis], start, end)
    if step == 1:
        pieces = [sliced(x, axis, 0, first), part, sliced(x, axis, last, x.shape[axis])]
        pieces = [each for each in pieces if each.shape[axis] != 0] or [x]
        return (R("concat", pieces, axis) if len(pieces) > 1 else pieces[0]).with_shape(x.shape)
    places = multiples(1, _count(first, last, step)) * of_sizes(step) + of_sizes(first)
    places = R(
        "broadcast_to", places.reshape([-1 if 0 not in places.shape else 0, *[1] * (x.rank - 1 - axis)]), part.shape
    )
    return R("scatter_elements", x, places, part, axis)


def _index(index: Scalar, size: Size) -> Tensor:
    return from_either_end(as_tensor(index, INDEX), size)


@converts("select")
def select(x: Tensor, dim: int, index: Scalar, /) -> Tensor:
    return R("take", x, _index(index, x.shape[x.axis(dim)]), x.axis(dim))


@converts("select_scatter")
def select_scatter(x: Tensor, part: Tensor, dim: int, index: Scalar, /) -> Tensor:
    axis = x.axis(dim)
    position = _index(index, x.shape[axis])
    require((position >= 0) & (position < of_sizes(x.shape[axis])), "the index is out of range")
    is_chosen = R("equal", multiples(1, x.shape[axis]), position).reshape([x.shape[axis], *[1] * (x.rank - 1 - axis)])
    return R("where", is_chosen, R("expand_dims", part.astype(x.dtype), axis), x).with_shape(x.shape)


@converts("narrow", "narrow_copy")
def narrow(x: Tensor, dim: int, start: Size, length: Size, /) -> Tensor:
    size, length = x.shape[x.axis(dim)], at_least(0, length, "length")
    first = at_least(0, _from_the_start(start, size), "start")
    require(of_sizes(first + length) <= of_sizes(size), "the part ends after the axis does")
    return sliced(x, x.axis(dim), first, first + length)


@converts("split_with_sizes", "unsafe_split_with_sizes", "split.sizes", "split.default")
def split_with_sizes(x: Tensor, sizes: list[Size], /, dim: int) -> list[Tensor]:
    ends = list(accumulate([at_least(0, size, "size") for size in sizes], partial(combine, "add"), initial=0))
    require(
        calculated("eq", number_of(ends[-1]), number_of(x.shape[x.axis(dim)])), "the sizes do not add up to the axis"
    )
    return [sliced(x, x.axis(dim), start, end) for start, end in pairwise(ends)]


def _pieces(count: Size, piece: Any) -> Any:
    """`piece` takes a number, as a size."""
    if isinstance(count, int):
        return [piece(number) for number in range(count)]

    def step(number: Tensor, pieces: TensorList) -> list[Any]:
        return [number + 1, pieces.appended(piece(at_least(0, number.sizes("number")[0], "number")))]

    return repeat([constant(0, INDEX), TensorList.of([])], lambda number, _: number < of_sizes(count), step)[1]


@converts("split", "unsafe_split")
def split(x: Tensor, length: Size, /, dim: int) -> Any:
    size = x.shape[axis := x.axis(dim)]
    count = 1 if size == 0 else larger(_count(0, size, length), 1)
    return _pieces(count, lambda number: sliced(x, axis, number * length, smaller((number + 1) * length, size)))


@converts("chunk", "unsafe_chunk")
def chunk(x: Tensor, chunks: int, /, dim: int) -> Any:
    size = x.shape[x.axis(dim)]
    length = _count(0, size, chunks)
    return split_with_sizes(x, [length] * chunks, dim) if length * chunks == size else split(x, length, dim)


@converts("tensor_split.tensor_indices_or_sections")
def split_at(x: Tensor, cuts: Tensor, /, dim: int) -> Any:
    size = x.shape[axis := x.axis(dim)]
    if cuts.rank:
        return [slice_(x, dim, start, end, 1) for start, end in pairwise([None, *cuts.sizes("index"), None])]
    count = at_least(1, cuts.sizes("sections")[0], "sections")
    length, longer = quotient(size, count), combine("floormod", size, count)
    return _pieces(count, lambda n: sliced(x, axis, *[each * length + smaller(each, longer) for each in (n, n + 1)]))


@converts("unbind")
def unbind(x: Tensor, /, dim: int) -> Any:
    return _pieces(x.shape[x.axis(dim)], lambda number: R("take", x, of_sizes(number), x.axis(dim)))


@converts("unfold")
def unfold(x: Tensor, dim: int, size: Size, step: Size, /) -> Tensor:
    if x.rank == 0:
        return sliced(x.reshape([1]), 0, 0, size)
    count = at_least(1, quotient(x.shape[axis := x.axis(dim)] - size, step) + 1, "the number of windows")
    places = (multiples(1, count) * of_sizes(step)).reshape([count, 1]) + multiples(1, size)
    return R("take", x, places, axis).moved(axis + 1, -1)


@converts("diagonal")
def diagonal(x: Tensor, /, offset: int, dim1: int, dim2: int) -> Tensor:
    pair = x.axis(dim1), x.axis(dim2)
    x = x.transpose([*[axis for axis in range(x.rank) if axis not in pair], *pair])
    *others, rows, columns = x.shape
    count = larger(smaller(rows - max(-offset, 0), columns - max(offset, 0)), 0)
    places = multiples(1, count) * of_sizes(columns + 1) + of_sizes(offset if offset >= 0 else -offset * columns)
    return R("take", x.reshape([*others, rows * columns]), places, len(others))


@converts("diagonal_scatter")
def diagonal_scatter(x: Tensor, part: Tensor, /, offset: int, dim1: int, dim2: int) -> Tensor:
    return scattered(partial(diagonal, offset=offset, dim1=dim1, dim2=dim2), x, part.astype(x.dtype))


def _triangle(is_upper: bool, x: Tensor, /, diagonal: Scalar) -> Tensor:
    rows, columns = x.shape[-2:]
    offsets, edge = multiples(1, columns) - multiples(1, rows).reshape([rows, 1]), as_tensor(diagonal, INDEX)
    return R("where", offsets >= edge if is_upper else offsets <= edge, x, constant(0, x.dtype))


converts("triu")(partial(_triangle, True))
converts("tril")(partial(_triangle, False))


@converts("roll")
def roll(x: Tensor, shifts: list[Size], dims: list[int], /) -> Tensor:
    if not dims:
        return roll(R("flatten", x), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        if x.rank and (size := x.shape[axis := axis_of(x, dim)]) != 0:
            cut = combine("floormod", -shift, larger(size, 1))
            x = R("concat", [sliced(x, axis, cut, size), sliced(x, axis, 0, cut)], axis).with_shape(x.shape)
    return x


def _widths(x: Tensor, pad: list[Size]) -> list[tuple[Size, Size]]:
    """PyTorch lists them from the last axis on."""
    return [(0, 0)] * (x.rank - len(pad) // 2) + list(zip(pad[-2::-2], pad[::-2], strict=True))


@converts("constant_pad_nd")
def constant_pad(x: Tensor, pad: list[Size], /, value: Scalar) -> Tensor:
    return padded(x, _widths(x, pad), as_tensor(value, x.dtype))


def _pad_from_within(mode: str, x: Tensor, pad: list[Size], /) -> Tensor:
    """An element that a negative width cuts off is still there to be copied."""
    widths = _widths(x, pad)
    x = padded(x, [(larger(before, 0), larger(after, 0)) for before, after in widths], mode=mode)
    return padded(x, [(smaller(before, 0), smaller(after, 0)) for before, after in widths])


converts(*[f"reflection_pad{rank}d" for rank in (1, 2, 3)])(partial(_pad_from_within, "reflect"))
converts(*[f"replication_pad{rank}d" for rank in (1, 2, 3)])(partial(_pad_from_within, "replicate"))


@converts("pad")
def pad(x: Tensor, pad: list[Size], /, mode: str, value: Scalar | None) -> Tensor:
    if mode == "constant":
        return constant_pad(x, pad, value or 0)
    if mode not in ("reflect", "replicate", "circular"):
        raise ModelError(f"there is no mode {mode!r}")
    if mode != "circular":
        return _pad_from_within(mode, x, pad)
    return padded(x, _widths(x, pad), mode="wrap") if all(map(is_natural, pad)) else NotImplemented
