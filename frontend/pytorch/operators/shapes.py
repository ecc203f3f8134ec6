"""Operators that ask for a shape or change it, and keep every element."""

from __future__ import annotations

from functools import reduce
from typing import Any

from ....ir.symbolic import Size
from ...writing.counts import at_least
from ...writing.lists import joined
from ...writing.scope import ModelError
from ...writing.sizes import product, quotient
from ...writing.tensors import R, Tensor, broadcast_shape
from ...writing.unit_axes import without_unit_axes
from ...writing.values import TensorList
from ..converters import converts
from ..numbers import calculated, number_of, require
from ..promotion import wider


def axis_of(x: Tensor, dim: int) -> int:
    """A scalar takes the axes of a vector."""
    return x.axis(dim, more=x.rank == 0)


@converts("size", "sym_size", "prim::shape")
def size(x: Tensor, /, dim: int | None = None) -> Any:
    return list(x.shape) if dim is None else x.shape[x.axis(dim)]


@converts("dim")
def rank(x: Tensor, /) -> int:
    return x.rank


@converts("numel", "sym_numel")
def element_count(x: Tensor, /) -> Any:
    return product(x.shape)


@converts("len")
def length(x: Tensor, /) -> Any:
    return size(x, 0)


@converts("clone", "alias", "detach", "contiguous", "lift", "lift_fresh", "lift_fresh_copy", "cpu", "prim::data")
@converts("resolve_conj", "resolve_neg", "conj", "_conj", "conj_physical", "real", "positive", "_lazy_clone")
def unchanged(x: Tensor, /) -> Tensor:
    return x


@converts("view", "reshape", "_unsafe_view", "_reshape_copy")
def reshape(x: Tensor, shape: list[Size], /) -> Tensor:
    shape = [each if each == -1 else at_least(0, each, "size") for each in shape]
    if -1 in shape:
        others = product(each for each in shape if each != -1)
        shape = [quotient(product(x.shape), others) if each == -1 else each for each in shape]
    if 0 in shape:
        require(calculated("eq", number_of(product(x.shape)), 0), "the new shape has another number of elements")
    return x.reshape(shape)


@converts("view_as", "reshape_as")
def reshape_as(x: Tensor, other: Tensor, /) -> Tensor:
    return reshape(x, list(other.shape))


@converts("flatten")
def flatten(x: Tensor, /, start_dim: int, end_dim: int) -> Tensor:
    start, end = axis_of(x, start_dim), axis_of(x, end_dim) + 1
    return x.reshape([*x.shape[:start], product(x.shape[start:end]), *x.shape[end:]])


@converts("unflatten")
def unflatten(x: Tensor, dim: int, sizes: list[Size], /) -> Tensor:
    axis, others = x.axis(dim), product(each for each in sizes if each != -1)
    sizes = [quotient(x.shape[axis], others) if each == -1 else each for each in sizes]
    return reshape(x, [*x.shape[:axis], *sizes, *x.shape[axis + 1 :]])


@converts("unsqueeze")
def unsqueeze(x: Tensor, dim: int, /) -> Tensor:
    return R("expand_dims", x, x.axis(dim, more=1))


@converts("squeeze")
def squeeze(x: Tensor, /, dim: int | list[int] | None = None) -> Tensor:
    return without_unit_axes(x, [dim] if isinstance(dim, int) else dim) if x.rank else x


@converts("permute")
def permute(x: Tensor, dims: list[int], /) -> Tensor:
    return x.transpose([x.axis(dim) for dim in dims])


@converts("transpose", "swapaxes", "swapdims")
def transpose(x: Tensor, first: int, second: int, /) -> Tensor:
    swap = {axis_of(x, first): axis_of(x, second), axis_of(x, second): axis_of(x, first)}
    return x.transpose([swap.get(axis, axis) for axis in range(x.rank)])


@converts("t", "numpy_T")
def reversed_axes(x: Tensor, /) -> Tensor:
    return x.transpose(range(x.rank)[::-1])


@converts("expand", "broadcast_to")
def expand(x: Tensor, sizes: list[Size], /) -> Tensor:
    own = [-1] * (len(sizes) - x.rank) + list(x.shape)
    shape = [old if new == -1 else at_least(0, new, "size") for old, new in zip(own, sizes, strict=True)]
    return x if tuple(shape) == x.shape else R("broadcast_to", x, shape)


@converts("expand_as")
def expand_as(x: Tensor, other: Tensor, /) -> Tensor:
    return expand(x, list(other.shape))


@converts("broadcast_tensors")
def broadcast_together(tensors: list[Tensor], /) -> list[Tensor]:
    shape = [size for size in broadcast_shape(*[x.shape for x in tensors]) if size is not None]
    if len(shape) < max(x.rank for x in tensors):
        shape = sum([x.astype("uint8") for x in tensors[1:]], tensors[0].astype("uint8")).shape
    return [expand(x, list(shape)) for x in tensors]


@converts("repeat")
def repeat(x: Tensor, repeats: list[Size], /) -> Tensor:
    counts = [at_least(0, count, "repeats") for count in repeats]
    return x.reshape([1] * (len(repeats) - x.rank) + list(x.shape)).tiled(counts)


@converts("flip")
def flip(x: Tensor, dims: list[int], /) -> Tensor:
    for dim in dims if x.rank else ():
        x = R("flip", x, x.axis(dim))
    return x


def _in_one_dtype(tensors: list[Tensor]) -> list[Tensor]:
    dtype = reduce(wider, [each.dtype for each in tensors])
    return [each.astype(dtype) for each in tensors]


def _joined(tensors: TensorList, dim: int, is_new: bool) -> Tensor:
    require(tensors.count > 0, "the list of tensors is empty")
    if not hasattr(tensors.element, "dtype"):
        raise ModelError("the list of tensors is always empty")
    return joined(tensors, dim, is_new)


@converts("cat", "concat", "concatenate")
def cat(tensors: list[Tensor] | TensorList, dim: int, /) -> Tensor:
    """An empty vector fits beside anything."""
    if isinstance(tensors, TensorList):
        return _joined(tensors, dim, is_new=False)
    tensors = _in_one_dtype(tensors)
    kept = [each for each in tensors if each.shape != (0,)] or tensors[:1]
    return kept[0] if len(kept) == 1 else R("concat", kept, kept[0].axis(dim))


@converts("stack")
def stack(tensors: list[Tensor] | TensorList, dim: int, /) -> Tensor:
    if isinstance(tensors, TensorList):
        return _joined(tensors, dim, is_new=True)
    return R("stack", _in_one_dtype(tensors), tensors[0].axis(dim, more=1))
