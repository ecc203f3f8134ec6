"""Read and assign parts of an array: by integers and slices, which give views, and by arrays, which give copies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ....base.errors import CompileError
from ....ir.dtypes import INDEX
from ....ir.expr import Expr
from ....ops.python.elements import OUT_OF_BOUNDS
from ..calls import call
from ..iteration import unpacked
from ..kinds import INT, List
from ..numbers import (
    Stretch,
    as_index,
    as_int,
    both,
    equal,
    is_integer,
    is_number,
    negation,
    plus,
    position_in,
    require,
    times,
)
from ..operations import is_array, length_of
from ..records import as_tuple
from ..scopes import apply, failure, refusal, scalar, type_of
from ..table import converts, function_for
from ..values import Parts, Value, base_of, class_of, each, kind_of, tensor_in
from .arrays import (
    ArrayLike,
    as_array,
    as_operand,
    dtype_in,
    indices,
    layout_of,
    new_array,
    new_view,
    numpy_function,
    rank_of,
    result_of,
    sizes_of,
    tensor_of,
    update,
    write,
)
from .sequences import stretch

WHOLE = Parts(slice, (None, None, None))
_VALID = "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays"
_MASK_MISFITS = "boolean index did not match indexed array along axis {}; size of axis is {} but size of mask is {}"


@converts()
def positions_in(part: Any) -> Any:
    """A list among the parts of a key stands for an array, of integers even if it is empty."""
    if not issubclass(class_of(part), list | tuple | range):
        return part
    holds_ints = isinstance(kind := kind_of(part), List) and kind.place.element.kind in (None, INT)
    is_whole = holds_ints or class_of(part) is range or (isinstance(part, tuple) and not part)
    return call(np.asarray, part, dtype=INDEX) if is_whole else as_operand(part)


def _with_parts(array: Value, key: Any, compute: Callable[..., Any]) -> Any:
    if class_of(key := as_tuple(key)) is tuple and not isinstance(key, tuple):
        message = "a tuple of indices whose length only the run gives must have one for each axis: write them out"
        require(equal(length_of(key), rank_of(array)), CompileError, message)
        key = unpacked(key, rank_of(array))
    return each(compute, *[each(positions_in, part) for part in (key if type(key) is tuple else (key,))])


def _is_mask(part: Any) -> bool:
    return (is_array(part) or is_number(part)) and dtype_in(part) == "bool"


def _picks(part: Any) -> bool:
    return (is_array(part) and np.dtype(dtype_in(part)).kind in "biu") or is_integer(part) or _is_mask(part)


def _spelt_out(array: Value, parts: Sequence[Any]) -> list[Any]:
    """With a part for each axis, and None for each new one."""
    for part in parts:
        if not (part is None or part is Ellipsis or class_of(part) is slice or _picks(part)):
            raise failure(IndexError, f"{_VALID} are valid indices")
        if _is_mask(part) and not rank_of(part):
            raise refusal("a bool cannot index an array in compiled code", "write `int(...)`, or use `if`")
    used = sum(rank_of(part) if _is_mask(part) else part is not None and part is not Ellipsis for part in parts)
    dots = [at for at, part in enumerate(parts) if part is Ellipsis] or [len(parts)]
    if used > (rank := rank_of(array)):
        raise failure(IndexError, f"too many indices for array: array is {rank}-dimensional, but {used} were indexed")
    if len(dots) > 1:
        raise failure(IndexError, "an index can only have a single ellipsis ('...')")
    found: list[Any] = []
    for part in (*parts[: dots[0]], *[WHOLE] * (rank - used), *parts[dots[0] + 1 :]):
        if _is_mask(part):
            _require_mask_fits(array, part, sum(each is not None for each in found))
        found += nonzero(part) if _is_mask(part) else [part]
    return found


def _require_mask_fits(array: Value, mask: Any, first: int) -> None:
    for axis, (size, own) in enumerate(zip(sizes_of(array)[first:], sizes_of(mask), strict=False), first):
        require(equal(size, own), IndexError, _MASK_MISFITS, axis, size, own)


@numpy_function(np.nonzero, "nonzero")
def nonzero(a: ArrayLike) -> tuple[Value, ...]:
    if not rank_of(a):
        raise failure(ValueError, "Calling nonzero on 0d arrays is not allowed.")
    rows = apply("relax.nonzero", tensor_of(a))
    return tuple([new_array(apply("take", rows, scalar(axis, INDEX), axis=0), axis) for axis in range(rank_of(a))])


# Integers and slices


def _is_element(array: Value, parts: Sequence[Any]) -> bool:
    return len(parts) == rank_of(array) and all(is_integer(part) and not _is_mask(part) for part in parts)


def _position(index: Any, axis: int, size: Any) -> Any:
    return position_in(index := as_index(index), size, OUT_OF_BOUNDS.partition(": ")[2], index, axis, size)


def _flat_position(view: Value, parts: Sequence[Any]) -> Expr:
    start, sizes, strides = layout_of(view)
    steps = [times(_position(part, axis, sizes[axis]), strides[axis]) for axis, part in enumerate(parts)]
    return indices([reduce(plus, steps, start)])[0]


def _is_whole(part: Any) -> bool:
    return isinstance(part, Parts) and all(bound is None for bound in part.parts)


def sliced(array: Value, parts: Sequence[Any]) -> Value:
    """The parts are spelt out. A `Stretch` may stand for a slice."""
    if all(map(_is_whole, parts)):
        return array
    start, sizes, strides = layout_of(array)
    old = iter(enumerate(zip(sizes, strides, strict=True)))
    kept: list[tuple[Any, Any]] = []  # sizes and strides
    steps: list[Callable[[Expr], Expr]] = []
    for part in parts:
        if part is None:
            steps.append(partial(apply, "expand_dims", axis=len(kept)))
            kept.append((1, 0))
            continue
        axis, (size, stride) = next(old)
        if isinstance(part, Parts | Stretch):
            taken = part if isinstance(part, Stretch) else Stretch(*stretch(part, size))
            steps += [] if _is_whole(part) else [partial(_slice_of, len(kept), taken)]
            kept.append((taken.length, times(stride, taken.step)))
        else:
            taken = Stretch(_position(part, axis, size), 1, 1)
            steps.append(partial(_row_of, len(kept), taken.start))
        start = plus(start, times(taken.start, stride))
    layout = start, tuple([size for size, _ in kept]), tuple([stride for _, stride in kept])
    return new_view(array, layout, partial(_after_each, steps), _stays_compact(array, parts))


def _after_each(steps: Sequence[Callable[[Expr], Expr]], tensor: Expr) -> Expr:
    for step in steps:
        tensor = step(tensor)
    return tensor


def _row_of(axis: int, position: Any, tensor: Expr) -> Expr:
    return apply("squeeze", _slice_of(axis, Stretch(position, 1, 1), tensor), axis=axis)


def _slice_of(axis: int, taken: Stretch, tensor: Expr) -> Expr:
    return apply("py.slice", tensor, *indices(taken), axis=axis)


def _stays_compact(array: Value, parts: Sequence[Any]) -> bool:
    first = next((at for at, part in enumerate(parts) if isinstance(part, Parts | Stretch)), None)
    if first is None:
        return array.kind.is_compact
    step = parts[first].step if isinstance(parts[first], Stretch) else parts[first].parts[2]
    has_unit_step = step is None or (not isinstance(step, Value) and step == 1)
    return array.kind.is_compact and has_unit_step and all(x is None or _is_whole(x) for x in parts[first + 1 :])


def along(array: Value, axis: int, part: Any) -> Value:
    return sliced(array, [part if each == axis else WHOLE for each in range(rank_of(array))])


# Arrays of indices


class _Picking(NamedTuple):
    """The axes that arrays index go first. If they were neighbours, those of the result go back there."""

    view: Value
    order: tuple[int, ...]
    keys: list[Expr]
    result_order: tuple[int, ...]


def _picking(array: Value, written: Sequence[Any], parts: Sequence[Any]) -> _Picking:
    """`parts` are those that were written, spelt out."""
    axes, given = [[at for at, part in enumerate(each) if _picks(part)] for each in (parts, written)]
    view = sliced(array, [WHOLE if at in axes else part for at, part in enumerate(parts)])
    others, rank = [at for at in range(len(parts)) if at not in axes], max(rank_of(parts[at]) for at in axes)
    before = axes[0] if given[-1] - given[0] < len(given) else 0
    result_order = (*range(rank, rank + before), *range(rank), *range(rank + before, rank + len(others)))
    _require_keys_broadcast([parts[at] for at in axes])
    return _Picking(view, (*axes, *others), [tensor_of(parts[at], INDEX) for at in axes], result_order)


def _require_keys_broadcast(keys: Sequence[Any]) -> None:
    """The operator would raise a ValueError."""
    for first, second in combinations(map(sizes_of, keys), 2):
        for ours, theirs in zip(first[::-1], second[::-1], strict=False):
            differ = reduce(both, [negation(equal(*pair)) for pair in ((ours, theirs), (ours, 1), (theirs, 1))])
            require(negation(differ), IndexError, "shape mismatch: indexing arrays could not be broadcast together")


def transposed(tensor: Expr, order: Sequence[int]) -> Expr:
    return tensor if list(order) == sorted(order) else apply("transpose", tensor, axes=tuple(order))


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@converts((np.ndarray, "__getitem__"))
def _get(array: Value, key: Any) -> Any:
    def get(*parts: Any) -> Any:
        if _is_element(array, parts) and array.kind.is_view:
            return result_of(apply("py.view", base_of(array), _flat_position(array, parts), [], []))
        if _is_element(array, parts):
            return result_of(apply("py.item", base_of(array), indices(list(map(as_index, parts)))))
        if not any(map(is_array, full := _spelt_out(array, parts))):
            return sliced(array, full)
        view, order, keys, result_order = _picking(array, parts, full)
        picked = apply("relax.index_tensor", transposed(tensor_in(view), order), keys)
        return result_of(transposed(picked, result_order))

    return _with_parts(array, key, get)


@converts((np.generic, "__getitem__"))
def _get_of_scalar(number: Any, key: Any) -> Any:
    return _get(as_array(number), key)


def _assigned(value: Any, dtype: str) -> Expr:
    """A scalar of NumPy's goes into a signed integer as `int` takes it, with a check."""
    is_checked = is_number(value) and np.dtype(dtype).kind == "i" and not np.can_cast(dtype_in(value), dtype)
    return tensor_of(as_int(value) if is_checked else value, dtype)


@converts((np.ndarray, "__setitem__"))
def _set(array: Value, key: Any, new: Any) -> None:
    dtype = dtype_in(array)

    def put(value: Any, *parts: Any) -> None:
        if _is_element(array, parts) and parts:
            return _set_element(array, parts, value)
        if len(parts) == 1 and _is_mask(parts[0]) and rank_of(parts[0]) == rank_of(array) > 0 and not rank_of(value):
            _require_mask_fits(array, parts[0], 0)
            return write(array, apply("where", tensor_in(parts[0]), tensor_of(value, dtype), tensor_in(array)))
        if not any(map(is_array, full := _spelt_out(array, parts))):
            return write(sliced(array, full), _assigned(value, dtype))
        _scatter(_picking(array, parts, full), tensor_of(value, dtype), accumulate=False)

    values = new if is_array(new) or is_number(new) else call(np.asarray, new, dtype=dtype)
    each(lambda value: _with_parts(array, key, partial(put, value)), values)


def _set_element(array: Value, parts: Sequence[Any], value: Any) -> None:
    if rank_of(value):
        raise failure(ValueError, "setting an array element with a sequence.")
    element = _assigned(value, dtype_in(array))
    if not array.kind.base_type.shape:
        return write(sliced(array, parts), element)
    if array.kind.is_view:
        position = _flat_position(array, parts)
        return update(array, lambda base: apply("py.with_view", base, position, [], [], element))
    at = indices(list(map(as_index, parts)))
    update(array, lambda base: apply("py.with_item", base, at, element))


def _scatter(picking: _Picking, values: Expr, accumulate: bool) -> None:
    view, order, keys, result_order = picking
    while len(type_of(values).shape) > len(result_order):
        values = apply("squeeze", values, axis=0)
    if (lacking := len(result_order) - len(type_of(values).shape)) and list(result_order) != sorted(result_order):
        values = apply("expand_dims", values, axis=0, num_newaxis=lacking)
    values = transposed(values, _inverse(result_order))

    def changed(tensor: Expr) -> Expr:
        put = apply("relax.index_put", transposed(tensor, order), keys, values, accumulate=accumulate)
        return transposed(put, _inverse(order))

    if view.kind.is_view or list(order) != sorted(order):
        return write(view, changed(tensor_in(view)))
    update(view, changed)


@numpy_function((np.ufunc, "at"))
def _at(ufunc: np.ufunc, a: Value, key: Any, b: ArrayLike, /) -> None:
    if not is_array(a):
        raise failure(TypeError, "first operand must be array")
    if ufunc is not np.add or not np.can_cast(dtype_in(b), dtype_in(a), "same_kind") or dtype_in(a) == "bool":
        return call(function_for(np.ufunc, "at, one by one"), ufunc, a, key, b)

    def add(*parts: Any) -> None:
        if not any(map(_picks, full := _spelt_out(a, parts))):
            return call(function_for(np.ufunc, "at, one by one"), ufunc, a, key, b)
        _scatter(_picking(a, parts, full), tensor_of(b, dtype_in(a)), accumulate=True)

    _with_parts(a, key, add)


@numpy_function("fill")
def _fill(array: Value, value: ArrayLike) -> None:
    write(as_array(array), _assigned(value, dtype_in(array)))
