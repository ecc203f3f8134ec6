"""Operators that sort, rank or search. Of equal elements, the first comes first."""

from __future__ import annotations

from functools import partial
from typing import Any

from ....ir.dtypes import INDEX
from ....ir.symbolic import Size
from ...writing.counts import at_least
from ...writing.sizes import product
from ...writing.slices import sliced
from ...writing.tensors import R, Tensor, constant, of_sizes
from ...writing.windows import multiples
from ..converters import Operand, converts
from ..numbers import as_tensor, require, require_none
from ..promotion import promoted
from .reductions import along, reduced


def _order(x: Tensor, axis: int, descending: bool = False) -> Tensor:
    return R("argsort", x.astype("uint8") if x.dtype == "bool" else x, axis, descending, INDEX).with_shape(x.shape)


def _picked(x: Tensor, positions: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    return R("gather_elements", x, positions, axis), positions


@converts("sort")
def sort(x: Tensor, /, dim: int, descending: bool, stable: bool | None = None) -> Any:
    return along(x, dim, lambda x, axis: _picked(x, _order(x, axis, descending), axis))


@converts("topk")
def top(x: Tensor, k: Size, /, dim: int, largest: bool, sorted: bool) -> Any:
    def of_an_axis(x: Tensor, axis: int) -> Any:
        count = at_least(0, k, "k")
        require(of_sizes(count) <= of_sizes(x.shape[axis]), "`k` is more than the size of the axis")
        if isinstance(count, int) and count > 0:
            shape = [*x.shape[:axis], count, *x.shape[axis + 1 :]]
            return tuple(each.with_shape(shape) for each in R("topk", x, count, axis, largest=largest, dtype=INDEX))
        return _picked(x, sliced(_order(x, axis, largest), axis, 0, count), axis)

    return along(x, dim, of_an_axis)


def _at_rank(x: Tensor, dim: int, keepdim: bool, rank_of: Any) -> Any:
    """`rank_of` gives the place in the sorted order, for each row."""

    def of_an_axis(x: Tensor, axis: int) -> Any:
        shape = [*x.shape[:axis], 1, *x.shape[axis + 1 :]]
        positions = R("gather_elements", _order(x, axis), R("broadcast_to", rank_of(x, axis), shape), axis)
        return tuple(each if keepdim else R("squeeze", each, [axis]) for each in _picked(x, positions, axis))

    return along(x, dim, of_an_axis)


@converts("kthvalue")
def kth_value(x: Tensor, k: Size, /, dim: int, keepdim: bool) -> Any:
    return _at_rank(x, dim, keepdim, lambda *_: of_sizes(at_least(1, k, "k") - 1))


def _median(skips_nan: bool, x: Tensor, /, dim: int | None = None, keepdim: bool = False) -> Any:
    def middle(x: Tensor, axis: int) -> Tensor:
        numbers, size = reduced("sum", R("equal", x, x).astype(INDEX), axis, True), of_sizes(x.shape[axis])
        lower = R("maximum", numbers - 1, constant(0, INDEX)) / 2
        return lower if skips_nan else R("where", numbers < size, numbers, lower)

    return _at_rank(R("flatten", x), 0, False, middle)[0] if dim is None else _at_rank(x, dim, keepdim, middle)


converts("median")(partial(_median, False))
converts("nanmedian")(partial(_median, True))


@converts("searchsorted")
def search(
    sequence: Tensor,
    values: Operand,
    /,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    dtype = promoted(sequence, values)
    sequence = sequence if sorter is None else R("gather_elements", sequence, sorter, sequence.rank - 1)
    wanted, options = (
        as_tensor(values, dtype),
        {"right": right or side == "right", "dtype": "int32" if out_int32 else INDEX},
    )
    found = R("relay.searchsorted", sequence.astype(dtype), wanted, **options).with_shape(wanted.shape)
    return R("where", R("equal", wanted, wanted), found, of_sizes(sequence.shape[-1]).astype(found.dtype))


@converts("bucketize")
def bucketize(values: Operand, boundaries: Tensor, /, out_int32: bool, right: bool) -> Tensor:
    return search(boundaries, values, out_int32, right)


@converts("nonzero")
def nonzero(x: Tensor, /) -> Tensor:
    places = R("nonzero", x)
    return (places if x.rank else sliced(places, 0, 0, 0)).transpose([1, 0])


def _wanted(extras: list[Tensor], *flags: bool) -> list[Tensor]:
    return [each if flag else constant([], INDEX) for each, flag in zip(extras, flags, strict=False)]


@converts("_unique2")
def unique(x: Tensor, /, sorted: bool, return_inverse: bool, return_counts: bool) -> Any:
    """Each NaN is a value of its own."""
    flat = R("flatten", x)
    values, order = sort(flat, 0, False)
    distinct, runs, counts = _runs(values, 0)
    inverse = R("scatter_elements", runs, order, runs, 0).reshape(x.shape)
    return distinct, *_wanted([inverse, counts], return_inverse or return_counts, return_counts)


@converts("_unique")
def unique_without_counts(x: Tensor, /, sorted: bool, return_inverse: bool) -> Any:
    return unique(x, sorted, return_inverse, False)[:2]


@converts("unique_dim")
def unique_slices(x: Tensor, dim: int, /, sorted: bool, return_inverse: bool, return_counts: bool) -> Any:
    require_none(R("not_equal", x, x), "`unique` along an axis is not supported on NaN")
    values, _, inverse, counts = R("unique", x, True, True, True, True, x.axis(dim))
    return values, inverse, counts.with_shape([values.shape[x.axis(dim)]])


def _runs(x: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """Of equal neighbours along an axis: the first of each run, each slice's run, and the length of each run."""
    size = x.shape[axis]
    rows = x.moved(axis, 0).reshape([size, product(x.shape[:axis] + x.shape[axis + 1 :])])
    numbers = multiples(1, size)
    differs = R("not_equal", rows, R("take", rows, R("maximum", numbers - 1, constant(0, INDEX)), 0))
    is_first = (R("sum", differs.astype(INDEX), [1]) > 0) | (numbers < 1)
    firsts = R("flatten", R("nonzero", is_first))
    ends = R("take", R("concat", [firsts, of_sizes([size])], 0), multiples(1, firsts.shape[0]) + 1, 0)
    return R("take", x, firsts, axis), R("cumsum", is_first.astype(INDEX), 0) - 1, ends - firsts


@converts("unique_consecutive")
def unique_neighbours(x: Tensor, /, return_inverse: bool, return_counts: bool, dim: int | None) -> Any:
    if dim is not None and x.rank > 1:
        return _runs(x, x.axis(dim))
    values, runs, counts = _runs(R("flatten", x), 0)
    return values, *_wanted([runs.reshape(x.shape), counts], return_inverse, return_counts)
