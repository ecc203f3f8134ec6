"""Make arrays: of a shape, of a range of numbers, or from lists."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ....ir import expr
from ....ir.dtypes import FLOATS, INDEX, NAMES
from .. import lists
from ..calls import call, plain
from ..instances import fields_of, layout_of
from ..iteration import iterable, known_items
from ..kinds import List, Number, members_of
from ..numbers import as_index, at_most, cast, evaluated, is_number, require
from ..operations import is_array, truth, type_name
from ..program import holds_list, kinds_within
from ..records import new_record
from ..scopes import UnreachableError, apply, here, refusal, scalar
from ..table import converts, function_for, is_library
from ..values import Value, class_of, each, is_known, kind_of
from .arrays import (
    ArrayLike,
    dtype_in,
    indices,
    integers_of,
    known,
    named_dtype,
    new_array,
    numpy_function,
    rank_of,
    shape_atom,
    sizes_of,
    tensor_of,
    weak_dtype,
    widest_dtype,
)


@converts((object, "array"))
def _constant(array: np.ndarray) -> Value:
    named_dtype(array.dtype, "")
    return new_array(expr.constant(array, here().span))


@converts(np.array, np.copy)
def _array(source: Any, /, dtype: Any = None, *, copy: Any = True, ndmin: Any = 0) -> Any:
    if known(ndmin, "`ndmin`"):
        return call(function_for(np.array, "of a rank"), ndmin, _array(source, dtype, copy=copy))
    if is_array(source):
        is_same = (wanted := named_dtype(dtype, dtype_in(source))) == dtype_in(source)
        return source if is_same and not known(copy, "`copy`") else new_array(apply("copy", tensor_of(source, wanted)))
    if is_known(source):
        return _constant(evaluated(np.array, plain(source), None if dtype is None else named_dtype(dtype, "")))
    if is_number(source):
        return new_array(tensor_of(source, named_dtype(dtype, dtype_in(source))))
    is_queue = is_library(class_of(source)) and type_name(source) == "deque"
    if not issubclass(class_of(source), list | tuple | range) and not is_queue:
        raise refusal(f"an array of a `{type_name(source)}` is not supported", "make a list of numbers first")
    if (items := known_items(iterable(source))) is not None:
        return each(partial(_stacked, dtype), *[call(_element, item, dtype) for item in items])
    return call(
        function_for(np.array, "of a list"), source if isinstance(kind_of(source), List) else call(list, source), dtype
    )


@converts()
def _element(item: Any, dtype: Any) -> Any:
    return item if is_number(item) else _as_array(item, dtype)


def _stacked(dtype: Any, *operands: Any) -> Value:
    common = named_dtype(dtype, widest_dtype(*operands))
    return new_array(apply("stack", [tensor_of(operand, common) for operand in operands]))


@converts(np.asarray, np.asanyarray)
def _as_array(a: Any, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None)


@converts()
def vector_of(items: Any, dtype: Any) -> Any:
    """Of a list, if it holds numbers of one class, which are converted without a check. Otherwise None."""
    if (element := items.kind.place.element.kind) is None and not here().program.is_settled:
        here().program.awaits_settling = True
        raise UnreachableError
    if not isinstance(element, Number):
        return None
    wanted = named_dtype(dtype, element.dtype)
    return new_array(cast(lists.numbers_in(items), wanted)) if wanted == element.dtype or wanted in FLOATS else None


def _filled(sizes: Any, value: Any, dtype: str) -> Value:
    for size in sizes:
        require(at_most(0, size), ValueError, "negative dimensions are not allowed")
    if rank_of(value):
        return new_array(apply("relax.broadcast_to", tensor_of(value, dtype), shape_atom(sizes)))
    return new_array(apply("relax.full", shape_atom(sizes), tensor_of(value, dtype)))


@numpy_function(np.full)
def _full(shape: Any, fill_value: ArrayLike, dtype: Any = None) -> Value:
    return _filled(integers_of(shape, "a shape"), fill_value, named_dtype(dtype, dtype_in(fill_value)))


@numpy_function(np.full_like)
def _full_like(a: ArrayLike, fill_value: ArrayLike, dtype: Any = None, *, shape: Any = None) -> Value:
    sizes = sizes_of(a) if shape is None else integers_of(shape, "a shape")
    return _filled(sizes, fill_value, named_dtype(dtype, dtype_in(a)))


def _declare_filled(name: str, value: int) -> None:
    @converts(getattr(np, name))
    def of_shape(shape: Any, dtype: Any = None) -> Value:
        return _full(shape, value, float if dtype is None else dtype)

    @converts(getattr(np, f"{name}_like"))
    def like(a: Any, /, dtype: Any = None, *, shape: Any = None) -> Value:
        return _full_like(a, value, dtype, shape=shape)


for _name, _value in (("zeros", 0), ("empty", 0), ("ones", 1)):
    _declare_filled(_name, _value)


@numpy_function(np.arange)
def _range(start: ArrayLike, stop: ArrayLike = None, step: ArrayLike = None, dtype: Any = None) -> Value:
    bounds = [*((0, start) if stop is None else (start, stop)), 1 if step is None else step]
    if any(map(rank_of, bounds)):
        raise refusal("the bounds of a range must be numbers", "take an element, or call `.item()`")
    common = NAMES[np.result_type(INDEX, *map(dtype_in, bounds))]
    if (wanted := named_dtype(dtype, common)) not in FLOATS and common in FLOATS:
        raise refusal("a range of floats cannot be made as integers", "call `.astype` on it")
    require(truth(bounds[2]), ZeroDivisionError, "division by zero")
    first, last, stride = [tensor_of(bound, common) for bound in bounds]
    if common == INDEX:  # the operator refuses to count up to a negative number
        last = apply("where", apply("less", scalar(0, INDEX), stride), apply("maximum", first, last), last)
    return new_array(apply("relax.arange", first, last, stride, dtype=wanted))


@converts(np.eye)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Value:
    numbers = indices(list(map(as_index, (N, N if M is None else M, k))))
    return new_array(apply("relax.eye", *numbers, dtype=named_dtype(dtype, "float64")))


@converts(np.identity)
def _identity(n: Any, dtype: Any = None) -> Value:
    return _eye(n, dtype=dtype)


def _declare_triangle(name: str) -> None:
    @numpy_function(getattr(np, name))
    def triangle(m: ArrayLike, k: Any = 0) -> Value:
        if rank_of(m) < 2:
            raise refusal(f"`{name}` is only supported for matrices", "give it two axes")
        return new_array(apply(f"relax.{name}", tensor_of(m), *indices([as_index(k)])))


_declare_triangle("tril")
_declare_triangle("triu")


@converts(np.result_type)
def _result_type(*operands: Any) -> np.dtype:
    dtypes = [weak_dtype(x) if is_array(x) or is_number(x) else np.dtype(named_dtype(x, "float64")) for x in operands]
    return np.result_type(*[each() if isinstance(each, type) else each for each in dtypes])


@converts(np.can_cast)
def _can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    source = dtype_in(from_) if is_array(from_) else known(from_, "a dtype")
    return evaluated(np.can_cast, source, known(to, "a dtype"), known(casting, "`casting`"))


@converts()
def holds_sequences(items: Any) -> bool:
    return any(not isinstance(kind, Number) for kind in members_of(items.kind.place.element.kind))


@converts()
def may_nest_without_end(item: Any) -> bool:
    """Whether it is, or holds, a list whose kind holds itself."""
    kinds = kinds_within([kind_of(item)], opens_records=False)
    return any(isinstance(kind, List) and holds_list(kind.place.element.kind, kind.place.root) for kind in kinds)


@converts(np.random.default_rng)
def _generator(seed: Any) -> Value:
    if known(seed, "the seed") is None:
        raise refusal("a generator that is made in compiled code needs a seed", "or pass one in")
    layout: Any = layout_of(generator := evaluated(np.random.default_rng, plain(seed)))
    return new_record(here().program.class_for(layout), {"words": _constant(*fields_of(generator, layout))})
