"""Reductions, scans, sorting and products of arrays."""

from __future__ import annotations

import string
from typing import Any

import numpy as np

from ....ir.dtypes import FLOATS, INDEX, NAMES
from ....ir.expr import Expr
from ..calls import call
from ..numbers import cast, constant_index, equal, less, require
from ..scopes import apply, failure, fields_of, refusal, type_of
from ..table import converts
from ..values import Value, each
from .arrays import (
    ArrayLike,
    as_operands,
    axes_of,
    axis_of,
    doubtful_copy,
    dtype_in,
    into,
    known,
    named_dtype,
    new_array,
    numpy_function,
    product,
    rank_of,
    result_of,
    sizes_of,
    tensor_of,
    widest_dtype,
    write,
)
from .shapes import flat_tensor


def _reduced_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """NumPy lets a scalar be reduced along its first or last axis."""
    return axes_of(None if not rank and axis in (0, -1) else axis, rank)


def _reduced(name: str, tensor: Expr, axis: Any, keepdims: Any) -> Value:
    rank, keeps = len(type_of(tensor).shape), bool(known(keepdims, "`keepdims`"))
    axes = _reduced_axes(axis, rank)
    return result_of(apply(name, tensor, axis=axes, keepdims=keeps) if axes else apply("copy", tensor))


@converts()
def count_along(a: Any, axis: Any) -> Any:
    """The number of elements in each total."""
    sizes = sizes_of(a)
    return product([sizes[each] for each in _reduced_axes(axis, len(sizes))])


def _total_dtype(a: Any, dtype: Any) -> str:
    return named_dtype(dtype, NAMES[np.zeros(0, dtype_in(a)).sum().dtype])


def _real_dtype(a: Any) -> str:
    return dtype_in(a) if dtype_in(a) in FLOATS else "float64"


def _along(a: Any, axis: Any, dtype: str | None = None) -> tuple[Expr, int]:
    """Without an axis it is flattened."""
    return (flat_tensor(a, dtype), 0) if axis is None else (tensor_of(a, dtype), axis_of(axis, rank_of(a)))


def _declare_total(name: str) -> None:
    @numpy_function(getattr(np, name), name)
    def total(a: ArrayLike, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False) -> Value:
        return into(out, _reduced(name, tensor_of(a, _total_dtype(a, dtype)), axis, keepdims))

    @numpy_function(getattr(np, f"cum{name}"), f"cum{name}")
    def running(a: ArrayLike, axis: Any = None, dtype: Any = None, out: Any = None) -> Value:
        tensor, axis = _along(a, axis, _total_dtype(a, dtype))
        return into(out, new_array(apply(f"cum{name}", tensor, axis=axis)))


def _declare_extreme(name: str) -> None:
    @numpy_function(getattr(np, name), getattr(np, f"a{name}"), name)
    def extreme(a: ArrayLike, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None) -> Value:
        if initial is not None:
            bound = call(np.dtype(dtype_in(a)).type, initial)
            return call(getattr(np, f"{name}imum"), _reduced(name, tensor_of(a), axis, keepdims), bound, out=out)
        message = f"zero-size array to reduction operation {name}imum which has no identity"
        require(less(0, count_along(a, axis)), ValueError, message)
        return into(out, _reduced(name, tensor_of(a), axis, keepdims))

    @numpy_function(getattr(np, f"arg{name}"), f"arg{name}")
    def position(a: ArrayLike, axis: Any = None, *, keepdims: Any = False) -> Value:
        require(less(0, count_along(a, axis)), ValueError, f"attempt to get arg{name} of an empty sequence")
        axis, keeps = None if axis is None else axis_of(axis, rank_of(a)), bool(known(keepdims, "`keepdims`"))
        return result_of(apply(f"relax.arg{name}", tensor_of(a), axis=axis, keepdims=keeps))


def _declare_test(name: str) -> None:
    @numpy_function(getattr(np, name), name)
    def test(a: ArrayLike, axis: Any = None, *, keepdims: Any = False) -> Value:
        return _reduced(name, tensor_of(a, "bool"), axis, keepdims)


for _declare, _names in {_declare_total: "sum prod", _declare_extreme: "max min", _declare_test: "any all"}.items():
    for _name in _names.split():
        _declare(_name)


@numpy_function(np.mean, "mean")
def _mean(a: ArrayLike, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False) -> Value:
    if (wanted := named_dtype(dtype, _real_dtype(a))) not in FLOATS:
        raise refusal(f"a mean cannot be taken in {wanted}", "call `.astype` on the result")
    return into(out, _reduced("mean", tensor_of(a, wanted), axis, keepdims))


# Sorting


@numpy_function(np.sort)
def _sort(a: ArrayLike, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Value:
    tensor, axis = _along(a, axis)
    return new_array(apply("sort", tensor, axis=axis))


@numpy_function("sort")
def _sort_in_place(a: Value, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    write(a, apply("sort", tensor_of(a), axis=axis_of(axis, rank_of(a))))


@numpy_function(np.argsort, "argsort")
def _argsort(a: ArrayLike, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Value:
    tensor, axis = _along(a, axis if rank_of(a) else None)
    return new_array(apply("argsort", tensor, axis=axis, dtype=INDEX))


@numpy_function(np.searchsorted, "searchsorted")
def _search_sorted(a: ArrayLike, v: ArrayLike, side: Any = "left") -> Value:
    if rank_of(a) != 1 or known(side, "`side`") not in ("left", "right"):
        raise failure(ValueError, "searchsorted takes a vector, and 'left' or 'right' as its side")
    operands = [tensor_of(each, widest_dtype(a, v)) for each in (a, v)]
    return result_of(apply("searchsorted", *operands, right=side == "right", dtype=INDEX))


@numpy_function(np.unique)
def _unique(ar: ArrayLike, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False) -> Any:
    flags = {"return_index": return_index, "return_inverse": return_inverse, "return_counts": return_counts}
    flags = {name: bool(known(flag, f"`{name}`")) for name, flag in flags.items()}
    if flags["return_inverse"] and rank_of(ar) != 1:
        raise refusal("`return_inverse` is only supported for a vector", "flatten it first")
    found = apply("relax.unique", flat_tensor(ar), **flags)
    if not any(flags.values()):
        return new_array(found)
    return tuple([new_array(field, at) for at, field in enumerate(fields_of(found))])


# Products


@converts(np.einsum)
def _einsum(subscripts: Any, /, *operands: Any, optimize: Any = False) -> Any:
    if not isinstance(known(subscripts, "the subscripts"), str):
        raise refusal("the subscripts of `einsum` must be a string", 'write them as in "ij,jk->ik"')

    def contracted(*arrays: Any) -> Value:
        dtype = widest_dtype(*arrays)
        tensors = [tensor_of(array, "float32" if dtype == "bool" else dtype) for array in arrays]
        tensor = cast(apply("einsum", tensors, equation=subscripts), dtype)
        may_be_view = len(arrays) == 1 and type_of(tensor).shape and not _sums(subscripts)
        return doubtful_copy(arrays[0], tensor) if may_be_view else result_of(tensor)

    return each(contracted, *as_operands(operands))


def _sums(subscripts: str) -> bool:
    given, arrow, kept = subscripts.partition("->")
    return any(letter not in kept if arrow else given.count(letter) > 1 for letter in given if letter.isalpha())


@numpy_function(np.tensordot)
def _tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Any:
    if not isinstance(axes, tuple):
        count = constant_index(axes, "`axes`")
        axes = tuple(range(rank_of(a) - count, rank_of(a))), tuple(range(count))
    summed = dict(zip(axes_of(axes[1], rank_of(b)), axes_of(axes[0], rank_of(a)), strict=True))
    for theirs, ours in summed.items():
        require(equal(sizes_of(a)[ours], sizes_of(b)[theirs]), ValueError, "shape-mismatch for sum")
    left = string.ascii_lowercase[: rank_of(a)]
    right = "".join(
        left[summed[axis]] if axis in summed else string.ascii_uppercase[axis] for axis in range(rank_of(b))
    )
    kept = "".join(each for each in left + right if (left + right).count(each) == 1)
    return call(np.asarray, _einsum(f"{left},{right}->{kept}", a, b))


@numpy_function(np.linalg.det)
def _determinant(a: ArrayLike) -> Value:
    is_square = rank_of(a) > 1 and equal(*sizes_of(a)[-2:])
    require(is_square, np.linalg.LinAlgError, "Last 2 dimensions of the array must be square")
    return result_of(apply("relax.onnx.det", tensor_of(a, _real_dtype(a))))
