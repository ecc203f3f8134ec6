"""Reading and writing by tensors of indices or by masks."""

from __future__ import annotations

from typing import Any, NamedTuple

from ....ir.dtypes import FLOATS, INDEX, highest, lowest
from ....ir.symbolic import Size
from ...writing.counts import at_least
from ...writing.scope import ModelError
from ...writing.sizes import product
from ...writing.slices import from_either_end, sliced
from ...writing.tensors import R, Tensor, constant, of_sizes
from ...writing.windows import multiples
from ..converters import Operand, converts
from ..numbers import as_tensor, require, require_none
from .creation import filled
from .reductions import along, vector_norm
from .shapes import broadcast_together, expand

_REDUCTIONS = {
    "sum": "add",
    "add": "add",
    "prod": "mul",
    "multiply": "mul",
    "mean": "add",
    "amax": "max",
    "amin": "min",
}


def _natural(indices: Tensor) -> Tensor:
    """Our gathers and scatters would count a negative one from the end."""
    require_none(indices < 0, "an index is negative")
    return indices.astype(INDEX)


class _Indexed(NamedTuple):
    """`x[...]` with tensors for some axes. `order` brings those first, and their result belongs at `place`."""

    indices: list[Tensor]
    order: list[int]
    place: int

    @classmethod
    def of(cls, x: Tensor, given: list[Tensor | None]) -> _Indexed:
        by_axis: list[Tensor | None] = []
        for each in given:
            is_mask = each is not None and each.dtype in ("bool", "uint8")
            by_axis += (
                _coordinates(each.with_shape(x.shape[len(by_axis) :][: each.rank]))
                if each is not None and is_mask
                else [each]
            )
        axes = [axis for axis, each in enumerate(by_axis) if each is not None]
        if not axes or len(by_axis) > x.rank:
            raise ModelError(f"a tensor of rank {x.rank} cannot take these indices")
        indices = [
            from_either_end(each.astype(INDEX), x.shape[axis]) for axis, each in enumerate(by_axis) if each is not None
        ]
        are_neighbours = axes[-1] - axes[0] == len(axes) - 1
        return cls(
            broadcast_together(indices), [*axes, *[n for n in range(x.rank) if n not in axes]], axes[0] * are_neighbours
        )

    def to_place(self, rank: int) -> list[int]:
        """The order of axes that takes a result with the indices' axes first to PyTorch's."""
        own = self.indices[0].rank
        return [*range(own, own + self.place), *range(own), *range(own + self.place, rank)]


def _coordinates(mask: Tensor) -> list[Tensor]:
    if mask.rank == 0:
        raise ModelError("a mask without axes is not supported as an index")
    places = R("nonzero", mask)
    return [R("take", places, constant(axis, INDEX), 0) for axis in range(mask.rank)]


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@converts("index", "_unsafe_index")
def index(x: Tensor, given: list[Tensor | None], /) -> Tensor:
    indexed = _Indexed.of(x, given)
    if len(indexed.indices) == 1:
        return R("take", x, indexed.indices[0], indexed.order[0])
    picked = R("gather_nd", x.transpose(indexed.order), R("stack", indexed.indices, indexed.indices[0].rank))
    return picked.transpose(indexed.to_place(picked.rank))


@converts("index_put", "_unsafe_index_put", "_index_put_impl")
def index_put(
    x: Tensor, given: list[Tensor | None], values: Tensor, /, accumulate: bool, unsafe: bool = False
) -> Tensor:
    values, (*skipped, mask) = values.astype(x.dtype), given
    is_masking = mask is not None and mask.dtype == "bool" and all(each is None for each in skipped)
    if mask is not None and is_masking and set(values.shape) <= {1} and not accumulate:
        mask = mask.with_shape(x.shape[len(skipped) :][: mask.rank])
        return R("where", mask.reshape([*mask.shape, *[1] * (x.rank - mask.rank - len(skipped))]), values.scalar(), x)
    indexed = _Indexed.of(x, given)
    front, first = x.transpose(indexed.order), indexed.indices[0]
    shape = [*first.shape, *front.shape[len(indexed.indices) :]]
    order = indexed.to_place(len(shape))
    values = values.reshape(values.shape[max(values.rank - len(shape), 0) :])
    updates = expand(values, [shape[axis] for axis in order]).transpose(_inverse(order))
    working = "int32" if x.dtype == "bool" and accumulate else x.dtype
    places, reduction = R("stack", indexed.indices, first.rank), "add" if accumulate else "update"
    result = R("scatter_nd", front.astype(working), places, updates.astype(working), reduction)
    return result.astype(x.dtype).transpose(_inverse(indexed.order))


@converts("index_select")
def index_select(x: Tensor, dim: int, indices: Tensor, /) -> Tensor:
    return along(x, dim, lambda x, axis: R("take", x, R("flatten", indices), axis))


@converts("embedding")
def embedding(table: Tensor, indices: Tensor, /, padding_idx: Any, scale_grad_by_freq: bool, sparse: bool) -> Tensor:
    return R("take", table, indices, 0)


@converts("take")
def take(x: Tensor, indices: Tensor, /) -> Tensor:
    return R("take", R("flatten", x), from_either_end(indices, product(x.shape)), 0)


def _with_an_axis(x: Tensor) -> Tensor:
    return x if x.rank else x.reshape([1])


def _cut_to(x: Tensor, shape: Any, skipped: int | None = None) -> Tensor:
    for axis, size in enumerate(shape):
        if axis != skipped and size != x.shape[axis]:
            require(
                of_sizes(size) <= of_sizes(x.shape[axis]), "the indices are larger than the tensor along another axis"
            )
            x = sliced(x, axis, 0, size)
    return x


@converts("gather")
def gather(x: Tensor, dim: int, indices: Tensor, /) -> Tensor:
    if 0 in indices.shape:
        return filled(indices.shape, 0, x.dtype)
    x, places = _with_an_axis(x), _natural(_with_an_axis(indices))
    return R("gather_elements", _cut_to(x, places.shape, x.axis(dim)), places, x.axis(dim)).reshape(indices.shape)


@converts("scatter", "scatter_reduce")
def scatter(
    x: Tensor, dim: int, indices: Tensor, source: Operand, /, reduce: str | None = None, include_self: bool = True
) -> Tensor:
    if 0 in indices.shape:
        return x
    working = "int32" if x.dtype == "bool" and reduce else x.dtype
    whole, places = _with_an_axis(x).astype(working), _natural(_with_an_axis(indices))
    source = as_tensor(source, x.dtype).astype(working)
    updates = _cut_to(source, places.shape) if source.rank else expand(source, list(places.shape))

    def scattered(whole: Tensor, updates: Tensor, reduction: str) -> Tensor:
        return R("scatter_elements", whole, places, expand(updates, list(places.shape)), whole.axis(dim), reduction)

    if not include_self:
        neutral = {"prod": 1, "amax": lowest(working), "amin": highest(working)}.get(reduce or "", 0)
        whole = scattered(whole, constant(neutral, working), "update")
    result = scattered(whole, updates, _REDUCTIONS[reduce] if reduce else "update")
    if reduce == "mean":
        one = constant(1, working)
        counts = R("maximum", scattered(filled(whole.shape, int(include_self), working), one, "add"), one)
        result = R("divide" if working in FLOATS else "floor_divide", result, counts)
    return result.astype(x.dtype).reshape(x.shape)


@converts("scatter_add")
def scatter_add(x: Tensor, dim: int, indices: Tensor, source: Tensor, /) -> Tensor:
    return scatter(x, dim, indices, source, "sum")


@converts("index_reduce", "index_copy")
def index_reduce(
    x: Tensor, dim: int, indices: Tensor, source: Tensor, /, reduce: str | None = None, include_self: bool = True
) -> Tensor:
    source = _with_an_axis(source)
    places = R("flatten", indices).reshape([product(indices.shape), *[1] * (source.rank - 1 - source.axis(dim))])
    return scatter(x, dim, expand(places, list(source.shape)), source, reduce, include_self)


@converts("index_add")
def index_add(x: Tensor, dim: int, indices: Tensor, source: Tensor, /, alpha: Operand) -> Tensor:
    return index_reduce(x, dim, indices, source if alpha == 1 else source * as_tensor(alpha, x.dtype), "sum")


@converts("put")
def put(x: Tensor, indices: Tensor, source: Tensor, /, accumulate: bool) -> Tensor:
    return index_put(R("flatten", x), [R("flatten", indices)], R("flatten", source), accumulate).reshape(x.shape)


@converts("masked_select")
def masked_select(x: Tensor, mask: Tensor, /) -> Tensor:
    x, mask = (R("flatten", each) for each in broadcast_together([x, mask]))
    return index(x, [mask])


@converts("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor, /) -> Tensor:
    x, mask = broadcast_together([x, mask])
    places = _coordinates(R("flatten", mask))[0]
    updates = R("take", R("flatten", source), multiples(1, places.shape[0]), 0)
    return R("scatter_elements", R("flatten", x), places, updates, 0).reshape(x.shape)


@converts("repeat_interleave.Tensor")
def repeated_numbers(repeats: Tensor, /, output_size: Size | None) -> Tensor:
    ends = R("cumsum", _natural(repeats), 0)
    total = R("sum", repeats.astype(INDEX))
    count = at_least(0, total.sizes("length")[0] if output_size is None else output_size, "length")
    require(R("equal", total, of_sizes(count)), "`output_size` is not the sum of the repeats")
    return R("relay.searchsorted", ends, multiples(1, count), right=True, dtype=repeats.dtype).with_shape([count])


@converts("repeat_interleave.self_int")
def repeat_each(x: Tensor, repeats: Size, /, dim: int | None, output_size: Size | None) -> Tensor:
    x, axis = (R("flatten", x), 0) if dim is None else (x, x.axis(dim))
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    return expand(R("expand_dims", x, axis + 1), [*before, size, repeats, *after]).reshape(
        [*before, size * repeats, *after]
    )


@converts("repeat_interleave.self_Tensor")
def repeat_by_tensor(x: Tensor, repeats: Tensor, /, dim: int | None, output_size: Size | None) -> Tensor:
    x, axis = (R("flatten", x), 0) if dim is None else (x, x.axis(dim))
    return R("take", x, repeated_numbers(expand(repeats, [x.shape[axis]]), output_size), axis)


@converts("bincount")
def bincount(x: Tensor, /, weights: Tensor | None, minlength: Size) -> Tensor:
    count = R("maximum", R("max", R("concat", [_natural(x) + 1, of_sizes([0])], 0)), of_sizes(minlength)).sizes("bins")
    if weights is None:
        return scatter(filled(count, 0, INDEX), 0, x, 1, "sum")
    dtype = "float32" if weights.dtype == "float32" else "float64"
    return scatter(filled(count, 0, dtype), 0, x, weights, "sum")


@converts("histc")
def histogram(x: Tensor, /, bins: int, min: float, max: float) -> Tensor:
    """Equal limits stand for those of the data. What is outside them goes to a spare bin."""
    flat = R("flatten", x)
    low, high = (R(name, flat) if min == max else constant(own, x.dtype) for name, own in (("min", min), ("max", max)))
    margin = R("equal", low, high).astype(x.dtype)
    low, high = low - margin, high + margin
    places = R("minimum", ((flat - low) * bins / (high - low)).astype(INDEX), of_sizes(bins - 1))
    places = R("where", (flat >= low) & (flat <= high), places, of_sizes(bins))
    return sliced(scatter(filled([bins + 1], 0, INDEX), 0, places, 1, "sum"), 0, 0, bins).astype(x.dtype)


@converts("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    /,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> Any:
    """Only the first result means anything outside training."""
    count, flat = offsets.shape[0] - int(include_last_offset), R("flatten", indices).astype(INDEX)
    rows = R("take", table, flat, 0)
    rows = rows if per_sample_weights is None else rows * per_sample_weights.reshape([flat.shape[0], 1])
    bags = R("relay.searchsorted", offsets.astype(INDEX), multiples(1, flat.shape[0]), right=True, dtype=INDEX) - 1
    if padding_idx is not None and padding_idx >= 0:  # such rows go to a spare bag
        bags = R("where", R("equal", flat, of_sizes(padding_idx)), of_sizes(count), bags)
    empty = filled([count + 1, table.shape[1]], 0, table.dtype)
    result = index_reduce(
        empty, 0, bags.with_shape(flat.shape), rows, ("sum", "mean", "amax")[mode], include_self=False
    )
    return sliced(result, 0, 0, count), *[constant([], offsets.dtype)] * 3


@converts("embedding_renorm")
def embedding_renorm(table: Tensor, indices: Tensor, max_norm: float, norm_type: float, /) -> Tensor:
    norms = vector_norm(table, norm_type, 1, True, None)
    is_used = index_put(filled([table.shape[0]], False, "bool"), [R("flatten", indices)], constant(True), False)
    return R("where", R("expand_dims", is_used, 1) & (norms > max_norm), table * (max_norm / (norms + 1e-7)), table)
