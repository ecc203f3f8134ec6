"""Operators that make constants and shapes, or give the same elements another shape."""

from __future__ import annotations

import numpy as np

from ....ir.dtypes import FLOATS, INDEX
from ....ir.symbolic import Size, combine
from ....passes.type_rules.broadcast_sizes import replaced_if
from ...writing.counts import axes_in
from ...writing.scope import ModelError
from ...writing.sizes import is_natural, larger, named, product, quotient, stretched_size, unless_zero
from ...writing.tensors import R, Tensor, constant, of_sizes, require
from ...writing.unit_axes import without_unit_axes
from ..converters import Node, converts

_INFERRED = -1


@converts("Constant")
def literal(
    node: Node,
    *,
    value: np.ndarray | None = None,
    sparse_value: np.ndarray | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Tensor:
    forms = {None: (value, sparse_value), "float32": (value_float, value_floats), INDEX: (value_int, value_ints)}
    given = [constant(each, dtype) for dtype, values in forms.items() for each in values if each is not None]
    if len(given) != 1:
        raise ModelError("it must have exactly one value")
    return given[0]


@converts("Shape")
def shape_of(node: Node, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return of_sizes(x.shape[start:end])


@converts("Size")
def size_of(node: Node, x: Tensor) -> Tensor:
    return of_sizes(product(x.shape))


@converts("ConstantOfShape")
def filled(node: Node, shape: Tensor, *, value: np.ndarray | None = None) -> Tensor:
    return R("broadcast_to", constant(np.float32(0) if value is None else value.reshape(())), shape.sizes("shape"))


@converts("Range")
def number_range(node: Node, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    bounds = [each.scalar() for each in (start, limit, delta)]
    if start.dtype in FLOATS:
        return R("relay.arange", *bounds, start.dtype) if any(x.array is None for x in bounds) else _known_range(bounds)
    first, last, step = (bound.sizes("bound")[0] for bound in bounds)
    return R("arange", first, larger(last, 0) if (first, step) == (0, 1) else last, step, start.dtype)


def _known_range(bounds: list[Tensor]) -> Tensor:
    return R("arange", *[float(bound.numbers("bound")[0]) for bound in bounds], bounds[0].dtype)


@converts("Reshape")
def reshape(node: Node, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """A size that turns out to be 0 copies the input's too."""
    sizes = shape.sizes("shape")
    if any(isinstance(size, int) and size < _INFERRED for size in sizes):
        raise ModelError(f"the shape {sizes} has a negative size")
    if shape.known is None:
        return R("relay.dyn.reshape", x, shape.reshape([len(sizes)]), allowzero=bool(allowzero))
    sizes = sizes if allowzero else [_or_copied(size, x, axis) for axis, size in enumerate(sizes)]
    if _INFERRED not in sizes:
        return x.reshape(sizes if all(map(is_natural, sizes)) else _with_any_inferred(sizes, x))
    if 0 in sizes:
        raise ModelError(f"the -1 in {sizes} stands beside a size of 0, so it could be any size")
    return x.reshape(_with_inferred(sizes, x) if sizes.count(_INFERRED) == 1 and x.type.shape is not None else sizes)


def _or_copied(size: Size, x: Tensor, axis: int) -> Size:
    if isinstance(size, int):
        return size or x.shape[x.axis(axis)]
    return unless_zero(size, x.shape[axis]) if axis < x.rank else size


def _with_any_inferred(sizes: list[Size], x: Tensor) -> list[Size]:
    """Only the run tells whether a size is -1."""

    def or_else(other: Size) -> list[Size]:
        return [size if is_natural(size) else named(replaced_if(named(size), _INFERRED, other)) for size in sizes]

    return or_else(named(quotient(named(product(x.shape)), larger(named(product(or_else(1))), 1))))


def _with_inferred(sizes: list[Size], x: Tensor) -> list[Size]:
    """The -1 stays unless the division comes out even whatever the symbols are."""
    total, stated = product(x.shape), product(size for size in sizes if size != _INFERRED)
    if combine("floormod", total, stated) != 0:
        return sizes
    return [quotient(total, stated) if size == _INFERRED else size for size in sizes]


@converts("Flatten")
def flatten(node: Node, x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape([product(x.shape[:axis]), product(x.shape[axis:])])


@converts("Squeeze")
def squeeze(node: Node, x: Tensor, axes: Tensor | None) -> Tensor:
    if axes is not None and axes.array is None:
        if sizes := axes.sizes("axes"):
            return R("relay.dyn.squeeze", x.ranked(), of_sizes(sizes))
        axes = None
    if axes is None or not (given := axes.integers("axes")):
        return without_unit_axes(x)
    if wide := [axis for axis in given if isinstance(x.shape[x.axis(axis)], int) and x.shape[axis] != 1]:
        raise ModelError(f"axis {wide[0]} has size {x.shape[wide[0]]}, and only a size of 1 can be squeezed")
    return R("squeeze", x, given)


@converts("Unsqueeze")
def unsqueeze(node: Node, x: Tensor, axes: Tensor) -> Tensor:
    if axes.array is None and axes.type.shape in ((), (1,)):
        return R("relay.dyn.expand_dims", x, axes.scalar())
    return R("expand_dims", x, axes_in(axes, x, adds_them=True))


@converts("Transpose")
def transpose(node: Node, x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return x.transpose(range(x.rank)[::-1] if perm is None else perm)


@converts("Expand")
def expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    """Both shapes stretch."""
    sizes = shape.sizes("shape")
    rank = max(x.rank, len(sizes))
    pairs = zip(*[(1,) * (rank - len(each)) + tuple(each) for each in (x.shape, sizes)], strict=True)
    wanted = tuple(_stretched(own, given) for own, given in pairs)
    return x if wanted == x.shape else R("broadcast_to", x, wanted)


def _stretched(own: Size, given: Size) -> Size:
    if given == 1:
        return own
    if (size := stretched_size(given, own)) == own != given:
        fits = R("logical_or", *[R("equal", of_sizes(given), of_sizes(each)) for each in (1, own)])
        require(fits, of_sizes(given), "a size of {} does not broadcast with the input's")
        return own
    return size


@converts("Tile")
def tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    counts = repeats.sizes("repeats", x.rank)
    if len(counts) != x.rank:
        raise ModelError(f"it has {len(counts)} repeats for rank {x.rank}")
    return x.tiled(counts)
