"""What the attention operators share. Queries have the axes batch, position, head and feature; keys and values have
their heads first, as a cache does.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from .....ir.dtypes import INDEX
from .....ir.symbolic import Size
from ....writing.scope import ModelError
from ....writing.sizes import product, quotient
from ....writing.slices import sliced
from ....writing.tensors import R, Tensor, constant


def positions(count: Size) -> Tensor:
    return R("arange", 0, count, 1, INDEX)


def parts_of(x: Tensor, widths: Sequence[Size]) -> list[Tensor]:
    """Along the last axis."""
    x = x.with_shape([*x.shape[:-1], sum(widths)])
    return [sliced(x, x.rank - 1, end - width, end) for width, end in zip(widths, accumulate(widths), strict=True)]


def head_size(width: Size, heads: Size) -> Size:
    if isinstance(heads, int) and (heads < 1 or (isinstance(width, int) and width % heads)):
        raise ModelError(f"a width of {width} does not divide among {heads} heads")
    return quotient(width, heads)


def split_heads(x: Tensor, heads: Size) -> Tensor:
    batch, length, width = x.ranked([3]).shape
    return x.reshape([batch, length, heads, head_size(width, heads)])


def joined_heads(x: Tensor) -> Tensor:
    return x.reshape([*x.shape[:2], product(x.shape[2:])])


def turned(x: Tensor) -> Tensor:
    """The heads and the positions change places."""
    return x.transpose([0, 2, 1, 3])


def appended(past: Tensor | None, new: Tensor) -> Tensor:
    if past is None:
        return new
    return R("concat", [past.with_shape([*new.shape[:2], None, new.shape[3]]), new], 2)


def penalties(is_seen: Tensor, penalty: float, dtype: str) -> Tensor:
    """A mask as what it adds to the scores."""
    return R("where", is_seen, constant(0, dtype), constant(penalty, dtype))


def attended(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float, causal_mask: str | None
) -> Tensor:
    """With its heads joined. A `scale` of 0 stands for the usual one."""
    (key, key_is_turned), (value, value_is_turned) = _as_in_memory(key), _as_in_memory(value)
    operands = [query, key, value, *([] if bias is None else [bias])]
    heads_first = (0, int(not key_is_turned), int(not value_is_turned), 0)
    result = R("vm.attention", *operands, scale=scale or None, causal_mask=causal_mask, heads_first=heads_first)
    return joined_heads(result)


def _as_in_memory(x: Tensor) -> tuple[Tensor, bool]:
    """The kernel reads either order, so a transposition is undone."""
    is_turned = x.origin is not None and x.origin.operator.relax_name == "permute_dims"
    return turned(x) if is_turned else x, is_turned
