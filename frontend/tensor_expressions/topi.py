"""`topi`, the library of operators on tensor expressions, as calls of our own. `topi_layers.py` has `topi.nn`."""

from __future__ import annotations

import string
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from ..relax.kernel_operations import OperandError
from ..relax.operands import as_prim_value
from .operators import alike, as_dtype, copy_of, dtype_of, op, plain
from .tensors import Tensor

# The operators that have topi's names, or those names after `relay.`.
_UNARY = "negative abs sign floor ceil trunc round isnan isinf isfinite"
_OF_FLOATS = "exp log sqrt rsqrt erf sigmoid sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
_OF_FLOATS += " relay.log2 relay.log10 relay.fast_exp relay.fast_tanh relay.fast_erf"
_BINARY = "add subtract multiply divide floor_divide mod floor_mod maximum minimum power left_shift right_shift"
_BINARY += " equal not_equal less less_equal greater greater_equal"
_BINARY += " logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor"
_BINARY_OF_FLOATS = "atan2 log_add_exp"
_REDUCTIONS = "sum prod max min relay.all relay.any"


def _each(names: str, function_for: Callable[[str], Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    return {name.removeprefix("relay."): function_for(name) for name in names.split()}


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _position_of_extreme(
    name: str, data: Tensor, axis: Any = None, keepdims: Any = False, select_last_index: Any = False
) -> Tensor:
    found = op(name, data, axis=axis, keepdims=keepdims, select_last_index=select_last_index)
    return as_dtype(found, data.stage.index_dtype)


def _scan(name: str, data: Tensor, axis: Any = None, dtype: Any = None, exclusive: Any = None) -> Tensor:
    return op(name, data, axis, dtype or None, bool(exclusive))


def _clip(x: Tensor, a_min: Any, a_max: Any) -> Tensor:
    return op("maximum", op("minimum", x, as_dtype(a_max, x.dtype)), as_dtype(a_min, x.dtype))


def _expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    first = axis + len(a.shape) + 1 if axis < 0 else axis
    if first < 0 or not 0 <= num_newaxis <= 64:
        raise OperandError(f"{num_newaxis} axes cannot be put at position {axis} of a tensor of rank {len(a.shape)}")
    return op("expand_dims", a, list(range(first, first + num_newaxis)))


def _squeeze(a: Tensor, axis: Any = None) -> Tensor:
    """Without axes, a symbolic size stays."""
    return op("squeeze", a, [at for at, size in enumerate(a.shape) if size == 1] if axis is None else axis)


def _strided_slice(
    a: Tensor,
    begin: Any,
    end: Any,
    strides: Any = None,
    axes: Any = None,
    slice_mode: str = "end",
    assume_inbound: Any = True,
) -> Tensor:
    if isinstance(begin, Tensor):
        return op("dynamic_strided_slice", a, begin, end, strides)
    if slice_mode != "end" or len({len(begin), len(end), len(strides or begin)}) > 1:
        return op("relay.strided_slice", a, slice_mode, begin, end, strides or None, axes or None)
    return op("strided_slice", a, axes or list(range(len(begin))), begin, end, strides or None)


def _take(a: Tensor, indices: Any, axis: Any = None, batch_dims: int = 0, mode: str = "fast") -> Tensor:
    if batch_dims:
        return op("relay.take", a, indices, batch_dims, axis, mode)
    return op("take", op("flatten", a) if axis is None else a, as_dtype(indices, None), axis or 0, mode)


def last_two_swapped(x: Tensor, is_wanted: Any = True) -> Tensor:
    rank = len(x.shape)
    return op("permute_dims", x, [*range(rank - 2), rank - 1, rank - 2]) if is_wanted else x


def _tensordot(a: Tensor, b: Tensor, axes: Any) -> Tensor:
    ranks = len(a.shape), len(b.shape)
    own, others = (range(ranks[0] - axes, ranks[0]), range(axes)) if isinstance(axes, int) else map(listed, axes)
    left, right = list(string.ascii_letters[: ranks[0]]), list(string.ascii_letters[ranks[0] : sum(ranks)])
    for one, other in zip(own, others, strict=True):
        right[other] = left[one]
    kept = [letter for letter in left + right if (left + right).count(letter) == 1]
    return op("einsum", alike([a, b]), f"{''.join(left)},{''.join(right)}->{''.join(kept)}")


def _one_hot(indices: Tensor, on_value: Any, off_value: Any, depth: int, axis: int, dtype: str) -> Tensor:
    on, off = (as_prim_value(plain(value), dtype) for value in (on_value, off_value))
    return op("one_hot", indices, on, off, depth, axis)


def _trilu(data: Tensor, k: Any, upper: Any) -> Tensor:
    return (
        op("relay.trilu", data, k, bool(upper)) if isinstance(k, Tensor) else op("triu" if upper else "tril", data, k)
    )


def _argsort(data: Tensor, valid_count: Any = None, axis: int = -1, is_ascend: Any = 1, dtype: str = "float32") -> Any:
    if valid_count is not None:
        raise OperandError("`valid_count` is not supported")
    return as_dtype(op("argsort", data, axis, not is_ascend, "int64"), dtype)


def _elemwise_sum(xs: Sequence[Tensor]) -> Tensor:
    return copy_of(xs[0]) if len(xs) == 1 else reduce(partial(op, "add"), xs)


TOPI: dict[str, Callable[..., Any]] = {
    **_each(_UNARY, lambda name: lambda x: op(name, x)),
    **_each("logical_not bitwise_not", lambda name: lambda data: op(name, data)),
    **_each(_OF_FLOATS, lambda name: lambda x: op(name, *alike([x], is_float=True))),
    **_each(_BINARY, lambda name: lambda lhs, rhs: op(name, *alike([lhs, rhs]))),
    **_each(_BINARY_OF_FLOATS, lambda name: lambda lhs, rhs: op(name, *alike([lhs, rhs], is_float=True))),
    **_each(_REDUCTIONS, lambda name: lambda data, axis=None, keepdims=False: op(name, data, axis, keepdims)),
    **_each("relay.argmax relay.argmin", lambda name: partial(_position_of_extreme, name)),
    **_each("cumsum cumprod", lambda name: partial(_scan, name)),
    "identity": copy_of,
    "clip": _clip,
    "cast": lambda x, dtype, span=None: op("astype", as_dtype(x, None), dtype),
    "reinterpret": lambda x, dtype: op("relay.reinterpret", x, dtype),
    "where": lambda condition, x, y: op("where", as_dtype(condition, "bool"), *alike([x, y])),
    "elemwise_sum": _elemwise_sum,
    # Making tensors
    "full": lambda shape, dtype, fill_value: op("full", listed(shape), as_dtype(fill_value, dtype), dtype),
    "full_like": lambda x, fill_value: op("full_like", x, as_dtype(fill_value, dtype_of(x))),
    "arange": lambda start, stop=None, step=1, dtype="float32": op("arange", start, stop, step, dtype),
    "eye": lambda n, m=None, k=0, dtype="float32": op("eye", n, m, k, dtype),
    "one_hot": _one_hot,
    "meshgrid": lambda a_tuple, indexing: op("meshgrid", a_tuple, indexing),
    "shape": lambda array, dtype="int32": op("relay.shape_of", array, dtype),
    **dict.fromkeys(
        ("ndarray_size", "tensor_size"), lambda array, dtype="int32": op("relay.ndarray_size", array, dtype)
    ),
    # Shapes
    "broadcast_to": lambda data, shape: op("broadcast_to", data, shape),
    "collapse_sum": lambda data, target_shape: op("collapse_sum_to", data, target_shape),
    "reshape": lambda a, newshape: op("reshape", a, listed(newshape)),
    "expand_dims": _expand_dims,
    "squeeze": _squeeze,
    "transpose": lambda a, axes=None: op("permute_dims", a, axes or None),
    "flip": lambda a, axis=0: op("flip", a, axis),
    "concatenate": lambda a_tuple, axis=0: op("concat", a_tuple, axis),
    "stack": lambda tensors, axis=0: op("stack", tensors, axis),
    "split": lambda ary, indices_or_sections, axis=0: listed(op("split", ary, indices_or_sections, axis)),
    "repeat": lambda a, repeats, axis: op("repeat", a, repeats, axis),
    "tile": lambda a, reps: op("tile", a, reps),
    "layout_transform": lambda array, src_layout, dst_layout, schedule_rule=None: op(
        "relay.layout_transform", array, src_layout, dst_layout
    ),
    # Indexing
    "strided_slice": _strided_slice,
    "take": _take,
    "gather": lambda data, axis, indices: op("gather_elements", data, indices, axis),
    "gather_nd": lambda a, indices, batch_dims=0: op("relay.gather_nd", a, indices, batch_dims),
    **dict.fromkeys(("adv_index", "index_tensor"), lambda data, indices: op("index_tensor", data, indices)),
    "scatter_nd": lambda data, indices, updates, mode: op("relay.scatter_nd", data, indices, updates, mode),
    "scatter_elements": lambda data, indices, updates, axis=0, reduction="update": op(
        "scatter_elements", data, indices, updates, axis, reduction
    ),
    "reverse_sequence": lambda a, seq_lengths, seq_axis=1, batch_axis=0: op(
        "reverse_sequence", a, seq_lengths, seq_axis, batch_axis
    ),
    "sequence_mask": lambda data, valid_length, mask_value=0, axis=0: op(
        "relay.sequence_mask", data, valid_length, mask_value, axis
    ),
    "trilu": _trilu,
    # Orders
    "sort": lambda data, axis=-1, is_ascend=1: op("sort", data, axis, not is_ascend),
    "argsort": _argsort,
    "topk": lambda data, k=1, axis=-1, ret_type="both", is_ascend=False, dtype="int64": op(
        "topk", data, k, axis, ret_type, not is_ascend, dtype
    ),
    "searchsorted": lambda sorted_sequence, values, right=False, out_dtype="int64": op(
        "relay.searchsorted", sorted_sequence, values, right, out_dtype
    ),
    # Products
    "matmul": lambda a, b, transp_a=False, transp_b=False: op(
        "matmul", *alike([last_two_swapped(a, transp_a), last_two_swapped(b, transp_b)])
    ),
    "tensordot": _tensordot,
    "einsum": lambda subscripts, *operand: op("einsum", operand, subscripts),
}
